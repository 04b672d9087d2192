"""Kernels of the pair score. `slope` is None for tanh, and `FEATURES` is 0 without an edge term."""

import triton
import triton.language as tl

from gnn_runner.ops.cuda.segments import STEP_SIZE, find_segments, get_block_indices
from gnn_runner.ops.cuda.sparse_matmul import add_tails


@triton.jit
def _add_edge_term(
    total: tl.tensor,
    edge_features: tl.tensor,
    edge_projection: tl.tensor,
    edge: tl.tensor,
    is_edge: tl.tensor,
    column: tl.tensor,
    is_column: tl.tensor,
    FEATURES: tl.constexpr,
    ROW_SIZE: tl.constexpr,
) -> tl.tensor:
    if edge_features is not None:
        for feature in range(FEATURES):
            factor = tl.load(edge_features + edge * FEATURES + feature, is_edge, 0.0)
            total += factor * tl.load(edge_projection + feature * ROW_SIZE + column, is_column, 0.0)
    return total


@triton.jit
def _apply_activation(x: tl.tensor, slope: tl.tensor) -> tuple:
    """Return the activation of `x`, and its derivative."""
    if slope is None:
        # The interpreter cannot call libdevice's tanh. Near zero, `1 - decay` would lose its leading digits.
        decay, square = tl.exp(-2.0 * tl.abs(x)), x * x
        ratio = (1.0 - decay) / (1.0 + decay)
        series = (((square * (62 / 2835) - 17 / 315) * square + 2 / 15) * square - 1 / 3) * square + 1.0
        output = tl.where(tl.abs(x) < 0.25, series * x, tl.where(x > 0, ratio, -ratio))
        derivative = 1.0 - output * output
    else:
        derivative = tl.where(x > 0, 1.0, slope)
        output = x * derivative
    return output, derivative


