"""The return type of the functions that produce a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gnn_runner.output_files import OutputFile
from gnn_runner.reports.document import Document, ReportTable
from gnn_runner.reports.formats import to_text, write_document
from gnn_runner.runs.reader import RunRecord
from gnn_runner.runs.result import RunResult


@dataclass(frozen=True, repr=False)
class Report:
    """A report and the runs that it covers.

    Attributes:
        text: What the subcommand prints. `str` and `repr` return it too.
        tables: The tables of the report.
        records: One record per run, including the runs that have no result yet.
        output_paths: The files that were written.
        read_errors: One message per corrupt run directory that was omitted.
    """

    text: str
    tables: Sequence[ReportTable] = ()
    records: Sequence[RunRecord] = ()
    output_paths: Sequence[Path] = ()
    read_errors: Sequence[str] = ()

    @classmethod
    def from_document(
        cls,
        document: Document,
        output_files: Sequence[OutputFile],
        records: Sequence[RunRecord] = (),
        footer_lines: Sequence[str] = (),
    ) -> Self:
        """Write `document` to `output_files`, and return its report. Only `text` has the `footer_lines`."""
        for output_file in output_files:
            write_document(document, output_file)
        text = to_text(document) + "".join(f"{line}\n" for line in footer_lines)
        return cls(text, document.tables, records, [output_file.path for output_file in output_files])

    @property
    def results(self) -> list[RunResult]:
        """The results of the runs that are done or have failed."""
        return [record.result for record in self.records if record.result]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of the tables as plain values, as in `to=FILE.csv`."""
        return [row for table in self.tables for row in table.data]

    def __repr__(self) -> str:
        return self.text
