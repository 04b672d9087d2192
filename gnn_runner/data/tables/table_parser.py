"""Parses the columns of one table, and keeps the number and date formats that it detects."""

from collections.abc import Iterator, Mapping, Sequence

from gnn_runner.data.tables.parsers import Column, ColumnFormats
from gnn_runner.data.tables.schema import ParseOptions
from gnn_runner.data.tables.source import SourceTable

REQUIRED_BY_MODEL = "The model needs it"


class TableParser:
    """Creates the `Column` parsers of `table`, which is never modified.

    Args:
        styles, units: The formats that were detected in training, as in `ColumnFormats`.
    """

    def __init__(
        self,
        table: SourceTable,
        options: ParseOptions,
        styles: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        self.table, self._options = table, options
        typed_styles = dict.fromkeys(table.typed_names, "point")
        self.formats = ColumnFormats({**(styles or {}), **typed_styles}, dict(units or {}))

    def get_column(self, name: str, error_prefix: str = REQUIRED_BY_MODEL) -> Column:
        """Return the column `name`, or raise an `InputError` that begins with `error_prefix`."""
        return self._create_column(self.table, self.table.require_column(name, error_prefix))

    def iterate_columns(self, names: Sequence[str]) -> Iterator[Column]:
        """Yield the columns `names`, each valid until the next. On a wide table this beats `get_column`."""
        names = [self.table.require_column(name, REQUIRED_BY_MODEL) for name in names]
        return (self._create_column(block, name) for block, name in self.table.iterate_columns(names))

    def _create_column(self, table: SourceTable, name: str) -> Column:
        options = self._options
        return Column(table, name, options.decimal, options.day_first, options.na_values, self.formats)
