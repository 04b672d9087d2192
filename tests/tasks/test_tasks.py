import math
from typing import get_args

import numpy as np
import pytest
import torch

from gnn_runner.errors import InputError
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.tasks import (
    TASK_CLASSES,
    BinaryTask,
    MulticlassTask,
    MultilabelTask,
    MultitaskTask,
    RegressionTask,
    TaskName,
    get_task_class,
)


def test_multilabel_excludes_missing_labels():
    logits = torch.tensor([[2.0, -1, 9], [1, -3, -9]], requires_grad=True)
    y = torch.tensor([[1, 1, torch.nan], [0, 0, torch.nan]])
    task = MultilabelTask(y, 3, class_weights=False)
    loss = task.compute_loss_sum(logits, y)
    assert loss.item() == pytest.approx(sum(math.log1p(math.exp(margin)) for margin in (-2, 1, 1, -3)))
    assert torch.autograd.grad(loss, logits)[0][:, 2].tolist() == [0, 0]
    assert task.count_labels(y) == 4
    # One true positive, one false negative and one false positive.
    assert task.compute_score(logits, y) == 2 / (2 + 1 + 1)


def test_multiclass_loss_and_accuracy():
    logits, y = torch.tensor([[0.2, 0.8], [0.6, 0.4], [0.1, 0.9]]).log(), torch.tensor([1, 1, 1])
    task = MulticlassTask(y, 2, class_weights=False)
    assert task.compute_loss_sum(logits, y).item() == pytest.approx(-math.log(0.8 * 0.4 * 0.9))
    assert task.compute_score(logits, y) == 2 / 3


def test_class_weights_use_training_labels():
    task = MulticlassTask(torch.tensor([0, 0, 0, 1]), 3, class_weights=True)
    losses = [task.compute_loss_sum(torch.zeros(1, 3), torch.tensor([label])).item() for label in range(3)]
    assert losses == pytest.approx([4 / (3 * 3) * math.log(3), 4 / (3 * 1) * math.log(3), 0])

    task = MultitaskTask(torch.tensor([[0], [0], [0], [1], [torch.nan]]), 1, class_weights=True)
    losses = [
        task.compute_loss_sum(torch.zeros(1, 1), torch.tensor([[label]])).item() for label in (0.0, 1.0)
    ]
    assert losses == pytest.approx([4 / (2 * 3) * math.log(2), 4 / (2 * 1) * math.log(2)])


def test_multitask_averages_roc_auc_over_columns_with_both_classes():
    scores, y = torch.randint(5, (60, 3)).float(), torch.randint(2, (60, 3)).float()
    y[::4, 0], y[:, 2] = torch.nan, 0
    areas = []
    for task in (0, 1):
        differences = scores[y[:, task] == 1, task][:, None] - scores[y[:, task] == 0, task]
        areas.append(float((differences.sign() + 1).double().mean() / 2))
    task = MultitaskTask(y, 3, class_weights=False)
    assert task.compute_score(scores, y) == pytest.approx(sum(areas) / 2)
    assert math.isnan(task.compute_score(scores[:, 2:], y[:, 2:]))


def test_regression_scales_loss_by_training_variance():
    task = RegressionTask(torch.tensor([[10.0], [14], [torch.nan]]), 1, class_weights=False)
    outputs, y = torch.tensor([[3.0], [4], [99]], requires_grad=True), torch.tensor([[0], [0], [torch.nan]])
    loss = task.compute_loss_sum(outputs, y)
    assert (loss.item(), task.compute_score(outputs.detach(), y)) == pytest.approx((25 / 4, 12.5**0.5))
    assert torch.autograd.grad(loss, outputs)[0].flatten().tolist() == [1.5, 2, 0]
    with pytest.raises(InputError, match="class_weights"):
        RegressionTask(y, 1, class_weights=True)


def test_every_task_name_has_a_class():
    assert set(get_args(TaskName)) == set(TASK_CLASSES)


def make_labels(name):
    """Return 40 labelled rows, and the number of model outputs."""
    indices = torch.arange(40)
    if name == "multiclass":
        return indices % 3, 3
    y = torch.stack([indices % 2, indices // 20], 1).float()
    return {"binary": (y[:, :1], 1), "regression": (y * 7 - 2, 2)}.get(name, (y, 2))


@pytest.mark.parametrize("name", TASK_CLASSES)
def test_outputs_derived_from_targets_have_optimal_score(name):
    y, out_channels = make_labels(name)
    task = get_task_class(name)(y, out_channels, class_weights=False)
    targets = task.encode_targets(y, out_channels)
    outputs = task.invert_predictions(targets)
    torch.testing.assert_close(task.compute_predictions(outputs).float(), targets)
    expected = {task.metric: int(get_metric_direction(task.metric) > 0), "loss": 0}
    assert task.evaluate(outputs, y) == pytest.approx(expected, abs=1e-5)
    torch.testing.assert_close(*task.pair_with_labels(outputs, y, threshold=None))


@pytest.mark.parametrize("name", TASK_CLASSES)
def test_labelled_mask_accepts_tensors_and_arrays(name):
    y, _ = make_labels(name)
    y[1] = torch.nan if y.is_floating_point() else -1
    for labels in (y[:3], y[:3].numpy()):
        assert get_task_class(name).get_labelled_mask(labels).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("name", "level", "expected"),
    [
        ("binary", "graph", {"shift": [pytest.approx(math.log(1 / 3))]}),
        ("multilabel", "row", {"shift": [pytest.approx(math.log(1 / 3))]}),
        ("multilabel", "graph", {}),
        ("multitask", "graph", {}),
        ("regression", "graph", {"shift": [0.25], "scale": [pytest.approx(3**0.5 / 4)]}),
    ],
)
def test_output_transform_uses_training_statistics(name, level, expected):
    train_y = torch.tensor([[0], [0], [0], [1], [torch.nan]])
    assert get_task_class(name).compute_output_transform(train_y, level) == expected


@pytest.mark.parametrize(
    ("name", "classes", "predictions", "expected"),
    [
        ("binary", ["a"], [[0.3], [0.1], [np.nan]], ["a", "b", None]),
        ("multiclass", ["a", "b"], [[0.7, 0.3], [0.1, 0.9], [np.nan] * 2], ["a", "b", None]),
        ("multilabel", ["a", "b"], [[0.7, 0.5], [0.1, 0.4], [np.nan] * 2], ["a;b", "", None]),
    ],
)
def test_prediction_column_names_predicted_classes(name, classes, predictions, expected):
    task_class = get_task_class(name)
    threshold = 0.3 if task_class.has_threshold else None
    columns = task_class.build_prediction_columns(np.array(predictions), classes, "b", threshold)
    assert columns["prediction"].tolist() == expected
    assert set(columns) == {"prediction", "probability_a", "probability_b"}
    np.testing.assert_array_equal(columns["probability_a"], np.array(predictions)[:, 0])


def test_binary_split_requires_both_classes():
    y = np.array([[1], [1], [0]], np.float32)
    assert BinaryTask.get_split_error("test", y, y) is None
    assert "test split has no negatives among its 2 rows" in BinaryTask.get_split_error("test", y[:2], y)
    assert "test split has no labelled rows" in BinaryTask.get_split_error("test", y[:0], y)
