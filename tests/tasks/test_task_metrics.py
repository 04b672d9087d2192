"""Compares every task's metrics with scikit-learn, and its training losses with dense formulas."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from gnn_runner.errors import InputError
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.tasks import TASK_CLASSES, TaskOptions, get_task_class

ROW_COUNT = 200


def create_task(name, y, out_channels, class_weights=False, **options):
    return get_task_class(name)(y, out_channels, class_weights, TaskOptions(**options))


def make_examples(name):
    """Return outputs that correlate with the labels, and the labels."""
    if name == "multiclass":
        y = torch.randint(3, (ROW_COUNT,))
        return torch.eye(3)[y] + torch.randn(ROW_COUNT, 3), y
    noise = torch.randn(ROW_COUNT, 1 if name in ("binary", "link_prediction") else 3)
    y = torch.randn_like(noise) * 3 if name == "regression" else (torch.rand_like(noise) < 0.3).float()
    return y - 0.5 + noise, y


def compute_expected_ranking_scores(scores, labels):
    """Compute OGB's metrics from the matrix of all positives against all negatives."""
    positives, negatives = scores[labels == 1][:, None], scores[labels == 0]
    optimistic_ranks, pessimistic_ranks = (negatives > positives).sum(1), (negatives >= positives).sum(1)
    return {
        "roc_auc": metrics.roc_auc_score(labels, scores),
        "pr_auc": metrics.average_precision_score(labels, scores),
        "mrr": (1 / (1 + (optimistic_ranks + pessimistic_ranks) / 2)).mean(),
        **{f"hits_at_{k}": (pessimistic_ranks < k).mean() for k in (10, 20, 50, 100)},
    }


def compute_expected_scores(name, outputs, y, threshold):
    outputs, y = outputs.double().numpy(), y.numpy()
    if name == "link_prediction":
        return compute_expected_ranking_scores(outputs[:, 0], y[:, 0])
    if name == "regression":
        return {
            "rmse": metrics.mean_squared_error(y, outputs) ** 0.5,
            "mae": metrics.mean_absolute_error(y, outputs),
            "r2": metrics.r2_score(y, outputs),
        }
    if name == "multiclass":
        probabilities = np.exp(outputs) / np.exp(outputs).sum(1, keepdims=True)
        return {
            "accuracy": metrics.accuracy_score(y, outputs.argmax(1)),
            "macro_f1": metrics.f1_score(y, outputs.argmax(1), average="macro"),
            "roc_auc": metrics.roc_auc_score(y, probabilities, multi_class="ovr"),
        }
    scores = {
        "macro_f1": metrics.f1_score(y, outputs > 0, average="macro"),
        "roc_auc": metrics.roc_auc_score(y, outputs),
        "pr_auc": metrics.average_precision_score(y, outputs),
    }
    if name != "binary":
        return scores | {"micro_f1": metrics.f1_score(y, outputs > 0, average="micro")}
    predicted, k = 1 / (1 + np.exp(-outputs)) >= threshold, int(y.sum())
    return scores | {
        "accuracy": metrics.accuracy_score(y, outputs > 0),
        "f1": metrics.f1_score(y, predicted),
        "precision": metrics.precision_score(y, predicted),
        "recall": metrics.recall_score(y, predicted),
        "precision_at_k": y[np.argsort(-outputs[:, 0])[:k]].mean(),
        "recall_at_k": y[np.argsort(-outputs[:, 0])[:k]].sum() / y.sum(),
        "base_rate": y.mean(),
        "k": k,
    }


@pytest.mark.parametrize("name", TASK_CLASSES)
def test_final_scores_match_sklearn(name):
    outputs, y = make_examples(name)
    task = create_task(name, y, outputs.shape[1])
    threshold = 0.6 if task.has_threshold else None
    actual = task.evaluate_final(outputs, y, threshold)
    assert actual.pop("loss") == task.evaluate(outputs, y)["loss"]
    assert actual == pytest.approx(compute_expected_scores(name, outputs, y, threshold), rel=1e-5)


