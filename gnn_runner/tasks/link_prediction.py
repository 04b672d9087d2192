"""Link prediction: the ranking of linked node pairs above unlinked ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, final

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gnn_runner.errors import InputError
from gnn_runner.tasks.base import Columns
from gnn_runner.tasks.classification import SigmoidTask, format_class_counts
from gnn_runner.tasks.metrics import (
    Metric,
    compute_average_precision,
    compute_hits_at_k,
    compute_mean_reciprocal_rank,
    compute_roc_auc,
)

HITS_CUTOFFS = 10, 20, 50, 100


@final
class LinkPredictionTask(SigmoidTask):
    """Scores node pairs by ROC AUC. `y` is `[pair_count, 1]`: 1 for a link, and 0 for a sampled negative."""

    default_metric = "roc_auc"
    label_kind = "class"

    def fit_loss(self, train_y: Tensor, out_channels: int, class_weights: bool) -> None:
        if class_weights:
            raise InputError(
                "trainer.class_weights has no effect on link prediction, which has one negative per link."
            )
        if self.options.uses_consistency_loss:
            raise InputError("trainer.consistency_weight is not for dataset.task=link_prediction.")

    def count_labels(self, y: Tensor) -> int:
        return y.numel()

    def _compute_cross_entropy(self, outputs: Tensor, y: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="sum")

    def build_metrics(self, threshold: float | None = None) -> dict[str, Metric]:
        functions: dict[str, Callable[..., float]] = {
            "roc_auc": compute_roc_auc,
            "pr_auc": compute_average_precision,
            "mrr": compute_mean_reciprocal_rank,
            **{f"hits_at_{k}": partial(compute_hits_at_k, k=k) for k in HITS_CUTOFFS},
        }
        return {name: Metric(function, _flatten_rows) for name, function in functions.items()}

    @classmethod
    def get_split_error(cls, split_name: str, split_y: NDArray[Any], y: NDArray[Any]) -> str | None:
        if len(split_y):
            return None
        return f"The {split_name} split has no links. Add edges, or change the split."

    @classmethod
    def get_class_names(cls, classes: Sequence[str], negative_class: str | None) -> Sequence[str]:
        return ["no link", *classes]

    @classmethod
    def describe_label(cls, classes: Sequence[str], negative_class: str | None) -> str:
        return "whether two nodes are linked"

    @classmethod
    def summarize_labels(cls, y: NDArray[Any], class_count: int) -> list[str]:
        return format_class_counts(np.array([(y == 0).sum(), (y == 1).sum()]), len(y))

    @classmethod
    def build_prediction_columns(
        cls,
        predictions: NDArray[np.float64],
        classes: Sequence[str],
        negative_class: str | None,
        threshold: float | None,
    ) -> Columns:
        return {"probability": predictions[:, 0]}


def _flatten_rows(outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return outputs.flatten(), y.flatten()
