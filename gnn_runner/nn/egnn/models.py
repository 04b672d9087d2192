"""The encoders EGNN(A) and EGNN(C). `docs/egnn.md` documents their arguments."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, final

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn.arguments import Count, DropoutRate, StackOptions, accept_stack_options
from gnn_runner.nn.egnn.channels import Channels, Convolution
from gnn_runner.nn.egnn.edge_encoding import Normalization, SelfLoops, count_channels
from gnn_runner.nn.egnn.layers import EGNNALayer, EGNNCLayer, EGNNLayer, PreparedEdges, Support
from gnn_runner.nn.egnn.precomputed import (
    ChannelsWithFeatures,
    DeduplicatedChannelFeatures,
    PropagatedFeatures,
)
from gnn_runner.nn.egnn.sampling import RowNormalizedGraph
from gnn_runner.nn.egnn.sparse_features import SparseChannelFeatures
from gnn_runner.nn.egnn.sparse_product import validate_product_memory
from gnn_runner.nn.encoder import MessageAttention, Stage
from gnn_runner.nn.inputs import ModelInputs
from gnn_runner.nn.projection import Features, count_nodes, densify_features
from gnn_runner.nn.stack import LayerSpec, LayerStack, build_stack
from gnn_runner.nn.subgraph import PreparedGraph, Subgraph, append_new_nodes
from gnn_runner.ops.sampling import SamplingParameters

LayerInput = Features | SparseChannelFeatures
# One block per remaining layer, or a single block for all of them.
Blocks = Sequence[PreparedEdges]


class EGNN[L: EGNNLayer](LayerStack[L]):
    """Stack EGNN layers. The output layer sums its channels, or concatenates them if `pooled`."""

    is_native = True
    accepts_edge_weights = True
    layer_class: ClassVar[Any]

    @accept_stack_options(activation="elu")
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        edge_dim: Count | None = None,
        *,
        directed: bool = False,
        pooled: bool = False,
        layers: Count = 2,
        hidden: Count | list[Count] = 64,
        normalization: Normalization = "doubly_stochastic",
        channels: Literal["one", "many"] = "many",
        adaptive: bool | None = None,
        support: Support | None = None,
        self_loops: SelfLoops = True,
        dropout: DropoutRate = 0.0,
        attention_dropout: DropoutRate = 0.0,
        options: StackOptions,
    ) -> None:
        if self.layer_class is EGNNCLayer and (adaptive is not None or support is not None):
            raise InputError("model.adaptive and model.support are options of EGNN(A), not of EGNN(C).")

        activation = partial(ops.activate, activation=options.activation) if options.activation else None
        # Absent channels stay zero, and so sparse, if only an activation that maps 0 to 0 follows a layer.
        is_sparse = options == StackOptions(activation=options.activation) and not (
            activation and activation(torch.zeros(1, device="cpu")).item()
        )

        def create_layer(spec: LayerSpec) -> L:
            return self.layer_class(
                spec.in_channels,
                spec.out_channels,
                edge_dim,
                directed=directed,
                multi_channel=channels == "many",
                self_loops=self_loops,
                normalization=normalization,
                concat=pooled or not spec.is_output,
                activation=activation if is_sparse and not spec.is_output else None,
                dropout=dropout,
                attention_dropout=attention_dropout,
                **({"support": support} if support else {}),
            )

        super().__init__(
            build_stack(
                create_layer,
                in_channels,
                out_channels,
                hidden,
                layers,
                StackOptions(activation=None) if is_sparse else options,
                dropout=dropout,
                head_count=count_channels(edge_dim, directed, channels == "many"),
            )
        )
        self._is_sparse, self.output_width = is_sparse, self._stack[-1].output_width
        self._activation_name, self._has_dropout = options.activation, bool(dropout or attention_dropout)
        self.has_sparse_output = pooled and not options.has_output_projection
        self.normalization, self.adaptive = normalization, adaptive is not False
        self.notes: list[str] = []
        if edge_dim is None and not directed:
            self.notes.append("The edges have no direction and no features, so EGNN runs with one channel.")
        if support == "edges":
            self.notes.append("With model.support=edges, EGNN(A) is a variant and not the paper's formula.")

    def prepare(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> Channels:
        """Compute the normalized edge features E⁰."""
        return self._convs[0].prepare(edge_index, num_nodes, edge_attr)

    def prepare_inputs(
        self, x: Features, edge_index: Tensor, edge_attr: Tensor | None, device: torch.device
    ) -> ModelInputs:
        edge_attr = None if edge_attr is None else edge_attr.to(device)
        return ModelInputs(x.to(device), self.prepare(edge_index.to(device), count_nodes(x), edge_attr))

    def forward(
        self, x: Features, edge_index: Tensor | Channels | Blocks, edge_attr: Tensor | None = None
    ) -> Tensor:
        """Compute `[num_nodes, output_width]` from PyG's inputs, prepared edges or subgraph blocks."""
        return self.apply_output_layer(
            *self.compute_hidden(x, self._resolve_blocks(x, edge_index, edge_attr))
        )

    def compute_sparse_output(
        self, x: Features, edge_index: Tensor | Channels, edge_attr: Tensor | None = None
    ) -> SparseChannelFeatures:
        """Compute the output before its channels are concatenated or summed."""
        hidden, blocks = self.compute_hidden(x, self._resolve_blocks(x, edge_index, edge_attr))
        return self._stack[-1].compute_sparse_output(hidden, blocks[0])

    def apply_layer(self, layer: L, x: LayerInput, graph: Blocks) -> tuple[LayerInput, Blocks]:
        out, graph = self._apply_sparse_layer(layer, x, graph)
        return out if self._is_sparse else out.to_dense(), graph

    def apply_output_layer(self, x: LayerInput, graph: Blocks) -> Tensor:
        if self.options.has_output_projection:
            return super().apply_output_layer(x, graph)
        return self._stack[-1](x, graph[0])

    def _apply_sparse_layer(
        self, layer: L, x: LayerInput, graph: Blocks
    ) -> tuple[SparseChannelFeatures, Blocks]:
        return layer.compute_sparse_output(x, graph[0]), graph[1:] or graph

    def _resolve_blocks(
        self, x: Features, edges: Tensor | Channels | Blocks, edge_attr: Tensor | None
    ) -> Blocks:
        first, *others = edges if isinstance(edges, Sequence) else [edges]
        return [self._convs[0].resolve_edges(x, first, edge_attr), *others]


