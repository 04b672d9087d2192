"""Kernels of the sparse-dense product (SpMM) and of its weight gradient (SDDMM)."""

from functools import cache

import numpy as np
from numba import int64

from gnn_runner.ops.cpu.kernel import (
    PREFETCH_DISTANCE,
    PREFETCH_THRESHOLD,
    Floats,
    Indices,
    float_array,
    index_array,
    kernel,
)
from gnn_runner.ops.cpu.simd import (
    LANES,
    inline,
    item,
    load,
    permute_lanes,
    prefetch,
    reduce_add,
    splat,
    store,
)

# Four independent sums hide the latency of a multiply-add, and share each edge's index and weights.
COLUMNS_PER_PASS = 4 * LANES
COLUMNS_PER_WIDE_PASS = 8 * LANES
FLOATS_PER_CACHE_LINE = 16
# With more values, prefetching saves more time than the lane permutations of `spmm` cost.
MAX_ONE_HEAD_VALUES = 2**20


def prefers_one_head_kernel(sender_count: int, heads: int, width: int) -> bool:
    """Return whether `spmm_one_head` supports values of this shape, and is the fastest kernel for them."""
    limit = MAX_ONE_HEAD_VALUES if width % COLUMNS_PER_WIDE_PASS else PREFETCH_THRESHOLD
    return heads == 1 and width > LANES and sender_count * width <= limit


def count_wide_columns(heads: int, width: int) -> int:
    """Count the leading columns of a row for `spmm_wide`, in whose vectors all lanes have the same head."""
    is_supported = heads == 1 or width % LANES == 0
    return heads * width // COLUMNS_PER_WIDE_PASS * COLUMNS_PER_WIDE_PASS if is_supported else 0


