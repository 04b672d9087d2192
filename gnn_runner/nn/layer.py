"""The base class of graph layers, the linear layer, and helpers for aggregation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn.projection import (
    Features,
    ResettableModule,
    count_nodes,
    create_glorot_parameter,
    project_features,
)
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.sampling import SamplingParameters, sample_neighbors

# The slope of the LeakyReLU on attention scores.
NEGATIVE_SLOPE = 0.2

Edges = Tensor | CsrGraph | Sequence[CsrGraph]


class Layer(ResettableModule, ABC):
    """Map node features to node features, with a receptive field of `hop_count` hops.

    `forward` accepts the graph in three forms: PyG's `edge_index`; the result of `prepare`, which avoids
    a conversion per call; or one subgraph block per hop, ordered from input to output. With blocks, only
    the receivers of the last block are computed. A layer that reads the graph subclasses `ConvLayer`.

    Attributes:
        output_width: The number of output columns, over all heads. `build_stack` requires it.
        edge_dim: The number of edge features that `compute` reads from the prepared graph, or None.
    """

    hop_count: int = 1
    output_width: int | None = None
    edge_dim: int | None = None

    def prepare(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> CsrGraph:
        """Convert `edge_index` to a `CsrGraph` with this layer's self-loops and normalization."""
        self.validate_edge_attr(edge_attr)
        return CsrGraph.from_edge_index(edge_index, num_nodes, edge_attr=edge_attr)

    def validate_edge_attr(self, edge_attr: Tensor | None) -> None:
        """Raise an `InputError` unless `edge_attr` has `edge_dim` columns, or both are None."""
        if edge_attr is None and not self.edge_dim:
            return
        name = type(self).__name__
        if not self.edge_dim:
            raise InputError(f"{name} does not read edge features: it has no edge_dim. Omit edge_attr.")
        if edge_attr is None or edge_attr.shape[1:].numel() != self.edge_dim:
            shape = None if edge_attr is None else list(edge_attr.shape)
            raise InputError(f"{name} requires edge_attr of shape [edges, {self.edge_dim}], not {shape}.")

    def sample_edges(self, graph: CsrGraph, receivers: Tensor, sampling: SamplingParameters) -> CsrGraph:
        """Sample the incoming edges of `receivers` in the prepared `graph`."""
        return sample_neighbors(graph, receivers, sampling)

    @abstractmethod
    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        """Compute the output from `hop_count` prepared graphs."""

    def compute_attention(self, x: Features, graph: CsrGraph) -> Tensor | None:
        """Return α as `[num_edges, heads]` in the edge order of `graph`, or None if the layer has none."""
        return None

    def forward(self, x: Features, edge_index: Edges, edge_attr: Tensor | None = None) -> Tensor:
        if isinstance(x, Tensor) and x.layout != torch.strided:
            x = CsrGraph.from_matrix(x)
        return self.compute(x, self.resolve_hops(x, edge_index, edge_attr))

    def resolve_hops(self, x: Features, edges: Edges, edge_attr: Tensor | None) -> Sequence[CsrGraph]:
        """Convert any form of the graph that `forward` accepts to one prepared graph per hop."""
        if isinstance(x, tuple):
            raise InputError(f"{type(self).__name__} does not support bipartite input.")
        if isinstance(edges, Proxy):
            raise InputError(
                f"{type(self).__name__} cannot be traced by torch.fx. Pass to_hetero a module of your own "
                "whose submodules are single layers."
            )
        if isinstance(edges, Tensor):
            edges = self.prepare_edges(edges, count_nodes(x), edge_attr)
        elif edge_attr is not None:
            raise InputError("Pass per-edge values to prepare(), not beside a prepared graph.")
        return [edges] * self.hop_count if isinstance(edges, CsrGraph) else edges

    def prepare_edges(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None) -> CsrGraph:
        """Call `prepare`, which in a subclass without an `edge_dim` may lack the parameter `edge_attr`."""
        if edge_attr is None:
            return self.prepare(edge_index, num_nodes)
        self.validate_edge_attr(edge_attr)
        return self.prepare(edge_index, num_nodes, edge_attr)


@final
class LinearLayer(Layer):
    """Compute `dropout(x) W + b`, from `[num_nodes, in_channels]` to `[num_nodes, out_channels]`."""

    hop_count = 0

    def __init__(self, in_channels: int, out_channels: int, *, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout, self.output_width = dropout, out_channels
        self.weight = create_glorot_parameter(
            in_channels, out_channels, fan_in=in_channels, fan_out=out_channels
        )
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return project_features(x, self.weight, self.dropout * self.training) + self.bias


def select_receivers(graph: CsrGraph, values: Tensor) -> Tensor:
    """Return the first `graph.num_receivers` rows of `values`."""
    # The backward pass of a full slice would copy the gradient.
    return values if graph.num_receivers == values.shape[0] else values[: graph.num_receivers]


def with_unit_weights(graph: CsrGraph) -> CsrGraph:
    """Return `graph` with the weight 1 on every edge."""
    return graph.with_weights(torch.ones(graph.num_edges, device=graph.senders.device))


def apply_edge_mask(graph: CsrGraph, edge_values: Tensor) -> Tensor:
    """Scale `edge_values`, `[num_edges, columns]`, by an explainer's edge mask if `graph` has one."""
    return edge_values if graph.edge_mask is None else edge_values * graph.edge_mask.to(edge_values.dtype)


def aggregate_neighbors(graph: CsrGraph, values: Tensor) -> Tensor:
    """Sum `[num_senders, width]` to `[num_receivers, width]` with the weights and edge mask of `graph`."""
    return ops.spmm(graph, apply_edge_mask(graph, graph.get_weights(values.dtype)), values)
