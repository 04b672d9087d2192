"""Kernels of the maximum over each receiver's senders, and of its gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.cpu.arrays import allocate_tensor, to_array
from gnn_runner.ops.cpu.kernel import Floats, Indices, float_array, index_array, kernel, serial_kernel
from gnn_runner.ops.cpu.simd import LANES, item, load, splat, store, where_greater
from gnn_runner.ops.graph import CsrGraph

# The int32 -1, reinterpreted as float32.
_NO_SENDER = np.array([-1], np.int32).view(np.float32)


@kernel(index_array(), index_array(), float_array(1), float_array(1), *[float_array(2)] * 3)
def _reduce_max(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    sender_bits: Floats,
    no_sender: Floats,
    values: Floats,
    out: Floats,
    argmax: Floats,
) -> None:
    """Break ties by the first edge. A row with no edges gets zeros, and `no_sender` in `argmax`.

    `sender_bits`, `no_sender` and `argmax` are int32 reinterpreted as float32, so that vectors can hold them.
    """
    width = values.shape[1]
    for row in range(start, stop):
        first, last = item(offsets, row), item(offsets, row + 1)
        for column in range(0, width, LANES):
            count, maximum, selected = width - column, splat(0.0), splat(item(no_sender, 0))
            if first < last:
                maximum = load(values, item(senders, first) * width + column, count)
                selected = splat(item(sender_bits, first))
            for edge in range(first + 1, last):
                value = load(values, item(senders, edge) * width + column, count)
                selected = where_greater(value, maximum, splat(item(sender_bits, edge)), selected)
                maximum = where_greater(value, maximum, value, maximum)
            store(out, row * width + column, count, maximum)
            store(argmax, row * width + column, count, selected)


@serial_kernel(index_array(2), float_array(2), float_array(2))
def _scatter_gradient(argmax: Indices, grad: Floats, grad_values: Floats) -> None:
    for row in range(len(argmax)):
        if argmax.shape[1] and item(argmax, row * argmax.shape[1]) >= 0:
            for column in range(np.uint64(argmax.shape[1])):
                grad_values[np.uint32(argmax[row, column]), column] += grad[row, column]


class NeighborMax(Function):
    @staticmethod
    def forward(ctx: Any, graph: CsrGraph, values: Tensor) -> Tensor:
        out = allocate_tensor(graph.num_receivers, values.shape[1])
        ctx.argmax, ctx.shape = torch.empty_like(out, dtype=torch.int32).numpy(), values.shape
        offsets, work = graph.offsets.numpy(), graph.num_edges * values.shape[1]
        senders = graph.senders.numpy()
        layout = offsets, senders, senders.view(np.float32), _NO_SENDER
        _reduce_max(offsets, work, *layout, to_array(values), out.numpy(), ctx.argmax.view(np.float32))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_values = grad.new_zeros(ctx.shape)
        _scatter_gradient(ctx.argmax, to_array(grad), grad_values.numpy())
        return None, grad_values
