"""Random indices from a hash of two keys, which are drawn on the device without host synchronization."""

import torch
from torch import Tensor
from torch.nn import functional

from gnn_runner.ops.masks import hash_index, sample_mask

# Weights are accumulated as integer multiples of its reciprocal, so sums are exact and deterministic.
WEIGHT_RESOLUTION = 2**24


def draw_indices(bounds: Tensor, draw_count: int) -> Tensor:
    """Draw `[len(bounds), draw_count]` integers. Row `i` is uniform in `range(bounds[i])`, or 0 if empty."""
    keys = sample_mask(0.0, bounds.device)
    counters = torch.arange(len(bounds) * draw_count, device=bounds.device).view(-1, draw_count)
    fractions = hash_index(counters, keys.shift, keys.salt).double() / 2**32
    return (fractions * bounds.unsqueeze(1)).long()


def accumulate_weights(weights: Tensor) -> Tensor:
    """Return the `[len(weights) + 1]` prefix sums of non-negative `weights` for `draw_weighted_indices`."""
    return functional.pad((weights * WEIGHT_RESOLUTION).long().cumsum(0), (1, 0))


def draw_weighted_indices(prefix_sums: Tensor, starts: Tensor, ends: Tensor, draw_count: int) -> Tensor:
    """Draw `[len(starts), draw_count]` indices with replacement, in proportion to their weights.

    Row `i` is from `range(starts[i], ends[i])`. If those weights are all 0, it has arbitrary valid indices.
    """
    lower, upper = prefix_sums.index_select(0, starts), prefix_sums.index_select(0, ends)
    values = lower.unsqueeze(1) + draw_indices(upper - lower, draw_count)
    return torch.searchsorted(prefix_sums[1:-1], values, right=True)
