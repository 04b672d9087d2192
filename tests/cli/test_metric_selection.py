"""Tests `trainer.metric` and `report metric=` through the command."""

import json
import math

import numpy as np
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch_geometric.data import Data

import gnn_runner
from gnn_runner.data.dataset import create_split_masks
from gnn_runner.errors import InputError
from gnn_runner.tasks import MulticlassTask, TaskOptions
from gnn_runner.tasks.deferred import read_values
from gnn_runner.tasks.metrics import Metric
from gnn_runner.training import evaluation
from tests.commands import list_run_directories, read_results
from tests.table_fixtures import read_csv

SHORT_RUN = "model=mlp", "trainer.max_epochs=2"


def make_regression_graph():
    x = torch.randn(150, 3)
    y = x[:, :1] + torch.randn(150, 1) ** 3
    edge_index = torch.randint(150, (2, 300))
    return Data(x=x, y=y, edge_index=edge_index, **create_split_masks(torch.arange(150) % 3))


def test_explicit_metric_selects_the_epoch_and_stops_training(gnn_run, tmp_path):
    command = gnn_run("model=mlp", "trainer.metric=macro_f1", "trainer.patience=3", "trainer.lr=0.1")
    (result,), (directory,) = read_results(tmp_path), list_run_directories(tmp_path)
    scores = [float(row["val_macro_f1"]) for row in read_csv(directory / "history.csv")]
    assert (result["best_epoch"], result["epochs"]) == (np.argmax(scores) + 1, np.argmax(scores) + 4)
    assert result["val"]["macro_f1"] == max(scores)
    assert f"test macro_f1 {result['test']['macro_f1']:.4f}" in command.out
    assert f"accuracy {result['test']['accuracy']:.4f}" in command.out

    events = EventAccumulator(str(directory)).Reload()
    assert [event.value for event in events.Scalars("train/learning_rate")] == pytest.approx(
        [0.1] * len(scores)
    )
    train_scores = [event.value for event in events.Scalars("train/macro_f1")]
    assert len(train_scores) == len(scores) and 0 < train_scores[0] < max(train_scores) <= 1


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ((), ("loss", "loss")),
        (("trainer.metric=accuracy",), ("metric", "metric")),
        (("trainer.metric=accuracy", "trainer.watch=loss"), ("loss", "metric")),
        (("trainer.metric=macro_f1", "model=gat", "dataset=cora"), ("either", "both")),
    ],
)
def test_watch_and_keep_follow_an_explicit_metric(gnn_run, overrides, expected):
    trainer = yaml.safe_load(gnn_run(*overrides, "--cfg=job").out)["trainer"]
    assert (trainer["watch"], trainer["keep"]) == expected


@pytest.mark.parametrize("model", ["mlp", "forest"])
def test_inapplicable_metric_stops_before_training(gnn_run, tmp_path, model):
    command = gnn_run(f"model={model}", "trainer.metric=rmse")
    assert command.status == 2 and "The valid metrics are accuracy, macro_f1, roc_auc." in command.err
    assert not (tmp_path / "outputs").exists()


def test_metric_that_the_labels_leave_undefined_stops_before_training(tmp_path):
    graph = make_regression_graph()
    graph.y[graph.val_mask] = 1.5
    with pytest.raises(InputError, match="r2 is undefined on the validation split"):
        gnn_runner.run_experiment([*SHORT_RUN, "trainer.metric=r2", f"out={tmp_path}"], dataset=graph)


def test_always_nan_metric_fails_with_a_message(gnn_run, tmp_path, monkeypatch):
    metrics = {"accuracy": Metric(lambda *_: math.nan)}
    monkeypatch.setattr(MulticlassTask, "build_metrics", lambda *_: metrics)
    assert gnn_run(*SHORT_RUN, "trainer.keep=metric").status == 1
    assert read_results(tmp_path)[0]["error"].startswith("The metric accuracy is undefined on the validation")


