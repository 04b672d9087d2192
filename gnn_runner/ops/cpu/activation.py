"""The kernels and the autograd function of `ops.activate`."""

from typing import Any

import numpy as np
import torch
from numba import int64
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.activation import KERNEL_ACTIVATIONS, Activation, BatchNormArguments
from gnn_runner.ops.cpu.arrays import allocate_tensor, to_array
from gnn_runner.ops.cpu.dropout import MASK_TYPES
from gnn_runner.ops.cpu.kernel import Floats, float_array, kernel
from gnn_runner.ops.cpu.simd import LANES, exp, inline, load, splat, store, where_greater
from gnn_runner.ops.cpu.simd_hash import apply_dropout
from gnn_runner.ops.masks import NO_DROPOUT, DropoutMask

RELU, ELU = map(KERNEL_ACTIVATIONS.index, ("relu", "elu"))

_EMPTY_VECTOR, _EMPTY_MATRIX = np.empty(0, np.float32), np.empty((0, 0), np.float32)


@inline
def _expm1(x: Any) -> Any:
    """Compute eˣ - 1 for x ≤ 0. Near zero the subtraction would cancel, so it sums the Taylor series."""
    series = splat(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0):
        series = series * x + splat(coefficient)
    return where_greater(x, splat(-0.25), series * x, exp(x) - splat(1.0))


@kernel(float_array(2), float_array(2), float_array(1), float_array(1), int64, *MASK_TYPES, float_array(2))
def _activate_rows(
    start: int,
    stop: int,
    x: Floats,
    residual: Floats,
    factors: Floats,
    bias: Floats,
    activation: int,
    shift: int,
    salt: int,
    threshold: int,
    scale: float,
    out: Floats,
) -> None:
    """Compute `dropout(activation((x + residual) × factors + bias))`. An empty operand is omitted."""
    width, zero = x.shape[1], splat(0.0)
    for row in range(start, stop):
        for column in range(0, width, LANES):
            index, count = row * width + column, width - column
            value = load(x, index, count)
            if len(residual):
                value += load(residual, index, count)
            if len(factors):
                value = value * load(factors, column, count)
            if len(bias):
                value += load(bias, column, count)
            if activation == RELU:
                value = where_greater(zero, value, zero, value)
            elif activation == ELU:
                negative_part = where_greater(zero, value, value, zero)
                value = where_greater(zero, value, _expm1(negative_part), value)
            if threshold:
                value = apply_dropout(value, index, shift, salt, threshold, scale)
            # As in the dropout kernel, the next row overwrites the excess lanes.
            store(out, index, min(stop * width - index, LANES), value)


@kernel(float_array(2), float_array(2), int64, *MASK_TYPES, float_array(2))
def _differentiate_rows(
    start: int,
    stop: int,
    grad: Floats,
    out: Floats,
    activation: int,
    shift: int,
    salt: int,
    threshold: int,
    scale: float,
    grad_input: Floats,
) -> None:
    """Compute the gradient of the activation's input, from the result `out` of `_activate_rows`."""
    width, zero, keep_rate = grad.shape[1], splat(0.0), splat(1 / scale)
    for index in range(start * width, stop * width, LANES):
        count = min(stop * width - index, LANES)
        value = load(grad, index, count)
        if activation == RELU:
            # A positive result was kept, so the mask is not computed again.
            value = where_greater(load(out, index, count), zero, value * splat(scale), zero)
        elif threshold:
            value = apply_dropout(value, index, shift, salt, threshold, scale)
        if activation == ELU:
            result = load(out, index, count)
            value = where_greater(result, zero, value, value * (result * keep_rate + splat(1.0)))
        store(grad_input, index, count, value)


class FusedActivation(Function):
    """With `norm`, `weight` and `bias` are its parameters, which autograd would not find in a tuple."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        norm: BatchNormArguments | None,
        activation: Activation | None,
        mask: DropoutMask | None,
    ) -> Tensor:
        x, out = x.contiguous(), allocate_tensor(*x.shape)
        factors, offsets = _EMPTY_VECTOR, _EMPTY_VECTOR if bias is None else to_array(bias)
        norm_tensors: tuple[Tensor, ...] = ()
        if norm is not None:
            mean, variance = norm.running_mean, norm.running_var
            if norm.training:
                mean, variance = torch.batch_norm_update_stats(x, mean, variance, norm.momentum)
            inverse_deviation = (variance + norm.eps).rsqrt_()
            factors = to_array(norm.weight) * inverse_deviation.numpy()
            offsets = offsets - to_array(mean) * factors
            norm_tensors = x, norm.weight, mean, variance, mean, inverse_deviation
        ctx.norm, ctx.options = norm, (KERNEL_ACTIVATIONS.index(activation), *(mask or NO_DROPOUT))
        arrays = x.numpy(), _EMPTY_MATRIX if residual is None else to_array(residual), factors, offsets
        _activate_rows(len(x), 2 * x.numel(), *arrays, *ctx.options, out.numpy())
        ctx.save_for_backward(out if activation else None, *norm_tensors)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (out, *norm_tensors), norm, needs_grad = ctx.saved_tensors, ctx.norm, ctx.needs_input_grad
        grad_x, grad_weight = allocate_tensor(*grad.shape), None
        arrays = to_array(grad), _EMPTY_MATRIX if out is None else out.numpy()
        _differentiate_rows(len(grad), 2 * grad.numel(), *arrays, *ctx.options, grad_x.numpy())
        if norm is None:
            grad_bias = grad_x.sum(0) if needs_grad[3] else None
        else:
            grad_x, grad_weight, grad_bias = torch.ops.aten.native_batch_norm_backward.default(
                grad_x, *norm_tensors, norm.training, norm.eps, [needs_grad[0], *needs_grad[2:4]]
            )
        return grad_x, grad_x if needs_grad[1] else None, grad_weight, grad_bias, None, None, None
