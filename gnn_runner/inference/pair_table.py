"""The file of node pairs that `predict` scores."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.config import ENDPOINT_NAMES, ENDPOINT_SUFFIXES
from gnn_runner.data.tables.names import find_default_column
from gnn_runner.data.tables.schema import ParseOptions
from gnn_runner.data.tables.source import SourceTable, open_database
from gnn_runner.errors import InputError

NamePair = tuple[str, str]
DEFAULT_NAMES = "source", "target"


class PairTable(NamedTuple):
    """Hold the node indices `[2, row_count]` of a file's pairs, their row numbers, and notes for the user."""

    pairs: NDArray[np.int64]
    rows: NDArray[np.int64]
    notes: list[str]


class NodeLookup:
    """Maps the text of an id to the index of its node, among the nodes in `mask`, by default all."""

    def __init__(self, ids: NDArray[np.generic], mask: NDArray[np.bool_] | None = None) -> None:
        nodes = np.arange(len(ids)) if mask is None else np.flatnonzero(mask)
        self._index_by_id = dict(zip(map(str, ids[nodes].tolist()), nodes.tolist(), strict=True))

    def find_index(self, text: str) -> int:
        """Return the index of the node with the id `text`, or -1."""
        if (index := self._index_by_id.get(text)) is not None:
            return index
        # pandas writes 36 as 36.0 in a column with a gap, and a CSV output has '=name for =name.
        spellings = text.removesuffix(".0"), f"{text}.0", text.removeprefix("'")
        return next((self._index_by_id[key] for key in spellings if key in self._index_by_id), -1)


def read_pair_table(
    file: str,
    lookups: Sequence[NodeLookup],
    options: ParseOptions,
    column_names: Sequence[str] = (),
    training_names: NamePair = DEFAULT_NAMES,
) -> PairTable:
    """Read the pairs in `file`. Raise an `InputError` that names the first row with an unknown id.

    Args:
        lookups: Those of the sources and of the targets.
        column_names: The value of `pair_columns`. The first two are the source and the target.
        training_names: The source and target columns of the training table.
    """
    default_names = (
        (f"{a}{suffix}", f"{b}{suffix}") for a, b in ENDPOINT_NAMES for suffix in ENDPOINT_SUFFIXES
    )
    name_pairs = [training_names, *default_names]
    if not column_names:
        # In a file without a header, the first row can be invalid as one. The next attempt reports any
        # other error again.
        with open_database() as connection:
            names = None
            with suppress(InputError):
                expected_names = [name for pair in name_pairs for name in pair]
                table = SourceTable(connection, "pairs", file, options.get_text_options(expected_names))
                names = _find_endpoint_columns(table, name_pairs)
            if names:
                return _index_pairs(table, names, lookups, may_have_header=False)
    with open_database() as connection:
        text_options = options.get_text_options((), column_names or DEFAULT_NAMES)
        try:
            table = SourceTable(connection, "pairs", file, text_options, optional_names=())
        except InputError as error:
            if column_names or not str(error).startswith("pair_columns has"):
                raise
            raise _create_missing_columns_error(file, training_names) from None
        if column_names:
            names = [table.require_column(name, "pair_columns") for name in column_names[:2]]
        elif len(names := table.names) != 2:
            raise _create_missing_columns_error(file, training_names)
        # Only a text file has a separator, and the reader has removed any header that it recognized.
        may_have_header = not column_names and bool(table.separator) and table.rows[0] == 1
        return _index_pairs(table, names, lookups, may_have_header)


def _find_endpoint_columns(table: SourceTable, name_pairs: Sequence[NamePair]) -> list[str] | None:
    for pair in name_pairs:
        if len(names := [column for name in pair if (column := find_default_column(table, [name]))]) == 2:
            return names
    return None


def _index_pairs(
    table: SourceTable, names: Sequence[str], lookups: Sequence[NodeLookup], may_have_header: bool
) -> PairTable:
    """Look up the columns `names`. With `may_have_header`, a first row without a known id is skipped."""
    pairs = np.stack(
        [
            np.fromiter(map(lookup.find_index, table.fetch_texts(name)), np.int64)
            for name, lookup in zip(names, lookups, strict=True)
        ]
    )
    notes = []
    if may_have_header and len(table) > 1 and (pairs[:, 0] < 0).all():
        notes.append(f"{table.file}, row {table.rows[0]} has no node id, and is read as the header.")
        table.delete_rows(np.arange(len(table)) == 0)
        pairs = pairs[:, 1:]
    if (is_unknown := pairs < 0).any():
        is_invalid = is_unknown.any(0)
        name = names[0 if is_unknown[0, is_invalid.argmax()] else 1]
        table.raise_cell_error(name, is_invalid, "is not the id of a node in the graph.")
    return PairTable(pairs, table.rows, notes)


def _create_missing_columns_error(file: str, training_names: NamePair) -> InputError:
    return InputError(
        f"pairs={file} has neither the columns {' and '.join(training_names)} nor exactly two columns. "
        "Set pair_columns=SOURCE,TARGET, or for a file without a header name all columns in that order."
    )
