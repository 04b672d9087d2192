"""The GATv2 layer."""

from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn.conv.base import ConvLayer, InChannels
from gnn_runner.nn.layer import NEGATIVE_SLOPE, apply_edge_mask, select_receivers
from gnn_runner.nn.projection import Features, create_glorot_parameter, project_features
from gnn_runner.ops import CsrGraph


@final
class GATv2Layer(ConvLayer):
    """Apply dynamic graph attention (Brody et al., 2022), as PyG's `GATv2Conv` does.

    Per head, over the senders j of node i, and i itself:

        r = W_r h + b_r      s = W_s h + b_s
        α_ij = softmax_j(a·LeakyReLU(r_i + s_j + W_e e_ij))      h'_i = Σ_j α_ij s_j + b

    The output is `[num_nodes, heads × out_channels]`, or `[num_nodes, out_channels]` when heads are averaged.
    A self-loop is added only to nodes that have none, with the mean features of the node's incoming edges.

    Args:
        in_channels: One width, or those of the source and destination nodes of bipartite input.
        concat: Concatenate the heads; otherwise average them.
        dropout: The rate on the input, with one mask for all heads.
        attention_dropout: The rate on α, after the softmax. This is PyG's `dropout`.
        share_weights: Use W_s and b_s for the receivers too.
        skip: Add a linear map of the node's own input to each head.
        edge_dim: The number of edge features e.
        add_self_loops: If False, a node attends only to its senders.
    """

    has_attention = supports_bipartite = supports_edge_mask = True

    def __init__(
        self,
        in_channels: InChannels,
        out_channels: int,
        heads: int = 1,
        *,
        concat: bool = True,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        negative_slope: float = NEGATIVE_SLOPE,
        share_weights: bool = False,
        skip: bool = False,
        edge_dim: int | None = None,
        add_self_loops: bool = True,
    ) -> None:
        super().__init__()
        if share_weights and not isinstance(in_channels, int):
            raise InputError(f"share_weights=True requires one width as in_channels, not {in_channels}.")
        input_width, row_size = self.register_in_channels(in_channels), heads * out_channels
        self.heads, self.out_channels, self.concat = heads, out_channels, concat
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.negative_slope, self.share_weights = negative_slope, share_weights
        self.edge_dim, self.add_self_loops = edge_dim, add_self_loops
        self.output_width = row_size if concat else out_channels

        def create_weight(width: int, *shape: int) -> nn.Parameter:
            return create_glorot_parameter(width, *shape, fan_in=width, fan_out=row_size)

        # The columns of W_r precede those of W_s, so that one product and one dropout mask serve both.
        column_count = row_size if share_weights else 2 * row_size
        self.weight = create_weight(input_width, column_count)
        self.projection_bias = nn.Parameter(torch.zeros(column_count))
        self.att = create_glorot_parameter(heads, out_channels, fan_in=out_channels, fan_out=heads)
        self.edge_projection = create_weight(edge_dim, heads, out_channels) if edge_dim else None
        self.skip_weight = create_weight(input_width, row_size) if skip else None
        self.bias = nn.Parameter(torch.zeros(self.output_width))

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        (graph,) = hops
        return self.attend(x, graph)[0]

    def attend(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor]:
        receiver_values, sender_values = self._project_input(x)
        alpha = self._compute_alpha(graph, receiver_values, sender_values)
        out = ops.spmm(
            graph, apply_edge_mask(graph, alpha), sender_values, self.attention_dropout * self.training
        )
        if self.skip_weight is not None:
            out = out + select_receivers(graph, project_features(x, self.skip_weight)).view_as(out)
        return (out.flatten(1) if self.concat or self.heads == 1 else out.mean(1)) + self.bias, alpha

    def compute_attention(self, x: Features, graph: CsrGraph) -> Tensor:
        return self._compute_alpha(graph, *self._project_input(x))

    def _project_input(self, x: Features) -> tuple[Tensor, Tensor]:
        """Return r and s for all nodes, each `[num_nodes, heads, out_channels]`."""
        z = project_features(x, self.weight, self.dropout * self.training) + self.projection_bias
        z = z.unflatten(1, (-1, self.out_channels))
        if self.share_weights:
            return z, z
        receiver_values, sender_values = z.chunk(2, dim=1)
        # Otherwise each kernel launch would make its own contiguous copy.
        return receiver_values.contiguous(), sender_values.contiguous()

    def _compute_alpha(self, graph: CsrGraph, receiver_values: Tensor, sender_values: Tensor) -> Tensor:
        logits = ops.pair_scores(
            graph,
            select_receivers(graph, receiver_values),
            sender_values,
            self.att,
            negative_slope=self.negative_slope,
            edge_features=graph.get_edge_attr(self.att.dtype) if self.edge_dim else None,
            edge_projection=self.edge_projection,
        )
        return ops.segment_softmax(graph, logits)
