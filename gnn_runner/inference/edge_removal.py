"""Recomputes one prediction without some edges of the input."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.dataset import select_edge_fields
from gnn_runner.errors import InputError
from gnn_runner.inference.saved_runs import SavedRun
from gnn_runner.inference.source_graph import SourceGraph
from gnn_runner.nn import get_encoder, get_head
from gnn_runner.nn.heads.neighbors import select_neighbors
from gnn_runner.training.tree_features import Neighborhood
from gnn_runner.training.tree_model import TreeModel

UNREACHABLE_DISTANCE = 10**6


class ReceptiveField(NamedTuple):
    """Describe what a model reads for one target.

    Attributes:
        nodes: The nodes from which the hops are counted.
        hop_count: The model reads the features of the nodes up to this distance.
        uses_sender_degree: It also reads the degrees of the farthest nodes.
    """

    nodes: Tensor
    hop_count: int
    uses_sender_degree: bool


class EdgeScorer:
    """Compute the mean prediction of `runs` for one target without some edges of `source`.

    Attributes:
        edges: The edges in the receptive field, as indices into `source.edge_index`.
        row_inputs: The inputs of the head that depend on edges. Those edges need not be in `edges`.
        is_differentiable: Whether `compute_saliency` is supported.
    """

    def __init__(self, runs: list[SavedRun], source: SourceGraph, target_index: int) -> None:
        self._runs, self._source, self._target = runs, source, torch.tensor([target_index])
        (self._graph,), self.is_differentiable = source.dataset.graphs, not _is_tree_ensemble(runs[0])
        fields = [_find_receptive_field(run, source, self._target) for run in runs]
        hop_count = max(field.hop_count for field in fields)
        # A snapshot can have a copy of a node, which shares the aggregates of the original.
        is_required = torch.isin(source.nodes, source.nodes[fields[0].nodes])
        distances = compute_distances(self._graph.edge_index, is_required, hop_count)
        edge_distances = torch.minimum(*(distances[nodes] for nodes in self._graph.edge_index))
        # A node's aggregates depend on all its edges, and so can its degree normalization.
        message_distance = hop_count - (not fields[0].uses_sender_degree)
        max_distance = hop_count if source.has_aggregates else message_distance
        self._graph_edges = (edge_distances <= max_distance).nonzero()[:, 0]
        self._message_mask = edge_distances[self._graph_edges] <= message_distance
        self._endpoints = self._graph.edge_index[:, self._graph_edges]
        self.edges, self.row_inputs = source.edges[self._graph_edges], source.find_row_inputs(target_index)

    @torch.no_grad()
    def predict_without(self, edges: Tensor) -> Tensor:
        """Predict without `edges`, with all aggregates, normalizers and row inputs recomputed."""
        is_removed = torch.isin(self.edges, edges)
        x = self._recompute_aggregates(self._endpoints[:, is_removed].unique(), ~is_removed)
        graph = self._build_graph(x, self._message_mask & ~is_removed)
        for row_input in self.row_inputs:
            if torch.isin(row_input.edges, edges).any():
                graph.update(row_input.remove_edges(graph, edges))
        return self._predict_mean(graph)

    def compute_saliency(self, output_index: int) -> Tensor:
        """Estimate the importance of each of `edges` from one backward pass.

        The gradient of an edge's gate is exact, but it flows only through aggregates and edge features.
        Every network has a gradient for node features. A node's gradient × input is distributed over its
        edges, half uniformly and half in proportion to that of the opposite endpoints.
        """
        endpoints, mask = self._endpoints, self._message_mask
        gates = torch.ones(len(mask), requires_grad=True)
        x = self._recompute_aggregates(self._find_incident_nodes(), torch.ones_like(mask), gates)
        perturbation = torch.zeros_like(x, requires_grad=True)
        graph = self._build_graph(x + perturbation, mask)
        if graph.edge_attr is not None:
            graph.edge_attr = graph.edge_attr * gates[mask, None]
        elif get_encoder(self._runs[0].model).accepts_edge_weights:
            graph.edge_attr = gates[mask, None]
        gate_gradient, x_gradient = torch.autograd.grad(
            self._predict_mean(graph)[output_index], [gates, perturbation], materialize_grads=True
        )
        node_saliency = (x_gradient * graph.x.detach()).norm(dim=1).double()
        opposite = node_saliency[endpoints.flip(0)]
        neighbor_sums = torch.zeros_like(node_saliency).index_add_(0, endpoints.flatten(), opposite.flatten())
        degrees = endpoints.flatten().bincount(minlength=len(node_saliency))
        fractions = opposite / neighbor_sums[endpoints].clamp(min=1e-300) + 1 / degrees[endpoints]
        return gate_gradient.abs().nan_to_num() + (node_saliency[endpoints] * fractions / 2).sum(0).float()

    def _find_incident_nodes(self) -> Tensor:
        return self._endpoints.flatten().bincount().nonzero()[:, 0]

    def _recompute_aggregates(self, nodes: Tensor, keep_mask: Tensor, gates: Tensor | None = None) -> Tensor:
        """Return the node features, with the edge aggregates of `nodes` taken over the edges `keep_mask`."""
        source, x = self._source, self._graph.x
        if not (source.has_aggregates and len(nodes)):
            return x
        # All other nodes map to one extra index, whose aggregates are not read.
        local_indices = torch.full((source.node_count,), len(nodes))
        local_indices = local_indices.index_copy_(0, source.nodes[nodes], torch.arange(len(nodes)))[
            source.nodes
        ]
        endpoints = local_indices[self._endpoints]
        is_incident = keep_mask & (endpoints < len(nodes)).any(0)
        aggregates = source.compute_aggregates(
            len(nodes),
            endpoints[:, is_incident],
            self._graph_edges[is_incident],
            None if gates is None else gates[is_incident],
        )
        x, is_changed = x.clone(), local_indices < len(nodes)
        x[is_changed, -aggregates.shape[1] :] = aggregates[local_indices[is_changed]]
        return x

    def _build_graph(self, x: Tensor, keep_mask: Tensor) -> Data:
        edge_fields = select_edge_fields(self._graph, self._graph_edges[keep_mask])
        return Data(**self._graph.to_dict() | edge_fields | {"x": x})

    def _predict_mean(self, graph: Data) -> Tensor:
        dataset, is_differentiable = replace(self._source.dataset, graphs=(graph,)), self.is_differentiable
        outputs = [run.predict(dataset, self._target, differentiable=is_differentiable) for run in self._runs]
        return torch.cat(outputs).mean(0)


def compute_distances(edge_index: Tensor, is_origin: Tensor, max_distance: int) -> Tensor:
    """Return the undirected distances from `is_origin`, or `UNREACHABLE_DISTANCE` beyond `max_distance`."""
    distances, is_frontier = torch.where(is_origin, 0, UNREACHABLE_DISTANCE), is_origin
    for distance in range(1, max_distance + 1):
        is_neighbor = torch.zeros_like(is_origin)
        for nodes, neighbors in (edge_index, reversed(edge_index.unbind())):
            is_neighbor[neighbors[is_frontier[nodes]]] = True
        is_frontier = is_neighbor & (distances == UNREACHABLE_DISTANCE)
        if not is_frontier.any():
            break
        distances[is_frontier] = distance
    return distances


def _is_tree_ensemble(run: SavedRun) -> bool:
    return isinstance(run.saved_model, TreeModel)


def _find_receptive_field(run: SavedRun, source: SourceGraph, target: Tensor) -> ReceptiveField:
    model, (graph,) = run.saved_model, source.dataset.graphs
    if not isinstance(model, TreeModel):
        encoder, head = get_encoder(model), get_head(model, source.dataset.level)
        hop_count = UNREACHABLE_DISTANCE - 1 if encoder.hop_count is None else encoder.hop_count
        return ReceptiveField(head.find_required_nodes(graph, target), hop_count, encoder.uses_sender_degree)
    if source.pools_graphs:
        raise InputError(
            f"model={run.result.model} reads no edges of a dataset with a label for each graph, so explain "
            "requires a network, such as model=gin."
        )
    nodes = source.get_target_nodes(int(target))
    if "neighbors" in graph:
        nodes = torch.cat([nodes, select_neighbors(graph, target).senders])
    return ReceptiveField(nodes, max(map(_count_hops, model.features.endpoints)), False)


def _count_hops(neighborhoods: list[Neighborhood]) -> int:
    return max((1 + _count_hops(neighborhood.next_hops) for neighborhood in neighborhoods), default=0)
