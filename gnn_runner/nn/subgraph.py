"""Prepared graphs, which extract receptive-field subgraphs and neighbor samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from gnn_runner.ops import CsrGraph
from gnn_runner.ops.sampling import SamplingParameters, find_unique_indices, sample_neighbors


class Subgraph(NamedTuple):
    """Hold the part of a graph that the outputs of some target nodes depend on.

    Attributes:
        nodes: The nodes whose features are required.
        blocks: What the encoder takes instead of `edge_index`, ordered from input to output. A block
            identifies an input node by its index in `nodes`, and has a `to(device)` method.
        output_count: The encoder's number of output rows. The targets are the first rows.
    """

    nodes: Tensor
    blocks: list[Any]
    output_count: int

    def move_blocks(self, device: torch.device) -> list[Any]:
        """Return `blocks` on `device`. A block that occurs several times is moved once."""
        distinct_blocks = {id(block): block for block in self.blocks}
        moved_blocks = {key: block.to(device) for key, block in distinct_blocks.items()}
        return [moved_blocks[id(block)] for block in self.blocks]


class PreparedGraph(Protocol):
    """Represent a graph on the CPU, with the self-loops and normalization of one encoder."""

    @property
    def degrees(self) -> Tensor:
        """The number of messages that each node receives, `[num_nodes]`."""

    def extract_subgraph(self, targets: Tensor, samplings: Sequence[SamplingParameters]) -> Subgraph:
        """Extract the receptive field of the nodes `targets`, or a sample of it.

        `samplings` has one entry per propagation step, ordered from output to input. Normalization that
        has no parameters is that of the full graph.
        """


@dataclass(frozen=True, eq=False)
class AdjacencyGraph:
    """Implement `PreparedGraph` for one adjacency matrix. A propagation step is one hop.

    The receivers of each block are its first senders.
    """

    adjacency: CsrGraph
    sample_edges: Callable[[CsrGraph, Tensor, SamplingParameters], CsrGraph] = sample_neighbors

    @property
    def degrees(self) -> Tensor:
        return self.adjacency.degrees

    def extract_subgraph(self, targets: Tensor, samplings: Sequence[SamplingParameters]) -> Subgraph:
        nodes, blocks = targets.int(), list[CsrGraph]()
        for index, sampling in enumerate(samplings):
            # After a hop that adds no node, the same sampling gives the same block.
            if blocks and blocks[-1].num_receivers == len(nodes) and sampling == samplings[index - 1]:
                blocks.append(blocks[-1])
                continue
            incoming = self.sample_edges(self.adjacency, nodes, sampling)
            nodes, senders = append_new_nodes(nodes, incoming.senders, incoming.num_senders)
            blocks.append(replace(incoming, senders=senders, num_senders=len(nodes)))
        return Subgraph(nodes, blocks[::-1], len(targets))


def append_new_nodes(nodes: Tensor, senders: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Return `nodes` followed by the other `senders` in ascending order, and each sender's index there."""
    unique_nodes, inverse = find_unique_indices(torch.cat([nodes, senders]), num_nodes)
    existing = inverse[: len(nodes)].long()
    is_new = torch.ones_like(unique_nodes, dtype=torch.bool).index_fill_(0, existing, False)
    indices = is_new.cumsum(0, dtype=torch.int32).add_(len(nodes) - 1)
    indices.index_copy_(0, existing, torch.arange(len(nodes), dtype=torch.int32))
    return torch.cat([nodes, unique_nodes[is_new]]), indices.index_select(0, inverse[len(nodes) :])
