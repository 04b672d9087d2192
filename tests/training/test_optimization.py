"""Optimizers, schedules, gradient clipping and the terms of the training loss."""

import math
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from gnn_runner.nn import GAT, GCN
from gnn_runner.training.optimizers import FusedAdam
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer
from tests.graphs import make_citation_dataset, make_protein_dataset
from tests.training.test_loop import StochasticModel, assert_same_weights, make_interrupting_callback, train

SAMPLED = {"batch_size": 5, "fanout": 2}


def create_trainer(model, dataset, **settings):
    return Trainer(model, dataset, TrainerSettings(device="cpu", **settings))


def record_gradients(trainer):
    steps = []
    trainer.optimizer.register_step_pre_hook(
        lambda *_: steps.append([p.grad.clone() for p in trainer.model.parameters()])
    )
    return steps


class LinearModel(torch.nn.Module):
    def __init__(self, features, classes, dropout=0.0, penalty=None):
        super().__init__()
        self.linear, self.dropout, self.penalty = torch.nn.Linear(features, classes), dropout, penalty

    def forward(self, x, edge_index):
        outputs = self.linear(functional.dropout(x, self.dropout, self.training))
        return (
            outputs if self.penalty is None else (outputs, self.penalty * self.linear.weight.square().sum())
        )


