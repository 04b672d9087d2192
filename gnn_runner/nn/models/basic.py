"""GCN, Chebyshev, GraphSAGE and the multilayer perceptron."""

from typing import final

from gnn_runner.nn.arguments import Count, DropoutRate, StackOptions, accept_stack_options
from gnn_runner.nn.conv.sage import Aggregator, SageLayer
from gnn_runner.nn.conv.spectral import ChebyshevLayer, GCNLayer
from gnn_runner.nn.layer import Layer, LinearLayer
from gnn_runner.nn.network import Network
from gnn_runner.nn.stack import LayerSpec, build_stack


@final
class GCN(Network):
    """Stack `GCNLayer`s."""

    @accept_stack_options()
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        layers: Count = 2,
        hidden: Count | list[Count] = 16,
        dropout: DropoutRate = 0.0,
        bias: bool = True,
        options: StackOptions,
    ) -> None:
        def create_layer(spec: LayerSpec) -> Layer:
            return GCNLayer(spec.in_channels, spec.out_channels, dropout=dropout, bias=bias)

        super().__init__(
            build_stack(create_layer, in_channels, out_channels, hidden, layers, options, dropout=dropout)
        )


@final
class Chebyshev(Network):
    """Stack `ChebyshevLayer`s of polynomial degree `order`."""

    @accept_stack_options()
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        layers: Count = 2,
        hidden: Count | list[Count] = 16,
        order: Count = 2,
        dropout: DropoutRate = 0.0,
        bias: bool = True,
        options: StackOptions,
    ) -> None:
        def create_layer(spec: LayerSpec) -> Layer:
            return ChebyshevLayer(spec.in_channels, spec.out_channels, order, dropout=dropout, bias=bias)

        super().__init__(
            build_stack(create_layer, in_channels, out_channels, hidden, layers, options, dropout=dropout)
        )


@final
class Sage(Network):
    """Stack `SageLayer`s. With `aggregator="pool"`, each pools at the width of the widest hidden layer."""

    uses_sender_degree = False

    @accept_stack_options()
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        layers: Count = 2,
        hidden: Count | list[Count] = 64,
        aggregator: Aggregator = "mean",
        dropout: DropoutRate = 0.0,
        options: StackOptions,
    ) -> None:
        max_width = max(hidden, default=out_channels) if isinstance(hidden, list) else hidden
        pool_channels = max_width if aggregator == "pool" else None

        def create_layer(spec: LayerSpec) -> Layer:
            return SageLayer(
                spec.in_channels, spec.out_channels, aggregator, pool_channels=pool_channels, dropout=dropout
            )

        super().__init__(
            build_stack(create_layer, in_channels, out_channels, hidden, layers, options, dropout=dropout)
        )


@final
class MLP(Network):
    """Stack `LinearLayer`s. This baseline ignores the graph."""

    uses_sender_degree = False

    @accept_stack_options()
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        layers: Count = 2,
        hidden: Count | list[Count] = 64,
        dropout: DropoutRate = 0.0,
        options: StackOptions,
    ) -> None:
        def create_layer(spec: LayerSpec) -> Layer:
            return LinearLayer(spec.in_channels, spec.out_channels, dropout=dropout)

        super().__init__(
            build_stack(create_layer, in_channels, out_channels, hidden, layers, options, dropout=dropout)
        )
