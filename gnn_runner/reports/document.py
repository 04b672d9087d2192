"""The content of a report, independent of its output format."""

from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Plot:
    """A caption and the content of an SVG file."""

    caption: str
    svg: bytes


@dataclass
class ReportTable:
    """A table and the plots that follow it.

    Attributes:
        rows: The formatted cells.
        data: The same rows as unrounded values by column name, for CSV output.
        highlighted_row: The index in `rows` of the row to show in bold.
        bold_cells: The row and column indices of further cells to show in bold.
        subheader: An optional second line of `header`, such as units.
        section_headings: The headings that precede some of `rows`, by row index.
        alignment: For each column, "l" (left) or "c" (center). By default all are "l".
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    data: list[dict[str, Any]] = field(default_factory=list)
    highlighted_row: int | None = None
    plots: list[Plot] = field(default_factory=list)
    bold_cells: set[tuple[int, int]] = field(default_factory=set)
    subheader: list[str] = field(default_factory=list)
    section_headings: dict[int, str] = field(default_factory=dict)
    alignment: str = ""

    @property
    def header_rows(self) -> list[list[str]]:
        return [self.header, self.subheader] if self.subheader else [self.header]

    def get_alignment(self) -> str:
        """Return the alignment character of every column."""
        return self.alignment.ljust(len(self.header), "l")

    def drop_empty_columns(self) -> Self:
        """Remove the columns that are empty in all `rows`, in place, and return the table."""
        indices = [index for index in range(len(self.header)) if any(row[index] for row in self.rows)]
        self.header, *self.rows = ([row[index] for index in indices] for row in [self.header, *self.rows])
        return self


@dataclass(frozen=True)
class Document:
    """A report: a title, a one-line summary, tables and closing notes.

    Attributes:
        is_standalone: False renders LaTeX as bare `tabular` environments, and not as a complete file.
    """

    title: str
    summary: str
    tables: list[ReportTable]
    notes: list[str]
    is_standalone: bool = True