@triton.jit(do_not_specialize=["count"])
def pair_scores(
    receivers: tl.tensor,
    senders: tl.tensor,
    receiver_values: tl.tensor,
    sender_values: tl.tensor,
    vector: tl.tensor,
    edge_features: tl.tensor,
    edge_projection: tl.tensor,
    slope: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    FEATURES: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compute the scores. Each tile row is one head of one edge."""
    index = get_block_indices(ROWS)
    edge, head, is_valid = (index // HEADS)[:, None], (index % HEADS)[:, None], (index < count)[:, None]
    receiver = tl.load(receivers + edge, is_valid, 0).to(tl.int64)
    sender = tl.load(senders + edge, is_valid, 0).to(tl.int64)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, WIDTH, COLUMNS):
        channel = start + tl.arange(0, COLUMNS)[None, :]
        column, mask = head * WIDTH + channel, is_valid & (channel < WIDTH)
        x = tl.load(receiver_values + receiver * (HEADS * WIDTH) + column, mask, 0.0)
        x += tl.load(sender_values + sender * (HEADS * WIDTH) + column, mask, 0.0)
        x = _add_edge_term(
            x, edge_features, edge_projection, edge, is_valid, column, mask, FEATURES, HEADS * WIDTH
        )
        output, _ = _apply_activation(x, slope)
        total += output * tl.load(vector + column, mask, 0.0)
    tl.store(out + index, tl.sum(total, 1), index < count)


@triton.jit(do_not_specialize=["count"])
def sum_pair_gradients(
    offsets: tl.tensor,
    boundary_rows: tl.tensor,
    neighbors: tl.tensor,
    order: tl.tensor,
    row_values: tl.tensor,
    neighbor_values: tl.tensor,
    vector: tl.tensor,
    edge_features: tl.tensor,
    edge_projection: tl.tensor,
    slope: tl.tensor,
    grad: tl.tensor,
    tails: tl.tensor,
    out: tl.tensor,
    block_grad_vector: tl.tensor,
    count: tl.tensor,
    TAILS: tl.constexpr,
    FEATURES: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Sum the gradient of `row_values` per segment. A tile is `[segments, edges, columns]`.

    `order` is each edge's index in `grad` and `edge_features`, or None for the identity. Unless
    `block_grad_vector` is None, each program writes its partial gradient of `vector` to a row of it.
    """
    segment = get_block_indices(ROWS)
    row, first, length, first_tail, tail_count = find_segments(
        offsets, boundary_rows, segment, segment < count, TAILS
    )
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    column, step = columns[None, None, :], tl.arange(0, STEP_SIZE)[None, :, None]
    in_row, mask = column < HEADS * WIDTH, (segment < count)[:, None] & (columns < HEADS * WIDTH)[None, :]
    row_value = tl.load(row_values + row[:, None] * (HEADS * WIDTH) + columns[None, :], mask, 0.0)[:, None, :]
    total = tl.zeros((ROWS, STEP_SIZE, COLUMNS), tl.float32)
    grad_vector = tl.zeros((ROWS, STEP_SIZE, COLUMNS), tl.float32)

    max_length = tl.max(length, 0)
    edge_offset = 0
    while edge_offset < max_length:
        edge = first[:, None, None] + (edge_offset + step)
        is_edge = (edge_offset + step < length[:, None, None]) & (segment < count)[:, None, None]
        neighbor = tl.load(neighbors + edge, is_edge, 0).to(tl.int64)
        if order is not None:
            edge = tl.load(order + edge, is_edge, 0).to(tl.int64)
        x = row_value + tl.load(neighbor_values + neighbor * (HEADS * WIDTH) + column, is_edge & in_row, 0.0)
        x = _add_edge_term(
            x, edge_features, edge_projection, edge, is_edge, column, in_row, FEATURES, HEADS * WIDTH
        )
        output, derivative = _apply_activation(tl.where(is_edge, x, 0.0), slope)
        grad_score = tl.load(grad + edge * HEADS + column // WIDTH, is_edge & in_row, 0.0)
        total += grad_score * derivative
        grad_vector += grad_score * output
        edge_offset += STEP_SIZE

    total *= tl.load(vector + column, in_row, 0.0)
    if not TAILS:
        total = add_tails(total, tails, first_tail, tail_count, column, HEADS * WIDTH)
    tl.store(out + segment[:, None] * (HEADS * WIDTH) + columns[None, :], tl.sum(total, 1), mask)
    if block_grad_vector is not None:
        block_pointer = block_grad_vector + tl.program_id(0).to(tl.int64) * (HEADS * WIDTH) + columns
        tl.store(block_pointer, tl.sum(tl.sum(grad_vector, 1), 0), columns < HEADS * WIDTH)


@triton.jit(do_not_specialize=["count"])
def compute_pair_input_gradients(
    receivers: tl.tensor,
    senders: tl.tensor,
    receiver_values: tl.tensor,
    sender_values: tl.tensor,
    vector: tl.tensor,
    edge_features: tl.tensor,
    edge_projection: tl.tensor,
    slope: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    FEATURES: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write the gradient of the activation's input, `[count, HEADS × WIDTH]`, for one block of edges."""
    edge = get_block_indices(ROWS)[:, None]
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    is_edge, in_row = edge < count, column < HEADS * WIDTH
    receiver = tl.load(receivers + edge, is_edge, 0).to(tl.int64)
    sender = tl.load(senders + edge, is_edge, 0).to(tl.int64)
    x = tl.load(receiver_values + receiver * (HEADS * WIDTH) + column, is_edge & in_row, 0.0)
    x += tl.load(sender_values + sender * (HEADS * WIDTH) + column, is_edge & in_row, 0.0)
    x = _add_edge_term(
        x, edge_features, edge_projection, edge, is_edge, column, in_row, FEATURES, HEADS * WIDTH
    )
    _, derivative = _apply_activation(x, slope)
    grad_score = tl.load(grad + edge * HEADS + column // WIDTH, is_edge & in_row, 0.0)
    grad_x = grad_score * derivative * tl.load(vector + column, in_row, 0.0)
    tl.store(out + edge * (HEADS * WIDTH) + column, grad_x, is_edge & in_row)
