"""GraphConsis: relation attention over the neighbors whose input features resemble a node's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, final

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data

from gnn_runner.errors import InputError
from gnn_runner.nn.arguments import Count, DropoutRate, StackOptions, accept_stack_options
from gnn_runner.nn.conv.graphconsis import GraphConsisLayer
from gnn_runner.nn.encoder import MessageAttention, Stage
from gnn_runner.nn.layer import Layer
from gnn_runner.nn.projection import Features
from gnn_runner.nn.relational import RelationalNetwork, RelationEncoding
from gnn_runner.nn.stack import LayerSpec, build_stack
from gnn_runner.ops import CsrGraph


@final
class GraphConsis(RelationalNetwork):
    """Stack `GraphConsisLayer`s and a linear output layer (Liu et al., 2020).

    All layers use the consistency scores of the network's input. `GraphConsisLayer` documents `samples`,
    `threshold` and `temperature`, and `RelationEncoding.from_option` the arguments that define relations.

    Args:
        node_types: The names of the dataset's node types. Different types have different features, so an
            edge between two types has the score 1. With several types, the argument after `edge_index` is the
            result of `select_edge_inputs`.
        normalize: Scale the output layer's input to unit length.
    """

    has_attention = True

    @accept_stack_options(output_projection=True)
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        *,
        directed: bool = False,
        node_types: list[str] | None = None,
        relations: list[str] | None = None,
        edge_categories: dict[str, list[int]] | None = None,
        relation: str = "auto",
        layers: Count = 2,
        hidden: Count | list[Count] = 64,
        samples: Count = 10,
        threshold: Annotated[float, Field(ge=0, le=1)] = 0.001,
        temperature: Annotated[float, Field(gt=0)] = 1.0,
        normalize: bool = True,
        dropout: DropoutRate = 0.0,
        options: StackOptions,
    ) -> None:
        if not options.has_output_projection:
            raise InputError(
                "model.output_projection=false is not for GraphConsis, whose last layer is linear."
            )
        encoding = RelationEncoding.from_option(
            relation, relations, edge_categories, directed=directed, self_loops=False
        )

        def create_layer(spec: LayerSpec) -> GraphConsisLayer:
            return GraphConsisLayer(
                spec.in_channels,
                spec.out_channels,
                encoding.count,
                samples=samples,
                threshold=threshold,
                temperature=temperature,
                dropout=dropout,
            )

        stack = build_stack(create_layer, in_channels, out_channels, hidden, layers, options, dropout=dropout)
        super().__init__(stack, encoding)
        self.normalize, self.has_node_types = normalize, len(node_types or ()) > 1

    def select_edge_inputs(self, graph: Data) -> Tensor | None:
        """Return the relation's columns. With node types, append one that is 1 within a type, and else 0."""
        inputs = super().select_edge_inputs(graph)
        if not self.has_node_types:
            return inputs
        sender_types, receiver_types = graph.node_type[graph.edge_index]
        return torch.column_stack([*([] if inputs is None else [inputs]), sender_types == receiver_types])

    def prepare(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> CsrGraph:
        if not self.has_node_types:
            return super().prepare(edge_index, num_nodes, edge_attr)
        if edge_attr is None or edge_attr.dim() != 2:
            raise InputError("GraphConsis with node_types requires edge_attr=select_edge_inputs(graph).")
        inputs = edge_attr[:, 0] if self.encoding.uses_edge_type else edge_attr
        graph = super().prepare(edge_index, num_nodes, inputs)
        assert graph.edge_ids is not None
        columns = torch.maximum(graph.edge_ids, ~graph.edge_ids)
        return replace(graph, edge_attr=edge_attr[:, -1:].bool().index_select(0, columns))

    def compute_hidden(
        self, x: Any, graph: Any, on_convolution: Callable[[Layer, Any, Any], None] | None = None
    ) -> tuple[Any, Any]:
        hops = [self._score_edges(x, hop) for hop in graph]
        hidden, remaining_hops = super().compute_hidden(x, hops, on_convolution)
        return functional.normalize(hidden) if self.normalize else hidden, remaining_hops

    def get_stages(self) -> list[Stage]:
        # Every convolution needs the input features of its senders, so they form one stage.
        return [
            Stage(self._compute_embedding_stage, self.hop_count, self.hop_count),
            Stage(self.apply_output_layer, 0, 0),
        ]

    def trace_attention(self, x: Tensor, graph: CsrGraph, input_edge_count: int) -> MessageAttention:
        return super().trace_attention(x, self._score_edges(x, graph), input_edge_count)

    def _compute_embedding_stage(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return self.compute_hidden(x, hops)[0]

    def _score_edges(self, x: Features, graph: CsrGraph) -> CsrGraph:
        conv = self._first_conv
        assert isinstance(conv, GraphConsisLayer)
        return conv.score_edges(x, graph)
