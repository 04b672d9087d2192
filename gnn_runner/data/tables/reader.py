"""Loads a table's files into DuckDB as trimmed text, in columns called `c0`, `c1` and so on."""

import glob
import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import duckdb

from gnn_runner.data.tables.converters import convert_to_csv
from gnn_runner.data.tables.delimited import Dialect, TextOptions
from gnn_runner.data.tables.files import SourceFiles
from gnn_runner.errors import InputError

MAX_COLUMNS = 5000
EXTRA_CELLS_MESSAGE = (
    "it has more cells than the header. Put a value that contains the separator in double quotes, "
    "or set dataset.separator."
)
_UNCLOSED_QUOTE_MESSAGE = 'a double quote is not closed. Inside a quoted value, write a quote as "".'
_END_MARKER = "\x03"
_READ_CSV = (
    "read_csv($file, auto_detect=false, header=false, null_padding=true, quote='\"', comment='', "
    "new_line='\\n', compression='none', hive_partitioning=false, "
    "delim=$separator, escape=$escape, parallel=$parallel, columns={columns})"
)
# The parallel reader is twice as fast, but cannot pad rows that have a line break in quotes.
# Spark and MySQL escape a quote with a backslash.
_CSV_VARIANTS = ({"parallel": True, "escape": '"'}, *({"parallel": False, "escape": c} for c in '"\\'))


class EmptyTableError(InputError):
    """A table has no data rows."""


@dataclass(frozen=True)
class LoadedCells:
    """`header` has the column names if the format stores them apart from the rows."""

    separator: str
    column_count: int
    typed_columns: Collection[int]
    header: Sequence[str] | None = None


def load_cells(
    connection: duckdb.DuckDBPyConnection, sql_name: str, files: SourceFiles, options: TextOptions
) -> LoadedCells:
    """Create the table `sql_name` from `files`. A blank cell is NULL, and rows of those are deleted."""
    try:
        if files.suffix in (".parquet", ".pq"):
            loaded = _load_parquet(connection, sql_name, files)
        else:
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="", prefix="gnn-run-") as output:
                dialect = convert_to_csv(files, options, output)
                output.write(f"{_END_MARKER}\n")
                output.flush()
                _validate_column_count(files, dialect.column_count)
                _load_csv(connection, sql_name, output.name, dialect)
            _delete_end_marker(connection, sql_name, files)
            if dialect.has_quotes:
                _validate_quotes(connection, sql_name, files, dialect)
            loaded = LoadedCells(dialect.separator, dialect.column_count, dialect.typed_columns)
    except duckdb.Error as error:
        raise InputError(f"{files.name}{_describe_error(error)}") from None
    columns = ", ".join(f"c{index}" for index in range(loaded.column_count))
    connection.execute(f"DELETE FROM {sql_name} WHERE coalesce({columns}) IS NULL")
    return loaded


def _validate_column_count(files: SourceFiles, column_count: int) -> None:
    if not column_count:
        raise EmptyTableError(f"{files.name} has no rows.")
    if column_count > MAX_COLUMNS:
        raise InputError(f"{files.name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")


def _format_create_table(sql_name: str, texts: Sequence[str], source: str) -> str:
    cells = ", ".join(f"nullif(trim({text}), '') AS c{index}" for index, text in enumerate(texts))
    return f"CREATE TABLE {sql_name} AS SELECT {cells} FROM {source}"


def _load_parquet(connection: duckdb.DuckDBPyConnection, sql_name: str, files: SourceFiles) -> LoadedCells:
    source = "read_parquet($files, hive_partitioning=false, union_by_name=true)"
    parameters = {"files": [glob.escape(str(path)) for path in files.paths]}
    columns = connection.execute(f"DESCRIBE FROM {source}", parameters).fetchall()
    _validate_column_count(files, len(columns))
    # pandas turns a column of whole numbers with a gap into floats, and 7.0 is then the id 7.
    texts = [
        rf"regexp_replace(#{n}::VARCHAR, '\.0$', '')"
        if column[1] in ("FLOAT", "DOUBLE")
        else f"#{n}::VARCHAR"
        for n, column in enumerate(columns, start=1)
    ]
    connection.execute(_format_create_table(sql_name, texts, source), parameters)
    typed_columns = [index for index, column in enumerate(columns) if column[1] != "VARCHAR"]
    return LoadedCells("", len(columns), typed_columns, [column[0] for column in columns])


def _load_csv(connection: duckdb.DuckDBPyConnection, sql_name: str, path: str, dialect: Dialect) -> None:
    names = [f"text{index}" for index in range(dialect.column_count)]
    source = _READ_CSV.format(columns="{" + ", ".join(f"{name}: 'VARCHAR'" for name in names) + "}")
    parameters = {"file": glob.escape(path), "separator": dialect.separator}
    errors = []
    for variant in _CSV_VARIANTS:
        try:
            connection.execute(_format_create_table(sql_name, names, source), parameters | variant)
            return
        except duckdb.Error as error:
            errors.append(error)
    raise errors[1]


def _delete_end_marker(connection: duckdb.DuckDBPyConnection, sql_name: str, files: SourceFiles) -> None:
    """When it pads rows, DuckDB extends an unclosed quote over the rest of the file, marker included."""
    ((rowid, cell),) = connection.execute(
        f"SELECT max(rowid), arg_max_null(c0, rowid) FROM {sql_name}"
    ).fetchall()
    if cell != _END_MARKER:
        raise InputError(f"{files.name}, row {(rowid or 0) + 1}: {_UNCLOSED_QUOTE_MESSAGE}")
    connection.execute(f"DELETE FROM {sql_name} WHERE rowid = {rowid}")


def _validate_quotes(
    connection: duckdb.DuckDBPyConnection, sql_name: str, files: SourceFiles, dialect: Dialect
) -> None:
    """Two stray quotes make valid CSV, in which one cell holds all the rows between them."""
    width = dialect.column_count
    cells = ", ".join(f"c{index}" for index in range(width))
    query = f"SELECT rowid, * FROM {sql_name} WHERE contains(concat({cells}), chr(10)) LIMIT 1000"
    multiline_count, candidate_rows = 0, []
    for rowid, *row in connection.execute(query).fetchall():
        for index, cell in enumerate(row):
            first, *others = [line.count(dialect.separator) for line in (cell or "").split("\n")]
            multiline_count += bool(others)
            if others and width > 1 and (first, others[-1]) == (width - 1 - index, index):
                inner = others[:-1]
                if 2 * inner.count(width - 1) > len(inner) or (not inner and width > 2):
                    candidate_rows.append((rowid + 1, len(others)))
    # A few cells of a column of addresses or notes match by chance.
    if merged_rows := [
        row for row in candidate_rows if row[1] > 10 or 2 * len(candidate_rows) > multiline_count
    ]:
        row_number, line_count = min(merged_rows)
        raise InputError(
            f"{files.name}, row {row_number}: a double quote opens a value that takes in the next "
            f'{line_count:,} rows. Remove that quote, or quote the whole value and write the quote as "".'
        )


def _describe_error(error: duckdb.Error) -> str:
    text = str(error)
    location = f", row {match[1]}" if (match := re.search(r"CSV Error on Line: (\d+)", text)) else ""
    if "unterminated quote" in text:
        return f"{location}: {_UNCLOSED_QUOTE_MESSAGE}"
    if "Expected Number of Columns" in text:
        return f"{location}: {EXTRA_CELLS_MESSAGE}"
    lines = [line for line in text.partition(": ")[2].splitlines() if not line.startswith("Original")]
    return " cannot be read: " + re.sub(r"\s+", " ", " ".join(lines[:2]))[:300]
