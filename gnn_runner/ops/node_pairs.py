"""Node pairs in any order, as link prediction scores them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gnn_runner.ops.graph import CsrGraph


@dataclass(eq=False)
class NodePairs:
    """Hold node pairs, and convert them on demand to a graph on `device`.

    Attributes:
        indices: `[2, pair_count]` on the CPU, the sources and targets. They must be below `node_count`.
    """

    indices: Tensor
    node_count: int
    device: torch.device

    @property
    def graph(self) -> CsrGraph:
        """The graph whose senders are the sources and whose receivers are the targets."""
        return self._graph_and_edge_indices[0]

    def restore_order(self, edge_values: Tensor) -> Tensor:
        """Permute `[pair_count, 1]` from the edge order of `graph` to the order of `indices`."""
        return edge_values.flatten().gather(0, self._graph_and_edge_indices[1]).unsqueeze(1)

    @cached_property
    def _graph_and_edge_indices(self) -> tuple[CsrGraph, Tensor]:
        graph, order = CsrGraph.from_valid_edge_index(self.indices, self.node_count)
        edge_indices = torch.empty_like(order, dtype=torch.int64)
        edge_indices.scatter_(0, order.long(), torch.arange(len(order), device=order.device))
        return graph.to(self.device), edge_indices.to(self.device)