@cache
def plan_passes(heads: int, width: int, first_column: int = 0) -> tuple[Indices, Floats]:
    """Split a row of `heads × width` into passes, whose vectors may hold several narrow heads.

    Returns:
        `[passes + 1, 2]`, each pass's first column and first head, with an end sentinel; and
        `[passes + 1, COLUMNS_PER_PASS]`, each column's head relative to that first head.
    """
    starts = [first_column]
    # A pass stays within one wide head, so that each of its vectors has a single weight.
    head_count = 1 if width >= COLUMNS_PER_PASS and width % LANES else LANES
    while starts[-1] < heads * width:
        head_limit = (starts[-1] // width + head_count) * width
        starts.append(min(starts[-1] + COLUMNS_PER_PASS, head_limit, heads * width))
    columns = np.array(starts, np.int32)[:, None] + np.arange(COLUMNS_PER_PASS, dtype=np.int32)
    column_heads = columns // max(width, 1)
    lane_heads = (column_heads - column_heads[:, :1]).clip(max=LANES - 1)
    return np.stack([columns[:, 0], column_heads[:, 0]], 1), lane_heads.view(np.float32)


@inline
def _get_prefetch_stop(senders: Indices, order: Indices, weights: Floats, values: Floats) -> int:
    """Return the first edge that prefetches nothing, which is 0 if the randomly read arrays are small."""
    size = values.size + (weights.size if len(order) else 0)
    return len(senders) - PREFETCH_DISTANCE if size > PREFETCH_THRESHOLD else 0


@kernel(*[index_array()] * 3, float_array(2), float_array(3), float_array(3))
def spmm_one_head(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    order: Indices,
    weights: Floats,
    values: Floats,
    out: Floats,
) -> None:
    """Compute `spmm` for one head. It finishes each row before the next, and prefetches nothing."""
    width, is_permuted = values.shape[2], len(order) > 0
    tail = width // COLUMNS_PER_PASS * COLUMNS_PER_PASS
    for row in range(start, stop):
        first, last = item(offsets, row), item(offsets, row + 1)
        for column in range(0, tail, COLUMNS_PER_PASS):
            sum0 = sum1 = sum2 = sum3 = splat(0.0)
            for edge in range(first, last):
                weight = splat(item(weights, item(order, edge) if is_permuted else edge))
                value = item(senders, edge) * width + column
                sum0 += weight * load(values, value, LANES)
                sum1 += weight * load(values, value + LANES, LANES)
                sum2 += weight * load(values, value + 2 * LANES, LANES)
                sum3 += weight * load(values, value + 3 * LANES, LANES)
            for index, total in enumerate((sum0, sum1, sum2, sum3)):
                store(out, row * width + column + index * LANES, LANES, total)
        for column in range(tail, width, 2 * LANES):
            count, sum0, sum1 = width - column, splat(0.0), splat(0.0)
            for edge in range(first, last):
                weight = splat(item(weights, item(order, edge) if is_permuted else edge))
                value = item(senders, edge) * width + column
                sum0 += weight * load(values, value, count)
                sum1 += weight * load(values, value + LANES, count - LANES)
            store(out, row * width + column, count, sum0)
            store(out, row * width + column + LANES, count - LANES, sum1)


@kernel(*[index_array()] * 3, int64, float_array(2), float_array(3), float_array(3))
def spmm_wide(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    order: Indices,
    column_count: int,
    weights: Floats,
    values: Floats,
    out: Floats,
) -> None:
    """Compute the first `column_count` columns of `spmm`, without lane permutations or masks."""
    _, heads, width = values.shape
    row_size, is_permuted = heads * width, len(order) > 0
    prefetch_stop = _get_prefetch_stop(senders, order, weights, values)
    for column in range(0, column_count, COLUMNS_PER_WIDE_PASS):
        head0, head1 = column // width, (column + LANES) // width
        head2, head3 = (column + 2 * LANES) // width, (column + 3 * LANES) // width
        head4, head5 = (column + 4 * LANES) // width, (column + 5 * LANES) // width
        head6, head7 = (column + 6 * LANES) // width, (column + 7 * LANES) // width
        for row in range(start, stop):
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = splat(0.0)
            for edge in range(item(offsets, row), item(offsets, row + 1)):
                if edge < prefetch_stop:
                    ahead = item(senders, edge + PREFETCH_DISTANCE) * row_size + column
                    for index in range(0, COLUMNS_PER_WIDE_PASS, FLOATS_PER_CACHE_LINE):
                        prefetch(values, ahead + index)
                    if is_permuted:
                        prefetch(weights, item(order, edge + PREFETCH_DISTANCE) * heads + head0)
                weight = (item(order, edge) if is_permuted else edge) * heads
                value = item(senders, edge) * row_size + column
                sum0 += splat(item(weights, weight + head0)) * load(values, value, LANES)
                sum1 += splat(item(weights, weight + head1)) * load(values, value + LANES, LANES)
                sum2 += splat(item(weights, weight + head2)) * load(values, value + 2 * LANES, LANES)
                sum3 += splat(item(weights, weight + head3)) * load(values, value + 3 * LANES, LANES)
                sum4 += splat(item(weights, weight + head4)) * load(values, value + 4 * LANES, LANES)
                sum5 += splat(item(weights, weight + head5)) * load(values, value + 5 * LANES, LANES)
                sum6 += splat(item(weights, weight + head6)) * load(values, value + 6 * LANES, LANES)
                sum7 += splat(item(weights, weight + head7)) * load(values, value + 7 * LANES, LANES)
            for index, total in enumerate((sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7)):
                store(out, row * row_size + column + index * LANES, LANES, total)


@kernel(
    index_array(),
    index_array(),
    index_array(),
    index_array(2),
    float_array(2),
    float_array(2),
    float_array(3),
    float_array(3),
)
def spmm(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    order: Indices,
    pass_starts: Indices,
    lane_heads: Floats,
    weights: Floats,
    values: Floats,
    out: Floats,
) -> None:
    """Multiply the rows `start:stop`. Edge `e` has `weights[order[e]]`, or `weights[e]` for no `order`."""
    _, heads, width = values.shape
    row_size, is_permuted = heads * width, len(order) > 0
    prefetch_stop = _get_prefetch_stop(senders, order, weights, values)
    for pass_index in range(len(pass_starts) - 1):
        column0, head = item(pass_starts, 2 * pass_index), item(pass_starts, 2 * pass_index + 1)
        count = item(pass_starts, 2 * pass_index + 2) - column0
        # A vector past the row's end reuses the first address: even a fully masked load fetches its line.
        column1 = column0 + LANES * (count > LANES)
        column2 = column0 + 2 * LANES * (count > 2 * LANES)
        column3 = column0 + 3 * LANES * (count > 3 * LANES)
        heads0 = load(lane_heads, pass_index * COLUMNS_PER_PASS, LANES)
        heads1 = load(lane_heads, pass_index * COLUMNS_PER_PASS + LANES, LANES)
        heads2 = load(lane_heads, pass_index * COLUMNS_PER_PASS + 2 * LANES, LANES)
        heads3 = load(lane_heads, pass_index * COLUMNS_PER_PASS + 3 * LANES, LANES)
        if count <= LANES and not prefetch_stop:
            # On a graph that is in the cache, three idle vectors would take most of the time.
            for row in range(start, stop):
                sum0 = splat(0.0)
                for edge in range(item(offsets, row), item(offsets, row + 1)):
                    index = (item(order, edge) if is_permuted else edge) * heads + head
                    value = load(values, item(senders, edge) * row_size + column0, count)
                    sum0 += permute_lanes(load(weights, index, heads - head), heads0) * value
                store(out, row * row_size + column0, count, sum0)
            continue
        for row in range(start, stop):
            sum0 = sum1 = sum2 = sum3 = splat(0.0)
            for edge in range(item(offsets, row), item(offsets, row + 1)):
                if edge < prefetch_stop:
                    prefetch_offset = item(senders, edge + PREFETCH_DISTANCE) * row_size
                    for index in (np.int64(column0), column1, column2, column3):
                        prefetch(values, prefetch_offset + index)
                    if is_permuted:
                        prefetch(weights, item(order, edge + PREFETCH_DISTANCE) * heads + head)
                weight = load(
                    weights, (item(order, edge) if is_permuted else edge) * heads + head, heads - head
                )
                value = item(senders, edge) * row_size
                sum0 += permute_lanes(weight, heads0) * load(values, value + column0, count)
                sum1 += permute_lanes(weight, heads1) * load(values, value + column1, count - LANES)
                sum2 += permute_lanes(weight, heads2) * load(values, value + column2, count - 2 * LANES)
                sum3 += permute_lanes(weight, heads3) * load(values, value + column3, count - 3 * LANES)
            store(out, row * row_size + column0, count, sum0)
            store(out, row * row_size + column1, count - LANES, sum1)
            store(out, row * row_size + column2, count - 2 * LANES, sum2)
            store(out, row * row_size + column3, count - 3 * LANES, sum3)


@kernel(index_array(), index_array(), float_array(3), float_array(3), float_array(2))
def sddmm(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    receiver_values: Floats,
    sender_values: Floats,
    out: Floats,
) -> None:
    """Compute the dot product of the receiver row and the sender row for each edge and head."""
    _, heads, width = sender_values.shape
    tail = (width - 1) // LANES * LANES
    prefetch_stop = len(senders) - PREFETCH_DISTANCE if sender_values.size > PREFETCH_THRESHOLD else 0
    for row in range(start, stop):
        for edge in range(item(offsets, row), item(offsets, row + 1)):
            if edge < prefetch_stop:
                # The hardware prefetcher covers the rest of a longer row.
                for column in range(0, min(heads * width, COLUMNS_PER_PASS), LANES):
                    prefetch(sender_values, item(senders, edge + PREFETCH_DISTANCE) * heads * width + column)
            sender = item(senders, edge)
            for head in range(heads):
                left, right = (row * heads + head) * width, (sender * heads + head) * width
                dot = load(receiver_values, left + tail, width - tail) * load(
                    sender_values, right + tail, width - tail
                )
                for column in range(0, tail, LANES):
                    dot += load(receiver_values, left + column, LANES) * load(
                        sender_values, right + column, LANES
                    )
                out[np.uint64(edge), np.uint64(head)] = reduce_add(dot)
