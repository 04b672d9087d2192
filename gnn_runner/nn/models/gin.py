"""The graph isomorphism network (GIN)."""

from collections.abc import Sequence
from typing import cast, final

from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.nn.arguments import (
    Count,
    DropoutRate,
    EdgeFeatureOption,
    StackOptions,
    accept_stack_options,
    select_edge_dim,
)
from gnn_runner.nn.conv.gin import GINLayer, Perceptron
from gnn_runner.nn.layer import Layer
from gnn_runner.nn.network import Network
from gnn_runner.nn.projection import Features
from gnn_runner.nn.stack import LayerSpec, build_stack
from gnn_runner.ops import CsrGraph


@final
class GIN(Network):
    """Stack `GINLayer`s, whose perceptrons also use `norm` and `activation`.

    Args:
        edge_dim: The number of edge features, or None if the graph has none.
        input_mlp: Begin with a perceptron that reads no neighbors, as Errica et al. (2020) do. Jumping
            knowledge includes its output, and `layers` does not count it.
        edge_features: Read them, as GINE does. "auto" does so if there are any.
        pooled: A head follows. With `jumping_knowledge="cat"` the head reads the concatenation itself, and
            `out_channels` is the width of the last layer.
    """

    uses_sender_degree = False

    @accept_stack_options()
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        edge_dim: Count | None = None,
        *,
        layers: Count = 2,
        hidden: Count = 64,
        input_mlp: bool = False,
        train_eps: bool = False,
        edge_features: EdgeFeatureOption = "auto",
        dropout: DropoutRate = 0.0,
        pooled: bool = False,
        options: StackOptions,
    ) -> None:
        edge_dim = select_edge_dim(edge_features, edge_dim)

        def create_layer(spec: LayerSpec) -> Layer:
            channels, norm, activation = (
                (spec.in_channels, spec.out_channels),
                options.norm,
                options.activation,
            )
            if input_mlp and spec.depth == 0:
                return Perceptron(*channels, norm=norm, activation=activation, dropout=dropout)
            return GINLayer(
                *channels,
                hidden_channels=hidden,
                edge_dim=edge_dim,
                train_eps=train_eps,
                norm=norm,
                activation=activation,
                dropout=dropout,
            )

        layer_count, is_concatenated = layers + input_mlp, pooled and options.jumping_knowledge == "cat"
        widths = [*[hidden] * (layer_count - 1), out_channels]
        stack = build_stack(
            create_layer,
            in_channels,
            out_channels,
            widths if is_concatenated else hidden,
            layer_count,
            options,
            dropout=dropout,
        )
        if is_concatenated:
            stack.modules[-1] = _IdentityLayer(sum(widths))
        super().__init__(stack)
        self.edge_dim = edge_dim
        ends_with_activation = is_concatenated and not (options.pre_norm or options.feed_forward)
        self.has_non_negative_output = ends_with_activation and options.activation == "relu"

    @property
    def accepts_sparse_inputs(self) -> bool:
        # GINE adds the edge features to a dense copy of its input.
        return not self._stack[0].edge_dim

    def select_edge_inputs(self, graph: Data) -> Tensor | None:
        return graph.edge_attr if self.edge_dim else None

    def prepare(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> CsrGraph:
        return self._first_conv.prepare(edge_index, num_nodes, edge_attr if self.edge_dim else None)


class _IdentityLayer(Layer):
    """Replace the output projection, so that the head's linear layer reads every hidden layer."""

    hop_count = 0

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = width

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return cast(Tensor, x)