def test_boosted_trees_keep_the_round_with_the_best_metric(tmp_path):
    graph = make_regression_graph()

    def fit_trees(*overrides):
        overrides = ["model=boosted_trees", "model.rate=1", "model.min_leaf=3", f"out={tmp_path}", *overrides]
        return gnn_runner.run_experiment(overrides, dataset=graph)[0]

    scores = [
        fit_trees(f"model.trees={count}", "model.early_stopping_rounds=null").val["mae"]
        for count in (1, 2, 3)
    ]
    result = fit_trees("model.trees=3", "trainer.metric=mae")
    assert result.metric == "mae" and result.val["mae"] == min(scores) < scores[-1]


def test_search_minimizes_an_error_metric(tmp_path):
    overrides = [*SHORT_RUN, "trainer.metric=mae", "trainer.lr=0.001,0.1", f"out={tmp_path}"]
    search = gnn_runner.tune_hyperparameters(
        overrides, dataset=make_regression_graph(), search="none", trials=2, finalists=1, final_runs=1
    )
    trial_scores = {result.val["mae"] for result in gnn_runner.load_results(search.directory)}
    assert {trial.score for trial in search.trials} == trial_scores
    best_trial = min(search.trials, key=lambda trial: trial.score)
    assert search.best_parameters["trainer.lr"] == float(best_trial.point["trainer.lr"])


def test_search_rejects_a_range_of_metrics(gnn_run):
    command = gnn_run("tune", "trainer.metric=accuracy,macro_f1")
    assert command.status == 2 and "must have a single value" in command.err


def test_compare_applies_the_metric_of_one_recipe_to_all_models(gnn_run, tmp_path):
    (tmp_path / "recipe/mine/gcn").mkdir(parents=True)
    (tmp_path / "recipe/mine.yaml").write_text("# @package _global_\n")
    (tmp_path / "recipe/mine/gcn/demo.yaml").write_text("# @package _global_\ntrainer: {metric: macro_f1}")
    output = gnn_run("compare", "--config-dir=.", "recipe=mine", "--cfg=job").out
    assert [config["trainer"]["metric"] for config in yaml.safe_load_all(output)] == ["macro_f1"] * 7


def test_report_separates_main_metrics_unless_one_is_selected(gnn_run, tmp_path):
    for metric in ("auto", "macro_f1"):
        assert gnn_run(*SHORT_RUN, f"trainer.metric={metric}").status == 0
    results = {result["metric"]: result for result in read_results(tmp_path)}

    def read_scores(*overrides):
        command = gnn_run("report", "to=report.csv", "overwrite=true", *overrides)
        rows = read_csv(tmp_path / "report.csv")
        return command.out, sorted((row["metric"], float(row["test_mean"])) for row in rows)

    output, scores = read_scores()
    assert scores == sorted((metric, result["test"][metric]) for metric, result in results.items())
    assert "separate tables" in output and "the best's" not in output
    output, scores = read_scores("metric=roc_auc")
    assert scores == sorted(("roc_auc", result["test"]["roc_auc"]) for result in results.values())
    assert "separate tables" not in output and "the best's" in output

    # An earlier release recorded fewer metrics.
    path = next(
        path for path in tmp_path.rglob("result.json") if json.loads(path.read_text())["metric"] == "accuracy"
    )
    path.write_text(json.dumps(results["accuracy"] | {"val": {"accuracy": 0.5}, "test": {"accuracy": 0.5}}))
    output, scores = read_scores("metric=roc_auc")
    assert len(scores) == 1 and "OMITTED: 1 run without a score for metric=roc_auc" in output
    command = gnn_run("report", "metric=mae")
    assert command.status == 2 and "accuracy, loss, macro_f1, roc_auc" in command.err


def test_training_metric_subsamples_rows_and_resets_each_epoch(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_TRAINING_METRIC_ROWS", 4)
    y = torch.tensor([0, 1, 1, 1])
    metric = evaluation.TrainingMetric(MulticlassTask(y, 2, False, TaskOptions()), row_count=8)
    for predicted in ([0, 0, 1, 0], [0, 1, 0, 1]):
        metric.add_batch(torch.eye(2)[predicted], y)
    assert read_values([metric.pop_score()]) == [3 / 4]
    assert math.isnan(*read_values([metric.pop_score()]))
