"""Code shared by the classification tasks."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gnn_runner.tasks.base import Columns, Task
from gnn_runner.tasks.metrics import Metric, compute_average_precision, compute_column_mean, compute_roc_auc

# A probability of 0 has no finite logit.
MIN_PROBABILITY = 1e-6


class SigmoidTask(Task):
    """Base class of the tasks in which each output is the logit of an independent 0/1 label."""

    def fit_loss(self, train_y: Tensor, out_channels: int, class_weights: bool) -> None:
        counts = torch.stack([(train_y == value).sum(0) for value in (0, 1)])
        self._weights = compute_class_weights(counts) if class_weights else None

    def compute_loss_sum(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self._compute_cross_entropy(outputs, y, y.nan_to_num())

    def compute_training_loss_sum(self, outputs: Tensor, y: Tensor) -> Tensor:
        if not (smoothing := self.options.label_smoothing):
            return self.compute_loss_sum(outputs, y)
        return self._compute_cross_entropy(outputs, y, y.nan_to_num() * (1 - smoothing) + smoothing / 2)

    def _compute_cross_entropy(self, outputs: Tensor, y: Tensor, targets: Tensor) -> Tensor:
        weights = (~y.isnan()).to(outputs.dtype)
        if self._weights is not None:
            weights *= torch.where(y == 1, self._weights[1], self._weights[0])
        return functional.binary_cross_entropy_with_logits(outputs, targets, weights, reduction="sum")

    def compute_consistency_loss(self, samples: Tensor, temperature: float) -> Tensor:
        """Treat each output as a distribution over two classes, and average over the outputs."""
        probabilities = samples.sigmoid()
        targets = (probabilities.detach().mean(0).logit() / temperature).sigmoid()
        return 2 * (probabilities - targets).square().mean()

    def build_metrics(self, threshold: float | None = None) -> dict[str, Metric]:
        return {
            "micro_f1": Metric(_compute_micro_f1, _count_outcomes),
            "macro_f1": Metric(_compute_mean_column_f1, partial(_count_outcomes, dim=0)),
            "roc_auc": Metric(partial(compute_column_mean, compute_roc_auc)),
            "pr_auc": Metric(partial(compute_column_mean, compute_average_precision)),
        }

    @classmethod
    def compute_strata(cls, y: NDArray[Any]) -> NDArray[Any]:
        """Assign each row its rarest positive label, or -1 if it has none."""
        is_positive = y == 1
        rarest_label = np.where(is_positive, is_positive.sum(0), len(y) + 1).argmin(1)
        return np.where(is_positive.any(1), rarest_label, -1)

    @classmethod
    def describe_label(cls, classes: Sequence[str], negative_class: str | None) -> str:
        return f"{len(classes)} binary labels, such as {classes[-1]}"

    @classmethod
    def summarize_labels(cls, y: NDArray[Any], class_count: int) -> list[str]:
        return format_class_counts((y == 1).sum(0), len(y))

    @classmethod
    def compute_predictions(cls, outputs: Tensor) -> Tensor:
        # In float32, large logits would all round to a probability of 1.
        return outputs.double().sigmoid()

    @classmethod
    def build_prediction_columns(
        cls,
        predictions: NDArray[np.float64],
        classes: Sequence[str],
        negative_class: str | None,
        threshold: float | None,
    ) -> Columns:
        label_sets, set_indices = np.unique(predictions >= 0.5, axis=0, return_inverse=True)
        set_names = [";".join(compress(classes, label_set)) for label_set in label_sets]
        return build_class_columns(predictions, classes, set_indices.flatten(), set_names)

    @classmethod
    def invert_predictions(cls, predictions: Tensor) -> Tensor:
        return predictions.logit(MIN_PROBABILITY)

    @classmethod
    def pair_with_labels(cls, outputs: Tensor, y: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
        label_mask = ~y.isnan()
        logits = outputs[label_mask]
        is_positive = logits > 0 if threshold is None else cls.compute_predictions(logits) >= threshold
        return y[label_mask].long(), is_positive.long()

    @classmethod
    def count_label_values(cls, out_channels: int) -> int:
        return 2

    @classmethod
    def get_color_values(cls, y: Tensor) -> Tensor:
        return y.nansum(1).long()


def compute_class_weights(counts: Tensor) -> Tensor:
    """Compute n / (K n_k) along dimension 0 of `counts`. A class with a count of 0 gets weight 0."""
    return torch.where(counts > 0, counts.sum(0) / (len(counts) * counts), 0)


def compute_prior_logits(train_y: Tensor) -> list[float]:
    """Compute the logit of each column's positive rate, which is 0 for a column without labels."""
    return train_y.nanmean(0).nan_to_num(0.5).logit(MIN_PROBABILITY).tolist()


def get_missing_class_error(split_name: str, split_y: NDArray[Any], y: NDArray[Any]) -> str | None:
    """Return an error message unless a column of `split_y` has both a positive and a negative label."""
    has_positive, has_negative = (split_y == 1).any(0), (split_y == 0).any(0)
    if (has_positive & has_negative).any():
        return None
    missing_class, value = ("negatives", 0) if has_positive.any() else ("positives", 1)
    message = (
        f"The {split_name} split has no {missing_class} among its {len(split_y):,} rows, and all the data "
        f"has {int((y == value).sum()):,}. Change the split, or label more rows."
    )
    if np.isnan(y).any() and not (y == 0).any():
        message += " If a blank label means no, set dataset.blank_label=negative."
    return message


def format_class_counts(counts: NDArray[Any], row_count: int) -> list[str]:
    """Format each count with its percentage of `row_count`."""
    return [f"{count:,} ({count / max(1, row_count):.1%})" for count in counts]


def build_class_columns(
    probabilities: NDArray[np.float64], classes: Sequence[str], indices: NDArray[Any], names: Sequence[str]
) -> Columns:
    """Build the column `prediction`, which is `names[indices]`, and `probability_NAME` for each class.

    The prediction is None in a row whose `probabilities` are NaN.
    """
    prediction = np.array([*names, None], object)[np.where(np.isnan(probabilities[:, 0]), -1, indices)]
    columns = {f"probability_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    return {"prediction": prediction, **columns}


def _count_outcomes(outputs: Tensor, y: Tensor, dim: int | None = None) -> tuple[Tensor, Tensor]:
    """Count the true positives, and the predicted plus the actual positives, at probability 0.5."""
    predicted, actual = (outputs > 0) & ~y.isnan(), y == 1
    return (predicted & actual).count_nonzero(dim), predicted.count_nonzero(dim) + actual.count_nonzero(dim)


def _compute_micro_f1(hit_count: Tensor, total: Tensor) -> float:
    return 2 * int(hit_count) / max(1, int(total))


def _compute_mean_column_f1(hit_counts: Tensor, totals: Tensor) -> float:
    return float((2 * hit_counts.double() / totals.clamp(min=1)).mean())
