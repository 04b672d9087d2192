"""The layer of the graph isomorphism network, with and without edge features."""

import math
from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gnn_runner import ops
from gnn_runner.nn.arguments import Norm
from gnn_runner.nn.block import create_norm, normalize_and_activate
from gnn_runner.nn.conv.base import ConvLayer
from gnn_runner.nn.layer import (
    Layer,
    LinearLayer,
    aggregate_neighbors,
    apply_edge_mask,
    select_receivers,
    with_unit_weights,
)
from gnn_runner.nn.projection import Features, create_glorot_parameter, densify_features, project_features
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.activation import Activation

# Beyond this many values, the messages of a layer are computed in chunks, and again in the backward pass.
MAX_MESSAGE_VALUES = 2**22


@final
class Perceptron(Layer):
    """Compute `f(norm(dropout(x) W₁ + b₁)) W₂ + b₂`. `hidden_channels` defaults to `out_channels`."""

    hop_count = 0

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int | None = None,
        norm: Norm = "none",
        activation: Activation | None = "relu",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.output_width, self.dropout = out_channels, dropout
        width = hidden_channels or out_channels
        self.weight = create_glorot_parameter(in_channels, width, fan_in=in_channels, fan_out=width)
        # Batch normalization would subtract b₁ again.
        self.bias = None if norm == "batch" else nn.Parameter(torch.zeros(width))
        self.norm = create_norm(norm, width)
        self.activation = activation
        self.output_layer = LinearLayer(width, out_channels)

    def project_input(self, x: Features) -> Tensor:
        """Compute `dropout(x) W₁`."""
        return project_features(x, self.weight, self.dropout * self.training)

    def transform_projection(self, projected: Tensor) -> Tensor:
        """Compute the output from a product with W₁."""
        hidden = normalize_and_activate(projected, self.norm, self.activation, bias=self.bias)
        return self.output_layer.compute(hidden, ())

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return self.transform_projection(self.project_input(x))


@final
class GINLayer(ConvLayer):
    """Apply GIN (Xu et al., 2019), or with `edge_dim` GINE (Hu et al., 2020), over all senders j of node i.

        GIN:   h'_i = MLP((1 + ε) h_i + Σ_j h_j)
        GINE:  h'_i = MLP((1 + ε) h_i + Σ_j ReLU(h_j + e_ji W_e + b_e))

    Args:
        hidden_channels: The hidden width of the MLP. Defaults to `out_channels`.
        train_eps: Learn ε, starting from 0. Otherwise it is 0.
        norm, activation: Applied between the two linear layers of the MLP.
        dropout: The rate on h.
    """

    supports_bipartite = supports_edge_mask = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int | None = None,
        edge_dim: int | None = None,
        train_eps: bool = False,
        norm: Norm = "none",
        activation: Activation | None = "relu",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.output_width, self.edge_dim = out_channels, edge_dim
        self.mlp = Perceptron(
            in_channels,
            out_channels,
            hidden_channels=hidden_channels,
            norm=norm,
            activation=activation,
            dropout=dropout,
        )
        self.edge_layer = LinearLayer(edge_dim, in_channels) if edge_dim else None
        self.eps = nn.Parameter(torch.zeros(1)) if train_eps else None

    def initialize_parameter(self, name: str, parameter: Tensor) -> None:
        parameter.zero_()

    def normalize_graph(self, graph: CsrGraph) -> CsrGraph:
        return with_unit_weights(graph)

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        (graph,), mlp = hops, self.mlp
        if self.edge_layer is None:
            # The sum is linear, so W₁ can precede it, which keeps sparse features sparse.
            values = mlp.project_input(x)
            projected = self._add_root(graph, values, aggregate_neighbors(graph, values))
        else:
            values = ops.dropout(densify_features(x), mlp.dropout * self.training)
            projected = ops.matmul(
                self._add_root(graph, values, self._sum_in_chunks(graph, values)), mlp.weight
            )
        return mlp.transform_projection(projected)

    def _add_root(self, graph: CsrGraph, values: Tensor, sums: Tensor) -> Tensor:
        root = select_receivers(graph, values)
        return sums + root if self.eps is None else torch.addcmul(sums, root, 1 + self.eps)

    def _sum_in_chunks(self, graph: CsrGraph, values: Tensor) -> Tensor:
        """Return `_sum_messages`, without storing the messages of a large graph."""
        chunk_count = math.ceil(graph.num_edges * values.shape[1] / MAX_MESSAGE_VALUES)
        # A selection of receivers has no edge mask.
        if chunk_count <= 1 or graph.edge_mask is not None:
            return self._sum_messages(graph, values)
        chunks = torch.arange(graph.num_receivers, device=values.device).chunk(chunk_count)
        return torch.cat(
            [
                checkpoint(self._sum_messages, graph.select(chunk), values, use_reentrant=False)
                for chunk in chunks
            ]
        )

    def _sum_messages(self, graph: CsrGraph, values: Tensor) -> Tensor:
        """Compute Σ_j ReLU(h_j + e_ji W_e + b_e) for each receiver."""
        edge_layer, edge_count = self.edge_layer, graph.num_edges
        assert edge_layer is not None
        # Only int64 indices have a fast backward pass.
        senders = (values + edge_layer.bias).index_select(0, graph.senders.long())
        messages = senders.addmm_(graph.get_edge_attr(senders.dtype), edge_layer.weight).relu_()
        edges = torch.arange(edge_count, dtype=torch.int32, device=values.device)
        weights = apply_edge_mask(graph, graph.get_weights(messages.dtype))
        return ops.spmm(CsrGraph(graph.offsets, edges, edge_count), weights, messages)
