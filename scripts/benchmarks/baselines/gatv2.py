"""GATv2 in PyG. Self-loops are added once, not in every call."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GATv2Conv
from torch_geometric.utils import add_remaining_self_loops

from benchmarks.baselines.gat import DROPOUT, build_full_batch_epoch
from gnn_runner.data.dataset import Dataset

TOLOKERS_LAYERS, TOLOKERS_HEADS, TOLOKERS_HIDDEN, TOLOKERS_DROPOUT = 4, 4, 16, 0.2


class CitationGATv2(nn.Module):
    """Apply eight heads of width 8, and one output head."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.hidden = GATv2Conv(in_channels, 8, heads=8, dropout=DROPOUT, add_self_loops=False)
        self.output = GATv2Conv(64, out_channels, dropout=DROPOUT, add_self_loops=False)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = functional.elu(self.hidden(functional.dropout(x, DROPOUT, self.training), edge_index))
        return self.output(functional.dropout(x, DROPOUT, self.training), edge_index)


class ResidualGATv2(nn.Module):
    """Apply convolutions with linear residuals and batch normalization, then a linear layer."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        width = TOLOKERS_HEADS * TOLOKERS_HIDDEN
        self.convs = nn.ModuleList(
            GATv2Conv(input_width, TOLOKERS_HIDDEN, TOLOKERS_HEADS, add_self_loops=False, residual=True)
            for input_width in [in_channels] + [width] * (TOLOKERS_LAYERS - 1)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(TOLOKERS_LAYERS))
        self.output = nn.Linear(width, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = functional.dropout(norm(conv(x, edge_index)).relu(), TOLOKERS_DROPOUT, self.training)
        return self.output(x)


def build_cora_epoch(dataset: Dataset) -> Callable[[], float]:
    return _build_epoch(CitationGATv2(dataset.num_features, len(dataset.classes)), dataset)


def build_tolokers_epoch(dataset: Dataset) -> Callable[[], float]:
    return _build_epoch(ResidualGATv2(dataset.num_features, 2), dataset)


def _build_epoch(model: nn.Module, dataset: Dataset) -> Callable[[], float]:
    graph = dataset.graphs[0].clone()
    graph.y = graph.y.flatten().long()
    edge_index, _ = add_remaining_self_loops(graph.edge_index, num_nodes=graph.num_nodes)
    return build_full_batch_epoch(model, lambda: model(graph.x, edge_index), graph)
