"""The graph attention layer."""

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
class GATLayer(ConvLayer):
    """Apply graph attention (Veličković et al., 2018), with the details of the authors' code.

    Per head, over the senders j of node i, and i itself:

        z = W h      α_ij = softmax_j(LeakyReLU(a_r·z_i + b_r + a_s·z_j + b_s))      h'_i = Σ_j α_ij z_j + b

    The output is `[num_nodes, heads × out_channels]`, or `[num_nodes, out_channels]` when heads are averaged.
    A self-loop is added only to nodes that have none. Parallel edges are separate messages.

    Args:
        in_channels: A pair gives the source and destination nodes of bipartite input separate weights.
        concat: Concatenate the heads; otherwise average them.
        dropout: The rate on the input, with one mask per head, and on z in the messages only.
        attention_dropout: The rate on α, after the softmax.
        attention: If False, all incoming edges of a node have the same α (Const-GAT).
        skip: Add a linear map of the node's own input to each head.
        edge_dim: The number of edge features e. It adds `a_e·W_e e_ij` inside the LeakyReLU.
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
        attention: bool = True,
        skip: bool = False,
        edge_dim: int | None = None,
        add_self_loops: bool = True,
    ) -> None:
        super().__init__()
        if edge_dim and not attention:
            raise InputError(f"edge_dim={edge_dim} requires attention=True: edge features enter the scores.")
        input_width = self.register_in_channels(in_channels)
        self.edge_dim, self.add_self_loops = edge_dim, add_self_loops
        self.heads, self.out_channels, self.concat = heads, out_channels, concat
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.negative_slope = negative_slope
        self.output_width = heads * out_channels if concat else out_channels

        def create_head_weights(width: int) -> nn.Parameter:
            return create_glorot_parameter(width, heads * out_channels, fan_in=width, fan_out=out_channels)

        self.weight = create_head_weights(input_width)
        self.skip_weight = create_head_weights(input_width) if skip else None
        self.bias = nn.Parameter(torch.zeros(heads, out_channels))
        # Index 0 scores the receiver and index 1 the sender.
        self.att = (
            create_glorot_parameter(2, heads, out_channels, fan_in=out_channels, fan_out=1)
            if attention
            else None
        )
        self.att_bias = nn.Parameter(torch.zeros(2, heads)) if attention else None
        self.edge_projection = create_head_weights(edge_dim) if edge_dim else None
        self.att_edge = (
            create_glorot_parameter(heads, out_channels, fan_in=out_channels, fan_out=1) if edge_dim else None
        )

    def normalize_graph(self, graph: CsrGraph) -> CsrGraph:
        return graph.with_mean_weights() if self.att is None else graph

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        (graph,) = hops
        att, att_bias = self.att, self.att_bias
        if att is None or att_bias is None or self.edge_dim or graph.edge_mask is not None:
            return self.attend(x, graph)[0]
        z = self._project_input(x)
        scores = ops.head_scores(z, att, att_bias)
        return self._merge_heads(ops.attention(graph, scores, z, self.negative_slope, *self._rates), x, graph)

    def attend(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor]:
        z = self._project_input(x)
        alpha = self._compute_alpha(graph, z)
        sums = ops.spmm(graph, apply_edge_mask(graph, alpha), z, *self._rates)
        return self._merge_heads(sums, x, graph), alpha

    @property
    def _rates(self) -> tuple[float, float]:
        """The dropout rates on α and on z."""
        return self.attention_dropout * self.training, self.dropout * self.training

    def _merge_heads(self, sums: Tensor, x: Features, graph: CsrGraph) -> Tensor:
        out = sums + self.bias
        if self.skip_weight is not None:
            out += select_receivers(graph, project_features(x, self.skip_weight)).view_as(out)
        return out.flatten(1) if self.concat or self.heads == 1 else out.mean(1)

    def compute_attention(self, x: Features, graph: CsrGraph) -> Tensor:
        return self._compute_alpha(graph, self._project_input(x))

    def _project_input(self, x: Features) -> Tensor:
        z = project_features(x, self.weight, self.dropout * self.training, self.heads)
        return z.view(-1, self.heads, self.out_channels)

    def _compute_alpha(self, graph: CsrGraph, z: Tensor) -> Tensor:
        att, att_bias = self.att, self.att_bias
        if att is None or att_bias is None:
            return graph.get_weights(z.dtype).expand(-1, self.heads)
        scores = ops.head_scores(z, att, att_bias)
        if self.edge_projection is None or self.att_edge is None:
            return ops.edge_softmax(graph, scores, self.negative_slope)
        # Contracting W_e with a_e first avoids a tensor of shape [num_edges, heads, out_channels].
        edge_vectors = (self.edge_projection.view(-1, *self.att_edge.shape) * self.att_edge).sum(2)
        receiver_scores, sender_scores = scores.unsqueeze(3).unbind(1)
        logits = ops.pair_scores(
            graph,
            select_receivers(graph, receiver_scores),
            sender_scores,
            scores.new_ones(self.heads, 1),
            negative_slope=self.negative_slope,
            edge_features=graph.get_edge_attr(edge_vectors.dtype),
            edge_projection=edge_vectors.unsqueeze(2),
        )
        return ops.segment_softmax(graph, logits)
