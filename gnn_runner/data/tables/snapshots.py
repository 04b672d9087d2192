"""Builds graphs from parsed tables: one, or with a time column one per period from earlier rows only."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.links import compute_random_features
from gnn_runner.data.tables.edge_aggregates import (
    ROW_CHUNK_SIZE,
    create_aggregator,
    get_flag_channels,
    get_numeric_features,
)
from gnn_runner.data.tables.features import concatenate_columns
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.node_inputs import NodeInputs, encode_node_inputs
from gnn_runner.data.tables.parsers import Mask, Numbers
from gnn_runner.data.tables.schema import Schema
from gnn_runner.data.tables.window_features import Indices, SnapshotWindow, WindowEncoder


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A graph, and the rows that are scored on it.

    Attributes:
        graph: Has `ends` and `row_attr` for each of `rows`, and no labels. `x` ends with the edge aggregates.
            With an observation window, it also has the rows' `neighbors` and `neighbor_offsets`.
        rows: Indices into the labelled table.
        nodes, edges: The table index of each of the graph's nodes and edges. `window` can repeat nodes.
        edge_values: The input of the `EdgeAggregator`.
        start_time: The earliest scoring time of `rows`. All of `edges` are earlier.
    """

    graph: Data
    rows: Tensor
    nodes: Tensor
    edges: Tensor
    edge_values: Tensor
    start_time: float = np.inf
    window: SnapshotWindow | None = None

    def count_reads(self, row_mask: Tensor) -> Tensor:
        """Count how often the head reads each node for the rows in `row_mask`."""
        graph = self.graph
        nodes = graph.ends[:, row_mask].flatten()
        if "neighbors" in graph:
            sizes = graph.neighbor_offsets[:, -1] - graph.neighbor_offsets[:, 0]
            nodes = torch.cat([nodes, graph.neighbors[row_mask.repeat_interleave(sizes)]])
        return nodes.bincount(minlength=len(graph.x))


class _Period(NamedTuple):
    """Hold a snapshot's rows, their earliest scoring time, and the number of edges before that time."""

    rows: Indices
    start_time: float
    history_length: int


