"""The reports of `reproduce`: measured scores beside published ones with a verdict, or as a matrix."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from gnn_runner.formatting import format_count, get_first_line
from gnn_runner.reports.comparison import ComparisonGroup, RunGroup, group_runs
from gnn_runner.reports.document import Document, ReportTable
from gnn_runner.reports.matrix import MISSING_CELL, MatrixSettings, build_matrix_report
from gnn_runner.reports.matrix_columns import MatrixColumn, qualify_labels
from gnn_runner.reports.notes import format_failures
from gnn_runner.reports.reference_table import ReferenceCell, ReferenceTable
from gnn_runner.reports.statistics import SummaryStatistics, format_difference, format_statistics
from gnn_runner.runs.metrics import get_metric_direction

VERDICTS = ("matches", "better", "worse", "inconclusive")
HEADER = ("", "measured", "n", "published", "difference", "verdict", "notes")
METHOD_NOTE = (
    "Measured values are the mean ± the sample standard deviation. The difference is the measured minus the "
    "published value, with its 95% interval. An interval entirely inside the tolerance matches, one entirely "
    "outside is better or worse, and any other is inconclusive."
)


def decide_verdict(difference: SummaryStatistics, tolerance: float, metric: str) -> str:
    """Return one of `VERDICTS`, by comparing the 95% interval of `difference` with ±`tolerance`."""
    if not (interval := difference.interval):
        return "inconclusive"
    low, high = sorted(get_metric_direction(metric) * bound for bound in interval)
    if -tolerance <= low and high <= tolerance:
        return "matches"
    return "better" if low > tolerance else "worse" if high < -tolerance else "inconclusive"


def build_reproduction_report(
    reference: ReferenceTable,
    cells: Sequence[ReferenceCell],
    run_groups: Mapping[tuple[str, str], RunGroup],
    deviations: Sequence[str] = (),
) -> Document:
    """Build a table for each column of `reference`.

    Args:
        reference: The published table.
        cells: The cells to show, in column-major order.
        run_groups: The runs of each cell, by row and column name. Other cells are only quoted.
        deviations: Notes on how the command deviates from the table's protocol.
    """
    footnote_numbers: dict[str, int] = {}
    tables, version_columns = [], ComparisonGroup(list(run_groups.values())).version_columns
    for _, cell_iterator in groupby(cells, lambda cell: cell.column_name):
        column_cells = list(cell_iterator)
        groups = (run_groups.get((cell.row_name, cell.column_name)) for cell in column_cells)
        metric = (
            column_cells[0].column.shown_metric or next((group.metric for group in groups if group), "") or ""
        )
        table = ReportTable(_format_column_title(column_cells[0], metric), list(HEADER), [])
        for cell in column_cells:
            group = run_groups.get((cell.row_name, cell.column_name))
            notes = _collect_cell_notes(cell, group)
            if group and (versions := version_columns[group].get("versions")):
                notes.append(f"Library versions: {versions}.")
            numbers = sorted(footnote_numbers.setdefault(note, len(footnote_numbers) + 1) for note in notes)
            texts, csv_row = _evaluate_cell(cell, group, metric)
            table.rows.append([cell.row_label, *texts, ", ".join(map(str, numbers))])
            table.data.append(csv_row | {"notes": " ".join([*reference.notes, *deviations, *notes])})
        tables.append(table.drop_empty_columns())
    counts = Counter(row["verdict"] for table in tables for row in table.data)
    count_texts = [f"{verdict}: {counts[verdict]}" for verdict in VERDICTS]
    count_texts += [f"{name or 'no verdict'}: {counts[name]}" for name in ("", "quoted") if counts[name]]
    footnotes = [f"({number}) {note}" for note, number in footnote_numbers.items()]
    # Two cells, such as a validation and a test score, can share their runs.
    records = {record.directory: record for group in run_groups.values() for record in group.records}
    return Document(
        reference.title,
        f"{format_count(len(cells), 'cell')}; {', '.join(count_texts)}.",
        tables,
        [*footnotes, *reference.notes, *deviations, METHOD_NOTE, *format_failures(list(records.values()))],
    )


def build_benchmark_report(
    reference: ReferenceTable,
    cells: Sequence[ReferenceCell],
    run_groups: Mapping[tuple[str, str], RunGroup],
    deviations: Sequence[str],
    settings: MatrixSettings,
) -> Document:
    """Build a matrix of the cells that have runs. The arguments are those of `build_reproduction_report`.

    A column of `reference` whose rows use different splits becomes several columns. The rows that are only
    quoted follow the measured ones.
    """
    measured_cells = [cell for cell in cells if (cell.row_name, cell.column_name) in run_groups]
    columns, column_names, notes = [], [], list(reference.notes)
    for _, cell_iterator in groupby(measured_cells, lambda cell: cell.column_name):
        first, *_ = column_cells = list(cell_iterator)
        groups = {cell.row_label: run_groups[cell.row_name, cell.column_name] for cell in column_cells}
        for comparison in group_runs(record for group in groups.values() for record in group.records):
            keys = {group.records[0].group_key for group in comparison.run_groups}
            members = {
                label: [group] for label, group in groups.items() if group.records[0].group_key in keys
            }
            column_names.append(first.column_name)
            allows_percent = first.column.percent is not False
            columns.append(
                MatrixColumn(first.column_label, comparison, members, first.column.split, allows_percent)
            )
        notes += (f"{first.column_label}: {note}" for note in first.column.notes)
    quoted_cells = [
        cell
        for cell in cells
        if cell.row.settings is None and cell.value is not None and cell.column_name in column_names
    ]
    quoted_cells.sort(key=lambda cell: list(reference.rows).index(cell.row_name))
    rows = {cell.row_label: cell.row for cell in [*measured_cells, *quoted_cells]}
    labels_by_note = defaultdict(list)
    for label, row in rows.items():
        for note in row.notes:
            labels_by_note[note].append(label)
    notes += (f"{'; '.join(labels)}: {note}" for note, labels in labels_by_note.items())
    methods = list(dict.fromkeys(cell.row_label for cell in measured_cells))
    document = build_matrix_report(reference.title, methods, qualify_labels(columns), settings)
    _append_quoted_rows(document.tables[0], quoted_cells, list(zip(column_names, columns, strict=True)))
    # The columns for several metrics of the same runs have the same notes.
    return replace(document, notes=list(dict.fromkeys([*document.notes, *notes, *deviations])))


def _append_quoted_rows(
    table: ReportTable, cells: Sequence[ReferenceCell], columns: Sequence[tuple[str, MatrixColumn]]
) -> None:
    """Append the published values of `cells` to the matrix `table`, in the units of its named `columns`."""
    rows: dict[str, list[str]] = {}
    for cell in cells:
        empty_row = [cell.row_label, *[MISSING_CELL] * len(columns)]
        row = rows.setdefault(cell.row_name, empty_row + [""] * (len(table.header) - len(empty_row)))
        for index, (name, column) in enumerate(columns, 1):
            if name == cell.column_name:
                needs_scaling = column.is_percent and not cell.column.percent
                row[index] = f"{100 * (cell.value or 0):g}" if needs_scaling else cell.published
    if rows:
        table.section_headings[len(table.rows)] = "Published, and not ranked"
        table.rows += rows.values()


def _format_column_title(cell: ReferenceCell, metric: str) -> str:
    column = cell.column
    score = f"{'test' if column.split == 'test' else 'validation'} {metric}{' in %' * bool(column.percent)}"
    return f"{cell.column_label}: {score}" + f", tolerance {column.tolerance}" * bool(column.tolerance)


def _evaluate_cell(
    cell: ReferenceCell, group: RunGroup | None, metric: str
) -> tuple[list[str], dict[str, Any]]:
    """Return the formatted texts of `cell`, and its CSV row, whose column names are public."""
    column = cell.column
    scale, digits = (100, 2) if column.percent else (1, 3)
    results, planned_count = (group.results, len(group.records)) if group else ([], 0)
    scores = [result.get_scores(column.split)[metric] * scale for result in results]
    is_complete = len(scores) == planned_count
    summary = SummaryStatistics.from_values(scores)
    difference, verdict = None, "" if group else "quoted"
    # Failed seeds may be the worst ones, so an incomplete cell gets no verdict.
    if is_complete and (published := cell.value) is not None:
        difference = SummaryStatistics.from_values([score - published for score in scores])
    if difference and cell.tolerance is not None:
        verdict = decide_verdict(difference, cell.tolerance, metric)
    texts = [
        format_statistics(summary, digits),
        "" if not group else str(planned_count) if is_complete else f"{len(scores)} of {planned_count}",
        cell.published,
        format_difference(difference.mean, difference.interval, digits) if difference else "",
        verdict,
    ]
    low, high = (difference and difference.interval) or (None, None)
    return texts, {
        "row": cell.row_label,
        "column": cell.column_label,
        "split": column.split,
        "metric": metric,
        "mean": summary and summary.mean,
        "std": summary and summary.std,
        "n": len(scores),
        "planned": planned_count,
        "published": cell.value,
        "tolerance": cell.tolerance,
        "difference_low": low,
        "difference_high": high,
        "verdict": verdict,
    }


def _collect_cell_notes(cell: ReferenceCell, group: RunGroup | None) -> list[str]:
    notes = list(cell.row.notes)
    if group:
        notes += cell.column.notes
        notes += (get_first_line(note) for result in group.results for note in result.notes)
        if group.max_epochs_count:
            notes.append(
                f"{group.max_epochs_count} of {format_count(len(group.results), 'run')} "
                f"stopped by max_epochs={group.options['trainer.max_epochs']}."
            )
    return list(dict.fromkeys(notes))
