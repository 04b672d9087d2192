"""Evaluation of an estimator: its task, its training metric, and its final held-out scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from gnn_runner.data.dataset import Dataset, Split
from gnn_runner.errors import InputError
from gnn_runner.tasks import Task, TaskOptions, get_task_class
from gnn_runner.tasks.deferred import DeferredValue
from gnn_runner.training.diagnostics import DiagnosticArrays, compute_error_arrays
from gnn_runner.training.settings import TrainerSettings

JACKKNIFE_GROUP_COUNT = 20
# Bounds the cost per epoch of the training metric, which may sort its rows.
MAX_TRAINING_METRIC_ROWS = 10_000


class DivergedError(ArithmeticError):
    """Raised when a loss is not finite, or far exceeds that of the untrained model."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Training diverged: {reason}. Try a lower trainer.lr.")


@dataclass(frozen=True)
class FitResult:
    """Holds the outcome of one fit. Each field except the arrays is stored under its name in `result.json`.

    Attributes:
        val: The validation metrics and loss of the weights of `best_epoch`.
        test: The same for the test split, or None if `trainer.score_test` is false.
        threshold: In a binary task, the lowest probability that is predicted as positive.
        test_jackknife: The test metric with each of `JACKKNIFE_GROUP_COUNT` row groups left out in turn.
        diagnostics: The arrays of `portrait.npz`, for diagnostic plots.
        validation: The arrays of `validation.npz`, from which `threshold` was selected.
    """

    val: dict[str, float]
    test: dict[str, float] | None = None
    threshold: float | None = None
    train_seconds: float = 0.0
    epochs: int = 0
    best_epoch: int = 0
    reached_max_epochs: bool = False
    pruned: bool = False
    resumed_from_epoch: int = 0
    test_jackknife: list[float] | None = field(default=None, repr=False)
    diagnostics: DiagnosticArrays = field(default_factory=dict, repr=False, compare=False)
    validation: DiagnosticArrays = field(default_factory=dict, repr=False, compare=False)


class TrainingMetric:
    """Computes the main metric from the outputs of an epoch's training passes, which include dropout.

    If `row_count`, the number of training rows, exceeds `MAX_TRAINING_METRIC_ROWS`, it uses every nth row.
    """

    def __init__(self, task: Task, row_count: int) -> None:
        self._task, self._stride = task, max(1, math.ceil(row_count / MAX_TRAINING_METRIC_ROWS))
        self._batches: list[tuple[Tensor, Tensor]] = []

    def add_batch(self, outputs: Tensor, y: Tensor) -> None:
        """Record the outputs and the labels of one batch."""
        outputs = outputs.detach()
        if self._stride > 1:
            # A view would keep all rows in memory.
            outputs, y = outputs[:: self._stride].clone(), y[:: self._stride].clone()
        if len(y):
            self._batches.append((outputs, y))

    def pop_score(self) -> DeferredValue:
        """Return the metric of the recorded batches, which is NaN if it is undefined, and discard them."""
        batches, self._batches = self._batches, []
        if len(batches) > 1:
            outputs, y = map(torch.cat, zip(*batches, strict=True))
            return self._task.defer_score(outputs, y)
        return self._task.defer_score(*batches[0]) if batches else DeferredValue(lambda: math.nan, ())


def create_task(dataset: Dataset, settings: TrainerSettings, device: torch.device | str = "cpu") -> Task:
    """Create the task of `dataset`. Raise `InputError` if one of `settings` does not apply to it."""
    options = TaskOptions(
        settings.metric, dataset.top_k, settings.label_smoothing, settings.consistency_weight > 0
    )
    train_y = dataset.get_training_labels().to(device)
    task = get_task_class(dataset.task)(train_y, len(dataset.classes), settings.class_weights, options)
    # `Task.get_split_error` has checked the splits for the default metric.
    if task.metric != task.default_metric:
        _validate_labels(dataset, task, "val")
        if settings.score_test:
            _validate_labels(dataset, task, "test")
    return task


def evaluate_held_out(
    dataset: Dataset, task: Task, predict: Callable[[Split], tuple[Tensor, Tensor]], score_test: bool
) -> FitResult:
    """Select the threshold on the validation split, then evaluate it and, if `score_test`, the test split.

    `predict` returns the outputs and labels of a split.
    """
    outputs, y = predict("val")
    threshold, validation_arrays = task.select_threshold(outputs, y)
    val_metrics = task.evaluate_final(outputs, y, threshold)
    if task.metric not in val_metrics:
        raise _create_undefined_metric_error(task, "val")
    result = FitResult(val_metrics, threshold=threshold, validation=validation_arrays)
    if not score_test:
        return result
    outputs, y = predict("test")
    if not outputs.isfinite().all():
        raise DivergedError("the test loss is not finite")
    test_metrics = task.evaluate_final(outputs, y, threshold)
    if not math.isfinite(test_metrics["loss"]):
        raise DivergedError("the test loss is not finite")
    if task.metric not in test_metrics:
        raise _create_undefined_metric_error(task, "test")
    return replace(
        result,
        test=test_metrics,
        test_jackknife=_compute_jackknife_scores(task, outputs, y, threshold),
        diagnostics=compute_error_arrays(dataset, outputs, y, threshold),
    )


def _validate_labels(dataset: Dataset, task: Task, split: Split) -> None:
    """Raise `InputError` if the labels of `split` leave the main metric undefined, whatever the outputs."""
    y = torch.cat([graph.y[dataset.get_labelled_indices(graph, split)] for graph in dataset.graphs])
    if not len(y) or math.isnan(task.compute_score(torch.zeros(len(y), len(dataset.classes)), y)):
        raise _create_undefined_metric_error(task, split)


def _create_undefined_metric_error(task: Task, split: Split) -> InputError:
    return InputError(
        f"The metric {task.metric} is undefined on the {'validation' if split == 'val' else split} split, "
        "for example because all its labels are equal. Change the split, or set another trainer.metric."
    )


def _compute_jackknife_scores(
    task: Task, outputs: Tensor, y: Tensor, threshold: float | None
) -> list[float] | None:
    """Compute the leave-one-group-out scores, or None if one of them is undefined."""
    group_count = min(JACKKNIFE_GROUP_COUNT, len(y))
    if group_count < 2:
        return None
    # The seed is fixed, so that the scores of all runs on one split can be paired.
    groups = (torch.randperm(len(y), generator=torch.Generator().manual_seed(0)) % group_count).to(y.device)
    keep_masks = (groups != group for group in range(group_count))
    scores = [task.compute_score(outputs[mask], y[mask], threshold) for mask in keep_masks]
    return scores if all(map(math.isfinite, scores)) else None
