"""The graphs of link prediction on an edge table. Any other relations only carry messages."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch_geometric.data import Data

from gnn_runner.data.links import attach_pairs
from gnn_runner.data.negative_sampling import Pairs, find_first_occurrences
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.preprocessor import Preprocessor
from gnn_runner.data.tables.schema_inference import TableAnalysis
from gnn_runner.errors import InputError


def build_link_graphs(analysis: TableAnalysis, seed: int) -> tuple[Preprocessor, list[Data]]:
    """Fit the preprocessor, and build the graph of the training rows, or with a time one for each period."""
    tables, split, generator = analysis.tables, analysis.split, np.random.RandomState(seed)
    if tables.edge_time is not None:
        preprocessor = Preprocessor.fit(analysis)
        if graphs := list(_build_snapshots(preprocessor, analysis, generator)):
            return preprocessor, graphs
        raise InputError(
            "With dataset.time, the links to predict are new pairs of nodes that both have earlier links, "
            "and there are none. Remove dataset.time for a random split."
        )
    is_visible = split.set_indices <= 0
    visible_split = replace(split, set_indices=split.set_indices[is_visible])
    visible_tables = tables.select_edges(is_visible)
    preprocessor = Preprocessor.fit(replace(analysis, tables=visible_tables, split=visible_split))
    (snapshot,) = preprocessor.transform(visible_tables, np.ones(is_visible.sum(), bool))
    graph, is_link = _extract_message_graph(snapshot.graph, len(tables.ids)), tables.scored_mask
    links, directed = tables.edge_index[:, is_link], analysis.schema.directed
    type_masks = _get_type_masks(tables, snapshot.nodes.numpy())
    attach_pairs(graph, links, split.set_indices[is_link], directed, generator, type_masks=type_masks)
    return preprocessor, [graph]


def _extract_message_graph(source: Data, node_count: int) -> Data:
    """Return the encoder's inputs in a snapshot's graph, for its first `node_count` nodes."""
    node_fields = {name: source[name][:node_count] for name in ("x", "node_type") if name in source}
    edge_fields = {name: source[name] for name in ("edge_index", "edge_attr", "edge_type") if name in source}
    return Data(**node_fields, **edge_fields)


def _get_type_masks(tables: GraphTables, nodes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return `[2, node_count]`: which of `nodes` have the source type and the target type of the links."""
    relation = tables.roles.relations[0]
    return np.stack(
        [tables.get_type_mask(name)[nodes] for name in (relation.source_type, relation.target_type)]
    )


def _build_snapshots(
    preprocessor: Preprocessor, analysis: TableAnalysis, generator: np.random.RandomState
) -> Iterator[Data]:
    """Yield each period's graph of earlier rows, with the period's new links between that graph's nodes.

    A node without earlier links is omitted, because it would be a candidate only if it had a link to predict.
    """
    set_indices, directed = analysis.split.set_indices, analysis.schema.directed
    snapshots = list(preprocessor.transform(analysis.tables, set_indices >= 0))
    # Nodes and links are in time order, so each snapshot has a prefix of both.
    links: Pairs = np.hstack([snapshot.graph.ends.numpy() for snapshot in snapshots])
    is_new_link = np.zeros(links.shape[1], bool)
    is_new_link[find_first_occurrences(links)] = True
    is_new_link &= links[0] != links[1]
    stop_index, has_links = 0, np.zeros(len(analysis.tables.ids), bool)
    for snapshot in snapshots:
        start_index, stop_index = stop_index, stop_index + len(snapshot.rows)
        period_links = links[:, start_index:stop_index]
        is_target = is_new_link[start_index:stop_index] & has_links[period_links].all(0)
        if is_target.any():
            node_count = int(snapshot.graph.edge_index.max()) + 1
            graph = _extract_message_graph(snapshot.graph, node_count)
            link_sets = np.where(is_target, set_indices[snapshot.rows.numpy()], -1)
            earlier_links, later_links = np.hsplit(links, [start_index])
            type_masks = _get_type_masks(analysis.tables, snapshot.nodes[:node_count].numpy())
            type_masks &= has_links[:node_count]
            attach_pairs(
                graph, period_links, link_sets, directed, generator, earlier_links, later_links, type_masks
            )
            yield graph
        has_links[period_links] = True
