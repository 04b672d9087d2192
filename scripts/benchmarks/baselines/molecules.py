"""EGNN on molecules in plain PyG. E⁰ is precomputed, and batches are collated once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import global_max_pool
from torch_geometric.utils import scatter, softmax, subgraph

from benchmarks.baselines.egnn import normalize_doubly_stochastic
from gnn_runner.data.dataset import Dataset, Split

WIDTH = 16
BATCH_SIZES: dict[Split, int] = {"train": 32, "val": 128}


class MoleculeBatch(NamedTuple):
    """`entries` are the row and column of each non-zero of E⁰, both as `atom × channels + channel`."""

    x: Tensor
    entries: Tensor
    weights: Tensor
    batch: Tensor
    y: Tensor


def collate_batch(union: Data, graph_indices: Tensor) -> MoleculeBatch:
    graph_indices = graph_indices.sort().values
    node_mask = torch.isin(union.batch, graph_indices)
    edge_index, edge_attr = subgraph(node_mask, union.edge_index, union.edge_attr, relabel_nodes=True)
    edge, channel = edge_attr.nonzero(as_tuple=True)
    entries = edge_index[:, edge].flip(0) * edge_attr.shape[1] + channel
    loops = entries.unique().expand(2, -1)
    values = torch.cat([edge_attr[edge, channel], torch.ones(loops.shape[1])])
    edge_tensor = normalize_doubly_stochastic(
        _build_matrix(torch.cat([entries, loops], 1), values, int(node_mask.sum()) * edge_attr.shape[1])
    )
    batch = torch.searchsorted(graph_indices, union.batch[node_mask])
    return MoleculeBatch(
        union.x[node_mask], edge_tensor.indices(), edge_tensor.values(), batch, union.y[graph_indices]
    )


def _build_matrix(entries: Tensor, values: Tensor, size: int) -> Tensor:
    return torch.sparse_coo_tensor(entries, values, (size, size), check_invariants=False).coalesce()


class BaselineMoleculeEGNN(nn.Module):
    """Sends one message for each non-zero entry, and not for each edge and channel."""

    def __init__(self, in_channels: int, channels: int, out_channels: int, attention: bool) -> None:
        super().__init__()
        self.channels, self.attention = channels, attention
        self.linears = nn.ModuleList(
            nn.Linear(width, WIDTH, bias=False) for width in (in_channels, channels * WIDTH)
        )
        self.scorers = nn.ModuleList(nn.Linear(WIDTH, 2, bias=False) for _ in range(2 * attention))
        self.read_out = nn.Linear(channels * WIDTH, out_channels)

    def forward(self, molecules: MoleculeBatch) -> Tensor:
        x, entries, weights, batch, _ = molecules
        size = len(x) * self.channels
        for depth, linear in enumerate(self.linears):
            z = linear(x)
            if self.attention:
                receiver_scores, sender_scores = self.scorers[depth](z).T
                receivers, senders = entries // self.channels
                logits = (
                    functional.leaky_relu(receiver_scores[receivers] + sender_scores[senders], 0.2)
                    + weights.log()
                )
                factor = softmax(logits, entries[0], num_nodes=size)
                alpha = normalize_doubly_stochastic(_build_matrix(entries, factor, size))
                entries, weights = alpha.indices(), alpha.values()
            messages = weights[:, None] * z.index_select(0, entries[1] // self.channels)
            x = functional.elu(scatter(messages, entries[0], dim_size=size)).view(len(x), -1)
        return self.read_out(global_max_pool(x, batch))


def build_epoch(dataset: Dataset, attention: bool) -> Callable[[], float]:
    (union,) = dataset.graphs
    training, validation = (
        [
            collate_batch(union, graph_indices)
            for graph_indices in _shuffle_rows(dataset.get_labelled_indices(union, split)).split(size)
        ]
        for split, size in BATCH_SIZES.items()
    )
    model = BaselineMoleculeEGNN(
        dataset.num_features, union.edge_attr.shape[1], len(dataset.classes), attention
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-4, weight_decay=1e-4)
    is_regression = dataset.task == "regression"
    criterion = functional.mse_loss if is_regression else functional.binary_cross_entropy_with_logits

    def compute_loss(molecules: MoleculeBatch) -> Tensor:
        label_mask = ~molecules.y.isnan()
        return criterion(model(molecules)[label_mask], molecules.y[label_mask])

    def run_epoch() -> float:
        for molecules in training:
            optimizer.zero_grad()
            compute_loss(molecules).backward()
            optimizer.step()
        with torch.no_grad():
            return sum(float(compute_loss(molecules)) for molecules in validation)

    return run_epoch


def _shuffle_rows(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows))]
