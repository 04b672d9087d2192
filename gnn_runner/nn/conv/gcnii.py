"""The graph convolution with initial residual and identity mapping."""

import math
from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.nn.conv.spectral import SpectralLayer
from gnn_runner.nn.layer import Edges, apply_edge_mask, select_receivers
from gnn_runner.nn.projection import Features
from gnn_runner.ops import CsrGraph


@final
class GCNIILayer(SpectralLayer):
    """Compute `(1 - β) s + β s W` with `s = (1 - α) Â dropout(h) + α h⁰` (Chen et al., 2020).

    Without `shared_weights`, `s W` becomes `(Â dropout(h) ‖ h⁰) W`, as in the authors' code for GCNII*.
    """

    def __init__(
        self, channels: int, alpha: float, beta: float, *, shared_weights: bool = True, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.output_width, self.alpha, self.beta = channels, alpha, beta
        self.shared_weights, self.dropout = shared_weights, dropout
        self.weight = nn.Parameter(torch.empty(channels if shared_weights else 2 * channels, channels))
        self.reset_parameters()

    def initialize_parameter(self, name: str, parameter: Tensor) -> None:
        bound = 1 / math.sqrt(parameter.shape[1])
        parameter.uniform_(-bound, bound)

    def forward(  # type: ignore[override]
        self, x: Tensor, x_0: Tensor | None, edge_index: Edges, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Compute the output from h and h⁰, which are `x` and `x_0`. None means that they are equal."""
        hops = self.resolve_hops(x, edge_index, edge_weight)
        return self.compute(x, [*map(self._attach_edge_mask, hops)] if self._explain else hops, x_0)

    def compute(self, x: Features, hops: Sequence[CsrGraph], initial: Tensor | None = None) -> Tensor:
        assert isinstance(x, Tensor)
        (graph,), alpha, beta = hops, self.alpha, self.beta
        initial = select_receivers(graph, x if initial is None else initial)
        edge_weights = apply_edge_mask(graph, graph.get_weights(x.dtype))
        neighbors = ops.spmm(graph, edge_weights, x, value_dropout=self.dropout * self.training)
        # Constant factors and the identity mapping are applied to the small weight, not to every node.
        if self.shared_weights:
            weight = _add_identity(self.weight * ((1 - alpha) * beta), (1 - alpha) * (1 - beta))
            return ops.matmul(neighbors.add_(initial, alpha=alpha / (1 - alpha)), weight)
        neighbor_weight, initial_weight = (self.weight * beta).chunk(2)
        out = ops.matmul(neighbors, _add_identity(neighbor_weight, (1 - alpha) * (1 - beta)))
        return out + ops.matmul(initial, _add_identity(initial_weight, alpha * (1 - beta)))


def _add_identity(matrix: Tensor, factor: float) -> Tensor:
    return matrix.add(torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device), alpha=factor)
