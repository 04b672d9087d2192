"""Kernels of the attention scores and their softmax. In the softmax, each SIMD lane is one head."""

from typing import Any

import numpy as np
from numba import float32, njit

from gnn_runner.ops.cpu.kernel import (
    PREFETCH_DISTANCE,
    PREFETCH_THRESHOLD,
    Floats,
    Indices,
    float_array,
    index_array,
    kernel,
)
from gnn_runner.ops.cpu.simd import LANES, exp, item, load, prefetch, reduce_add, splat, store, where_greater

# Sums over all nodes are taken block by block, so that their order does not depend on the thread count.
NODES_PER_BLOCK = 256
# The cost of one softmax edge, in multiply-adds of `spmm`.
WORK_PER_EDGE = 64
EDGES_PER_BLOCK = 512


@kernel(float_array(3), float_array(3), float_array(2), float_array(3))
def head_scores(start: int, stop: int, values: Floats, vectors: Floats, bias: Floats, out: Floats) -> None:
    _, heads, width = values.shape
    for node in range(start, stop):
        for head in range(heads):
            receiver_term = sender_term = splat(0.0)
            for column in range(0, width, LANES):
                index, count = head * width + column, width - column
                value = load(values, node * heads * width + index, count)
                receiver_term += value * load(vectors, index, count)
                sender_term += value * load(vectors, heads * width + index, count)
            out[np.uint64(node), 0, head] = reduce_add(receiver_term) + bias[0, head]
            out[np.uint64(node), 1, head] = reduce_add(sender_term) + bias[1, head]


@kernel(float_array(3), float_array(3), float_array(3), float_array(3), float_array(4))
def head_scores_backward(
    start: int,
    stop: int,
    grad: Floats,
    values: Floats,
    vectors: Floats,
    grad_values: Floats,
    block_grad_vectors: Floats,
) -> None:
    """Process the node blocks `start:stop`. Each adds to its zeroed row of `block_grad_vectors`."""
    node_count, heads, width = values.shape
    row_size = heads * width
    for node in range(start * NODES_PER_BLOCK, min(stop * NODES_PER_BLOCK, node_count)):
        block_offset = node // NODES_PER_BLOCK * 2 * row_size
        for head in range(heads):
            receiver_term = splat(item(grad, 2 * node * heads + head))
            sender_term = splat(item(grad, (2 * node + 1) * heads + head))
            for column in range(0, width, LANES):
                index, count = head * width + column, width - column
                value = load(values, node * row_size + index, count)
                grad_value = receiver_term * load(vectors, index, count) + sender_term * load(
                    vectors, row_size + index, count
                )
                store(grad_values, node * row_size + index, count, grad_value)
                for target_index, factor in (
                    (block_offset + index, receiver_term),
                    (block_offset + row_size + index, sender_term),
                ):
                    updated = load(block_grad_vectors, target_index, count) + factor * value
                    store(block_grad_vectors, target_index, count, updated)


@njit(inline="always")
def _compute_logit(
    receiver_score: Any,
    scores: Floats,
    senders: Indices,
    log_prior: Floats,
    edge: int,
    head: int,
    slope: float,
) -> Any:
    heads = scores.shape[2]
    logit = splat(0.0)
    if len(scores):
        raw = receiver_score + load(scores, (2 * item(senders, edge) + 1) * heads + head, heads - head)
        logit = where_greater(raw, splat(0.0), raw, raw * splat(slope))
    return logit + load(log_prior, edge * heads + head, heads - head) if len(log_prior) else logit


@njit(_nrt=False, error_model="numpy")
def _normalize_block(
    first_row: int,
    last_row: int,
    offsets: Indices,
    senders: Indices,
    scores: Floats,
    slope: float,
    log_prior: Floats,
    exponentials: Floats,
    out: Floats,
) -> None:
    """Compute one block of `edge_softmax`. That function allocates, so its loops would count references."""
    heads, base = scores.shape[2], item(offsets, first_row)
    size = (item(offsets, last_row) - base) * heads
    prefetch_stop = len(senders) - PREFETCH_DISTANCE if scores.size > PREFETCH_THRESHOLD else 0
    for head in range(0, heads, LANES):
        for row in range(first_row, last_row):
            first, last = item(offsets, row), item(offsets, row + 1)
            receiver_score = load(scores, 2 * row * heads + head, heads - head if len(scores) else 0)
            maximum = splat(-np.inf)
            for edge in range(first, last):
                if edge < prefetch_stop:
                    prefetch(scores, (2 * item(senders, edge + PREFETCH_DISTANCE) + 1) * heads + head)
                logit = _compute_logit(receiver_score, scores, senders, log_prior, edge, head, slope)
                maximum = where_greater(logit, maximum, logit, maximum)
            for edge in range(first, last):
                logit = _compute_logit(receiver_score, scores, senders, log_prior, edge, head, slope)
                store(exponentials, (edge - base) * heads + head, heads - head, logit - maximum)
    for index in range(0, size, LANES):
        store(exponentials, index, size - index, exp(load(exponentials, index, size - index)))
    for head in range(0, heads, LANES):
        for row in range(first_row, last_row):
            first, last = item(offsets, row), item(offsets, row + 1)
            normalizer = splat(0.0)
            for edge in range(first, last):
                normalizer += load(exponentials, (edge - base) * heads + head, heads - head)
            scale = splat(1.0) / normalizer
            for edge in range(first, last):
                exponential = load(exponentials, (edge - base) * heads + head, heads - head)
                store(out, edge * heads + head, heads - head, exponential * scale)


