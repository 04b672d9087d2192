"""Receptive-field subgraphs and neighbor samples in PyG's `edge_index` format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from gnn_runner.errors import InputError
from gnn_runner.nn.subgraph import Subgraph, append_new_nodes
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.graph import MAX_INDEX
from gnn_runner.ops.sampling import SamplingParameters, sample_neighbors


class ReceptiveField(NamedTuple):
    """Describe the part of a graph that a convolution reads to compute one node.

    Attributes:
        hop_count: The distance of the farthest nodes whose features it reads.
        reads_in_degree: It also reads the incoming edges of those nodes, as GCN's normalization does.
        reads_out_degree: It also reads the outgoing edges of all nodes within `hop_count` hops.
    """

    hop_count: int
    reads_in_degree: bool = False
    reads_out_degree: bool = False


@dataclass(frozen=True, eq=False)
class EdgeBlock:
    """Hold the edges that one convolution needs to compute its first `num_receivers` input nodes.

    Attributes:
        has_placeholder: One node follows the input nodes and replaces all nodes outside the block. Its edges
            complete the degrees of the input nodes, and its features do not affect the receivers.
        batch: PyG's graph index of each node, if the block is a minibatch of entire graphs.
    """

    edge_index: Tensor
    edge_attr: Tensor | None
    num_receivers: int
    has_placeholder: bool = False
    batch: Tensor | None = None

    def to(self, device: torch.device) -> "EdgeBlock":
        edge_attr, batch = (None if t is None else t.to(device) for t in (self.edge_attr, self.batch))
        return replace(self, edge_index=self.edge_index.to(device), edge_attr=edge_attr, batch=batch)


@dataclass(eq=False)
class EdgeIndexGraph:
    """Implement `PreparedGraph` for PyG convolutions. A propagation step is one convolution.

    Attributes:
        field: The receptive field of every step. With None, each block is the full graph.
    """

    edge_index: Tensor
    num_nodes: int
    edge_attr: Tensor | None
    field: ReceptiveField | None = None

    @property
    def full_block(self) -> EdgeBlock:
        """The block that computes all nodes."""
        return EdgeBlock(self.edge_index, self.edge_attr, self.num_nodes)

    @property
    def degrees(self) -> Tensor:
        # If every block is the full graph, its cost does not depend on the receivers.
        return self._incoming.degrees if self.field else torch.zeros(self.num_nodes, dtype=torch.int32)

    def extract_subgraph(self, targets: Tensor, samplings: Sequence[SamplingParameters]) -> Subgraph:
        nodes, blocks = targets.int(), []
        for sampling in samplings:
            nodes, block = self.extract_block(nodes, self.field, sampling)
            blocks.append(block)
        return Subgraph(nodes, blocks[::-1], len(targets))

    def extract_block(
        self, receivers: Tensor, field: ReceptiveField | None, sampling: SamplingParameters
    ) -> tuple[Tensor, EdgeBlock]:
        """Return the input nodes of one convolution, starting with the int32 `receivers`, and its block."""
        if field:
            nodes, edges = self._sample_field(receivers, field, sampling)
        elif sampling.fanout < MAX_INDEX:
            raise InputError(
                "trainer=sampled does not apply here: on this dataset, the outputs of model.conv on a "
                "subgraph differ from those on the full graph."
            )
        else:
            nodes = self._append_nodes(receivers, torch.arange(self.num_nodes))[0]
            edges = torch.arange(self.edge_index.shape[1])
        all_nodes, endpoints = self._append_nodes(nodes, self.edge_index.index_select(1, edges).flatten())
        edge_index = endpoints.view(2, -1).long().clamp_(max=len(nodes))
        edge_attr = None if self.edge_attr is None else self.edge_attr.index_select(0, edges)
        return nodes, EdgeBlock(edge_index, edge_attr, len(receivers), len(all_nodes) > len(nodes))

    def _sample_field(
        self, nodes: Tensor, field: ReceptiveField, sampling: SamplingParameters
    ) -> tuple[Tensor, Tensor]:
        """Return the nodes whose features are read, and the required columns of `edge_index`."""
        frontier, edges = nodes, [nodes[:0]]
        for _ in range(field.hop_count):
            edges.append(_sample_edge_indices(self._incoming, frontier, sampling))
            known_count, nodes = len(nodes), self._append_nodes(nodes, self.edge_index[0, edges[-1]])[0]
            frontier = nodes[known_count:]
        if field.reads_in_degree:
            edges.append(_sample_edge_indices(self._incoming, frontier, sampling))
        if field.reads_out_degree:
            outgoing = _sample_edge_indices(self._outgoing, nodes, sampling)
            edges.append(outgoing[self._append_nodes(nodes, self.edge_index[1, outgoing])[1] >= len(nodes)])
        return nodes, torch.cat(edges)

    def _append_nodes(self, nodes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
        return append_new_nodes(nodes, others.int(), self.num_nodes)

    @cached_property
    def _incoming(self) -> CsrGraph:
        return CsrGraph.from_groups(self.edge_index[1], self.num_nodes)

    @cached_property
    def _outgoing(self) -> CsrGraph:
        return CsrGraph.from_groups(self.edge_index[0], self.num_nodes)


def pad_rows(x: Tensor, row_count: int) -> Tensor:
    """Append rows of zeros to `x` until it has `row_count` rows."""
    return x if len(x) == row_count else torch.nn.functional.pad(x, (0, 0, 0, row_count - len(x)))


def _sample_edge_indices(groups: CsrGraph, nodes: Tensor, sampling: SamplingParameters) -> Tensor:
    """Sample columns of `edge_index` from `groups`, in which each node receives from its edges."""
    return sample_neighbors(groups, nodes, sampling).senders
