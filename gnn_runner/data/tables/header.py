"""Finds the header among the first rows of a table."""

import re
from collections.abc import Collection, Sequence

from gnn_runner.data.tables.names import DEFAULT_NA_VALUES, normalize_header_name

Row = Sequence[str | None]
_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")


def find_header(rows: Sequence[Row], expected_names: Collection[str]) -> int:
    """Return the index of the header in `rows`, which may begin with a title."""
    candidates = _get_candidates(rows)
    match_counts = [_count_matches(row, expected_names) for row in candidates]
    wide_indices = [
        i for i, row in enumerate(candidates) if 2 * _count_cells(row) > _count_cells(candidates[-1])
    ]
    return next(
        (index for index, count in enumerate(match_counts) if count >= min(2, len(set(expected_names)))),
        next((index for index in wide_indices if match_counts[index]), wide_indices[0]),
    )


def find_named_header(rows: Sequence[Row], column_names: Collection[str]) -> int | None:
    """Return the index of a header that has two of `column_names`, in a file that may have no header."""
    required_count = min(2, len(column_names))
    candidates = enumerate(_get_candidates(rows))
    return next((i for i, row in candidates if _count_matches(row, column_names) >= required_count), None)


def find_first_row(rows: Sequence[Row], min_cell_count: int) -> int:
    """Return the index of the first data row, below any title and any header that the user replaces.

    Args:
        min_cell_count: A leading row with fewer cells is a title.
    """
    candidates = _get_candidates(rows)
    *_, fullest = candidates
    if _is_header(fullest, rows[len(candidates) :]):
        return len(candidates)
    required_count = min(_count_cells(fullest), min_cell_count)
    return next(index for index, row in enumerate(candidates) if _count_cells(row) >= required_count)


def _is_header(row: Row, rows_below: Sequence[Row]) -> bool:
    """A header has no numbers, no value that recurs below, and a name above a column of numbers."""
    values_below = {cell for other in rows_below for cell in other}
    if len(rows_below) < 2 or any(cell in values_below or _NUMBER.fullmatch(cell) for cell in row if cell):
        return False
    columns = ([cell for cell in column if cell] for column in zip(*rows_below, strict=True))
    return any(
        name and name.lower() not in DEFAULT_NA_VALUES and cells and all(map(_NUMBER.fullmatch, cells))
        for name, cells in zip(row, columns, strict=True)
    )


def _get_candidates(rows: Sequence[Row]) -> Sequence[Row]:
    """The header is no later than the first row with the most cells. After that, "ID" is Idaho."""
    cell_counts = list(map(_count_cells, rows))
    return rows[: cell_counts.index(max(cell_counts)) + 1]


def _count_cells(row: Row) -> int:
    return sum(cell is not None for cell in row)


def _count_matches(row: Row, names: Collection[str]) -> int:
    return len(set(map(normalize_header_name, names)) & {normalize_header_name(cell) for cell in row if cell})
