"""GCNII and APPNP in PyG, and GRAND in plain torch.sparse, each with its paper's recipe."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import APPNP, GCN2Conv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from gnn_runner.data.dataset import Dataset


def _normalize_adjacency(graph: Data) -> Tensor:
    """Return Â as a CSR tensor, so that PyG's layers use a sparse product and store no messages."""
    edge_index, weights = gcn_norm(graph.edge_index, num_nodes=graph.num_nodes)
    return torch.sparse_coo_tensor(edge_index.flip(0), weights, check_invariants=True).to_sparse_csr()


class BaselineGCNII(nn.Module):
    def __init__(
        self, dataset: Dataset, layer_count: int = 64, hidden: int = 64, dropout: float = 0.6
    ) -> None:
        super().__init__()
        self.adjacency, self.dropout = _normalize_adjacency(dataset.graphs[0]), nn.Dropout(dropout)
        self.input, self.output = (
            nn.Linear(dataset.num_features, hidden),
            nn.Linear(hidden, len(dataset.classes)),
        )
        self.convs = nn.ModuleList(
            GCN2Conv(hidden, alpha=0.1, theta=0.5, layer=depth + 1, normalize=False)
            for depth in range(layer_count)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = initial = self.input(self.dropout(x)).relu()
        for conv in self.convs:
            x = conv(self.dropout(x), initial, self.adjacency).relu()
        return self.output(self.dropout(x))


def _build_perceptron(
    dataset: Dataset, hidden: int, dropout_rates: tuple[float, float] = (0.5, 0.5), batch_norm: bool = False
) -> nn.Module:
    norm_class = nn.BatchNorm1d if batch_norm else nn.Identity
    return nn.Sequential(
        norm_class(dataset.num_features),
        nn.Dropout(dropout_rates[0]),
        nn.Linear(dataset.num_features, hidden),
        nn.ReLU(),
        norm_class(hidden),
        nn.Dropout(dropout_rates[1]),
        nn.Linear(hidden, len(dataset.classes)),
    )


class BaselineAPPNP(nn.Module):
    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        self.adjacency, self.perceptron = (
            _normalize_adjacency(dataset.graphs[0]),
            _build_perceptron(dataset, 64),
        )
        self.propagation = APPNP(K=10, alpha=0.1, normalize=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.propagation(self.perceptron(x), self.adjacency)


class BaselineGRAND(nn.Module):
    """Propagates the evaluation input once, because it is constant."""

    def __init__(
        self, dataset: Dataset, perceptron: nn.Module, order: int, node_dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.adjacency, self.perceptron = _normalize_adjacency(dataset.graphs[0]), perceptron
        self.order, self.keep_rate = order, 1 - node_dropout
        self.evaluation_input = self.propagate_features(dataset.graphs[0].x * self.keep_rate)

    def propagate_features(self, x: Tensor) -> Tensor:
        total = x.clone()
        for _ in range(self.order):
            x = self.adjacency @ x
            total += x
        return total.div_(self.order + 1)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return self.perceptron(self.evaluation_input)
        return self.perceptron(self.propagate_features(x * (torch.rand(len(x), 1) < self.keep_rate)))


def _compute_supervised_loss(logits: Tensor, graph: Data) -> Tensor:
    return functional.cross_entropy(logits[graph.train_mask], graph.y[graph.train_mask])


def _build_epoch(
    model: nn.Module,
    graph: Data,
    parameters: Any,
    compute_loss: Callable[[], Tensor] | None = None,
    lr: float = 0.01,
) -> Callable[[], float]:
    optimizer = torch.optim.Adam(parameters, lr=lr, weight_decay=5e-4)

    def run_epoch() -> float:
        model.train()
        optimizer.zero_grad()
        (compute_loss() if compute_loss else _compute_supervised_loss(model(graph.x), graph)).backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            return float(functional.cross_entropy(model(graph.x)[graph.val_mask], graph.y[graph.val_mask]))

    return run_epoch


def build_gcnii_epoch(dataset: Dataset) -> Callable[[], float]:
    model = BaselineGCNII(dataset)
    groups = [
        {"params": model.convs.parameters(), "weight_decay": 0.01},
        {"params": [*model.input.parameters(), *model.output.parameters()]},
    ]
    return _build_epoch(model, dataset.graphs[0], groups)


def build_appnp_epoch(dataset: Dataset) -> Callable[[], float]:
    model = BaselineAPPNP(dataset)
    return _build_epoch(model, dataset.graphs[0], model.parameters())


def build_grand_epoch(
    dataset: Dataset,
    order: int = 8,
    dropout_rates: tuple[float, float] = (0.5, 0.5),
    batch_norm: bool = False,
    lr: float = 0.01,
    sample_count: int = 4,
    temperature: float = 0.5,
) -> Callable[[], float]:
    """Build an epoch. The defaults are the recipe for Cora."""
    perceptron = _build_perceptron(dataset, 32, dropout_rates, batch_norm)
    model, (graph,) = BaselineGRAND(dataset, perceptron, order), dataset.graphs

    def compute_loss() -> Tensor:
        samples = [model(graph.x) for _ in range(sample_count)]
        probabilities = torch.stack(samples).softmax(2)
        target = functional.normalize(probabilities.detach().mean(0) ** (1 / temperature), p=1, dim=1)
        supervised = torch.stack([_compute_supervised_loss(logits, graph) for logits in samples]).mean()
        return supervised + (probabilities - target).square().sum(2).mean()

    return _build_epoch(model, graph, model.parameters(), compute_loss, lr)
