"""GAT in PyG. Each `build_*_epoch` returns a function that runs one epoch on the dataset's device."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GATConv
from torch_geometric.utils import add_self_loops

from gnn_runner import ops
from gnn_runner.data.dataset import Dataset

DROPOUT = 0.6


def move_to_device(dataset: Dataset, device: str) -> Dataset:
    return replace(dataset, graphs=tuple(copy(graph).to(device) for graph in dataset.graphs))


def replace_values(matrix: Tensor, values: Tensor) -> Tensor:
    """Return a sparse matrix with the sparsity pattern of `matrix` and the given `values`."""
    if matrix.layout == torch.sparse_csr:
        pattern = matrix.crow_indices(), matrix.col_indices()
        return torch.sparse_csr_tensor(*pattern, values, matrix.shape, check_invariants=False)
    return torch.sparse_coo_tensor(
        matrix.indices(), values, matrix.shape, check_invariants=False, is_coalesced=True
    )


def sparse_dropout(matrix: Tensor, training: bool) -> Tensor:
    return replace_values(matrix, functional.dropout(matrix.values(), DROPOUT)) if training else matrix


class CitationGAT(nn.Module):
    """The network of PyG's `examples/gat.py`. With sparse features it drops only their non-zero entries."""

    def __init__(self, in_channels: int, out_channels: int, output_heads: int, add_loops: bool) -> None:
        super().__init__()
        shared = {"dropout": DROPOUT, "add_self_loops": add_loops}
        self.hidden = GATConv(in_channels, 8, heads=8, **shared)
        self.output = GATConv(64, out_channels, heads=output_heads, concat=False, **shared)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        if x.layout == torch.sparse_csr:
            x = sparse_dropout(x, self.training)
        else:
            x = functional.dropout(x, DROPOUT, self.training)
        hidden = functional.elu(self.hidden(x, edge_index))
        return self.output(functional.dropout(hidden, DROPOUT, self.training), edge_index)


def build_citation_epoch(dataset: Dataset, output_heads: int, variant: str) -> Callable[[], float]:
    """Build an epoch. `variant` is "example", or "dense", "sparse" or "compiled", which cache self-loops."""
    (graph,) = dataset.graphs
    x = graph.x.to_sparse_csr() if variant == "sparse" else graph.x
    edge_index = graph.edge_index if variant == "example" else add_self_loops(graph.edge_index)[0]
    model = CitationGAT(dataset.num_features, len(dataset.classes), output_heads, variant == "example")
    model.to(x.device)
    forward: Any = torch.compile(model) if variant == "compiled" else model
    return build_full_batch_epoch(model, lambda: forward(x, edge_index), graph)


def build_full_batch_epoch(
    model: nn.Module, compute_logits: Callable[[], Tensor], graph: Any
) -> Callable[[], float]:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)

    def run_epoch() -> float:
        model.train()
        optimizer.zero_grad()
        functional.cross_entropy(compute_logits()[graph.train_mask], graph.y[graph.train_mask]).backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            predicted = compute_logits()[graph.val_mask].argmax(1)
        return float((predicted == graph.y[graph.val_mask]).float().mean())

    return run_epoch


class ProteinGAT(nn.Module):
    """The paper's PPI network, which has one skip connection where PyG's `examples/ppi.py` has three."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = GATConv(in_channels, 256, heads=4)
        self.middle = GATConv(1024, 256, heads=4, residual=True)
        self.last = GATConv(1024, out_channels, heads=6, concat=False)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for layer in (self.first, self.middle):
            x = functional.elu(layer(x, edge_index))
        return self.last(x, edge_index)


def build_ppi_epoch(dataset: Dataset) -> Callable[[], float]:
    model = ProteinGAT(dataset.num_features, len(dataset.classes)).to(dataset.graphs[0].x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    training = DataLoader([graph for graph in dataset.graphs if graph.train_mask.any()], 2, shuffle=True)
    validation = DataLoader([graph for graph in dataset.graphs if graph.val_mask.any()], 2)

    def compute_loss(batch: Any) -> Tensor:
        label_mask = ~batch.y.isnan().any(1)
        return functional.binary_cross_entropy_with_logits(
            model(batch.x, batch.edge_index)[label_mask], batch.y[label_mask]
        )

    def run_epoch() -> float:
        for batch in training:
            optimizer.zero_grad()
            compute_loss(batch).backward()
            optimizer.step()
        with torch.no_grad():
            return sum(float(compute_loss(batch)) for batch in validation)

    return run_epoch


def build_ppi_matmul_epoch(dataset: Dataset) -> Callable[[], float]:
    """Build an epoch of only the dense products, with `ops.matmul`: a lower bound on the epoch time."""
    device, max_node_count = dataset.graphs[0].x.device, max(graph.num_nodes for graph in dataset.graphs)
    shapes = (dataset.num_features, 1024), (1024, 1024), (1024, 1024), (1024, 6 * len(dataset.classes))
    products = [
        [
            torch.randn(size, device=device)
            for size in (shape, (max_node_count, shape[0]), (max_node_count, shape[1]))
        ]
        for shape in shapes
    ]

    def run_epoch() -> float:
        for graph in (graph for graph in dataset.graphs if not graph.test_mask.any()):
            for depth, (weight, x, grad) in enumerate(products):
                rows = x[: graph.num_nodes].requires_grad_(depth > 0)
                out = ops.matmul(rows, weight.requires_grad_())
                if graph.train_mask.any():
                    torch.autograd.grad(out, [weight, rows] if depth else [weight], grad[: len(out)])
        return float(out.detach()[0, 0])

    return run_epoch
