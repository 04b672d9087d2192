"""Encodes label cells at prediction in the same way as a run's training labels."""

import csv
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.label_features.features import KnownLabels
from gnn_runner.data.tables.delimited import TextOptions
from gnn_runner.data.tables.labels import Labels, TaskOption, read_labels
from gnn_runner.data.tables.measurements import split_comparison
from gnn_runner.data.tables.names import normalize_name
from gnn_runner.data.tables.schema import Schema
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError

MAX_LISTED_VALUES = 5


class LabelEncoder:
    """Maps the text of label cells to the classes or numbers of a run.

    Args:
        stored: The run's copy of the labelled table.
        options: The run's dataset options, of which `task`, `positive` and `blank_label` are read.
    """

    def __init__(self, stored: SourceTable, schema: Schema, options: Mapping[str, Any]) -> None:
        self._stored, self._schema, self._options = stored, schema, options
        self._labels = self._read_labels(stored, schema.layout.labels, options.get("task", "auto"))

    def encode_cells(self, cells: Sequence[NDArray[np.object_]]) -> KnownLabels:
        """Encode one array of text for each label column. An empty string is a blank cell."""
        names, labels = self._schema.layout.labels, self._labels
        if len(names) == 1:
            return KnownLabels(self._encode_column(names[0], cells[0], labels), labels.classes)
        task: Any = "regression" if labels.task == "regression" else "binary"
        columns = [
            self._encode_column(name, texts, Labels(task, (name,), labels.y[:, index, None]))
            for index, (name, texts) in enumerate(zip(names, cells, strict=True))
        ]
        return KnownLabels(np.hstack(columns), labels.classes)

    def _encode_column(self, name: str, cells: NDArray[np.object_], labels: Labels) -> NDArray[Any]:
        stored_rows = {text: row for row, text in enumerate(self._stored.fetch_texts(name))}
        labels = labels._replace(y=labels.y[list(stored_rows.values())])
        index_by_text = {text: index for index, text in enumerate(stored_rows)}
        indices = [index_by_text.setdefault(text, len(index_by_text)) for text in cells]
        if len(index_by_text) == len(stored_rows):
            return labels.y[indices]
        texts = list(index_by_text)
        try:
            y = _align_labels(self._parse_texts(name, texts, labels.task), labels)
        except InputError:
            y = None
        if y is None or self._has_new_class(name, texts, y, len(stored_rows)):
            new_texts = ", ".join(
                repr(text[:40]) for text in [*filter(None, texts[len(stored_rows) :])][:MAX_LISTED_VALUES]
            )
            raise InputError(
                f"The label column {name} has values that cannot be read like the training labels, among "
                f"{new_texts}. Correct them, or leave them blank if the label is unknown."
            )
        return np.concatenate([labels.y, y[len(stored_rows) :]])[indices]

    def _has_new_class(self, name: str, texts: Sequence[str], y: NDArray[Any], stored_count: int) -> bool:
        """Return whether `dataset.positive` hides a class name that `texts[:stored_count]` lack."""
        positive, names = self._options.get("positive"), set(map(normalize_name, texts[:stored_count])) - {""}
        # With one stored name, a blank is negative, and training had no spelling of that class.
        if positive is None or len(names) < 2 or split_comparison(str(positive))[0] not in ("=", "==", "!="):
            return False
        column = TableParser(self._stored, self._schema.reading).get_column(name)
        if column.infer_kind(np.ones(len(self._stored), bool)) in ("number", "boolean"):
            return False
        return bool(
            {normalize_name(texts[index]) for index in np.flatnonzero(~np.isnan(y[:, 0])).tolist()}
            - names
            - {""}
        )

    def _parse_texts(self, name: str, texts: Sequence[str], task: Any) -> Labels:
        with tempfile.TemporaryDirectory() as directory:
            path, header = Path(directory, "labels.csv"), [f"{name} index", name]
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([header, *enumerate(texts)])
            table = SourceTable(
                self._stored.connection, "label.texts", path, TextOptions("utf-8", ",", header)
            )
            try:
                return self._read_labels(table, [name], task)
            finally:
                table.connection.execute(f"DROP TABLE {table.sql_name}")

    def _read_labels(self, table: SourceTable, names: Sequence[str], task: TaskOption) -> Labels:
        schema, options = self._schema, self._options
        table_name = schema.layout.labelled_table
        parser = TableParser(
            table, schema.reading, schema.styles.get(table_name), schema.units.get(table_name)
        )
        columns = [parser.get_column(name) for name in names]
        return read_labels(columns, task, options.get("positive"), options.get("blank_label") == "negative")


def _align_labels(labels: Labels, reference: Labels) -> NDArray[Any] | None:
    """Return `labels.y` with the classes of `reference`, which has its first rows. None for a new class."""
    y, reference_count = labels.y, len(reference.y)
    if labels.task == "multiclass":
        # The last entry is that of the missing label, -1.
        class_indices = np.append(np.full(len(labels.classes), -2), -1)
        class_indices[y[:reference_count]] = reference.y
        return None if (class_indices[y] == -2).any() else class_indices[y]
    if labels.task == "binary":
        # The rarer of two names is the positive class, and these rows have other frequencies.
        return 1 - y if (y[:reference_count] + reference.y == 1).any() else y
    if labels.task == "multilabel":
        names, reference_names = (list(map(normalize_name, side.classes)) for side in (labels, reference))
        return y if names == reference_names else None
    return y
