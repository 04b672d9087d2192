"""The fitted description of a user's tables. Every field name is stored in `model.json`."""

import io
import operator
from collections.abc import Collection, Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import PydanticCustomError

from gnn_runner.data.tables.delimited import TextOptions
from gnn_runner.data.tables.features import Feature
from gnn_runner.data.tables.names import DEFAULT_NA_VALUES, Names, parse_name_list

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# The names of a node type and a relation that no option names.
DEFAULT_NODE_TYPE, DEFAULT_RELATION = "node", "edge"
# With several relations, the last edge feature is the relation. It is no column of a table.
RELATION_FEATURE = "(relation)"


def _validate_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise PydanticCustomError("encoding", "the name of a Python text codec, such as cp1252") from None
    return name


def _parse_separator(text: str) -> str:
    separator = SEPARATOR_NAMES.get(text.lower(), text)
    if len(separator) != 1 or separator in '"\r\n':
        raise PydanticCustomError("separator", "one character other than a quote, or tab or space")
    return separator


def _parse_markers(markers: Names) -> list[str]:
    return [marker.lower() for marker in parse_name_list(markers) if marker]


class StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ParseOptions(StoredModel):
    """The options that cannot be detected from a file. `docs/tables.md` describes them."""

    encoding: Annotated[str, AfterValidator(_validate_encoding)] = "utf-8"
    separator: Annotated[str, AfterValidator(_parse_separator)] | None = None
    decimal: Literal["point", "comma"] | None = None
    day_first: bool | None = None
    na_values: Annotated[Names, AfterValidator(_parse_markers)] | None = None
    missing_ids: Literal["skip", "keep"] | None = None

    @property
    def na_markers(self) -> Sequence[str]:
        return DEFAULT_NA_VALUES if self.na_values is None else self.na_values

    def get_text_options(
        self, expected_names: Collection[str], column_names: Sequence[str] = ()
    ) -> TextOptions:
        """Return the options for opening a file with `SourceTable`."""
        return TextOptions(self.encoding, self.separator, expected_names, column_names)


class NodeTableRoles(StoredModel):
    """The columns of one node table that have a role.

    Attributes:
        name: The table's name, which is its option under `dataset.`: "nodes" or "nodes.TYPE".
        id: None if the rows are numbered.
        columns: The names for a file with no header.
        entity_types: For each of its entity columns, the node type of the column's values.
    """

    name: str
    node_type: str
    id: str | None
    is_dated: bool
    columns: list[str]
    entity_types: dict[str, str] = {}


class EdgeTableRoles(StoredModel):
    """The endpoint columns of one edge table, whose `name` is "edges" or "edges.RELATION"."""

    name: str
    source: str
    target: str
    source_type: str
    target_type: str
    columns: list[str]


class Relation(NamedTuple):
    """The edges of one edge table or entity column.

    Attributes:
        table: The name of the table whose rows are the edges.
        source, target: The endpoint columns. An entity column has no `source`, which is the row's own node.
    """

    name: str
    table: str
    source: str | None
    target: str
    source_type: str
    target_type: str


class TypedTables(StoredModel):
    """The tables of a typed graph. The labelled table is the first of its list.

    Attributes:
        exact_entities: Entity values that differ only in letter case or whitespace are different nodes.
    """

    nodes: list[NodeTableRoles]
    edges: list[EdgeTableRoles]
    exact_entities: bool = False


class ColumnRoles(StoredModel):
    """The names of the id, endpoint, label and time columns.

    Attributes:
        id, dated_nodes, node_columns: Those of the first node table, as in `NodeTableRoles`.
        source, target, edge_columns: Those of the first edge table. Entity columns need no edge table.
        typed_tables: None for an untyped graph, which has one edge table and at most one node table.
    """

    id: str | None
    source: str | None
    target: str | None
    labelled: Literal["nodes", "edges"]
    labels: list[str]
    time: str | None
    dated_nodes: bool
    node_columns: list[str]
    edge_columns: list[str]
    typed_tables: TypedTables | None = Field(None, exclude_if=operator.not_)

    @property
    def node_tables(self) -> list[NodeTableRoles]:
        """The node tables, in the order of their nodes. Table i lists the nodes of type i."""
        if self.typed_tables:
            tables = self.typed_tables.nodes
            return [table.model_copy(update={"id": self.id}) for table in tables[:1]] + tables[1:]
        table = NodeTableRoles(
            name="nodes",
            node_type=DEFAULT_NODE_TYPE,
            id=self.id,
            is_dated=self.dated_nodes,
            columns=self.node_columns,
        )
        return [table] if self.id else []

    @property
    def edge_tables(self) -> list[EdgeTableRoles]:
        """The edge tables, in the order of their edges. Table i has the edges of relation i."""
        if not (self.source and self.target):
            return []
        if self.typed_tables:
            first, *others = self.typed_tables.edges
            return [first.model_copy(update={"source": self.source, "target": self.target}), *others]
        table = EdgeTableRoles(
            name="edges",
            source=self.source,
            target=self.target,
            source_type=DEFAULT_NODE_TYPE,
            target_type=DEFAULT_NODE_TYPE,
            columns=self.edge_columns,
        )
        return [table]

    @property
    def tables(self) -> dict[str, NodeTableRoles | EdgeTableRoles]:
        """All tables by name, node tables first."""
        return {table.name: table for tables in (self.node_tables, self.edge_tables) for table in tables}

    @property
    def labelled_table(self) -> str:
        """The name of the table whose rows are scored."""
        return (self.node_tables if self.labelled == "nodes" else self.edge_tables)[0].name

    @property
    def relations(self) -> list[Relation]:
        """The relations of the edge tables, followed by those of the entity columns."""
        relations = [
            Relation(
                table.name.partition(".")[2] or DEFAULT_RELATION,
                table.name,
                table.source,
                table.target,
                table.source_type,
                table.target_type,
            )
            for table in self.edge_tables
        ]
        for table in self.node_tables:
            for column, entity_type in table.entity_types.items():
                is_taken = any(relation.name == column for relation in relations)
                name = f"{table.node_type}.{column}" if is_taken else column
                relations.append(Relation(name, table.name, None, column, table.node_type, entity_type))
        return relations

    @property
    def node_types(self) -> list[str]:
        """The types of the node tables, followed by those that only edges have."""
        endpoint_types = (name for r in self.relations for name in (r.source_type, r.target_type))
        return list(dict.fromkeys([*(table.node_type for table in self.node_tables), *endpoint_types]))

    def is_dated(self, name: str) -> bool:
        """Return whether the table `name` has the time column."""
        table = self.tables[name]
        return table.is_dated if isinstance(table, NodeTableRoles) else self.time is not None


