"""GEM, the network of Liu et al. (2018) for graphs of accounts and devices."""

from collections.abc import Callable, Sequence
from typing import Any, final

from torch import Tensor, nn

from gnn_runner.errors import InputError
from gnn_runner.nn.arguments import Count, DropoutRate, StackOptions, accept_stack_options
from gnn_runner.nn.conv.gem import Aggregator, GEMLayer
from gnn_runner.nn.layer import Layer
from gnn_runner.nn.relational import RelationalNetwork, RelationEncoding
from gnn_runner.nn.stack import build_stack

# The stack options that GEM's equation determines.
FIXED_OPTIONS: dict[str, Any] = {
    "input_projection": "linear",
    "output_projection": True,
    "residual": "initial",
    "pre_norm": False,
}


@final
class GEM(RelationalNetwork):
    """Apply one `GEMLayer` repeatedly, between an input and an output projection.

        H¹ = ReLU(X W)      Hᵗ⁺¹ = ReLU(norm(X W + Σ_r softmax(a)_r A_r Hᵗ V_r))

    The paper has no normalization. The default, layer normalization, bounds the sums at high-degree nodes.
    `RelationEncoding.from_option` documents `relation`, `relations` and `edge_categories`, and `GEMLayer`
    documents `aggregator` and `attention`.

    Args:
        layers: The number of hops. The paper's T is `layers + 1`, because H¹ reads no neighbor.
        dropout: The rate on X, on each aggregated H and on the input of the output projection.
    """

    @accept_stack_options(norm="layer", **FIXED_OPTIONS)
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        directed: bool = False,
        relations: list[str] | None = None,
        edge_categories: dict[str, list[int]] | None = None,
        relation: str = "auto",
        layers: Count = 2,
        hidden: Count = 64,
        aggregator: Aggregator = "sum",
        attention: bool = True,
        dropout: DropoutRate = 0.0,
        options: StackOptions,
    ) -> None:
        for name, value in FIXED_OPTIONS.items():
            if getattr(options, name) != value:
                raise InputError(f"GEM's equation requires model.{name}={str(value).lower()}.")
        encoding = RelationEncoding.from_option(
            relation, relations, edge_categories, directed=directed, self_loops=False
        )
        layer = GEMLayer(
            hidden, hidden, encoding.count, aggregator=aggregator, attention=attention, dropout=dropout
        )
        super().__init__(
            build_stack(lambda _: layer, in_channels, out_channels, hidden, layers, options, dropout=dropout),
            encoding,
        )
        self.has_attention = attention

    def register_layers(self, layers: Sequence[nn.Module]) -> None:
        """Register the shared layer in the first block only, so that `state_dict` has its weights once."""
        for block in layers[2:-1]:
            del block.conv
        super().register_layers(layers)

    def apply_hidden_layer(
        self,
        index: int,
        x: Any,
        graph: Any,
        initial: Tensor | None = None,
        on_convolution: Callable[[Layer, Any, Any], None] | None = None,
    ) -> tuple[Any, Any]:
        # The input projection returns X W for the residuals, and the first convolution reads H¹.
        if index == 1 and self.activation:
            x = self.activation(x)
        return super().apply_hidden_layer(index, x, graph, initial, on_convolution)
