"""The interface that every prediction task implements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gnn_runner.errors import InputError
from gnn_runner.runs.diagnostics import LabelKind
from gnn_runner.tasks.deferred import DeferredValue, copy_to_host, read_values
from gnn_runner.tasks.metrics import Metric

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class TaskOptions:
    """Holds the options of a task's metrics and training loss.

    Attributes:
        metric: The name of the main metric, or "auto" for the task's `default_metric`.
        top_k: The k of the metrics at k, or None for the number of positives.
        label_smoothing: The weight of the uniform distribution in the training targets.
        uses_consistency_loss: Whether training calls `compute_consistency_loss`.
    """

    metric: str = "auto"
    top_k: int | None = None
    label_smoothing: float = 0.0
    uses_consistency_loss: bool = False


DEFAULT_OPTIONS = TaskOptions()


class Task(ABC):
    """Defines everything that depends on the kind of label.

    An instance computes the loss and the metrics. The class methods need no training labels.

    Unless a subclass says otherwise, `y` is `[row_count, out_channels]` with NaN for a missing label, which
    counts in neither loss nor metric. `outputs` are the model's, `[row_count, out_channels]`. `classes`
    and `negative_class` are those of `Dataset`.

    Args:
        train_y: The training labels, on the model's device.
        out_channels: The number of model outputs.
        class_weights: Whether to weight the loss of class k by n / (K n_k), counted in `train_y`.
        options: An option that does not apply to the task raises `InputError`.

    Attributes:
        metric: The name of the main metric, which early stopping, searches and reports use.
        default_metric: The main metric with `trainer.metric=auto`.
        label_kind: The meaning of `get_color_values`, for the plots of a report.
        is_classification: Whether labels are discrete, and predictions therefore probabilities.
        uses_softmax: Whether the outputs form one distribution, rather than independent columns.
        has_threshold: Whether a decision threshold is selected on the validation split.
    """

    default_metric: ClassVar[str]
    label_kind: ClassVar[LabelKind]
    is_classification: ClassVar[bool] = True
    uses_softmax: ClassVar[bool] = False
    has_threshold: ClassVar[bool] = False

    def __init__(
        self, train_y: Tensor, out_channels: int, class_weights: bool, options: TaskOptions = DEFAULT_OPTIONS
    ) -> None:
        self.options = options
        self.metric = self.default_metric if options.metric == "auto" else options.metric
        if self.metric not in (metrics := self.build_metrics()):
            raise InputError(
                f"trainer.metric={self.metric} does not apply to this dataset's task. "
                f"The valid metrics are {', '.join(metrics)}."
                + " To select weights by the loss, set trainer.keep=loss."
                * (self.metric == "loss")
            )
        self._main_metric = metrics[self.metric]
        classification_options = {
            "trainer.class_weights=true": class_weights,
            "trainer.label_smoothing": options.label_smoothing,
            "trainer.consistency_weight": options.uses_consistency_loss,
        }
        for option, value in classification_options.items():
            if value and not self.is_classification:
                raise InputError(f"{option} requires class labels, but the task is regression.")
        self.fit_loss(train_y, out_channels, class_weights)

    # Loss and metrics

    @abstractmethod
    def fit_loss(self, train_y: Tensor, out_channels: int, class_weights: bool) -> None:
        """Compute the loss's constants, such as class weights, from the constructor's arguments."""

    def count_labels(self, y: Tensor) -> int:
        """Count the entries of `y` that are not missing: the denominator of the mean loss."""
        return int(count_present(y))

    @abstractmethod
    def compute_loss_sum(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Compute the loss, summed over all labels that are not missing."""

    def compute_training_loss_sum(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Compute `compute_loss_sum` with `options.label_smoothing`, which evaluation does not apply."""
        return self.compute_loss_sum(outputs, y)

    def compute_consistency_loss(self, samples: Tensor, temperature: float) -> Tensor:
        """Compute the mean squared distance of each sample's probabilities from their sharpened mean.

        Args:
            samples: The outputs of several stochastic passes, `[sample_count, row_count, out_channels]`.
            temperature: The mean probabilities are raised to the power 1 / `temperature` and normalized.
        """
        raise NotImplementedError(f"{type(self).__name__} has no consistency loss.")

    @abstractmethod
    def build_metrics(self, threshold: float | None = None) -> dict[str, Metric]:
        """Build the task's metrics by name. Each is recorded, and is a value of `trainer.metric`.

        A metric for which lower is better must also be listed in `runs.metrics.LOWER_IS_BETTER`.

        Args:
            threshold: The result of `select_threshold`, or None to select it on the rows being scored.
        """

    def defer_score(self, outputs: Tensor, y: Tensor, threshold: float | None = None) -> DeferredValue:
        """Prepare the main metric without synchronization. `threshold` is that of `build_metrics`."""
        metric = self._main_metric if threshold is None else self.build_metrics(threshold)[self.metric]
        return DeferredValue(metric.compute, metric.prepare(outputs, y))

    def defer_loss(self, outputs: Tensor, y: Tensor, label_count: int) -> DeferredValue:
        """Prepare the mean loss without synchronization. `label_count` is `count_labels(y)`."""
        return DeferredValue(lambda total: float(total) / label_count, [self.compute_loss_sum(outputs, y)])

    def evaluate(self, outputs: Tensor, y: Tensor) -> dict[str, float]:
        """Compute the main metric and the mean `loss`."""
        values = self.defer_score(outputs, y), self.defer_loss(outputs, y, self.count_labels(y))
        return dict(zip((self.metric, "loss"), read_values(values), strict=True))

    def compute_score(self, outputs: Tensor, y: Tensor, threshold: float | None = None) -> float:
        """Compute the value of `defer_score`."""
        return read_values([self.defer_score(outputs, y, threshold)])[0]

    @classmethod
    def select_threshold(cls, outputs: Tensor, y: Tensor) -> tuple[float | None, Columns]:
        """Select the decision threshold on the validation split, if the task `has_threshold`.

        Returns:
            The threshold, and the arrays from which it was selected, for `validation.npz`.
        """
        return None, {}

    def evaluate_final(self, outputs: Tensor, y: Tensor, threshold: float | None) -> dict[str, float]:
        """Compute the mean `loss` and every metric, except those that are undefined for the labels `y`."""
        scores = {
            name: metric.compute(*copy_to_host(metric.prepare(outputs, y)))
            for name, metric in self.build_metrics(threshold).items()
        }
        (loss,) = read_values([self.defer_loss(outputs, y, self.count_labels(y))])
        return {name: score for name, score in scores.items() if not math.isnan(score)} | {"loss": loss}

    @classmethod
    def compute_output_transform(cls, train_y: Tensor, level: str) -> dict[str, list[float]]:
        """Compute a head's initial `shift` and `scale`, one value per output. Either key may be absent."""
        return {}

    # Labels and splits

    @classmethod
    def get_labelled_mask[Array: (Tensor, NDArray[Any])](cls, y: Array) -> Array:
        """Return a boolean `[row_count]` mask of the rows that have at least one label."""
        return ~(y.isnan() if isinstance(y, Tensor) else np.isnan(y)).all(1)

    @classmethod
    @abstractmethod
    def compute_strata(cls, y: NDArray[Any]) -> NDArray[Any]:
        """Assign each row of `y`, all of them labelled, an integer stratum for a stratified split."""

    @classmethod
    def get_split_error(cls, split_name: str, split_y: NDArray[Any], y: NDArray[Any]) -> str | None:
        """Return why a split cannot be trained on or scored, or None if it can.

        Args:
            split_name: "training", "validation" or "test".
            split_y: The labels of that split.
            y: The labels of the whole dataset.
        """
        if len(split_y):
            return None
        return f"The {split_name} split has no labelled rows. Label more rows, or change the split."

    @classmethod
    def get_class_names(cls, classes: Sequence[str], negative_class: str | None) -> Sequence[str]:
        """Return the names of all classes or label columns, including a class that has no output."""
        return classes

    @classmethod
    @abstractmethod
    def describe_label(cls, classes: Sequence[str], negative_class: str | None) -> str:
        """Describe the label in a noun phrase, such as "one of 7 classes"."""

    @classmethod
    @abstractmethod
    def summarize_labels(cls, y: NDArray[Any], class_count: int) -> list[str]:
        """Format one split's label distribution, with a cell for each name in `get_class_names`."""

    @classmethod
    def build_label_columns(
        cls, y: NDArray[Any], classes: Sequence[str], negative_class: str | None
    ) -> Columns:
        """Build the `label` column, or the `label_NAME` columns, of a prediction table."""
        names = [f"label_{name}" for name in classes] if y.shape[1] > 1 else ["label"]
        return dict(zip(names, y.T, strict=True))

    # Predictions

    @classmethod
    @abstractmethod
    def compute_predictions(cls, outputs: Tensor) -> Tensor:
        """Convert `outputs` to float64 probabilities or target values of the same shape."""

    @classmethod
    @abstractmethod
    def build_prediction_columns(
        cls,
        predictions: NDArray[np.float64],
        classes: Sequence[str],
        negative_class: str | None,
        threshold: float | None,
    ) -> Columns:
        """Build the columns of a prediction table.

        `predictions` has NaN in the rows that were not scored. `threshold` is None unless `has_threshold`.
        """

    @classmethod
    def describe_prediction(cls, class_name: str) -> str:
        """Name the quantity in the column of `compute_predictions` for `class_name`."""
        return f"probability of {class_name}"

    # Tree ensembles, which estimate the conditional mean of each target column

    @classmethod
    def encode_targets(cls, y: Tensor, out_channels: int) -> Tensor:
        """Encode `y` as `[row_count, out_channels]` floats whose conditional means are the predictions."""
        return y

    @classmethod
    @abstractmethod
    def invert_predictions(cls, predictions: Tensor) -> Tensor:
        """Return finite outputs that `compute_predictions` maps to approximately `predictions`."""

    # Diagnostic plots

    @classmethod
    @abstractmethod
    def pair_with_labels(cls, outputs: Tensor, y: Tensor, threshold: float | None) -> tuple[Tensor, Tensor]:
        """Return the actual and the predicted class index or value of each label, both `[label_count]`."""

    @classmethod
    def count_label_values(cls, out_channels: int) -> int:
        """Count the class indices that `pair_with_labels` can return in a classification task."""
        return out_channels

    @classmethod
    @abstractmethod
    def get_color_values(cls, y: Tensor) -> Tensor:
        """Return the `[row_count]` values that color the rows in an embedding plot."""


def count_present(y: Tensor) -> Tensor:
    """Count the entries of `y` that are not NaN, on its device."""
    return (~y.isnan()).count_nonzero()
