"""Renders a document as plain text, Markdown, CSV, LaTeX or HTML, escaping user-supplied text in each."""

import base64
import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from gnn_runner.errors import InputError
from gnn_runner.formatting import FORMULA_PATTERN, format_value
from gnn_runner.output_files import OutputFile
from gnn_runner.reports.document import Document, ReportTable

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "↓": r"$\downarrow$",
    "²": r"\textsuperscript{2}",
    "`": r"\textasciigrave{}",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": r"\textendash{}",
    # Braces stop a leading [ or * from being parsed as an argument of \\, and -- from becoming a dash.
    **{character: f"{{{character}}}" for character in "[*-"},
    **{character: f"\\{character}" for character in "#$%&_{}"},
}
# The characters that pdfLaTeX reliably supports.
_LATIN = re.compile(r"[ -~À-ÿ†ĆćČčŁłŠšŽž]")
_MARKDOWN_ALIGNMENTS = {"l": "---", "c": ":-:"}
_CENTIMETRES_PER_CHARACTER = 0.21
_MAX_ROWS_PER_PAGE = 40


def to_text(document: Document) -> str:
    """Render `document` for a terminal, without its title. `bold_cells` are enclosed in brackets."""
    lines = [document.summary]
    for table in document.tables:
        rows = _format_cells(table, str, "[{}]", highlights_row=False)
        padded = _pad_cells([*table.header_rows, *rows], _replace_control_characters)
        texts, header_count = ["  " + "  ".join(row).rstrip() for row in padded], len(table.header_rows)
        body = _insert_headings(table, texts[header_count:], _replace_control_characters, "\n  {}")
        lines += ["", _replace_control_characters(table.title), *texts[:header_count], *body]
    return "\n".join([*lines, "", *map(_replace_control_characters, document.notes)]) + "\n"


def to_markdown(document: Document) -> str:
    """Render `document` as Markdown with pipe tables."""
    lines = [f"# {_escape_markdown(document.title)}", "", _escape_markdown(document.summary)]
    for table in document.tables:
        header = [
            _escape_markdown(", ".join(filter(None, cells))) for cells in zip(*table.header_rows, strict=True)
        ]
        separator = [_MARKDOWN_ALIGNMENTS[character] for character in table.get_alignment()]
        rows = [header, separator, *_format_cells(table, _escape_markdown, "**{}**")]
        texts, heading = [f"| {' | '.join(row)} |" for row in rows], "| *{}* |" + " |" * (len(header) - 1)
        lines += ["", f"## {_escape_markdown(table.title)}", "", *texts[:2]]
        lines += _insert_headings(table, texts[2:], _escape_markdown, heading)
    return "\n".join([*lines, "", *(f"- {_escape_markdown(note)}" for note in document.notes)]) + "\n"


def to_csv(document: Document) -> str:
    """Render the `data` of all tables in `document` as one CSV table."""
    rows = [row for table in document.tables for row in table.data]
    columns: list[str] = []
    # A column that only some tables have is inserted after its predecessor in those tables.
    for keys in dict.fromkeys(map(tuple, rows)):
        for previous, key in zip([None, *keys], keys, strict=False):
            if key not in columns:
                columns.insert(columns.index(previous) + 1 if previous else 0, key)
    text = io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text).writerows(map(_escape_csv_cell, line) for line in lines)
    return text.getvalue()


