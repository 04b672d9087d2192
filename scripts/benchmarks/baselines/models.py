"""The built-in models in plain PyG, with the same shapes and weights.

Batch collation, EGNN's normalization and RGAT's edge types are precomputed.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import subgraph

from benchmarks.baselines.gat import replace_values
from benchmarks.baselines.molecules import BATCH_SIZES
from gnn_runner import nn as gnn
from gnn_runner.data.dataset import Dataset
from gnn_runner.ops import CsrGraph


def _copy_weight(linear: Any, weight: Tensor) -> None:
    linear.weight.data = weight.data.T.clone()


def _convert_layer(layer: Any) -> nn.Module:
    """Build the equivalent PyG layer. Biases are zero, as after gnn-run's initialization."""
    width, rate = len(layer.weight), getattr(layer, "attention_dropout", 0)
    if isinstance(layer, gnn.GATLayer) and layer.att is not None:
        conv = pyg.GATConv(width, layer.out_channels, layer.heads, layer.concat, dropout=rate)
        conv.att_dst.data, conv.att_src.data = layer.att.data.clone().split(1)
        _copy_weight(conv.lin, layer.weight)
    elif isinstance(layer, gnn.GCNLayer):
        _copy_weight((conv := pyg.GCNConv(*layer.weight.shape)).lin, layer.weight)
    elif isinstance(layer, gnn.ChebyshevLayer):
        conv = pyg.ChebConv(width, layer.weight.shape[1] // (terms := layer.hop_count + 1), terms)
        for linear, weight in zip(conv.lins, layer.weight.chunk(terms, 1), strict=True):
            _copy_weight(linear, weight)
    elif isinstance(layer, gnn.SageLayer):
        conv = pyg.SAGEConv(width, len(layer.bias))
        nn.init.zeros_(conv.lin_l.bias)
        for linear, weight in zip((conv.lin_r, conv.lin_l), layer.weight.chunk(2, 1), strict=True):
            _copy_weight(linear, weight)
    elif isinstance(layer, gnn.RGATLayer):
        shape = layer.bias.shape[1], layer.relations
        options = {"heads": layer.heads, "concat": layer.concat, "dropout": rate}
        conv = pyg.RGATConv(width, *shape, attention_mechanism=f"{layer.softmax}-relation", **options)
        conv.weight.data = layer.weight.data.transpose(0, 1).flatten(2).clone()
        # PyG's relations share their attention vectors.
        conv.q.data, conv.k.data = (torch.block_diag(*side[0, :, :, None]) for side in layer.att.data)
    elif isinstance(layer, gnn.EGNNCLayer):
        conv = _BaselineEGNNCLayer(layer)
    else:
        conv = _build_linear(layer.weight)
    return conv


def _build_linear(weight: Tensor) -> nn.Linear:
    _copy_weight(linear := nn.Linear(*weight.shape), weight)
    nn.init.zeros_(linear.bias)
    return linear


class _BaselineEGNNCLayer(nn.Module):
    """Two CSR products, which give a row for each node and channel."""

    def __init__(self, layer: gnn.EGNNCLayer) -> None:
        super().__init__()
        self.weight, self.concat, self.rate = deepcopy(layer.weight), layer.concat, layer.attention_dropout

    def forward(self, x: Tensor, left: Tensor, right: Tensor) -> Tensor:
        if self.training and self.rate:
            left = replace_values(left, functional.dropout(left.values(), self.rate))
        out = (left @ (right @ (x @ self.weight))).view(len(x), -1, self.weight.shape[1])
        return out.flatten(1) if self.concat else out.sum(1)


def _to_csr(graph: CsrGraph, rows: Tensor, row_count: int) -> Tensor:
    entries, size = torch.stack([rows, graph.senders]), (row_count, graph.num_senders)
    weights = graph.get_weights(torch.float32)[:, 0]
    return torch.sparse_coo_tensor(entries, weights, size, check_invariants=True).to_sparse_csr()


class BaselineModel(nn.Module):
    """Predicts for the nodes, graphs or table rows of a `Data` from `collate_batch`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        network: Any = gnn.get_encoder(model)
        self.convs = nn.ModuleList(map(_convert_layer, network.layers))
        self.dropout = network.layers[0].dropout
        self.activation = network.activation or functional.elu
        self.pooling = getattr(model, "pooling", None)
        self.hidden = self.read_out = None
        if isinstance(model, gnn.Head):
            self.read_out = _build_linear(model.read_out.weight)  # type: ignore[union-attr,arg-type]
        if isinstance(model, gnn.TableHead):
            row_weights = [] if model.row_weight is None else [model.row_weight]
            self.hidden = _build_linear(
                torch.cat([*model.end_weight.split(len(model.hidden_bias), 1), *row_weights])
            )

    def forward(self, data: Data) -> Tensor:
        x = data.x
        for depth, conv in enumerate(self.convs):
            x = self.activation(x) if depth else x
            x = conv(functional.dropout(x, self.dropout, self.training), *data.edges)
        if self.read_out is None:
            return x[data.rows]
        if self.hidden is None:
            return self.read_out(getattr(pyg, _POOLS[self.pooling])(functional.elu(x), data.batch))
        embeddings = torch.cat([functional.elu(x), data.x], 1)
        return self.read_out(self.hidden(torch.cat([*embeddings[data.ends], data.row_attr], 1)).relu())


_POOLS: dict[Any, str] = {"max": "global_max_pool", "mean": "global_mean_pool", "sum": "global_add_pool"}


def collate_batch(model: nn.Module, level: str, graph: Data, rows: Tensor) -> Data:
    """Build the batch for `rows`, which are ascending indices into `graph.y`."""
    data, edges = Data(graph.x, y=graph.y[rows], rows=rows), (graph.edge_index, graph.edge_attr)
    if level == "graph":
        node_mask = torch.isin(graph.batch, rows)
        data.x, data.batch = graph.x[node_mask], torch.searchsorted(rows, graph.batch[node_mask])
        edges = subgraph(node_mask, *edges, relabel_nodes=True)
    elif level == "row":
        data.ends, data.row_attr = graph.ends[:, rows], graph.row_attr[rows]
    network, node_count = gnn.get_encoder(model), len(data.x)
    if isinstance(network, gnn.EGNNC):
        factors = network.prepare(edges[0], node_count, edges[1]).convolution
        left, right = factors.left, factors.right
        data.edges = (
            _to_csr(left.graph, left.flat_indices[left.graph.receivers], node_count * left.channels),
            _to_csr(right, right.receivers, right.num_receivers),
        )
    elif isinstance(network, gnn.RGAT):
        data.edges = network.encoding.build_typed_edges(edges[0], node_count, edges[1])
    else:
        data.edges = () if isinstance(network, gnn.MLP) else edges[:1]
    return data


def build_epoch(model: nn.Module, dataset: Dataset) -> Callable[[], float]:
    training, validation = (
        [
            collate_batch(model, dataset.level, graph, batch_rows)
            for graph in dataset.graphs
            if len(rows := dataset.get_labelled_indices(graph, split))
            for batch_rows in rows.split(size if dataset.level == "graph" else len(rows))
        ]
        for split, size in BATCH_SIZES.items()
    )
    baseline = BaselineModel(model)
    optimizer = torch.optim.Adam(baseline.parameters(), lr=0.005, weight_decay=5e-4)
    criteria: dict[str, Any] = {"multiclass": functional.cross_entropy, "regression": functional.mse_loss}
    criterion = criteria.get(dataset.task, functional.binary_cross_entropy_with_logits)

    def run_epoch() -> float:
        baseline.train()
        for data in training:
            optimizer.zero_grad()
            criterion(baseline(data), data.y).backward()
            optimizer.step()
        baseline.eval()
        with torch.no_grad():
            return sum(float(criterion(baseline(data), data.y)) for data in validation)

    return run_epoch
