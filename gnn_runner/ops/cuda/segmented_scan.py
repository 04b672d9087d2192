"""The segmented scan of `ops.sorted_segments`, as suffix sums followed by a sparse-dense product.

The sums below a split are the sums above it in the reversed column. So the entries are listed twice, the
second time backwards, and one kernel takes suffix sums for both branches. These are `[2 × entries, width]`,
and are freed when the call returns.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gnn_runner.ops.cuda import launchers
from gnn_runner.ops.cuda.launch import count_blocks, get_tile_shape, launch
from gnn_runner.ops.cuda.segments import STEP_SIZE, SegmentedRows, find_segments, get_block_indices
from gnn_runner.ops.cuda.sparse_matmul import add_tails
from gnn_runner.ops.sorted_segments import SortedSegments


class _ScanPlan(NamedTuple):
    """A term is one branch of one of the receivers' entries, in the order of `left.flatten()`.

    Attributes:
        columns: The columns, and after them the reversed columns.
        senders: The node of each entry of `columns`.
        receivers: Each term's node.
        suffixes: The index of each term's suffix sum; that of the final zero row if the suffix is empty.
        by_receiver: The terms grouped by node, their order there, and their suffixes in that order.
    """

    columns: SegmentedRows
    senders: Tensor
    receivers: Tensor
    suffixes: Tensor
    by_receiver: tuple[SegmentedRows, Tensor, Tensor]


# Keyed by `receivers.splits`, which differs for the transposed segments. A tuple has no weak reference.
_PLANS = WeakIdKeyDictionary()


def _build_scan_plan(segments: SortedSegments) -> _ScanPlan:
    offsets, splits, senders = (
        segments.offsets.long(),
        segments.receivers.splits.long(),
        segments.senders.nodes,
    )
    node_count, end = len(offsets) - 1, 2 * len(splits)
    mirrored = torch.cat([offsets, end - offsets[:-1].flip(0)])
    column = torch.repeat_interleave(mirrored.diff(), output_size=end)
    entry_columns = column[: len(splits)]
    above = torch.where(splits < offsets[entry_columns + 1], splits, end)
    below = torch.where(splits > offsets[entry_columns], end - splits, end)
    suffixes = torch.stack([above, below], dim=1).flatten()
    receivers = torch.stack([segments.receivers.nodes] * 2, dim=1).flatten()
    rows, order = SegmentedRows.from_keys(receivers, node_count)
    by_receiver = rows, order, suffixes[order]
    return _ScanPlan(
        SegmentedRows.from_offsets(mirrored, column),
        torch.cat([senders, senders.flip(0)]),
        receivers,
        suffixes,
        by_receiver,
    )


def launch_scan(
    segments: SortedSegments,
    left: Tensor,
    right: Tensor,
    values: Tensor,
    grad_output: Tensor | None,
    compute_output: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """Run the scan kernels. Implements `functions.ScanLauncher`."""
    if (plan := _PLANS.get(segments.receivers.splits)) is None:
        plan = _PLANS[segments.receivers.splits] = _build_scan_plan(segments)
    sums = _compute_suffix_sums(
        plan, torch.cat([right[:, 0], right[:, 1].flip(0)]), values.contiguous().unsqueeze(1)
    )
    out = grad_left = None
    if compute_output:
        out, (rows, order, suffixes) = values.new_empty(values.shape), plan.by_receiver
        launchers.sum_rows(rows, sums, out, suffixes, left.contiguous(), order)
    if grad_output is not None:
        grad_left = launchers.launch_sddmm(plan.receivers, plan.suffixes, grad_output, sums).view(left.shape)
    return out, grad_left


def _compute_suffix_sums(plan: _ScanPlan, weights: Tensor, values: Tensor) -> Tensor:
    width = values.shape[2]
    tails = launchers.sum_rows(plan.columns, values, None, plan.senders, weights)
    sums = values.new_empty(len(weights) + 1, 1, width)
    sums[-1].zero_()
    tile_rows, columns = get_tile_shape(width, STEP_SIZE.value)
    tensors = *plan.columns, weights, plan.senders, values, tails, sums
    shape = {"WIDTH": width, "ROWS": tile_rows, "COLUMNS": columns}
    for over_tails, count in plan.columns.passes:
        grid = count_blocks(count, tile_rows), count_blocks(width, columns)
        launch(suffix_sums, grid, *tensors, count, TAILS=over_tails, **shape)
    return sums


@triton.jit(do_not_specialize=["count"])
def suffix_sums(
    offsets: tl.tensor,
    boundary_rows: tl.tensor,
    weights: tl.tensor,
    sources: tl.tensor,
    values: tl.tensor,
    tails: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    TAILS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Scan each segment backwards, starting from the sum of the tails that follow it."""
    segment = get_block_indices(ROWS)
    _, first, length, first_tail, tail_count = find_segments(
        offsets, boundary_rows, segment, segment < count, TAILS
    )
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, None, :]
    step, last = tl.arange(0, STEP_SIZE)[None, :, None], (first + length - 1)[:, None, None]
    zeros = tl.zeros((ROWS, STEP_SIZE, COLUMNS), tl.float32)
    carry = tl.sum(add_tails(zeros, tails, first_tail, tail_count, column, WIDTH), 1)

    max_length = tl.max(length, 0)
    edge_offset = 0
    while edge_offset < max_length:
        index, is_valid = last - (edge_offset + step), edge_offset + step < length[:, None, None]
        source, mask = tl.load(sources + index, is_valid, 0).to(tl.int64), is_valid & (column < WIDTH)
        term = tl.load(weights + index, is_valid, 0.0) * tl.load(values + source * WIDTH + column, mask, 0.0)
        tl.store(out + index * WIDTH + column, carry[:, None, :] + tl.cumsum(term, 1), mask)
        carry += tl.sum(term, 1)
        edge_offset += STEP_SIZE
