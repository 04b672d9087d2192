"""Kernels of the pair score. Each recomputes an edge's activation input in registers, and never stores it."""

from typing import Any

import numpy as np
from numba import boolean, float32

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
    tanh,
    where_greater,
)

# The parameters' gradients are summed block by block, so that the order is independent of the thread count.
ROWS_PER_BLOCK = 64
# The hardware prefetcher covers the rest of a longer row.
PREFETCHED_COLUMNS = 4 * LANES

# Both nodes' values, vector, features, projection and slope. Without an edge term, its arrays are empty.
Inputs = tuple[Floats, Floats, Floats, Floats, Floats, float]
_INPUT_TYPES = *map(float_array, (3, 3, 2, 2, 3)), boolean, float32

# LLVM inlines these, so that a constant argument removes its branch from the inner loop.


@inline
def _add_edge_term(
    total: Any, features: Floats, projection: Floats, feature_count: int, edge: int, column: int, count: int
) -> Any:
    _, heads, width = projection.shape
    for feature in range(feature_count):
        factor = splat(item(features, edge * feature_count + feature))
        total += factor * load(projection, feature * heads * width + column, count)
    return total


@inline
def _apply_activation(x: Any, is_tanh: bool, slope: float) -> tuple[Any, Any]:
    """Return the activation of `x`, and its derivative."""
    if is_tanh:
        output = tanh(x)
        return output, splat(1.0) - output * output
    derivative = where_greater(x, splat(0.0), splat(1.0), splat(slope))
    return x * derivative, derivative


@inline
def _score_rows(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    inputs: Inputs,
    out: Floats,
    is_tanh: bool,
    feature_count: int,
    vector_count: int,
) -> None:
    receiver_values, sender_values, vector, features, projection, slope = inputs
    heads, width = vector.shape
    row_size = heads * width
    prefetch_stop = len(senders) - PREFETCH_DISTANCE if sender_values.size > PREFETCH_THRESHOLD else 0
    for row in range(start, stop):
        for edge in range(item(offsets, row), item(offsets, row + 1)):
            if edge < prefetch_stop:
                for column in range(0, min(row_size, PREFETCHED_COLUMNS), LANES):
                    prefetch(sender_values, item(senders, edge + PREFETCH_DISTANCE) * row_size + column)
            sender_offset = item(senders, edge) * row_size
            for head in range(heads):
                total = splat(0.0)
                for index in range(vector_count):
                    column, count = head * width + index * LANES, width - index * LANES
                    x = load(receiver_values, row * row_size + column, count)
                    x += load(sender_values, sender_offset + column, count)
                    x = _add_edge_term(x, features, projection, feature_count, edge, column, count)
                    total += _apply_activation(x, is_tanh, slope)[0] * load(vector, column, count)
                out[np.uint64(edge), np.uint64(head)] = reduce_add(total)


