"""RGAT in PyG, as a `HeteroConv` with one `GATConv` for each relation. The edges are grouped once."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, HeteroConv
from torch_geometric.typing import EdgeType

from benchmarks.baselines.residual_gat import build_masked_epoch
from gnn_runner.data.dataset import Dataset

HEADS, HIDDEN, DROPOUT = 4, 8, 0.3
NODE_TYPE = "node"


class HeteroGAT(nn.Module):
    """Apply two layers that sum over `edge_types`. The second averages its heads."""

    def __init__(self, in_channels: int, out_channels: int, edge_types: Sequence[EdgeType]) -> None:
        super().__init__()

        def create_layer(input_width: int, output_width: int, concat: bool) -> HeteroConv:
            options = {"concat": concat, "dropout": DROPOUT, "add_self_loops": False}
            return HeteroConv(
                {key: GATConv(input_width, output_width, HEADS, **options) for key in edge_types}
            )

        self.layers = nn.ModuleList(
            [create_layer(in_channels, HIDDEN, True), create_layer(HEADS * HIDDEN, out_channels, False)]
        )

    def forward(self, x: Tensor, edges: dict[EdgeType, Tensor]) -> Tensor:
        for depth, layer in enumerate(self.layers):
            x = functional.dropout(functional.elu(x) if depth else x, DROPOUT, self.training)
            x = layer({NODE_TYPE: x}, edges)[NODE_TYPE]
        return x


def group_edges(graph: Data, relations: Sequence[str]) -> dict[EdgeType, Tensor]:
    """Return the `edge_index` of each relation, followed by the self-loops as a relation of their own."""
    edges = {name: graph.edge_index[:, graph.edge_type == index] for index, name in enumerate(relations)}
    edges["self_loop"] = torch.arange(graph.num_nodes).repeat(2, 1)
    return {(NODE_TYPE, name, NODE_TYPE): edge_index for name, edge_index in edges.items()}


def build_hetero_gat_epoch(dataset: Dataset) -> Callable[[], float]:
    """Return a function that trains for one epoch on a binary label, and returns the validation loss."""
    (graph,) = dataset.graphs
    edges = group_edges(graph, dataset.relations)
    model = HeteroGAT(dataset.num_features, 1, list(edges))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)

    def compute_loss(mask: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(model(graph.x, edges)[mask], graph.y[mask])

    return build_masked_epoch(model, optimizer, compute_loss, graph)
