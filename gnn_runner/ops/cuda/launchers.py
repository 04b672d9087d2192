"""The `EdgeScoreLaunchers` implementation for the Triton kernels. No launcher synchronizes the device."""

from typing import Any

import torch
from torch import Tensor

from gnn_runner.ops.cuda import dropout, softmax, sparse_matmul
from gnn_runner.ops.cuda import scores as score_kernels
from gnn_runner.ops.cuda.launch import count_blocks, get_tile_shape, launch
from gnn_runner.ops.cuda.pair_launchers import pair_scores as pair_scores
from gnn_runner.ops.cuda.pair_launchers import pair_scores_backward as pair_scores_backward
from gnn_runner.ops.cuda.segments import STEP_SIZE, SegmentedRows, get_launch_plan
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.masks import DropoutMask


def spmm(graph: CsrGraph, weights: Tensor, values: Tensor, transpose: bool) -> Tensor:
    plan = get_launch_plan(graph)
    rows, order, sources = plan.by_sender if transpose else (plan.by_receiver, None, plan.senders)
    out = values.new_empty(graph.num_senders if transpose else graph.num_receivers, *values.shape[1:])
    sum_rows(rows, values, out, sources, weights.contiguous(), order)
    return out


def sddmm(graph: CsrGraph, receiver_values: Tensor, sender_values: Tensor) -> Tensor:
    plan = get_launch_plan(graph)
    return launch_sddmm(plan.receivers, plan.senders, receiver_values, sender_values)


