"""The `EdgeScoreLaunchers` implementation for the CPU kernels."""

import numpy as np
from torch import Tensor

from gnn_runner.ops.cpu import attention, dropout, sparse_matmul
from gnn_runner.ops.cpu.arrays import allocate_tensor, to_array
from gnn_runner.ops.cpu.pair_launchers import pair_scores as pair_scores
from gnn_runner.ops.cpu.pair_launchers import pair_scores_backward as pair_scores_backward
from gnn_runner.ops.cpu.scatter_matmul import prefers_scatter, scatter_matmul
from gnn_runner.ops.cpu.simd import LANES
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.masks import DropoutMask

_IDENTITY_ORDER = np.empty(0, dtype=np.int32)
_EMPTY_MATRIX = np.empty((0, 0), dtype=np.float32)


def spmm(graph: CsrGraph, weights: Tensor, values: Tensor, transpose: bool) -> Tensor:
    if transpose and prefers_scatter(graph, values):
        return scatter_matmul(graph, weights, values)
    order = _IDENTITY_ORDER
    if transpose:
        graph, permutation = graph.transposed
        order = permutation.numpy()
    _, heads, width = values.shape
    out = allocate_tensor(graph.num_receivers, heads, width)
    offsets, work = graph.offsets.numpy(), graph.num_edges * heads * max(width, LANES)
    layout = offsets, graph.senders.numpy(), order
    arrays = to_array(weights), to_array(values), out.numpy()
    if sparse_matmul.prefers_one_head_kernel(*values.shape):
        sparse_matmul.spmm_one_head(offsets, work, *layout, *arrays)
        return out
    if wide_count := sparse_matmul.count_wide_columns(heads, width):
        sparse_matmul.spmm_wide(offsets, work, *layout, wide_count, *arrays)
    if wide_count < heads * width:
        sparse_matmul.spmm(
            offsets, work, *layout, *sparse_matmul.plan_passes(heads, width, wide_count), *arrays
        )
    return out


def sddmm(graph: CsrGraph, receiver_values: Tensor, sender_values: Tensor) -> Tensor:
    _, heads, width = sender_values.shape
    out = allocate_tensor(graph.num_edges, heads)
    offsets, work = graph.offsets.numpy(), graph.num_edges * heads * max(width, LANES)
    sparse_matmul.sddmm(
        offsets, work, offsets, *map(to_array, (graph.senders, receiver_values, sender_values, out))
    )
    return out


def head_scores(values: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
    node_count, heads, _ = values.shape
    out = allocate_tensor(node_count, 2, heads)
    arrays = to_array(values), to_array(vectors), to_array(bias), out.numpy()
    attention.head_scores(node_count, 2 * values.numel(), *arrays)
    return out


def head_scores_backward(grad: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    block_count = -(-values.shape[0] // attention.NODES_PER_BLOCK)
    grad_values, block_grad_vectors = (
        allocate_tensor(*values.shape),
        vectors.new_zeros(block_count, *vectors.shape),
    )
    arrays = (
        to_array(grad),
        to_array(values),
        to_array(vectors),
        grad_values.numpy(),
        block_grad_vectors.numpy(),
    )
    attention.head_scores_backward(block_count, 4 * values.numel(), *arrays)
    return grad_values, block_grad_vectors


def edge_softmax(graph: CsrGraph, scores: Tensor, slope: float, log_prior: Tensor | None) -> Tensor:
    out = allocate_tensor(graph.num_edges, scores.shape[2])
    offsets, work = graph.offsets.numpy(), graph.num_edges * attention.WORK_PER_EDGE
    prior = _EMPTY_MATRIX if log_prior is None else to_array(log_prior)
    attention.edge_softmax(
        offsets, work, offsets, graph.senders.numpy(), to_array(scores), slope, prior, out.numpy()
    )
    return out


def edge_softmax_backward(
    graph: CsrGraph, scores: Tensor, slope: float, alpha: Tensor, grad: Tensor, compute_prior_grad: bool
) -> tuple[Tensor, Tensor | None]:
    grad_scores = scores.new_zeros(scores.shape)
    grad_prior = allocate_tensor(*alpha.shape) if compute_prior_grad else None
    results = allocate_tensor(*alpha.shape).numpy(), grad_scores.numpy()
    offsets, work = graph.offsets.numpy(), graph.num_edges * attention.WORK_PER_EDGE
    inputs = offsets, graph.senders.numpy(), to_array(scores), slope, alpha.numpy(), to_array(grad)
    prior = _EMPTY_MATRIX if grad_prior is None else grad_prior.numpy()
    attention.edge_softmax_backward(offsets, work, *inputs, prior, *results)
    transposed, order = graph.transposed
    offsets = transposed.offsets.numpy()
    attention.sum_sender_gradients(offsets, work, offsets, order.numpy(), *results)
    return grad_scores, grad_prior


def segment_softmax(graph: CsrGraph, logits: Tensor) -> Tensor:
    return edge_softmax(graph, allocate_tensor(0, 2, logits.shape[1]), 0.0, logits)


def segment_softmax_backward(graph: CsrGraph, alpha: Tensor, grad: Tensor) -> Tensor:
    out, no_scores = allocate_tensor(*alpha.shape), np.empty((0, 2, alpha.shape[1]), np.float32)
    offsets, work = graph.offsets.numpy(), graph.num_edges * attention.WORK_PER_EDGE
    inputs = offsets, graph.senders.numpy(), no_scores, 0.0, to_array(alpha), to_array(grad)
    attention.edge_softmax_backward(offsets, work, *inputs, out.numpy(), _EMPTY_MATRIX, no_scores)
    return out


def multi_head_dropout(x: Tensor, head_count: int, mask: DropoutMask, in_place: bool = False) -> Tensor:
    row_count, width = x.shape
    out = x.unsqueeze(1) if in_place else allocate_tensor(row_count, head_count, width)
    dropout.multi_head_dropout(row_count, 2 * row_count * head_count * width, to_array(x), *mask, out.numpy())
    return out
