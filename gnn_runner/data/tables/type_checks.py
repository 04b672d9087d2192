"""Detects ids of two node types in one namespace, and unusual values in entity columns."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.config import ENDPOINT_NAMES, TableDatasetConfig
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.ids import Ids, get_option_prefix
from gnn_runner.data.tables.leakage import create_row_meter
from gnn_runner.data.tables.names import ID_NAME
from gnn_runner.data.tables.parsers import Mask
from gnn_runner.formatting import format_count

# The words in one string may name the same nodes, and words in different strings do not.
_ENTITY_GROUPS = (
    "customer user client account member person cardholder patient student author reviewer player",
    "merchant store shop vendor business restaurant hotel terminal",
    "product item sku movie film book song track album game video course",
    "paper article post page document",
    *("device", "card", "ip", "address", "email", "phone", "tag", "drug compound", "disease", "gene protein"),
)
_GROUP_BY_WORD = {word: group for group in _ENTITY_GROUPS for word in group.split()}
# These words name a role in an edge, and not a type of node.
_ROLE_WORDS = {
    *(name for pair in ENDPOINT_NAMES for name in pair),
    *("parent", "child", "manager", "supervisor", "follower", "followee", "followed", "friend", "neighbor"),
    *("citing", "cited", "caller", "callee", "referrer", "winner", "loser", "start", "end", "orig", "dest"),
    *("counterparty", "beneficiary", "other", "left", "right"),
}
# Two counters of which one is this many times as long number different things.
MIN_COUNTER_RATIO, MIN_COUNTER_LENGTH = 1.5, 10
# A placeholder has this many rows, this fraction of all, and this multiple of the next values' mean.
MIN_HUB_DEGREE, MIN_HUB_FRACTION, MIN_HUB_RATIO, HUB_COMPARISON_COUNT = 20, 0.01, 5, 5
_ROUNDED_ID = re.compile(r"\d([.,]\d{1,9})?[eE]\+\d\d")


def are_different_entities(first_name: str, second_name: str) -> bool:
    """Return whether two column names, such as customer_id and merchantId, name different types of node."""
    first, second = (
        {_GROUP_BY_WORD[word] for word in _split_words(name) if word in _GROUP_BY_WORD}
        for name in (first_name, second_name)
    )
    return bool(first and second) and first.isdisjoint(second)


def find_id_collisions(config: TableDatasetConfig, tables: GraphTables) -> Iterator[str]:
    """Yield a message for each edge table without types whose two columns share ids only by accident."""
    for relation_index, table in enumerate(tables.roles.edge_tables):
        has_entity_names = are_different_entities(table.source, table.target)
        if config.edge_tables[table.name].source_type or not (
            has_entity_names or _are_unrelated_id_names(table.source, table.target)
        ):
            continue
        is_source, is_target = (
            np.bincount(nodes, minlength=len(tables.ids)) > 0
            for nodes in tables.edge_index[:, tables.get_relation_mask(relation_index)]
        )
        shared_ids, prefix = tables.ids[is_source & is_target], get_option_prefix(table.name)
        if len(shared_ids) and (
            has_entity_names or _are_separate_counters(tables.ids[is_source], tables.ids[is_target])
        ):
            source_type, target_type = (
                "_".join(word for word in _split_words(name) if word != "id")
                for name in (table.source, table.target)
            )
            yield (
                f"{tables.by_name[table.name].file}: the columns {table.source} and {table.target} seem to "
                f"hold different types of node, but share {format_count(len(shared_ids), 'id')}, such as "
                f"{shared_ids[0]!r}, which would be one node. Set {prefix}source_type={source_type} "
                f"{prefix}target_type={target_type}, or if equal ids are the same node, give both one type."
            )


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _are_unrelated_id_names(first_name: str, second_name: str) -> bool:
    first, second = (set(_split_words(name)) - {"id"} for name in (first_name, second_name))
    is_id = all(ID_NAME.search(name) for name in (first_name, second_name))
    return (
        is_id and bool(first and second) and first.isdisjoint(second) and not (first | second) & _ROLE_WORDS
    )


def _are_separate_counters(first_ids: Ids, second_ids: Ids) -> bool:
    """Return whether each of the two sets of ids nearly fills a range from 0, and their sizes differ."""
    shorter, longer = sorted((first_ids, second_ids), key=len)
    if len(shorter) < MIN_COUNTER_LENGTH or len(longer) < MIN_COUNTER_RATIO * len(shorter):
        return False
    return all(
        text.isdecimal() and len(text) < 19 and int(text) <= 1.1 * len(ids)
        for ids in (shorter, longer)
        for text in ids
    )


def describe_types(tables: GraphTables) -> Iterator[str]:
    """Yield notes on a typed graph: its node types, what is scored, and any unusual entity columns."""
    roles = tables.roles
    if tables.node_type is None:
        return
    node_counts = np.bincount(tables.node_type, minlength=len(roles.node_types))
    types = ", ".join(
        f"{name} ({count:,})" for name, count in zip(roles.node_types, node_counts, strict=True)
    )
    scored_name = roles.node_types[0] if roles.labelled == "nodes" else roles.relations[0].name
    scored_note = f" The scored {'type' if roles.labelled == 'nodes' else 'relation'} is {scored_name}."
    yield f"The node types are {types}.{scored_note * (not tables.scored_mask.all())}"
    for table in roles.node_tables:
        if not table.id:
            yield f"{tables.by_name[table.name].file} has no id column, so a row's id is its row number."
    for relation_index, relation in enumerate(roles.relations):
        if not relation.source:
            yield from _describe_entity_column(tables, relation_index)


def describe_entity_leakage(tables: GraphTables, y: NDArray, train_mask: Mask) -> Iterator[str]:
    """Yield a note for each entity column of the labelled table whose blank cells reveal the labels `y`."""
    meter = create_row_meter(y, np.flatnonzero(train_mask))
    for relation_index, relation in enumerate(tables.roles.relations):
        if relation.source or relation.table != tables.roles.labelled_table:
            continue
        is_filled = np.bincount(
            tables.edge_index[0, tables.get_relation_mask(relation_index)], minlength=len(y)
        )
        if not is_filled[train_mask].all() and (leakage := meter(is_filled.astype(float), True)).is_leak:
            yield (
                f"Whether the column {relation.target} is blank probably leaks the label: "
                f"{leakage.describe()}. If it is filled in later, remove it from dataset.entity_columns."
            )


def _describe_entity_column(tables: GraphTables, relation_index: int) -> Iterator[str]:
    """Yield a note if the column links no rows, or has a hub. Notes are stored, so none quotes a cell."""
    relation, edges = (
        tables.roles.relations[relation_index],
        tables.get_relation_mask(relation_index).nonzero()[0],
    )
    table, entities = tables.by_name[relation.table], tables.edge_index[1, edges]
    degrees = np.bincount(entities, minlength=1)
    largest, *others = np.sort(degrees[degrees > 0])[::-1][: 1 + HUB_COMPARISON_COUNT].tolist() or [0]
    subject = f"{table.file}, column {relation.target}"
    if rounded_nodes := [node for node in np.flatnonzero(degrees) if _ROUNDED_ID.fullmatch(tables.ids[node])]:
        _, row_index = tables.locate_edge(edges[np.isin(entities, rounded_nodes).argmax()])
        yield (
            f"{subject}: row {table.rows[row_index]} has a number in scientific notation. A "
            "spreadsheet rounds long ids like that, which makes different values equal. Export them as text."
        )
    if not largest:
        yield f"{subject}: all cells are blank or missing."
    elif np.bincount(tables.edge_index.ravel())[entities].max() == 1:
        yield f"{subject}: no two rows share a value."
    elif largest >= max(MIN_HUB_DEGREE, MIN_HUB_FRACTION * len(table), MIN_HUB_RATIO * np.mean(others or 0)):
        _, row_index = tables.locate_edge(edges[(entities == degrees.argmax()).argmax()])
        yield (
            f"{subject}: {largest:,} of {len(table):,} rows have the value of row {table.rows[row_index]}, "
            "which links them all. If it is a placeholder, make those cells blank, or list it in "
            "dataset.na_values."
        )
