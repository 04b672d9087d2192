"""Turns the id columns of the tables into node indices, and checks how well the tables join."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.factorization import factorize_columns
from gnn_runner.data.tables.names import normalize_entity
from gnn_runner.data.tables.parsers import format_membership, format_sql_list
from gnn_runner.data.tables.schema import ColumnRoles, NodeTableRoles, ParseOptions, Relation
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.errors import InputError

Ids = NDArray[np.object_]
Indices = NDArray[np.int64]

# The tables join if this fraction of the ids of either of them is in the other.
MIN_JOIN_FRACTION = 0.1
# Above this fraction of matched edge ids, no other column of the node table is tried.
GOOD_JOIN_FRACTION = 0.9
_TOTAL_ID = re.compile("(?i)((grand )?totals?|sum):?")
_DECIMAL_ID = re.compile(r"-?\d+\.\d+")


class NodeIndex(NamedTuple):
    """The nodes and edges of all tables, with the fields of the same names in `GraphTables`."""

    ids: Ids
    node_type: Indices
    edge_index: Indices
    edge_type: Indices
    edge_row_indices: Indices


def drop_missing_endpoints(
    sources: Mapping[str, SourceTable], roles: ColumnRoles, options: ParseOptions
) -> int:
    """Delete or reject the edges whose source or target is missing, and return the number deleted.

    Args:
        sources: Tables by name. Any may be absent. A missing-value marker that a node table lists is an id.
    """
    deleted_count = 0
    for table in (table for table in roles.edge_tables if table.name in sources):
        edges = sources[table.name]
        is_missing = np.zeros(len(edges), bool)
        for endpoint, node_type in ("source", table.source_type), ("target", table.target_type):
            name = edges.require_column(
                getattr(table, endpoint), f"{get_option_prefix(table.name)}{endpoint}"
            )
            id_sql = _format_id_sql(edges.get_column_sql(name), node_type, sources, roles, options)
            is_missing |= edges.fetch_values(f"{id_sql} = ''")
            if is_missing.any() and options.missing_ids != "skip":
                (value,) = edges.fetch_cells(name, np.flatnonzero(is_missing)[:1])
                hint = ", or dataset.missing_ids=keep if it is an id" * bool(value)
                edges.raise_cell_error(
                    name, is_missing, f"is no id. Set dataset.missing_ids=skip to skip such rows{hint}."
                )
        if is_missing.all():
            raise InputError(f"{edges.file} has no row with both a source and a target.")
        if is_missing.any():
            edges.delete_rows(is_missing)
        deleted_count += int(is_missing.sum())
    return deleted_count


def get_option_prefix(table_name: str) -> str:
    """Return the text before `id`, `source` or `target` in the options of the table `table_name`."""
    return f"dataset.{table_name}." if "." in table_name else "dataset."


def _format_id_sql(
    cell: str, node_type: str, sources: Mapping[str, SourceTable], roles: ColumnRoles, options: ParseOptions
) -> str:
    """Return SQL for the id of `node_type` in `cell`, which is an empty string if it is missing."""
    markers = () if options.missing_ids == "keep" else options.na_markers
    is_marker = format_membership(cell, markers)
    for table in roles.node_tables:
        if table.node_type == node_type and table.id and (nodes := sources.get(table.name)):
            id_cell = nodes.get_column_sql(
                nodes.require_column(table.id, f"{get_option_prefix(table.name)}id")
            )
            (listed,) = nodes.query_aggregate(
                f"list({id_cell}) FILTER ({format_membership(id_cell, markers)})"
            )
            is_marker += f" AND NOT list_contains({format_sql_list(listed)}, {cell})" if listed else ""
    return f"CASE WHEN {cell} IS NULL OR {is_marker} THEN '' ELSE {cell} END"


def index_nodes(
    sources: Mapping[str, SourceTable], roles: ColumnRoles, options: ParseOptions, merge_float_ids: bool
) -> NodeIndex:
    """Index the rows of the node tables, then the unlisted ids. Each node type has its own id namespace."""
    relations, node_types = roles.relations, roles.node_types
    is_exact = bool(roles.typed_tables and roles.typed_tables.exact_entities)
    listed_starts = np.cumsum([0, *(len(sources[table.name]) for table in roles.node_tables)])
    listed_ids, unlisted_ids, unlisted_start = [], [], listed_starts[-1]
    endpoints: list[list[Indices]] = [[np.empty(0, np.int64)] * 2 for _ in relations]
    for type_index, (node_type, table) in enumerate(zip_longest(node_types, roles.node_tables)):
        columns = {
            (relation_index, side): _get_endpoint_sql(relation, side, sources, roles, options)
            for relation_index, relation in enumerate(relations)
            for side, name in enumerate((relation.source_type, relation.target_type))
            if name == node_type and (side or relation.source)
        }
        exact_count = sum(is_exact or bool(relations[index].source) for index, _ in columns)
        ids, codes = _index_type(table, sources, list(columns.values()), exact_count, merge_float_ids)
        listed_count = len(sources[table.name]) if table else 0
        node_indices = np.arange(len(ids) + 1) + (unlisted_start - listed_count)
        node_indices[:listed_count] = np.arange(listed_count) + (listed_starts[type_index] if table else 0)
        node_indices[-1] = -1
        for (relation_index, side), column_codes in zip(columns, codes, strict=True):
            endpoints[relation_index][side] = node_indices[column_codes]
        listed_ids.append(ids[:listed_count])
        unlisted_ids.append(ids[listed_count:])
        unlisted_start += len(ids) - listed_count
    edges, row_indices = [], []
    for relation, (source_nodes, target_nodes) in zip(relations, endpoints, strict=True):
        row_indices.append(rows := np.flatnonzero(target_nodes >= 0))
        if not relation.source:
            source_nodes = rows + listed_starts[node_types.index(relation.source_type)]
            target_nodes = target_nodes[rows]
        edges.append(np.stack([source_nodes, target_nodes]))
    id_blocks = [*listed_ids, *unlisted_ids]
    return NodeIndex(
        np.concatenate(id_blocks),
        np.tile(np.arange(len(node_types)), 2).repeat(list(map(len, id_blocks))),
        np.hstack(edges),
        np.arange(len(relations)).repeat(list(map(len, row_indices))),
        np.concatenate(row_indices),
    )


def _get_endpoint_sql(
    relation: Relation,
    side: int,
    sources: Mapping[str, SourceTable],
    roles: ColumnRoles,
    options: ParseOptions,
) -> tuple[SourceTable, str]:
    """Return the table and the SQL expression of the relation's sources (`side` 0) or targets (1)."""
    table, prefix = sources[relation.table], get_option_prefix(relation.table)
    if not relation.source:
        cell = table.get_column_sql(table.require_column(relation.target, "dataset.entity_columns"))
        return table, _format_id_sql(cell, relation.target_type, sources, roles, options)
    names = [table.require_column(getattr(relation, key), f"{prefix}{key}") for key in ("source", "target")]
    if names[0] == names[1]:
        raise InputError(f"{prefix}source and {prefix}target are both the column {names[0]}.")
    return table, table.get_column_sql(names[side])


