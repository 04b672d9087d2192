"""The highest-scoring new links of each node, in memory that is linear in the nodes and edges."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gnn_runner.ops import CsrGraph


class TopLinks(NamedTuple):
    """Hold `pairs`, `[2, link_count]`, their scores, and their ranks from 1 within each source."""

    pairs: Tensor
    scores: Tensor
    ranks: Tensor


def find_top_links(
    score_sources: Callable[[Tensor], Tensor],
    sources: Tensor,
    known_pairs: Tensor,
    node_count: int,
    top_k: int,
    chunk_size: int,
) -> TopLinks:
    """Find the `top_k` best targets of each of `sources`, other than itself and its known targets.

    A source with fewer candidates gets fewer links.

    Args:
        score_sources: Maps at most `chunk_size` sources to a new `[source_count, node_count]` tensor of
            scores, on any device. A score of -inf excludes a pair.
        known_pairs: `[2, count]`, the sources and targets to exclude. It may have repeats.
    """
    known_targets = CsrGraph.from_edge_index(known_pairs.flip(0), node_count)
    top_k = min(top_k, node_count)
    targets = torch.empty(len(sources), top_k, dtype=torch.long)
    best_scores = torch.empty(len(sources), top_k)
    for start_index in range(0, len(sources), chunk_size):
        chunk = slice(start_index, start_index + chunk_size)
        scores, known = score_sources(sources[chunk]), known_targets.select(sources[chunk])
        rows = torch.arange(len(scores))
        scores[rows.repeat_interleave(known.degrees.long()), known.senders.long()] = -torch.inf
        scores[rows, sources[chunk]] = -torch.inf
        best_scores[chunk], targets[chunk] = scores.topk(top_k)
    is_candidate = best_scores > -torch.inf
    rows, columns = is_candidate.nonzero().T
    return TopLinks(
        torch.stack([sources[rows], targets[is_candidate]]), best_scores[is_candidate], columns + 1
    )