def get_table_kind(name: str) -> str:
    """Return "nodes" or "edges" for the table `name`."""
    return name.partition(".")[0]


def qualify_column(table_name: str, column: str) -> str:
    """Return a column's name among those of all tables: `login.amount` in the table "edges.login"."""
    prefix = table_name.partition(".")[2]
    return f"{prefix}.{column}" if prefix else column


class Schema(StoredModel):
    """The fitted state of a `Preprocessor`.

    Attributes:
        cuts: The times at which validation and test begin.
        period: The number of rows after which a new snapshot is taken.
        reading, layout: The parse options and the column roles.
        node_features, edge_features: Those of all tables, with the names that `qualify_column` returns.
        summaries: Whether nodes get edge aggregates.
        summary_mean, summary_deviation: The statistics that standardize the edge aggregates.
        separators, styles, units: By table name. See `ColumnFormats`.
        last_time: The time of the latest edge.
        merge_float_ids: The ids 36.0 and 36 are one node.
        random_feature_count: The number of node features that are a hash of the id, for link prediction.
        node_types, relations: The names of the values of `GraphTables.node_type` and `edge_type`.
        observation_window: How long after its time a node is scored, in seconds if the times are dates.
        window_groups, window_mean, window_deviation: The fitted state of a `WindowEncoder`.
        label_features: Whether the known labels of other rows are inputs.
        label_delay: How long after its row's time a label becomes known, in the same unit.
    """

    reading: ParseOptions
    layout: ColumnRoles
    directed: bool
    summaries: bool
    shuffle_edge_features: bool
    node_features: list[Feature]
    edge_features: list[Feature]
    separators: dict[str, str]
    styles: dict[str, dict[str, str]]
    units: dict[str, dict[str, str]] = {}
    has_dates: bool
    last_time: float | None
    merge_float_ids: bool = True
    random_feature_count: int = Field(0, exclude_if=lambda count: not count)
    node_types: list[str] = Field(default=[], exclude_if=operator.not_)
    relations: list[str] = Field(default=[], exclude_if=operator.not_)
    observation_window: float | None = Field(None, exclude_if=lambda window: window is None)
    label_features: bool = Field(False, exclude_if=operator.not_)
    label_delay: float | None = Field(None, exclude_if=lambda delay: delay is None)
    cuts: list[float] = []
    period: int = 0
    summary_mean: list[float] = []
    summary_deviation: list[float] = []
    window_groups: list[int] = Field(default=[], exclude_if=operator.not_)
    window_mean: list[float] = Field(default=[], exclude_if=operator.not_)
    window_deviation: list[float] = Field(default=[], exclude_if=operator.not_)

    @property
    def channel_names(self) -> list[str]:
        names = [name for feature in self.edge_features for name in feature.channel_names]
        # Without it, an edge whose values are all zero would be no edge.
        return ["any edge", *names] if names else []

    @property
    def edge_categories(self) -> dict[str, list[int]]:
        categories, start_index = {}, 1
        for feature in self.edge_features:
            if feature.kind in ("category", "boolean"):
                categories[feature.name] = list(range(start_index, start_index + len(feature.channel_names)))
            start_index += len(feature.channel_names)
        return categories

    def get_features(self, name: str) -> list[Feature]:
        """Return the features of the table `name`, each with the name of its column."""
        prefix = qualify_column(name, "")
        return [
            feature.model_copy(update={"name": feature.name.removeprefix(prefix)})
            for feature in (self.node_features if get_table_kind(name) == "nodes" else self.edge_features)
            if feature.name.startswith(prefix) and feature.name != RELATION_FEATURE
        ]

    def hash_categories(self, salt: str) -> "Schema":
        """Return the schema with each category replaced by its digest, so that it holds no cell's text."""
        update = {
            key: [f if f.name == RELATION_FEATURE else f.hash_categories(salt) for f in getattr(self, key)]
            for key in ("node_features", "edge_features")
        }
        return self.model_copy(update=update)

    def get_used_columns(self) -> dict[str, list[str]]:
        """Return the columns that prediction reads, by table name: ids, time, entities, then features."""
        roles = self.layout
        used = {
            t.name: [t.id, roles.time if t.is_dated else None, *t.entity_types] for t in roles.node_tables
        }
        used |= {table.name: [table.source, table.target, roles.time] for table in roles.edge_tables}
        return {
            name: list(dict.fromkeys(filter(None, [*columns, *(f.name for f in self.get_features(name))])))
            for name, columns in used.items()
        }
