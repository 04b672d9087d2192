"""The splitters that read a table's columns, and the choice of a splitter for a table."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.splitters import (
    SPLITTER_CLASSES,
    DuplicateGroups,
    SplitAssignment,
    SplitItems,
    Splitter,
    StratifiedSplitter,
    create_splitter,
    get_splitter_factories,
    validate_fold_option,
)
from gnn_runner.data.tables.config import LabelledTableConfig
from gnn_runner.data.tables.parsers import Column, Numbers
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count

SET_INDEX_BY_NAME = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
    "": -1,
}


def create_row_splitter(config: LabelledTableConfig, parser: TableParser, items: SplitItems) -> Splitter:
    """Create the splitter for `dataset.split`, which is `auto`, `random`, a registered value or a column.

    With `dataset.time`, the split is by that column of `parser`.
    """
    option = config.split
    if config.time:
        column = parser.get_column(config.time, "dataset.time")
        return TimeSplitter(items, config, column, *parse_times(column))
    validate_fold_option(option, config.folds)
    if option == "time" and not parser.table.find_column("time"):
        raise InputError("dataset.split=time needs the column, as dataset.time=NAME.")
    if option == "auto":
        has_column = parser.table.find_column("split") and _has_training_rows(parser.get_column("split"))
        option = "split" if has_column else "random"
    factories = {"random": StratifiedSplitter, **get_splitter_factories(items)}
    # A column may have the name of a splitter that does not support the items.
    if option in factories or (option in SPLITTER_CLASSES and not parser.table.find_column(option)):
        splitter = create_splitter(option, replace(items, fold_count=config.folds), factories)
        config.validate_unused(splitter.unused_options, f"with dataset.split={option}")
        return splitter
    column = parser.get_column(option, f"dataset.split is auto, {', '.join(factories)} or a column")
    config.validate_unused(("split_seed", "shares"), f"on a split by the column {column.name}")
    return ColumnSplitter(items, column)


def parse_times(column: Column) -> tuple[Numbers, bool]:
    """Return the times in `column`, with infinity for a missing one, and whether they are dates."""
    is_date = column.infer_kind(np.ones(len(column.table), bool)) == "date"
    times = column.parse("date" if is_date else "number", "Times are dates or numbers.")
    return np.where(np.isnan(times), np.inf, times), is_date


def _describe_overlap(groups: DuplicateGroups | None, set_indices: NDArray[np.int64]) -> str:
    """Return a sentence that counts the held-out rows whose group has a training row, if there are any."""
    if groups is None:
        return ""
    overlap_count = int(np.isin(groups.group_ids[set_indices > 0], groups.group_ids[set_indices == 0]).sum())
    rows = format_count(overlap_count, "held-out row")
    return f" The training rows also have the {groups.entity_name} of {rows}." if overlap_count else ""


def _has_training_rows(column: Column) -> bool:
    return any(SET_INDEX_BY_NAME.get(text.lower()) == 0 for text in column.factorize()[0])


class ColumnSplitter(Splitter):
    """Reads each row's set from `column`, whose values are the keys of `SET_INDEX_BY_NAME`."""

    def __init__(self, items: SplitItems, column: Column) -> None:
        super().__init__(items)
        self._column = column

    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        column, (texts, codes) = self._column, self._column.factorize()
        set_indices = np.array([SET_INDEX_BY_NAME.get(text.lower(), -2) for text in texts])[codes]
        if (is_invalid := set_indices == -2).any():
            column.raise_cell_error(is_invalid, "is not train, val or test. For a time, set dataset.time.")
        note = f"The split is that of the column {column.name}."
        set_indices = np.where(self.items.label_mask, set_indices, -1)
        note += _describe_overlap(self.items.duplicates, set_indices)
        return SplitAssignment(set_indices, "given", note, column.name)


