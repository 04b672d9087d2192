"""Two-layer EGNN in plain PyTorch, with sparse input, precomputed E⁰ and explicit products."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baselines.gat import DROPOUT, build_full_batch_epoch, replace_values, sparse_dropout
from gnn_runner.data.dataset import Dataset


def _normalize_sparse(matrix: Tensor, dim: int) -> Tensor:
    """Scale the rows (`dim` 0) or the columns (1) of a sparse COO matrix to sum to 1."""
    index, values = matrix.indices()[dim], matrix.values()
    sums = values.new_zeros(len(matrix)).index_add(0, index, values)
    return replace_values(matrix, values / sums[index])


def normalize_doubly_stochastic(matrix: Tensor) -> Tensor:
    if matrix.is_sparse:
        rows = _normalize_sparse(matrix, 0)
        return torch.sparse.mm(rows, _normalize_sparse(rows, 1).t()).coalesce()
    rows = matrix / matrix.sum(1, keepdim=True)
    return rows @ (rows / rows.sum(0)).T


def build_edge_tensors(edge_index: Tensor, node_count: int, layout: str) -> list[Tensor]:
    """Build E⁰ as "dense", "coo" or "csr". The layout of α follows it, and no gradient flows through CSR."""
    loops, reverse = torch.arange(node_count).expand(2, -1), edge_index.flip(0)
    indices = (
        torch.cat([*parts, loops], dim=1) for parts in ([reverse], [edge_index], [reverse, edge_index])
    )
    matrices = (
        torch.sparse_coo_tensor(i, torch.ones(i.shape[1]), (node_count, node_count), check_invariants=True)
        for i in indices
    )
    convert: Any = {"dense": Tensor.to_dense, "coo": Tensor.coalesce, "csr": Tensor.to_sparse_csr}[layout]
    return [convert(normalize_doubly_stochastic(matrix.coalesce())) for matrix in matrices]


class BaselineEGNN(nn.Module):
    """EGNN(C) multiplies by E⁰. EGNN(A) forms α¹, and applies α² by its factors, since nothing reads it."""

    def __init__(self, in_channels: int, out_channels: int, edges: list[Tensor], attention: bool) -> None:
        super().__init__()
        self.edges, self.attention = edges, attention
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(*s)) for s in ((in_channels, 64), (192, out_channels))
        )
        self.att = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(width, 2)) for width in (64, out_channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        z = sparse_dropout(x, self.training) @ self.weights[0]
        if self.attention:
            factors = self._attend(z @ self.att[0], self.edges)
            outputs = [self._apply_dropout(t) @ self._compute_column_means(t, z) for t in factors]
        else:
            outputs = [self._apply_dropout(e) @ z for e in self.edges]
        hidden = functional.elu(torch.cat(outputs, dim=1))
        z = functional.dropout(hidden, DROPOUT, self.training) @ self.weights[1]
        if self.attention:
            factors = self._attend(z @ self.att[1], [normalize_doubly_stochastic(t) for t in factors])
            return torch.stack([t @ self._compute_column_means(t, z) for t in factors]).sum(0)
        return torch.stack([self._apply_dropout(e) @ z for e in self.edges]).sum(0)

    def _attend(self, scores: Tensor, edges: list[Tensor]) -> list[Tensor]:
        """Compute the factor T of each channel."""
        receiver_scores, sender_scores = scores.T
        if not edges[0].is_sparse:
            f = functional.leaky_relu(receiver_scores[:, None] + sender_scores, 0.2).exp()
            return [functional.normalize(f * e, p=1, dim=1) for e in edges]
        exponentials = (
            functional.leaky_relu(receiver_scores[e.indices()[0]] + sender_scores[e.indices()[1]], 0.2).exp()
            for e in edges
        )
        return [
            _normalize_sparse(replace_values(e, f * e.values()), 0)
            for e, f in zip(edges, exponentials, strict=True)
        ]

    def _compute_column_means(self, factor: Tensor, z: Tensor) -> Tensor:
        sums = factor.t() @ functional.pad(z, (0, 1), value=1)
        return sums[:, :-1] / sums[:, -1:]

    def _apply_dropout(self, matrix: Tensor) -> Tensor:
        if matrix.layout == torch.strided:
            return functional.dropout(matrix, DROPOUT, self.training)
        return sparse_dropout(matrix, self.training)


def build_epoch(dataset: Dataset, attention: bool, layout: str) -> Callable[[], float]:
    (graph,) = dataset.graphs
    edges = build_edge_tensors(graph.edge_index, graph.num_nodes, layout)
    model, x = (
        BaselineEGNN(dataset.num_features, len(dataset.classes), edges, attention),
        graph.x.to_sparse_csr(),
    )
    return build_full_batch_epoch(model, lambda: model(x), graph)