# Two steps per epoch, so the warm-up has 2 steps and the decay has 6.
@pytest.mark.parametrize(
    ("scheduler", "decay_formula"),
    [
        ("constant", lambda step: 0.1),
        ("cosine", lambda step: 0.01 + 0.09 * (1 + math.cos(math.pi * step / 6)) / 2),
        ("exponential", lambda step: 0.1 * 0.1 ** (step / 6)),
        ("step", lambda step: 0.1 * 0.5 ** (step // 4)),
    ],
)
@pytest.mark.parametrize("batching", [{"graphs_per_step": 3}, SAMPLED], ids=["full", "sampled"])
def test_schedule_advances_per_optimizer_step(scheduler, decay_formula, batching):
    dataset = make_citation_dataset() if batching == SAMPLED else make_protein_dataset()
    settings = {"lr": 0.1, "min_lr": 0.01, "warmup_epochs": 1, "max_epochs": 4, "scheduler_epochs": 2}
    trainer = create_trainer(
        GCN(dataset.num_features, 3), dataset, scheduler=scheduler, **settings, **batching
    )
    rates = []
    trainer.optimizer.register_step_pre_hook(lambda *_: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    for _ in range(4):
        trainer.train_epoch()
    assert rates == pytest.approx([0.01, 0.055, *map(decay_formula, range(6))])


@pytest.mark.parametrize("watch", ["loss", "metric"])
def test_plateau_schedule_follows_monitored_quantity_after_warmup(watch):
    settings = {"lr": 0.1, "min_lr": 0.03, "warmup_epochs": 1, "scheduler_epochs": 2, "watch": watch}
    trainer = create_trainer(LinearModel(40, 3), make_citation_dataset(), scheduler="plateau", **settings)
    rates = []
    for error in (0, 3, 2, 2, 2, 1, 4, 4):
        trainer.train_epoch()
        trainer.schedule.finish_epoch(*((error, 0) if watch == "loss" else (0, -error)))
        rates.append(trainer.schedule.learning_rate)
    assert rates == pytest.approx([0.1, 0.1, 0.1, 0.1, 0.05, 0.05, 0.05, 0.03])


@pytest.mark.parametrize(
    ("optimizer", "update_formula"),
    [
        ("adam", lambda weight, gradient: (gradient + 0.5 * weight).sign()),
        ("adamw", lambda weight, gradient: gradient.sign() + 0.5 * weight),
        ("sgd", lambda weight, gradient: gradient + 0.5 * weight),
    ],
)
def test_first_update_matches_formula(optimizer, update_formula):
    model, settings = LinearModel(6, 3), {"lr": 0.1, "weight_decay": 0.5, "graphs_per_step": 4}
    trainer = create_trainer(model, make_protein_dataset(), optimizer=optimizer, **settings)
    weight, steps = model.linear.weight.detach().clone(), record_gradients(trainer)
    trainer.train_epoch()
    torch.testing.assert_close(model.linear.weight, weight - 0.1 * update_formula(weight, steps[0][0]))


@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, torch.optim.AdamW])
def test_fused_adam_has_the_updates_and_state_of_torch(optimizer_class):
    parameters = [torch.randn(shape, requires_grad=True) for shape in ((3, 5), (4,), (2,))]
    expected_parameters = deepcopy(parameters)

    def create_groups(tensors):
        return [{"params": tensors[:2], "weight_decay": 0.5}, {"params": tensors[2:], "weight_decay": 0.0}]

    optimizer = FusedAdam(create_groups(parameters), 0.1, optimizer_class is torch.optim.AdamW)
    expected_optimizer = optimizer_class(create_groups(expected_parameters), 0.1, fused=True)
    for gradient_count in (1, 3, 2):
        for tensors, current_optimizer in (
            (parameters, optimizer),
            (expected_parameters, expected_optimizer),
        ):
            sum(tensor.sin().sum() for tensor in tensors[:gradient_count]).backward()
            current_optimizer.step()
            current_optimizer.zero_grad()
    torch.testing.assert_close(
        (parameters, optimizer.state_dict()["state"]),
        (expected_parameters, expected_optimizer.state_dict()["state"]),
        rtol=0,
        atol=0,
    )


def test_encoder_overrides_weight_decay(monkeypatch):
    model = GCN(40, 3)
    monkeypatch.setattr(model, "get_weight_decay_overrides", lambda: {next(model.parameters()): 0.25})
    trainer = create_trainer(model, make_citation_dataset(), optimizer="adamw", decayed="weights")
    decays = {p: group["weight_decay"] for group in trainer.optimizer.param_groups for p in group["params"]}
    assert [decays[parameter] for parameter in model.parameters()] == [0.25, 0, 5e-4, 0]


def test_gradient_norm_is_clipped():
    trainer = create_trainer(LinearModel(40, 3), make_citation_dataset(), gradient_clip_norm=0.01)
    steps = record_gradients(trainer)
    trainer.train_epoch()
    assert torch.nn.utils.get_total_norm(steps[0]) == pytest.approx(0.01, rel=1e-4)


def test_loss_matches_dense_formula():
    dataset, model = make_citation_dataset(), LinearModel(40, 3, dropout=0.5, penalty=0.3)
    settings = {"consistency_weight": 0.7, "consistency_samples": 3, "consistency_temperature": 0.25}
    trainer = create_trainer(model, dataset, label_smoothing=0.1, **settings)
    (graph,), steps = dataset.graphs, record_gradients(trainer)
    with torch.random.fork_rng():
        probabilities = torch.stack([model(graph.x, None)[0].softmax(1) for _ in range(3)])
    targets = 0.9 * functional.one_hot(graph.y) + 0.1 / 3
    sharpened = functional.normalize(probabilities.mean(0).detach() ** 4, p=1)
    loss = -(targets * probabilities.log()).sum(2)[:, graph.train_mask].mean()
    loss = loss + 0.7 * (probabilities - sharpened).square().sum(2).mean()
    loss = loss + 0.3 * model.linear.weight.square().sum()
    expected = torch.autograd.grad(loss, list(model.parameters()))
    assert trainer.train_epoch() == pytest.approx(loss.item())
    torch.testing.assert_close(steps, [expected])


def test_batch_norm_trains_on_full_graph():
    losses = []
    for prune in (True, False):
        torch.manual_seed(0)
        trainer = create_trainer(GCN(40, 3, dropout=0.0, norm="batch"), make_citation_dataset(), prune=prune)
        losses.append(float(trainer.train_epoch()))
    assert losses[0] == pytest.approx(losses[1])


def compute_consistency_losses(dataset, **settings):
    history = train(dataset, max_epochs=3, consistency_weight=1.0, **settings)[2]
    return [epoch.train_loss for epoch in history]


@pytest.mark.parametrize("batching", [{}, SAMPLED], ids=["full", "sampled"])
def test_consistency_loss_reads_no_held_out_labels_or_graphs(batching):
    dataset, changed = make_citation_dataset(), make_citation_dataset()
    changed.graphs[0].y[~changed.graphs[0].train_mask] = 0
    assert compute_consistency_losses(dataset, **batching) == compute_consistency_losses(changed, **batching)
    dataset = make_protein_dataset((1, 1, 1))
    changed = replace(dataset, graphs=dataset.graphs[:1] + make_protein_dataset((1, 1, 1), seed=9).graphs[1:])
    assert compute_consistency_losses(dataset, **batching) == compute_consistency_losses(changed, **batching)


@pytest.mark.parametrize("batching", [{}, SAMPLED], ids=["full", "sampled"])
def test_consistency_loss_covers_nodes_outside_receptive_field(batching):
    dataset, changed = make_citation_dataset(), make_citation_dataset()
    for graph in (*dataset.graphs, *changed.graphs):
        graph.edge_index = graph.edge_index[:, :0]
    changed.graphs[0].x[~changed.graphs[0].train_mask] *= 5
    assert compute_consistency_losses(dataset, **batching) != compute_consistency_losses(changed, **batching)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgd", "scheduler": "cosine", "gradient_clip_norm": 0.1},
        {"optimizer": "adamw", "scheduler": "exponential", "label_smoothing": 0.1},
        {"scheduler": "step", "consistency_weight": 1.0, **SAMPLED},
        {"scheduler": "plateau", "consistency_weight": 1.0, "lr": 0.5},
    ],
    ids=lambda settings: settings["scheduler"],
)
def test_resumed_run_is_bit_exact(tmp_path, settings):
    def build_model(*sizes):
        return (
            GAT(*sizes, heads=2, dropout=0.3, norm="batch")
            if "fanout" in settings
            else StochasticModel(*sizes)
        )

    options = {"max_epochs": 8, "warmup_epochs": 2, "min_lr": 0.001, "scheduler_epochs": 2} | settings
    dataset, path = make_citation_dataset(), tmp_path / "checkpoint"
    expected_model, _, expected_history = train(dataset, build_model, **options)
    for number in (1, 5):
        with pytest.raises(KeyboardInterrupt):
            train(
                dataset,
                build_model,
                path,
                make_interrupting_callback(number),
                checkpoint_seconds=0,
                **options,
            )
    model, result, history = train(dataset, build_model, path, **options)
    assert result.resumed_from_epoch == 5 and history[-1].learning_rate < history[2].learning_rate
    assert [e._replace(seconds=0) for e in history] == [e._replace(seconds=0) for e in expected_history]
    assert_same_weights(model, expected_model)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer.momentum=0.5", "no effect with trainer.optimizer=adam"),
        ("trainer.scheduler_factor=0.1", "no effect with trainer.scheduler=constant"),
        ("trainer.min_lr=0.001", "no effect with trainer.scheduler=constant trainer.warmup_epochs=0"),
        ("trainer.consistency_samples=4", "no effect with trainer.consistency_weight=0."),
        ("model=forest trainer.optimizer=sgd", "trainer.optimizer is for networks"),
        ("trainer.scheduler=exponential", "trainer.min_lr, which must be above 0"),
        ("trainer.scheduler=cosine trainer.min_lr=1", "must not exceed trainer.lr"),
        ("trainer.init_from=missing", "missing is not a directory"),
    ],
)
def test_invalid_or_unused_option_is_rejected(gnn_run, overrides, message):
    result = gnn_run(*overrides.split())
    assert result.status == 2 and message in result.err
