"""Access to the neighbors that each row of a table has at its own scoring time.

A graph's `neighbors` lists nodes. Row `i` has, in its group `g` of one relation and direction, the nodes
`neighbors[neighbor_offsets[i, g] : neighbor_offsets[i, g + 1]]`.
"""

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.nn.layer import aggregate_neighbors
from gnn_runner.ops import CsrGraph


def select_neighbors(graph: Data, indices: Tensor) -> CsrGraph:
    """Return the graph in which each group of each of the rows `indices` averages its nodes of `graph`."""
    bounds = graph.neighbor_offsets[indices]
    starts, counts = bounds[:, :-1].flatten(), bounds.diff().flatten()
    offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    positions = (starts - offsets[:-1]).repeat_interleave(counts) + torch.arange(int(offsets[-1]))
    return CsrGraph(offsets.int(), graph.neighbors[positions].int(), graph.num_nodes).with_mean_weights()


def average_neighbors(neighbors: CsrGraph, values: Tensor, row_count: int) -> Tensor:
    """Average `values`, `[nodes, width]`, to `[row_count, groups × width]`. An empty group gives zeros."""
    width = neighbors.num_receivers // max(1, row_count) * values.shape[1]
    return aggregate_neighbors(neighbors, values).reshape(row_count, width)
