"""The aggregation of GEM, which weights each relation by a learned scalar."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, final, get_args

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn.conv.relational import RelationalLayer, get_relation_graphs
from gnn_runner.nn.layer import apply_edge_mask, with_unit_weights
from gnn_runner.nn.projection import Features, create_glorot_parameter, densify_features
from gnn_runner.ops import CsrGraph

Aggregator = Literal["sum", "mean"]


@final
class GEMLayer(RelationalLayer):
    """Compute `Σ_r softmax(a)_r A_r H V_r`, the neighbor term of GEM (Liu et al., 2018).

    It takes PyG's `edge_type` after `edge_index`, and adds no self-loops. The attention weight of an edge is
    its entry in `softmax(a)_r A_r`.

    Args:
        aggregator: A_r counts the edges of relation r for "sum". For "mean", its non-zero rows sum to 1.
        attention: If False, each relation has the weight `1 / num_relations`.
        dropout: The rate on H.
    """

    has_attention = supports_edge_mask = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int,
        *,
        aggregator: Aggregator = "sum",
        attention: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(num_relations)
        if aggregator not in get_args(Aggregator):
            raise InputError(f"aggregator must be sum or mean, not {aggregator!r}.")
        self.output_width, self.aggregator, self.dropout = out_channels, aggregator, dropout
        self.weight = create_glorot_parameter(
            num_relations, in_channels, out_channels, fan_in=in_channels, fan_out=out_channels
        )
        self.relation_logits = nn.Parameter(torch.zeros(num_relations)) if attention else None

    def initialize_parameter(self, name: str, parameter: Tensor) -> None:
        if name == "relation_logits":
            parameter.zero_()
        else:
            super().initialize_parameter(name, parameter)

    def normalize_graph(self, graph: CsrGraph) -> CsrGraph:
        if self.aggregator == "sum":
            return with_unit_weights(graph)
        to_pairs = get_relation_graphs(graph, self.relations).nodes_to_pairs
        return replace(graph, weights=to_pairs.with_mean_weights().weights)

    def compute_relation_weights(self) -> Tensor:
        """Return softmax(a), `[num_relations]`."""
        if self.relation_logits is None:
            return self.weight.new_full((self.relations,), 1 / self.relations)
        return self.relation_logits.softmax(0)

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        (graph,), values = hops, densify_features(x)
        to_pairs = get_relation_graphs(graph, self.relations).nodes_to_pairs
        edge_weights = apply_edge_mask(graph, graph.get_weights(values.dtype))
        sums = ops.spmm(to_pairs, edge_weights, values, value_dropout=self.dropout * self.training)
        # softmax(a) scales V instead of the edges, so the backward pass computes no gradient per edge.
        weight = (self.weight * self.compute_relation_weights().view(-1, 1, 1)).flatten(0, 1)
        return ops.matmul(sums.view(graph.num_receivers, len(weight)), weight)

    def attend(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor]:
        return self.compute(x, [graph]), self.compute_attention(x, graph)

    def compute_attention(self, x: Features, graph: CsrGraph) -> Tensor:
        relation_weights = self.compute_relation_weights().index_select(0, graph.get_edge_type())
        return relation_weights.unsqueeze(1) * graph.get_weights(relation_weights.dtype)
