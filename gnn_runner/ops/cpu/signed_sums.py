"""The inner loop of the fused attention kernels: two weighted sums over one row's neighbors."""

from typing import Any

import numpy as np

from gnn_runner.ops.cpu.kernel import PREFETCH_DISTANCE, PREFETCH_THRESHOLD, Floats, Indices
from gnn_runner.ops.cpu.simd import LANES, absolute, inline, item, load, permute_lanes, prefetch, splat, store
from gnn_runner.ops.cpu.sparse_matmul import COLUMNS_PER_PASS


@inline
def _add_term(sums: tuple[Any, Any], weight: Any, value: Any) -> tuple[Any, Any]:
    return sums[0] + absolute(weight) * value, sums[1] + weight * value


@inline
def _read_head(lane_heads: Floats, index: int) -> np.int32:
    return np.float32(item(lane_heads, index)).view(np.int32)


@inline
def sum_row(
    neighbors: Indices,
    first: int,
    degree: int,
    pass_starts: Indices,
    lane_heads: Floats,
    weights: Floats,
    values: Floats,
    sums: Floats,
    sum_offset: int,
    signed_sums: Floats,
    signed_offset: int,
) -> None:
    """Sum the `values` of `neighbors[first : first + degree]` by `abs(weights)`, and also by `weights`.

    Args:
        pass_starts, lane_heads: The result of `plan_passes`.
        weights: One row per neighbor, padded to whole vectors, and then a row that scales both sums.
        signed_sums: The output of the sum by `weights`. It is not written if it is empty.
    """
    (_, heads, width), stride, zero = values.shape, weights.shape[1], splat(0.0)
    row_size, last_pass = heads * width, len(pass_starts) - 2
    prefetch_stop = len(neighbors) - PREFETCH_DISTANCE - first if values.size > PREFETCH_THRESHOLD else 0
    for pass_index in range(last_pass + 1):
        column, head = item(pass_starts, 2 * pass_index), item(pass_starts, 2 * pass_index + 1)
        count, plan = item(pass_starts, 2 * pass_index + 2) - column, pass_index * COLUMNS_PER_PASS
        heads0, heads1 = load(lane_heads, plan, LANES), load(lane_heads, plan + LANES, LANES)
        heads2, heads3 = load(lane_heads, plan + 2 * LANES, LANES), load(lane_heads, plan + 3 * LANES, LANES)
        sums0 = sums1 = sums2 = sums3 = zero, zero
        if count == COLUMNS_PER_PASS and (width % LANES == 0 or width >= COLUMNS_PER_PASS):
            # Each vector is within one head, and a broadcast is faster than a permutation.
            head1, head2 = _read_head(lane_heads, plan + LANES), _read_head(lane_heads, plan + 2 * LANES)
            head3 = _read_head(lane_heads, plan + 3 * LANES)
            for index in range(degree):
                weight, offset = index * stride + head, item(neighbors, first + index) * row_size + column
                if index < prefetch_stop:
                    later_row = item(neighbors, first + index + PREFETCH_DISTANCE) * row_size
                    ahead = later_row if pass_index == last_pass else offset + count
                    prefetch(values, ahead)
                    prefetch(values, ahead + count - 1)
                value0, value1 = load(values, offset, LANES), load(values, offset + LANES, LANES)
                value2, value3 = (
                    load(values, offset + 2 * LANES, LANES),
                    load(values, offset + 3 * LANES, LANES),
                )
                sums0 = _add_term(sums0, splat(item(weights, weight)), value0)
                sums1 = _add_term(sums1, splat(item(weights, weight + head1)), value1)
                sums2 = _add_term(sums2, splat(item(weights, weight + head2)), value2)
                sums3 = _add_term(sums3, splat(item(weights, weight + head3)), value3)
        else:
            for index in range(degree):
                if index < prefetch_stop:
                    ahead = item(neighbors, first + index + PREFETCH_DISTANCE) * row_size + column
                    prefetch(values, ahead)
                    prefetch(values, ahead + count - 1)
                factors = load(weights, index * stride + head, LANES)
                offset = item(neighbors, first + index) * row_size + column
                sums0 = _add_term(sums0, permute_lanes(factors, heads0), load(values, offset, count))
                if count > LANES:
                    value1 = load(values, offset + LANES, count - LANES)
                    sums1 = _add_term(sums1, permute_lanes(factors, heads1), value1)
                if count > 2 * LANES:
                    value2 = load(values, offset + 2 * LANES, count - 2 * LANES)
                    value3 = load(values, offset + 3 * LANES, count - 3 * LANES)
                    sums2 = _add_term(sums2, permute_lanes(factors, heads2), value2)
                    sums3 = _add_term(sums3, permute_lanes(factors, heads3), value3)
        scales = load(weights, degree * stride + head, LANES)
        for index, (vector_heads, (total, signed)) in enumerate(
            ((heads0, sums0), (heads1, sums1), (heads2, sums2), (heads3, sums3))
        ):
            scale, start = permute_lanes(scales, vector_heads), index * LANES
            store(sums, sum_offset + column + start, count - start, total * scale)
            if len(signed_sums):
                store(signed_sums, signed_offset + column + start, count - start, signed * scale)
