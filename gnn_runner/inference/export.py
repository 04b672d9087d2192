"""Export of columns as CSV, TSV or Parquet."""

import re

import numpy as np

from gnn_runner.data.tables.source import open_database, quote_identifier, translate_write_errors
from gnn_runner.errors import InputError
from gnn_runner.formatting import FORMULA_PATTERN
from gnn_runner.output_files import OutputFile
from gnn_runner.tasks.base import Columns

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")


def validate_table_path(output: OutputFile) -> None:
    """Raise `InputError` unless the file name of `output` ends in one of `SUFFIXES`."""
    if not output.path.name.lower().endswith(SUFFIXES):
        raise InputError(
            f"{output.key}={output.path} must be a file that ends in one of {', '.join(SUFFIXES)}."
        )


def write_columns(columns: Columns, output: OutputFile) -> int:
    """Write `columns` in the format that the suffix of `output` selects. Return the escaped cell count.

    In CSV and TSV, text that a spreadsheet would evaluate as a formula is escaped with an apostrophe.
    """
    file_name, expressions, escape_counts = output.path.name.lower(), [], ["0"]
    arrays = {f"c{index}": np.ascontiguousarray(values) for index, values in enumerate(columns.values())}
    for (expression, values), column_name in zip(arrays.items(), columns, strict=True):
        if values.dtype.kind == "f":
            cast = "::BIGINT" if column_name == "row" else ""
            expression = f"CASE WHEN NOT isnan({expression}) THEN {expression}{cast} END"
        elif values.dtype == object and not file_name.endswith(".parquet"):
            is_formula = f"regexp_matches({expression}::VARCHAR, '{FORMULA_PATTERN}')"
            expression = (
                f"CASE WHEN {is_formula} THEN '''' || {expression}::VARCHAR ELSE {expression}::VARCHAR END"
            )
            escape_counts.append(f"count(*) FILTER ({is_formula})")
        elif values.dtype == object:
            expression = f"{expression}::VARCHAR"
        needs_escaping = re.search(FORMULA_PATTERN, column_name) and not file_name.endswith(".parquet")
        header = f"'{column_name}" if needs_escaping else column_name
        expressions.append(f"{expression} AS {quote_identifier(header)}")
    with open_database() as connection, output.open_path() as temporary_path:
        connection.register("scores", arrays)
        relation = connection.sql(f"SELECT {', '.join(expressions)} FROM scores")
        with translate_write_errors(output.path):
            if file_name.endswith(".parquet"):
                relation.write_parquet(str(temporary_path))
            else:
                separator = "\t" if file_name.endswith((".tsv", ".tsv.gz")) else ","
                relation.write_csv(
                    str(temporary_path),
                    sep=separator,
                    compression="gzip" if file_name.endswith(".gz") else "none",
                )
        return connection.sql(f"SELECT {' + '.join(escape_counts)} FROM scores LIMIT 1").fetchall()[0][0]
