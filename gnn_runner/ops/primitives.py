"""The public primitives. Each validates its shapes and dispatches to a kernel or to the reference."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Literal, cast

import torch
from torch import Tensor

from gnn_runner.errors import InputError
from gnn_runner.ops import reference
from gnn_runner.ops.backend import KernelBackend
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.masks import sample_mask
from gnn_runner.ops.sorted_segments import SortedSegments

KernelOption = bool | Literal["triton"]

_active_kernels: ContextVar[KernelOption] = ContextVar("kernels", default=True)


@contextmanager
def use_kernels(kernels: KernelOption) -> Iterator[None]:
    """Select the backend for float32 tensors. Other dtypes always use the plain-torch reference.

    Args:
        kernels: False selects the reference on every device. True, the default, selects the Numba kernels on
            the CPU and the reference on CUDA. "triton" selects the Triton kernels on CUDA, and also on the
            CPU if `TRITON_INTERPRET=1`.
    """
    if kernels == "triton" and find_spec("triton") is None:
        raise InputError("trainer.kernels=triton needs Triton, a dependency of torch's CUDA builds on Linux.")
    token = _active_kernels.set(kernels)
    try:
        yield
    finally:
        _active_kernels.reset(token)


def get_kernel_option() -> KernelOption:
    """Return the argument of the innermost `use_kernels`."""
    return _active_kernels.get()


@cache
def _load_cpu_backend() -> KernelBackend:
    from gnn_runner.ops.cpu import backend

    return backend.BACKEND


@cache
def _load_triton() -> KernelBackend:
    from gnn_runner.ops.cuda import backend

    return backend.BACKEND


def spmm(
    graph: CsrGraph, weights: Tensor, values: Tensor, weight_dropout: float = 0.0, value_dropout: float = 0.0
) -> Tensor:
    """Multiply a sparse matrix by a dense one for each head: `out[i] = Σ_j weights[(i, j)] values[j]`.

    Args:
        weights: `[edges, heads]`.
        values: `[senders, heads, width]`. With one head it may be `[senders, width]`, and so is the result.
        weight_dropout, value_dropout: Dropout rates of the inputs. The kernels store no masked copy.

    Returns:
        `[receivers, heads, width]`; zero for a receiver with no edges.
    """
    _validate_spmm_shapes(graph, weights, values, graph.num_senders)
    masks = [sample_mask(rate, values.device) if rate else None for rate in (weight_dropout, value_dropout)]
    return select_backend(weights, values).spmm(graph, weights, values, *masks)


def spmm_transposed(graph: CsrGraph, weights: Tensor, values: Tensor) -> Tensor:
    """Multiply by the transposed matrix: `[receivers, heads, width]` to `[senders, heads, width]`."""
    _validate_spmm_shapes(graph, weights, values, graph.num_receivers)
    return select_backend(weights, values).spmm_transposed(graph, weights, values)


def head_scores(values: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
    """Compute each node's attention score as a receiver (index 0) and as a sender (index 1).

    Args:
        values: `[nodes, heads, width]`.
        vectors: `[2, heads, width]`.
        bias: `[2, heads]`.

    Returns:
        `[nodes, 2, heads]`: the dot product of value and vector, plus the bias.
    """
    _, heads, width = values.shape
    validate_shape("vectors", vectors, 2, heads, width)
    validate_shape("bias", bias, 2, heads)
    return select_backend(values, vectors, bias).head_scores(values, vectors, bias)


def edge_softmax(
    graph: CsrGraph, scores: Tensor, negative_slope: float, log_prior: Tensor | None = None
) -> Tensor:
    """Compute the softmax of `LeakyReLU(receiver score + sender score)` over each receiver's edges.

    Args:
        scores: `[senders, 2, heads]`, as returned by `head_scores`.
        log_prior: `[edges, heads]`, added after the LeakyReLU.

    Returns:
        `[edges, heads]`.
    """
    _validate_scores(graph, scores, scores.shape[-1])
    if log_prior is None:
        return select_backend(scores).edge_softmax(graph, scores, negative_slope, None)
    validate_shape("log_prior", log_prior, graph.num_edges, scores.shape[-1])
    return select_backend(scores, log_prior).edge_softmax(graph, scores, negative_slope, log_prior)


def attention(
    graph: CsrGraph,
    scores: Tensor,
    values: Tensor,
    negative_slope: float,
    weight_dropout: float = 0.0,
    value_dropout: float = 0.0,
) -> Tensor:
    """Compute `spmm` with the weights of `edge_softmax`. The CPU kernel stores nothing per edge."""
    _, heads, width = values.shape
    _validate_scores(graph, scores, heads)
    validate_shape("values", values, graph.num_senders, heads, width)
    masks = [sample_mask(rate, values.device) if rate else None for rate in (weight_dropout, value_dropout)]
    return select_backend(scores, values).attention(graph, scores, values, negative_slope, *masks)


def sort_segments(graph: CsrGraph, scores: Tensor) -> SortedSegments:
    """Sort the entries of each column of a square matrix by the scores of their rows.

    Args:
        scores: `[nodes, 2]`, each node's score as a receiver and as a sender.
    """
    if graph.num_receivers != graph.num_senders:
        raise ValueError(f"graph must be a square matrix, not {graph.num_receivers} × {graph.num_senders}.")
    validate_shape("scores", scores, graph.num_receivers, 2)
    return select_backend(scores).sort_segments(graph, scores)


def scan_factors(
    segments: SortedSegments, log_weights: Tensor, log_scales: Tensor, scores: Tensor, negative_slope: float
) -> tuple[Tensor, Tensor]:
    """Factorize `exp(LeakyReLU(s_i + t_j)) ⊙ (T S Tᵀ)`, with scaled rows, for `segmented_scan`.

    Each row is scaled so that its largest term is 1, and no factor is above 1, for any scores. The
    scaling has no gradient, so the caller must normalise the rows.

    Args:
        log_weights: `[entries]` of T, in its graph's order.
        log_scales: `[columns]`, the diagonal of S.
        scores: `[nodes, 2]`, the scores by which `segments` was sorted.

    Returns:
        `[entries, 2]` for the receivers and for the senders. The columns are the LeakyReLU branches.
    """
    validate_shape("log_weights", log_weights, len(segments.senders.nodes))
    validate_shape("log_scales", log_scales, len(segments.offsets) - 1)
    validate_shape("scores", scores, len(log_scales), 2)
    backend = select_backend(log_weights, log_scales, scores)
    return backend.scan_factors(segments, log_weights, log_scales, scores, negative_slope)


def segmented_scan(segments: SortedSegments, left: Tensor, right: Tensor, values: Tensor) -> Tensor:
    """Compute `out_i = Σ_k Σ_j left[(i, k), b] right[(j, k), b] values_j` in time linear in the entries.

    `b` is 0 where the scores of i and j sum above zero, and 1 elsewhere.

    Args:
        left: `[entries, 2]`, in the order of `segments.receivers`.
        right: `[entries, 2]`, in the order of `segments.senders`.
        values: `[nodes, width]`.
    """
    validate_shape("left", left, len(segments.receivers.nodes), 2)
    validate_shape("right", right, len(segments.senders.nodes), 2)
    validate_shape("values", values, len(segments.offsets) - 1, values.shape[-1])
    return select_backend(left, right, values).segmented_scan(segments, left, right, values)


def neighbor_max(graph: CsrGraph, values: Tensor) -> Tensor:
    """Take the maximum over senders: `[senders, width]` to `[receivers, width]`, zero without edges."""
    validate_shape("values", values, graph.num_senders, values.shape[-1])
    return select_backend(values).neighbor_max(graph, values)


def multi_head_dropout(x: Tensor, rate: float, head_count: int) -> Tensor:
    """Expand `[rows, width]` to `[rows, head_count, width]`, with an independent dropout mask per head."""
    return select_backend(x).multi_head_dropout(x, head_count, sample_mask(rate, x.device))


def dropout_matmul(x: Tensor, weight: Tensor, rate: float) -> Tensor:
    """Multiply `[rows, in]` by `[in, heads, width]`, with an independent dropout mask on `x` per head."""
    validate_shape("weight", weight, x.shape[1], *weight.shape[-2:])
    return select_backend(x, weight).dropout_matmul(x, weight, sample_mask(rate, x.device))


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate`, and scale the rest by `1 / (1 - rate)`."""
    if rate == 0:
        return x
    return multi_head_dropout(x.reshape(-1, 1), rate, 1).view(x.shape)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two dense matrices. Unlike the other primitives, it follows autocast's precision."""
    if _is_autocast_enabled(left):
        return left @ right
    return select_backend(left, right).matmul(left, right)


