"""The base class of convolutions whose edges each have one of several relations."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnn_runner.errors import InputError
from gnn_runner.nn.conv.base import BipartiteFeatures, ConvLayer
from gnn_runner.nn.layer import Edges
from gnn_runner.nn.projection import Features, count_nodes
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.graph import MAX_INDEX, NodeCount, validate_edge_index
from gnn_runner.ops.sampling import NO_SAMPLING, SamplingParameters, sample_neighbors


class RelationGraphs(NamedTuple):
    """Hold views of one graph with the same edge order. A pair's index is `node × num_relations + relation`.

    Attributes:
        pairs_to_pairs: Senders and receivers are (node, relation) pairs.
        pairs_to_nodes: Only the senders are pairs.
        nodes_to_pairs: Only the receivers are pairs.
    """

    pairs_to_pairs: CsrGraph
    pairs_to_nodes: CsrGraph
    nodes_to_pairs: CsrGraph


def get_relation_graphs(graph: CsrGraph, relation_count: int) -> RelationGraphs:
    """Return the cached views of `graph`, in which each receiver's edges are sorted by `edge_type`."""
    if (key := f"relation_graphs_{relation_count}") not in graph.cache:
        edge_type = graph.get_edge_type()
        if graph.num_senders * relation_count > MAX_INDEX:
            raise InputError(
                f"{relation_count} relations × {graph.num_senders:,} nodes exceed the int32 index range."
            )
        senders, pair_count = graph.senders * relation_count + edge_type, graph.num_senders * relation_count
        receivers = graph.receivers * relation_count + edge_type
        offsets = CsrGraph.from_groups(receivers, graph.num_receivers * relation_count).offsets
        graph.cache[key] = RelationGraphs(
            CsrGraph(offsets, senders, pair_count),
            CsrGraph(graph.offsets, senders, pair_count),
            CsrGraph(offsets, graph.senders, graph.num_senders),
        )
    return graph.cache[key]


class RelationalLayer(ConvLayer):
    """Take PyG's `edge_type` after `edge_index`. No self-loops are added.

    Attributes:
        samples_by_relation: Sampling limits the edges of each relation, so that no relation is dropped.
    """

    samples_by_relation = True

    def __init__(self, num_relations: int) -> None:
        super().__init__()
        self.relations = num_relations

    def prepare(  # type: ignore[override]
        self,
        edge_index: Tensor,
        num_nodes: NodeCount,
        edge_type: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> CsrGraph:
        """Return a graph with `edge_type` and `edge_ids`, whose receivers' edges are sorted by relation."""
        if not isinstance(num_nodes, int):
            self.reject_bipartite_input()
        self.validate_edge_attr(edge_attr)
        validate_edge_index(edge_index, num_nodes)
        if edge_type is None or edge_type.shape != edge_index.shape[1:] or edge_type.is_floating_point():
            raise InputError("edge_type must have one integer for each edge.")
        if ((edge_type < 0) | (edge_type >= self.relations)).any():
            raise InputError(f"edge_type must lie between 0 and {self.relations - 1}.")
        type_order = CsrGraph.from_groups(edge_type, self.relations).senders
        graph, order = CsrGraph.from_valid_edge_index(edge_index.int().index_select(1, type_order), num_nodes)
        edge_ids = type_order.index_select(0, order)
        if edge_attr is not None:
            if len(edge_attr) != len(order):
                raise InputError(
                    f"edge_attr has {len(edge_attr)} rows, but edge_index has {len(order)} edges."
                )
            edge_attr = edge_attr[edge_ids].view(len(order), self.edge_dim or 1)
        edge_type = edge_type.int().index_select(0, edge_ids)
        return self.normalize_graph(
            replace(graph, edge_type=edge_type, edge_ids=edge_ids, edge_attr=edge_attr)
        )

    def prepare_edges(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None) -> CsrGraph:
        return self.prepare(edge_index, num_nodes, edge_attr)

    def sample_edges(self, graph: CsrGraph, receivers: Tensor, sampling: SamplingParameters) -> CsrGraph:
        if not self.samples_by_relation or sampling == NO_SAMPLING:
            return sample_neighbors(graph, receivers, sampling)
        pair_graph = replace(graph, offsets=get_relation_graphs(graph, self.relations).pairs_to_pairs.offsets)
        pairs = (receivers.unsqueeze(1) * self.relations + torch.arange(self.relations)).flatten()
        sampled = sample_neighbors(pair_graph, pairs, sampling)
        return replace(sampled, offsets=sampled.offsets[:: self.relations].contiguous())

    def forward(  # type: ignore[override]
        self,
        x: Features | BipartiteFeatures,
        edge_index: Edges,
        edge_type: Tensor | None = None,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        if edge_attr is not None:
            if isinstance(x, tuple) or not isinstance(edge_index, Tensor):
                raise InputError(
                    "edge_attr requires one x and an edge_index. Otherwise pass it to prepare()."
                )
            edge_index, edge_type = self.prepare(edge_index, count_nodes(x), edge_type, edge_attr), None
        return super().forward(x, edge_index, edge_type, size, return_attention_weights)
