"""Kernels of the attention scores."""

import triton
import triton.language as tl

from gnn_runner.ops.cuda.segments import get_block_indices


@triton.jit(do_not_specialize=["count"])
def head_scores(
    values: tl.tensor,
    vectors: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compute the scores. Each tile row is one head of one node."""
    index = get_block_indices(ROWS)
    node, head, is_valid = index // HEADS, index % HEADS, index < count
    receiver_term = tl.zeros((ROWS, COLUMNS), tl.float32)
    sender_term = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, WIDTH, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        mask, vector = is_valid[:, None] & (column < WIDTH), vectors + head[:, None] * WIDTH + column
        value = tl.load(values + index[:, None] * WIDTH + column, mask, 0.0)
        receiver_term += value * tl.load(vector, mask, 0.0)
        sender_term += value * tl.load(vector + HEADS * WIDTH, mask, 0.0)
    score_pointer = out + node * (2 * HEADS) + head
    tl.store(score_pointer, tl.sum(receiver_term, 1) + tl.load(bias + head), is_valid)
    tl.store(score_pointer + HEADS, tl.sum(sender_term, 1) + tl.load(bias + HEADS + head), is_valid)


@triton.jit(do_not_specialize=["node_count"])
def head_scores_backward(
    grad: tl.tensor,
    values: tl.tensor,
    vectors: tl.tensor,
    grad_values: tl.tensor,
    block_grad_vectors: tl.tensor,
    node_count: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Process one block of nodes, and write its partial gradient to a row of `block_grad_vectors`."""
    node = get_block_indices(ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    in_row = column < HEADS * WIDTH
    mask, index = (node < node_count) & in_row[None, :], node * (HEADS * WIDTH) + column[None, :]
    grad_pointer = grad + node * (2 * HEADS) + (column // WIDTH)[None, :]
    receiver_term, sender_term = tl.load(grad_pointer, mask, 0.0), tl.load(grad_pointer + HEADS, mask, 0.0)

    grad_value = receiver_term * tl.load(vectors + column, in_row, 0.0)[None, :]
    grad_value += sender_term * tl.load(vectors + HEADS * WIDTH + column, in_row, 0.0)[None, :]
    tl.store(grad_values + index, grad_value, mask)

    value = tl.load(values + index, mask, 0.0)
    block_pointer = block_grad_vectors + tl.program_id(0).to(tl.int64) * (2 * HEADS * WIDTH) + column
    tl.store(block_pointer, tl.sum(receiver_term * value, 0), in_row)
    tl.store(block_pointer + HEADS * WIDTH, tl.sum(sender_term * value, 0), in_row)
