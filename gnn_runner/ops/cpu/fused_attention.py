"""GAT's softmax and weighted sum as one kernel each way, which store nothing per edge.

With t = ±1 the sign of an edge's raw score, the LeakyReLU's derivative is `c + d t`, where
`c = (1 + slope) / 2` and `d = (1 - slope) / 2`. Each pass therefore takes two sums over a row's edges, with
the weights α and t α, and the gradient needs no dot product per edge. For the output's gradient g:

    D_i = g_i · out_i
    ∂receiver score_i = d (g_i · Σ_j t α z_j - D_i Σ_j t α)
    ∂sender score_j = z_j · Σ_i (c + d t) α g_i - Σ_i (c + d t) α D_i

Dropout on α applies to the sums of vectors only.
"""

from typing import Any

import numpy as np
import torch
from numba import float32
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.cpu import launchers
from gnn_runner.ops.cpu.arrays import allocate_tensor, to_array
from gnn_runner.ops.cpu.dropout import MASK_TYPES
from gnn_runner.ops.cpu.kernel import (
    PREFETCH_DISTANCE,
    PREFETCH_THRESHOLD,
    Floats,
    Indices,
    Kernel,
    float_array,
    index_array,
    kernel,
)
from gnn_runner.ops.cpu.signed_sums import sum_row
from gnn_runner.ops.cpu.simd import (
    LANES,
    align_stack,
    exp,
    item,
    load,
    prefetch,
    reduce_add,
    splat,
    store,
    where_greater,
)
from gnn_runner.ops.cpu.simd_hash import apply_dropout
from gnn_runner.ops.cpu.sparse_matmul import plan_passes
from gnn_runner.ops.functions import apply_mask
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.masks import NO_DROPOUT, DropoutMask

# The rows of a receiver's statistics, `[4, heads]`. The backward pass replaces `Σ t α` by D.
SCORE, MAXIMUM, SCALE, SUMMARY = range(4)

_GRAPH_TYPES = index_array(), index_array(), index_array(2), float_array(2)
_OPTION_TYPES = float32, *MASK_TYPES


@kernel(*_GRAPH_TYPES, *_OPTION_TYPES, *[float_array(3)] * 5, has_scratch=True)
def _attend(
    start: int,
    stop: int,
    weights: Floats,
    offsets: Indices,
    senders: Indices,
    pass_starts: Indices,
    lane_heads: Floats,
    slope: float,
    shift: int,
    salt: int,
    threshold: int,
    scale: float,
    scores: Floats,
    values: Floats,
    out: Floats,
    signed_out: Floats,
    statistics: Floats,
) -> None:
    """Write `out` and, unless they are empty, `signed_out` and `statistics`."""
    align_stack()
    (_, heads, width), stride, zero = values.shape, weights.shape[1], splat(0.0)
    prefetch_stop = len(senders) - PREFETCH_DISTANCE if scores.size > PREFETCH_THRESHOLD else 0
    for row in range(start, stop):
        first = item(offsets, row)
        degree = item(offsets, row + 1) - first
        for head in range(0, heads, LANES):
            count = heads - head
            receiver_score, maximum = load(scores, 2 * row * heads + head, count), splat(-np.inf)
            for index in range(degree):
                if first + index < prefetch_stop:
                    prefetch(scores, (2 * item(senders, first + index + PREFETCH_DISTANCE) + 1) * heads)
                raw = receiver_score + load(
                    scores, (2 * item(senders, first + index) + 1) * heads + head, count
                )
                store(weights, index * stride + head, LANES, raw)
                logit = where_greater(raw, zero, raw, raw * splat(slope))
                maximum = where_greater(logit, maximum, logit, maximum)
            normalizer = signed_total = zero
            for index in range(degree):
                raw = load(weights, index * stride + head, LANES)
                weight = exp(where_greater(raw, zero, raw, raw * splat(slope)) - maximum)
                signed = where_greater(raw, zero, weight, zero - weight)
                normalizer, signed_total = normalizer + weight, signed_total + signed
                if threshold:
                    element = (first + index) * heads + head
                    signed = apply_dropout(signed, element, shift, salt, threshold, scale)
                store(weights, index * stride + head, LANES, signed)
            inverse = splat(1.0) / normalizer if degree else zero
            store(weights, degree * stride + head, LANES, inverse)
            if len(statistics):
                for index, value in enumerate((receiver_score, maximum, inverse, signed_total * inverse)):
                    store(statistics, (4 * row + index) * heads + head, count, value)
        offset = row * heads * width
        sum_row(
            senders, first, degree, pass_starts, lane_heads, weights, values, out, offset, signed_out, offset
        )


