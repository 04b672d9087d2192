"""The graph attention network, its control with constant attention, and the stack that GATv2 shares."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import final

from torch import Tensor

from gnn_runner.errors import InputError
from gnn_runner.nn.arguments import (
    Count,
    DropoutRate,
    EdgeFeatureOption,
    Probability,
    StackOptions,
    StepCount,
    accept_stack_options,
    select_edge_dim,
)
from gnn_runner.nn.conv.gat import GATLayer
from gnn_runner.nn.conv.propagation import PageRankLayer
from gnn_runner.nn.encoder import Stage
from gnn_runner.nn.layer import Layer
from gnn_runner.nn.network import Network
from gnn_runner.nn.projection import Features
from gnn_runner.nn.stack import LayerSpec, build_stack
from gnn_runner.ops import CsrGraph


class AttentionNetwork(Network):
    """Stack multi-head attention layers. The output layer averages its `output_heads` heads.

    Args:
        create_conv: Takes the arguments that `GATLayer` and `GATv2Layer` have in common.
        hidden, heads, concat: One value for all hidden layers, or one per hidden layer.
        skip: Add a linear map of the input in each layer but the first and the output layer.
        edge_dim: The number of edge features in the data.
        edge_features: Use them in the scores. "auto" does so if there are any.
        propagation_steps: The steps of personalized PageRank on the outputs, with the mean over each node's
            senders and the teleport probability `propagation_alpha`.
    """

    has_attention = True
    uses_sender_degree = False

    def __init__(
        self,
        create_conv: Callable[..., Layer],
        in_channels: int,
        out_channels: int,
        *,
        layers: int,
        hidden: int | list[int],
        heads: int | list[int],
        concat: bool | list[bool],
        output_heads: int,
        dropout: float,
        skip: bool,
        edge_dim: int | None,
        edge_features: EdgeFeatureOption,
        propagation_steps: int,
        propagation_alpha: float,
        options: StackOptions,
    ) -> None:
        if skip and layers + options.has_output_projection < 3:
            raise InputError(
                f"model.skip needs a middle layer, and model.layers is {layers}. Set model.skip=false."
            )
        edge_dim = select_edge_dim(edge_features, edge_dim)
        head_counts = [*options.expand_hidden_option("heads", heads, layers), output_heads]
        concat_flags = [*options.expand_hidden_option("concat", concat, layers), False]

        def create_layer(spec: LayerSpec) -> Layer:
            return create_conv(
                spec.in_channels,
                spec.out_channels,
                head_counts[spec.depth],
                concat=concat_flags[spec.depth],
                dropout=dropout,
                skip=skip and spec.depth > 0 and not spec.is_output,
                edge_dim=edge_dim,
            )

        super().__init__(
            build_stack(
                create_layer,
                in_channels,
                out_channels,
                hidden,
                layers,
                options,
                dropout=dropout,
                head_count=head_counts[0] if concat_flags[0] else 1,
            )
        )
        self.edge_dim = edge_dim
        self.propagation = PageRankLayer(propagation_steps, propagation_alpha) if propagation_steps else None
        self.hop_count += propagation_steps

    def prepare(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> CsrGraph:
        graph = super().prepare(edge_index, num_nodes, edge_attr)
        return self.propagation.normalize_graph(graph) if self.propagation else graph

    def apply_output_layer(self, x: Features, graph: Sequence[CsrGraph]) -> Tensor:
        out, propagation = super().apply_output_layer(x, graph), self.propagation
        return propagation(out, graph[-propagation.hop_count :]) if propagation else out

    def get_stages(self) -> list[Stage]:
        *stages, output_stage = super().get_stages()
        hop_count = self.hop_count - sum(stage.hop_count for stage in stages)
        return [*stages, output_stage._replace(step_count=hop_count, hop_count=hop_count)]


class _BaseGAT(AttentionNetwork):
    @accept_stack_options(activation="elu")
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        edge_dim: int | None = None,
        layers: Count = 2,
        hidden: Count | list[Count] = 8,
        heads: Count | list[Count] = 8,
        concat: bool | list[bool] = True,
        output_heads: Count = 1,
        dropout: DropoutRate = 0.0,
        attention_dropout: DropoutRate = 0.0,
        skip: bool = False,
        edge_features: EdgeFeatureOption = False,
        propagation_steps: StepCount = 0,
        propagation_alpha: Probability = 0.1,
        options: StackOptions,
    ) -> None:
        super().__init__(
            partial(GATLayer, attention_dropout=attention_dropout, attention=self.has_attention),
            in_channels,
            out_channels,
            layers=layers,
            hidden=hidden,
            heads=heads,
            concat=concat,
            output_heads=output_heads,
            dropout=dropout,
            skip=skip,
            edge_dim=edge_dim,
            edge_features=edge_features,
            propagation_steps=propagation_steps,
            propagation_alpha=propagation_alpha,
            options=options,
        )


@final
class GAT(_BaseGAT):
    """Stack `GATLayer`s. `AttentionNetwork` describes the arguments."""


@final
class ConstGAT(_BaseGAT):
    """Stack `GATLayer`s with uniform attention. The arguments are those of `GAT`, without edge features."""

    has_attention = False
