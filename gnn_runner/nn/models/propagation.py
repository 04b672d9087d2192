"""APPNP and GRAND: perceptrons that propagate their output or their input over many hops."""

from typing import Literal, final

from gnn_runner.nn.arguments import Count, DropoutRate, Probability, StackOptions, accept_stack_options
from gnn_runner.nn.conv.linear import UniformLinearLayer
from gnn_runner.nn.conv.propagation import APPNPLayer, GRANDLayer
from gnn_runner.nn.layer import Layer
from gnn_runner.nn.network import Network
from gnn_runner.nn.stack import LayerSpec, build_stack
from gnn_runner.ops.activation import Activation
from gnn_runner.validation import validate_arguments


@final
class APPNP(Network):
    """Apply a perceptron, and then personalized PageRank to its output (Gasteiger et al., 2019).

    Args:
        layers: The depth of the perceptron.
        order: The number K of propagation steps.
        alpha: The teleport probability.
    """

    @accept_stack_options()
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        layers: Count = 2,
        hidden: Count | list[Count] = 64,
        order: Count = 10,
        alpha: Probability = 0.1,
        dropout: DropoutRate = 0.0,
        options: StackOptions,
    ) -> None:
        def create_layer(spec: LayerSpec) -> Layer:
            if spec.depth < layers - 1:
                return UniformLinearLayer(spec.in_channels, spec.out_channels, dropout=dropout)
            return APPNPLayer(spec.in_channels, spec.out_channels, order, alpha, dropout=dropout)

        super().__init__(
            build_stack(create_layer, in_channels, out_channels, hidden, layers, options, dropout=dropout)
        )


@final
class GRAND(Network):
    """Drop nodes, average the features over 0 to `order` hops, and apply a perceptron (Feng et al., 2020).

    The paper's consistency loss is `trainer.consistency_weight`.

    Args:
        layers: The depth of the perceptron.
        node_dropout: The probability δ that a node's features are zeroed before the propagation.
        input_dropout: The rate on the propagated features.
        dropout: The rate on the perceptron's hidden layers.
        norm: The normalization before each dropout.
    """

    @validate_arguments
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        layers: Count = 2,
        hidden: Count | list[Count] = 32,
        order: Count = 2,
        node_dropout: DropoutRate = 0.5,
        input_dropout: DropoutRate = 0.0,
        dropout: DropoutRate = 0.0,
        norm: Literal["none", "batch"] = "none",
        activation: Activation = "relu",
    ) -> None:
        def create_layer(spec: LayerSpec) -> Layer:
            is_first = spec.depth == 0
            return GRANDLayer(
                spec.in_channels,
                spec.out_channels,
                order if is_first else 0,
                node_dropout=node_dropout if is_first else 0.0,
                dropout=input_dropout if is_first else dropout,
                batch_norm=norm == "batch",
            )

        options = StackOptions(activation=activation)
        super().__init__(build_stack(create_layer, in_channels, out_channels, hidden, layers, options))
