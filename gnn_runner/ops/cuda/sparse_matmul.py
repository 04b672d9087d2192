"""Kernels of the sparse-dense product (SpMM) and of its weight gradient (SDDMM)."""

import triton
import triton.language as tl

from gnn_runner.ops.cuda.segments import STEP_SIZE, find_segments, get_block_indices


@triton.jit
def add_tails(
    total: tl.tensor,
    tails: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    column: tl.tensor,
    SIZE: tl.constexpr,
) -> tl.tensor:
    """Add each segment's `count` rows of `tails` to the tile `total`, along its middle axis."""
    step, max_tail_count = tl.arange(0, STEP_SIZE)[None, :, None], tl.max(count, 0)
    tail_offset = 0
    while tail_offset < max_tail_count:
        tail, exists = first[:, None, None] + (tail_offset + step), tail_offset + step < count[:, None, None]
        total += tl.load(tails + tail * SIZE + column, exists & (column < SIZE), 0.0)
        tail_offset += STEP_SIZE
    return total


@triton.jit(do_not_specialize=["count"])
def sum_rows(
    offsets: tl.tensor,
    boundary_rows: tl.tensor,
    order: tl.tensor,
    weights: tl.tensor,
    sources: tl.tensor,
    values: tl.tensor,
    tails: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    out_stride: tl.tensor,
    TAILS: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Sum `weights[order[e]] × values[sources[e]]` per row. A None index is e, and None weights are 1.

    A tile is `[segments, edges, columns]`.
    """
    segment = get_block_indices(ROWS)
    _, first, length, first_tail, tail_count = find_segments(
        offsets, boundary_rows, segment, segment < count, TAILS
    )
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    column, step = columns[None, None, :], tl.arange(0, STEP_SIZE)[None, :, None]
    in_row = column < HEADS * WIDTH
    total = tl.zeros((ROWS, STEP_SIZE, COLUMNS), tl.float32)

    max_length = tl.max(length, 0)
    edge_offset = 0
    while edge_offset < max_length:
        edge, is_valid = (
            first[:, None, None] + (edge_offset + step),
            edge_offset + step < length[:, None, None],
        )
        source = edge
        if sources is not None:
            source = tl.load(sources + edge, is_valid, 0).to(tl.int64)
        term = tl.load(values + source * (HEADS * WIDTH) + column, is_valid & in_row, 0.0)
        if weights is not None:
            if order is not None:
                edge = tl.load(order + edge, is_valid, 0).to(tl.int64)
            term *= tl.load(weights + edge * HEADS + column // WIDTH, is_valid & in_row, 0.0)
        total += term
        edge_offset += STEP_SIZE

    if not TAILS:
        total = add_tails(total, tails, first_tail, tail_count, column, HEADS * WIDTH)

    mask = (segment < count)[:, None] & (columns < HEADS * WIDTH)[None, :]
    tl.store(out + segment[:, None] * out_stride + columns[None, :], tl.sum(total, 1), mask)


@triton.jit(do_not_specialize=["count"])
def sddmm(
    receivers: tl.tensor,
    senders: tl.tensor,
    receiver_values: tl.tensor,
    sender_values: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compute one dot product per edge and head, so that the work per program is independent of degree."""
    index = get_block_indices(ROWS)
    edge, head, is_valid = index // HEADS, index % HEADS, index < count
    left = (tl.load(receivers + edge, is_valid, 0).to(tl.int64) * HEADS + head) * WIDTH
    right = (tl.load(senders + edge, is_valid, 0).to(tl.int64) * HEADS + head) * WIDTH
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, WIDTH, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        mask = is_valid[:, None] & (column < WIDTH)
        receiver_value = tl.load(receiver_values + left[:, None] + column, mask, 0.0)
        total += receiver_value * tl.load(sender_values + right[:, None] + column, mask, 0.0)
    tl.store(out + index, tl.sum(total, 1), is_valid)
