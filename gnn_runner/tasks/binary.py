"""Binary classification with a decision threshold."""

from collections.abc import Sequence
from functools import partial
from typing import Any, final

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gnn_runner.tasks.base import Columns
from gnn_runner.tasks.classification import (
    SigmoidTask,
    build_class_columns,
    compute_prior_logits,
    format_class_counts,
    get_missing_class_error,
)
from gnn_runner.tasks.metrics import (
    Metric,
    compute_accuracy,
    compute_average_precision,
    compute_f1,
    compute_macro_f1,
    compute_precision,
    compute_precision_at_k,
    compute_recall,
    compute_recall_at_k,
    compute_roc_auc,
    find_best_threshold,
    get_k,
)


@final
class BinaryTask(SigmoidTask):
    """Scores one 0/1 column by PR AUC, because accuracy and ROC AUC are optimistic for rare positives."""

    default_metric = "pr_auc"
    label_kind = "class"
    has_threshold = True

    def build_metrics(self, threshold: float | None = None) -> dict[str, Metric]:
        def get_probabilities(outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            return self.compute_predictions(outputs[:, 0]), y[:, 0]

        def get_classes(outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            """Classify at probability 0.5, as published results do, instead of at `threshold`."""
            return (outputs[:, 0] > 0).long(), y[:, 0].long()

        top_k = self.options.top_k
        return {
            "pr_auc": Metric(compute_average_precision, lambda outputs, y: (outputs[:, 0], y[:, 0])),
            "roc_auc": Metric(compute_roc_auc, get_probabilities),
            "accuracy": Metric(compute_accuracy, get_classes),
            "macro_f1": Metric(compute_macro_f1, get_classes),
            "f1": Metric(partial(compute_f1, threshold=threshold), get_probabilities),
            "precision": Metric(partial(compute_precision, threshold=threshold), get_probabilities),
            "recall": Metric(partial(compute_recall, threshold=threshold), get_probabilities),
            "precision_at_k": Metric(partial(compute_precision_at_k, top_k=top_k), get_probabilities),
            "recall_at_k": Metric(partial(compute_recall_at_k, top_k=top_k), get_probabilities),
        }

    @classmethod
    def select_threshold(cls, outputs: Tensor, y: Tensor) -> tuple[float | None, Columns]:
        probabilities, labels = cls.compute_predictions(outputs[:, 0]).cpu(), y[:, 0].cpu()
        arrays = {"probabilities": probabilities.numpy(), "labels": labels.bool().numpy()}
        return find_best_threshold(probabilities, labels), arrays

    def evaluate_final(self, outputs: Tensor, y: Tensor, threshold: float | None) -> dict[str, float]:
        label_statistics = {"base_rate": int(y.sum()) / len(y), "k": get_k(y[:, 0], self.options.top_k)}
        return super().evaluate_final(outputs, y, threshold) | label_statistics

    @classmethod
    def compute_output_transform(cls, train_y: Tensor, level: str) -> dict[str, list[float]]:
        return {"shift": compute_prior_logits(train_y)}

    @classmethod
    def get_split_error(cls, split_name: str, split_y: NDArray[Any], y: NDArray[Any]) -> str | None:
        return super().get_split_error(split_name, split_y, y) or get_missing_class_error(
            split_name, split_y, y
        )

    @classmethod
    def get_class_names(cls, classes: Sequence[str], negative_class: str | None) -> Sequence[str]:
        return ["no" if negative_class is None else negative_class, *classes]

    @classmethod
    def describe_label(cls, classes: Sequence[str], negative_class: str | None) -> str:
        return f"{classes[0]} (positive) or {negative_class}"

    @classmethod
    def summarize_labels(cls, y: NDArray[Any], class_count: int) -> list[str]:
        return format_class_counts(np.array([(y == 0).sum(), (y == 1).sum()]), len(y))

    @classmethod
    def build_label_columns(
        cls, y: NDArray[Any], classes: Sequence[str], negative_class: str | None
    ) -> Columns:
        names = np.array([*cls.get_class_names(classes, negative_class), None], object)
        return {"label": names[np.nan_to_num(y[:, 0], nan=-1).astype(int)]}

    @classmethod
    def build_prediction_columns(
        cls,
        predictions: NDArray[np.float64],
        classes: Sequence[str],
        negative_class: str | None,
        threshold: float | None,
    ) -> Columns:
        assert threshold is not None
        names = cls.get_class_names(classes, negative_class)
        class_indices = (predictions[:, 0] >= threshold).astype(int)
        return build_class_columns(np.hstack([1 - predictions, predictions]), names, class_indices, names)
