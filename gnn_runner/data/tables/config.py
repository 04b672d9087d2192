"""The options of `dataset=table`. See docs/tables.md and docs/node-types.md."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gnn_runner.data.splits import DEFAULT_FRACTIONS, FoldCount, SplitFractions, SplitSeed
from gnn_runner.data.tables.labels import Labels, TaskOption, read_labels
from gnn_runner.data.tables.names import TYPE_NAME, Names, find_default_column, resolve_table_columns
from gnn_runner.data.tables.schema import ParseOptions, qualify_column
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.tasks import get_task_class

ID_NAMES = ("id", "node_id", "node", "account_id", "account", "user_id", "user", "customer_id", "name")
ENDPOINT_NAMES = (
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("origin", "destination"),
    ("source", "destination"),
    ("payer", "payee"),
    ("head", "tail"),
    ("node1", "node2"),
)
ENDPOINT_SUFFIXES = ("", "_id", "_account", "_account_id", "_node")
ENDPOINT_OPTIONS = ("source", "target", "source_type", "target_type")
LABEL_NAMES = ("label", "class", "y")
DEFAULT_SNAPSHOTS, MAX_CATEGORY_LIMIT = 12, 2000


class LabelledTableConfig(ParseOptions):
    """The options that `dataset=table` and `dataset=smiles` share."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    label: Names | None = None
    positive: str | None = None
    task: TaskOption = "auto"
    blank_label: Literal["negative"] | None = None
    top_k: Annotated[int, Field(ge=1)] | None = None
    split: str = "auto"
    folds: FoldCount | None = None
    split_seed: SplitSeed = 0
    shares: SplitFractions = Field(list(DEFAULT_FRACTIONS))
    time: str | None = None
    val_from: str | None = None
    test_from: str | None = None

    @property
    def parse_options(self) -> ParseOptions:
        return ParseOptions(**{key: getattr(self, key) for key in ParseOptions.model_fields})

    def read_labels(self, parser: TableParser, names: Sequence[str]) -> Labels:
        """Parse the label columns `names`, and infer the task."""
        columns = [parser.get_column(name) for name in names]
        labels = read_labels(columns, self.task, self.positive, self.blank_label == "negative")
        if self.top_k and not get_task_class(labels.task).has_threshold:
            raise InputError("dataset.top_k is for a binary label.")
        return labels

    def validate_separator(self, *tables: SourceTable | None) -> None:
        """Raise an `InputError` if `dataset.separator` occurs in none of `tables`."""
        files = [table for table in tables if table]
        if self.separator and all(table.separator != self.separator for table in files):
            names = " or ".join(table.file for table in files)
            raise InputError(f"dataset.separator={self.separator!r} does not occur in {names}.")

    def validate_unused(self, keys: tuple[str, ...], reason: str) -> None:
        """Raise an `InputError` if an option in `keys` is not at its default. `reason` ends the message."""
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise InputError(f"dataset.{key} has no effect {reason}.")


