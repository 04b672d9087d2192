"""SemiGNN: hierarchical attention over several views of a graph, with a random-walk loss."""

from typing import Annotated, Any, final

from pydantic import Field
from torch import Tensor

from gnn_runner.errors import InputError
from gnn_runner.nn.arguments import Count, DropoutRate, StackOptions, accept_stack_options
from gnn_runner.nn.conv.semignn import SemiGNNLayer
from gnn_runner.nn.layer import Edges
from gnn_runner.nn.projection import Features, count_nodes
from gnn_runner.nn.random_walks import compute_walk_loss
from gnn_runner.nn.relational import RelationalNetwork, RelationEncoding
from gnn_runner.nn.stack import LayerSpec, build_stack
from gnn_runner.ops import CsrGraph

SUBGRAPH_ERROR = "SemiGNN's random-walk loss requires the full graph. Set model.walk_weight=0 to omit it"


@final
class SemiGNN(RelationalNetwork):
    """Stack `SemiGNNLayer`s and a linear output layer (Wang et al., 2019).

    The views are the relations, their inverses on directed data, and the self-loops.
    `RelationEncoding.from_option` documents `relation`, `relations` and `edge_categories`.

    Args:
        walk_weight: The weight of the random-walk loss on the output layer's input. If it is positive,
            `forward` returns `(outputs, auxiliary_loss)` in training mode.
        walk_length: The number of steps of each walk.
        negatives: The number of negatives for each pair of a walk's start and one of its nodes.
    """

    has_attention = True

    @accept_stack_options(activation=None, output_projection=True)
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
        hidden: Count | list[Count] = 32,
        view_layers: Count = 2,
        dropout: DropoutRate = 0.0,
        walk_weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0,
        walk_length: Count = 3,
        negatives: Count = 3,
        options: StackOptions,
    ) -> None:
        if not options.has_output_projection:
            raise InputError("model.output_projection=false is not for SemiGNN, whose last layer is linear.")
        if options.feed_forward and not options.activation:
            raise InputError("model.feed_forward=true requires a model.activation, such as relu.")
        encoding = RelationEncoding.from_option(
            relation, relations, edge_categories, directed=directed, self_loops=True
        )

        def create_layer(spec: LayerSpec) -> SemiGNNLayer:
            return SemiGNNLayer(
                spec.in_channels, spec.out_channels, encoding.count, view_layers=view_layers, dropout=dropout
            )

        stack = build_stack(create_layer, in_channels, out_channels, hidden, layers, options, dropout=dropout)
        super().__init__(stack, encoding)
        self.walk_weight, self.walk_length, self.negative_count = walk_weight, walk_length, negatives
        # The loss reads all nodes, so loaders must train on the full graph. Evaluation still uses subgraphs.
        self.uses_batch_statistics |= walk_weight > 0

    def get_sampling_error(self) -> str | None:
        return SUBGRAPH_ERROR if self.walk_weight else None

    def forward(self, x: Features, edge_index: Edges, edge_attr: Tensor | None = None) -> Any:
        if not (self.training and self.walk_weight):
            return super().forward(x, edge_index, edge_attr)
        if isinstance(edge_index, Tensor):
            edge_index, edge_attr = self.prepare(edge_index, count_nodes(x), edge_attr), None
        if not isinstance(edge_index, CsrGraph):
            raise InputError(f"{SUBGRAPH_ERROR}.")
        embeddings, hops = self.compute_hidden(x, self.resolve_hops(x, edge_index, edge_attr))
        loss = compute_walk_loss(embeddings, edge_index, self.walk_length, self.negative_count)
        return self.apply_output_layer(embeddings, hops), self.walk_weight * loss
