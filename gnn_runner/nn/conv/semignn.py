"""SemiGNN's hierarchical attention layer."""

from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.nn.conv.relational import RelationalLayer, get_relation_graphs
from gnn_runner.nn.layer import apply_edge_mask
from gnn_runner.nn.projection import Features, create_glorot_parameter, project_features
from gnn_runner.ops import CsrGraph


@final
class SemiGNNLayer(RelationalLayer):
    """Attend over the neighbors in each relation, and then over the relations (Wang et al., 2019).

    Each relation v is one view. For node u and its senders i in that view:

        E = x W                    α_ui = softmax_i(E_i·q_v)      h_uv = MLP_v(Σ_i α_ui E_i)
        β_uv = softmax_v(h_uv·φ_v)                                a_u = Linear(β_u1 h_u1 ‖ … ‖ β_uM h_uM)

    β is 0 for a view in which u has no sender. The attention weight of an edge is α β. E, h and a are
    `out_channels` wide. It takes PyG's `edge_type` after `edge_index`, and adds no self-loops.

    Args:
        view_layers: The depth of each MLP, which has a ReLU after every layer.
        dropout: The rate on the input.
    """

    has_attention = supports_edge_mask = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int,
        *,
        view_layers: int = 2,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(num_relations)
        width, self.output_width, self.dropout = out_channels, out_channels, dropout
        self.weight = create_glorot_parameter(in_channels, width, fan_in=in_channels, fan_out=width)
        self.node_att = create_glorot_parameter(width, num_relations, fan_in=width, fan_out=1)
        shape = view_layers, num_relations, width
        self.view_weight = create_glorot_parameter(width, *shape, fan_in=width, fan_out=width)
        self.view_bias = nn.Parameter(torch.zeros(shape))
        self.view_att = create_glorot_parameter(num_relations, width, fan_in=width, fan_out=1)
        # β sums to 1, so the concatenation has the scale of a single view.
        self.output_weight = create_glorot_parameter(
            num_relations * width, width, fan_in=width, fan_out=width
        )
        self.bias = nn.Parameter(torch.zeros(width))

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return self._attend_hierarchically(x, hops[0])[0]

    def attend(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor]:
        out, alpha, beta = self._attend_hierarchically(x, graph)
        pairs = get_relation_graphs(graph, self.relations).pairs_to_pairs.receivers
        return out, alpha * beta.reshape(-1, 1).index_select(0, pairs)

    def compute_attention(self, x: Features, graph: CsrGraph) -> Tensor:
        return self.attend(x, graph)[1]

    def _attend_hierarchically(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor, Tensor]:
        """Return a, α as `[num_edges, 1]`, and β as `[num_receivers, num_relations]`."""
        pair_graph, _, to_pairs = get_relation_graphs(graph, self.relations)
        embeddings = project_features(x, self.weight, self.dropout * self.training)
        # GAT's score with a receiver term of 0 and a slope of 1 is the sender's score.
        sender_scores = ops.matmul(embeddings, self.node_att).reshape(-1, 1)
        scores = torch.stack([torch.zeros_like(sender_scores), sender_scores], 1)
        alpha = ops.edge_softmax(pair_graph, scores, 1.0)
        sums = ops.spmm(to_pairs, apply_edge_mask(graph, alpha), embeddings)
        # The views are the batch dimension.
        views = sums.unflatten(0, (graph.num_receivers, self.relations)).transpose(0, 1)
        for weight, bias in zip(self.view_weight.permute(1, 2, 0, 3), self.view_bias, strict=True):
            views = torch.baddbmm(bias.unsqueeze(1), views, weight).relu()
        logits = torch.bmm(views, self.view_att.unsqueeze(2)).squeeze(2)
        has_senders = to_pairs.degrees.view(-1, self.relations).T > 0
        beta = logits.where(has_senders, torch.finfo(logits.dtype).min).softmax(0) * has_senders
        weighted = (views * beta.unsqueeze(2)).transpose(0, 1).flatten(1)
        return ops.matmul(weighted, self.output_weight) + self.bias, alpha, beta.T
