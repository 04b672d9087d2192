"""The relational graph attention layer."""

from collections.abc import Sequence
from typing import Literal, final, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn.conv.relational import RelationalLayer, get_relation_graphs
from gnn_runner.nn.layer import NEGATIVE_SLOPE, apply_edge_mask
from gnn_runner.nn.projection import Features, create_glorot_parameter, project_features
from gnn_runner.ops import CsrGraph

Softmax = Literal["within", "across"]


@final
class RGATLayer(RelationalLayer):
    """Apply relational graph attention (Busbridge et al., 2019).

    Per head, over the edges j → i of each relation r:

        z = W_r h      e_ij = LeakyReLU(q_r·z_i + k_r·z_j)      h'_i = Σ_r Σ_j α_ij z_j + b

    It takes PyG's `edge_type` after `edge_index`, and adds no self-loops.

    Args:
        softmax: α is the softmax of e "within" each relation (WIRGAT), or "across" all of them (ARGAT).
        concat: Concatenate the heads; otherwise average them.
        dropout: The rate on the input.
        attention_dropout: The rate on α, after the softmax.
        edge_dim: The number of edge features. A linear map of them is added inside the LeakyReLU.
    """

    has_attention = supports_edge_mask = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int,
        heads: int = 1,
        *,
        softmax: Softmax = "within",
        concat: bool = True,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(num_relations)
        if softmax not in get_args(Softmax):
            raise InputError(f"softmax must be within or across, not {softmax!r}.")
        self.heads, self.softmax, self.concat = heads, softmax, concat
        self.samples_by_relation = softmax == "within"
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.output_width = heads * out_channels if concat else out_channels
        shape = num_relations, heads, out_channels
        self.weight = create_glorot_parameter(in_channels, *shape, fan_in=in_channels, fan_out=out_channels)
        # Index 0 is q, and index 1 is k.
        self.att = create_glorot_parameter(2, *shape, fan_in=out_channels, fan_out=1)
        self.bias = nn.Parameter(torch.zeros(heads, out_channels))
        self.edge_dim = edge_dim
        self.att_edge = (
            create_glorot_parameter(edge_dim, heads, fan_in=edge_dim, fan_out=1) if edge_dim else None
        )

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        (graph,) = hops
        if self.softmax == "across" or self.edge_dim or graph.edge_mask is not None:
            return self.attend(x, graph)[0]
        z, pair_graph = self._project_input(x), get_relation_graphs(graph, self.relations).pairs_to_pairs
        rate = self.attention_dropout * self.training
        sums = ops.attention(pair_graph, self._compute_scores(z), z, NEGATIVE_SLOPE, rate)
        return self._merge_heads(sums.view(graph.num_receivers, self.relations, *self.bias.shape).sum(1))

    def attend(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor]:
        z = self._project_input(x)
        alpha, rate = self._compute_alpha(graph, z), self.attention_dropout * self.training
        to_nodes = get_relation_graphs(graph, self.relations).pairs_to_nodes
        return self._merge_heads(ops.spmm(to_nodes, apply_edge_mask(graph, alpha), z, rate)), alpha

    def _merge_heads(self, sums: Tensor) -> Tensor:
        out = sums + self.bias
        return out.flatten(1) if self.concat else out.mean(1)

    def compute_attention(self, x: Features, graph: CsrGraph) -> Tensor:
        return self._compute_alpha(graph, self._project_input(x))

    def _project_input(self, x: Features) -> Tensor:
        """Return z as `[num_nodes × num_relations, heads, out_channels]`."""
        return project_features(x, self.weight.flatten(1), self.dropout * self.training).view(
            -1, *self.bias.shape
        )

    def _compute_scores(self, z: Tensor) -> Tensor:
        """Return each row's score as a receiver and as a sender, `[len(z), 2, heads]`."""
        # The primitive treats the relations as additional heads.
        vectors, zero_bias = self.att.flatten(1, 2), z.new_zeros(2, self.relations * self.heads)
        scores = ops.head_scores(z.view(-1, *vectors.shape[1:]), vectors, zero_bias)
        return scores.view(-1, 2, self.relations, self.heads).transpose(1, 2).reshape(-1, 2, self.heads)

    def _compute_alpha(self, graph: CsrGraph, z: Tensor) -> Tensor:
        pair_graph, to_nodes, _ = get_relation_graphs(graph, self.relations)
        scores = self._compute_scores(z)
        if self.softmax == "within" and self.att_edge is None:
            return ops.edge_softmax(pair_graph, scores, NEGATIVE_SLOPE)
        # A receiver's score differs by relation, so all of e is passed as the per-edge log prior.
        receiver_scores, sender_scores = scores.unbind(1)
        sums = receiver_scores.index_select(0, pair_graph.receivers) + sender_scores.index_select(
            0, to_nodes.senders
        )
        if self.att_edge is not None:
            sums = sums + graph.get_edge_attr(sums.dtype) @ self.att_edge
        logits = functional.leaky_relu(sums, NEGATIVE_SLOPE)
        groups = pair_graph if self.softmax == "within" else to_nodes
        return ops.edge_softmax(groups, torch.zeros_like(scores), NEGATIVE_SLOPE, logits)
