"""Edge importance for one prediction: candidates are selected by heuristics, then measured by removal."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gnn_runner.inference.edge_removal import UNREACHABLE_DISTANCE, EdgeScorer, compute_distances
from gnn_runner.inference.source_graph import SourceGraph

# In the ranking by proximity, an edge that is one hop farther has this fraction of the weight.
HOP_DECAY = 0.1


@dataclass(frozen=True)
class Explanation:
    """Hold the effect of single edges on one prediction. Nodes and edges are those of a `SourceGraph`.

    Attributes:
        outputs: All outputs of the target.
        output_index: The explained output.
        edge_indices: The candidates, by decreasing absolute change.
        changes: The change in the explained output when each candidate alone is removed.
        distances: Each node's distance from the target's nodes.
        eligible_edge_count: The number of edges from which the candidates were selected.
    """

    outputs: Tensor
    output_index: int
    edge_indices: Tensor
    changes: Tensor
    distances: Tensor
    eligible_edge_count: int


def compute_explanation(
    scorer: EdgeScorer,
    source: SourceGraph,
    target_index: int,
    candidate_count: int,
    output_index: int | None = None,
) -> Explanation:
    """Explain the prediction of `scorer`, which is for the target `target_index` of `source`.

    Args:
        candidate_count: The maximum number of edges to remove, one at a time.
        output_index: The output to explain. Defaults to the largest.
    """
    outputs = scorer.predict_without(scorer.edges[:0])
    output_index = int(outputs.argmax()) if output_index is None else output_index
    is_eligible = torch.zeros(source.edge_index.shape[1], dtype=torch.bool)
    for edges in (scorer.edges, *(row_input.edges for row_input in scorer.row_inputs)):
        is_eligible[edges] = True
    if source.pools_graphs:
        is_eligible &= source.edge_index[0] != source.edge_index[1]
    if not len(edges := is_eligible.nonzero()[:, 0]):
        return Explanation(outputs, output_index, edges, outputs[:0], edges, 0)
    endpoints, is_target = source.edge_index[:, edges], torch.zeros(source.node_count, dtype=torch.bool)
    is_target[source.nodes[source.get_target_nodes(target_index)]] = True
    distances = compute_distances(endpoints, is_target, UNREACHABLE_DISTANCE - 1)

    def expand_scores(indices: Tensor, scores: Tensor) -> Tensor:
        return scores.new_zeros(len(is_eligible)).index_copy_(0, indices, scores)[edges]

    rankings = []
    if scorer.is_differentiable:
        rankings.append(expand_scores(scorer.edges, scorer.compute_saliency(output_index)))
    if scorer.row_inputs or not scorer.is_differentiable:
        proximity = _compute_proximity(source, edges, distances)
        weights = (expand_scores(row_input.edges, row_input.weights) for row_input in scorer.row_inputs)
        rankings += [proximity * edge_weights for edge_weights in weights]
        rankings += [proximity] * (not scorer.is_differentiable)
    unique_keys, groups = _compute_edge_keys(source, edges).unique(return_inverse=True)
    group_scores = [torch.zeros(len(unique_keys)).index_add_(0, groups, scores) for scores in rankings]
    members = [edges[groups == group] for group in _merge_rankings(group_scores, candidate_count)]
    scores = [float(scorer.predict_without(removed_edges)[output_index]) for removed_edges in members]
    changes = outputs.new_tensor(scores) - outputs[output_index]
    order = changes.abs().argsort(descending=True, stable=True)
    ranked_edges = edges.new_tensor([int(members[index][0]) for index in order])
    return Explanation(outputs, output_index, ranked_edges, changes[order], distances, len(unique_keys))


def _compute_edge_keys(source: SourceGraph, edges: Tensor) -> Tensor:
    """Return a key that is equal for the two directions of an undirected edge, which are removed together."""
    if source.dataset.directed:
        return edges
    first, second = source.edge_index[:, edges]
    keys = torch.minimum(first, second) * source.node_count + torch.maximum(first, second)
    return keys if source.edge_type is None else keys * len(source.relations) + source.edge_type[edges]


def _compute_proximity(source: SourceGraph, edges: Tensor, distances: Tensor) -> Tensor:
    """Weight each edge by the distance of its nearer endpoint, and by that node's degree in the relation."""
    first, second = source.edge_index[:, edges]
    keys = nodes = torch.where(distances[first] <= distances[second], first, second)
    if source.edge_type is not None:
        keys = nodes * len(source.relations) + source.edge_type[edges]
    return HOP_DECAY ** distances[nodes] / keys.bincount()[keys]


def _merge_rankings(rankings: list[Tensor], count: int) -> Tensor:
    """Return the `count` indices with the best rank in any of `rankings`, which are non-negative scores."""
    best_ranks = torch.full((len(rankings[0]),), count)
    for scores in rankings:
        top_scores, indices = scores.nan_to_num().topk(min(count, len(scores)))
        indices = indices[top_scores > 0]
        best_ranks[indices] = torch.minimum(best_ranks[indices], torch.arange(len(indices)))
    return best_ranks.argsort(stable=True)[:count]
