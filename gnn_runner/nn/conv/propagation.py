"""Layers that propagate over many hops with fixed weights: personalized PageRank, APPNP and GRAND."""

import math
from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.nn.block import BatchNorm, normalize_and_activate
from gnn_runner.nn.conv.base import ConvLayer
from gnn_runner.nn.conv.linear import UniformLinearLayer
from gnn_runner.nn.conv.spectral import SpectralLayer
from gnn_runner.nn.layer import apply_edge_mask
from gnn_runner.nn.projection import Features, count_nodes, project_features
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.propagation import propagate

# The size of the row chunks whose normalization, dropout and projection run inside the CPU cache.
VALUES_PER_CHUNK = 2**20


@final
class PageRankLayer(ConvLayer):
    """Compute `step_count` times `z_i ← (1 - α) mean_j z_j + α x_i`, over i and its senders j, from z = x."""

    add_self_loops = supports_edge_mask = True

    def __init__(self, step_count: int, alpha: float) -> None:
        super().__init__()
        self.hop_count, self.alpha = step_count, alpha

    def normalize_graph(self, graph: CsrGraph) -> CsrGraph:
        return graph.with_mean_weights()

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return _propagate_pagerank(hops, x, self.alpha)


@final
class APPNPLayer(SpectralLayer):
    """Compute `z⁰ = dropout(X) W + b`, then `order` times `z ← (1 - α) Â z + α z⁰`."""

    def __init__(
        self, in_channels: int, out_channels: int, order: int, alpha: float, *, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.hop_count, self.output_width, self.alpha = order, out_channels, alpha
        self.linear = UniformLinearLayer(in_channels, out_channels, dropout=dropout)

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return _propagate_pagerank(hops, self.linear(x, ()), self.alpha)


@final
class GRANDLayer(SpectralLayer):
    """Compute `dropout(norm(X̄)) W + b` with `X̄ = (M X + Â M X + … + Â^order M X) / (order + 1)`.

    In training, M zeroes each row with probability `node_dropout`. In evaluation it is `1 - node_dropout`.
    With `order=0` and no `node_dropout`, this is a later layer of GRAND's perceptron.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        order: int = 0,
        *,
        node_dropout: float = 0.0,
        dropout: float = 0.0,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        self.hop_count, self.output_width = order, out_channels
        self.node_dropout, self.dropout = node_dropout, dropout
        self.norm = BatchNorm(in_channels) if batch_norm else None
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels))
        self.reset_parameters()

    def initialize_parameter(self, name: str, parameter: Tensor) -> None:
        """Initialize as the authors' code does, whose normal distribution has a negative mean."""
        deviation = 1 / math.sqrt(len(self.bias))
        parameter.normal_(-deviation, deviation)

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        norm = self.norm
        if self.training and norm is not None:
            return self._project_normalized(self._propagate(x, hops), norm) + bias
        if self.training and self.dropout:
            return project_features(self._propagate(x, hops), weight, self.dropout) + bias
        # The remaining steps are affine, so the narrow projection is propagated instead of the wide input.
        if norm is not None:
            assert norm.running_mean is not None and norm.running_var is not None
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            shift = norm.bias - norm.running_mean * scale
            weight, bias = scale.unsqueeze(1) * weight, bias + shift @ weight
        return self._propagate(project_features(x, weight), hops) + bias

    def _propagate(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        if not hops and isinstance(x, Tensor):
            return x
        keep_rates = self.weight.new_full((count_nodes(x),), 1 - self.node_dropout)
        row_scales = ops.dropout(keep_rates, self.node_dropout * self.training)
        return propagate(_apply_edge_masks(hops), x, [1 / (len(hops) + 1)] * (len(hops) + 1), row_scales)

    def _project_normalized(self, x: Tensor, norm: BatchNorm) -> Tensor:
        """Compute `dropout(norm(x)) W` in training."""
        if x.requires_grad or not x.is_cpu or x.numel() <= VALUES_PER_CHUNK or len(x) == 1:
            return ops.matmul(normalize_and_activate(x, norm, None, self.dropout), self.weight)
        # The statistics of a constant input have no gradient, so the rows are independent given them.
        arguments = norm.register_batch(len(x))
        mean, variance = torch.batch_norm_update_stats(
            x, arguments.running_mean, arguments.running_var, arguments.momentum
        )
        arguments = arguments._replace(running_mean=mean, running_var=variance, training=False)
        chunks = x.split(max(1, VALUES_PER_CHUNK // x.shape[1]))
        return torch.cat(
            [
                ops.matmul(ops.activate(chunk, None, self.dropout, norm=arguments), self.weight)
                for chunk in chunks
            ]
        )


def _propagate_pagerank(hops: Sequence[CsrGraph], x: Features, alpha: float) -> Tensor:
    """Compute `z ← (1 - α) A z + α x` from `z = x`, with each weighted matrix A of `hops`."""
    coefficients = [*(alpha * (1 - alpha) ** power for power in range(len(hops))), (1 - alpha) ** len(hops)]
    return propagate(_apply_edge_masks(hops), x, coefficients)


def _apply_edge_masks(hops: Sequence[CsrGraph]) -> list[CsrGraph]:
    """Return `hops` with an explainer's edge mask, if there is one, multiplied into the weights."""
    return [
        graph
        if graph.edge_mask is None
        else graph.with_weights(apply_edge_mask(graph, graph.get_weights(graph.edge_mask.dtype))[:, 0])
        for graph in hops
    ]