@kernel(float32, *[float_array(3)] * 5)
def _differentiate_receivers(
    start: int,
    stop: int,
    slope: float,
    grad: Floats,
    out: Floats,
    signed_out: Floats,
    statistics: Floats,
    grad_scores: Floats,
) -> None:
    (_, heads, width), factor = grad.shape, np.float32((1 - slope) / 2)
    for row in range(start, stop):
        for head in range(heads):
            offset, summary_index = (row * heads + head) * width, (4 * row + SUMMARY) * heads + head
            mean_sign, total, score_total = splat(item(statistics, summary_index)), splat(0.0), splat(0.0)
            for index in range(offset, offset + width, LANES):
                count = offset + width - index
                gradient, output = load(grad, index, count), load(out, index, count)
                total += gradient * output
                score_total += gradient * (load(signed_out, index, count) - mean_sign * output)
            grad_scores[np.uint64(row), 0, np.uint64(head)] = factor * reduce_add(score_total)
            statistics[np.uint64(row), SUMMARY, np.uint64(head)] = reduce_add(total)


@kernel(*_GRAPH_TYPES, *_OPTION_TYPES, index_array(), *[float_array(3)] * 6, has_scratch=True)
def _differentiate_senders(
    start: int,
    stop: int,
    weights: Floats,
    offsets: Indices,
    receivers: Indices,
    pass_starts: Indices,
    lane_heads: Floats,
    slope: float,
    shift: int,
    salt: int,
    threshold: int,
    scale: float,
    order: Indices,
    scores: Floats,
    values: Floats,
    statistics: Floats,
    grad: Floats,
    grad_values: Floats,
    grad_scores: Floats,
) -> None:
    """Process rows of the transposed graph. `weights` ends with a row's signed sum and `Σ (c + d t) α D`."""
    align_stack()
    (_, heads, width), stride, zero = values.shape, weights.shape[1], splat(0.0)
    signed_offset, total_offset = weights.size - (width + 1) * stride, weights.size - stride
    prefetch_stop = len(receivers) - PREFETCH_DISTANCE if statistics.size > PREFETCH_THRESHOLD else 0
    for row in range(start, stop):
        first = item(offsets, row)
        degree = item(offsets, row + 1) - first
        for head in range(0, heads, LANES):
            count = heads - head
            sender_score, total = load(scores, (2 * row + 1) * heads + head, count), zero
            for index in range(degree):
                if first + index < prefetch_stop:
                    prefetch(statistics, 4 * item(receivers, first + index + PREFETCH_DISTANCE) * heads)
                offset = 4 * item(receivers, first + index) * heads + head
                raw = load(statistics, offset + SCORE * heads, count) + sender_score
                derivative = where_greater(raw, zero, splat(1.0), splat(slope))
                logit = where_greater(raw, zero, raw, raw * splat(slope))
                weight = exp(logit - load(statistics, offset + MAXIMUM * heads, count))
                weight = weight * load(statistics, offset + SCALE * heads, count)
                total += weight * derivative * load(statistics, offset + SUMMARY * heads, count)
                signed = where_greater(raw, zero, weight, zero - weight)
                if threshold:
                    element = item(order, first + index) * heads + head
                    signed = apply_dropout(signed, element, shift, salt, threshold, scale)
                store(weights, index * stride + head, LANES, signed)
            store(weights, degree * stride + head, LANES, splat(1.0))
            store(weights, total_offset + head, LANES, total)
        offset = row * heads * width
        sum_row(
            receivers,
            first,
            degree,
            pass_starts,
            lane_heads,
            weights,
            grad,
            grad_values,
            offset,
            weights,
            signed_offset,
        )
        for head in range(heads):
            total = zero
            for column in range(head * width, (head + 1) * width, LANES):
                count = (head + 1) * width - column
                plain, signed = (
                    load(grad_values, offset + column, count),
                    load(weights, signed_offset + column, count),
                )
                total += load(values, offset + column, count) * (
                    plain + signed + splat(slope) * (plain - signed)
                )
            grad_score = np.float32(0.5) * reduce_add(total) - item(weights, total_offset + head)
            grad_scores[np.uint64(row), 1, np.uint64(head)] = grad_score


