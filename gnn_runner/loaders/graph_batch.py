"""Minibatches of small graphs that have one label each."""

from collections.abc import Sequence
from functools import cached_property
from typing import final

import torch
from torch import Tensor

from gnn_runner.loaders.base import Batch, Loader
from gnn_runner.nn import GraphHead
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.sampling import SamplingParameters


@final
class GraphBatchLoader(Loader):
    """Select graphs from the disjoint union that a graph-level dataset stores."""

    head: GraphHead
    graphs_per_batch = 32
    # As many graphs as fit in the CPU cache.
    evaluation_batch_size = 128
    sampling_error = "graphs with one label each are already batched by trainer.graphs_per_step"

    def load_batch(
        self, graph_index: int, indices: Tensor, samplings: Sequence[SamplingParameters] | None = None
    ) -> Batch:
        (union,), (node_groups, edge_groups) = self.dataset.graphs, self._groups
        membership, edges = node_groups.select(indices), edge_groups.select(indices).senders
        nodes = membership.senders.long()
        local_indices = torch.empty(node_groups.num_senders, dtype=torch.long)
        local_indices.index_copy_(0, nodes, torch.arange(len(nodes)))
        edge_inputs = self.encoder.select_edge_inputs(union)
        # `index_select` is several times as fast as indexing with a tensor.
        edge_attr = None if edge_inputs is None else edge_inputs.index_select(0, edges)
        edge_index = torch.stack(
            [
                local_indices.index_select(0, endpoints.index_select(0, edges))
                for endpoints in union.edge_index
            ]
        )
        x = union.x.index_select(0, nodes)
        inputs = self.encoder.prepare_inputs(x, edge_index, edge_attr, self.device)
        for name, values in self.encoder.select_type_inputs(union).items():
            inputs.kwargs[name] = values[nodes if name == "node_type" else edges].to(self.device)
        inputs.kwargs["batch"] = self.head.prepare(membership.receivers.to(self.device), len(indices))
        if "graph_attr" in union:
            inputs.kwargs["graph_attr"] = union.graph_attr[indices].to(self.device)
        return self._create_batch(graph_index, indices, inputs)

    @cached_property
    def _groups(self) -> tuple[CsrGraph, CsrGraph]:
        """The nodes and the edges of each graph."""
        (union,) = self.dataset.graphs
        graph_count, edge_batch = len(union.y), union.batch[union.edge_index[0]]
        return CsrGraph.from_groups(union.batch, graph_count), CsrGraph.from_groups(edge_batch, graph_count)