def grouped_matmul(groups: CsrGraph, rows: Tensor, weight: Tensor) -> Tensor:
    """Multiply each row by the matrix of its group.

    Args:
        groups: The result of `CsrGraph.from_groups`.
        rows: `[rows, in]`.
        weight: `[groups, in, out]`.
    """
    validate_shape("rows", rows, groups.num_senders, rows.shape[-1])
    validate_shape("weight", weight, groups.num_receivers, rows.shape[-1], weight.shape[-1])
    return select_backend(rows, weight).grouped_matmul(groups, rows, weight)


def select_backend(*tensors: Tensor) -> KernelBackend | ModuleType:
    """Return the implementation of the primitives for the floating-point arguments `tensors`."""
    if _is_autocast_enabled(tensors[0]):
        return cast(KernelBackend, _AutocastBackend(tensors[0].device.type))
    if torch.compiler.is_compiling():
        return _select_compiled_backend(tensors)
    kernels = _active_kernels.get()
    if kernels == "triton" and all(map(_is_triton_compatible, tensors)):
        return _load_triton()
    for tensor in tensors:
        if not tensor.is_cpu or tensor.dtype is not torch.float32:
            return reference
    return _load_cpu_backend() if kernels else reference


def selects_cpu_kernels(*tensors: Tensor) -> bool:
    """Return whether `select_backend` returns the eager CPU kernels for `tensors`."""
    return (
        not torch.compiler.is_compiling()
        and tensors[0].is_cpu
        and (backend := select_backend(*tensors)) is not reference
        and backend is _load_cpu_backend()
    )


