"""Uniform sampling of the node pairs that are not linked."""

import numpy as np
from numpy.typing import NDArray

from gnn_runner.errors import InputError

# `[2, pair_count]` node indices.
Pairs = NDArray[np.int64]

# The filter has at least this many slots per edge, so that few pairs need the exact test.
FILTER_SLOTS_PER_EDGE = 16
# A multiplicative hash takes the high bits of the product with this odd constant, 2⁶⁴ / golden ratio.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
MAX_DRAWS_PER_ROUND = 2**24
# An undirected edge list is bipartite if at most this fraction of its smaller side is also on the other.
MAX_SIDE_OVERLAP = 0.1


def compute_pair_keys(pairs: Pairs) -> NDArray[np.int64]:
    """Return one integer for each pair, which is equal for its reverse and its repeats."""
    return np.minimum(*pairs) << 32 | np.maximum(*pairs)


def find_first_occurrences(pairs: Pairs) -> NDArray[np.int64]:
    """Return the ascending indices of the pairs that neither repeat nor reverse an earlier one."""
    return np.sort(np.unique(compute_pair_keys(pairs), return_index=True)[1])


def find_candidates(links: Pairs, node_count: int, directed: bool) -> NDArray[np.bool_]:
    """Return the `[2, node_count]` masks of the nodes that can be the source and the target of a negative.

    If `links` are directed or bipartite, these are the nodes that have that role in a link. Otherwise a model
    could score well by only distinguishing the two kinds of node.
    """
    masks = np.stack([np.bincount(endpoints, minlength=node_count) > 0 for endpoints in links])
    is_bipartite = masks.all(0).sum() <= MAX_SIDE_OVERLAP * masks.sum(1).min()
    return masks if directed or is_bipartite else np.ones_like(masks)


class NegativeSampler:
    """Draws pairs of distinct nodes that have no edge in either direction, by rejection.

    Args:
        candidates: The result of `find_candidates`.
        edges: The pairs to exclude.
    """

    def __init__(self, candidates: NDArray[np.bool_], edges: Pairs) -> None:
        self._sources, self._targets = map(np.flatnonzero, candidates)
        edges = edges[:, (edges[0] != edges[1]) & (edges < candidates.shape[1]).all(0)]
        is_source, is_target = candidates[:, edges]
        keys = np.sort(compute_pair_keys(edges)[(is_source & is_target[::-1]).any(0)])
        self._keys = keys[np.diff(keys, prepend=-1) > 0]
        self._hash_bits = max(1, len(self._keys) * FILTER_SLOTS_PER_EDGE).bit_length()
        self._filter = np.zeros(2**self._hash_bits, bool)
        self._filter[self._hash_keys(self._keys)] = True
        shared_count = int(candidates.all(0).sum())
        pair_count = len(self._sources) * len(self._targets) - shared_count * (shared_count + 1) // 2
        self._unlinked_count = pair_count - len(self._keys)
        self._unlinked_fraction = self._unlinked_count / max(1, pair_count)

    def sample_pairs(self, count: int, generator: np.random.RandomState, distinct: bool = False) -> Pairs:
        """Draw `count` pairs. If `distinct`, none repeats or reverses another."""
        if self._unlinked_count < (required_count := count if distinct else min(count, 1)):
            raise InputError(
                f"dataset.task=link_prediction needs {required_count:,} unlinked pairs as negatives, but the "
                f"graph is so dense that it has {self._unlinked_count:,}."
            )
        pairs = np.empty((2, 0), np.int64)
        while (missing_count := count - pairs.shape[1]) > 0:
            draw_count = min(int(1.02 * missing_count / self._unlinked_fraction) + 64, MAX_DRAWS_PER_ROUND)
            pairs = np.hstack([pairs, self._draw_unlinked(draw_count, generator)])
            if distinct:
                pairs = pairs[:, find_first_occurrences(pairs)]
        return pairs[:, :count]

    def _draw_unlinked(self, draw_count: int, generator: np.random.RandomState) -> Pairs:
        sides = self._sources, self._targets
        pairs = np.stack(
            [nodes[(generator.rand(draw_count) * len(nodes)).astype(np.int64)] for nodes in sides]
        )
        keys, is_unlinked = compute_pair_keys(pairs), pairs[0] != pairs[1]
        matches = np.flatnonzero(self._filter[self._hash_keys(keys)])
        is_unlinked[matches] &= (
            self._keys.take(self._keys.searchsorted(keys[matches]), mode="clip") != keys[matches]
        )
        return pairs.compress(is_unlinked, axis=1)

    def _hash_keys(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        return (keys.view(np.uint64) * HASH_MULTIPLIER >> np.uint64(64 - self._hash_bits)).view(np.int64)