class TableOptions(BaseModel):
    """The options of one table. `columns` has the names for a file with no header."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    path: str
    columns: Names | None = None


class NodeTableOptions(TableOptions):
    id: str | None = None


class EdgeTableOptions(TableOptions):
    source: str | None = None
    target: str | None = None
    source_type: str | None = None
    target_type: str | None = None


class TableDatasetConfig(LabelledTableConfig):
    nodes: str | dict[str, Any] | None = None
    edges: str | dict[str, Any] | None = None
    node_columns: Names | None = None
    edge_columns: Names | None = None
    id: str | None = None
    source: str | None = None
    target: str | None = None
    source_type: str | None = None
    target_type: str | None = None
    entity_columns: Names | None = None
    exact_entities: bool | None = None
    edge_label: Names | None = None
    features: Names | None = None
    edge_features: Names | None = None
    exclude: Names | None = None
    categories: Names | None = None
    label_features: bool = False
    label_delay: str | float | None = None
    observation_window: str | float | None = None
    snapshots: Annotated[int, Field(ge=1, le=200)] = DEFAULT_SNAPSHOTS
    directed: bool = True
    summaries: bool = True
    shuffle_edge_features: bool = False
    max_edge_categories: Annotated[int, Field(ge=1, le=MAX_CATEGORY_LIMIT)] | None = None
    check_join: bool | None = None

    @property
    def node_tables(self) -> dict[str, NodeTableOptions]:
        """The options of each node table, by table name."""
        options = {"id": self.id, "columns": self.node_columns}
        return _parse_tables("nodes", self.nodes, NodeTableOptions, options)

    @property
    def edge_tables(self) -> dict[str, EdgeTableOptions]:
        """The options of each edge table, by table name."""
        options = self.model_dump(include=set(ENDPOINT_OPTIONS)) | {"columns": self.edge_columns}
        return _parse_tables("edges", self.edges, EdgeTableOptions, options)

    def validate_tables(self) -> None:
        """Raise an `InputError` if a table is missing, or an option is for a table that is not given."""
        if not self.edges and not (self.nodes and self.entity_columns):
            raise InputError(
                "dataset=table needs dataset.edges=FILE, and takes dataset.nodes=FILE. For one flat table, "
                "give dataset.nodes=FILE dataset.entity_columns=A,B. "
                "Start with: gnn-run inspect dataset=table dataset.edges=FILE"
            )
        if not self.nodes:
            if self.label:
                raise InputError(
                    "dataset.label is a column of dataset.nodes. For edges, use dataset.edge_label."
                )
            keys: tuple[str, ...] = ("id", "node_columns", "features", "check_join", "entity_columns")
            self.validate_unused(keys, "without dataset.nodes")
        if not self.edges:
            keys = (*ENDPOINT_OPTIONS, "edge_columns", "edge_label", "edge_features", "max_edge_categories")
            self.validate_unused(keys, "without dataset.edges")
            if self.missing_ids == "skip":
                raise InputError("dataset.missing_ids=skip has no effect without dataset.edges.")
        for kind, keys in ("nodes", ("id", "node_columns")), ("edges", (*ENDPOINT_OPTIONS, "edge_columns")):
            if isinstance(getattr(self, kind), dict):
                self.validate_unused(keys, f"on named tables, whose options are under dataset.{kind}.NAME")
        if not self.entity_columns:
            self.validate_unused(("exact_entities",), "without dataset.entity_columns")
        if not self.time:
            self.validate_unused(("val_from", "test_from", "snapshots"), "without dataset.time")

    def find_labels(
        self, nodes: Mapping[str, SourceTable], edges: Mapping[str, SourceTable]
    ) -> tuple[str, list[str]]:
        """Return the name of the table whose rows are scored, and its label columns if it has any."""
        if self.label and self.edge_label:
            raise InputError("Give dataset.label or dataset.edge_label, not both.")
        if self.edge_label:
            key, columns = "edge_label", resolve_table_columns(self.edge_label, edges, "dataset.edge_label")
        elif self.label:
            key, columns = "label", resolve_table_columns(self.label, nodes, "dataset.label")
        else:
            key, columns = "label", _find_default_columns(nodes, [*LABEL_NAMES, "target"])
            if not columns:
                key, columns = "edge_label", _find_default_columns(edges, LABEL_NAMES)
        if len(names := [name for name in columns if columns[name]]) > 1:
            raise InputError(
                f"dataset.{key}: the labels must be in one table, not in {' and '.join(names)}. "
                f"Name the table, as in dataset.{key}={qualify_column(names[0], columns[names[0]][0])}."
            )
        return (names[0], columns[names[0]]) if names else (next(iter(edges or nodes)), [])


def _find_default_columns(tables: Mapping[str, SourceTable], names: Sequence[str]) -> dict[str, list[str]]:
    return {key: [name] for key, table in tables.items() if (name := find_default_column(table, names))}


def _parse_tables[Options: TableOptions](
    kind: str, value: Any, options_class: type[Options], single_options: Mapping[str, Any]
) -> dict[str, Options]:
    """Parse `value` of `dataset.KIND`: a path, which has `single_options`, or a mapping of named tables."""
    if not isinstance(value, dict):
        return {kind: options_class(path=value, **single_options)} if value else {}
    tables: dict[str, Options] = {}
    for name, entry in value.items():
        key = f"dataset.{kind}.{name}"
        if not TYPE_NAME.fullmatch(name):
            raise InputError(f"{key}: a table's name is a letter, then letters, digits or underscores.")
        if f"{kind}.{name.lower()}" in map(str.lower, tables):
            raise InputError(f"{key}: the name differs from another table's only in letter case.")
        options = entry if isinstance(entry, dict) else {"path": entry}
        for option in options.keys() - options_class.model_fields:
            hint = suggest_names(str(option), options_class.model_fields)
            raise InputError(f"There is no option {key}.{option}. {hint}")
        if not options.get("path"):
            raise InputError(f"{key} has no file. Set {key}.path=FILE.")
        try:
            tables[f"{kind}.{name}"] = options_class(**options)
        except ValidationError as error:
            option = str(error.errors()[0]["loc"][0])
            raise InputError(f"{key}.{option} must be a string, not {options[option]!r}.") from None
    return tables
