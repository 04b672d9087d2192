"""GeniePath, whose gates select the depth of each node's receptive field (Liu et al., 2019)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, final

import torch
from torch import Tensor, nn

from gnn_runner.errors import InputError
from gnn_runner.nn.arguments import Count, DropoutRate, StackOptions, accept_stack_options
from gnn_runner.nn.block import select_first_rows
from gnn_runner.nn.conv.gat import GATLayer
from gnn_runner.nn.conv.geniepath import DepthGates, GeniePathLayer
from gnn_runner.nn.encoder import Stage
from gnn_runner.nn.layer import Layer
from gnn_runner.nn.network import Network
from gnn_runner.nn.projection import Features
from gnn_runner.nn.stack import LayerSpec, build_stack
from gnn_runner.ops import CsrGraph


@final
class GeniePath(Network):
    """Combine breadth layers and `DepthGates` between an input and an output projection.

        plain:  hᵗ⁺¹, cᵗ⁺¹ = gatesᵗ(breadthᵗ(hᵗ), cᵗ)
        lazy:   bᵗ⁺¹ = breadthᵗ(bᵗ);    hᵗ⁺¹, cᵗ⁺¹ = gatesᵗ(bᵗ⁺¹ ‖ hᵗ, cᵗ)

    h⁰ and b⁰ are the input projection, and c⁰ is 0. A breadth layer is a hidden layer of the stack, so
    `options` sets its activation, residual and normalization.

    Args:
        score: The breadth layers are `GeniePathLayer`s for "tanh", and one-head `GATLayer`s for "gat".
        dropout: The rate on the input of each projection and breadth layer.
        attention_dropout: The rate on the attention weights.
    """

    has_attention = True
    uses_sender_degree = False
    relative_cost = 3.0

    @accept_stack_options(activation="tanh", residual=True, input_projection="linear", output_projection=True)
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        layers: Count = 2,
        hidden: Count = 64,
        lazy: bool = True,
        score: Literal["tanh", "gat"] = "tanh",
        dropout: DropoutRate = 0.0,
        attention_dropout: DropoutRate = 0.0,
        options: StackOptions,
    ) -> None:
        _validate_options(options)
        layer_class = GeniePathLayer if score == "tanh" else GATLayer

        def create_layer(spec: LayerSpec) -> Layer:
            return layer_class(hidden, hidden, dropout=dropout, attention_dropout=attention_dropout)

        super().__init__(
            build_stack(create_layer, in_channels, out_channels, hidden, layers, options, dropout=dropout)
        )
        self.lazy = lazy
        self.gates = nn.ModuleList(
            DepthGates((1 + lazy) * hidden, hidden, is_first=depth == 0) for depth in range(layers)
        )

    def compute_hidden(
        self, x: Features, graph: Any, on_convolution: Callable[[Layer, Any, Any], None] | None = None
    ) -> tuple[Tensor, Any]:
        initial, graph = self.apply_hidden_layer(0, x, graph)
        hidden, cell, breadth_outputs = initial, None, list[Tensor]()
        for index, gates in enumerate(self.gates, start=1):
            hidden, graph = self.apply_hidden_layer(index, hidden, graph, initial, on_convolution)
            if self.lazy:
                breadth_outputs.append(hidden)
            else:
                hidden, cell = gates(hidden, cell)
        return self._apply_lazy_gates(initial, *breadth_outputs) if self.lazy else hidden, graph

    def _apply_lazy_gates(self, initial: Tensor, *breadth_outputs: Tensor) -> Tensor:
        """Compute the last h for the rows of the last breadth layer, which on a subgraph are the targets."""
        row_count = len(breadth_outputs[-1])
        hidden, cell = select_first_rows(initial, row_count), None
        for gates, out in zip(self.gates, breadth_outputs, strict=True):
            hidden, cell = gates(torch.cat([select_first_rows(out, row_count), hidden], dim=1), cell)
        return hidden

    def get_stages(self) -> list[Stage]:
        input_stage, *stages, output_stage = super().get_stages()
        if self.lazy:
            stages.append(Stage(self._compute_lazy_stage, 0, 0, tuple(range(len(stages)))))
        else:
            stages = [
                stage._replace(compute=partial(self._compute_plain_stage, depth))
                for depth, stage in enumerate(stages)
            ]
        return [input_stage, *stages, output_stage]

    def _compute_lazy_stage(self, x: Tensor, hops: Sequence[CsrGraph], *earlier_outputs: Tensor) -> Tensor:
        return self._apply_lazy_gates(*earlier_outputs, x)

    def _compute_plain_stage(
        self, depth: int, x: Tensor, hops: Sequence[CsrGraph], initial: Tensor | None = None
    ) -> Tensor:
        """Map h ‖ c to h' ‖ c'. The first stage's input and the last stage's output have no c."""
        states = x.chunk(2 if depth else 1, dim=1)
        out, _ = self.apply_hidden_layer(depth + 1, states[0].contiguous(), hops, initial)
        hidden, cell = self.gates[depth](out, states[1] if depth else None)
        return hidden if depth == len(self.gates) - 1 else torch.cat([hidden, cell], dim=1)


def _validate_options(options: StackOptions) -> None:
    for name in "input_projection", "output_projection":
        if not getattr(options, name):
            raise InputError(f"model.{name}=false is not for GeniePath, whose layers have the same width.")
    if options.jumping_knowledge != "none":
        raise InputError(
            f"model.jumping_knowledge={options.jumping_knowledge} is not for GeniePath, whose gates already "
            "combine the outputs of all layers."
        )
