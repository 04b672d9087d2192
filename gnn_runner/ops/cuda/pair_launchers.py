"""The launchers of the pair score's Triton kernels. No launcher synchronizes the device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnn_runner.ops.cuda import pair_scores as kernels
from gnn_runner.ops.cuda.launch import count_blocks, get_tile_shape, launch
from gnn_runner.ops.cuda.segments import STEP_SIZE, LaunchPlan, SegmentedRows, get_launch_plan
from gnn_runner.ops.edge_score_functions import PairGradients
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.reference import split_edges


class PairInputs(NamedTuple):
    """The contiguous tensors that every kernel takes, in this order."""

    receiver_values: Tensor
    sender_values: Tensor
    vector: Tensor
    edge_features: Tensor | None
    edge_projection: Tensor | None


def pair_scores(
    graph: CsrGraph,
    receiver_values: Tensor,
    sender_values: Tensor,
    vector: Tensor,
    edge_features: Tensor | None,
    edge_projection: Tensor | None,
    slope: float | None,
) -> Tensor:
    inputs = _make_contiguous(receiver_values, sender_values, vector, edge_features, edge_projection)
    plan, (heads, width) = get_launch_plan(graph), vector.shape
    out, (tile_rows, columns) = inputs.vector.new_empty(graph.num_edges, heads), get_tile_shape(width)
    arguments = plan.receivers, plan.senders, *inputs, slope, out, out.numel()
    grid = (count_blocks(out.numel(), tile_rows),)
    launch(kernels.pair_scores, grid, *arguments, **_get_constants(inputs, tile_rows, columns))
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
    inputs = _make_contiguous(receiver_values, sender_values, vector, edge_features, edge_projection)
    plan, grad = get_launch_plan(graph), grad.contiguous()
    grad_receivers, block_grads = _sum_gradients(plan.by_receiver, None, plan.senders, inputs, slope, grad)
    # The score is symmetric in its two nodes.
    swapped = inputs._replace(receiver_values=inputs.sender_values, sender_values=inputs.receiver_values)
    grad_senders, _ = _sum_gradients(*plan.by_sender, swapped, slope, grad)
    grad_vector = torch.cat(block_grads).sum(0)
    edge_grads = _compute_edge_term_gradients(plan, inputs, slope, grad, compute_feature_grad)
    return grad_receivers, grad_senders, grad_vector, *edge_grads


def _sum_gradients(
    rows: SegmentedRows,
    order: Tensor | None,
    neighbors: Tensor,
    inputs: PairInputs,
    slope: float | None,
    grad: Tensor,
) -> tuple[Tensor, list[Tensor]]:
    """Return the gradient of `inputs.receiver_values`, and without `order` the partial ones of `vector`."""
    row_size = inputs.vector.numel()
    tile_rows, columns = get_tile_shape(row_size, STEP_SIZE.value)
    out, tails = (
        grad.new_empty(inputs.receiver_values.shape),
        grad.new_empty(len(rows.boundary_rows), row_size),
    )
    constants, block_grads = _get_constants(inputs, tile_rows, columns), []
    for (over_tails, count), target in zip(rows.passes, (tails, out), strict=True):
        grid = count_blocks(count, tile_rows), count_blocks(row_size, columns)
        block_grad = None
        if order is None:
            block_grads.append(block_grad := grad.new_empty(grid[0], *inputs.vector.shape))
        arguments = *rows, neighbors, order, *inputs, slope, grad, tails, target, block_grad, count
        launch(kernels.sum_pair_gradients, grid, *arguments, TAILS=over_tails, **constants)
    return out, block_grads


def _compute_edge_term_gradients(
    plan: LaunchPlan, inputs: PairInputs, slope: float | None, grad: Tensor, compute_feature_grad: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Return the gradients of `edge_features` and `edge_projection`, as dense products per block of edges."""
    features, projection, row_size = inputs.edge_features, inputs.edge_projection, inputs.vector.numel()
    if features is None or projection is None:
        return None, None
    grad_features = features.new_empty(features.shape) if compute_feature_grad else None
    grad_projection, (tile_rows, columns) = (
        grad.new_zeros(len(projection), row_size),
        get_tile_shape(row_size),
    )
    constants = _get_constants(inputs, tile_rows, columns)
    for edges in split_edges(len(features), row_size):
        block = features[edges]
        grad_inputs = grad.new_empty(len(block), row_size)
        tensors = plan.receivers[edges], plan.senders[edges], *inputs._replace(edge_features=block)
        grid = count_blocks(len(block), tile_rows), count_blocks(row_size, columns)
        arguments = *tensors, slope, grad[edges], grad_inputs, len(block)
        launch(kernels.compute_pair_input_gradients, grid, *arguments, **constants)
        grad_projection.addmm_(block.T, grad_inputs)
        if grad_features is not None:
            torch.mm(grad_inputs, projection.flatten(1).T, out=grad_features[edges])
    return grad_features, grad_projection.view(projection.shape)


def _make_contiguous(*tensors: Any) -> PairInputs:
    return PairInputs._make(tensor if tensor is None else tensor.contiguous() for tensor in tensors)


def _get_constants(inputs: PairInputs, tile_rows: int, columns: int) -> dict[str, int]:
    heads, width = inputs.vector.shape
    feature_count = 0 if inputs.edge_features is None else inputs.edge_features.shape[1]
    return {"FEATURES": feature_count, "HEADS": heads, "WIDTH": width, "ROWS": tile_rows, "COLUMNS": columns}
