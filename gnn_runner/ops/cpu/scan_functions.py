"""Launchers and autograd functions of the segmented scan on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.cpu import segmented_scan
from gnn_runner.ops.cpu.arrays import allocate_tensor, to_array
from gnn_runner.ops.cpu.simd import LANES
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.sorted_segments import SortedEntries, SortedSegments

# The partitions depend on the input size and not on the thread count, so the summation order is fixed.
MAX_PARTITIONS, ENTRIES_PER_PARTITION = 8, 1_000_000


def sort_segments(graph: CsrGraph, scores: Tensor) -> SortedSegments:
    scores, columns = scores.detach(), graph.transposed[0].offsets
    receivers, senders = sides = [
        SortedEntries(*(torch.empty_like(graph.senders) for _ in range(3))) for _ in range(2)
    ]
    for side, side_scores in zip(sides, scores.unbind(1), strict=True):
        ascending = side_scores.argsort(stable=True).int()
        tensors = graph.offsets, graph.senders, ascending, columns.clone(), side.nodes, side.edges
        segmented_scan.sort_columns(*map(to_array, tensors))
    arrays = map(
        to_array, (columns, receivers.nodes, senders.nodes, scores, receivers.splits, senders.splits)
    )
    segmented_scan.find_splits(columns.numpy(), 32 * graph.num_edges, *arrays)
    return SortedSegments(columns, receivers, senders)


class ScanFactors(Function):
    @staticmethod
    def forward(
        ctx: Any,
        segments: SortedSegments,
        log_weights: Tensor,
        log_scales: Tensor,
        scores: Tensor,
        slope: float,
    ) -> tuple[Tensor, Tensor]:
        left, right = allocate_tensor(len(log_weights), 2), allocate_tensor(len(log_weights), 2)
        tensors = (
            segments.offsets,
            *segments.receivers[:2],
            *segments.senders[:2],
            log_weights,
            log_scales,
            scores,
        )
        segmented_scan.compute_log_factors(*map(to_array, tensors), slope, left.numpy(), right.numpy())
        ctx.segments, ctx.slope, ctx.node_count = segments, slope, len(scores)
        ctx.save_for_backward(left.exp_(), right.exp_())
        return left, right

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        offsets, *sides = ctx.segments
        grad_weights, grad_scales = grads[0].new_zeros(len(grads[0])), allocate_tensor(len(offsets) - 1)
        grad_scores = grads[0].new_zeros(2, ctx.node_count)
        # The scales belong to the senders' factors, and the senders' side comes last.
        for side, factors, grad, grad_side in zip(sides, ctx.saved_tensors, grads, grad_scores, strict=True):
            inputs = map(to_array, (offsets, side.nodes, side.edges, factors, grad))
            segmented_scan.factors_backward(
                *inputs, ctx.slope, *map(to_array, (grad_weights, grad_scales, grad_side))
            )
        return None, grad_weights, grad_scales, grad_scores.T, None


def launch_scan(
    segments: SortedSegments,
    left: Tensor,
    right: Tensor,
    values: Tensor,
    grad_output: Tensor | None,
    compute_output: bool,
) -> tuple[Tensor, Tensor]:
    """Run the scan kernel. Implements `functions.ScanLauncher`."""
    (node_count, width), entry_count, offsets = values.shape, len(left), segments.offsets.numpy()
    partition_count = min(MAX_PARTITIONS, 1 + entry_count // ENTRIES_PER_PARTITION)
    first_columns = offsets.searchsorted(
        (np.arange(partition_count + 1) * entry_count // partition_count).astype(np.int32)
    )
    grad_left = left.new_zeros(0 if grad_output is None else entry_count, 2)
    grad_output = values if grad_output is None else grad_output
    out = values.new_zeros(partition_count if compute_output else 0, node_count, width)
    receivers, senders = segments.receivers, segments.senders
    tensors = (
        receivers.nodes,
        receivers.splits,
        senders.nodes,
        left,
        right,
        values,
        grad_output,
        out,
        grad_left,
    )
    segmented_scan.segmented_scan(
        partition_count,
        entry_count * 4 * LANES,
        first_columns.astype(np.int32),
        offsets,
        *map(to_array, tensors),
    )
    return out.sum(0), grad_left