def _index_type(
    table: NodeTableRoles | None,
    sources: Mapping[str, SourceTable],
    columns: Sequence[tuple[SourceTable, str]],
    exact_count: int,
    merge_float_ids: bool,
) -> tuple[Ids, list[Indices]]:
    """Return one type's ids, those of its `table` first, and the codes of `columns`, with -1 if missing.

    Args:
        exact_count: The cells of all later `columns` are compared after `normalize_entity`.
    """
    listed_count = 0
    if table is None:
        ids, codes = factorize_columns(columns)
    elif not table.id:
        return sources[table.name].rows.astype(str).astype(object), []
    else:
        nodes = sources[table.name]
        name = nodes.require_column(table.id, f"{get_option_prefix(table.name)}id")
        if (is_blank := nodes.fetch_values(f"{nodes.get_column_sql(name)} IS NULL")).any():
            nodes.raise_cell_error(name, is_blank, "is no id.")
        ids, (listed_codes, *codes) = factorize_columns([(nodes, nodes.get_column_sql(name)), *columns])
        _validate_unique_ids(nodes, ids, listed_codes)
        listed_count = len(nodes)
    first_codes = _find_first_spellings(ids, listed_count) if merge_float_ids else np.arange(len(ids))
    if exact_count < len(columns):
        exact_id_count = max(
            [listed_count, *(1 + int(column_codes.max()) for column_codes in codes[:exact_count])]
        )
        first_codes = _merge_entity_spellings(ids, first_codes, exact_id_count)
    is_kept = (first_codes == np.arange(len(ids))) & (ids != "")
    if is_kept.all():
        return ids, codes
    new_codes = np.where(is_kept, is_kept.cumsum() - 1, -1)[first_codes]
    return ids[is_kept], [new_codes[column_codes] for column_codes in codes]


def _validate_unique_ids(nodes: SourceTable, ids: Ids, codes: Indices) -> None:
    if (duplicate_indices := np.flatnonzero(codes != np.arange(len(nodes)))).size:
        code = codes[duplicate_indices[0]]
        raise InputError(
            f"{nodes.file}, rows {', '.join(map(str, nodes.rows[codes == code][:10]))}: "
            f"the id {ids[code]!r} is given more than once. "
            f"In all, {len(nodes) - len(np.unique(codes)):,} rows repeat an id."
        )


