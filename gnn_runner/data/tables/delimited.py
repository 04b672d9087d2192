"""Copies delimited text to UTF-8 with uniform line ends, and detects its separator and comment lines."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gnn_runner.data.tables.files import MAX_BYTES, SourceFiles
from gnn_runner.data.tables.names import normalize_header_name
from gnn_runner.errors import InputError

# In order of preference: values contain commas and vertical bars more often than tabs and semicolons.
SEPARATORS = ("\t", ";", ",", "|")
CHUNK_CHARACTER_COUNT, SAMPLE_LINE_COUNT = 2**22, 1000
_COMMENT = re.compile(r"[#%]+(\s|$)")
_ALIGNMENT_SPACES = re.compile(r"(?m)^ +| +$| (?= )")


@dataclass(frozen=True)
class Dialect:
    """The layout of a CSV file that is ready for DuckDB.

    Attributes:
        column_count: The largest number of cells in the sampled rows.
        has_quotes: Whether a cell can contain a line break.
        typed_columns: The indices of columns whose numbers were binary, and so have a decimal point.
    """

    separator: str
    column_count: int
    has_quotes: bool = False
    typed_columns: Collection[int] = ()


@dataclass(frozen=True)
class TextOptions:
    """The options for reading a file.

    Attributes:
        separator: Used if the file contains it. Otherwise the separator is detected.
        expected_names: Names of which the header probably has one.
        column_names: The names that the user gave to the columns.
    """

    encoding: str = "utf-8"
    separator: str | None = None
    expected_names: Collection[str] = ()
    column_names: Sequence[str] = ()


def open_source(path: Path, mode: str, encoding: str | None = None) -> IO[Any]:
    """Open `path`, decompressing it if its name ends in `.gz`."""
    opener: Callable[..., IO[Any]] = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding)


def read_text_chunks(path: Path, encoding: str) -> Iterator[str]:
    """Yield the text of `path` in chunks of whole lines that end in `\\n`, without byte order marks."""
    character_count = 0
    try:
        with open_source(path, "rt", encoding) as file:
            while chunk := file.read(CHUNK_CHARACTER_COUNT) + file.readline(CHUNK_CHARACTER_COUNT):
                if "\0" in chunk:
                    raise UnicodeError
                if (character_count := character_count + len(chunk)) > MAX_BYTES:
                    raise InputError(f"{path.name} expands to over {MAX_BYTES // 10**9} GB, the limit.")
                yield chunk.replace("\ufeff", "") + "\n" * (not chunk.endswith("\n"))
    except UnicodeError:
        raise InputError(
            f"{path.name} cannot be read: it is not text in the encoding {encoding}. Save it as UTF-8, or "
            "set dataset.encoding. Excel writes cp1252 for CSV, and utf-16 for Unicode Text."
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path.name} cannot be read: {error}") from None


def copy_delimited_text(files: SourceFiles, options: TextOptions, output: IO[str]) -> Dialect:
    """Concatenate `files` into `output`, with the comment lines at the top of each replaced by empty rows."""
    separator, first_line, column_count, has_quotes = "", "", 0, False
    for path in files.paths:
        for chunk_index, chunk in enumerate(read_text_chunks(path, options.encoding)):
            has_quotes |= '"' in chunk
            if not chunk_index:
                lines = chunk.split("\n", SAMPLE_LINE_COUNT)
                sample = lines[:-1]
                separator = separator or _detect_separator(sample, options)
                sample = _clear_comments(sample, separator, options)
                chunk = "\n".join([*sample, lines[-1]])
                column_count = max([column_count, *map(len, _parse_rows(sample, separator))])
                line = next((line.casefold() for line in sample if line.strip('"')), first_line)
                if line != (first_line := first_line or line) and not options.column_names:
                    raise InputError(f"{files.name}: {path.name} has another header than the first file.")
            output.write(_ALIGNMENT_SPACES.sub("", chunk) if separator == " " else chunk)
    return Dialect(separator or ",", column_count, has_quotes)


def _parse_rows(lines: Sequence[str], separator: str) -> list[list[str]]:
    csv.field_size_limit(2 * CHUNK_CHARACTER_COUNT)
    texts = (line.strip(" ") + "\n" for line in lines)
    return list(filter(None, csv.reader(texts, delimiter=separator, skipinitialspace=True)))


def _find_modal_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """Return the most common number of cells above one, and the number of rows that have it."""
    return next(iter(Counter(len(row) for row in rows if len(row) > 1).most_common(1)), (0, 0))


def _detect_separator(lines: Sequence[str], options: TextOptions) -> str:
    """Prefer the separator that reveals expected header names, then the one that splits rows most evenly."""
    lines = [line for line in lines if line.strip() and not _COMMENT.match(line)]
    if options.separator and any(options.separator in line for line in lines):
        return options.separator
    expected_names = set(map(normalize_header_name, options.column_names or options.expected_names))
    scores = {}
    for separator in (*SEPARATORS, " "):
        rows = _parse_rows(lines, separator)
        width, row_count = _find_modal_width(rows)
        header_end = next((index for index, row in enumerate(rows, 1) if len(row) == width), 0)
        headers = (set(map(normalize_header_name, row)) for row in rows[:header_end] if len(row) > 1)
        match_count = max((len(expected_names & header) for header in headers), default=0)
        scores[separator] = match_count, width == len(options.column_names) > 0, row_count
    best = max(SEPARATORS, key=scores.__getitem__)
    match_count, _, row_count = scores[best]
    if match_count:
        return best
    if lines and normalize_header_name(lines[0]) in expected_names:
        return next((separator for separator in (",", *SEPARATORS) if not scores[separator][2]), best)
    # Names and values contain spaces, so a space separates columns only if nothing else does.
    if 2 * row_count < len(lines) < 2 * scores[" "][2]:
        return " "
    return best if row_count else ","


def _clear_comments(lines: Sequence[str], separator: str, options: TextOptions) -> list[str]:
    """The last comment is kept if it can be the header, as in the files that `numpy.savetxt` writes."""
    comment_count = next((i for i, line in enumerate(lines) if not _COMMENT.match(line)), len(lines))
    cleared = ['""'] * comment_count + list(lines[comment_count:])
    if 0 < comment_count < len(lines) and not options.column_names:
        comment = lines[comment_count - 1]
        # The marker is part of a name such as "# of payments", and not of an expected name.
        versions = lines[comment_count], comment, comment.lstrip("#%").lstrip(" ")
        expected_names = set(map(normalize_header_name, options.expected_names))
        rows = [next(iter(_parse_rows([line], separator)), []) for line in versions]
        match_counts = [len(expected_names & set(map(normalize_header_name, row))) for row in rows]
        best = 1 + (match_counts[2] > match_counts[1])
        if match_counts[best] > match_counts[0] and len(rows[best]) == len(rows[0]):
            cleared[comment_count - 1] = versions[best]
    return cleared