@final
class EGNNC(EGNN[EGNNCLayer]):
    """Stack `EGNNCLayer`s."""

    layer_class = EGNNCLayer
    relative_cost = 1.0

    @property
    def hop_count(self) -> int:  # type: ignore[override]
        return 2 * len(self._convs)

    def prepare_inputs(
        self, x: Features, edge_index: Tensor, edge_attr: Tensor | None, device: torch.device
    ) -> ModelInputs:
        inputs = super().prepare_inputs(x, edge_index, edge_attr, device)
        x, channels = inputs.x, inputs.graph
        if not self._is_sparse or self._has_dropout or len(self._convs) == 1:
            return inputs
        if not isinstance(x, Tensor) or not x.is_cpu or x.requires_grad or channels.weights.requires_grad:
            return inputs
        return ModelInputs(x, ChannelsWithFeatures(channels.pattern, channels.weights, channels.factored, x))

    def prepare_graph(
        self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None
    ) -> PreparedGraph:
        convolution = self.prepare(edge_index, num_nodes, edge_attr).convolution
        return convolution if self._is_sparse else _ReceiversFirstGraph(convolution)

    def get_stages(self) -> list[Stage]:
        hop_count = 2 if self.normalization == "doubly_stochastic" else 1
        return self.build_stages(lambda _: (1, hop_count))

    def get_sampling_error(self) -> str | None:
        return None

    def _resolve_blocks(self, x: Features, edges: Any, edge_attr: Tensor | None) -> Any:
        # A batch of predictions is used only once, so evaluation precomputes nothing.
        is_reused = self.training and not torch.compiler.is_compiling()
        if is_reused and isinstance(edges, ChannelsWithFeatures) and x is edges.x:
            return edges.training_blocks
        return super()._resolve_blocks(x, edges, edge_attr)

    def _apply_sparse_layer(
        self, layer: EGNNCLayer, x: LayerInput, graph: Any
    ) -> tuple[SparseChannelFeatures, Blocks]:
        if not isinstance(source := graph[0], PropagatedFeatures):
            return super()._apply_sparse_layer(layer, x, graph)
        values = ops.activate(ops.matmul(source.values, layer.weight), self._activation_name)
        return DeduplicatedChannelFeatures(source.pattern, values, source), graph[1:]

    def _compute_hidden_stage(self, index: int, x: Any, graph: Any, initial: Tensor | None = None) -> Tensor:
        out = super()._compute_hidden_stage(index, x, graph, initial)
        return densify_features(out) if self._is_sparse else out


