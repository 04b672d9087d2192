"""Classification into mutually exclusive classes."""

from collections.abc import Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gnn_runner.tasks.base import Columns, Task
from gnn_runner.tasks.classification import (
    MIN_PROBABILITY,
    build_class_columns,
    compute_class_weights,
    format_class_counts,
)
from gnn_runner.tasks.metrics import (
    Metric,
    compute_accuracy,
    compute_column_mean,
    compute_macro_f1,
    compute_roc_auc,
)


@final
class MulticlassTask(Task):
    """Trains with cross-entropy and scores by accuracy.

    `y` is `[row_count]` class indices, with -1 for a missing label. The loss and the metrics receive
    labelled rows only.
    """

    default_metric = "accuracy"
    label_kind = "class"
    uses_softmax = True

    def fit_loss(self, train_y: Tensor, out_channels: int, class_weights: bool) -> None:
        self._weights = (
            compute_class_weights(train_y.bincount(minlength=out_channels)) if class_weights else None
        )

    def compute_loss_sum(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, y, self._weights, reduction="sum")

    def compute_training_loss_sum(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(
            outputs, y, self._weights, reduction="sum", label_smoothing=self.options.label_smoothing
        )

    def compute_consistency_loss(self, samples: Tensor, temperature: float) -> Tensor:
        # With the classes first, the softmax is vectorized over rows, which is faster for few classes.
        probabilities = samples.transpose(1, 2).contiguous().softmax(1)
        targets = (probabilities.detach().mean(0).log() / temperature).softmax(0)
        return (probabilities - targets).square().sum(1).mean()

    def build_metrics(self, threshold: float | None = None) -> dict[str, Metric]:
        return {
            "accuracy": Metric(compute_accuracy, _get_classes),
            "macro_f1": Metric(compute_macro_f1, _get_classes),
            "roc_auc": Metric(_compute_one_vs_rest_roc_auc),
        }

    @classmethod
    def get_labelled_mask[Array: (Tensor, NDArray[Any])](cls, y: Array) -> Array:
        return y >= 0

    @classmethod
    def compute_strata(cls, y: NDArray[Any]) -> NDArray[Any]:
        return y

    @classmethod
    def describe_label(cls, classes: Sequence[str], negative_class: str | None) -> str:
        return f"one of {len(classes)} classes"

    @classmethod
    def summarize_labels(cls, y: NDArray[Any], class_count: int) -> list[str]:
        return format_class_counts(np.bincount(y[y >= 0], minlength=class_count), len(y))

    @classmethod
    def build_label_columns(
        cls, y: NDArray[Any], classes: Sequence[str], negative_class: str | None
    ) -> Columns:
        return {"label": np.array([*classes, None], object)[y]}

    @classmethod
    def compute_predictions(cls, outputs: Tensor) -> Tensor:
        return outputs.double().softmax(1)

    @classmethod
    def build_prediction_columns(
        cls,
        predictions: NDArray[np.float64],
        classes: Sequence[str],
        negative_class: str | None,
        threshold: float | None,
    ) -> Columns:
        return build_class_columns(predictions, classes, np.nan_to_num(predictions).argmax(1), classes)

    @classmethod
    def encode_targets(cls, y: Tensor, out_channels: int) -> Tensor:
        return functional.one_hot(y, out_channels).float()

    @classmethod
    def invert_predictions(cls, predictions: Tensor) -> Tensor:
        return predictions.clamp(min=MIN_PROBABILITY).log()

    @classmethod
    def pair_with_labels(cls, outputs: Tensor, y: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
        return y, outputs.argmax(1)

    @classmethod
    def get_color_values(cls, y: Tensor) -> Tensor:
        return y


def _get_classes(outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return outputs.argmax(1), y


def _compute_one_vs_rest_roc_auc(outputs: Tensor, y: Tensor) -> float:
    labels = functional.one_hot(y, outputs.shape[1]).bool()
    return compute_column_mean(compute_roc_auc, MulticlassTask.compute_predictions(outputs), labels)
