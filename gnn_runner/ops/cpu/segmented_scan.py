"""Kernels of the segmented scan; see `ops.sorted_segments`.

A column scatters into the rows of its entries, so these kernels cannot be parallelized over rows. The scan
uses a fixed number of partitions with separate outputs, and the other scatters are single-threaded.
"""

import numpy as np
from numba import float32

from gnn_runner.ops.cpu.kernel import Floats, Indices, float_array, index_array, kernel, serial_kernel
from gnn_runner.ops.cpu.simd import LANES, item, load, reduce_add, splat, store


@serial_kernel(index_array(), index_array(), index_array(), index_array(), index_array(), index_array())
def sort_columns(
    offsets: Indices, senders: Indices, ascending: Indices, cursors: Indices, nodes: Indices, edges: Indices
) -> None:
    """Append the rows to their columns in `ascending` order, which sorts every column."""
    for row in ascending:
        for edge in range(item(offsets, row), item(offsets, row + 1)):
            column = np.uint32(item(senders, edge))
            position = np.uint32(cursors[column])
            nodes[position], edges[position] = row, edge
            cursors[column] += 1


@kernel(index_array(), index_array(), index_array(), float_array(2), index_array(), index_array())
def find_splits(
    start: int,
    stop: int,
    offsets: Indices,
    receivers: Indices,
    senders: Indices,
    scores: Floats,
    receiver_splits: Indices,
    sender_splits: Indices,
) -> None:
    """Find both sets of splits in one two-pointer pass: up the receivers and down the senders."""
    for column in range(start, stop):
        first, last = item(offsets, column), item(offsets, column + 1)
        receiver, sender = first, last - 1
        while receiver < last and sender >= first:
            above = item(scores, 2 * item(receivers, receiver)) > -item(scores, 2 * item(senders, sender) + 1)
            # The split that is not final yet is overwritten later, which is cheaper than a branch.
            receiver_splits[np.uint64(receiver)], sender_splits[np.uint64(sender)] = sender + 1, receiver
            sender -= np.int64(above)
            receiver += 1 - np.int64(above)
        receiver_splits[receiver:last] = first
        sender_splits[first : sender + 1] = last


@serial_kernel(
    *[index_array()] * 5,
    float_array(1),
    float_array(1),
    float_array(2),
    float32,
    float_array(2),
    float_array(2),
    allocates=True,
)
def compute_log_factors(
    offsets: Indices,
    receivers: Indices,
    receiver_edges: Indices,
    senders: Indices,
    sender_edges: Indices,
    log_weights: Floats,
    log_scales: Floats,
    scores: Floats,
    slope: float,
    left: Floats,
    right: Floats,
) -> None:
    row_maxima = np.full(len(scores), -np.inf, np.float32)
    for column in range(len(offsets) - 1):
        entry_range = range(np.uint64(offsets[column]), np.uint64(offsets[column + 1]))
        max_above = max_below = np.float32(-np.inf)
        for index in entry_range:
            weight, score = item(log_weights, sender_edges[index]), item(scores, 2 * senders[index] + 1)
            right[index, 0], right[index, 1] = weight + score, weight + slope * score
            max_above, max_below = max(max_above, right[index, 0]), max(max_below, right[index, 1])
        for index in entry_range:
            right[index, 0] -= max_above
            right[index, 1] -= max_below
            row = np.uint32(receivers[index])
            weight, score = item(log_weights, receiver_edges[index]) + log_scales[column], scores[row, 0]
            left[index, 0], left[index, 1] = weight + score + max_above, weight + slope * score + max_below
            row_maxima[row] = max(row_maxima[row], max(left[index, 0], left[index, 1]))
    for index in range(len(receivers)):
        left[index, 0] -= item(row_maxima, receivers[index])
        left[index, 1] -= item(row_maxima, receivers[index])


@serial_kernel(
    *[index_array()] * 3,
    float_array(2),
    float_array(2),
    float32,
    float_array(1),
    float_array(1),
    float_array(1),
)
def factors_backward(
    offsets: Indices,
    nodes: Indices,
    edges: Indices,
    factors: Floats,
    grad: Floats,
    slope: float,
    grad_log_weights: Floats,
    grad_log_scales: Floats,
    grad_scores: Floats,
) -> None:
    """Accumulate into `grad_log_weights` and `grad_scores` for one side. Overwrite `grad_log_scales`."""
    for column in range(len(offsets) - 1):
        grad_scale = np.float32(0)
        for index in range(np.uint64(offsets[column]), np.uint64(offsets[column + 1])):
            above, below = factors[index, 0] * grad[index, 0], factors[index, 1] * grad[index, 1]
            grad_log_weights[np.uint32(edges[index])] += above + below
            grad_scores[np.uint32(nodes[index])] += above + slope * below
            grad_scale += above + below
        grad_log_scales[column] = grad_scale


@kernel(*[index_array()] * 5, *[float_array(2)] * 4, float_array(3), float_array(2), allocates=True)
def segmented_scan(
    start: int,
    stop: int,
    first_columns: Indices,
    offsets: Indices,
    receivers: Indices,
    splits: Indices,
    senders: Indices,
    left: Floats,
    right: Floats,
    values: Floats,
    grad_output: Floats,
    out: Floats,
    grad_left: Floats,
) -> None:
    """Add the scan to `out[partition]`, and the gradient of `left` given `grad_output` to `grad_left`.

    Either result is skipped if its array is empty.
    """
    node_count, width = values.shape
    max_length = 0
    for column in range(first_columns[start], first_columns[stop]):
        max_length = max(max_length, item(offsets, column + 1) - item(offsets, column))
    above, below = np.empty((2, (max_length + 1) * LANES), np.float32)
    for partition in range(start, stop):
        for column in range(first_columns[partition], first_columns[partition + 1]):
            first, last = item(offsets, column), item(offsets, column + 1)
            for lane in range(0, width, LANES):
                suffix_sum = prefix_sum = splat(0.0)
                store(above, (last - first) * LANES, LANES, suffix_sum)
                store(below, 0, LANES, prefix_sum)
                for step in range(last - first):
                    low, high = first + step, last - 1 - step
                    suffix_sum += splat(item(right, 2 * high)) * load(
                        values, item(senders, high) * width + lane, width - lane
                    )
                    prefix_sum += splat(item(right, 2 * low + 1)) * load(
                        values, item(senders, low) * width + lane, width - lane
                    )
                    store(above, (high - first) * LANES, LANES, suffix_sum)
                    store(below, (step + 1) * LANES, LANES, prefix_sum)
                for index in range(first, last):
                    split, row = (item(splits, index) - first) * LANES, item(receivers, index) * width + lane
                    upper, lower = load(above, split, LANES), load(below, split, LANES)
                    if len(out):
                        contribution = (
                            splat(item(left, 2 * index)) * upper + splat(item(left, 2 * index + 1)) * lower
                        )
                        out_index = partition * node_count * width + row
                        store(out, out_index, width - lane, load(out, out_index, width - lane) + contribution)
                    if len(grad_left):
                        grad_row = load(grad_output, row, width - lane)
                        grad_left[np.uint64(index), 0] += reduce_add(grad_row * upper)
                        grad_left[np.uint64(index), 1] += reduce_add(grad_row * lower)
