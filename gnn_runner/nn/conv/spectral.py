"""Layers that multiply by the symmetrically normalized adjacency matrix."""

from collections.abc import Sequence
from dataclasses import replace
from typing import final

import torch
from torch import Tensor, nn

from gnn_runner.errors import InputError
from gnn_runner.nn.conv.base import BipartiteFeatures, ConvLayer
from gnn_runner.nn.conv.neighbor_sum import add_neighbor_sum
from gnn_runner.nn.layer import Edges, aggregate_neighbors, select_receivers
from gnn_runner.nn.projection import Features, create_glorot_parameter, project_features
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.graph import NodeCount


def _normalize_symmetrically(graph: CsrGraph) -> CsrGraph:
    """Return `D^-½ A D^-½`, where D holds the weighted in-degrees. A sender of in-degree 0 has weight 0."""
    receivers = graph.receivers
    if graph.weights is None:
        scale = graph.degrees.rsqrt().nan_to_num_(posinf=0)
        return graph.with_weights(scale.index_select(0, receivers).mul_(scale.index_select(0, graph.senders)))
    weights = graph.get_weights(torch.promote_types(graph.weights.dtype, torch.float32))[:, 0]
    degrees = weights.new_zeros(graph.num_receivers).index_add(0, receivers, weights)
    if not (degrees >= 0).all():
        raise InputError(f"edge_weight must have a non-negative sum at each node, not {degrees.min():g}.")
    # Masking before rsqrt keeps the gradient finite at a degree of 0.
    scale = degrees.masked_fill(degrees == 0, torch.inf).rsqrt()
    return graph.with_weights(
        weights * scale.index_select(0, receivers) * scale.index_select(0, graph.senders)
    )


class SpectralLayer(ConvLayer):
    """Prepare `D^-½ A D^-½`. As in PyG, the argument after `edge_index` is `edge_weight`, `[num_edges]`."""

    add_self_loops = supports_edge_mask = True

    def prepare(
        self, edge_index: Tensor, num_nodes: NodeCount, edge_weight: Tensor | None = None
    ) -> CsrGraph:
        if not isinstance(num_nodes, int):
            self.reject_bipartite_input()
        return self.normalize_graph(
            CsrGraph.from_edge_index(
                edge_index, num_nodes, self_loops=self.add_self_loops, edge_weight=edge_weight
            )
        )

    def normalize_graph(self, graph: CsrGraph) -> CsrGraph:
        return _normalize_symmetrically(graph)

    def prepare_edges(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None) -> CsrGraph:
        return self.prepare(edge_index, num_nodes, edge_attr)

    def forward(  # type: ignore[override]
        self, x: Features | BipartiteFeatures, edge_index: Edges, edge_weight: Tensor | None = None
    ) -> Tensor:
        return super().forward(x, edge_index, edge_weight)


@final
class GCNLayer(SpectralLayer):
    """Compute `D^-½ A D^-½ dropout(X) W + b`, with self-loops in A (Kipf and Welling, 2017)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        dropout: float = 0.0,
        bias: bool = True,
        add_self_loops: bool = True,
    ) -> None:
        super().__init__()
        self.dropout, self.output_width, self.add_self_loops = dropout, out_channels, add_self_loops
        self.weight = create_glorot_parameter(
            in_channels, out_channels, fan_in=in_channels, fan_out=out_channels
        )
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        (graph,) = hops
        values = project_features(x, self.weight, self.dropout * self.training)
        if self.bias is None:
            return aggregate_neighbors(graph, values)
        return add_neighbor_sum(self.bias, graph, values)


@final
class ChebyshevLayer(SpectralLayer):
    """Compute `Σ_k T_k(L) dropout(X) W_k + b` for k from 0 to `order` (Defferrard et al., 2016).

    `L = -D^-½ A D^-½` is the normalized Laplacian rescaled for a largest eigenvalue of 2. Self-loops are
    removed from A.
    """

    add_self_loops = False

    def __init__(
        self, in_channels: int, out_channels: int, order: int = 2, *, dropout: float = 0.0, bias: bool = True
    ) -> None:
        super().__init__()
        self.hop_count, self.dropout, self.output_width = order, dropout, out_channels
        self.weight = create_glorot_parameter(
            in_channels, (order + 1) * out_channels, fan_in=in_channels, fan_out=out_channels
        )
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def normalize_graph(self, graph: CsrGraph) -> CsrGraph:
        is_kept = graph.senders != graph.receivers
        if not is_kept.all():
            edges = is_kept.nonzero()[:, 0]
            edge_ids = None if graph.edge_ids is None else graph.edge_ids[edges]
            offsets = torch.searchsorted(edges, graph.offsets.long(), out_int32=True)
            graph = replace(graph.gather_edges(offsets, edges), edge_ids=edge_ids)
        return super().normalize_graph(graph)

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        # Clenshaw's recurrence applies L to the narrow projected terms and not to the wide input.
        *lower_terms, out = project_features(x, self.weight, self.dropout * self.training).chunk(
            self.hop_count + 1, dim=1
        )
        previous = None
        for graph in hops:
            term = select_receivers(graph, lower_terms.pop())
            step = term.sub(aggregate_neighbors(graph, out), alpha=2 if lower_terms else 1)
            previous, out = out, step if previous is None else step - select_receivers(graph, previous)
        return out if self.bias is None else out + self.bias