@kernel(index_array(), index_array(), float_array(3), float32, float_array(2), float_array(2), allocates=True)
def edge_softmax(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    scores: Floats,
    slope: float,
    log_prior: Floats,
    out: Floats,
) -> None:
    """Compute the softmax for the receivers `start:stop`. An empty `scores` or `log_prior` adds no term."""
    heads, first_row = scores.shape[2], start
    exponentials = np.empty(0, np.float32)
    # Block by block, so that the exponentials fill whole vectors however few the heads, and so that no
    # pass reads back a masked store just after it, which stalls.
    while first_row < stop:
        base, last_row = item(offsets, first_row), first_row + 1
        while last_row < stop and item(offsets, last_row + 1) - base <= EDGES_PER_BLOCK:
            last_row += 1
        size = (item(offsets, last_row) - base) * heads
        if size > len(exponentials):
            exponentials = np.empty(max(size, EDGES_PER_BLOCK * heads), np.float32)
        _normalize_block(first_row, last_row, offsets, senders, scores, slope, log_prior, exponentials, out)
        first_row = last_row


@kernel(index_array(), index_array(), float_array(3), float32, *[float_array(2)] * 4, float_array(3))
def edge_softmax_backward(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    scores: Floats,
    slope: float,
    attention: Floats,
    grad: Floats,
    grad_prior: Floats,
    grad_edges: Floats,
    grad_scores: Floats,
) -> None:
    """Write the raw scores' gradient per edge and per receiver, and `grad_prior` unless it is empty.

    If `scores` is empty, write only `grad_prior`.
    """
    heads = scores.shape[2]
    zero = splat(0.0)
    prefetch_stop = len(senders) - PREFETCH_DISTANCE if scores.size > PREFETCH_THRESHOLD else 0
    for head in range(0, heads, LANES):
        count = heads - head
        for row in range(start, stop):
            first, last = item(offsets, row), item(offsets, row + 1)
            mean_grad = zero
            for edge in range(first, last):
                index = edge * heads + head
                mean_grad += load(attention, index, count) * load(grad, index, count)
            if not len(scores):
                for index in range(first * heads + head, last * heads, heads):
                    grad_logit = load(attention, index, count) * (load(grad, index, count) - mean_grad)
                    store(grad_prior, index, count, grad_logit)
                continue
            receiver_score = load(scores, 2 * row * heads + head, count)
            grad_score = zero
            for edge in range(first, last):
                if edge < prefetch_stop:
                    prefetch(scores, (2 * item(senders, edge + PREFETCH_DISTANCE) + 1) * heads + head)
                index = edge * heads + head
                raw = receiver_score + load(scores, (2 * item(senders, edge) + 1) * heads + head, count)
                grad_logit = load(attention, index, count) * (load(grad, index, count) - mean_grad)
                if len(grad_prior):
                    store(grad_prior, index, count, grad_logit)
                grad_raw = where_greater(raw, zero, grad_logit, grad_logit * splat(slope))
                store(grad_edges, index, count, grad_raw)
                grad_score += grad_raw
            store(grad_scores, 2 * row * heads + head, count, grad_score)


@kernel(index_array(), index_array(), float_array(2), float_array(3))
def sum_sender_gradients(
    start: int, stop: int, offsets: Indices, order: Indices, grad_edges: Floats, grad_scores: Floats
) -> None:
    """Sum `grad_edges` per sender. `offsets` and `order` are those of the transposed graph."""
    heads = grad_scores.shape[2]
    prefetch_stop = len(order) - 2 * PREFETCH_DISTANCE if grad_edges.size > PREFETCH_THRESHOLD else 0
    for head in range(0, heads, LANES):
        count = heads - head
        for row in range(start, stop):
            grad_score = splat(0.0)
            for edge in range(item(offsets, row), item(offsets, row + 1)):
                if edge < prefetch_stop:
                    prefetch(grad_edges, item(order, edge + 2 * PREFETCH_DISTANCE) * heads + head)
                grad_score += load(grad_edges, item(order, edge) * heads + head, count)
            store(grad_scores, (2 * row + 1) * heads + head, count, grad_score)
