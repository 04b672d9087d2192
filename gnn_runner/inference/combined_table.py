"""One table of a prediction, combined from new files and the run's stored copy."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.parsers import Mask
from gnn_runner.data.tables.preprocessor import ParsedTable
from gnn_runner.data.tables.schema import Schema
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.table_parser import REQUIRED_BY_MODEL
from gnn_runner.inference.history import HistoryPlan, RowKeys, find_unmatched
from gnn_runner.inference.stored_tables import Indices

# The value of `CombinedTable.file_indices` for a row of the stored copy.
STORED_FILE_INDEX = -1


@dataclass(frozen=True, eq=False)
class CombinedTable:
    """The rows of the table `name`, those of the latest file first. Each array has one entry per row.

    Attributes:
        schema: Has the names of the table's columns.
        file_indices: The index of the row's file among the new files, or `STORED_FILE_INDEX`.
        first_file_indices: The same for the file in which the row got its current inputs.
        is_changed: Whether an earlier file has the row with other inputs.
        stored_indices: The row's index in the stored copy, or -1.
        label_cells: For each label column, the latest cell that is not blank, or an empty string.
    """

    name: str
    schema: Schema
    parsed: ParsedTable
    file_indices: Indices
    first_file_indices: Indices
    is_changed: Mask
    stored_indices: Indices
    label_cells: dict[str, NDArray[np.object_]]

    @classmethod
    def from_file(cls, name: str, schema: Schema, parsed: ParsedTable, file_index: int) -> Self:
        """Wrap one new file, or the stored copy if `file_index` is `STORED_FILE_INDEX`."""
        table, layout = parsed.table, schema.layout
        file_indices = np.full(len(table), file_index)
        stored_indices = np.arange(len(table)) if file_index == STORED_FILE_INDEX else np.full(len(table), -1)
        label_cells = read_label_texts(table, layout.labels if name == layout.labelled_table else [])
        is_changed = np.zeros(len(table), bool)
        return cls(name, schema, parsed, file_indices, file_indices, is_changed, stored_indices, label_cells)

    @property
    def table(self) -> SourceTable:
        return self.parsed.table

    def create_keys(self) -> RowKeys:
        """Create the keys of the current rows."""
        return RowKeys(self.table, self.name, self.schema)

    def find_new_rows(self, first_file_index: int) -> Mask:
        """Return the rows that got their inputs in the file `first_file_index` or a later one."""
        return self.first_file_indices >= first_file_index

    def merge_earlier(self, earlier: "CombinedTable", plan: HistoryPlan) -> Self:
        """Return the combination with the rows of `earlier`. `table` is extended in place."""
        indices = plan.earlier_indices
        is_unchanged = is_repeated = indices >= 0
        if is_repeated.any():
            has_same_cells = self.create_keys().by_cells == earlier.create_keys().by_cells[indices]
            is_unchanged = is_repeated & has_same_cells & ~self.is_changed
        mask = find_unmatched(indices, len(earlier.table)) & plan.is_appended

        def combine(values: NDArray, earlier_values: NDArray, is_inherited: Mask | bool = False) -> NDArray:
            values = np.where(is_inherited, earlier_values[indices], values)
            return np.concatenate([values, earlier_values[mask]])

        new, old = self.parsed, earlier.parsed
        if mask.any():
            names = (self.table.require_column(key, REQUIRED_BY_MODEL) for key in self._get_used_columns())
            earlier_names = (
                old.table.require_column(key, REQUIRED_BY_MODEL) for key in earlier._get_used_columns()
            )
            self.table.append(old.table, dict(zip(names, earlier_names, strict=True)), mask)
        values = {key: combine(column, old.values[key]) for key, column in new.values.items()}
        times = None if new.times is None or old.times is None else combine(new.times, old.times)
        return replace(
            self,
            parsed=ParsedTable(self.table, values, times),
            file_indices=combine(self.file_indices, earlier.file_indices),
            first_file_indices=combine(self.first_file_indices, earlier.first_file_indices, is_unchanged),
            is_changed=combine(self.is_changed | is_repeated, earlier.is_changed, is_unchanged),
            stored_indices=combine(self.stored_indices, earlier.stored_indices, is_repeated),
            label_cells={
                name: combine(cells, earlier.label_cells[name], is_repeated & (cells == ""))
                for name, cells in self.label_cells.items()
            },
        )

    def _get_used_columns(self) -> list[str]:
        return self.schema.get_used_columns()[self.name]


def read_label_texts(table: SourceTable, names: list[str]) -> dict[str, NDArray[np.object_]]:
    """Return the cells of the columns `names`, with empty strings for blanks and for an absent column."""
    return {
        name: table.fetch_texts(column)
        if (column := table.find_column(name))
        else np.full(len(table), "", object)
        for name in names
    }
