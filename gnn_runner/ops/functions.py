"""Autograd functions shared by all kernel backends. Shapes are documented in `primitives`.

Each function saves the device's launchers for its backward pass, which on CUDA runs on a thread that does
not inherit the context variable of `use_kernels`.
"""

from typing import Any, Protocol

from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.masks import DropoutMask
from gnn_runner.ops.sorted_segments import SortedSegments


class Launchers(Protocol):
    """The kernel launchers of one device. They accept tensors of any strides and record no gradients."""

    def spmm(self, graph: CsrGraph, weights: Tensor, values: Tensor, transpose: bool) -> Tensor: ...

    def sddmm(self, graph: CsrGraph, receiver_values: Tensor, sender_values: Tensor) -> Tensor:
        """Return `[edges, heads]`: the dot product of each edge's receiver row and sender row."""

    def head_scores(self, values: Tensor, vectors: Tensor, bias: Tensor) -> Tensor: ...

    def head_scores_backward(self, grad: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradient of `values`, and the partial gradient of `vectors` per block of nodes."""

    def edge_softmax(
        self, graph: CsrGraph, scores: Tensor, slope: float, log_prior: Tensor | None
    ) -> Tensor: ...

    def edge_softmax_backward(
        self,
        graph: CsrGraph,
        scores: Tensor,
        slope: float,
        alpha: Tensor,
        grad: Tensor,
        compute_prior_grad: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the gradient of `scores`, and that of the prior if `compute_prior_grad`."""

    def multi_head_dropout(
        self, x: Tensor, head_count: int, mask: DropoutMask, in_place: bool = False
    ) -> Tensor:
        """Apply `mask` to `head_count` copies of `x`. `in_place` requires one head and a contiguous `x`."""


class ScanLauncher(Protocol):
    def __call__(
        self,
        segments: SortedSegments,
        left: Tensor,
        right: Tensor,
        values: Tensor,
        grad_output: Tensor | None,
        compute_output: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the scan if `compute_output`, and the gradient of `left` if `grad_output` is given."""


class SpMM(Function):
    """Recomputes dropout in the backward pass, so that at most one masked copy exists at a time."""

    @staticmethod
    def forward(
        ctx: Any,
        launchers: Launchers,
        transpose: bool,
        graph: CsrGraph,
        weights: Tensor,
        values: Tensor,
        weight_mask: DropoutMask | None = None,
        value_mask: DropoutMask | None = None,
    ) -> Tensor:
        ctx.arguments = launchers, transpose, graph, weight_mask, value_mask
        ctx.save_for_backward(weights, values if ctx.needs_input_grad[3] else None)
        weights, values = (
            apply_mask(launchers, weights, weight_mask),
            apply_mask(launchers, values, value_mask),
        )
        return _launch_spmm(launchers, graph, weights, values, transpose)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (launchers, transpose, graph, weight_mask, value_mask), (weights, values) = (
            ctx.arguments,
            ctx.saved_tensors,
        )
        grad, grad_weights, grad_values = grad.contiguous(), None, None
        if ctx.needs_input_grad[4]:
            grad_values = _launch_spmm(
                launchers, graph, apply_mask(launchers, weights, weight_mask), grad, not transpose
            )
            grad_values = apply_mask(launchers, grad_values, value_mask, in_place=True)
        if ctx.needs_input_grad[3]:
            values = apply_mask(launchers, values, value_mask)
            if values.dim() == 2:
                values, grad = values.unsqueeze(1), grad.unsqueeze(1)
            grad_weights = launchers.sddmm(graph, *((values, grad) if transpose else (grad, values)))
            grad_weights = apply_mask(launchers, grad_weights, weight_mask, in_place=True)
        return None, None, None, grad_weights, grad_values, None, None


def _launch_spmm(
    launchers: Launchers, graph: CsrGraph, weights: Tensor, values: Tensor, transpose: bool
) -> Tensor:
    if values.dim() == 3:
        return launchers.spmm(graph, weights, values, transpose)
    # Reshaping in the caller would add two autograd nodes, a measurable overhead on small graphs.
    return launchers.spmm(graph, weights, values.unsqueeze(1), transpose).squeeze_(1)


def apply_mask(launchers: Launchers, x: Tensor, mask: DropoutMask | None, in_place: bool = False) -> Tensor:
    return launchers.multi_head_dropout(x.reshape(-1, 1), 1, mask, in_place).view(x.shape) if mask else x


class HeadScores(Function):
    @staticmethod
    def forward(ctx: Any, launchers: Launchers, values: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
        ctx.launchers = launchers
        ctx.save_for_backward(values, vectors)
        return launchers.head_scores(values, vectors, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_values, block_grad_vectors = ctx.launchers.head_scores_backward(grad, *ctx.saved_tensors)
        return None, grad_values, block_grad_vectors.sum(0), grad.sum(0)


class EdgeSoftmax(Function):
    @staticmethod
    def forward(
        ctx: Any,
        launchers: Launchers,
        graph: CsrGraph,
        scores: Tensor,
        slope: float,
        log_prior: Tensor | None,
    ) -> Tensor:
        out = launchers.edge_softmax(graph, scores, slope, log_prior)
        ctx.arguments = launchers, graph, slope
        ctx.save_for_backward(scores, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (launchers, graph, slope), (scores, out) = ctx.arguments, ctx.saved_tensors
        grad_scores, grad_prior = launchers.edge_softmax_backward(
            graph, scores, slope, out, grad, ctx.needs_input_grad[4]
        )
        return None, None, grad_scores, None, grad_prior


class MultiHeadDropout(Function):
    @staticmethod
    def forward(ctx: Any, launchers: Launchers, x: Tensor, head_count: int, mask: DropoutMask) -> Tensor:
        ctx.arguments = launchers, mask
        return launchers.multi_head_dropout(x, head_count, mask)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        launchers, mask = ctx.arguments
        masked = launchers.multi_head_dropout(grad.flatten(1), 1, mask)
        return None, masked.squeeze(1) if grad.shape[1] == 1 else masked.view(grad.shape).sum(1), None, None


class SegmentedScan(Function):
    @staticmethod
    def forward(
        ctx: Any,
        launcher: ScanLauncher,
        segments: SortedSegments,
        left: Tensor,
        right: Tensor,
        values: Tensor,
    ) -> Tensor | None:
        ctx.arguments = launcher, segments
        ctx.save_for_backward(left, right, values)
        return launcher(segments, left, right, values, None, compute_output=True)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (launcher, segments), (left, right, values) = ctx.arguments, ctx.saved_tensors
        _, grad_left = launcher(segments, left, right, values, grad, compute_output=False)
        grad_values, grad_right = launcher(
            segments.transposed, right, left, grad, values, ctx.needs_input_grad[4]
        )
        return None, None, grad_left, grad_right, grad_values
