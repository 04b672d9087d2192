"""Lists run directories, without importing torch or Hydra."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from gnn_runner.api.options import DocumentOptions, Overrides, PathLike, UserPath
from gnn_runner.api.process_state import isolate_call
from gnn_runner.api.results import Report
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.formatting import format_count
from gnn_runner.reports.document import Document, ReportTable
from gnn_runner.runs.directory import SEARCH_DIRECTORY_NAME
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.runs.queues import find_queued_runs
from gnn_runner.runs.reader import RunRecord, filter_runs, parse_filters, read_all_runs

type Row = dict[str, Any]

COLUMNS = (
    "status",
    "name",
    "tags",
    "model",
    "dataset",
    "seed",
    "metric",
    "val",
    "test",
    "date",
    "size",
    "path",
)


def list_runs(output_directory: PathLike = "outputs", filters: Overrides = (), **options: Any) -> Report:
    """List the runs below `output_directory`, as `gnn-run list` does. `Report.rows` has one row per run.

    Args:
        output_directory: Searched at any depth. The trials of searches are omitted.
        filters: As for `load_results`.
        **options: `sort`, `limit`, `to` and `overwrite`.
    """
    with isolate_call():
        return ListRequest(filters, {"out": output_directory, **options}).run()


class ListOptions(DocumentOptions):
    out: UserPath = Field(Path("outputs"), description="the output directory to list")
    sort: str = Field(
        "date", description="comma-separated columns; val and test put the best first, and -COLUMN reverses"
    )
    limit: int | None = Field(None, ge=1, description="show only this many runs, after sorting")

    def validate_values(self, overrides: Sequence[str]) -> None:
        super().validate_values(overrides)
        for key in self.sort.split(","):
            if (column := key.removeprefix("-")) not in COLUMNS:
                raise InputError(f"sort={key} is not a column. {suggest_names(column, COLUMNS)}")


class ListRequest:
    """A validated call of `list`. The overrides that are not options are filters."""

    def __init__(self, overrides: Overrides, keywords: Mapping[str, Any]) -> None:
        self.options, overrides = ListOptions.parse_overrides(overrides, keywords)
        self._filters = parse_filters(overrides)

    def run(self) -> Report:
        """Read, filter and sort the runs, and write the list to the output files."""
        options = self.options
        records, read_errors = read_all_runs(options.out)
        records = filter_runs(mark_queued_runs(records), self._filters, ListOptions.model_fields)
        entries = [(build_row(record), record) for record in records]
        for key in reversed(options.sort.split(",")):
            entries = _sort_entries(entries, key)
        shown_entries = entries[: options.limit]
        rows = [row for row, _ in shown_entries]
        summary = format_total([row for row, _ in entries], options.out)
        if len(rows) < len(entries):
            summary += f" The first {len(rows):,} are shown."
        notes = [f"OMITTED: {error}" for error in read_errors]
        document = Document("gnn-run list", summary, [build_table("Runs", rows)] if rows else [], notes)
        shown_records = [record for _, record in shown_entries]
        report = Report.from_document(
            document, options.output_files, shown_records, format_search_hints(options.out)
        )
        return replace(report, read_errors=read_errors)


def mark_queued_runs(records: Sequence[RunRecord]) -> list[RunRecord]:
    """Return `records` with the state "waiting" for each failed or interrupted run that is queued again."""
    queued = find_queued_runs(
        record.directory for record in records if record.state in ("failed", "interrupted")
    )
    return [replace(record, state="waiting") if record.directory in queued else record for record in records]


def build_row(record: RunRecord) -> Row:
    """Return the values of `COLUMNS` for `record`. `size` is in bytes, and `date` in local time."""
    result, names = record.result, record.display_names
    size, timestamp = _measure_directory(str(record.directory.path))
    with suppress(ValueError):
        timestamp = datetime.fromisoformat((result and result.finished_at) or "").timestamp()
    return {
        "status": record.state,
        "name": record.name,
        "tags": ",".join(record.tags) or None,
        "model": names.model,
        "dataset": names.dataset,
        "seed": record.seed,
        "metric": result and result.metric,
        "val": result and result.val.get(result.metric),
        "test": result and result.test.get(result.metric),
        "date": datetime.fromtimestamp(timestamp).isoformat(" ", "seconds"),
        "size": size,
        "path": str(record.directory.path),
    }


def build_table(title: str, rows: Sequence[Row]) -> ReportTable:
    """Build the table of `rows`, without the columns that are empty."""
    formatters: dict[str, Callable[[Any], str]] = {
        "val": "{:.4f}".format,
        "test": "{:.4f}".format,
        "date": lambda date: date.rpartition(":")[0],
        "size": _format_size,
    }
    cells = [
        ["" if row[key] is None else formatters.get(key, str)(row[key]) for key in COLUMNS] for row in rows
    ]
    return ReportTable(title, list(COLUMNS), cells, list(rows)).drop_empty_columns()


def format_total(rows: Sequence[Row], root: Path) -> str:
    """Return a sentence with the number and the total size of `rows`."""
    return f"{format_count(len(rows), 'run')} in {root}, {_format_size(sum(row['size'] for row in rows))}."


def format_search_hints(root: Path) -> list[str]:
    """Return a line for each search below `root`, whose trials are omitted."""
    studies = sorted((root / SEARCH_DIRECTORY_NAME).glob("*/*/*/study.json"))
    return [f"A search's trials are omitted. To select them, set out={path.parent}" for path in studies]


def _sort_entries(entries: list[tuple[Row, RunRecord]], key: str) -> list[tuple[Row, RunRecord]]:
    """Sort stably by the column `key`, in reverse if it starts with `-`. Empty cells come last."""
    column = key.removeprefix("-")

    def get_sort_key(entry: tuple[Row, RunRecord]) -> Any:
        row = entry[0]
        is_score = column in ("val", "test")
        return (
            (row["metric"], -get_metric_direction(row["metric"]) * row[column]) if is_score else row[column]
        )

    with_value = [entry for entry in entries if entry[0][column] is not None]
    without_value = [entry for entry in entries if entry[0][column] is None]
    return sorted(with_value, key=get_sort_key, reverse=key != column) + without_value


def _measure_directory(path: str) -> tuple[int, float]:
    """Return the total size of the files below `path` and their latest modification time, without links."""
    size, timestamp = 0, 0.0
    # A running run renames and deletes files, and another user's `tables` is not readable.
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    size += _measure_directory(entry.path)[0]
                elif entry.is_file(follow_symlinks=False) and not entry.name.startswith("."):
                    status = entry.stat()
                    size, timestamp = size + status.st_size, max(timestamp, status.st_mtime)
    return size, timestamp


def _format_size(byte_count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if byte_count >= scale:
            return f"{byte_count / scale:,.1f} {unit}"
    return f"{byte_count / 1e3:.0f} kB"
