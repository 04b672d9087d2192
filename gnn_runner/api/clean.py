"""Removes failed, interrupted or selected runs, without importing torch or Hydra."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from gnn_runner.api.listing import build_row, build_table, format_search_hints, format_total, mark_queued_runs
from gnn_runner.api.options import BaseOptions, Overrides, PathLike, UserPath
from gnn_runner.api.process_state import isolate_call
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.formatting import format_count
from gnn_runner.reports.document import Document
from gnn_runner.reports.formats import to_text
from gnn_runner.runs.directory import is_locked
from gnn_runner.runs.reader import RunRecord, filter_runs, parse_filters, read_all_runs
from gnn_runner.runs.removal import find_run_files, is_own_directory, remove_run

REMOVABLE_STATES = ("failed", "interrupted", "pruned", "done")


@dataclass(frozen=True)
class CleanResult:
    """The runs that `clean_runs` selected and removed.

    Attributes:
        text: The list of the selected runs, as `gnn-run clean` prints it.
        selected: One record per selected run.
        removed: The directories of the runs that were removed.
    """

    text: str = field(repr=False)
    selected: Sequence[RunRecord]
    removed: Sequence[Path] = ()


def clean_runs(
    output_directory: PathLike = "outputs", filters: Overrides = (), **options: Any
) -> CleanResult:
    """Select runs as `gnn-run clean` does, and remove them only if `yes=True`.

    Args:
        output_directory: Searched at any depth, without following symbolic links. It may be a run directory.
        filters: As for `load_results`.
        **options: `status` (by default "failed,interrupted") and `yes`.
    """
    with isolate_call():
        request = CleanRequest(filters, {"out": output_directory, **options})
        selection = request.select_runs()
        return request.remove_runs(selection) if request.options.yes else selection


class CleanOptions(BaseOptions):
    out: UserPath = Field(
        Path("outputs"), description="an output directory, or any directory of runs below it"
    )
    status: str = Field(
        "failed,interrupted",
        description="the runs to remove: any of failed, interrupted, pruned and done, or all",
    )
    yes: bool = Field(False, description="remove without asking; required if there is no terminal")

    @property
    def states(self) -> Sequence[str]:
        return REMOVABLE_STATES if self.status == "all" else self.status.split(",")

    def validate_values(self, overrides: Sequence[str]) -> None:
        for state in self.states:
            if state not in REMOVABLE_STATES:
                raise InputError(
                    f"status={state} cannot be removed. {suggest_names(state, [*REMOVABLE_STATES, 'all'])}"
                )
        if self.out.is_symlink():
            raise InputError(
                f"out={self.out} is a symbolic link, which clean does not follow. "
                f"To clean its target, set out={self.out.resolve()}."
            )


class CleanRequest:
    """A validated call of `clean`. The overrides that are not options are filters."""

    def __init__(self, overrides: Overrides, keywords: Mapping[str, Any]) -> None:
        self.options, overrides = CleanOptions.parse_overrides(overrides, keywords)
        self._filters = parse_filters(overrides)

    def select_runs(self) -> CleanResult:
        """Find and list the runs to remove, without changing any file."""
        root = self.options.out
        records, read_errors = read_all_runs(root, follows_links=False)
        records = filter_runs(
            list(filter(is_own_directory, records)), self._filters, CleanOptions.model_fields
        )
        idle_records = _select_idle_runs(records)
        selected = [record for record in idle_records if record.state in self.options.states]
        notes = [f"Kept: {error}" for error in read_errors]
        if active_count := len(records) - len(idle_records):
            notes.append(f"Kept: {format_count(active_count, 'run')} running, queued or in a running search.")
        if other_count := len(idle_records) - len(selected):
            notes.append(
                f"Kept: {format_count(other_count, 'run')} with another status, which status=all selects."
            )
        notes += [
            f"Kept: {path}, which gnn-run did not write."
            for record in selected
            for path in find_run_files(record.directory)[1]
        ]
        rows = list(map(build_row, selected))
        tables = [build_table("Runs to remove", rows)] if rows else []
        summary = f"Selected {format_total(rows, root)}" if rows else f"There is nothing to remove in {root}."
        document = Document("gnn-run clean", summary, tables, notes + format_search_hints(root))
        return CleanResult(to_text(document), selected)

    def remove_runs(self, selection: CleanResult) -> CleanResult:
        """Remove the selected runs, except those that have been queued or started since the selection."""
        records = _select_idle_runs(selection.selected)
        removed = [record.directory.path for record in records if remove_run(record, self.options.out)]
        return replace(selection, removed=removed)


def _select_idle_runs(records: Sequence[RunRecord]) -> list[RunRecord]:
    """Return the records that are not running, queued, or trials of a running search."""
    parents = {record.directory: record.directory.path.resolve().parents for record in records}
    running_searches = {
        path
        for path in set().union(*parents.values())
        if (path / "study.json").exists() and is_locked(path / ".lock")
    }
    return [
        record
        for record in mark_queued_runs(records)
        if record.state in REMOVABLE_STATES
        and running_searches.isdisjoint(parents[record.directory])
        and not record.directory.is_running()
    ]
