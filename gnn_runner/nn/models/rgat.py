"""The relational graph attention network."""

from typing import final

from gnn_runner.nn.arguments import Count, DropoutRate, StackOptions, accept_stack_options
from gnn_runner.nn.conv.rgat import RGATLayer, Softmax
from gnn_runner.nn.relational import RelationalNetwork, RelationEncoding
from gnn_runner.nn.stack import LayerSpec, build_stack


@final
class RGAT(RelationalNetwork):
    """Stack `RGATLayer`s. The output layer averages its heads.

    On directed data each relation has an inverse for the reversed edges. Self-loops are the last relation.
    `RelationEncoding.from_option` documents `relation`, `relations` and `edge_categories`.
    """

    has_attention = True

    @accept_stack_options(activation="elu")
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        directed: bool = False,
        relations: list[str] | None = None,
        edge_categories: dict[str, list[int]] | None = None,
        relation: str = "auto",
        softmax: Softmax = "within",
        layers: Count = 2,
        hidden: Count | list[Count] = 8,
        heads: Count = 4,
        dropout: DropoutRate = 0.0,
        attention_dropout: DropoutRate = 0.0,
        options: StackOptions,
    ) -> None:
        encoding = RelationEncoding.from_option(
            relation, relations, edge_categories, directed=directed, self_loops=True
        )

        def create_layer(spec: LayerSpec) -> RGATLayer:
            return RGATLayer(
                spec.in_channels,
                spec.out_channels,
                encoding.count,
                heads,
                softmax=softmax,
                concat=not spec.is_output,
                dropout=dropout,
                attention_dropout=attention_dropout,
            )

        stack = build_stack(
            create_layer,
            in_channels,
            out_channels,
            hidden,
            layers,
            options,
            dropout=dropout,
            head_count=heads,
        )
        super().__init__(stack, encoding)