class SnapshotBuilder:
    """Encodes `tables` as `schema` specifies. Edges are in time order, and nodes by first appearance."""

    def __init__(self, tables: GraphTables, schema: Schema) -> None:
        self._tables, self._schema = tables, schema
        self._has_edge_labels = schema.layout.labelled == "edges"
        self._edges = _argsort_times(tables.edge_time, tables.edge_index.shape[1])
        sorted_edge_index = tables.edge_index.take(self._edges, axis=1)
        self._nodes = self._order_nodes(self._edges, sorted_edge_index)
        self._node_ranks = _invert_permutation(self._nodes)
        self._edge_index = torch.from_numpy(self._node_ranks[sorted_edge_index])
        del sorted_edge_index
        self._periods = list(self._iterate_periods())
        self._feature_rows = self._shuffle_edges() if schema.shuffle_edge_features else self._edges
        self._edge_attr, self._edge_values = self._encode_edges(self._feature_rows)
        self._edge_type = None if tables.edge_type is None else tables.edge_type[self._edges]
        self._window_encoder = self._create_window_encoder()

    def fit_window(self, train_mask: Mask) -> Schema:
        """Return the schema with its `WindowEncoder` fitted on the nodes in `train_mask`."""
        assert self._window_encoder
        return self._window_encoder.fit(self._node_ranks[train_mask])

    def __iter__(self) -> Iterator[Snapshot]:
        """Yield the snapshots in time order, with edge aggregates in `x` that are not yet standardized."""
        return self.iterate_snapshots(self._tables.scored_mask)

    def iterate_snapshots(self, required_rows: Mask) -> Iterator[Snapshot]:
        """Yield those snapshots of `__iter__` that score any of the mask `required_rows`."""
        tables, schema, edge_index = self._tables, self._schema, self._edge_index
        node_inputs = encode_node_inputs(tables, schema).select_nodes(self._nodes)
        input_width = node_inputs.width
        random_features = compute_random_features(
            tables.qualified_ids[self._nodes], schema.random_feature_count
        )
        aggregator, aggregated_count, node_count = create_aggregator(schema, len(self._nodes)), 0, 0
        for rows, start_time, history_length in self._periods:
            graph = self._encode_rows(rows, history_length, node_inputs)
            new_edges = edge_index[:, aggregated_count:history_length]
            node_count = max(node_count, _count_nodes(graph.ends), _count_nodes(new_edges))
            if schema.summaries:
                aggregator.add(new_edges, self._edge_values[aggregated_count:history_length])
            aggregated_count = history_length
            if not required_rows[rows].any():
                continue
            window = self._add_window(graph, rows, start_time, node_count)
            node_count = window.node_count if window else node_count
            nodes = self._nodes[:node_count]
            is_visible = nodes < tables.listed_node_count
            if tables.node_time is not None:
                is_visible &= tables.node_time[nodes] < start_time
            aggregate_start = input_width + schema.random_feature_count
            x = torch.empty(node_count, aggregate_start + aggregator.width * schema.summaries)
            x[:, :input_width] = node_inputs.mask_features(torch.from_numpy(is_visible))
            x[:, input_width:aggregate_start] = random_features[:node_count]
            if schema.summaries:
                for start_row in range(0, node_count, ROW_CHUNK_SIZE):
                    chunk = slice(start_row, min(node_count, start_row + ROW_CHUNK_SIZE))
                    x[chunk, aggregate_start:] = aggregator.compute_aggregates(chunk)
            if window and len(copied_nodes := window.copied_nodes):
                x, nodes = torch.cat([x, x[copied_nodes]]), np.concatenate([nodes, nodes[copied_nodes]])
                x[node_count:, :input_width] = node_inputs.x[copied_nodes]
            graph.x, graph.edge_index = x, edge_index[:, :history_length]
            graph.edge_attr = self._edge_attr[:history_length] if schema.channel_names else None
            if tables.node_type is not None:
                graph.node_type = torch.from_numpy(tables.node_type[nodes])
            if self._edge_type is not None:
                graph.edge_type = torch.from_numpy(self._edge_type)[:history_length]
            indices = map(torch.from_numpy, (rows, nodes, self._edges[:history_length]))
            row_indices, node_indices, edge_indices = indices
            edge_values = self._edge_values[:history_length]
            yield Snapshot(graph, row_indices, node_indices, edge_indices, edge_values, start_time, window)

    def _create_window_encoder(self) -> WindowEncoder | None:
        node_time, edge_time = self._tables.node_time, self._tables.edge_time
        if self._schema.observation_window is None or node_time is None or edge_time is None:
            return None
        edges = self._edge_index.numpy(), edge_time[self._edges], self._edge_type, self._edge_values
        return WindowEncoder(self._schema, node_time[self._nodes], *edges)

    def _add_window(
        self, graph: Data, rows: Indices, start_time: float, node_count: int
    ) -> SnapshotWindow | None:
        """Add to `graph`, which has at least `node_count` nodes, what `rows` see at their scoring times."""
        if not self._window_encoder or self._tables.node_time is None:
            return None
        row_nodes = self._node_ranks[rows]
        inputs = self._window_encoder.encode(row_nodes)
        candidates = np.unique(inputs.neighbors[inputs.is_dated_earlier & bool(self._schema.node_features)])
        times = self._tables.node_time[self._nodes[candidates]]
        copied_nodes = candidates[(times >= start_time) & np.isfinite(times)]
        node_count = max(node_count, 1 + int(inputs.neighbors.max(initial=-1)))
        columns = slice(graph.row_attr.shape[1], graph.row_attr.shape[1] + inputs.features.shape[1])
        window = SnapshotWindow(
            self._window_encoder, row_nodes, self._edges, copied_nodes, node_count, columns
        )
        graph.row_attr = torch.cat([graph.row_attr, inputs.features], 1)
        if self._schema.window_groups:
            graph.neighbors, graph.neighbor_offsets = window.locate_neighbors(inputs), inputs.offsets
        return window

    def _iterate_periods(self) -> Iterator[_Period]:
        """Yield the periods in time order.

        A period has a fixed row count, rather than a fraction of all rows, so later rows cannot move it.
        """
        tables, edges = self._tables, self._edges
        row_time = tables.edge_time if self._has_edge_labels else tables.node_time
        rows = np.flatnonzero(tables.scored_mask)
        if row_time is None or tables.edge_time is None:
            yield _Period(rows, np.inf, len(edges))
            return
        rows = (
            edges[tables.scored_mask[edges]]
            if self._has_edge_labels
            else rows[row_time[rows].argsort(kind="stable")]
        )
        times, edge_times, start_index = row_time[rows], tables.edge_time[edges], 0
        boundaries = times.searchsorted([*self._schema.cuts, np.inf])
        while start_index < len(rows):
            last_index = min(start_index + self._schema.period, len(rows)) - 1
            stop_index = int(
                min([times.searchsorted(times[last_index], "right"), *boundaries[boundaries > start_index]])
            )
            start_time = float(times[start_index] + (self._schema.observation_window or 0))
            yield _Period(rows[start_index:stop_index], start_time, int(edge_times.searchsorted(start_time)))
            start_index = stop_index

    def _shuffle_edges(self) -> Indices:
        """Return the source of each edge's features: an edge of its relation that is visible no later."""
        sources = np.arange(len(self._edges))
        for relation_index in range(len(self._schema.layout.relations)):
            positions = np.flatnonzero(self._tables.get_relation_mask(relation_index)[self._edges])
            if self._schema.observation_window is None:
                lengths = [period.history_length for period in self._periods]
                for chunk in np.split(positions, positions.searchsorted(lengths)):
                    sources[chunk] = np.random.RandomState(0).permutation(chunk)
            else:
                # Any edge can be the last that a row sees, so each draws from the edges up to itself.
                fractions = np.random.RandomState(0).random_sample(len(positions))
                sources[positions] = positions[(fractions * np.arange(1, len(positions) + 1)).astype(int)]
        return self._edges[sources]

    def _order_nodes(self, edges: NDArray[np.int64], edge_index: NDArray[np.int64]) -> NDArray[np.int64]:
        """Order nodes by first appearance, so that a snapshot has a prefix that no later row affects."""
        tables = self._tables
        if tables.edge_time is None:
            return np.arange(len(tables.ids))
        first_positions = np.full(len(tables.ids), edge_index.size)
        for side in (0, 1):
            np.minimum.at(first_positions, edge_index[side], np.arange(side, edge_index.size, 2))
        if self._has_edge_labels or tables.node_time is None:
            return first_positions.argsort(kind="stable")
        edge_time = np.append(tables.edge_time[edges], np.inf)[first_positions // 2]
        # A node that is known from the start appears with its first edge.
        node_time = np.where(np.isneginf(tables.node_time), np.inf, tables.node_time)
        is_listed_first = node_time < edge_time
        return np.lexsort(
            [
                np.where(is_listed_first, edge_index.size, first_positions),
                np.minimum(edge_time, node_time),
            ]
        )

    def _encode_edges(self, edges: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
        """Return `edge_attr` and the input of the aggregator."""
        schema = self._schema
        values = {name: column[edges] for name, column in self._tables.values["edges"].items()}
        channels = [feature.encode_channels(values[feature.name]) for feature in schema.edge_features]
        edge_attr = np.hstack([np.ones((len(edges), 1), np.float32), *channels])
        numeric_values = [
            f.rescale(values[f.name])[:, None].astype(np.float32) for f in get_numeric_features(schema)
        ]
        return torch.from_numpy(edge_attr), torch.from_numpy(
            np.hstack([*numeric_values, edge_attr[:, get_flag_channels(schema)]])
        )

    def _encode_rows(self, rows: Indices, history_length: int, node_inputs: NodeInputs) -> Data:
        """Return `ends`, and as `row_attr` the rows' own columns if the snapshot can hide them."""
        tables = self._tables
        if not self._has_edge_labels:
            ends = torch.from_numpy(self._node_ranks[rows[None]])
            if tables.node_time is None:
                return Data(ends=ends, row_attr=torch.empty(len(rows), 0))
            return Data(ends=ends, row_attr=node_inputs.get_row_features(ends[0]))
        # A view of the edges, unless other relations lie between the rows.
        start_index = history_length if tables.edge_time is not None else 0
        positions: slice | Indices = slice(start_index, start_index + len(rows))
        if not np.array_equal(self._edges[positions], rows):
            positions = self._edge_ranks[rows]
        values, feature_rows = tables.values["edges"], self._feature_rows[positions]
        inputs = [f.encode_inputs(values[f.name][feature_rows]) for f in self._schema.edge_features]
        row_attr = torch.from_numpy(concatenate_columns(inputs, len(rows)))
        return Data(ends=self._edge_index[:, positions], row_attr=row_attr)

    @cached_property
    def _edge_ranks(self) -> Indices:
        return _invert_permutation(self._edges)


def fit_window(tables: GraphTables, schema: Schema, train_mask: Mask) -> Schema:
    """Return `schema` with the state of its observation window, if it has one, fitted on `train_mask`."""
    if schema.observation_window is None:
        return schema
    return SnapshotBuilder(tables, schema).fit_window(train_mask)


def _invert_permutation(order: Indices) -> Indices:
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def _count_nodes(nodes: Tensor) -> int:
    return 1 + int(nodes.max()) if nodes.numel() else 0


def _argsort_times(times: Numbers | None, row_count: int) -> NDArray[np.int64]:
    return np.arange(row_count) if times is None else times.argsort(kind="stable")
