"""Reads `labels=FILE`, the labels of earlier rows that were confirmed after those rows were recorded."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count
from gnn_runner.inference.combined_table import CombinedTable, read_label_texts
from gnn_runner.inference.daily_files import open_daily_files
from gnn_runner.inference.pair_table import NodeLookup
from gnn_runner.inference.stored_tables import Indices, hash_rows

# Maps each row of a table to the index of a labelled row, or to -1.
type RowMatcher = Callable[[SourceTable], Indices]


class ConfirmedLabels(NamedTuple):
    """Hold the filled cells of each label column, by node or edge index, and notes for the user."""

    cells: dict[str, dict[int, str]]
    notes: list[str]


def read_confirmed_labels(
    file: str, labelled: CombinedTable, tables: GraphTables, connection: Any
) -> ConfirmedLabels:
    """Match the rows of `file` to those of `labelled`. A later row or file overrides an earlier one."""
    keys, label_names = labelled.create_keys(), labelled.schema.layout.labels
    options = labelled.schema.reading.get_text_options([*keys.key_columns, *label_names])
    files = [table for table in open_daily_files(connection, "labels", file, options).values() if table]
    if not files:
        return ConfirmedLabels({}, [f"labels={file} has no rows."])
    for table in files:
        for name in keys.key_columns + label_names[:1] * (not any(map(table.find_column, label_names))):
            table.require_column(name, "labels")
    match_table = (
        _create_id_matcher(tables, keys.id_column) if keys.id_column else _create_cell_matcher(labelled)
    )
    matches = [(table, match_table(table)) for table in files]
    unmatched = [(table, indices < 0) for table, indices in matches if (indices < 0).any()]
    if all((indices < 0).all() for _, indices in matches):
        table, is_unmatched = unmatched[0]
        problem = "matches no row of the training table or the new files."
        table.raise_cell_error(table.require_column(keys.key_columns[0], "labels"), is_unmatched, problem)
    notes = [
        f"{table.file}: skipped {format_count(int(mask.sum()), 'row')} without a match in the training "
        f"table or the new files, starting at row {table.rows[mask.argmax()]}."
        for table, mask in unmatched
    ]
    cells: dict[str, dict[int, str]] = {name: {} for name in label_names}
    for table, indices in matches:
        for name, texts in read_label_texts(table, label_names).items():
            cells[name] |= _select_filled_cells(indices, texts)
    return ConfirmedLabels(cells, notes)


def _select_filled_cells(indices: Indices, texts: NDArray[np.object_]) -> dict[int, str]:
    mask = (indices >= 0) & (texts != "")
    return dict(zip(indices[mask].tolist(), texts[mask], strict=True))


def _create_id_matcher(tables: GraphTables, id_column: str) -> RowMatcher:
    """Return a function that finds the scored nodes by the ids in `id_column`."""
    lookup = NodeLookup(tables.ids, tables.scored_mask)

    def match_ids(table: SourceTable) -> Indices:
        texts = table.fetch_texts(table.require_column(id_column, "labels"))
        return np.fromiter(map(lookup.find_index, texts), np.int64)

    return match_ids


def _create_cell_matcher(labelled: CombinedTable) -> RowMatcher:
    """Return a function that finds the rows of `labelled` by the input columns that both tables have."""
    used_names = labelled.schema.get_used_columns()[labelled.name]

    @cache
    def sort_keys(*names: str) -> tuple[NDArray[np.uint64], Indices]:
        keys = hash_rows(labelled.table, names)
        order = keys.argsort()
        return keys[order], order

    def match_cells(table: SourceTable) -> Indices:
        names = [name for name in used_names if table.find_column(name)]
        keys, (known_keys, order) = hash_rows(table, names), sort_keys(*names)
        starts, stops = (known_keys.searchsorted(keys, side) for side in ("left", "right"))
        if (is_ambiguous := stops - starts > 1).any():
            missing_names = ", ".join(name for name in used_names if name not in names)
            hint = (
                f"Add the columns that distinguish them, from {missing_names}."
                if missing_names
                else "Delete it."
            )
            raise InputError(
                f"{table.file}, row {table.rows[is_ambiguous.argmax()]}: several rows have the same "
                f"{', '.join(names)}. {hint}"
            )
        return np.where(stops > starts, order.take(starts, mode="clip"), -1)

    return match_cells
