"""Lazy GeniePath with residuals in PyG. Self-loops are added once, and projections precede the gather."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import add_remaining_self_loops, softmax

from benchmarks.baselines.gat import build_full_batch_epoch
from gnn_runner.data.dataset import Dataset

LAYER_COUNT, WIDTH, DROPOUT = 2, 64, 0.1


class BreadthConv(MessagePassing):
    """Aggregate with the attention score `tanh(h_i W_s + h_j W_d) · v`, then apply a linear map."""

    def __init__(self) -> None:
        super().__init__(aggr="sum")
        self.receiver, self.sender, self.output = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.score = nn.Linear(WIDTH, 1, bias=False)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.output(self.propagate(edge_index, x=x, query=self.receiver(x), key=self.sender(x)))

    def message(self, x_j: Tensor, query_i: Tensor, key_j: Tensor, index: Tensor, size_i: int) -> Tensor:
        return softmax(self.score((query_i + key_j).tanh()), index, num_nodes=size_i) * x_j


class LazyGeniePath(nn.Module):
    """Apply stacked breadth layers, and gates that read each one's output. The first has no forget gate."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.input, self.output = nn.Linear(in_channels, WIDTH), nn.Linear(WIDTH, out_channels)
        self.convs = nn.ModuleList(BreadthConv() for _ in range(LAYER_COUNT))
        self.gates = nn.ModuleList(
            nn.Linear(2 * WIDTH, (4 if depth else 3) * WIDTH, bias=False) for depth in range(LAYER_COUNT)
        )
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        breadth = hidden = self.input(self.dropout(x))
        cell = None
        for conv, gates in zip(self.convs, self.gates, strict=True):
            breadth = (conv(self.dropout(breadth), edge_index) + breadth).tanh()
            logits = gates(torch.cat([breadth, hidden], dim=1)).split(WIDTH, dim=1)
            update = logits[1].sigmoid() * logits[0].tanh()
            cell = update if cell is None else logits[3].sigmoid() * cell + update
            hidden = logits[2].sigmoid() * cell.tanh()
        return self.output(self.dropout(hidden))


def build_geniepath_epoch(dataset: Dataset) -> Callable[[], float]:
    """Return a function that trains for one epoch and returns the validation accuracy."""
    model, graph = LazyGeniePath(dataset.num_features, 2), dataset.graphs[0].clone()
    graph.y = graph.y.flatten().long()
    edge_index, _ = add_remaining_self_loops(graph.edge_index, num_nodes=graph.num_nodes)
    return build_full_batch_epoch(model, lambda: model(graph.x, edge_index), graph)