def _find_first_spellings(ids: Ids, listed_count: int) -> Indices:
    """Return for each id the index of the first one that is the same number.

    pandas writes 36 as 36.0 in a column with a gap. Ids such as 1.0 beside 1.5 are left as they are.
    """
    decimals = [text for text in ids if "." in text and _DECIMAL_ID.fullmatch(text)]
    if not decimals or not all(text.endswith(".0") for text in decimals):
        return np.arange(len(ids))
    integers = {text: text.removesuffix(".0") for text in decimals}
    first_indices: dict[str, int] = {}
    merged = np.array([first_indices.setdefault(integers.get(text, text), i) for i, text in enumerate(ids)])
    merged[:listed_count] = np.arange(listed_count)
    return merged


def _merge_entity_spellings(ids: Ids, first_codes: Indices, exact_id_count: int) -> Indices:
    """Map each id after the first `exact_id_count` to the first one with the same normalized text."""
    first_indices: dict[str, int] = {}
    merged = np.array([first_indices.setdefault(normalize_entity(text), i) for i, text in enumerate(ids)])
    merged[:exact_id_count] = np.arange(exact_id_count)
    return first_codes[merged]


def find_join_errors(
    nodes: SourceTable, table: NodeTableRoles, edge_files: str, ids: Ids, in_edges: NDArray[np.bool_]
) -> Iterator[str]:
    """Yield a message if the id column of `nodes` is probably not the one that `edge_files` refer to.

    Args:
        ids, in_edges: The ids of the table's node type, its own first, and whether an edge names each.
    """
    id_key = f"{get_option_prefix(table.name)}id"
    id_column = nodes.require_column(table.id or "", id_key)
    match_count, edge_id_count = int(in_edges[: len(nodes)].sum()), int(in_edges.sum())
    if not in_edges[len(nodes) - 1] and _TOTAL_ID.fullmatch(last_id := ids[len(nodes) - 1]):
        yield (
            f"{nodes.file}, row {nodes.rows[-1]}: {last_id!r} has no edges, and is probably a row of totals. "
            "Delete it, or set dataset.check_join=false."
        )
    if match_count in (edge_id_count, len(nodes)):
        return
    summary = (
        f"Only {match_count:,} of the {edge_id_count:,} ids in {edge_files} are in the column {id_column} "
        f"of {nodes.file}"
    )
    bypass_hint = "If the tables are right, set dataset.check_join=false."
    unlisted, isolated = ids[len(nodes) :], ids[: len(nodes)][~in_edges[: len(nodes)]]
    if match_count < GOOD_JOIN_FRACTION * edge_id_count:
        name, other_count = _find_best_id_column(nodes, id_column, set(ids[in_edges]))
        if 2 * (other_count - match_count) > edge_id_count - match_count:
            yield f"{summary}, and {other_count:,} are in {name}. Set {id_key}={name}. {bypass_hint}"
            return
    spellings = {_normalize_id(text): text for text in isolated}
    variants = [(text, spellings[key]) for text in unlisted if (key := _normalize_id(text)) in spellings]
    is_misspelled = 2 * len(variants) >= min(len(unlisted), len(isolated))
    if is_misspelled or match_count < MIN_JOIN_FRACTION * min(edge_id_count, len(nodes)):
        in_edge_table, in_node_table = variants[0] if variants else (unlisted[0], isolated[0])
        yield (
            f"{summary}: the one has {in_edge_table!r} and the other {in_node_table!r}. "
            f"Ids are text, and must be spelled alike. {bypass_hint}"
        )


def _find_best_id_column(nodes: SourceTable, id_column: str, edge_ids: set[str]) -> tuple[str, int]:
    """Return the other column of distinct values that has the most of `edge_ids`, and their number."""
    sample = nodes.sample_rows(200)
    candidates = [
        name for name in nodes.names if name != id_column and _is_key([row[name] for row in sample])
    ]
    counts = {
        name: len(edge_ids.intersection(block.fetch_texts(name)))
        for block, name in nodes.iterate_columns(candidates)
    }
    return max(counts.items(), key=lambda item: item[1], default=("", 0))


def _is_key(cells: Sequence[str | None]) -> bool:
    return len(set(cells)) == len(cells) and not any(_DECIMAL_ID.fullmatch(cell or "") for cell in cells)


def _normalize_id(text: str) -> str:
    """Spreadsheets drop leading zeros, and exports differ in letter case."""
    return text.casefold().lstrip("'0")
