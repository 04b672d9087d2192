"""The encoder whose layers all read one prepared adjacency matrix."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gnn_runner.nn.encoder import MessageAttention, Stage
from gnn_runner.nn.inputs import ModelInputs
from gnn_runner.nn.layer import Layer
from gnn_runner.nn.projection import Features, count_nodes
from gnn_runner.nn.stack import LayerStack, Stack
from gnn_runner.nn.subgraph import AdjacencyGraph
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.activation import Activation
from gnn_runner.ops.sampling import SamplingParameters


class Network(LayerStack[Layer], Layer):
    """Stack `Layer`s with an activation between them. The result is itself a `Layer`.

    The first layer that reads the graph prepares and samples it for all layers.
    """

    hop_count: int
    relative_cost = 1.0
    is_native = True
    step_name = "hop"

    def __init__(self, layers: Stack | Iterable[Layer], activation: Activation | None = None) -> None:
        super().__init__(layers, activation)
        self.hop_count = sum(layer.hop_count for layer in self._stack)
        self.edge_dim = self._first_conv.edge_dim
        if not self._overrides_compute:
            self.output_width = self._stack[-1].output_width

    @property
    def step_count(self) -> int:
        return self.hop_count

    @property
    def _overrides_compute(self) -> bool:
        return type(self).compute is not Network.compute

    @property
    def _first_conv(self) -> Layer:
        return next((layer for layer in self._stack if layer.hop_count), self._stack[0])

    def prepare(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> CsrGraph:
        """Prepare the graph for all layers. `edge_attr` is read only if they have an `edge_dim`."""
        conv = self._first_conv
        return conv.prepare_edges(edge_index, num_nodes, edge_attr if conv.edge_dim else None)

    def sample_edges(self, graph: CsrGraph, receivers: Tensor, sampling: SamplingParameters) -> CsrGraph:
        return self._first_conv.sample_edges(graph, receivers, sampling)

    def apply_layer(
        self, layer: Layer, x: Features, graph: Sequence[CsrGraph]
    ) -> tuple[Tensor, Sequence[CsrGraph]]:
        return layer(x, graph[: layer.hop_count]), graph[layer.hop_count :]

    def compute(self, x: Features, hops: Sequence[CsrGraph]) -> Tensor:
        return self.apply_output_layer(*self.compute_hidden(x, hops))

    def prepare_inputs(
        self, x: Features, edge_index: Tensor, edge_attr: Tensor | None, device: torch.device
    ) -> ModelInputs:
        return ModelInputs(x.to(device), self.prepare(edge_index, count_nodes(x), edge_attr).to(device))

    def prepare_graph(
        self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None
    ) -> AdjacencyGraph:
        return AdjacencyGraph(self.prepare(edge_index, num_nodes, edge_attr), self.sample_edges)

    def get_stages(self) -> list[Stage]:
        if self._overrides_compute:
            return [Stage(self, self.hop_count, self.hop_count)]
        return self.build_stages(lambda layer: (layer.hop_count, layer.hop_count))

    def get_sampling_error(self) -> str | None:
        return None

    def get_attention(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None) -> MessageAttention:
        return self.trace_attention(x, self.prepare(edge_index, len(x), edge_attr), edge_index.shape[1])

    def trace_attention(self, x: Tensor, graph: CsrGraph, input_edge_count: int) -> MessageAttention:
        """Collect each layer's attention on `graph`, which was prepared from `input_edge_count` edges."""
        layer_weights = []

        def record_attention(layer: Layer, features: Features, hops: Sequence[CsrGraph]) -> None:
            if (weights := layer.compute_attention(features, graph)) is not None:
                layer_weights.append(weights)

        record_attention(self._stack[-1], *self.compute_hidden(x, [graph] * self.hop_count, record_attention))
        assert graph.edge_ids is not None
        columns = torch.maximum(graph.edge_ids, ~graph.edge_ids).long()
        endpoints = torch.stack([graph.senders, graph.receivers]).long()
        return MessageAttention(endpoints, columns.where(columns < input_edge_count, -1), layer_weights)
