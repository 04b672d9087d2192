"""Reads results and builds reports from run directories, without importing torch or Hydra."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from gnn_runner.api.options import Overrides, PathLike, UserPath, normalize_overrides
from gnn_runner.api.process_state import isolate_call
from gnn_runner.api.results import Report
from gnn_runner.api.table_options import TableOptions
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count
from gnn_runner.reports.comparison import select_metric
from gnn_runner.reports.document import Document
from gnn_runner.reports.matrix import build_run_matrix
from gnn_runner.reports.summary import build_summary_report
from gnn_runner.runs.directory import SEARCH_DIRECTORY_NAME
from gnn_runner.runs.reader import RunRecord, filter_runs, parse_filters, read_runs
from gnn_runner.runs.result import RunResult


def load_results(output_directory: PathLike = "outputs", filters: Overrides = ()) -> list[RunResult]:
    """Return the results of the done and failed runs below `output_directory`, by configuration and seed.

    Args:
        output_directory: Searched at any depth. The trials of searches are omitted.
        filters: `key=value` conditions on the runs' configs, where `key=a,b` accepts either value.

    Raises:
        InputError: The directory does not exist, a run is corrupt, or a filter matches no run.
    """
    with isolate_call():
        records, read_errors = read_runs(Path(output_directory).expanduser())
        if read_errors:
            raise InputError(read_errors[0])
        records = filter_runs(records, parse_filters(normalize_overrides(filters)))
        records.sort(key=lambda record: (record.directory.path.parent, record.seed))
        return [record.result for record in records if record.result]


def report_runs(output_directory: PathLike = "outputs", filters: Overrides = (), **options: Any) -> Report:
    """Compare the runs below `output_directory`, or describe a single run, as `gnn-run report` does.

    Args:
        output_directory: An output directory or a run directory.
        filters: As for `load_results`. Corrupt runs are omitted, and listed in `Report.read_errors`.
        **options: `metric`, `layout`, `rows`, `columns`, `reference`, `corrected`, `precision`,
            `standalone`, `pictures`, `to` and `overwrite`.
    """
    with isolate_call():
        return ReportRequest(filters, {"out": output_directory, **options}).run()


class ReportOptions(TableOptions):
    out: UserPath | None = Field(None, description="the output directory to report on (default: outputs)")
    run: UserPath | None = Field(None, description="a single run directory to report on")
    metric: str | None = Field(None, description="the recorded metric to show instead of each run's main one")
    pictures: bool | None = Field(None, description="false omits the plots from an HTML report")

    def validate_values(self, overrides: Sequence[str]) -> None:
        super().validate_values(overrides)
        if self.out and self.run:
            raise InputError(f"out={self.out} and run={self.run} both select the directory. Give one.")
        if self.pictures is not None and not self.has_html_output:
            raise InputError("pictures= applies only to an HTML report. Add to=report.html.")
        if self.layout != "matrix":
            self.reject_matrix_options("rows", "columns")
        elif self.pictures is not None:
            raise InputError("pictures= does not apply to layout=matrix, which has no plots.")


class ReportRequest:
    """A validated call of `report`. The overrides that are not options are filters."""

    def __init__(self, overrides: Overrides, keywords: Mapping[str, Any]) -> None:
        self.options, overrides = ReportOptions.parse_overrides(overrides, keywords)
        self._filters = parse_filters(overrides)

    def run(self) -> Report:
        """Read the runs, and write the report to the output files."""
        options = self.options
        root = options.run or options.out or Path("outputs")
        records, read_errors = read_runs(root)
        hints = [
            f"A search's trials are omitted. To see them: gnn-run report out={path.parent}"
            for path in sorted((root / SEARCH_DIRECTORY_NAME).glob("*/*/*/study.json"))
        ]
        if read_errors and not records:
            raise InputError(read_errors[0])
        if not records:
            raise InputError(" ".join([f"There are no runs in {root}. Set out=DIRECTORY.", *hints]))
        records = filter_runs(records, self._filters, list(ReportOptions.model_fields))
        shown_records = select_metric(records, options.metric) if options.metric else records
        document = replace(self._build_document(shown_records), is_standalone=options.standalone is not False)
        if omitted_count := len(records) - len(shown_records):
            document.notes.append(
                f"OMITTED: {format_count(omitted_count, 'run')} without a score for metric={options.metric}."
            )
        document.notes.extend(f"OMITTED: {error}" for error in read_errors)
        report = Report.from_document(document, options.output_files, records, hints)
        return replace(report, read_errors=read_errors)

    def _build_document(self, records: Sequence[RunRecord]) -> Document:
        options = self.options
        if options.layout == "matrix":
            return build_run_matrix(
                records, options.row_patterns, options.column_patterns, options.matrix_settings
            )
        return build_summary_report(records, options.has_html_output and options.pictures is not False)
