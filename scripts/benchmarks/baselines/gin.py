"""The GIN of Errica et al. in plain PyG. Training batches are drawn in each epoch, as in gnn-run."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, GINEConv, global_add_pool
from torch_geometric.utils import subgraph

from gnn_runner.data.dataset import Dataset, Split

LAYER_COUNT, EVALUATION_BATCH_SIZE = 4, 128
CRITERIA: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "regression": functional.mse_loss,
    "binary": functional.binary_cross_entropy_with_logits,
    "multiclass": functional.cross_entropy,
}


def create_mlp(in_channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(in_channels, width), nn.BatchNorm1d(width), nn.ReLU()),
        *(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU()),
    )


class BaselineGIN(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, edge_dim: int | None, width: int) -> None:
        super().__init__()
        self.edge_dim, self.input_mlp = edge_dim, create_mlp(in_channels, width)
        self.convs = nn.ModuleList(
            GINEConv(create_mlp(width, width), edge_dim=edge_dim)
            if edge_dim
            else GINConv(create_mlp(width, width))
            for _ in range(LAYER_COUNT)
        )
        self.output_layer = nn.Linear((LAYER_COUNT + 1) * width, out_channels)

    def forward(self, batch: Data) -> Tensor:
        edges = (batch.edge_index, batch.edge_attr) if self.edge_dim else (batch.edge_index,)
        outputs = [self.input_mlp(batch.x)]
        for conv in self.convs:
            outputs.append(conv(outputs[-1], *edges))
        return self.output_layer(global_add_pool(torch.cat(outputs, 1), batch.batch, len(batch.y)))


def extract_graphs(dataset: Dataset, split: Split) -> list[Data]:
    (union,), graphs = dataset.graphs, []
    for index in dataset.get_labelled_indices(union, split).tolist():
        node_mask = union.batch == index
        edges = subgraph(node_mask, union.edge_index, union.edge_attr, relabel_nodes=True)
        graphs.append(Data(union.x[node_mask], *edges, union.y[index : index + 1]))
    return graphs


def build_epoch(dataset: Dataset, width: int, batch_size: int, edge_features: bool) -> Callable[[], float]:
    """Return a function that trains for one epoch, and returns the validation loss."""
    training = DataLoader(extract_graphs(dataset, "train"), batch_size, shuffle=True)
    validation = list(DataLoader(extract_graphs(dataset, "val"), EVALUATION_BATCH_SIZE))
    edge_dim = dataset.num_edge_features if edge_features else None
    model = BaselineGIN(dataset.num_features, len(dataset.classes), edge_dim, width)
    optimizer, criterion = torch.optim.Adam(model.parameters(), lr=0.01), CRITERIA[dataset.task]

    def run_epoch() -> float:
        model.train()
        for batch in training:
            optimizer.zero_grad()
            criterion(model(batch), batch.y).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            return sum(float(criterion(model(batch), batch.y)) for batch in validation)

    return run_epoch
