"""Dot products of row pairs. Pairs that change in every step are not worth sorting into a `CsrGraph`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.cpu.arrays import allocate_tensor, to_array
from gnn_runner.ops.cpu.kernel import (
    PREFETCH_DISTANCE,
    Floats,
    Indices,
    float_array,
    index_array,
    kernel,
    serial_kernel,
)
from gnn_runner.ops.cpu.simd import LANES, item, load, prefetch, reduce_add, splat, store


class PairDots(Function):
    """Map int32 `pairs`, `[2, pair_count]`, and `values`, `[rows, width]`, to `[pair_count, 1]`."""

    @staticmethod
    def forward(ctx: Any, pairs: Tensor, values: Tensor) -> Tensor:
        ctx.save_for_backward(pairs, values)
        out = allocate_tensor(pair_count := pairs.shape[1], 1)
        _compute_dots(
            pair_count, pair_count * values.shape[1], *to_array(pairs), to_array(values), out.numpy()
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        pairs, values = ctx.saved_tensors
        grad_values = torch.zeros_like(values, memory_format=torch.contiguous_format)
        _accumulate_gradients(*to_array(pairs), to_array(values), to_array(grad), grad_values.numpy())
        return None, grad_values


@kernel(index_array(), index_array(), float_array(2), float_array(2))
def _compute_dots(
    start: int, stop: int, sources: Indices, targets: Indices, values: Floats, out: Floats
) -> None:
    width = values.shape[1]
    for pair in range(start, stop):
        ahead = min(pair + PREFETCH_DISTANCE, stop - 1)
        source_ahead, target_ahead = item(sources, ahead) * width, item(targets, ahead) * width
        source, target, dot = item(sources, pair) * width, item(targets, pair) * width, splat(0.0)
        for column in range(0, width, LANES):
            prefetch(values, source_ahead + column)
            prefetch(values, target_ahead + column)
            dot += load(values, source + column, width - column) * load(
                values, target + column, width - column
            )
        out[np.uint64(pair), 0] = reduce_add(dot)


@serial_kernel(index_array(), index_array(), *[float_array(2)] * 3)
def _accumulate_gradients(
    sources: Indices, targets: Indices, values: Floats, grad: Floats, out: Floats
) -> None:
    """Add `grad` times each endpoint's row of `values` to its partner's row of `out`, in pair order."""
    width = values.shape[1]
    for pair in range(len(sources)):
        ahead, scale = min(pair + PREFETCH_DISTANCE, len(sources) - 1), splat(item(grad, pair))
        for nodes, partners in ((sources, targets), (targets, sources)):
            row, partner = item(nodes, pair) * width, item(partners, pair) * width
            row_ahead = item(nodes, ahead) * width
            for column in range(0, width, LANES):
                prefetch(values, row_ahead + column)
                prefetch(out, row_ahead + column)
                count = width - column
                total = load(out, row + column, count) + scale * load(values, partner + column, count)
                store(out, row + column, count, total)
