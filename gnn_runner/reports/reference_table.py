"""A table as a YAML file: its cells, their overrides, and any published values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gnn_runner.errors import InputError
from gnn_runner.reports.name_patterns import match_names
from gnn_runner.runs.metrics import LOWER_IS_BETTER

_NUMBER_PATTERN = r"-?\d+(?:\.\d+)?"
_PUBLISHED_PATTERN = re.compile(rf"({_NUMBER_PATTERN})(?:\s*(?:±|\+-|\+/-)\s*{_NUMBER_PATTERN})?")


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ReferenceColumn(_StrictModel):
    """A column. Published values need a `metric` or a `score`, and their verdicts need a `tolerance`.

    `metric` must be the runs' main metric. `score` may be any metric that they record.
    `tolerance` is in the published units, or with a % sign relative to the published value.
    """

    label: str | None = None
    settings: list[str] = []
    metric: str | None = None
    score: str | None = None
    percent: bool | None = None
    tolerance: Annotated[str, Field(pattern=r"^\d+(\.\d+)?\s*%?$")] | None = None
    split: Literal["test", "val"] = "test"
    notes: list[str] = []

    @property
    def shown_metric(self) -> str | None:
        """The metric of the column's values, or None for the runs' main one."""
        return self.score or self.metric


class ReferenceRow(_StrictModel):
    """A row, which is only quoted if `settings` is None. `published` has a value or a dash per column."""

    label: str | None = None
    settings: list[str] | None = None
    published: list[str] | None = None
    notes: list[str] = []


@dataclass(frozen=True)
class ReferenceCell:
    """The intersection of a row and a column. `published` is the text in the file."""

    row_name: str
    column_name: str
    row: ReferenceRow
    column: ReferenceColumn
    published: str

    @property
    def row_label(self) -> str:
        return self.row.label or self.row_name

    @property
    def column_label(self) -> str:
        return self.column.label or self.column_name

    @property
    def value(self) -> float | None:
        """The published mean, or None for a dash."""
        return float(match[1]) if (match := _PUBLISHED_PATTERN.fullmatch(self.published)) else None

    @property
    def tolerance(self) -> float | None:
        """The column's tolerance in the published units, if it has one."""
        if (text := self.column.tolerance) is None:
            return None
        amount = float(text.rstrip("%"))
        return amount / 100 * abs(self.value or 0) if text.endswith("%") else amount


class ReferenceTable(_StrictModel):
    """A table file. Each `settings` key, here and in rows and columns, holds command-line overrides.

    Attributes:
        layout: The default of the option `layout`. None selects "list" if there are published values.
        preferred_recipe: The `recipe` of each cell for whose model and dataset it has a file.
    """

    title: str
    runs: Annotated[int, Field(ge=1)]
    layout: Literal["list", "matrix"] | None = None
    preferred_recipe: str | None = None
    settings: list[str] = []
    notes: list[str] = []
    columns: Annotated[dict[str, ReferenceColumn], Field(min_length=1)]
    rows: Annotated[dict[str, ReferenceRow], Field(min_length=1)]

    @property
    def has_published_values(self) -> bool:
        return any(row.published for row in self.rows.values())

    def select_cells(self, rows: Sequence[str] = (), columns: Sequence[str] = ()) -> Iterator[ReferenceCell]:
        """Yield, column by column, the cells whose names match the patterns. No pattern selects all."""
        rows, columns = match_names("rows", rows, self.rows), match_names("columns", columns, self.columns)
        for column_index, (column_name, column) in enumerate(self.columns.items()):
            for row_name, row in self.rows.items():
                if row_name in rows and column_name in columns:
                    published = row.published[column_index].strip() if row.published else "-"
                    yield ReferenceCell(row_name, column_name, row, column, published)


def read_reference_table(path: Path) -> ReferenceTable:
    """Read and validate the table file at `path`."""
    try:
        # Scalars stay strings, so that a published 0.80 keeps its trailing zero.
        table = ReferenceTable.model_validate(yaml.load(path.read_bytes(), _TextLoader))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as validation_error:
        first_error = validation_error.errors()[0]
        raise InputError(
            f"{path}: {'.'.join(map(str, first_error['loc'])) or 'the file'}: {first_error['msg']}."
        ) from None
    for name, column in table.columns.items():
        if column.tolerance and not table.has_published_values:
            raise InputError(f"{path}: columns.{name}.tolerance is unused, because no row has `published`.")
    for name, row in table.rows.items():
        if row.settings is None and row.published is None:
            raise InputError(f"{path}: rows.{name} needs `settings`, `published` or both.")
        if row.published is not None and len(row.published) != len(table.columns):
            raise InputError(
                f"{path}: rows.{name}.published has {len(row.published)} values for {len(table.columns)} "
                "columns. Write decimals with a point, and '-' for a blank."
            )
    for cell in table.select_cells():
        if cell.value is None and cell.published != "-":
            raise InputError(
                f"{path}: rows.{cell.row_name}.published has {cell.published!r}. "
                "Write 81.5, or 81.5 ± 0.5, or '-' for a blank."
            )
        lacks_tolerance = cell.row.settings is not None and not cell.column.tolerance
        if cell.value is not None and (lacks_tolerance or not cell.column.shown_metric):
            raise InputError(
                f"{path}: columns.{cell.column_name} has published values, "
                "so it needs `metric` and `tolerance`."
            )
        is_fraction = cell.value is not None and cell.column.shown_metric not in LOWER_IS_BETTER
        if is_fraction and cell.value and (cell.value > 1) != bool(cell.column.percent):
            raise InputError(
                f"{path}: rows.{cell.row_name}.published has {cell.published}, and "
                f"columns.{cell.column_name}.percent is {str(bool(cell.column.percent)).lower()}."
            )
    return table


class _TextLoader(yaml.SafeLoader):
    """Loads every scalar as a string, and rejects duplicate keys, of which YAML would keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        names = [key.value for key, _ in node.value if key.value != "<<"]
        if duplicate := next((name for name in names if names.count(name) > 1), None):
            line_number = node.start_mark.line + 1
            raise yaml.YAMLError(f"{duplicate} is given twice, in the section at line {line_number}")
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "bool", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
