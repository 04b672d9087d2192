"""The decoders of link prediction. With the kernels, neither stores a vector for each pair.

`forward(pairs, embeddings)` returns the `[pair_count, 1]` logits of `pairs`, and
`score_all(sources, targets)` the `[source_count, target_count]` logits for two sets of embeddings.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from gnn_runner import ops
from gnn_runner.nn.projection import create_glorot_parameter
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.node_pairs import NodePairs
from gnn_runner.ops.primitives import get_kernel_option, selects_cpu_kernels, validate_shape

# With a ReLU, all pairs for which no unit is active would tie at the highest score.
NEGATIVE_SLOPE = 0.2


class DotProductDecoder(nn.Module):
    """Compute `z_source · z_target + bias`."""

    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, pairs: NodePairs, embeddings: Tensor) -> Tensor:
        return compute_pair_dots(pairs, embeddings) + self.bias

    def score_all(self, sources: Tensor, targets: Tensor) -> Tensor:
        return torch.addmm(self.bias, sources, targets.T)


class MLPDecoder(nn.Module):
    """Compute `vector · LeakyReLU(z_source W_source + z_target W_target + hidden_bias) + bias`.

    Unless `directed`, the result is the mean over both orders of the pair. The initial function is a negative
    distance between the embeddings, because an MLP is slow to learn a similarity from random weights.
    """

    def __init__(self, width: int, hidden: int, directed: bool) -> None:
        super().__init__()
        self._directed = directed
        self.source_weight = create_glorot_parameter(width, hidden, fan_in=width, fan_out=hidden)
        self.target_weight = nn.Parameter(-self.source_weight.detach())
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.vector = nn.Parameter(torch.full((hidden,), -(hidden**-0.5)))
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, pairs: NodePairs, embeddings: Tensor) -> Tensor:
        sources, targets, vector = self._project_embeddings(embeddings, embeddings)
        scores = ops.pair_scores(
            pairs.graph, targets[:, None], sources[:, None], vector[None], negative_slope=NEGATIVE_SLOPE
        )
        return pairs.restore_order(scores) + self.bias

    def score_all(self, sources: Tensor, targets: Tensor) -> Tensor:
        sources, targets, vector = self._project_embeddings(sources, targets)
        return functional.leaky_relu_(sources[:, None] + targets, NEGATIVE_SLOPE) @ vector + self.bias

    def _project_embeddings(self, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the two terms of the hidden layer, and its output weights. Both orders double its width."""
        weights: list[Tensor] = [self.source_weight, self.target_weight]
        order_count = 1 if self._directed else 2
        source_weight, target_weight = (
            torch.cat(order[:order_count], 1) for order in (weights, weights[::-1])
        )
        return (
            ops.matmul(sources, source_weight) + self.hidden_bias.repeat(order_count),
            ops.matmul(targets, target_weight),
            self.vector.repeat(order_count) / order_count,
        )


def compute_pair_dots(pairs: NodePairs, values: Tensor) -> Tensor:
    """Return `[pair_count, 1]`, the dot product of each pair's rows of `values`, `[node_count, width]`."""
    validate_shape("values", values, pairs.node_count, values.shape[-1])
    if selects_cpu_kernels(values):
        # Imported on demand, so that importing the package does not load Numba.
        from gnn_runner.ops.cpu.pair_dots import PairDots

        return PairDots.apply(pairs.indices.int(), values)
    return pairs.restore_order(EdgeDotProduct.apply(pairs.graph, values))


class EdgeDotProduct(torch.autograd.Function):
    """Compute each edge's dot product of its endpoints' rows, as the gradient of `spmm` in its weights."""

    @staticmethod
    def forward(ctx: Any, graph: CsrGraph, values: Tensor) -> Tensor:
        ctx.arguments = graph, get_kernel_option()
        ctx.save_for_backward(values)
        with torch.enable_grad():
            weights = values.new_zeros(graph.num_edges, 1, requires_grad=True)
            return torch.autograd.grad(ops.spmm(graph, weights, values.detach()), weights, values.detach())[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (graph, kernels), (values,) = ctx.arguments, ctx.saved_tensors
        # On CUDA this runs on a thread that does not inherit the option.
        with ops.use_kernels(kernels):
            return None, ops.spmm(graph, grad, values).add_(ops.spmm_transposed(graph, grad, values))
