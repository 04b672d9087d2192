"""Whole epochs need no host-device synchronization, and the read interval changes no result."""

import math

import pytest
import torch
from torch_geometric.data import Data

from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.tasks import TASK_CLASSES
from gnn_runner.training import epochs, loop
from gnn_runner.training.evaluation import DivergedError
from gnn_runner.training.randomness import seed_everything
from gnn_runner.training.saved_model import ModelSpec
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer, set_training_mode
from tests.graphs import make_simple_edges

NODE_COUNT = 18


def build_dataset(task):
    generator, indices = torch.Generator().manual_seed(0), torch.arange(NODE_COUNT)
    class_names = ("a",) if task in ("binary", "link_prediction") else ("a", "b")
    y = indices % 2 if task == "multiclass" else torch.eye(2)[indices % 2, : len(class_names)]
    x, edge_index = torch.randn(NODE_COUNT, 3, generator=generator), make_simple_edges(NODE_COUNT, 20)
    return Dataset((Data(x, edge_index, y=y, **create_split_masks(indices % 3)),), task, class_names)


def build_model(dataset, **arguments):
    seed_everything(0)
    arguments |= {"in_channels": 3, "out_channels": len(dataset.classes), "hidden": 2, "dropout": 0.3}
    return ModelSpec("gcn", arguments, symmetrize=False).build()


@pytest.mark.parametrize("task", TASK_CLASSES)
def test_epochs_synchronize_once_and_match_cpu(fake_device, task):
    """Node labels stand in for pairs in link prediction, whose loader copies new negatives in each epoch."""
    dataset, histories = build_dataset(task), []
    for device in ("cpu", "cuda"):
        settings = TrainerSettings(device=device, kernels=False, gradient_clip_norm=1.0)
        trainer = Trainer(build_model(dataset), dataset, settings)
        epochs.run_epochs(trainer, 1, 0.0)
        fake_device.synchronizations.clear()
        fake_device.host_draws.clear()
        results = epochs.run_epochs(trainer, 2, 0.0)
        histories.append([epoch._replace(seconds=0) for epoch, _ in results])
    assert len(fake_device.synchronizations) == 1, fake_device.synchronizations
    assert fake_device.host_draws == []
    torch.testing.assert_close(*histories, rtol=1e-4, atol=0)


@pytest.fixture
def fit(monkeypatch):
    """Return a function that fits on the CPU with the read intervals of a GPU, up to `max_interval`."""
    monkeypatch.setattr(epochs, "MAX_UNREAD_SECONDS", math.inf)
    monkeypatch.setattr(epochs, "SYNCHRONOUS_DEVICE_TYPES", ())

    def fit_model(max_interval, options, history=None, **fit_arguments):
        dataset, history, intervals = build_dataset("binary"), [] if history is None else history, []
        monkeypatch.setattr(epochs, "MAX_UNREAD_EPOCHS", max_interval)
        monkeypatch.setattr(
            loop, "run_epochs", lambda *args: intervals.append(args[1]) or epochs.run_epochs(*args)
        )
        defaults = {
            "device": "cpu",
            "lr": 0.1,
            "max_epochs": 12,
            "checkpoint_seconds": 1e9,
            "score_test": False,
        }
        model, settings = build_model(dataset), TrainerSettings(**defaults | options)
        result = loop.fit(model, dataset, settings, on_epoch=history.append, **fit_arguments)
        outcome = {
            "history": [epoch._replace(seconds=0) for epoch in history],
            "result": (result.val, result.best_epoch, result.pruned, result.reached_max_epochs),
            "weights": [tensor.tolist() for tensor in model.state_dict().values()],
            "generator": torch.get_rng_state().tolist(),
        }
        return outcome, intervals

    return fit_model


@pytest.mark.parametrize(
    ("options", "pruning_thresholds", "is_deferred"),
    [
        ({"patience": 4}, None, True),
        ({"patience": 5, "metric": "roc_auc", "scheduler": "cosine"}, None, True),
        ({}, {5: 0.0, 8: 2.0}, True),
        ({"scheduler": "plateau", "scheduler_epochs": 1}, None, False),
        ({"checkpoint_seconds": 0}, None, False),
    ],
    ids=["loss", "metric", "pruning", "plateau", "checkpoints"],
)
def test_read_interval_changes_no_result(fit, options, pruning_thresholds, is_deferred):
    expected, _ = fit(1, options, pruning_thresholds=pruning_thresholds)
    actual, intervals = fit(10, options, pruning_thresholds=pruning_thresholds)
    assert actual == expected
    assert (max(intervals) > 1, sum(intervals)) == (is_deferred, len(expected["history"]))


def test_run_resumes_from_checkpoint_after_deferred_epochs(fit, tmp_path):
    assert fit(10, {"max_epochs": 7}, checkpoint=tmp_path / "checkpoint")[1] == [1, 1, 5]
    assert fit(10, {}, checkpoint=tmp_path / "checkpoint") == (fit(1, {})[0], [5])


def test_divergence_names_first_epoch_of_interval(fit, monkeypatch):
    train_epoch, history = Trainer.train_epoch, []
    monkeypatch.setattr(Trainer, "train_epoch", lambda self: train_epoch(self) / (self.completed_epochs < 5))
    with pytest.raises(DivergedError, match="at epoch 5"):
        fit(10, {}, history)
    assert len(history) == 4


def test_set_training_mode_calls_overrides():
    class AlwaysTrainingDropout(torch.nn.Dropout):
        def train(self, mode=True):
            return super().train(True)

    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Dropout()), AlwaysTrainingDropout())
    set_training_mode(model, False)
    assert [module.training for module in model.modules()] == [False, False, False, True]
    set_training_mode(model, True)
    assert all(module.training for module in model.modules())
