"""Encodes text columns as integer codes, without fetching every cell into Python."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.source import SourceTable, sort_by_row_index


def factorize_columns(
    columns: Sequence[tuple[SourceTable, str]],
) -> tuple[NDArray[np.object_], list[NDArray[np.int64]]]:
    """Return the distinct values of SQL expressions in order of appearance, and each row's codes."""
    connection = columns[0][0].connection
    selections = (
        f"SELECT {expression} AS text, {column_index} * (1::BIGINT << 40) + rowid AS row_index "
        f"FROM {table.sql_name}"
        for column_index, (table, expression) in enumerate(columns)
    )
    connection.execute(
        "CREATE OR REPLACE TABLE texts AS "
        "SELECT text, row_number() OVER (ORDER BY min(row_index)) - 1 AS code "
        f"FROM ({' UNION ALL '.join(selections)}) GROUP BY text ORDER BY code"
    )
    queries = [
        "SELECT code AS row_index, text AS value FROM texts",
        *(
            f"SELECT t.rowid AS row_index, code AS value FROM {table.sql_name} t "
            f"JOIN texts ON text = {expression}"
            for table, expression in columns
        ),
    ]
    texts, *codes = (sort_by_row_index(connection.execute(query).fetchnumpy()) for query in queries)
    return texts, codes
