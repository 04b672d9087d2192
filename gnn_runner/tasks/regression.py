"""Regression on one or more continuous targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnn_runner.tasks.base import Columns, Task, count_present
from gnn_runner.tasks.metrics import Metric

QUANTILE_COUNT = 10


class RegressionTask(Task):
    """Trains with squared error divided by the training variance. Outputs and RMSE are in target units."""

    default_metric = "rmse"
    label_kind = "value"
    is_classification = False

    def fit_loss(self, train_y: Tensor, out_channels: int, class_weights: bool) -> None:
        _, self._scale = _compute_mean_and_scale(train_y)

    def compute_loss_sum(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (_compute_residuals(outputs, y) / self._scale).square().sum()

    def build_metrics(self, threshold: float | None = None) -> dict[str, Metric]:
        return {
            "rmse": Metric(lambda mean_square: float(mean_square) ** 0.5, _compute_mean_squared_error),
            "mae": Metric(float, _compute_mean_absolute_error),
            "r2": Metric(float, _compute_r2),
        }

    @classmethod
    def compute_output_transform(cls, train_y: Tensor, level: str) -> dict[str, list[float]]:
        mean, scale = _compute_mean_and_scale(train_y)
        return {"shift": mean.tolist(), "scale": scale.tolist()}

    @classmethod
    def compute_strata(cls, y: NDArray[Any]) -> NDArray[Any]:
        """Assign each row the decile of its first target."""
        ranks = np.nan_to_num(y[:, 0], nan=np.inf).argsort(kind="stable").argsort()
        return ranks * QUANTILE_COUNT // len(y)

    @classmethod
    def describe_label(cls, classes: Sequence[str], negative_class: str | None) -> str:
        return "a number"

    @classmethod
    def summarize_labels(cls, y: NDArray[Any], class_count: int) -> list[str]:
        columns = (column[~np.isnan(column)] for column in y.T)
        return [f"{values.mean():.4g} ± {values.std():.4g}" if len(values) else "" for values in columns]

    @classmethod
    def compute_predictions(cls, outputs: Tensor) -> Tensor:
        return outputs.double()

    @classmethod
    def build_prediction_columns(
        cls,
        predictions: NDArray[np.float64],
        classes: Sequence[str],
        negative_class: str | None,
        threshold: float | None,
    ) -> Columns:
        names = ["prediction"] if len(classes) == 1 else [f"prediction_{name}" for name in classes]
        return dict(zip(names, predictions.T, strict=True))

    @classmethod
    def describe_prediction(cls, class_name: str) -> str:
        return f"predicted {class_name}"

    @classmethod
    def invert_predictions(cls, predictions: Tensor) -> Tensor:
        return predictions

    @classmethod
    def pair_with_labels(cls, outputs: Tensor, y: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
        label_mask = ~y.isnan()
        return y[label_mask], outputs[label_mask]

    @classmethod
    def get_color_values(cls, y: Tensor) -> Tensor:
        return y[:, 0]


def _compute_mean_and_scale(y: Tensor) -> tuple[Tensor, Tensor]:
    """Compute each column's mean and standard deviation. A constant column gets a scale of 1."""
    mean = y.nanmean(0)
    std = (y - mean).square().nanmean(0).sqrt()
    return mean, torch.where(std > 0, std, 1)


def _compute_residuals(outputs: Tensor, y: Tensor) -> Tensor:
    return torch.where(y.isnan(), 0, outputs - y)


def _compute_mean_squared_error(outputs: Tensor, y: Tensor) -> list[Tensor]:
    return [_compute_residuals(outputs, y).double().square().sum() / count_present(y)]


def _compute_mean_absolute_error(outputs: Tensor, y: Tensor) -> list[Tensor]:
    return [_compute_residuals(outputs, y).double().abs().sum() / count_present(y)]


def _compute_r2(outputs: Tensor, y: Tensor) -> list[Tensor]:
    """Compute the mean R² of the columns whose labels are not constant."""
    residual_sums = _compute_residuals(outputs, y).double().square().sum(0)
    total_sums = (y - y.double().nanmean(0)).square().nansum(0)
    return [torch.where(total_sums > 0, 1 - residual_sums / total_sums, torch.nan).nanmean()]
