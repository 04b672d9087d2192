"""GraphConsis's layer, which filters and samples neighbors by the similarity of their features."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnn_runner import ops
from gnn_runner.nn.conv.relational import RelationalLayer
from gnn_runner.nn.layer import NEGATIVE_SLOPE, apply_edge_mask, select_receivers
from gnn_runner.nn.projection import Features, create_glorot_parameter, densify_features, project_features
from gnn_runner.nn.random_draws import accumulate_weights, draw_weighted_indices
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.reference import segment_max

# Bounds the temporary `[edges, features]` differences, to 4 MiB in float32.
DIFFERENCES_PER_BLOCK = 2**20
# The log score of a removed edge. It is finite, so that no softmax kernel subtracts two infinities.
REMOVED_LOG_SCORE = -1e30


@final
class GraphConsisLayer(RelationalLayer):
    """Attend over the neighbors whose features are consistent with the receiver's (Liu et al., 2020).

    For node v with F features, and draws q among its edges, whose relations are r(q):

        s = exp(-‖x_q - x_v‖² / (F τ))      α = softmax_q(LeakyReLU(h_q·a + t_r(q)))
        h'_v = (h_v ‖ Σ_q α_q h_q) W + b

    Training draws edges with replacement, in proportion to s. Evaluation computes the limit of many draws:
    the softmax covers all edges, and log s is added to its logits. x is the layer's input h, unless the graph
    is a result of `score_edges`. It takes PyG's `edge_type` after `edge_index`, and adds no self-loops.

    Args:
        samples: The number of draws for each node.
        threshold: Edges with s ≤ `threshold` are removed, except for a node's most consistent ones.
        temperature: τ.
        dropout: The rate on h.
    """

    has_attention = supports_edge_mask = True
    samples_by_relation = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int,
        *,
        samples: int = 10,
        threshold: float = 0.001,
        temperature: float = 1.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(num_relations)
        self.sample_count, self.threshold, self.temperature = samples, threshold, temperature
        self.output_width, self.dropout = out_channels, dropout
        # The first half of the columns is for h_v, and the second for the neighbors.
        self.weight = create_glorot_parameter(
            in_channels, 2 * out_channels, fan_in=2 * in_channels, fan_out=out_channels
        )
        self.att = create_glorot_parameter(in_channels, 1, fan_in=in_channels, fan_out=1)
        self.relation_bias = nn.Parameter(torch.zeros(num_relations))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def score_edges(self, x: Features, graph: CsrGraph) -> CsrGraph:
        """Return `graph` with the weights log s, minus each receiver's maximum. They have no gradient.

        A `graph` that has weights is returned unchanged. If it has a boolean `edge_attr`, the edges on which
        that is False have s = 1. The result is cached in `graph` for as long as `x` is the same.
        """
        if graph.weights is not None:
            return graph
        if isinstance(x, Tensor) and x.is_inference():
            # Such a tensor has no version counter, so an in-place change could not be detected.
            return self._compute_scores(x, graph)
        key = getattr(x, "_version", None), self.threshold, self.temperature
        reference, cached_key, scored = graph.cache.get("consistency", (None, None, None))
        if cached_key != key or reference() is not x:
            scored = self._compute_scores(x, graph)
            graph.cache["consistency"] = weakref.ref(x), key, scored
        return scored

    @torch.no_grad()
    def _compute_scores(self, x: Features, graph: CsrGraph) -> CsrGraph:
        features, receivers = densify_features(x), graph.receivers
        distances = _compute_squared_distances(features, graph.senders, receivers)
        log_scores = distances.unsqueeze(1) / -(features.shape[1] * self.temperature)
        if graph.edge_attr is not None:
            log_scores *= graph.edge_attr
        relative = log_scores - segment_max(log_scores, receivers, graph.num_receivers).index_select(
            0, receivers
        )
        min_log_score = math.log(self.threshold) if self.threshold else -math.inf
        is_kept = (log_scores > min_log_score) | (relative == 0)
        return replace(graph, weights=relative.where(is_kept, REMOVED_LOG_SCORE))

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return self._aggregate_edges(x, hops[0])[0]

    def attend(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor]:
        out, alpha, edges = self._aggregate_edges(x, graph)
        return out, alpha if edges is None else alpha.new_zeros(graph.num_edges, 1).index_add(0, edges, alpha)

    def compute_attention(self, x: Features, graph: CsrGraph) -> Tensor:
        return self.attend(x, graph)[1]

    def _aggregate_edges(self, x: Features, graph: CsrGraph) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the output, α, and in training the index in `graph` of each draw."""
        graph, edges = self.score_edges(x, graph), None
        if self.training:
            graph, edges = draw_edges(graph, self.sample_count)
        projected = project_features(x, torch.cat([self.weight, self.att], 1), self.dropout * self.training)
        root, messages, scores = projected.split_with_sizes([len(self.bias), len(self.bias), 1], 1)
        sums = scores.flatten().index_select(0, graph.senders)
        sums = sums + self.relation_bias.index_select(0, graph.get_edge_type())
        logits = functional.leaky_relu(sums, NEGATIVE_SLOPE).unsqueeze(1)
        alpha = ops.segment_softmax(
            graph, logits if self.training else logits + graph.get_weights(sums.dtype)
        )
        aggregated = ops.spmm(graph, apply_edge_mask(graph, alpha), messages)
        return select_receivers(graph, root) + aggregated + self.bias, alpha, edges


def draw_edges(graph: CsrGraph, sample_count: int) -> tuple[CsrGraph, Tensor]:
    """Draw `sample_count` edges for each receiver that has any, in proportion to `exp(graph.weights)`.

    Returns:
        The graph of the draws, and their indices in `graph`.
    """
    if (key := f"edge_distribution_{sample_count}") not in graph.cache:
        has_edges = graph.degrees > 0
        graph.cache[key] = (
            functional.pad(has_edges.cumsum(0, dtype=torch.int32) * sample_count, (1, 0)),
            accumulate_weights(graph.get_weights(torch.float32).flatten().exp()),
            graph.offsets[:-1][has_edges],
            graph.offsets[1:][has_edges],
        )
    offsets, prefix_sums, starts, ends = graph.cache[key]
    edges = draw_weighted_indices(prefix_sums, starts, ends, sample_count).flatten()
    edge_mask = None if graph.edge_mask is None else graph.edge_mask.index_select(0, edges)
    return replace(graph.gather_edges(offsets, edges), edge_mask=edge_mask), edges


def _compute_squared_distances(x: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
    """Return the `[edges]` squared distances between the endpoints' rows of `x`, one block at a time."""
    block_size = max(1, DIFFERENCES_PER_BLOCK // x.shape[1])
    blocks = zip(senders.split(block_size), receivers.split(block_size), strict=True)
    return torch.cat(
        [
            x.index_select(0, first).sub_(x.index_select(0, second)).square_().sum(1)
            for first, second in blocks
        ]
    )
