"""The launchers of the pair score's CPU kernels, which are compiled only for a model that uses them."""

from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from gnn_runner.ops.cpu.arrays import allocate_tensor, to_array
from gnn_runner.ops.cpu.kernel import Floats, Indices
from gnn_runner.ops.cpu.simd import LANES
from gnn_runner.ops.edge_score_functions import PairGradients
from gnn_runner.ops.graph import CsrGraph

_IDENTITY_ORDER = np.empty(0, dtype=np.int32)
_EMPTY_MATRIX, _EMPTY_BLOCKS = np.empty((0, 0), dtype=np.float32), np.empty((0, 0, 0), dtype=np.float32)


def pair_scores(
    graph: CsrGraph,
    receiver_values: Tensor,
    sender_values: Tensor,
    vector: Tensor,
    edge_features: Tensor | None,
    edge_projection: Tensor | None,
    slope: float | None,
) -> Tensor:
    out, offsets = allocate_tensor(graph.num_edges, vector.shape[0]), graph.offsets.numpy()
    inputs = offsets, *map(to_array, (graph.senders, receiver_values, sender_values))
    parameters = _convert_parameters(vector, edge_features, edge_projection, slope)
    _import_kernels().pair_scores(offsets, _estimate_work(graph, vector), *inputs, *parameters, out.numpy())
    return out


def pair_scores_backward(
    graph: CsrGraph,
    receiver_values: Tensor,
    sender_values: Tensor,
    vector: Tensor,
    edge_features: Tensor | None,
    edge_projection: Tensor | None,
    slope: float | None,
    grad: Tensor,
    compute_feature_grad: bool,
) -> PairGradients:
    kernels, (heads, width), work = _import_kernels(), vector.shape, _estimate_work(graph, vector)
    lane_heads, values = _get_lane_heads(heads, width), (to_array(receiver_values), to_array(sender_values))
    shared = *_convert_parameters(vector, edge_features, edge_projection, slope), lane_heads, to_array(grad)

    def sum_rows(rows: CsrGraph, order: Indices, node_values: tuple[Floats, ...], *results: Floats) -> Tensor:
        out, offsets = allocate_tensor(rows.num_receivers, heads, width), rows.offsets.numpy()
        block_offsets = np.append(offsets[: -1 : kernels.ROWS_PER_BLOCK], offsets[-1])
        inputs = offsets, rows.senders.numpy(), order, *node_values, *shared
        kernels.pair_scores_backward(block_offsets, work, *inputs, out.numpy(), *results)
        return out

    block_count = -(-graph.num_receivers // kernels.ROWS_PER_BLOCK)
    feature_count = 0 if edge_features is None else edge_features.shape[1]
    block_grads = grad.new_zeros(block_count, 1 + feature_count, lane_heads.size)
    grad_features = grad.new_zeros(graph.num_edges, feature_count) if compute_feature_grad else None
    feature_array = _EMPTY_MATRIX if grad_features is None else grad_features.numpy()
    grad_receivers = sum_rows(graph, _IDENTITY_ORDER, values, block_grads.numpy(), feature_array)
    transposed, order = graph.transposed
    grad_senders = sum_rows(transposed, order.numpy(), values[::-1], _EMPTY_BLOCKS, _EMPTY_MATRIX)
    totals = block_grads.sum(0)[:, : heads * width].unflatten(1, (heads, width))
    grad_projection = None if edge_features is None else totals[1:].clone()
    return grad_receivers, grad_senders, totals[0].clone(), grad_features, grad_projection


@cache
def _import_kernels() -> ModuleType:
    from gnn_runner.ops.cpu import pair_scores as kernels

    return kernels


def _convert_parameters(
    vector: Tensor, edge_features: Tensor | None, edge_projection: Tensor | None, slope: float | None
) -> tuple[Any, ...]:
    return (
        to_array(vector),
        _EMPTY_MATRIX if edge_features is None else to_array(edge_features),
        _EMPTY_BLOCKS if edge_projection is None else to_array(edge_projection),
        slope is None,
        slope or 0.0,
    )


def _estimate_work(graph: CsrGraph, vector: Tensor) -> int:
    """Return the approximate cost of a launch, in multiply-adds of `spmm`."""
    heads, width = vector.shape
    return 2 * graph.num_edges * heads * max(width, LANES)


@cache
def _get_lane_heads(heads: int, width: int) -> Floats:
    """Return each column's head relative to the first head of its SIMD vector, for `permute_lanes`."""
    vector_count = -(-heads * width // LANES)
    column_heads = np.arange(vector_count * LANES, dtype=np.int32).reshape(-1, LANES) // max(width, 1)
    return (column_heads - column_heads[:, :1]).view(np.float32)