class TimeSplitter(Splitter):
    """Splits rows at two points in time.

    Args:
        times: The parsed values of `column`, with infinity for a missing one.
        has_dates: Whether `times` are Unix timestamps, rather than plain numbers.
    """

    def __init__(
        self, items: SplitItems, config: LabelledTableConfig, column: Column, times: Numbers, has_dates: bool
    ) -> None:
        super().__init__(items)
        if config.split not in ("auto", "time"):
            raise InputError(f"dataset.time splits by time, and dataset.split is {config.split}. Give one.")
        config.validate_unused(("split_seed", "folds"), "on a split by time")
        self._config, self._column, self._times, self._has_dates = config, column, times, has_dates

    def get_split(self, split_index: int, seed: int) -> SplitAssignment:
        times, label_mask = self._times, self.items.label_mask
        if (is_undated := label_mask & np.isinf(times)).any():
            self._column.raise_cell_error(is_undated, "is no time, and a labelled row needs one.")
        cuts = self._compute_cuts(times[label_mask])
        val_start, test_start = (format_time(cut, self._has_dates) for cut in cuts)
        note = (
            f"The split is by {self._column.name}: validation begins at {val_start}, "
            f"and test at {test_start}."
        )
        set_indices = np.where(label_mask, np.searchsorted(cuts, times, "right"), -1)
        note += _describe_overlap(self.items.duplicates, set_indices)
        return SplitAssignment(set_indices, "time", note, cuts=cuts)

    def _compute_cuts(self, times: Numbers) -> list[float]:
        """Return `val_from` and `test_from`, or else the distinct times nearest to the split fractions."""
        config, fractions = self._config, self.items.fractions
        if config.val_from or config.test_from:
            if not (config.val_from and config.test_from):
                raise InputError("dataset.val_from and dataset.test_from go together.")
            config.validate_unused(("shares",), "beside dataset.val_from")
            cuts = [_parse_time("val_from", config.val_from), _parse_time("test_from", config.test_from)]
            if not times.min() < cuts[0] < cuts[1] <= times.max():
                raise InputError(
                    f"dataset.val_from={config.val_from} must come before "
                    f"dataset.test_from={config.test_from}, and both within the data."
                )
            return cuts
        distinct_times, counts = np.unique(times, return_counts=True)
        if len(distinct_times) < 3:
            raise InputError(
                f"dataset.time: the labelled rows have {len(distinct_times)} distinct times, "
                "and a split needs 3."
            )
        earlier_fractions = (counts.cumsum() - counts) / len(times)
        val_index = np.abs(earlier_fractions - fractions[0]).argmin().clip(1, len(distinct_times) - 2)
        test_index = np.abs(earlier_fractions - fractions[0] - fractions[1]).argmin().clip(min=val_index + 1)
        return [float(distinct_times[val_index]), float(distinct_times[test_index])]


def format_time(time: float, is_date: bool) -> str:
    if not is_date:
        return f"{time:.15g}"
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S").removesuffix(" 00:00:00")


def _parse_time(key: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            raise InputError(
                f"dataset.{key}={text} is neither a number nor a date like 2024-01-31."
            ) from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def group_edges(edge_index: NDArray[np.int64], y: NDArray, directed: bool) -> DuplicateGroups:
    """Group the edges that must share a set: all of a node pair, or if `directed` each with its reverse.

    Where a pair has several edges each way, those with equal labels `y` are matched first.
    """
    pairs = edge_index.min(0) * (edge_index.max() + 1) + edge_index.max(0)
    if not directed:
        return DuplicateGroups("pair of nodes", pairs)
    is_reversed, group_ids = edge_index[0] > edge_index[1], np.arange(len(pairs))
    ordered = np.sort(2 * pairs + is_reversed)
    rows = np.flatnonzero(np.isin(pairs, ordered[1:][(ordered[1:] ^ ordered[:-1]) == 1] // 2))
    rows = rows[np.lexsort([*y[rows].reshape(len(rows), y[0].size).T, is_reversed[rows], pairs[rows]])]
    keys = 2 * pairs[rows] + is_reversed[rows]
    # The k-th reversed edge of a pair joins the k-th forward edge, if there is one.
    forward_indices = keys.searchsorted(keys - 1) + np.arange(len(rows)) - keys.searchsorted(keys)
    is_matched = is_reversed[rows] & (keys[forward_indices] == keys - 1)
    group_ids[rows[is_matched]] = rows[forward_indices[is_matched]]
    return DuplicateGroups("pair of nodes in opposite directions", group_ids)
