"""A weighted sum over neighbors with a low call overhead on tiny graphs."""

from torch import Tensor

from gnn_runner.nn.layer import aggregate_neighbors, apply_edge_mask
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.primitives import selects_cpu_kernels

# Up to this size of edges × width, storing the messages costs less than the kernels' autograd function.
MAX_STORED_MESSAGE_VALUES = 2**13


def add_neighbor_sum(addend: Tensor, graph: CsrGraph, values: Tensor) -> Tensor:
    """Add `aggregate_neighbors(graph, values)` to `addend`, which is `[width]` or `[receivers, width]`."""
    if (
        values.requires_grad
        and selects_cpu_kernels(values, addend)
        and graph.num_edges * values.shape[1] <= MAX_STORED_MESSAGE_VALUES
        and graph.num_senders == values.shape[0]
    ):
        weights = apply_edge_mask(graph, graph.get_weights(values.dtype))
        messages = values.index_select(0, graph.senders) * weights
        addend = addend.expand(graph.num_receivers, -1) if addend.dim() == 1 else addend
        return addend.index_add(0, graph.receivers, messages)
    return aggregate_neighbors(graph, values) + addend
