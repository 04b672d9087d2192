"""The inputs that a node has at its own scoring time, which reach the head and never message passing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.tables.edge_aggregates import create_aggregator
from gnn_runner.data.tables.features import MAX_Z_SCORE
from gnn_runner.data.tables.parsers import Numbers
from gnn_runner.data.tables.schema import Schema

Indices = NDArray[np.int64]


class IncidentEdges(NamedTuple):
    """The edges of some rows up to their scoring times, with one entry for each end that a row has.

    Attributes:
        rows: The row's index among the requested rows, in ascending order.
        edges: The edge's index in time order.
        sides: 0 if the row is the edge's source, and 1 if it is the target.
        neighbors: The node at the other end.
    """

    rows: Indices
    edges: Indices
    sides: Indices
    neighbors: Indices


class WindowInputs(NamedTuple):
    """The inputs of some rows.

    Attributes:
        features: `[rows, width]`: the edge aggregates, and three edge counts for each group.
        offsets: `[rows, groups + 1]`, the bounds of each group's entries in `neighbors`.
        is_dated_earlier: For each of `neighbors`, whether its time is not after the row's scoring time.
    """

    features: Tensor
    neighbors: Indices
    offsets: Tensor
    is_dated_earlier: NDArray[np.bool_]


class WindowEncoder:
    """Computes exact inputs at any node's scoring time, from one sorted list of the edges' ends.

    A group is a relation and a direction. `Schema.window_groups` lists those that the training rows have.

    Args:
        node_time: `[nodes]`, in the numbering of `edge_index`.
        edge_index, edge_time, edge_type, edge_values: The edges, in time order.
    """

    def __init__(
        self,
        schema: Schema,
        node_time: Numbers,
        edge_index: Indices,
        edge_time: Numbers,
        edge_type: Indices | None,
        edge_values: Tensor,
    ) -> None:
        assert schema.observation_window is not None
        self._schema, self._edge_index, self._edge_values = schema, edge_index, edge_values
        self._node_time, self._scoring_times = node_time, node_time + schema.observation_window
        self._edge_type = np.zeros(len(edge_time), np.int64) if edge_type is None else edge_type
        # An end's position is 2 × edge + side, and a node sees the positions below its limit.
        self._limits = 2 * edge_time.searchsorted(self._scoring_times, "right")
        self._stride = edge_index.size + 1
        self._keys = np.sort(edge_index.T.ravel() * self._stride + np.arange(edge_index.size))
        self._starts = self._keys.searchsorted(np.arange(len(node_time)) * self._stride)

    def fit(self, nodes: Indices) -> Schema:
        """Fit the groups and the statistics on the training rows `nodes`, and return the updated schema."""
        groups = np.unique(self._get_groups(self.find_edges(nodes))).tolist()
        self._schema = self._schema.model_copy(update={"window_groups": groups, "window_mean": []})
        if (features := self.encode(nodes).features.double()).numel():
            std, mean = torch.std_mean(features, 0, correction=0)
            statistics = {"window_mean": mean.tolist(), "window_deviation": std.where(std > 1e-4, 1).tolist()}
            self._schema = self._schema.model_copy(update=statistics)
        return self._schema

    def find_edges(self, nodes: Indices, observers: Indices | None = None) -> IncidentEdges:
        """Return the edges of `nodes` up to the scoring times of `observers`, which default to `nodes`."""
        counts = self._count_edges(nodes, nodes if observers is None else observers)
        rows = np.repeat(np.arange(len(nodes)), counts)
        positions = (self._starts[nodes] - counts.cumsum() + counts)[rows] + np.arange(len(rows))
        edges, sides = np.divmod(self._keys[positions] % self._stride, 2)
        return IncidentEdges(rows, edges, sides, self._edge_index[1 - sides, edges])

    def encode(self, nodes: Indices, removed_edges: Indices | None = None) -> WindowInputs:
        """Return the inputs of the rows `nodes`, without `removed_edges`, which all of them must see."""
        schema, incident = self._schema, self.find_edges(nodes)
        if removed_edges is not None:
            incident = _select_entries(incident, ~np.isin(incident.edges, removed_edges))
        group_count, groups = len(schema.window_groups), self._get_groups(incident)
        is_fitted = np.isin(groups, schema.window_groups)
        grouped = _select_entries(incident, is_fitted)
        row_groups = grouped.rows * group_count + np.searchsorted(schema.window_groups, groups[is_fitted])
        order = row_groups.argsort(kind="stable")
        row_groups, neighbors, observers = (
            row_groups[order],
            grouped.neighbors[order],
            nodes[grouped.rows[order]],
        )
        offsets = row_groups.searchsorted(
            np.arange(len(nodes))[:, None] * group_count + np.arange(group_count + 1)
        )
        features = torch.empty(len(nodes), 0)
        if schema.summaries:
            edge_counts = self._count_edges(neighbors, observers)
            if removed_edges is not None:
                ends = np.sort(self._edge_index[:, removed_edges], axis=None)
                edge_counts -= ends.searchsorted(neighbors, "right") - ends.searchsorted(neighbors)
            count_features = _summarize_counts(edge_counts, row_groups, np.diff(offsets))
            features = torch.cat([self._aggregate_edges(incident, len(nodes)), count_features], 1)
        if schema.window_mean:
            features = (features - torch.tensor(schema.window_mean)) / torch.tensor(schema.window_deviation)
            features.clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)
        is_dated_earlier = self._node_time[neighbors] <= self._scoring_times[observers]
        return WindowInputs(features, neighbors, torch.from_numpy(offsets), is_dated_earlier)

    def _count_edges(self, nodes: Indices, observers: Indices) -> Indices:
        """Count the edges that each of `nodes` has at the scoring time of its entry in `observers`."""
        return self._keys.searchsorted(nodes * self._stride + self._limits[observers]) - self._starts[nodes]

    def _get_groups(self, incident: IncidentEdges) -> Indices:
        return 2 * self._edge_type[incident.edges] + incident.sides * self._schema.directed

    def _aggregate_edges(self, incident: IncidentEdges, row_count: int) -> Tensor:
        # The opposite ends map to one extra node, whose aggregates are not read.
        aggregator = create_aggregator(self._schema, row_count + 1)
        edge_index = np.where(incident.sides == np.arange(2)[:, None], incident.rows, row_count)
        aggregator.add(torch.from_numpy(edge_index), self._edge_values[incident.edges])
        return aggregator.compute_aggregates(slice(0, row_count))


def _select_entries(incident: IncidentEdges, mask: NDArray[np.bool_]) -> IncidentEdges:
    return IncidentEdges(*(column[mask] for column in incident))


def _summarize_counts(edge_counts: Indices, row_groups: Indices, sizes: Indices) -> Tensor:
    """Return each group's size, and the mean and maximum of its neighbors' `edge_counts`, as logarithms.

    Args:
        row_groups: Each neighbor's index into the flattened `sizes`, `[rows, groups]`.
    """
    logarithms, maxima = np.log1p(edge_counts), np.zeros(sizes.size)
    np.maximum.at(maxima, row_groups, logarithms)
    means = np.bincount(row_groups, logarithms, sizes.size).reshape(sizes.shape) / sizes.clip(min=1)
    return torch.from_numpy(np.hstack([np.log1p(sizes), means, maxima.reshape(sizes.shape)])).float()


@dataclass(frozen=True, eq=False)
class SnapshotWindow:
    """The observation windows of the rows of one snapshot. A `row` is an index into `Snapshot.rows`.

    A snapshot hides the features of a node that is dated within its period. The rows whose scoring time is
    not before that date read an isolated copy of the node, which has them.

    Attributes:
        row_nodes: Each row's node.
        edges: The table index of every edge, in time order.
        copied_nodes: The nodes that have a copy, in ascending order. The copies start at `node_count`.
        columns: The columns of `row_attr` that hold `WindowInputs.features`.
    """

    encoder: WindowEncoder
    row_nodes: Indices
    edges: Indices
    copied_nodes: Indices
    node_count: int
    columns: slice

    def locate_neighbors(self, inputs: WindowInputs) -> Tensor:
        """Return the graph's node for each of `inputs.neighbors`."""
        neighbors = inputs.neighbors.copy()
        is_copy = inputs.is_dated_earlier & np.isin(neighbors, self.copied_nodes)
        neighbors[is_copy] = self.node_count + self.copied_nodes.searchsorted(neighbors[is_copy])
        return torch.from_numpy(neighbors)

    def find_edges(self, row: int) -> tuple[Tensor, Tensor]:
        """Return the table indices of the edges that `row` sees: its own, and its neighbors' other edges."""
        incident_edges, neighbor_edges = self._find_visible_edges(row)
        return torch.from_numpy(self.edges[incident_edges]), torch.from_numpy(self.edges[neighbor_edges])

    def remove_edges(self, graph: Data, row: int, edges: Tensor) -> dict[str, Tensor]:
        """Return the fields of `graph` that change if `row` does not see the table's `edges`."""
        visible_edges = np.concatenate(self._find_visible_edges(row))
        removed_edges = visible_edges[np.isin(self.edges[visible_edges], edges.numpy())]
        inputs = self.encoder.encode(self.row_nodes[[row]], removed_edges)
        fields = {"row_attr": graph.row_attr.clone()}
        fields["row_attr"][row, self.columns] = inputs.features[0]
        if "neighbors" in graph:
            fields["neighbors"] = torch.cat([graph.neighbors, self.locate_neighbors(inputs)])
            fields["neighbor_offsets"] = graph.neighbor_offsets.clone()
            fields["neighbor_offsets"][row] = inputs.offsets[0] + len(graph.neighbors)
        return fields

    def _find_visible_edges(self, row: int) -> tuple[Indices, Indices]:
        incident = self.encoder.find_edges(self.row_nodes[[row]])
        neighbors = np.unique(incident.neighbors)
        neighbor_edges = self.encoder.find_edges(neighbors, self.row_nodes[[row]]).edges
        return np.unique(incident.edges), np.setdiff1d(neighbor_edges, incident.edges)
