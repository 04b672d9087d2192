import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

from gnn_runner.nn import GAT, GCN
from gnn_runner.training.loop import DivergedError, fit
from gnn_runner.training.randomness import seed_everything
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer
from tests.graphs import make_citation_dataset, make_protein_dataset


def build_small_gat(features, classes, dropout=0.3):
    return GAT(features, classes, hidden=4, heads=2, dropout=dropout, attention_dropout=dropout)


def train(dataset, build_model=build_small_gat, checkpoint=None, on_epoch=None, **settings):
    seed_everything(0)
    model, history = build_model(dataset.num_features, len(dataset.classes)), []
    settings = TrainerSettings(**{"max_epochs": 30, "lr": 0.05, "device": "cpu"} | settings)
    result = fit(model, dataset, settings, checkpoint=checkpoint, on_epoch=on_epoch or history.append)
    return model, result, history


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_fit_overfits_small_dataset():
    _, _, history = train(
        make_citation_dataset(), lambda *sizes: GAT(*sizes), max_epochs=100, weight_decay=0, keep="metric"
    )
    assert history[-1].train_loss < 0.01 * history[0].train_loss


def test_test_split_is_evaluated_once_with_best_weights(monkeypatch):
    splits, predict = [], Trainer.predict
    monkeypatch.setattr(Trainer, "predict", lambda self, split: splits.append(split) or predict(self, split))
    dataset = make_citation_dataset()
    model, result, history = train(dataset, patience=5)
    assert splits.index("test") == len(splits) - 1
    assert result.best_epoch == min(history, key=lambda epoch: epoch.val_loss).number == result.epochs - 5
    assert not result.reached_max_epochs

    (graph,) = dataset.graphs
    logits = model(graph.x, graph.edge_index).detach()
    for scores, mask in ((result.val, graph.val_mask), (result.test, graph.test_mask)):
        loss = -logits.log_softmax(1)[mask, graph.y[mask]].mean()
        accuracy = (logits.argmax(1) == graph.y)[mask].double().mean()
        assert (scores["accuracy"], scores["loss"]) == pytest.approx((float(accuracy), float(loss)), rel=1e-5)


def test_held_out_labels_do_not_affect_training_loss():
    dataset, changed = make_citation_dataset(), make_citation_dataset()
    (graph,) = changed.graphs
    graph.y[~graph.train_mask] = 0
    assert [e.train_loss for e in train(dataset)[2]] == [e.train_loss for e in train(changed)[2]]


def test_held_out_graphs_do_not_affect_training():
    dataset, other = make_protein_dataset(), make_protein_dataset(seed=9)
    model, _, history = train(dataset)
    other_validation = replace(dataset, graphs=dataset.graphs[:4] + other.graphs[4:])
    assert [e.train_loss for e in history] == [e.train_loss for e in train(other_validation)[2]]
    assert_same_weights(model, train(replace(dataset, graphs=dataset.graphs[:6] + other.graphs[6:]))[0])


def test_multi_graph_step_has_gradient_of_mean_loss():
    dataset, model = make_protein_dataset(), build_small_gat(6, 3, dropout=0.0)
    merged = Batch.from_data_list(list(dataset.graphs[:4]))
    label_mask = ~merged.y.isnan()
    logits = model(merged.x, merged.edge_index)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits[label_mask], merged.y[label_mask])
    expected = torch.autograd.grad(loss, list(model.parameters()))

    trainer, steps = Trainer(model, dataset, TrainerSettings(graphs_per_step=4, device="cpu")), []
    trainer.optimizer.register_step_pre_hook(
        lambda *_: steps.append([p.grad.clone() for p in model.parameters()])
    )
    assert trainer.train_epoch() == pytest.approx(loss.item())
    torch.testing.assert_close(steps, [expected])


def test_weight_decay_applies_to_first_layer_only():
    model = GCN(40, 3)
    groups = Trainer(
        model, make_citation_dataset(), TrainerSettings(decayed="first_layer")
    ).optimizer.param_groups
    decay = {id(parameter): group["weight_decay"] for group in groups for parameter in group["params"]}
    assert [decay[id(parameter)] for parameter in model.parameters()] == [5e-4, 5e-4, 0, 0]


@pytest.mark.parametrize(("option", "dropout"), [("kernels", 0.5), ("prune", 0.0), ("sparse_inputs", 0.0)])
def test_fast_path_preserves_loss_curve(option, dropout):
    fast, reference = (
        train(
            make_citation_dataset(),
            lambda *sizes: build_small_gat(*sizes, dropout),
            lr=0.01,
            **{option: enabled},
        )[2]
        for enabled in (True, False)
    )
    assert [e.val_loss for e in fast] == pytest.approx([e.val_loss for e in reference], rel=1e-3)


class StochasticModel(torch.nn.Module):
    """Has buffers and tied weights, and draws from every generator."""

    def __init__(self, features, classes):
        super().__init__()
        self.norm, self.linear = torch.nn.BatchNorm1d(features), torch.nn.Linear(features, classes)
        self.tied = self.linear

    def forward(self, x, edge_index):
        return self.tied(self.norm(x) + random.random() + np.random.normal() + torch.rand(1).item())


def make_interrupting_callback(number):
    def on_epoch(epoch):
        if epoch.number == number:
            raise KeyboardInterrupt

    return on_epoch


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("build_model", [build_small_gat, StochasticModel])
@pytest.mark.parametrize(
    "dataset", [make_citation_dataset(), make_protein_dataset()], ids=["one graph", "many graphs"]
)
def test_resumed_run_equals_uninterrupted_run(tmp_path, dataset, build_model, device):
    options = {"device": device, "patience": 15, "checkpoint_seconds": 0}
    expected_model, result, history = train(dataset, build_model, **options)
    for number in (3, 12):
        with pytest.raises(KeyboardInterrupt):
            train(
                dataset, build_model, tmp_path / "checkpoint", make_interrupting_callback(number), **options
            )
    resumed_model, resumed_result, resumed_history = train(
        dataset, build_model, tmp_path / "checkpoint", **options
    )
    assert_same_weights(expected_model, resumed_model)
    assert [epoch[:4] for epoch in resumed_history] == [epoch[:4] for epoch in history]
    assert (resumed_result.test, resumed_result.resumed_from_epoch) == (result.test, 12)


def test_corrupt_checkpoint_is_ignored(tmp_path):
    path = tmp_path / "checkpoint"
    with pytest.raises(KeyboardInterrupt):
        train(
            make_citation_dataset(),
            build_small_gat,
            path,
            make_interrupting_callback(5),
            checkpoint_seconds=0,
        )
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    model, result, _ = train(make_citation_dataset(), build_small_gat, path)
    assert result.resumed_from_epoch == 0
    assert_same_weights(model, train(make_citation_dataset())[0])


@pytest.mark.parametrize(("lr", "message"), [(1e30, "not finite at epoch"), (1e3, "loss rose from")])
def test_divergence_raises_error(lr, message):
    with pytest.raises(DivergedError, match=message):
        train(make_citation_dataset(), lr=lr)


def test_fit_restores_global_torch_state():
    train(make_citation_dataset(), max_epochs=1, threads=2)
    assert (torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()) == (1, False)
