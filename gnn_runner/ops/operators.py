"""The backend for `torch.compile`: the kernel launchers as `torch.library` operators.

Dynamo traces the same autograd functions as the eager path runs, and treats each launcher as opaque. A
decorated function only allocates a launcher's outputs. This module is imported on the first compilation.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import Function

from gnn_runner.ops import head_dropout, primitives
from gnn_runner.ops.backend import KernelBackend
from gnn_runner.ops.edge_score_functions import EdgeScoreLaunchers, PairGradients
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.masks import DropoutMask
from gnn_runner.ops.registration import register_operator
from gnn_runner.ops.sorted_segments import SortedSegments


@torch.compiler.assume_constant_result
def get_kernel_option() -> Any:
    """Return the option of `use_kernels`, which becomes a constant of the compiled function."""
    return primitives.get_kernel_option()


def _import_launchers(arguments: tuple[Any, ...]) -> Any:
    """Return the launchers for the device of the first tensor in `arguments`."""
    is_cpu = next(argument for argument in arguments if isinstance(argument, Tensor)).is_cpu
    return import_module("gnn_runner.ops.cpu.launchers" if is_cpu else "gnn_runner.ops.cuda.launchers")


def _register_launcher(allocate_outputs: Callable[..., Any]) -> Callable[..., Any]:
    """Register the device launcher that has the name of `allocate_outputs`."""
    name = allocate_outputs.__name__
    return register_operator(
        lambda *arguments: getattr(_import_launchers(arguments), name)(*arguments), allocate_outputs
    )


@_register_launcher
def spmm(graph: CsrGraph, weights: Tensor, values: Tensor, transpose: bool) -> Tensor:
    return values.new_empty(graph.num_senders if transpose else graph.num_receivers, *values.shape[1:])


@_register_launcher
def sddmm(graph: CsrGraph, receiver_values: Tensor, sender_values: Tensor) -> Tensor:
    return sender_values.new_empty(graph.num_edges, sender_values.shape[1])


@_register_launcher
def head_scores(values: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
    return values.new_empty(values.shape[0], *bias.shape)


def _launch_head_scores_backward(*arguments: Tensor) -> tuple[Tensor, Tensor]:
    """Sum the blocks of the gradient of `vectors`, whose number depends on the device."""
    grad_values, block_grad_vectors = _import_launchers(arguments).head_scores_backward(*arguments)
    return grad_values, block_grad_vectors.sum(0, keepdim=True)


@partial(register_operator, _launch_head_scores_backward)
def head_scores_backward(grad: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    return values.new_empty(values.shape), vectors.new_empty(1, *vectors.shape)


@_register_launcher
def edge_softmax(graph: CsrGraph, scores: Tensor, slope: float, log_prior: Tensor | None) -> Tensor:
    return scores.new_empty(graph.num_edges, scores.shape[2])


@_register_launcher
def edge_softmax_backward(
    graph: CsrGraph, scores: Tensor, slope: float, alpha: Tensor, grad: Tensor, compute_prior_grad: bool
) -> tuple[Tensor, Tensor | None]:
    return scores.new_empty(scores.shape), alpha.new_empty(alpha.shape) if compute_prior_grad else None


@_register_launcher
def pair_scores(
    graph: CsrGraph,
    receiver_values: Tensor,
    sender_values: Tensor,
    vector: Tensor,
    edge_features: Tensor | None,
    edge_projection: Tensor | None,
    slope: float | None,
) -> Tensor:
    return vector.new_empty(graph.num_edges, vector.shape[0])


@_register_launcher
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
    inputs = (
        receiver_values,
        sender_values,
        vector,
        edge_features if compute_feature_grad else None,
        edge_projection,
    )
    return cast(
        PairGradients, tuple(None if tensor is None else tensor.new_empty(tensor.shape) for tensor in inputs)
    )


@_register_launcher
def segment_softmax(graph: CsrGraph, logits: Tensor) -> Tensor:
    return logits.new_empty(logits.shape)


@_register_launcher
def segment_softmax_backward(graph: CsrGraph, alpha: Tensor, grad: Tensor) -> Tensor:
    return alpha.new_empty(alpha.shape)


@_register_launcher
def multi_head_dropout(x: Tensor, head_count: int, mask: DropoutMask) -> Tensor:
    return x.new_empty(x.shape[0], head_count, x.shape[1])


@partial(register_operator, lambda *args: head_dropout.launch_forward(_import_launchers(args), *args))
def dropout_matmul(x: Tensor, weight: Tensor, mask: DropoutMask) -> Tensor:
    return x.new_empty(x.shape[0], *weight.shape[1:])


@partial(register_operator, lambda *args: head_dropout.launch_backward(_import_launchers(args), *args))
def dropout_matmul_backward(
    x: Tensor, weight: Tensor, mask: DropoutMask, grad: Tensor, compute_input_grad: bool
) -> tuple[Tensor | None, Tensor]:
    return x.new_empty(x.shape) if compute_input_grad else None, weight.new_empty(weight.shape)


def _launch_scan(*arguments: Any) -> tuple[Tensor | None, Tensor | None]:
    """Return None for each result that is not requested, for which a launcher may return a placeholder."""
    *_, values, grad_output, compute_output = arguments
    module_name = (
        "gnn_runner.ops.cpu.scan_functions" if values.is_cpu else "gnn_runner.ops.cuda.segmented_scan"
    )
    out, grad_left = import_module(module_name).launch_scan(*arguments)
    return out if compute_output else None, None if grad_output is None else grad_left


@partial(register_operator, _launch_scan)
def segmented_scan(
    segments: SortedSegments,
    left: Tensor,
    right: Tensor,
    values: Tensor,
    grad_output: Tensor | None,
    compute_output: bool,
) -> tuple[Tensor | None, Tensor | None]:
    out = values.new_empty(values.shape) if compute_output else None
    return out, None if grad_output is None else left.new_empty(left.shape)


class _DropoutMatmul(Function):
    """Call one operator per pass. Tracing `head_dropout.DropoutMatmul` would unroll its loop over blocks."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, mask: DropoutMask) -> Tensor:
        ctx.mask = mask
        ctx.save_for_backward(x, weight)
        return dropout_matmul(x, weight, mask)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *dropout_matmul_backward(*ctx.saved_tensors, ctx.mask, grad, ctx.needs_input_grad[0]), None


def _call_primitive(primitive: Callable[..., Any], *arguments: Any) -> Any:
    # Dynamo allows no side effects inside an autograd function, so the transposes are cached before it.
    for argument in arguments:
        if isinstance(argument, CsrGraph):
            _ = argument.transposed
    return primitive(*arguments)


def _create_backend() -> KernelBackend:
    launchers = SimpleNamespace(
        spmm=spmm,
        sddmm=sddmm,
        head_scores=head_scores,
        head_scores_backward=head_scores_backward,
        edge_softmax=edge_softmax,
        pair_scores=pair_scores,
        pair_scores_backward=pair_scores_backward,
        segment_softmax=segment_softmax,
        segment_softmax_backward=segment_softmax_backward,
        edge_softmax_backward=edge_softmax_backward,
        multi_head_dropout=lambda x, head_count, mask, in_place=False: multi_head_dropout(
            x, head_count, mask
        ),
    )
    backend = KernelBackend(cast(EdgeScoreLaunchers, launchers), segmented_scan)
    backend.dropout_matmul = partial(_DropoutMatmul.apply)
    vars(backend).update(
        {name: partial(_call_primitive, primitive) for name, primitive in vars(backend).items()}
    )
    return backend


BACKEND = _create_backend()
