"""Reads `portrait.npz`, the arrays from which a report plots one run without its model or data."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from gnn_runner.runs.directory import RunDirectory, create_corrupt_file_error, read_arrays

# What a row's label is: a class index, a count of positive binary labels, or a regression target.
LabelKind = Literal["class", "count", "value"]

# Released files store no `label_kind`, only one of these task names. A new task stores its `label_kind`.
_RELEASED_LABEL_KINDS: dict[str, LabelKind] = {
    "multiclass": "class",
    "binary": "class",
    "multilabel": "count",
    "multitask": "count",
    "regression": "value",
}


@dataclass(frozen=True)
class Diagnostics:
    """The diagnostic arrays of one run. An array is None if the run did not store it.

    Attributes:
        label_kind: The meaning of `labels`. For "count", `confusion` is pooled over all labels.
        class_names: The names of the classes, or of the label columns.
        confusion: Test row counts, of shape `[actual_class_count, predicted_class_count]`.
        predictions: Actual and predicted test values, of shape `[point_count, 2]`.
        hidden: Principal components of the last hidden layer, of shape `[point_count, component_count]`.
        labels: The label of each row of `hidden`, of shape `[point_count]`.
        edges: Indices into `hidden`, of shape `[2, edge_count]`.
    """

    label_kind: LabelKind
    class_names: list[str]
    confusion: NDArray[Any] | None
    predictions: NDArray[Any] | None
    hidden: NDArray[Any] | None
    labels: NDArray[Any] | None
    edges: NDArray[Any] | None


def read_diagnostics(directory: RunDirectory) -> Diagnostics:
    """Read the diagnostic arrays of the run in `directory`."""
    arrays = read_arrays(directory.diagnostics)
    try:
        return Diagnostics(
            arrays["label_kind"].item()
            if "label_kind" in arrays
            else _RELEASED_LABEL_KINDS[arrays["task"].item()],
            arrays["classes"].tolist(),
            *map(arrays.get, ("confusion", "predictions", "hidden", "labels", "edges")),
        )
    except KeyError:
        raise create_corrupt_file_error(directory.diagnostics) from None
