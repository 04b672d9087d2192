"""Kernels that multiply each row by the matrix of its group, and their gradients."""

from typing import Any

from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.cpu.arrays import allocate_tensor, to_array
from gnn_runner.ops.cpu.kernel import Floats, Indices, float_array, index_array, kernel
from gnn_runner.ops.cpu.simd import LANES, inline, item, load, splat, store
from gnn_runner.ops.graph import CsrGraph

# The rows of a block stay in the L1 cache for all passes over them.
MEMBERS_PER_BLOCK = 64


@inline
def _load_pair(array: Floats, index: int, count: int) -> tuple[Any, Any]:
    """Load up to `count` elements into two vectors."""
    return load(array, index, count), load(array, index + LANES, count - LANES)


@inline
def _store_pair(array: Floats, index: int, count: int, low: Any, high: Any) -> None:
    store(array, index, count, low)
    store(array, index + LANES, count - LANES, high)


@inline
def _add_product(low_sum: Any, high_sum: Any, factor: float, low: Any, high: Any) -> tuple[Any, Any]:
    return low_sum + splat(factor) * low, high_sum + splat(factor) * high


@inline
def _get_four_rows(members: Indices, first: int, last: int) -> tuple[int, int, int, int]:
    return (
        item(members, first),
        item(members, min(first + 1, last)),
        item(members, min(first + 2, last)),
        item(members, min(first + 3, last)),
    )


@kernel(index_array(), index_array(), float_array(2), float_array(3), float_array(2))
def _multiply_rows(
    start: int, stop: int, offsets: Indices, members: Indices, rows: Floats, weight: Floats, out: Floats
) -> None:
    """Process four rows per load of `weight`. An incomplete set of four repeats the group's last row."""
    _, inner, width = weight.shape
    for group in range(start, stop):
        last = item(offsets, group + 1) - 1
        for member in range(item(offsets, group), last + 1, 4):
            row0, row1, row2, row3 = _get_four_rows(members, member, last)
            for column in range(0, width, 2 * LANES):
                count = width - column
                low0 = low1 = low2 = low3 = high0 = high1 = high2 = high3 = splat(0.0)
                for k in range(inner):
                    low, high = _load_pair(weight, (group * inner + k) * width + column, count)
                    low0, high0 = _add_product(low0, high0, item(rows, row0 * inner + k), low, high)
                    low1, high1 = _add_product(low1, high1, item(rows, row1 * inner + k), low, high)
                    low2, high2 = _add_product(low2, high2, item(rows, row2 * inner + k), low, high)
                    low3, high3 = _add_product(low3, high3, item(rows, row3 * inner + k), low, high)
                _store_pair(out, row0 * width + column, count, low0, high0)
                _store_pair(out, row1 * width + column, count, low1, high1)
                _store_pair(out, row2 * width + column, count, low2, high2)
                _store_pair(out, row3 * width + column, count, low3, high3)


@kernel(index_array(), index_array(), float_array(2), float_array(2), float_array(3))
def _sum_outer_products(
    start: int, stop: int, offsets: Indices, members: Indices, rows: Floats, grad: Floats, out: Floats
) -> None:
    """Add to four rows of `out` per load of `grad`. An incomplete set of four repeats the last row."""
    _, inner, width = out.shape
    for group in range(start, stop):
        group_stop = item(offsets, group + 1)
        for first in range(item(offsets, group), group_stop, MEMBERS_PER_BLOCK):
            for k0 in range(0, inner, 4):
                k1, k2, k3 = min(k0 + 1, inner - 1), min(k0 + 2, inner - 1), min(k0 + 3, inner - 1)
                for column in range(0, width, 2 * LANES):
                    count, index = width - column, group * inner * width + column
                    low0, high0 = _load_pair(out, index + k0 * width, count)
                    low1, high1 = _load_pair(out, index + k1 * width, count)
                    low2, high2 = _load_pair(out, index + k2 * width, count)
                    low3, high3 = _load_pair(out, index + k3 * width, count)
                    for member in range(first, min(first + MEMBERS_PER_BLOCK, group_stop)):
                        row = item(members, member)
                        low, high = _load_pair(grad, row * width + column, count)
                        low0, high0 = _add_product(low0, high0, item(rows, row * inner + k0), low, high)
                        low1, high1 = _add_product(low1, high1, item(rows, row * inner + k1), low, high)
                        low2, high2 = _add_product(low2, high2, item(rows, row * inner + k2), low, high)
                        low3, high3 = _add_product(low3, high3, item(rows, row * inner + k3), low, high)
                    _store_pair(out, index + k0 * width, count, low0, high0)
                    _store_pair(out, index + k1 * width, count, low1, high1)
                    _store_pair(out, index + k2 * width, count, low2, high2)
                    _store_pair(out, index + k3 * width, count, low3, high3)


def _launch_kernel(function: Any, groups: CsrGraph, size: int, *tensors: Tensor) -> None:
    offsets = groups.offsets.numpy()
    function(offsets, groups.num_edges * size // 4, offsets, groups.senders.numpy(), *map(to_array, tensors))


def _launch_matmul(groups: CsrGraph, rows: Tensor, weight: Tensor) -> Tensor:
    _, inner, width = weight.shape
    out = allocate_tensor(len(rows), width)
    _launch_kernel(_multiply_rows, groups, inner * width, rows, weight, out)
    return out


class GroupedMatmul(Function):
    @staticmethod
    def forward(ctx: Any, groups: CsrGraph, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.groups = groups
        ctx.save_for_backward(rows, weight)
        return _launch_matmul(groups, rows, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        grad_weight = weight.new_zeros(weight.shape)
        _launch_kernel(_sum_outer_products, ctx.groups, weight.shape[1:].numel(), rows, grad, grad_weight)
        return None, _launch_matmul(ctx.groups, grad, weight.mT), grad_weight
