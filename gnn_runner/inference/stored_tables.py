"""The copies of the training tables in a run directory, and the matching of new rows to stored rows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.dataset import SPLITS
from gnn_runner.data.tables.archive import SPLIT_FILE_NAME, is_intact_copy
from gnn_runner.data.tables.delimited import TextOptions
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.table_parser import REQUIRED_BY_MODEL
from gnn_runner.errors import InputError
from gnn_runner.inference.saved_runs import SavedRun
from gnn_runner.runs.directory import read_arrays

Indices = NDArray[np.int64]


def find_stored_table(run: SavedRun, name: str, connection: Any) -> SourceTable | None:
    """Open the run's copy of the table `dataset.NAME`, or return None if it was deleted."""
    if not (path := next(run.directory.tables.glob(f"{name}-*.parquet"), None)):
        return None
    if not is_intact_copy(path):
        raise InputError(f"{path} is corrupt. Delete it and give dataset.{name}=FILE, or train again.")
    return SourceTable(connection, f"stored.{name}", path, TextOptions())


def require_stored_table(run: SavedRun, name: str, table: SourceTable | None) -> SourceTable:
    """Return `table`, or raise an `InputError` if `find_stored_table` found none."""
    if table is None:
        raise InputError(
            f"{run.directory.path} has no readable copy of the training table. Give dataset.{name}=FILE."
        )
    return table


def read_split_names(run: SavedRun, stored: SourceTable | None, indices: Indices) -> NDArray[np.object_]:
    """Return the split of the rows of `stored` at `indices`, and None for -1 or a row in no split."""
    return np.array([*SPLITS, None], object)[read_set_indices(run, stored, indices)]


def read_set_indices(run: SavedRun, stored: SourceTable | None, indices: Indices) -> Indices:
    """Return the result of `read_split_names` as indices into `SPLITS`, with -1 for None."""
    split, path = np.full(len(indices), -1), run.directory.tables / SPLIT_FILE_NAME
    if stored and path.exists():
        by_row = read_arrays(path, "split")["split"]
        row_numbers = stored.rows[indices]
        split = np.where(
            (indices >= 0) & (row_numbers < len(by_row)), by_row.take(row_numbers, mode="clip"), -1
        )
    return split


def read_label_cells(
    names: Collection[str], sources: Sequence[tuple[SourceTable | None, Indices]]
) -> dict[str, NDArray[np.object_]]:
    """Return the cells of the label columns `names`, as the columns `label` or `label_NAME`.

    Args:
        sources: Tables, each with the index in it of every scored row, or -1. Earlier ones take precedence.
    """
    columns = {}
    for name in names:
        cells = np.full(len(sources[0][1]), "", object)
        for table, indices in reversed(sources):
            if table and (column := table.find_column(name)):
                texts = np.append(table.fetch_texts(column), "")[indices]
                cells = np.where(texts == "", cells, texts)
        columns[name] = cells
    return build_label_columns(columns)


def build_label_columns(cells: Mapping[str, NDArray[np.object_]]) -> dict[str, NDArray[np.object_]]:
    """Return the `cells` of the label columns as `label` or `label_NAME`, with None for a blank."""
    return {
        "label" if len(cells) == 1 else f"label_{name}": np.where(texts == "", None, texts)  # type: ignore[call-overload]
        for name, texts in cells.items()
    }


def hash_rows(table: SourceTable, names: Sequence[str]) -> NDArray[np.uint64]:
    """Return a hash of each row's cells in the columns `names`, which is the same for 36 and 36.0."""
    cells = (table.get_column_sql(table.require_column(name, REQUIRED_BY_MODEL)) for name in names)
    # The test of the suffix is several times as fast as the pattern.
    texts = (
        rf"if(ends_with({cell}, '.0'), regexp_replace({cell}, '^(-?\d+)\.0$', '\1'), coalesce({cell}, ''))"
        for cell in cells
    )
    return table.fetch_values(f"hash(concat_ws(chr(31), {', '.join(texts)}))")


def match_rows(keys: NDArray[np.uint64], stored_keys: NDArray[np.uint64]) -> Indices:
    """Return for each key the index of an equal stored key, or -1. No stored key is matched twice."""
    order, stored_order = keys.argsort(kind="stable"), stored_keys.argsort(kind="stable")
    ordered, stored_ordered = keys[order], stored_keys[stored_order]
    positions = stored_ordered.searchsorted(ordered) + np.arange(len(keys)) - ordered.searchsorted(ordered)
    is_match = positions < stored_ordered.searchsorted(ordered, "right")
    indices = np.full(len(keys), -1)
    indices[order[is_match]] = stored_order[positions[is_match]]
    return indices
