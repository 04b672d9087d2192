"""The breadth and depth functions of GeniePath."""

from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor

from gnn_runner import ops
from gnn_runner.nn.block import select_first_rows
from gnn_runner.nn.conv.base import ConvLayer
from gnn_runner.nn.layer import apply_edge_mask, select_receivers
from gnn_runner.nn.projection import Features, ResettableModule, create_glorot_parameter, densify_features
from gnn_runner.ops import CsrGraph


@final
class GeniePathLayer(ConvLayer):
    """Apply the breadth function of GeniePath (Liu et al., 2019), without its final tanh.

    Over the senders j of node i, and i itself:

        α_ij = softmax_j(tanh(h_i W_s + h_j W_d) · v)      h'_i = (Σ_j α_ij h_j) W

    Args:
        dropout: The rate on h.
        attention_dropout: The rate on α, after the softmax.
    """

    add_self_loops = has_attention = supports_bipartite = supports_edge_mask = True

    def __init__(
        self, in_channels: int, out_channels: int, *, dropout: float = 0.0, attention_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.output_width, self.dropout, self.attention_dropout = out_channels, dropout, attention_dropout
        self.receiver_weight, self.sender_weight, self.weight = (
            create_glorot_parameter(in_channels, out_channels, fan_in=in_channels, fan_out=out_channels)
            for _ in range(3)
        )
        self.att = create_glorot_parameter(1, out_channels, fan_in=out_channels, fan_out=1)

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        (graph,) = hops
        return self.attend(x, graph)[0]

    def attend(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor]:
        values = ops.dropout(densify_features(x), self.dropout * self.training)
        alpha = self.compute_attention(values, graph)
        sums = ops.spmm(graph, apply_edge_mask(graph, alpha), values, self.attention_dropout * self.training)
        return ops.matmul(sums, self.weight), alpha

    def compute_attention(self, x: Features, graph: CsrGraph) -> Tensor:
        values = densify_features(x)
        logits = ops.pair_scores(
            graph,
            ops.matmul(select_receivers(graph, values), self.receiver_weight).unsqueeze(1),
            ops.matmul(values, self.sender_weight).unsqueeze(1),
            self.att,
            activation="tanh",
        )
        return ops.segment_softmax(graph, logits)


@final
class DepthGates(ResettableModule):
    """Apply the depth function of GeniePath, an LSTM cell without biases or recurrent weights.

        c' = σ(z W_f) ⊙ c + σ(z W_i) ⊙ tanh(z W_c)      h' = σ(z W_o) ⊙ tanh(c')

    The columns of `weight` are those of W_c, W_i, W_o and W_f.

    Args:
        is_first: c is 0, so there is no W_f.
    """

    def __init__(self, in_channels: int, out_channels: int, *, is_first: bool) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.weight = create_glorot_parameter(
            in_channels, (3 if is_first else 4) * out_channels, fan_in=in_channels, fan_out=out_channels
        )

    def forward(self, z: Tensor, cell: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return h' and c', each `[num_nodes, out_channels]`.

        Args:
            z: `[num_nodes, in_channels]`.
            cell: c, whose first rows are those of `z`. None if `is_first`.
        """
        logits = ops.matmul(z, self.weight).split(self.out_channels, dim=1)
        updated_cell = logits[1].sigmoid() * logits[0].tanh()
        if cell is not None:
            updated_cell = torch.addcmul(updated_cell, logits[3].sigmoid(), select_first_rows(cell, len(z)))
        return logits[2].sigmoid() * updated_cell.tanh(), updated_cell
