"""The matrix report: methods as rows and datasets as columns, with ranks and significance tests."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gnn_runner.errors import InputError, suggest_names
from gnn_runner.formatting import format_count
from gnn_runner.reports.comparison import group_runs
from gnn_runner.reports.document import Document, ReportTable
from gnn_runner.reports.matrix_columns import MatrixColumn, build_columns
from gnn_runner.reports.name_patterns import match_names
from gnn_runner.reports.notes import format_failures, format_state_counts
from gnn_runner.reports.statistics import (
    SummaryStatistics,
    adjust_p_values,
    compute_ranks,
    format_statistics,
)
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.runs.reader import RunRecord

MISSING_CELL, INCOMPLETE_MARKER = "\N{EN DASH}", "†"
SIGNIFICANCE_LEVEL = 0.05
MIN_SHOWN_P_VALUE = 0.001
METRIC_LABELS = {
    **{name: name.upper().replace("_", " ") for name in ("roc_auc", "pr_auc", "rmse", "mae", "mrr", "f1")},
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "r2": "R²",
    "precision_at_k": "precision@K",
    "recall_at_k": "recall@K",
}
SCORES_NOTE = (
    "Scores are the mean ± the sample standard deviation over runs. The best of a column is bold, or "
    "bracketed in plain text. Scores that are equal at the shown precision share their mean rank."
)

# A method's name and a column's index.
type CellKey = tuple[str, int]


@dataclass(frozen=True)
class MatrixSettings:
    """How a matrix report presents its scores.

    Attributes:
        percent_digits, other_digits: The decimals of percentages, and of all other scores.
        reference: The method that every other one is tested against.
        is_corrected: Whether tests over several splits use the Nadeau-Bengio variance.
    """

    percent_digits: int = 1
    other_digits: int = 3
    reference: str | None = None
    is_corrected: bool = True

    def get_digits(self, column: MatrixColumn) -> int:
        return self.percent_digits if column.is_percent else self.other_digits


class _TestResult(NamedTuple):
    """A paired difference in its column's units. `holm_p_value` is None if there is no p-value."""

    difference: SummaryStatistics
    holm_p_value: float | None


def validate_reference(reference: str | None, methods: Sequence[str]) -> None:
    """Raise `InputError` unless `reference` is None, or is one of at least two `methods`."""
    if reference is not None and reference not in methods:
        raise InputError(f"reference={reference} is not a row. {suggest_names(reference, methods)}")
    if reference is not None and len(methods) == 1:
        raise InputError(f"reference={reference} is the only row, so there is nothing to compare with it.")


def build_run_matrix(
    records: Sequence[RunRecord],
    row_patterns: Sequence[str],
    column_patterns: Sequence[str],
    settings: MatrixSettings,
) -> Document:
    """Build the matrix of `records`. The patterns select and order the methods and the datasets."""
    method_names = {record.display_names.method for record in records}
    sorted_names = sorted(method_names, key=lambda name: (name == settings.reference, name.casefold(), name))
    methods = match_names("rows", row_patterns, sorted_names)
    by_dataset = defaultdict(list)
    for record in records:
        if record.display_names.method in methods:
            by_dataset[record.display_names.dataset].append(record)
    datasets = match_names("columns", column_patterns, sorted(by_dataset, key=str.casefold))
    columns = build_columns([comparison for name in datasets for comparison in group_runs(by_dataset[name])])
    if not any(column.selected_groups for column in columns):
        raise InputError("layout=matrix shows test scores, and no selected run has any. Use layout=list.")
    return build_matrix_report("gnn-run report", methods, columns, settings)


def build_matrix_report(
    title: str, methods: Sequence[str], columns: Sequence[MatrixColumn], settings: MatrixSettings
) -> Document:
    """Build one table with a row for each of `methods`, followed by their differences from the reference."""
    validate_reference(settings.reference, methods)
    matrix = _Matrix(methods, columns, settings)
    groups = (group for column in columns for method in methods for group in column.groups.get(method, ()))
    # Two columns, such as a validation and a test score, can share their runs.
    records = list({record.directory: record for group in groups for record in group.records}.values())
    notes = [*matrix.format_notes(), *format_failures(records)]
    return Document(title, format_state_counts(records), [matrix.build_table()], notes)


