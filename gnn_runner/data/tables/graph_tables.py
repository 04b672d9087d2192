"""The node tables and the edge tables, joined by their ids."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.ids import find_join_errors, index_nodes
from gnn_runner.data.tables.parsers import Mask, Numbers
from gnn_runner.data.tables.schema import (
    RELATION_FEATURE,
    ColumnRoles,
    ParseOptions,
    Relation,
    get_table_kind,
    qualify_column,
)
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.splitting import parse_times
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError


@dataclass(frozen=True, eq=False)
class Times:
    """The time of each row of the dated tables, by table name, and whether the times are dates."""

    by_table: dict[str, Numbers]
    has_dates: bool


def read_times(parsers: Mapping[str, TableParser], roles: ColumnRoles) -> Times:
    """Parse the time column of each dated table. A node without a time comes after all others."""
    by_table, kinds = {}, set()
    for name, parser in parsers.items():
        if not (roles.time and roles.is_dated(name)):
            continue
        column = parser.get_column(roles.time, "dataset.time")
        times, is_date = parse_times(column)
        if get_table_kind(name) == "edges" and np.isinf(times).any():
            column.raise_cell_error(np.isinf(times), "is no time, and a split by time needs one here.")
        kinds |= {is_date} if np.isfinite(times).any() else set()
        by_table[name] = times
    if len(kinds) > 1:
        raise InputError(f"dataset.time: {roles.time} has dates in one table and numbers in the other.")
    return Times(by_table, True in kinds)


@dataclass(frozen=True, eq=False)
class GraphTables:
    """The joined tables.

    The nodes are the rows of the node tables, followed by the unlisted ids. The edges are the rows of the
    edge tables, followed by the cells of the entity columns. The labelled table is the first of its kind, so
    a scored node's or edge's index is its row index in that table.

    Attributes:
        by_name: The tables, by the names in `roles.tables`.
        ids: Each node's id as its file spells it, or its row number. An id is unique within its type.
        edge_index: `[2, edge_count]`, each edge's source and target. An entity is the target of its row.
        node_time, edge_time: None if there is no dated table of that kind. A node with no time has infinity.
            The nodes of an undated table beside dated ones, and the edges of its entity columns, have
            negative infinity.
        values: The parsed feature columns, by "nodes" or "edges" and then by feature name. Each has an entry
            for every listed node or every edge, which is NaN outside the feature's table.
        node_type, edge_type: Each node's index in `Schema.node_types`, and each edge's in `Schema.relations`.
            None for untyped tables.
        edge_row_indices: Each edge's row index in the table of its relation. None for untyped tables.
    """

    by_name: Mapping[str, SourceTable]
    roles: ColumnRoles
    ids: NDArray[np.object_]
    edge_index: NDArray[np.int64]
    node_time: Numbers | None
    edge_time: Numbers | None
    has_dates: bool
    values: Mapping[str, Mapping[str, Numbers]] = field(default_factory=dict)
    node_type: NDArray[np.int64] | None = None
    edge_type: NDArray[np.int64] | None = None
    edge_row_indices: NDArray[np.int64] | None = None

    @classmethod
    def from_sources(
        cls,
        sources: Mapping[str, SourceTable],
        roles: ColumnRoles,
        options: ParseOptions,
        times: Times,
        merge_float_ids: bool = True,
    ) -> "GraphTables":
        """Index the nodes of `sources`, the tables by name, which have passed `drop_missing_endpoints`."""

        def get_times(name: str) -> Numbers:
            return times.by_table[name] if name in times.by_table else np.full(len(sources[name]), -np.inf)

        index = index_nodes(sources, roles, options, merge_float_ids)
        node_time = edge_time = None
        if any(table.name in times.by_table for table in roles.node_tables):
            node_time = np.concatenate([get_times(table.name) for table in roles.node_tables])
            node_time = np.pad(node_time, (0, len(index.ids) - len(node_time)), constant_values=np.inf)
        if roles.time:
            edge_time = np.concatenate(
                [
                    get_times(relation.table)[index.edge_row_indices[index.edge_type == relation_index]]
                    for relation_index, relation in enumerate(roles.relations)
                ]
            )
        by_name = {name: sources[name] for name in roles.tables}
        tables = cls(by_name, roles, index.ids, index.edge_index, node_time, edge_time, times.has_dates)
        return replace(tables, **index._asdict()) if roles.typed_tables else tables

    def with_values(self, values: Mapping[str, Mapping[str, Numbers]]) -> "GraphTables":
        """Return a copy with the parsed features `values`, which are by table name and then by column."""
        merged: dict[str, dict[str, Numbers]] = {"nodes": {}, "edges": {}}
        for name, columns in values.items():
            kind, rows = get_table_kind(name), self.get_table_slice(name)
            total_count = self.listed_node_count if kind == "nodes" else self.edge_count
            padding = rows.start, total_count - rows.stop
            for column, array in columns.items():
                padded = np.pad(array, padding, constant_values=np.nan) if any(padding) else array
                merged[kind][qualify_column(name, column)] = padded
        if self.edge_type is not None and len(self.roles.relations) > 1:
            merged["edges"][RELATION_FEATURE] = self.edge_type.astype(np.float64)
        return replace(self, values=merged)

    @property
    def nodes(self) -> SourceTable | None:
        """The first node table."""
        return next((self.by_name[table.name] for table in self.roles.node_tables), None)

    @property
    def edges(self) -> SourceTable:
        """The table of the first relation: the first edge table, or if there is none a node table."""
        return self.by_name[self.roles.relations[0].table]

    @property
    def edge_count(self) -> int:
        return self.edge_index.shape[1]

    @cached_property
    def listed_node_count(self) -> int:
        return sum(len(self.by_name[table.name]) for table in self.roles.node_tables)

    @cached_property
    def scored_mask(self) -> Mask:
        """Which nodes have the labelled type, or with edge labels which edges have the labelled relation."""
        if self.roles.labelled == "nodes":
            return self.get_type_mask(self.roles.node_types[0])
        return self.get_relation_mask(0)

    @cached_property
    def qualified_ids(self) -> NDArray[np.object_]:
        """Each node's unique name: `TYPE:ID`, or for untyped tables its id."""
        if self.node_type is None:
            return self.ids
        return np.array([f"{name}:" for name in self.roles.node_types], object)[self.node_type] + self.ids

    def get_type_mask(self, node_type: str) -> Mask:
        """Return the mask of the nodes whose type has the name `node_type`."""
        if self.node_type is None:
            return np.ones(len(self.ids), bool)
        return self.node_type == self.roles.node_types.index(node_type)

    def get_relation_mask(self, relation_index: int) -> Mask:
        """Return the mask of the edges of `roles.relations[relation_index]`."""
        return np.ones(self.edge_count, bool) if self.edge_type is None else self.edge_type == relation_index

    def get_table_slice(self, name: str) -> slice:
        """Return the nodes or the edges that are the rows of the table `name`, before any `select_edges`."""
        names = [other for other in self.by_name if get_table_kind(other) == get_table_kind(name)]
        start_index = sum(len(self.by_name[other]) for other in names[: names.index(name)])
        return slice(start_index, start_index + len(self.by_name[name]))

    def locate_edge(self, edge: int) -> tuple[Relation, int]:
        """Return the relation of `edge`, and its row index in `by_name[relation.table]`."""
        if self.edge_type is None or self.edge_row_indices is None:
            return self.roles.relations[0], edge
        return self.roles.relations[self.edge_type[edge]], int(self.edge_row_indices[edge])

    def get_times(self, name: str) -> Numbers | None:
        """Return `node_time` for "nodes", and `edge_time` for "edges"."""
        return self.node_time if name == "nodes" else self.edge_time

    def select_edges(self, mask: NDArray[np.bool_]) -> "GraphTables":
        """Keep the parsed values of the edges in `mask`. The nodes and `by_name` are unchanged."""
        edge_values = {name: column[mask] for name, column in self.values["edges"].items()}
        fields = {name: getattr(self, name) for name in ("edge_time", "edge_type", "edge_row_indices")}
        return replace(
            self,
            edge_index=self.edge_index[:, mask],
            values={**self.values, "edges": edge_values},
            **{name: array[mask] for name, array in fields.items() if array is not None},
        )

    def describe_unlisted_nodes(self) -> list[str]:
        """Return a note for each node table that lacks some ids of its type."""
        notes = []
        for table in self.roles.node_tables:
            nodes = self.by_name[table.name]
            if node_count := int(self.get_type_mask(table.node_type).sum()) - len(nodes):
                description = nodes.file if "." in table.name else "the node table"
                notes.append(
                    f"{node_count:,} ids are not in {description}, and have no features of their own."
                )
        return notes

    def find_references(self, node_type: str) -> tuple[Mask, str]:
        """Return the mask of the nodes of `node_type` that an edge's cell names, and those edges' files."""
        is_referenced, files = np.zeros(len(self.ids), bool), []
        for relation_index, relation in enumerate(self.roles.relations):
            for side, name in enumerate((relation.source_type, relation.target_type)):
                if name == node_type and (side or relation.source):
                    is_referenced[self.edge_index[side, self.get_relation_mask(relation_index)]] = True
                    files.append(self.by_name[relation.table].file)
        return is_referenced, " and ".join(dict.fromkeys(files))

    def find_join_errors(self, roles: ColumnRoles) -> list[str]:
        """Return a message for each sign that a node table's ids are not those that the edges refer to."""
        errors: list[str] = []
        for table in roles.node_tables:
            (is_referenced, files), mask = (
                self.find_references(table.node_type),
                self.get_type_mask(table.node_type),
            )
            if is_referenced.any():
                errors += find_join_errors(
                    self.by_name[table.name], table, files, self.ids[mask], is_referenced[mask]
                )
        return errors


def pad_rows(values: NDArray, row_count: int, fill_value: float) -> NDArray:
    """Extend `values` to `row_count` rows with `fill_value`."""
    padding = [(0, row_count - len(values)), *[(0, 0)] * (values.ndim - 1)]
    return np.pad(values, padding, constant_values=fill_value)
