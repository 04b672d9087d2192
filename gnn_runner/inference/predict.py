"""The prediction table of one run or of the mean of several seeds, and the embeddings of one run."""

from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gnn_runner.errors import InputError
from gnn_runner.inference.input_factory import open_inputs
from gnn_runner.inference.inputs import EMBEDDING_PREFIX, InputOptions, PredictionInputs
from gnn_runner.inference.saved_runs import SavedRun, compute_ensemble_threshold
from gnn_runner.tasks.base import Columns


class Embeddings(NamedTuple):
    """Hold the last hidden layer, `[row_count, width]`, and the columns that identify its rows."""

    id_columns: Columns
    values: NDArray[np.float32]

    def build_columns(self) -> Columns:
        """Return the id columns, followed by one column per dimension."""
        return self.id_columns | {
            f"{EMBEDDING_PREFIX}{index}": column for index, column in enumerate(self.values.T)
        }


@torch.no_grad()
def predict_columns(
    runs: list[SavedRun], options: InputOptions, with_embeddings: bool = False
) -> tuple[Columns, Embeddings | None, list[str]]:
    """Average the predictions of `runs` on the inputs that `options` select.

    Returns:
        The output columns, with NaN or None in a row that cannot be scored, the embeddings if
        `with_embeddings` is set, and notes for the user.
    """
    if with_embeddings:
        validate_single_run(runs)
    task_class, metadata = runs[0].task_class, runs[0].metadata
    classes, total, split_columns = metadata["classes"], None, []
    for _, group in groupby(runs, lambda run: run.preprocessing_key):
        group_runs = list(group)
        with open_inputs(group_runs[0], options) as inputs:
            row_count, chunks = inputs.row_count, []
            group_total = np.full((row_count, len(classes)), np.nan)
            for graph in inputs.iterate_graphs():
                # A snapshot can also contain stored history, whose rows follow the new ones.
                indices = (graph.rows < row_count).nonzero()[:, 0]
                rows = graph.rows[indices].numpy()
                if with_embeddings:
                    chunks.append((rows, runs[0].compute_embeddings(graph.dataset, indices).numpy()))
                group_total[rows] = sum(run.predict(graph.dataset, indices) for run in group_runs)
            embeddings = _merge_embeddings(inputs, chunks) if with_embeddings else None
            annotations = inputs.get_annotations()
        split_columns.append(annotations["split"])
        total = group_total if total is None else total + group_total
    assert total is not None
    annotations["split"] = merge_split_names(split_columns)
    if not task_class.is_classification:
        _parse_numeric_labels(annotations)
    notes, threshold = list(inputs.notes), None
    if task_class.has_threshold:
        threshold = compute_ensemble_threshold(runs)
        notes.append(
            f"The prediction is {classes[0]} at probability {threshold:.4g} or above. "
            "That threshold was selected on the validation split."
        )
    predictions = task_class.build_prediction_columns(
        total / len(runs), classes, metadata["negative_class"], threshold
    )
    return inputs.keys | predictions | annotations, embeddings, notes


def validate_single_run(runs: list[SavedRun]) -> None:
    """Raise `InputError` unless there is one run, as `embeddings` requires."""
    if len(runs) > 1:
        raise InputError(
            f"embeddings requires one run, because hidden layers of {len(runs)} seeds cannot be averaged. "
            f"Set run to one seed's directory, such as {runs[0].directory.path}."
        )


def merge_split_names(columns: list[NDArray[np.object_]]) -> NDArray[np.object_]:
    """Return each row's split, or "mixed" where the `split` columns of several runs differ."""
    return np.where((np.stack(columns) == columns[0]).all(0), columns[0], "mixed")


def _merge_embeddings(
    inputs: PredictionInputs, chunks: list[tuple[NDArray[np.int64], NDArray[np.float32]]]
) -> Embeddings:
    """Combine `(row indices, values)` pairs. A row that cannot be scored is NaN."""
    values = np.full((inputs.row_count, chunks[0][1].shape[1] if chunks else 0), np.nan, np.float32)
    for rows, chunk in chunks:
        values[rows] = chunk
    return Embeddings(inputs.get_id_columns(), values)


def _parse_numeric_labels(annotations: Columns) -> None:
    """Convert the label columns to floats in place. A column with units or decimal commas stays text."""
    for name, values in annotations.items():
        if name.partition("_")[0] == "label" and not name.endswith(" (input)"):
            with suppress(ValueError):
                annotations[name] = values.astype(np.float64)
