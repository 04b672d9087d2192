"""Link prediction in PyG: a GCN with cached normalization, and `negative_sampling` in each epoch."""

from collections.abc import Callable

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GCNConv
from torch_geometric.utils import negative_sampling

from gnn_runner.data.dataset import Dataset

HIDDEN, EMBEDDING_WIDTH, LEARNING_RATE = 64, 32, 0.01


class LinkGCN(nn.Module):
    """Score node pairs by the dot product of their embeddings, plus a bias."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.hidden = GCNConv(in_channels, HIDDEN, cached=True)
        self.output = GCNConv(HIDDEN, EMBEDDING_WIDTH, cached=True)
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor, edge_index: Tensor, pairs: Tensor) -> Tensor:
        embeddings = self.output(self.hidden(x, edge_index).relu(), edge_index)
        return (embeddings[pairs[0]] * embeddings[pairs[1]]).sum(1) + self.bias


def build_link_epoch(dataset: Dataset) -> Callable[[], float]:
    (graph,), model = dataset.graphs, LinkGCN(dataset.num_features)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    labels = graph.y.flatten()
    links = graph.ends[:, graph.train_mask & (labels == 1)]
    val_pairs, val_labels = graph.ends[:, graph.val_mask], labels[graph.val_mask]

    def run_epoch() -> float:
        model.train()
        optimizer.zero_grad()
        negatives = negative_sampling(graph.edge_index, graph.num_nodes, links.shape[1], method="sparse")
        logits = model(graph.x, graph.edge_index, torch.cat([links, negatives], 1))
        targets = torch.cat([torch.ones(links.shape[1]), torch.zeros(negatives.shape[1])])
        functional.binary_cross_entropy_with_logits(logits, targets).backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            return float(roc_auc_score(val_labels, model(graph.x, graph.edge_index, val_pairs)))

    return run_epoch
