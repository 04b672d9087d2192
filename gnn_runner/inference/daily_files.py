"""Opens a directory or a pattern as a sequence of tables, such as one for each day."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from gnn_runner.data.tables.delimited import TextOptions
from gnn_runner.data.tables.files import find_source_files
from gnn_runner.data.tables.reader import EmptyTableError
from gnn_runner.data.tables.source import SourceTable


def open_daily_files(
    connection: Any, key: str, value: str, options: TextOptions, optional_names: Collection[str] | None = None
) -> dict[str, SourceTable | None]:
    """Open each file that the option `key=value` names. The other arguments are those of `SourceTable`.

    Returns:
        The tables by path, from the earliest to the latest, with None for a file without rows.
    """
    paths = sorted(map(str, find_source_files(key, value).paths), key=_pad_numbers)
    tables: dict[str, SourceTable | None] = {}
    # `value` can also name a worksheet.
    for index, path in enumerate(paths if len(paths) > 1 else [value]):
        try:
            table = SourceTable(connection, key, path, options, optional_names)
        except EmptyTableError:
            connection.execute(f"DROP TABLE IF EXISTS {key.replace('.', '_')}")
            tables[path] = None
            continue
        # The SQL name follows from `key`, which all files share.
        sql_name = f"file_{index}_{table.sql_name}"
        connection.execute(f"ALTER TABLE {table.sql_name} RENAME TO {sql_name}")
        table.sql_name, tables[path] = sql_name, table
    return tables


def shorten_paths(paths: Collection[str]) -> list[str]:
    """Return `paths` relative to their common directory, so that they remain distinct."""
    root = os.path.commonpath([Path(path).parent for path in paths])
    return [Path(path).relative_to(root).as_posix() for path in paths]


def _pad_numbers(text: str) -> str:
    """Return a sort key by which day-9.csv precedes day-10.csv."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), text)
