"""Kernels of the online softmax over each receiver's edges.

The statistics of a set of logits are `[2, heads]`: their maximum, and the sum of `exp(logit - maximum)`.
"""

import triton
import triton.language as tl

from gnn_runner.ops.cuda.segments import STEP_SIZE, find_segments, get_block_indices

# The maximum of an empty set. It is finite, because the difference of two infinities is NaN.
MIN_LOGIT = tl.constexpr(-3.4e38)


@triton.jit
def _merge_statistics(
    maximum: tl.tensor, total: tl.tensor, other_maxima: tl.tensor, other_totals: tl.tensor
) -> tuple:
    """Merge `[rows, STEP_SIZE, heads]` statistics into `[rows, heads]` statistics."""
    new_maximum = tl.maximum(maximum, tl.max(other_maxima, 1))
    added = tl.sum(other_totals * tl.exp(other_maxima - new_maximum[:, None, :]), 1)
    return new_maximum, total * tl.exp(maximum - new_maximum) + added


@triton.jit(do_not_specialize=["count"])
def reduce_logits(
    offsets: tl.tensor,
    boundary_rows: tl.tensor,
    senders: tl.tensor,
    scores: tl.tensor,
    log_prior: tl.tensor,
    logits: tl.tensor,
    tails: tl.tensor,
    out: tl.tensor,
    slope: tl.tensor,
    count: tl.tensor,
    TAILS: tl.constexpr,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Store every edge's logits, and their statistics. A tile is `[segments, edges, heads]`.

    `scores` or `log_prior` may be None, and then adds no term.
    """
    segment = get_block_indices(ROWS)
    row, first, length, first_tail, tail_count = find_segments(
        offsets, boundary_rows, segment, segment < count, TAILS
    )
    heads = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    head, step = heads[None, None, :], tl.arange(0, STEP_SIZE)[None, :, None]
    mask = (segment < count)[:, None] & (heads < HEADS)[None, :]
    if scores is not None:
        receiver_score = tl.load(scores + row[:, None] * (2 * HEADS) + heads[None, :], mask, 0.0)[:, None, :]
    maximum, total = tl.full((ROWS, COLUMNS), MIN_LOGIT, tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)

    max_length = tl.max(length, 0)
    edge_offset = 0
    while edge_offset < max_length:
        edge, is_edge = (
            first[:, None, None] + (edge_offset + step),
            edge_offset + step < length[:, None, None],
        )
        is_valid, logit = is_edge & (head < HEADS), tl.zeros((ROWS, STEP_SIZE, COLUMNS), tl.float32)
        if scores is not None:
            sender = tl.load(senders + edge, is_edge, 0).to(tl.int64)
            raw = receiver_score + tl.load(scores + (2 * sender + 1) * HEADS + head, is_valid, 0.0)
            logit = tl.where(raw > 0, raw, raw * slope)
        if log_prior is not None:
            logit += tl.load(log_prior + edge * HEADS + head, is_valid, 0.0)
        tl.store(logits + edge * HEADS + head, logit, is_valid)
        maximum, total = _merge_statistics(
            maximum, total, tl.where(is_valid, logit, MIN_LOGIT), is_valid.to(tl.float32)
        )
        edge_offset += STEP_SIZE

    if not TAILS:
        max_tail_count = tl.max(tail_count, 0)
        tail_offset = 0
        while tail_offset < max_tail_count:
            tail = tails + (first_tail[:, None, None] + (tail_offset + step)) * (2 * HEADS) + head
            exists = (tail_offset + step < tail_count[:, None, None]) & (head < HEADS)
            maximum, total = _merge_statistics(
                maximum, total, tl.load(tail, exists, MIN_LOGIT), tl.load(tail + HEADS, exists, 0.0)
            )
            tail_offset += STEP_SIZE

    statistics_pointer = out + segment[:, None] * (2 * HEADS) + heads[None, :]
    tl.store(statistics_pointer, maximum, mask)
    tl.store(statistics_pointer + HEADS, total, mask)


@triton.jit(do_not_specialize=["count"])
def normalize(
    receivers: tl.tensor,
    statistics: tl.tensor,
    logits: tl.tensor,
    count: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """Overwrite `logits` with their softmax."""
    index = get_block_indices(SIZE)
    is_valid = index < count
    statistics_pointer = (
        statistics
        + tl.load(receivers + index // HEADS, is_valid, 0).to(tl.int64) * (2 * HEADS)
        + index % HEADS
    )
    exponential = tl.exp(tl.load(logits + index, is_valid, 0.0) - tl.load(statistics_pointer, is_valid, 0.0))
    tl.store(logits + index, exponential / tl.load(statistics_pointer + HEADS, is_valid, 1.0), is_valid)


@triton.jit(do_not_specialize=["count"])
def compute_edge_gradients(
    receivers: tl.tensor,
    senders: tl.tensor,
    scores: tl.tensor,
    alpha: tl.tensor,
    grad: tl.tensor,
    mean_grads: tl.tensor,
    grad_prior: tl.tensor,
    grad_edges: tl.tensor,
    slope: tl.tensor,
    count: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """Write the gradient of each edge's raw score unless `scores` is None, and likewise `grad_prior`."""
    index = get_block_indices(SIZE)
    edge, head, is_valid = index // HEADS, index % HEADS, index < count
    receiver = tl.load(receivers + edge, is_valid, 0).to(tl.int64)
    mean_grad = tl.load(mean_grads + receiver * HEADS + head, is_valid, 0.0)
    grad_logit = tl.load(alpha + index, is_valid, 0.0) * (tl.load(grad + index, is_valid, 0.0) - mean_grad)
    if grad_prior is not None:
        tl.store(grad_prior + index, grad_logit, is_valid)
    if scores is not None:
        sender = tl.load(senders + edge, is_valid, 0).to(tl.int64)
        raw = tl.load(scores + 2 * receiver * HEADS + head, is_valid, 0.0)
        raw += tl.load(scores + (2 * sender + 1) * HEADS + head, is_valid, 0.0)
        tl.store(grad_edges + index, tl.where(raw > 0, grad_logit, grad_logit * slope), is_valid)