def _escape_csv_cell(value: Any) -> Any:
    """Format `value`, prefixing an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and re.search(FORMULA_PATTERN, value):
        return f"'{value}"
    return format_value(value)


def to_latex(document: Document) -> str:
    """Render `document` as a complete LaTeX file, on a page that fits its widest table.

    If the document is not standalone, render only its tables.
    """
    if not document.is_standalone:
        return _render_tabulars(document)
    body = [rf"\section*{{{_escape_latex(document.title)}}}", _escape_latex(document.summary)]
    width = 21.0
    for table in document.tables:
        header, rows = _format_latex_rows(table, _escape_latex)
        # A longtable breaks across pages, but aligns its header only in a second pass of LaTeX.
        if len(rows) > _MAX_ROWS_PER_PAGE:
            opening, closing = r"\begin{longtable}[l]", [r"\endhead", *rows, r"\end{longtable}"]
        else:
            opening, closing = r"\begin{tabular}", [*rows, r"\end{tabular}\par\bigskip"]
        body += ["", rf"\subsection*{{{_escape_latex(table.title)}}}"]
        body += [f"{opening}{{{table.get_alignment()}}}", *header, *closing]
        character_count = len("  ".join(_pad_cells([*table.header_rows, *table.rows], str)[0]))
        width = max(width, 4 + character_count * _CENTIMETRES_PER_CHARACTER)
    body += [line for note in document.notes for line in ("", rf"{{\small {_escape_latex(note)}\par}}")]
    non_latin_characters = sorted(set(_LATIN.sub("", "".join(body))))
    preamble = [
        r"\documentclass{article}",
        rf"\usepackage[paperwidth={min(width, 500):.0f}cm,paperheight=29.7cm,margin=2cm]{{geometry}}",
        r"\usepackage{booktabs,longtable,iftex}",
        r"\ifPDFTeX\usepackage[T1]{fontenc}",
        *(
            rf"\DeclareUnicodeCharacter{{{ord(character):04X}}}{{<U+{ord(character):04X}>}}"
            for character in non_latin_characters
        ),
        r"\fi",
        r"\setlength{\parindent}{0pt}\raggedright",
    ]
    return "\n".join([*preamble, r"\begin{document}", *body, r"\end{document}", ""])


def _render_tabulars(document: Document) -> str:
    """Render a `tabular` for each table of `document`, preceded by its notes as comments."""
    lines = [f"% {_replace_control_characters(note)}" for note in [document.summary, *document.notes]]
    for table in document.tables:
        header, rows = _format_latex_rows(table, _escape_latex_without_preamble)
        lines += [
            f"% {_replace_control_characters(table.title)}",
            rf"\begin{{tabular}}{{{table.get_alignment()}}}",
            *(*header, *rows, r"\end{tabular}", ""),
        ]
    return "\n".join(lines)


def _format_latex_rows(table: ReportTable, escape: Callable[[str], str]) -> tuple[list[str], list[str]]:
    """Return the lines of the header and of the body of `table`, with their rules."""
    header = [" & ".join(map(escape, row)) + r" \\" for row in table.header_rows]
    rows = [" & ".join(row) + r" \\" for row in _format_cells(table, escape, r"\textbf{{{}}}")]
    heading = r"\midrule\multicolumn{{" + str(len(table.header)) + r"}}{{l}}{{\emph{{{}}}}} \\"
    body = _insert_headings(table, rows, escape, heading)
    return [r"\toprule", *header, r"\midrule"], [*body, r"\bottomrule"]


def to_html(document: Document) -> str:
    """Render `document` as a self-contained HTML page that includes its plots."""
    import jinja2

    source = (resources.files("gnn_runner.reports") / "page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return template.render(document=document, base64=lambda content: base64.b64encode(content).decode())


FORMATS: dict[str, Callable[[Document], str]] = {
    ".md": to_markdown,
    ".csv": to_csv,
    ".tex": to_latex,
    ".html": to_html,
    ".txt": to_text,
}


def validate_report_path(path: Path) -> None:
    """Raise `InputError` unless the suffix of `path` is one of `FORMATS`."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"to={path} must end in one of {', '.join(FORMATS)}.")


def write_document(document: Document, output: OutputFile) -> None:
    """Write `document` to `output`, in the format that its suffix selects."""
    with output.open_path() as path:
        path.write_bytes(FORMATS[output.path.suffix.lower()](document).encode(errors="replace"))


def _format_cells(
    table: ReportTable, escape: Callable[[str], str], bold_template: str, highlights_row: bool = True
) -> list[list[str]]:
    bold_row = table.highlighted_row if highlights_row else None
    return [
        [
            bold_template.format(escape(cell))
            if cell and (row_index == bold_row or (row_index, column_index) in table.bold_cells)
            else escape(cell)
            for column_index, cell in enumerate(row)
        ]
        for row_index, row in enumerate(table.rows)
    ]


def _insert_headings(
    table: ReportTable, row_lines: Sequence[str], escape: Callable[[str], str], template: str
) -> list[str]:
    lines = list(row_lines)
    for row_index, heading in sorted(table.section_headings.items(), reverse=True):
        lines.insert(row_index, template.format(escape(heading)))
    return lines


def _pad_cells(rows: Iterable[Sequence[str]], escape: Callable[[str], str]) -> list[list[str]]:
    escaped_rows = [list(map(escape, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*escaped_rows, strict=True)]
    return [
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in escaped_rows
    ]


def _replace_control_characters(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _escape_markdown(text: str) -> str:
    # An underscore within a word, and a bracket that opens no link, need no escape.
    return re.sub(
        r"[\\`*|<>&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^[#+]",
        r"\\\g<0>",
        _replace_control_characters(text),
    )


def _escape_latex(text: str) -> str:
    return "".join(
        _LATEX_ESCAPES.get(character, character) for character in _replace_control_characters(text)
    )


def _escape_latex_without_preamble(text: str) -> str:
    """Escape `text` so that only XeTeX and LuaTeX, which define `\\Umathchar`, read a non-Latin character."""
    return "".join(
        character
        if _LATIN.match(character)
        else rf"{{\ifdefined\Umathchar {character}\else U+{ord(character):04X}\fi}}"
        for character in _escape_latex(text)
    )
