"""The input projection that learns a piecewise-linear function of each feature."""

from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.nn.layer import Layer
from gnn_runner.nn.projection import Features, create_glorot_parameter, densify_features
from gnn_runner.ops import CsrGraph

# sigmoid(1.702 x) is within 0.01 of the standard normal distribution function.
NORMAL_CDF_SLOPE = 1.702
BIN_RATIO, LEVEL_SCALE_EXPONENT = 4, -0.25


@final
class BinnedLinearLayer(Layer):
    """Sum a learned piecewise-linear function `g_f` of each feature f: `out = Σ_f g_f(σ(1.702 x_f)) + b`.

    `g_f` has `bins` equal bins on [0, 1], which are equally probable for a standardized normal feature, so
    nothing is fitted to the data. Its knots are a sum over levels of `bins`, `bins / 4`, … 1 bins, each
    scaled by its bin count to the power -1/4. Coarse levels learn a trend, and fine ones single values.

    Args:
        dropout: The rate at which a feature's term is dropped.
    """

    hop_count = 0

    def __init__(self, in_channels: int, out_channels: int, bins: int, *, dropout: float = 0.0) -> None:
        super().__init__()
        self.bins, self.dropout, self.output_width = bins, dropout, out_channels
        bin_counts = [bins]
        while bin_counts[-1] > 1:
            bin_counts.append(-(-bin_counts[-1] // BIN_RATIO))
        self.bin_counts = nn.Buffer(torch.tensor(bin_counts, dtype=torch.int32), persistent=False)
        knot_count = sum(bin_counts) + len(bin_counts)
        self.weight = create_glorot_parameter(
            knot_count, in_channels * out_channels, fan_in=in_channels * bins, fan_out=out_channels
        )
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        x = densify_features(x).to(self.weight.dtype)
        lower, fractions = _locate_bins((NORMAL_CDF_SLOPE * x).sigmoid(), self.bin_counts[0])
        feature_count = x.shape[1]
        rows = lower * feature_count + torch.arange(feature_count, dtype=torch.int32, device=x.device)
        scales = ops.dropout(torch.ones_like(x), self.dropout * self.training)
        knots = self._sum_levels().view(-1, len(self.bias))
        return _interpolate_rows(knots, rows, feature_count, fractions, scales) + self.bias

    def _sum_levels(self) -> Tensor:
        """Return the values at the finest level's knots, `[bins + 1, in_channels × out_channels]`."""
        weight, counts = self.weight, self.bin_counts
        positions = torch.linspace(0, 1, self.bins + 1, dtype=weight.dtype, device=weight.device)
        lower, fractions = _locate_bins(positions.unsqueeze(1), counts)
        start_rows = (counts + 1).cumsum(0, dtype=torch.int32) - (counts + 1)
        scales = counts.to(weight.dtype) ** LEVEL_SCALE_EXPONENT
        return _interpolate_rows(weight, lower + start_rows, 1, fractions, scales)


def _locate_bins(positions: Tensor, bin_counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the bin of each position in [0, 1], and the position's fraction of that bin."""
    scaled = positions * bin_counts
    # The kernels do not check bounds, and NaN converts to an arbitrary integer.
    lower = scaled.detach().int().clamp(min=0).minimum(bin_counts - 1)
    return lower, scaled - lower


def _interpolate_rows(table: Tensor, rows: Tensor, stride: int, fractions: Tensor, scales: Tensor) -> Tensor:
    """Interpolate between `table[rows]` and `table[rows + stride]`, scale, and sum over dimension 1."""
    weights = torch.cat([(1 - fractions) * scales, fractions * scales], 1)
    offsets = torch.arange(len(rows) + 1, dtype=torch.int32, device=rows.device) * weights.shape[1]
    matrix = CsrGraph(offsets, torch.cat([rows, rows + stride], 1).flatten(), len(table))
    return ops.spmm(matrix, weights.view(-1, 1), table)
