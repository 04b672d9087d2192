"""The base class of convolutions, which implements the calling conventions of PyG's layers."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnn_runner.errors import InputError
from gnn_runner.nn.conv.pyg_interface import FusedMessagePassing
from gnn_runner.nn.layer import Edges, Layer
from gnn_runner.nn.projection import Features, count_nodes
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.graph import NodeCount

# One width for all nodes, or the widths of the source and destination nodes.
InChannels = int | tuple[int, int]
BipartiteFeatures = tuple[Tensor, Tensor | None]


class ConvLayer(Layer, FusedMessagePassing):
    """Extend `Layer` with bipartite input, edge features, attention weights and explainers' edge masks.

    A subclass implements `compute`, sets the attributes below, and may override `normalize_graph`.
    Bipartite input reaches `compute` as one matrix with the destination nodes first, like a subgraph block.

    Attributes:
        add_self_loops: `prepare` adds a self-loop to each node that has none.
        has_attention: The layer implements `attend`.
        supports_bipartite: `compute` reads the receivers' own rows with `select_receivers`, and the
            normalization does not use the senders' degrees.
        supports_edge_mask: `compute` scales every message with `aggregate_neighbors` or `apply_edge_mask`.
    """

    add_self_loops = False
    has_attention = False
    supports_bipartite = False
    supports_edge_mask = False
    _bipartite_channels: tuple[int, int] | None = None

    def register_in_channels(self, in_channels: InChannels) -> int:
        """Record `in_channels`, and return the number of columns of the `x` that `compute` receives.

        With a pair, source and destination nodes have separate columns, and therefore separate weights.
        """
        if isinstance(in_channels, int):
            return in_channels
        source_channels, destination_channels = in_channels
        self._bipartite_channels = source_channels, destination_channels
        return sum(in_channels) if min(in_channels) >= 0 else -1

    def prepare(self, edge_index: Tensor, num_nodes: NodeCount, edge_attr: Tensor | None = None) -> CsrGraph:
        """Convert `edge_index` to a `CsrGraph` with this layer's self-loops and normalization.

        Args:
            num_nodes: For bipartite input, the numbers of source and destination nodes.
            edge_attr: `[num_edges, edge_dim]`, if the layer has an `edge_dim`.
        """
        self.validate_edge_attr(edge_attr)
        if not isinstance(num_nodes, int):
            if not self.supports_bipartite:
                self.reject_bipartite_input()
        elif self._bipartite_channels:
            num_nodes = num_nodes, num_nodes
        return self.normalize_graph(
            CsrGraph.from_edge_index(
                edge_index, num_nodes, self_loops=self.add_self_loops, edge_attr=edge_attr
            )
        )

    def normalize_graph(self, graph: CsrGraph) -> CsrGraph:
        """Return `graph` with this layer's fixed edge weights, if it has any."""
        return graph

    def attend(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor]:
        """Return the output, and α before dropout as `[num_edges, heads]` in the edge order of `graph`."""
        raise InputError(f"{type(self).__name__} has no attention. Omit return_attention_weights.")

    def forward(
        self,
        x: Features | BipartiteFeatures,
        edge_index: Edges,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Compute `[num_destination_nodes, output_width]`.

        Args:
            x: `[num_nodes, in_channels]`, or the features of the source and destination nodes.
            size: The numbers of source and destination nodes. Required only if the latter have no features.
            return_attention_weights: Return `(output, (edge_index, α))`. The edges are those of the input,
                followed by the added self-loops.
        """
        node_counts = None
        if (
            isinstance(x, (tuple, list))
            or self._bipartite_channels
            or (size and size != (count_nodes(x),) * 2)
        ):
            x, node_counts = self._stack_bipartite_features(x, size)
        elif isinstance(x, Tensor) and x.layout != torch.strided:
            x = CsrGraph.from_matrix(x)
        if node_counts and isinstance(edge_index, Tensor):
            edge_index, edge_attr = self.prepare(edge_index, node_counts, edge_attr), None
        hops = self.resolve_hops(x, edge_index, edge_attr)
        if self._explain:
            hops = [self._attach_edge_mask(graph) for graph in hops]
        if not return_attention_weights and not (self._message_forward_hooks and self.has_attention):
            return self.compute(x, hops)
        out, alpha = self.attend(x, hops[0])
        endpoints, alpha = _restore_edge_order(hops[0], alpha, node_counts[1] if node_counts else 0)
        self.call_message_hooks({"alpha": alpha})
        return (out, (endpoints, alpha)) if return_attention_weights else out

    def _stack_bipartite_features(
        self, x: Features | BipartiteFeatures, size: tuple[int, int] | None
    ) -> tuple[Tensor, tuple[int, int]]:
        """Return the destination rows followed by the source rows, and the two node counts."""
        if not self.supports_bipartite:
            self.reject_bipartite_input()
        source, destination = x if isinstance(x, (tuple, list)) else (x, x)
        if isinstance(source, CsrGraph) or isinstance(destination, CsrGraph):
            raise InputError("Bipartite x must consist of tensors, not of a CsrGraph.")
        source = source.to_dense()
        widths = self._bipartite_channels or (source.shape[1], source.shape[1])
        if destination is None:
            destination = source.new_zeros(size[1] if size else count_nodes(source), widths[1])
        destination, node_counts = destination.to_dense(), (source.shape[0], destination.shape[0])
        if size and tuple(size) != node_counts:
            raise InputError(f"size is {tuple(size)}, but x has {node_counts} source and destination nodes.")
        if (actual_widths := (source.shape[1], destination.shape[1])) != widths:
            raise InputError(
                f"x has {actual_widths} source and destination columns. "
                f"Create the layer with in_channels={actual_widths}."
            )
        if self._bipartite_channels:
            source = functional.pad(source, (0, widths[1]))
            destination = functional.pad(destination, (widths[0], 0))
        return torch.cat([destination, source]), node_counts

    def _attach_edge_mask(self, graph: CsrGraph) -> CsrGraph:
        """Return `graph` with the explainer's mask in its edge order. Added self-loops are not masked."""
        if not self.supports_edge_mask:
            self.reject_edge_mask()
        if graph.edge_ids is None:
            raise InputError("An edge mask requires edge_index or the result of prepare(), not a subgraph.")
        mask, columns = self.get_edge_mask(), torch.maximum(graph.edge_ids, ~graph.edge_ids)
        mask = functional.pad(mask, (0, 1), value=1.0).index_select(0, columns.clamp(max=len(mask)))
        return replace(graph, edge_mask=mask.unsqueeze(1))


def _restore_edge_order(graph: CsrGraph, alpha: Tensor, sender_offset: int) -> tuple[Tensor, Tensor]:
    """Return `edge_index` and `alpha` in the input's edge order, or a subgraph's own order."""
    endpoints = torch.stack([graph.senders - sender_offset, graph.receivers]).long()
    if graph.edge_ids is None:
        return endpoints, alpha
    # The negative ids of copied edges sort last.
    order = graph.edge_ids.long().remainder(2**32).argsort()
    return endpoints[:, order], alpha[order]