def _select_compiled_backend(tensors: tuple[Tensor, ...]) -> KernelBackend | ModuleType:
    """Use the registered operators where the eager path has kernels, which it calls with less overhead."""
    from gnn_runner.ops import operators

    kernels = operators.get_kernel_option()
    has_kernels = all(
        tensor.dtype is torch.float32 and (tensor.is_cpu or (tensor.is_cuda and kernels == "triton"))
        for tensor in tensors
    )
    return operators.BACKEND if kernels and has_kernels else reference


def _is_autocast_enabled(tensor: Tensor) -> bool:
    # The first test is several times as fast as the second.
    return torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(tensor.device.type)


class _AutocastBackend:
    """Run each primitive in at least float32, as autocast does for torch's sums and softmax."""

    def __init__(self, device_type: str) -> None:
        self._device_type = device_type

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call_primitive, name)

    def _call_primitive(self, name: str, *arguments: Any) -> Any:
        promoted = [
            value.to(torch.promote_types(value.dtype, torch.float32)) if _is_float_tensor(value) else value
            for value in arguments
        ]
        with torch.autocast(self._device_type, enabled=False):
            return getattr(select_backend(*filter(_is_float_tensor, promoted)), name)(*promoted)


def _is_float_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _is_triton_compatible(tensor: Tensor) -> bool:
    is_supported_device = tensor.is_cuda or (tensor.is_cpu and os.environ.get("TRITON_INTERPRET") == "1")
    return is_supported_device and tensor.dtype is torch.float32


def _validate_scores(graph: CsrGraph, scores: Tensor, head_count: int) -> None:
    validate_shape("scores", scores, graph.num_senders, 2, head_count)
    if graph.num_receivers > graph.num_senders:
        raise ValueError(
            f"graph.num_receivers={graph.num_receivers} must not exceed num_senders={graph.num_senders}."
        )


def _validate_spmm_shapes(graph: CsrGraph, weights: Tensor, values: Tensor, row_count: int) -> None:
    shape = values.shape
    validate_shape("weights", weights, graph.num_edges, shape[1] if len(shape) == 3 else 1)
    validate_shape("values", values, row_count, *shape[1:-1][:1], shape[-1])


def validate_shape(name: str, tensor: Tensor, *shape: int) -> None:
    # The kernels do not check bounds, so an invalid shape must be rejected before the launch.
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}.")