class _Matrix:
    """Computes the ranks and tests of `columns`, and formats them."""

    def __init__(
        self, methods: Sequence[str], columns: Sequence[MatrixColumn], settings: MatrixSettings
    ) -> None:
        self._methods, self._columns, self._settings = methods, columns, settings
        self._ranks = [self._rank_methods(column) for column in columns]
        # Ranks among different sets of methods are not comparable.
        self._complete_ranks = [ranks for ranks in self._ranks if len(ranks) == len(methods) > 1]
        self._tests = self._compute_tests(settings.reference) if settings.reference is not None else {}

    def build_table(self) -> ReportTable:
        header = ["Method", *(column.label for column in self._columns)]
        subheader = ["", *map(_format_metric, self._columns)]
        if ranked_count := len(self._complete_ranks):
            header.append("Average rank")
            subheader.append(f"{ranked_count} of {len(self._columns)} columns" * self._has_unranked_columns)
        split_names = dict.fromkeys(column.split_name for column in self._columns)
        title = f"{' and '.join(split_names).capitalize()} scores"
        table = ReportTable(title, header, [], subheader=subheader, alignment="l".ljust(len(header), "c"))
        self._add_score_rows(table)
        if (reference := self._settings.reference) is not None:
            table.section_headings[len(table.rows)] = f"Difference from {reference} (Holm-corrected p-value)"
            for method in self._methods:
                cells = [self._format_test(method, index) for index in range(len(self._columns))]
                if method != reference:
                    table.rows.append([method, *cells, *[""] * bool(ranked_count)])
        table.data = [
            self._build_csv_row(method, index)
            for method in self._methods
            for index in range(len(self._columns))
        ]
        return table

    def format_notes(self) -> list[str]:
        notes = [SCORES_NOTE]
        if len(self._methods) > 1 and self._has_unranked_columns:
            notes.append(
                "The average rank covers only the columns in which every method has a score: "
                f"{len(self._complete_ranks)} of {len(self._columns)}."
            )
        if self._settings.reference is not None:
            notes.append(self._describe_tests())
        for column in self._columns:
            notes += column.format_notes(INCOMPLETE_MARKER)
        return notes

    @property
    def _has_unranked_columns(self) -> bool:
        return len(self._complete_ranks) < len(self._columns)

    def _rank_methods(self, column: MatrixColumn) -> dict[str, float]:
        direction, digits = get_metric_direction(column.metric), self._settings.get_digits(column)
        scores = {
            method: direction * round(summary.mean, digits)
            for method in self._methods
            if (summary := column.summarize_scores(method))
        }
        return dict(zip(scores, compute_ranks(list(scores.values())), strict=True))

    def _compute_average_rank(self, method: str) -> float | None:
        ranks = [ranks[method] for ranks in self._complete_ranks]
        return statistics.fmean(ranks) if ranks else None

    def _is_best(self, method: str, column_index: int) -> bool:
        ranks = self._ranks[column_index]
        return len(ranks) > 1 and ranks.get(method) == min(ranks.values())

    def _compute_tests(self, reference: str) -> dict[CellKey, _TestResult]:
        differences = {
            (method, index): difference
            if self._settings.is_corrected
            else replace(difference, overlap_ratio=0)
            for index, column in enumerate(self._columns)
            for method in self._methods
            if method != reference and (difference := column.compute_difference(method, reference))
        }
        p_values = {key: value for key, item in differences.items() if (value := item.p_value) is not None}
        adjusted = dict(zip(p_values, adjust_p_values(list(p_values.values())), strict=True))
        return {key: _TestResult(difference, adjusted.get(key)) for key, difference in differences.items()}

    def _add_score_rows(self, table: ReportTable) -> None:
        average_ranks = [self._compute_average_rank(method) for method in self._methods]
        for row_index, (method, rank) in enumerate(zip(self._methods, average_ranks, strict=True)):
            row = [method]
            for index, column in enumerate(self._columns):
                text = format_statistics(column.summarize_scores(method), self._settings.get_digits(column))
                marker = INCOMPLETE_MARKER * (method in column.incomplete_cells)
                row.append((_use_minus_sign(text) or MISSING_CELL) + marker)
                if self._is_best(method, index):
                    table.bold_cells.add((row_index, index + 1))
            if rank is not None:
                if rank == min(filter(None, average_ranks)):
                    table.bold_cells.add((row_index, len(row)))
                row.append(f"{rank:.2f}")
            table.rows.append(row)

    def _format_test(self, method: str, column_index: int) -> str:
        if not (test := self._tests.get((method, column_index))):
            return MISSING_CELL
        column = self._columns[column_index]
        text = _use_minus_sign(f"{test.difference.mean:+z.{self._settings.get_digits(column)}f}")
        return f"{text} ({_format_p_value(test.holm_p_value)})"

    def _describe_tests(self) -> str:
        tested = {key: test for key, test in self._tests.items() if test.holm_p_value is not None}
        test_count = len(tested)
        sentences = [
            f"A difference is the row minus {self._settings.reference}, over the splits that both have.",
            f"P-values are two-sided, with Holm's correction for {format_count(test_count, 'test')}; "
            f"* marks p < {SIGNIFICANCE_LEVEL}.",
        ]
        for index, column in enumerate(self._columns):
            pair_counts = {test.difference.count for key, test in tested.items() if key[1] == index}
            if pair_counts:
                counts = " or ".join(map(str, sorted(pair_counts)))
                sentences.append(f"{column.label}: {self._describe_test(column, counts)}.")
        if test_count < len(self._tests):
            sentences.append("There is no test for a single pair, or for differences without variance.")
        return " ".join(sentences)

    def _describe_test(self, column: MatrixColumn, pair_counts: str) -> str:
        if not column.has_several_splits:
            return f"paired t-test over {pair_counts} seeds, which holds for this one split only"
        if self._settings.is_corrected:
            return f"Nadeau-Bengio corrected resampled t-test over {pair_counts} splits"
        return f"paired t-test over {pair_counts} splits, not corrected for the data that they share"

    def _build_csv_row(self, method: str, column_index: int) -> dict[str, Any]:
        """Return the CSV row of one cell. The column names are public."""
        column = self._columns[column_index]
        group, summary = column.selected_groups.get(method), column.summarize_scores(method)
        row = {
            "method": method,
            "dataset": column.label,
            "metric": column.metric,
            "split": column.split,
            "percent": column.is_percent,
            "n": summary.count if summary else 0,
            "mean": summary and summary.mean,
            "std": summary and summary.std,
            "incomplete": method in column.incomplete_cells,
            "best": self._is_best(method, column_index),
            "rank": self._ranks[column_index].get(method),
            "average_rank": self._compute_average_rank(method),
        }
        if self._settings.reference is not None:
            difference, holm_p_value = self._tests.get((method, column_index), (None, None))
            low, high = (difference and difference.interval) or (None, None)
            row |= {
                "difference": difference and difference.mean,
                "difference_low": low,
                "difference_high": high,
                "pairs": difference and difference.count,
                "corrected": difference and difference.overlap_ratio > 0,
                "p_value": difference and difference.p_value,
                "holm_p_value": holm_p_value,
            }
        return row | {"directory": group and str(group.records[0].directory.path.parent)}


def _format_metric(column: MatrixColumn) -> str:
    label = "validation " * (column.split == "val") + METRIC_LABELS.get(
        column.metric, column.metric.replace("hits_at_", "Hits@")
    )
    return label + " (%)" * column.is_percent + " ↓" * (get_metric_direction(column.metric) < 0)


def _format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return "no test"
    text = f"< {MIN_SHOWN_P_VALUE}" if p_value < MIN_SHOWN_P_VALUE else f"{p_value:.3f}"
    return text + "*" * (p_value < SIGNIFICANCE_LEVEL)


def _use_minus_sign(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")
