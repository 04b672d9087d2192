"""Dense matrix products on the CPU."""

import platform
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.cpu.simd import LANES

_HAS_ONEDNN = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
# Multiply-adds below which oneDNN's setup overhead exceeds its speedup.
_MIN_ONEDNN_WORK = 20_000_000
_NARROW_WIDTH, _MIN_TRANSPOSED_VALUES = 16, 20_000


def _onednn_matmul(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


class _OneDnnMatmul(Function):
    """torch sends float32 products to MKL, which runs at half of oneDNN's speed on AMD's AVX-512 cores."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _onednn_matmul(left, right.contiguous())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), grad = ctx.saved_tensors, grad.contiguous()
        grad_left = grad_right = None
        if ctx.needs_input_grad[0]:
            grad_left = _onednn_matmul(grad, right.contiguous().T)
        if ctx.needs_input_grad[1]:
            grad_right = _compute_weight_gradient(left, grad)
        return grad_left, grad_right


def _compute_weight_gradient(left: Tensor, grad: Tensor) -> Tensor:
    """Compute `leftᵀ grad`. oneDNN copies the transposed operand, so it suits a narrow or wide `grad`."""
    if grad.shape[1] <= _NARROW_WIDTH:
        return _onednn_matmul(grad.T, left).T
    # Only with AVX-512 is oneDNN faster than MKL by more than the cost of the copy.
    if grad.shape[1] >= 256 and LANES == 16:
        return _onednn_matmul(left.T, grad)
    return (grad.T @ left).T if 4 * grad.shape[1] <= left.shape[1] else left.T @ grad


def matmul(left: Tensor, right: Tensor) -> Tensor:
    width = right.shape[1]
    if _HAS_ONEDNN and left.numel() * max(width, _NARROW_WIDTH) >= _MIN_ONEDNN_WORK:
        return _OneDnnMatmul.apply(left, right)
    if width < _NARROW_WIDTH and left.numel() >= _MIN_TRANSPOSED_VALUES:
        # MKL is several times as fast with the narrow side on the left, in both passes.
        return (right.T.contiguous() @ left.T).T.contiguous()
    return left @ right
