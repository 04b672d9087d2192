"""Decides whether the rows that a run was trained on are used beside new ones.

In every table, stored rows are never dropped or counted twice implicitly. Without `history=`,
a new table replaces the stored one only if nothing is lost, and continues it only if its dates say so.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.schema import NodeTableRoles, Schema
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.errors import InputError
from gnn_runner.inference.stored_tables import Indices, hash_rows, match_rows

History = Literal["append", "replace"]
Hashes = NDArray[np.uint64]

# A table with this fraction of the stored rows is a later export of the same table.
MIN_CONTAINED_FRACTION = 0.99


class HistoryPlan(NamedTuple):
    """How a new table and an earlier one are combined.

    Attributes:
        earlier_indices: For each new row, the index of the earlier row that it repeats, or -1.
        is_appended: Whether the other earlier rows are appended to the new ones.
    """

    earlier_indices: Indices
    is_appended: bool


@dataclass(frozen=True, eq=False)
class RowKeys:
    """The hashes that identify the current rows of `table`, which is the table `name` of `schema`.

    A row is identified by its id. An edge, or a row without an id, is identified by all its cells.
    """

    table: SourceTable
    name: str
    schema: Schema

    @property
    def id_column(self) -> str | None:
        roles = self.schema.layout.tables[self.name]
        return roles.id if isinstance(roles, NodeTableRoles) else None

    @property
    def endpoint_columns(self) -> list[str]:
        """The source and the target of an edge table, or the entity columns of a node table."""
        roles = self.schema.layout.tables[self.name]
        return list(roles.entity_types) if isinstance(roles, NodeTableRoles) else [roles.source, roles.target]

    @property
    def key_columns(self) -> list[str]:
        """The id column, or else the endpoint columns and any time column."""
        layout = self.schema.layout
        time_columns = [layout.time] if layout.time and layout.is_dated(self.name) else []
        return [self.id_column] if self.id_column else [*self.endpoint_columns, *time_columns]

    @cached_property
    def by_key(self) -> Hashes:
        return hash_rows(self.table, self.key_columns)

    @cached_property
    def by_cells(self) -> Hashes:
        return hash_rows(self.table, self.schema.get_used_columns()[self.name])

    def hash_endpoints(self) -> Hashes:
        """Return `[len(endpoint_columns), row_count]`, with 0 for a blank cell."""
        table, hashes = self.table, np.zeros((len(self.endpoint_columns), len(self.table)), np.uint64)
        for index, name in enumerate(self.endpoint_columns):
            hashes[index] = hash_rows(table, [name])
            hashes[index] *= table.fetch_values(
                f"{table.get_column_sql(table.require_column(name, ''))} NOTNULL"
            )
        return hashes


def plan_appended_history(new: RowKeys, earlier: RowKeys) -> HistoryPlan:
    """Plan `history=append`. `earlier` is the stored table or an earlier file."""
    if new.id_column:
        return HistoryPlan(match_rows(new.by_key, earlier.by_key), True)
    if new.schema.layout.is_dated(new.name):
        return HistoryPlan(match_rows(new.by_cells, earlier.by_cells), True)
    # Without a time, a row that equals an earlier one is usually another event.
    return HistoryPlan(np.full(len(new.table), -1), True)


def plan_stored_history(
    new: RowKeys, stored: RowKeys, history: History | None, sources: Mapping[str, SourceTable]
) -> HistoryPlan:
    """Plan the use of the `stored` rows, or raise an `InputError` if `history` must be set.

    Args:
        sources: All tables by name. A stored node may be dropped if none of them refers to it.
    """
    is_undated_event = not (new.id_column or new.schema.layout.is_dated(new.name))
    if history == "append":
        if is_undated_event and _is_contained(match_rows(new.by_cells, stored.by_cells), stored):
            raise InputError(
                f"{new.table.file} already has the training rows, so history=append would count them twice."
            )
        return plan_appended_history(new, stored)
    indices = match_rows(new.by_key, stored.by_key)
    if not new.id_column and _is_contained(indices, stored):
        return HistoryPlan(indices, False)
    if history is None and (is_absent := find_unmatched(indices, len(stored.table))).any():
        endpoints = new.hash_endpoints()
        is_linked = np.isin(stored.hash_endpoints(), endpoints[endpoints != 0]).any(0)
        if new.id_column:
            for references in _hash_references(new, sources):
                is_linked |= np.isin(stored.by_key, references)
            if lost_count := int((is_absent & is_linked).sum()):
                raise _create_lost_rows_error(new.table, f"{lost_count:,} nodes that have edges, of those")
        elif is_linked.any():
            kind = "edges" if new.name.startswith("edges") else "rows"
            raise _create_lost_rows_error(new.table, f"{is_absent.sum():,} of the {len(is_absent):,} {kind}")
    return plan_appended_history(new, stored)._replace(is_appended=False)


def find_unmatched(indices: Indices, row_count: int) -> NDArray[np.bool_]:
    """Return the mask of the `row_count` rows that are not in `indices`."""
    return np.bincount(indices[indices >= 0], minlength=row_count) == 0


def _is_contained(indices: Indices, stored: RowKeys) -> bool:
    return int((indices >= 0).sum()) >= MIN_CONTAINED_FRACTION * len(stored.table)


def _hash_references(nodes: RowKeys, sources: Mapping[str, SourceTable]) -> Iterator[Hashes]:
    """Yield the hashes of each column of `sources` that has ids of the node table `nodes`."""
    layout = nodes.schema.layout
    node_type = next(table.node_type for table in layout.node_tables if table.name == nodes.name)
    for relation in layout.relations:
        ends: Sequence[tuple[str | None, str]] = (
            (relation.source, relation.source_type),
            (relation.target, relation.target_type),
        )
        for column, column_type in ends:
            if column and column_type == node_type:
                yield hash_rows(sources[relation.table], [column])


def _create_lost_rows_error(table: SourceTable, lost_rows: str) -> InputError:
    return InputError(
        f"{table.file} lacks {lost_rows} that the model was trained on, and scores depend on them. Set "
        "history=append to use them beside the new rows, or history=replace to use the new rows alone."
    )
