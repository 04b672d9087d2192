"""The GATv2 network."""

from functools import partial
from typing import final

from gnn_runner.nn.arguments import (
    Count,
    DropoutRate,
    EdgeFeatureOption,
    Probability,
    StackOptions,
    StepCount,
    accept_stack_options,
)
from gnn_runner.nn.conv.gatv2 import GATv2Layer
from gnn_runner.nn.models.gat import AttentionNetwork


@final
class GATv2(AttentionNetwork):
    """Stack `GATv2Layer`s. `AttentionNetwork` describes the arguments that it shares with `GAT`.

    Args:
        share_weights: Project receivers and senders with the same weights.
    """

    relative_cost = 1.5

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
        share_weights: bool = False,
        edge_features: EdgeFeatureOption = "auto",
        propagation_steps: StepCount = 0,
        propagation_alpha: Probability = 0.1,
        options: StackOptions,
    ) -> None:
        super().__init__(
            partial(GATv2Layer, attention_dropout=attention_dropout, share_weights=share_weights),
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