def _launch(
    row_kernel: Kernel,
    graph: CsrGraph,
    values: Tensor,
    slope: float,
    mask: DropoutMask | None,
    *tensors: Tensor,
) -> None:
    offsets, (_, heads, width) = graph.offsets.numpy(), values.shape
    if "max_degree" not in graph.cache:
        graph.cache["max_degree"] = int(np.diff(offsets).max(initial=0))
    # A row per edge, one for the scales, and `width + 1` for the backward pass. Whole vectors need no mask.
    scratch_shape = graph.cache["max_degree"] + width + 2, -(-heads // LANES) * LANES
    layout = offsets, graph.senders.numpy(), *plan_passes(heads, width)
    arguments = *layout, slope, *(mask or NO_DROPOUT), *map(to_array, tensors)
    work = graph.num_edges * (2 * heads * width + 4 * LANES)
    row_kernel(offsets, work, *arguments, scratch_shape=scratch_shape)


class FusedAttention(Function):
    @staticmethod
    def forward(
        ctx: Any,
        graph: CsrGraph,
        scores: Tensor,
        values: Tensor,
        slope: float,
        weight_mask: DropoutMask | None,
        value_mask: DropoutMask | None,
        requires_grad: bool,
    ) -> Tensor:
        _, heads, width = values.shape
        saved_count = graph.num_receivers * requires_grad
        out, signed_out = (
            allocate_tensor(count, heads, width) for count in (graph.num_receivers, saved_count)
        )
        statistics = allocate_tensor(saved_count, 4, heads)
        values = apply_mask(launchers, values, value_mask)
        _launch(_attend, graph, values, slope, weight_mask, scores, values, out, signed_out, statistics)
        ctx.arguments = graph, slope, weight_mask, value_mask
        ctx.save_for_backward(scores, values, out, signed_out, statistics)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        graph, slope, weight_mask, value_mask = ctx.arguments
        scores, values, out, signed_out, statistics = ctx.saved_tensors
        # A second backward pass needs the forward pass's statistics again.
        grad, statistics = grad.contiguous(), statistics.clone()
        grad_scores, grad_values = scores.new_zeros(scores.shape), allocate_tensor(*values.shape)
        arrays = map(to_array, (grad, out, signed_out, statistics, grad_scores))
        _differentiate_receivers(len(grad), 2 * grad.numel(), slope, *arrays)
        transposed, order = graph.transposed
        tensors = order, scores, values, statistics, grad, grad_values, grad_scores
        _launch(_differentiate_senders, transposed, values, slope, weight_mask, *tensors)
        grad_values = apply_mask(launchers, grad_values, value_mask, in_place=True)
        return None, grad_scores, grad_values, None, None, None, None


def attention(graph: CsrGraph, scores: Tensor, values: Tensor, *options: Any) -> Tensor:
    """Apply `FusedAttention`, which cannot itself see whether gradients are enabled."""
    requires_grad = torch.is_grad_enabled() and (scores.requires_grad or values.requires_grad)
    return FusedAttention.apply(graph, scores, values, *options, requires_grad)
