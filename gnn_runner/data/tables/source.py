"""A table as columns of text in DuckDB. Queries refer to a column by its index."""

import copy
import errno
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import duckdb
import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.delimited import TextOptions
from gnn_runner.data.tables.files import find_source_files
from gnn_runner.data.tables.header import find_first_row, find_header, find_named_header
from gnn_runner.data.tables.names import ROW_NUMBER, normalize_name
from gnn_runner.data.tables.reader import EXTRA_CELLS_MESSAGE, EmptyTableError, load_cells
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.storage import get_cache_directory

HEADER_SEARCH_ROW_COUNT = 100
# DuckDB's time to plan a query grows with the table's width, so wide tables are read in blocks of columns.
COLUMN_BLOCK_SIZE = 64


@contextmanager
def open_database() -> Iterator[duckdb.DuckDBPyConnection]:
    """Open an in-memory DuckDB database that loads no extensions, and spills to the cache directory."""
    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="spill-", dir=get_cache_directory()) as spill_directory,
        duckdb.connect(config=offline | {"temp_directory": spill_directory}) as connection,
    ):
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield connection


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise DuckDB's failure to write `path` as the `OSError` that Python's own writers would raise."""
    try:
        yield
    except duckdb.IOException as error:
        code = next((code for code in errno.errorcode if f": {os.strerror(code)}" in str(error)), errno.EIO)
        raise OSError(code, os.strerror(code), str(path)) from error


class SourceTable:
    """Holds a table's trimmed cells, NULL if blank, without empty rows, a title or repeated headers.

    Args:
        key: The option that names the file.
        optional_names: Those of `options.column_names` that a file to be scored may lack.

    Attributes:
        rows: Each row's number as a spreadsheet shows it, except that wholly blank lines do not count.
        typed_names: The normalized names of the columns that the file stores as numbers, and not as text.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        key: str,
        file: str | Path,
        options: TextOptions,
        optional_names: Collection[str] | None = None,
    ) -> None:
        self.connection, self.key, self.file, self.options = connection, key, str(file), options
        self.sql_name, self.source_files = key.replace(".", "_"), find_source_files(key, str(file))
        loaded = load_cells(connection, self.sql_name, self.source_files, options)
        self.separator, self._width = loaded.separator, loaded.column_count
        if loaded.header and options.column_names and optional_names is None:
            raise InputError(f"{file} names its own columns, so {self.names_key} is not for it.")
        header = loaded.header or self._extract_header(options, optional_names or ())
        self._index_columns(header)
        self.typed_names = [normalize_name(header[index] or "") for index in loaded.typed_columns]
        self._rowids = self.fetch_values("rowid")
        if not len(self._rowids):
            raise EmptyTableError(f"{file} has no rows.")
        row_number_column = self._columns.pop(ROW_NUMBER, None)
        self._row_number_sql = f"{row_number_column}::BIGINT" if row_number_column else "rowid + 1"
        self.rows = self.fetch_values(self._row_number_sql) if row_number_column else self._rowids + 1

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    @cached_property
    def digest(self) -> str:
        return self.source_files.compute_digest()

    def get_column_sql(self, name: str) -> str:
        """Return the SQL identifier of the column `name`."""
        return self._columns[name]

    def find_column(self, name: str) -> str | None:
        """Return the header's spelling of `name`, ignoring letter case, or None."""
        return self._by_normalized_name.get(normalize_name(name))

    def require_column(self, name: str, error_prefix: str) -> str:
        """Return `find_column(name)`, or raise an `InputError` that begins with `error_prefix`."""
        if column := self.find_column(name):
            return column
        raise InputError(
            f"{error_prefix}: {self.file} has no column {name!r}. {suggest_names(name, self.names[:50])}"
        )

    def fetch_values(self, expression: str, *parameters: Any) -> NDArray[Any]:
        """Evaluate the SQL `expression` on each row, in order. It must not be NULL."""
        query = f"SELECT rowid AS row_index, {expression} AS value FROM {self.sql_name}"
        return sort_by_row_index(self.connection.execute(query, parameters).fetchnumpy())

    def query_aggregate(self, selection: str, *parameters: Any) -> tuple[Any, ...]:
        """Evaluate SQL aggregates over all rows."""
        return self.connection.execute(f"SELECT {selection} FROM {self.sql_name}", parameters).fetchall()[0]

    def fetch_cells(self, name: str, row_indices: NDArray[Any]) -> list[str]:
        """Return the cells of the column `name` at `row_indices`, with an empty string for a blank."""
        query = (
            f"SELECT rowid, {self.get_column_sql(name)} FROM {self.sql_name} "
            f"WHERE rowid IN (SELECT unnest(?))"
        )
        rowids = self._rowids[row_indices].tolist()
        cell_by_rowid = dict(self.connection.execute(query, [rowids]).fetchall())
        return [cell_by_rowid[rowid] or "" for rowid in rowids]

    def raise_cell_error(self, name: str, is_invalid: NDArray[np.bool_], problem: str) -> NoReturn:
        """Raise an `InputError` that names the first row in `is_invalid`, its cell, and `problem`."""
        row_indices = np.flatnonzero(is_invalid)
        (value,), other_count = self.fetch_cells(name, row_indices[:1]), len(row_indices) - 1
        others = f" (and {other_count:,} more)" if other_count else ""
        cell = repr(value[:80]) if value else "a blank"
        raise InputError(
            f"{self.file}, row {self.rows[row_indices[0]]}{others}, column {name}: {cell} {problem}"
        )

    def fetch_texts(self, name: str) -> NDArray[np.object_]:
        """Return the cells of the column `name`, with an empty string for a blank."""
        return self.fetch_values(f"coalesce({self.get_column_sql(name)}, '')")

    def sample_rows(self, row_count: int) -> list[dict[str, str | None]]:
        """Return the first `row_count` rows, by column name."""
        query = f"SELECT {', '.join(self._columns.values())} FROM {self.sql_name} LIMIT {row_count}"
        return [
            dict(zip(self._columns, row, strict=True)) for row in self.connection.execute(query).fetchall()
        ]

    def iterate_columns(self, names: Sequence[str]) -> Iterator[tuple["SourceTable", str]]:
        """Yield each of `names` with a narrow table that has it, which is valid until the next is taken."""
        if self._width <= COLUMN_BLOCK_SIZE:
            yield from ((self, name) for name in names)
            return
        block = copy.copy(self)
        block.sql_name, block._rowids = f"{self.sql_name}_block", np.arange(len(self))
        for start in range(0, len(names), COLUMN_BLOCK_SIZE):
            block_names = names[start : start + COLUMN_BLOCK_SIZE]
            selection = f"SELECT {', '.join(map(self.get_column_sql, block_names))} FROM {self.sql_name}"
            self.connection.execute(f"CREATE OR REPLACE TABLE {block.sql_name} AS {selection}")
            yield from ((block, name) for name in block_names)

    def copy_to(self, path: Path, names: Sequence[str]) -> None:
        """Write some columns as Parquet. They keep their text, and so are read again in the same way."""
        columns = [f"{self.get_column_sql(name)} AS {quote_identifier(name)}" for name in names]
        query = f"SELECT {self._row_number_sql} AS {ROW_NUMBER}, {', '.join(columns)} FROM {self.sql_name}"
        with translate_write_errors(path):
            self.connection.sql(query).write_parquet(str(path), compression="zstd")

    def append(self, other: "SourceTable", columns: Mapping[str, str], mask: NDArray[np.bool_]) -> None:
        """Add the rows of `other` where `mask` is true. `columns` maps names here to names there."""
        names, other_names = (
            ", ".join(map(t.get_column_sql, n)) for t, n in ((self, columns), (other, columns.values()))
        )
        self.connection.register("appended", {"id": other._rowids[mask]})
        self.connection.execute(
            f"INSERT INTO {self.sql_name} ({names}) SELECT {other_names} FROM {other.sql_name} "
            "WHERE rowid IN (SELECT id FROM appended) ORDER BY rowid"
        )
        self._rowids, self.rows = self.fetch_values("rowid"), np.concatenate([self.rows, other.rows[mask]])

    def delete_rows(self, mask: NDArray[np.bool_]) -> None:
        """Delete the rows where `mask` is true. The others keep their row numbers."""
        self._delete_rowids(self._rowids[mask])
        self._rowids, self.rows = self._rowids[~mask], self.rows[~mask]

    def _delete_rowids(self, rowids: NDArray[np.int64]) -> None:
        self.connection.register("deleted", {"id": rowids})
        self.connection.execute(f"DELETE FROM {self.sql_name} WHERE rowid IN (SELECT id FROM deleted)")

    @property
    def names_key(self) -> str:
        """The option that names the columns of a file with no header."""
        is_named = self.key.count(".") > 1
        return f"{self.key}.columns" if is_named else f"{self.key.removesuffix('s')}_columns"

    def _extract_header(self, options: TextOptions, optional_names: Collection[str]) -> Sequence[str | None]:
        """Return the column names, and delete the header and all that is above it."""
        query = f"SELECT rowid, * FROM {self.sql_name} ORDER BY rowid LIMIT {HEADER_SEARCH_ROW_COUNT}"
        if not (first_rows := self.connection.execute(query).fetchall()):
            raise EmptyTableError(f"{self.file} has no rows.")
        rows, column_names = [row[1:] for row in first_rows], list(options.column_names)
        # A file with names given may have a header all the same, as a later export often does.
        index = (
            find_named_header(rows, column_names)
            if column_names
            else find_header(rows, options.expected_names)
        )
        if index is None:
            # Above edges, a row of one cell is a title. Above nodes it may be a node.
            index = find_first_row(rows, 2 if self.key.startswith("dataset.edges") else 1) - 1
            names: Sequence[str | None] = column_names
            if len(names) != self._width:
                names = [name for name in column_names if name not in optional_names]
            if len(names) != self._width:
                raise InputError(
                    f"{self.names_key} has {len(column_names)} names, "
                    f"but {self.file} has {self._width} columns."
                )
        else:
            names = rows[index]
            # The user's names replace a header that cannot be used as it is.
            if (
                len(column_names) == self._width
                and len({normalize_name(name or "") for name in names}) < self._width
            ):
                names = column_names
        if index >= 0:
            self.connection.execute(f"DELETE FROM {self.sql_name} WHERE rowid <= {first_rows[index][0]}")
            self._delete_repeated_headers(rows[index])
        return names

    def _delete_repeated_headers(self, header: Sequence[str | None]) -> None:
        """Concatenated exports have one header each."""
        names = [(cell or "").lower() for cell in header]
        indices = [index for index, name in enumerate(names) if name][:2]
        if len(indices) < 2:
            return
        condition = " AND ".join(f"list_contains($names, lower(c{index}))" for index in indices)
        query = f"SELECT rowid, * FROM {self.sql_name} WHERE {condition}"
        rowids = []
        for rowid, *row in self.connection.execute(query, {"names": names}).fetchall():
            if (cells := [(cell or "").lower() for cell in row]) == names:
                rowids.append(rowid)
            elif len(set(cells) & set(names)) == len(set(names)):
                raise InputError(
                    f"{self.file}, row {rowid + 1}: it repeats the header with the columns in another order."
                )
        if rowids:
            self._delete_rowids(np.array(rowids))

    def _index_columns(self, header: Sequence[str | None]) -> None:
        self._columns: dict[str, str] = {}
        self._by_normalized_name: dict[str, str] = {}
        for index, name in enumerate(header):
            if name and normalize_name(name) in self._by_normalized_name:
                hint = f" Name all {len(header)} columns with {self.names_key}=a,b,..."
                raise InputError(
                    f"{self.file} has two columns named {name!r}.{hint * (self.key != 'dataset.path')}"
                )
            if name:
                self._columns[name], self._by_normalized_name[normalize_name(name)] = f"c{index}", name
            elif not any(header[index:]) and (
                row := self.query_aggregate(f"min(rowid) FILTER (c{index} NOTNULL)")[0]
            ):
                raise InputError(f"{self.file}, row {row + 1}: {EXTRA_CELLS_MESSAGE}")


def sort_by_row_index(result: Mapping[str, Any]) -> NDArray[Any]:
    """Sort `value` by `row_index`. Threads keep no order in a join, and even `IN (...)` can become one."""
    row_indices, values = np.asarray(result["row_index"]), np.asarray(result["value"])
    if (row_indices[1:] > row_indices[:-1]).all():
        return values
    by_row, is_filled = np.empty(row_indices.max() + 1, values.dtype), np.zeros(row_indices.max() + 1, bool)
    by_row[row_indices], is_filled[row_indices] = values, True
    return by_row[is_filled]


def quote_identifier(name: str) -> str:
    """Quote `name` for use as a SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