@kernel(index_array(), index_array(), *_INPUT_TYPES, float_array(2))
def pair_scores(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    receiver_values: Floats,
    sender_values: Floats,
    vector: Floats,
    features: Floats,
    projection: Floats,
    is_tanh: bool,
    slope: float,
    out: Floats,
) -> None:
    """Score the edges of the receivers `start:stop`."""
    inputs = receiver_values, sender_values, vector, features, projection, slope
    vector_count, feature_count = -(-vector.shape[1] // LANES), len(projection)
    arguments = start, stop, offsets, senders, inputs, out
    if is_tanh or feature_count:
        _score_rows(*arguments, is_tanh, feature_count, vector_count)
    elif vector_count == 1:
        _score_rows(*arguments, False, 0, 1)
    else:
        _score_rows(*arguments, False, 0, vector_count)


@inline
def _sum_row_gradients(
    start: int,
    stop: int,
    offsets: Indices,
    neighbors: Indices,
    order: Indices,
    inputs: Inputs,
    lane_heads: Floats,
    grad: Floats,
    grad_values: Floats,
    block_grads: Floats,
    grad_features: Floats,
    is_tanh: bool,
    feature_count: int,
) -> None:
    row_values, neighbor_values, vector, features, projection, slope = inputs
    row_count, heads, width = row_values.shape
    row_size, padded_size = heads * width, lane_heads.size
    is_permuted, has_parameter_grads = len(order) > 0, len(block_grads) > 0
    prefetch_stop = len(neighbors) - PREFETCH_DISTANCE if neighbor_values.size > PREFETCH_THRESHOLD else 0
    for row in range(start * ROWS_PER_BLOCK, min(stop * ROWS_PER_BLOCK, row_count)):
        for column in range(0, row_size, LANES):
            count, head = row_size - column, column // width
            block_index = row // ROWS_PER_BLOCK * (1 + feature_count) * padded_size + column
            row_value, weights = load(row_values, row * row_size + column, count), load(vector, column, count)
            column_heads = load(lane_heads, column, LANES)
            grad_value = grad_vector = splat(0.0)
            for position in range(item(offsets, row), item(offsets, row + 1)):
                if position < prefetch_stop:
                    ahead = position + PREFETCH_DISTANCE
                    prefetch(neighbor_values, item(neighbors, ahead) * row_size + column)
                    if is_permuted:
                        prefetch(grad, item(order, ahead) * heads + head)
                edge = item(order, position) if is_permuted else position
                x = row_value + load(neighbor_values, item(neighbors, position) * row_size + column, count)
                x = _add_edge_term(x, features, projection, feature_count, edge, column, count)
                output, derivative = _apply_activation(x, is_tanh, slope)
                grad_score = permute_lanes(load(grad, edge * heads + head, heads - head), column_heads)
                grad_value += grad_score * derivative
                grad_vector += grad_score * output
                for feature in range(feature_count if has_parameter_grads else 0):
                    grad_x, index = (
                        grad_score * derivative * weights,
                        block_index + (1 + feature) * padded_size,
                    )
                    factor = splat(item(features, edge * feature_count + feature))
                    store(block_grads, index, LANES, load(block_grads, index, LANES) + factor * grad_x)
                    if len(grad_features):
                        products = grad_x * load(projection, feature * row_size + column, count)
                        grad_features[np.uint64(edge), np.uint64(feature)] += reduce_add(products)
            store(grad_values, row * row_size + column, count, grad_value * weights)
            if has_parameter_grads:
                store(block_grads, block_index, LANES, load(block_grads, block_index, LANES) + grad_vector)


@kernel(*[index_array()] * 3, *_INPUT_TYPES, *map(float_array, (2, 2, 3, 3, 2)))
def pair_scores_backward(
    start: int,
    stop: int,
    offsets: Indices,
    neighbors: Indices,
    order: Indices,
    row_values: Floats,
    neighbor_values: Floats,
    vector: Floats,
    features: Floats,
    projection: Floats,
    is_tanh: bool,
    slope: float,
    lane_heads: Floats,
    grad: Floats,
    grad_values: Floats,
    block_grads: Floats,
    grad_features: Floats,
) -> None:
    """Write the gradient of `row_values` for the row blocks `start:stop`.

    The score is symmetric in its two nodes, so the senders' gradient is this kernel on the transposed graph.

    Args:
        order: Each edge's index in `grad` and in the edge features. Empty for the identity.
        lane_heads: `[vectors, LANES]`, each column's head relative to the first head of its SIMD vector.
        block_grads: Zeros of shape `[blocks, 1 + features, vectors × LANES]`, to which each block adds its
            gradients of `vector` and of `edge_projection`. Skipped if empty.
        grad_features: Zeros to which the gradient of `edge_features` is added. Skipped if empty.
    """
    inputs, feature_count = (
        (row_values, neighbor_values, vector, features, projection, slope),
        len(projection),
    )
    arguments = start, stop, offsets, neighbors, order, inputs, lane_heads, grad, grad_values
    if is_tanh or feature_count:
        _sum_row_gradients(*arguments, block_grads, grad_features, is_tanh, feature_count)
    else:
        _sum_row_gradients(*arguments, block_grads, grad_features, False, 0)
