"""The deep residual GAT of Luo et al. (2024) in PyG."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import GATConv
from torch_geometric.utils import add_remaining_self_loops

from gnn_runner.data.dataset import Dataset

LAYER_COUNT, WIDTH, DROPOUT = 15, 64, 0.2


class ResidualGAT(nn.Module):
    """Apply one-head convolutions with linear residuals and batch normalization, then a linear layer."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            GATConv(width, WIDTH, add_self_loops=False, bias=False, residual=True)
            for width in [in_channels] + [WIDTH] * (LAYER_COUNT - 1)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in range(LAYER_COUNT))
        self.output = nn.Linear(WIDTH, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = functional.dropout(norm(conv(x, edge_index)).relu(), DROPOUT, self.training)
        return self.output(x)


def build_residual_gat_epoch(dataset: Dataset) -> Callable[[], float]:
    """Return a function that trains for one epoch and returns the validation loss."""
    (graph,) = dataset.graphs
    edge_index, _ = add_remaining_self_loops(graph.edge_index, num_nodes=graph.num_nodes)
    model, y = ResidualGAT(dataset.num_features, 2), graph.y.flatten().long()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def compute_loss(mask: Tensor) -> Tensor:
        return functional.cross_entropy(model(graph.x, edge_index)[mask], y[mask])

    return build_masked_epoch(model, optimizer, compute_loss, graph)


def build_masked_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, compute_loss: Callable[[Tensor], Tensor], graph: Data
) -> Callable[[], float]:
    """Return a function that takes one step on `graph.train_mask`, and returns the loss on `val_mask`."""

    def run_epoch() -> float:
        model.train()
        optimizer.zero_grad()
        compute_loss(graph.train_mask).backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            return compute_loss(graph.val_mask).item()

    return run_epoch
