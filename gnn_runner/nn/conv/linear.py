"""The linear layer of models whose authors used `torch.nn.Linear`."""

import math
from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor, nn

from gnn_runner.nn.layer import Layer
from gnn_runner.nn.projection import Features, project_features
from gnn_runner.ops import CsrGraph


@final
class UniformLinearLayer(Layer):
    """Compute `dropout(x) W + b`. As in `torch.nn.Linear`, W and b start uniform in ±1/√in_channels."""

    hop_count = 0

    def __init__(self, in_channels: int, out_channels: int, *, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout, self.output_width = dropout, out_channels
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels))
        self.reset_parameters()

    def initialize_parameter(self, name: str, parameter: Tensor) -> None:
        bound = 1 / math.sqrt(len(self.weight))
        parameter.uniform_(-bound, bound)

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return project_features(x, self.weight, self.dropout * self.training) + self.bias
