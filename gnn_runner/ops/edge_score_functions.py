"""Autograd functions of the primitives in `edge_scores`, shared by all kernel backends."""

from typing import Any, Protocol

from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.functions import Launchers
from gnn_runner.ops.graph import CsrGraph

# The gradients of receiver_values, sender_values, vector, edge_features and edge_projection.
PairGradients = tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]


class EdgeScoreLaunchers(Launchers, Protocol):
    """Extend `Launchers`. `slope` is that of the LeakyReLU, or None for tanh."""

    def pair_scores(
        self,
        graph: CsrGraph,
        receiver_values: Tensor,
        sender_values: Tensor,
        vector: Tensor,
        edge_features: Tensor | None,
        edge_projection: Tensor | None,
        slope: float | None,
    ) -> Tensor: ...

    def pair_scores_backward(
        self,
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
        """Return the inputs' gradients. That of `edge_features` is None unless `compute_feature_grad`."""

    def segment_softmax(self, graph: CsrGraph, logits: Tensor) -> Tensor: ...

    def segment_softmax_backward(self, graph: CsrGraph, alpha: Tensor, grad: Tensor) -> Tensor: ...


class PairScores(Function):
    """Saves only the inputs. The backward pass recomputes each edge's activation."""

    @staticmethod
    def forward(
        ctx: Any,
        launchers: EdgeScoreLaunchers,
        graph: CsrGraph,
        receiver_values: Tensor,
        sender_values: Tensor,
        vector: Tensor,
        edge_features: Tensor | None,
        edge_projection: Tensor | None,
        slope: float | None,
    ) -> Tensor:
        tensors = receiver_values, sender_values, vector, edge_features, edge_projection
        ctx.arguments = launchers, graph, slope
        ctx.save_for_backward(*tensors)
        return launchers.pair_scores(graph, *tensors, slope)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        launchers, graph, slope = ctx.arguments
        grads = launchers.pair_scores_backward(
            graph, *ctx.saved_tensors, slope, grad, ctx.needs_input_grad[5]
        )
        return None, None, *grads, None


class SegmentSoftmax(Function):
    @staticmethod
    def forward(ctx: Any, launchers: EdgeScoreLaunchers, graph: CsrGraph, logits: Tensor) -> Tensor:
        out = launchers.segment_softmax(graph, logits)
        ctx.arguments = launchers, graph
        ctx.save_for_backward(out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        launchers, graph = ctx.arguments
        return None, None, launchers.segment_softmax_backward(graph, *ctx.saved_tensors, grad)
