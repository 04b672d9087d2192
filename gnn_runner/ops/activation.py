"""The elementwise steps after a linear map: residual, bias, batch normalization, activation and dropout."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gnn_runner.ops import primitives
from gnn_runner.ops.masks import sample_mask

Activation = Literal[
    "elu", "relu", "leaky_relu", "gelu", "silu", "mish", "selu", "celu", "tanh", "sigmoid", "softplus"
]

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "elu": functional.elu,
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "mish": functional.mish,
    "selu": functional.selu,
    "celu": functional.celu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softplus": functional.softplus,
}

# The activations that the CPU kernel implements. It identifies each by its index.
KERNEL_ACTIVATIONS = (None, "relu", "elu")
# Without dropout, torch's operators are faster on fewer values, because their calls cost less.
MIN_KERNEL_VALUES, MIN_ELU_VALUES = 2**15, 2**12


class BatchNormArguments(NamedTuple):
    """Hold the arguments of `torch.nn.functional.batch_norm` after its input."""

    running_mean: Tensor
    running_var: Tensor
    weight: Tensor
    bias: Tensor
    training: bool
    momentum: float
    eps: float


def activate(
    x: Tensor,
    activation: Activation | None,
    dropout: float = 0.0,
    *,
    residual: Tensor | None = None,
    bias: Tensor | None = None,
    norm: BatchNormArguments | None = None,
) -> Tensor:
    """Compute `dropout(activation(norm(x + residual + bias)))`, on the CPU in one pass.

    The backward pass may read the result, so the caller must not modify it in place.

    Args:
        x, residual: `[rows, width]`.
        bias: `[width]`.
    """
    if norm is not None:
        # The statistics are those of the sum, so it is stored.
        x, residual, bias = add_terms(x, residual, bias), None, None
    if _prefers_kernel(x, activation, dropout, residual, bias, norm):
        # Imported on demand, so that importing the package does not load Numba.
        from gnn_runner.ops.cpu.activation import FusedActivation

        mask = sample_mask(dropout, x.device) if dropout else None
        weight, bias = (None, bias) if norm is None else (norm.weight, norm.bias)
        return FusedActivation.apply(x, residual, weight, bias, norm, activation, mask)
    x = add_terms(x, residual, bias) if norm is None else functional.batch_norm(x, *norm)
    return primitives.dropout(x if activation is None else ACTIVATIONS[activation](x), dropout)


def add_terms(x: Tensor, residual: Tensor | None, bias: Tensor | None) -> Tensor:
    """Compute `x + residual + bias`, omitting each term that is None."""
    x = x if residual is None else x + residual
    return x if bias is None else x + bias


def _prefers_kernel(
    x: Tensor,
    activation: Activation | None,
    dropout: float,
    residual: Tensor | None,
    bias: Tensor | None,
    norm: BatchNormArguments | None,
) -> bool:
    """Return whether the CPU kernel supports these arguments, and is faster than separate operators."""
    if activation not in KERNEL_ACTIVATIONS:
        return False
    if norm is not None and not dropout:
        # torch's batch normalization is as fast as the kernel, and its calls cost less.
        return False
    vectors = norm[:4] if norm is not None else () if bias is None else (bias,)
    matrices = () if residual is None else (residual,)
    step_count = len(matrices) + bool(vectors) + (activation is not None)
    return (
        # Of the single steps, only dropout and ELU are faster than in torch.
        (step_count > 1 or dropout > 0 or activation == "elu")
        and primitives.selects_cpu_kernels(x, *matrices, *vectors)
        and x.numel() >= (1 if dropout else MIN_ELU_VALUES if activation == "elu" else MIN_KERNEL_VALUES)
        and x.dim() == 2
        and all(matrix.shape == x.shape for matrix in matrices)
        and all(vector.shape == x.shape[1:] for vector in vectors)
    )