@pytest.mark.parametrize("name", TASK_CLASSES)
def test_every_metric_is_selectable_and_has_the_declared_direction(name):
    outputs, y = make_examples(name)
    default_task = create_task(name, y, outputs.shape[1])
    final_scores = default_task.evaluate_final(outputs, y, default_task.select_threshold(outputs, y)[0])
    optimal_outputs = default_task.invert_predictions(default_task.encode_targets(y, outputs.shape[1]))
    for metric in default_task.build_metrics():
        task = create_task(name, y, outputs.shape[1], metric=metric)
        assert task.evaluate(outputs, y) == {metric: final_scores[metric], "loss": final_scores["loss"]}
        improvement = task.compute_score(optimal_outputs, y) - final_scores[metric]
        assert get_metric_direction(metric) * improvement > 0, metric


def test_link_metrics_handle_tied_scores():
    outputs, y = make_examples("link_prediction")
    actual = create_task("link_prediction", y, 1).evaluate_final(outputs.round(), y, None)
    del actual["loss"]
    assert actual == pytest.approx(compute_expected_scores("link_prediction", outputs.round(), y, None))


@pytest.mark.parametrize("name", ["multitask", "regression"])
def test_missing_labels_are_excluded_from_every_metric(name):
    outputs, y = make_examples(name)
    task = create_task(name, y, 3)
    expected = task.evaluate_final(outputs, y, None)
    # Each row becomes two rows that are labelled in complementary columns.
    mask = torch.rand(y.shape) < 0.5
    sparse_y = torch.cat([y.where(mask, torch.nan), y.where(~mask, torch.nan)])
    assert task.evaluate_final(outputs.repeat(2, 1), sparse_y, None) == pytest.approx(expected, rel=1e-5)


def test_macro_f1_skips_a_class_that_is_neither_present_nor_predicted():
    y, predicted = torch.tensor([0, 0, 3, 3]), torch.tensor([0, 1, 3, 3])
    score = create_task("multiclass", y, 5, metric="macro_f1").compute_score(torch.eye(5)[predicted], y)
    assert score == pytest.approx(metrics.f1_score(y, predicted, average="macro"))


def test_undefined_metric_is_not_recorded():
    y = torch.full((7, 1), 0.1)
    assert create_task("regression", y, 1).evaluate_final(y + 1, y, None).keys() == {"rmse", "mae", "loss"}


@pytest.mark.parametrize("name", ["multiclass", "multitask"])
def test_label_smoothing_applies_to_the_training_loss_only(name):
    outputs, y = make_examples(name)
    if name == "multiclass":
        expected = -((0.8 * torch.eye(3)[y] + 0.2 / 3) * outputs.log_softmax(1)).sum()
    else:
        y[::3, 0] = torch.nan
        targets, probabilities = 0.8 * y + 0.1, outputs.sigmoid()
        expected = -(targets * probabilities.log() + (1 - targets) * (1 - probabilities).log()).nansum()
    task = create_task(name, y, 3, label_smoothing=0.2)
    torch.testing.assert_close(task.compute_training_loss_sum(outputs, y), expected)
    assert task.evaluate(outputs, y) == create_task(name, y, 3).evaluate(outputs, y)


@pytest.mark.parametrize("name", ["multiclass", "binary"])
def test_consistency_loss_and_gradient_match_the_dense_formula(name):
    outputs, y = make_examples(name)
    samples = (outputs + torch.randn(4, *outputs.shape)).requires_grad_()
    logits = samples if name == "multiclass" else torch.cat([torch.zeros_like(samples), samples], 2)
    probabilities = logits.softmax(2)
    powers = probabilities.mean(0).detach() ** (1 / 0.3)
    expected = (probabilities - powers / powers.sum(1, keepdim=True)).square().sum(2).mean()
    actual = create_task(name, y, outputs.shape[1]).compute_consistency_loss(samples, 0.3)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, samples) for loss in (actual, expected)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "accuracy"}, "trainer.metric=accuracy does not apply .* rmse, mae, r2"),
        ({"label_smoothing": 0.1}, "trainer.label_smoothing requires class labels"),
        ({"uses_consistency_loss": True}, "trainer.consistency_weight requires class labels"),
    ],
)
def test_regression_rejects_classification_options(options, message):
    with pytest.raises(InputError, match=message):
        create_task("regression", torch.rand(5, 1), 1, **options)