def head_scores(values: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
    node_count, heads, width = values.shape
    out = values.new_empty(node_count, 2, heads)
    tensors = values.contiguous(), vectors.contiguous(), bias.contiguous(), out
    _launch_dots(score_kernels.head_scores, tensors, node_count * heads, heads, width)
    return out


def head_scores_backward(grad: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    node_count, heads, width = values.shape
    tile_rows, columns = get_tile_shape(heads * width)
    grid = count_blocks(node_count, tile_rows), count_blocks(heads * width, columns)
    results = values.new_empty(values.shape), values.new_empty(grid[0], 2, heads, width)
    tensors = grad.contiguous(), values.contiguous(), vectors.contiguous(), *results
    shape = {"HEADS": heads, "WIDTH": width, "ROWS": tile_rows, "COLUMNS": columns}
    launch(score_kernels.head_scores_backward, grid, *tensors, node_count, **shape)
    return results


def edge_softmax(graph: CsrGraph, scores: Tensor, slope: float, log_prior: Tensor | None) -> Tensor:
    out = scores.new_empty(graph.num_edges, scores.shape[2])
    _launch_softmax(graph, scores.contiguous(), slope, log_prior, out)
    return out


def edge_softmax_backward(
    graph: CsrGraph, scores: Tensor, slope: float, alpha: Tensor, grad: Tensor, compute_prior_grad: bool
) -> tuple[Tensor, Tensor | None]:
    plan, grad_edges = get_launch_plan(graph), alpha.new_empty(alpha.shape)
    grad_prior = alpha.new_empty(alpha.shape) if compute_prior_grad else None
    _launch_softmax_backward(graph, scores.contiguous(), slope, alpha, grad, grad_prior, grad_edges)

    grad_scores, (by_sender, order, _) = scores.new_zeros(scores.shape), plan.by_sender
    sum_rows(plan.by_receiver, grad_edges.unsqueeze(2), grad_scores[:, 0])
    sum_rows(by_sender, grad_edges.unsqueeze(2), grad_scores[:, 1], sources=order)
    return grad_scores, grad_prior


def segment_softmax(graph: CsrGraph, logits: Tensor) -> Tensor:
    out = logits.new_empty(logits.shape)
    _launch_softmax(graph, None, 0.0, logits, out)
    return out


def segment_softmax_backward(graph: CsrGraph, alpha: Tensor, grad: Tensor) -> Tensor:
    out = alpha.new_empty(alpha.shape)
    _launch_softmax_backward(graph, None, 0.0, alpha, grad, out, None)
    return out


def multi_head_dropout(x: Tensor, head_count: int, mask: DropoutMask, in_place: bool = False) -> Tensor:
    rows, width = x.shape
    out = x.unsqueeze(1) if in_place else x.new_empty(rows, head_count, width)
    # Keys that were drawn on the CPU are integers. Unlike a copy, a fill does not synchronize.
    keys = (
        k if isinstance(k, Tensor) else x.new_full((), k, dtype=torch.int64) for k in (mask.shift, mask.salt)
    )
    _launch_elementwise(
        dropout.multi_head_dropout,
        out.numel(),
        x.contiguous(),
        out,
        *keys,
        dropout.to_int32(mask.threshold),
        mask.scale,
        HEADS=head_count,
        WIDTH=width,
    )
    return out


def sum_rows(
    rows: SegmentedRows,
    values: Tensor,
    out: Tensor | None,
    sources: Tensor | None = None,
    weights: Tensor | None = None,
    order: Tensor | None = None,
) -> Tensor:
    """Launch `sparse_matmul.sum_rows`, and return the tail sums. If `out` is None, compute only those."""
    _, heads, width = values.shape
    tile_rows, columns = get_tile_shape(heads * width, STEP_SIZE.value)
    tails = values.new_empty(len(rows.boundary_rows), heads * width)
    tensors = *rows, order, weights, sources, values.contiguous(), tails
    shape = {"HEADS": heads, "WIDTH": width, "ROWS": tile_rows, "COLUMNS": columns}
    for (over_tails, count), target in zip(rows.passes, (tails, out), strict=True):
        if target is not None:
            grid = count_blocks(count, tile_rows), count_blocks(heads * width, columns)
            launch(
                sparse_matmul.sum_rows,
                grid,
                *tensors,
                target,
                count,
                target.stride(0),
                TAILS=over_tails,
                **shape,
            )
    return tails


def launch_sddmm(
    receivers: Tensor, senders: Tensor, receiver_values: Tensor, sender_values: Tensor
) -> Tensor:
    _, heads, width = sender_values.shape
    out = sender_values.new_empty(len(receivers), heads)
    tensors = receivers, senders, receiver_values.contiguous(), sender_values.contiguous(), out
    _launch_dots(sparse_matmul.sddmm, tensors, out.numel(), heads, width)
    return out


def _launch_softmax(
    graph: CsrGraph, scores: Tensor | None, slope: float, log_prior: Tensor | None, out: Tensor
) -> None:
    plan, heads = get_launch_plan(graph), out.shape[1]
    rows, (tile_rows, columns) = plan.by_receiver, get_tile_shape(heads, STEP_SIZE.value)
    statistics = out.new_empty(graph.num_receivers, 2, heads)
    tails = out.new_empty(len(rows.boundary_rows), 2, heads)
    prior = None if log_prior is None else log_prior.contiguous()
    tensors = *rows, plan.senders, scores, prior, out, tails
    shape = {"HEADS": heads, "ROWS": tile_rows, "COLUMNS": columns}
    for (over_tails, count), target in zip(rows.passes, (tails, statistics), strict=True):
        grid = count_blocks(count, tile_rows), count_blocks(heads, columns)
        launch(softmax.reduce_logits, grid, *tensors, target, float(slope), count, TAILS=over_tails, **shape)
    _launch_elementwise(softmax.normalize, out.numel(), plan.receivers, statistics, out, HEADS=heads)


def _launch_softmax_backward(
    graph: CsrGraph,
    scores: Tensor | None,
    slope: float,
    alpha: Tensor,
    grad: Tensor,
    grad_prior: Tensor | None,
    grad_edges: Tensor | None,
) -> None:
    plan, heads, grad = get_launch_plan(graph), alpha.shape[1], grad.contiguous()
    mean_grads = alpha.new_empty(graph.num_receivers, heads)
    sum_rows(plan.by_receiver, grad.unsqueeze(2), mean_grads, weights=alpha)
    tensors = plan.receivers, plan.senders, scores, alpha, grad, mean_grads, grad_prior, grad_edges
    _launch_elementwise(softmax.compute_edge_gradients, alpha.numel(), *tensors, float(slope), HEADS=heads)


def _launch_dots(kernel: Any, tensors: tuple[Tensor, ...], count: int, heads: int, width: int) -> None:
    """Launch a kernel whose tile has one dot product per row."""
    tile_rows, columns = get_tile_shape(width)
    shape = {"HEADS": heads, "WIDTH": width, "ROWS": tile_rows, "COLUMNS": columns}
    launch(kernel, (count_blocks(count, tile_rows),), *tensors, count, **shape)


def _launch_elementwise(kernel: Any, count: int, *arguments: Any, **constants: int) -> None:
    size, _ = get_tile_shape(1)
    launch(kernel, (count_blocks(count, size),), *arguments, count, SIZE=size, **constants)
