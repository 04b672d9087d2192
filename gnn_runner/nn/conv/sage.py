"""The GraphSAGE layer."""

from collections.abc import Sequence
from typing import Literal, final

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn.conv.base import ConvLayer, InChannels
from gnn_runner.nn.conv.neighbor_sum import add_neighbor_sum
from gnn_runner.nn.layer import apply_edge_mask, select_receivers
from gnn_runner.nn.projection import Features, create_glorot_parameter, project_features
from gnn_runner.ops import CsrGraph

Aggregator = Literal["mean", "pool"]


@final
class SageLayer(ConvLayer):
    """Apply GraphSAGE (Hamilton et al., 2017) over all senders j of node i.

        mean:  h'_i = W_root h_i + W mean_j(h_j) + b
        pool:  h'_i = W_root h_i + W max_j(ReLU(W_pool h_j + b_pool)) + b

    Args:
        in_channels: A pair is the widths of the source and destination nodes of bipartite input.
        pool_channels: The output width of `W_pool`. Defaults to `out_channels`.
        dropout: The rate on h.
    """

    supports_bipartite = supports_edge_mask = True

    def __init__(
        self,
        in_channels: InChannels,
        out_channels: int,
        aggregator: Aggregator = "mean",
        *,
        pool_channels: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if aggregator not in ("mean", "pool") or (aggregator == "mean" and pool_channels):
            raise InputError(
                "aggregator must be mean or pool, and only pool takes pool_channels; "
                f"got aggregator={aggregator!r} and pool_channels={pool_channels}."
            )
        input_width, self.output_width = self.register_in_channels(in_channels), out_channels
        message_channels = pool_channels or out_channels
        self.dropout, self.widths = dropout, [out_channels, message_channels]
        self.weight = create_glorot_parameter(
            input_width, sum(self.widths), fan_in=input_width, fan_out=out_channels
        )
        self.bias = nn.Parameter(torch.zeros(out_channels))
        uses_pooling = aggregator == "pool"
        self.pool_bias = nn.Parameter(torch.zeros(message_channels)) if uses_pooling else None
        self.pooled_weight = (
            create_glorot_parameter(
                message_channels, out_channels, fan_in=message_channels, fan_out=out_channels
            )
            if uses_pooling
            else None
        )

    def normalize_graph(self, graph: CsrGraph) -> CsrGraph:
        return graph.with_mean_weights()

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        (graph,) = hops
        root, messages = project_features(x, self.weight, self.dropout * self.training).split_with_sizes(
            self.widths, dim=1
        )
        root = select_receivers(graph, root)
        if self.pool_bias is None or self.pooled_weight is None:
            return add_neighbor_sum(root, graph, messages) + self.bias
        maxima = _compute_masked_max(graph, (messages + self.pool_bias).relu())
        return root + project_features(maxima, self.pooled_weight) + self.bias


def _compute_masked_max(graph: CsrGraph, values: Tensor) -> Tensor:
    """Take the maximum over each receiver's senders. Only an edge mask materializes the messages."""
    if graph.edge_mask is not None:
        values = apply_edge_mask(graph, values.index_select(0, graph.senders))
        graph = CsrGraph.from_groups(graph.receivers, graph.num_receivers)
    return ops.neighbor_max(graph, values)
