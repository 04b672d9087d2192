"""GCNII, the deep graph convolutional network of Chen et al. (2020)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, final

from pydantic import Field
from torch import Tensor, nn

from gnn_runner.errors import InputError
from gnn_runner.nn.arguments import Count, DropoutRate, StackOptions, accept_stack_options
from gnn_runner.nn.conv.gcnii import GCNIILayer
from gnn_runner.nn.conv.linear import UniformLinearLayer
from gnn_runner.nn.layer import Layer
from gnn_runner.nn.network import Network
from gnn_runner.nn.stack import LayerSpec, build_stack
from gnn_runner.ops import CsrGraph

NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@final
class GCNII(Network):
    """Stack `GCNIILayer`s between an input and an output projection.

    Args:
        alpha: The weight α of the initial residual.
        theta: The paper's λ. Layer l, counted from 1, has `β = ln(theta / l + 1)`.
        shared_weights: False selects the variant GCNII*.
        conv_weight_decay: The weight decay of the convolutions' weights. None means the trainer's.
    """

    reads_initial_features = True

    @accept_stack_options(input_projection=True, output_projection=True)
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        layers: Count = 8,
        hidden: Count = 64,
        alpha: Annotated[float, Field(ge=0, lt=1)] = 0.1,
        theta: NonNegativeFloat = 0.5,
        shared_weights: bool = True,
        dropout: DropoutRate = 0.0,
        conv_weight_decay: NonNegativeFloat | None = None,
        options: StackOptions,
    ) -> None:
        for name in "input_projection", "output_projection":
            if not getattr(options, name):
                raise InputError(
                    f"model.{name}=false is not for GCNII, whose layers all have the same width."
                )

        def create_layer(spec: LayerSpec) -> GCNIILayer:
            beta = math.log(theta / (spec.depth + 1) + 1)
            return GCNIILayer(hidden, alpha, beta, shared_weights=shared_weights, dropout=dropout)

        create_projection = partial(UniformLinearLayer, dropout=dropout)
        super().__init__(
            build_stack(
                create_layer,
                in_channels,
                out_channels,
                hidden,
                layers,
                options,
                create_projection=create_projection,
            )
        )
        self.conv_weight_decay = conv_weight_decay

    def apply_convolution(
        self, layer: Layer, x: Tensor, graph: Sequence[CsrGraph], initial: Tensor | None
    ) -> tuple[Tensor, Sequence[CsrGraph]]:
        return layer(x, initial, graph[:1]), graph[1:]

    def get_weight_decay_overrides(self) -> dict[nn.Parameter, float]:
        if self.conv_weight_decay is None:
            return {}
        return {weight: self.conv_weight_decay for conv in self._convs for weight in conv.parameters()}