@dataclass(frozen=True, eq=False)
class _ReceiversFirstGraph:
    """Implement `PreparedGraph` with blocks whose receivers are their first inputs, as residuals require."""

    convolution: Convolution

    @property
    def degrees(self) -> Tensor:
        return self.convolution.degrees

    def extract_subgraph(self, targets: Tensor, samplings: Sequence[SamplingParameters]) -> Subgraph:
        nodes, blocks = targets.int(), []
        for sampling in samplings:
            senders, (block,), _ = self.convolution.extract_subgraph(nodes, [sampling])
            nodes, indices = append_new_nodes(nodes, senders, self.convolution.right.num_senders)
            right = replace(block.right, senders=indices[block.right.senders], num_senders=len(nodes))
            blocks.append(replace(block, right=right))
        return Subgraph(nodes, blocks[::-1], len(targets))


@final
class EGNNA(EGNN[EGNNALayer]):
    """Stack `EGNNALayer`s. If `adaptive`, each layer's α is the next layer's edge features.

    It has no stages: column sums depend on learned attention, so every output depends on the full graph.
    """

    layer_class = EGNNALayer
    relative_cost = 10.0

    @property
    def has_attention(self) -> bool:  # type: ignore[override]
        """False if attention links all nodes that share a neighbor, and thus belongs to no input edge."""
        return not self._materializes_products

    @property
    def _materializes_products(self) -> bool:
        return self.normalization == "doubly_stochastic" and self._convs[0].support == "exact"

    def _apply_sparse_layer(
        self, layer: EGNNALayer, x: LayerInput, graph: Any
    ) -> tuple[SparseChannelFeatures, Blocks]:
        if not self.adaptive:
            return super()._apply_sparse_layer(layer, x, graph)
        out, alpha = layer.compute_output_and_alpha(x, graph[0])
        return out, [alpha]

    def prepare_graph(
        self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None
    ) -> RowNormalizedGraph:
        return RowNormalizedGraph(self.prepare(edge_index, num_nodes, edge_attr))

    def get_sampling_error(self) -> str | None:
        if self.uses_batch_statistics:
            return (
                "the layers of EGNN(A) share one sample, whose outermost nodes have no edges and would bias "
                "model.norm=batch. Use model=egnn_c or model.norm=layer"
            )
        if self.normalization == "row":
            return None
        return (
            "EGNN(A) divides by sums of learned attention over all of a sender's receivers, which a sample "
            "does not contain. Use model=egnn_c or model.normalization=row"
        )

    def expand_fanout(self, fanout: int | list[int]) -> list[int]:
        if isinstance(fanout, list) and len(set(fanout)) > 1:
            raise InputError(
                f"trainer.fanout must be one number for EGNN(A), whose layers share one sample, not {fanout}."
            )
        return super().expand_fanout(fanout)

    def get_attention(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None) -> MessageAttention:
        num_nodes, entries = len(x), self._convs[0].build_entries(edge_index, len(x), edge_attr)
        order = entries.endpoints[1].argsort(stable=True)
        edge_indices = functional.pad(
            entries.edge_indices, (0, len(order) - len(entries.edge_indices)), value=-1
        )
        layer_weights = []

        def record_attention(layer: EGNNALayer, features: LayerInput, blocks: Any) -> None:
            layer_weights.append(layer.compute_output_and_alpha(features, blocks[0])[1].weights)

        channels = self.prepare(edge_index, num_nodes, edge_attr)
        hidden, blocks = self.compute_hidden(x, [channels], record_attention)
        if not self.options.has_output_projection:
            record_attention(self._stack[-1], hidden, blocks)
        endpoints = entries.endpoints[:, order]
        return MessageAttention(
            endpoints % num_nodes, edge_indices[order], layer_weights, endpoints[0] // num_nodes
        )

    def estimate_memory(self, graphs: Iterable[Data], device: torch.device) -> int | None:
        if not self._materializes_products:
            return None
        return max(self._estimate_product_memory(graph, device) for graph in graphs)

    def _estimate_product_memory(self, graph: Data, device: torch.device) -> int:
        edge_attr = None if graph.edge_attr is None else graph.edge_attr.to(device)
        factor = EGNNLayer.prepare(self._convs[0], graph.edge_index.to(device), graph.num_nodes, edge_attr)
        pattern = factor.pattern
        # E⁰ is materialized, and so is every α except the last two.
        for _ in range(len(self._convs) - 2 if self.adaptive else 0):
            pattern, _ = pattern.product
        return validate_product_memory(pattern.graph)
