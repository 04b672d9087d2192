"""The skip-gram loss on random walks, with negative sampling."""

import torch
from torch import Tensor
from torch.nn import functional

from gnn_runner.nn.heads.decoders import EdgeDotProduct
from gnn_runner.nn.random_draws import accumulate_weights, draw_indices, draw_weighted_indices
from gnn_runner.ops import CsrGraph

# Negatives are drawn in proportion to this power of the degree.
DEGREE_EXPONENT = 0.75


def draw_walks(graph: CsrGraph, length: int) -> Tensor:
    """Return the `[num_nodes, length]` nodes that a uniform random walk from each node visits.

    The last edge of each receiver in `graph` must be an added self-loop. Only an isolated node takes it.
    """
    nodes, steps = torch.arange(graph.num_receivers, device=graph.offsets.device), []
    for _ in range(length):
        choices = draw_indices(graph.degrees.index_select(0, nodes) - 1, 1).flatten()
        nodes = graph.senders.index_select(0, graph.offsets.index_select(0, nodes) + choices)
        steps.append(nodes)
    return torch.stack(steps, 1)


def draw_negatives(graph: CsrGraph, count: int) -> Tensor:
    """Draw `[num_nodes, count]` nodes by their degree in `graph`, without its added self-loops."""
    node_count, prefix_sums = graph.num_receivers, accumulate_weights((graph.degrees - 1) ** DEGREE_EXPONENT)
    starts = graph.offsets.new_zeros(node_count)
    return draw_weighted_indices(prefix_sums, starts, starts + node_count, count).int()


def compute_walk_loss(embeddings: Tensor, graph: CsrGraph, length: int, negative_count: int) -> Tensor:
    """Compute the mean of `-log σ(a_u·a_v) - Σ_n log σ(-a_u·a_n)` over new pairs (u, v).

    Each node u that has an edge starts one walk, and is paired with the `length` nodes v on it.

    Args:
        embeddings: The vectors a, `[num_nodes, width]`.
        graph: A full graph, as for `draw_walks`.
        negative_count: The number of negatives n for each pair.
    """
    partners = torch.cat([draw_walks(graph, length), draw_negatives(graph, length * negative_count)], 1)
    node_count, partner_count = partners.shape
    offsets = torch.arange(node_count + 1, dtype=torch.int32, device=partners.device) * partner_count
    scores = EdgeDotProduct.apply(CsrGraph(offsets, partners.flatten(), node_count), embeddings)
    positive, negative = scores.view_as(partners).tensor_split([length], 1)
    losses = functional.softplus(-positive).sum(1) + functional.softplus(negative).sum(1)
    has_edges = graph.degrees > 1
    return (losses * has_edges).sum() / (has_edges.sum() * length).clamp(min=1)
