import pytest
import torch
from torch.nn import functional

from gnn_runner.nn import GIN, GINLayer, GraphHead
from gnn_runner.nn.conv import gin
from gnn_runner.ops import CsrGraph
from tests.graphs import make_random_edges

NODE_COUNT, EDGE_COUNT = 12, 30


def randomize_parameters(module):
    for parameter in module.parameters():
        torch.nn.init.uniform_(parameter, -0.5, 0.5)
    return module


def normalize_batch(x, norm):
    return (x - x.mean(0)) / (x.var(0, correction=0) + norm.eps).sqrt() * norm.weight + norm.bias


def compute_dense_mlp(mlp, x):
    hidden = normalize_batch(x @ mlp.weight, mlp.norm) if mlp.bias is None else x @ mlp.weight + mlp.bias
    return hidden.relu() @ mlp.output_layer.weight + mlp.output_layer.bias


def compute_dense_layer(layer, x, edge_index, edge_attr):
    messages = x[edge_index[0]]
    if edge_attr is not None:
        messages = (messages + edge_attr @ layer.edge_layer.weight + layer.edge_layer.bias).relu()
    sums = functional.one_hot(edge_index[1], len(x)).T.to(x.dtype) @ messages
    return compute_dense_mlp(layer.mlp, (1 + (0 if layer.eps is None else layer.eps)) * x + sums)


@pytest.mark.parametrize(("edge_dim", "max_message_values"), [(None, 1000), (3, 1000), (3, 50)])
def test_layer_matches_dense_formula(monkeypatch, edge_dim, max_message_values):
    monkeypatch.setattr(gin, "MAX_MESSAGE_VALUES", max_message_values)
    layer = randomize_parameters(GINLayer(5, 4, edge_dim=edge_dim, train_eps=True))
    x, edge_index = torch.randn(NODE_COUNT, 5, requires_grad=True), make_random_edges(NODE_COUNT, EDGE_COUNT)
    edge_attr = torch.randn(edge_index.shape[1], edge_dim) if edge_dim else None
    actual, expected = layer(x, edge_index, edge_attr), compute_dense_layer(layer, x, edge_index, edge_attr)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(layer(CsrGraph.from_matrix(x.detach()), edge_index, edge_attr), expected)
    gradients = [
        torch.autograd.grad(out.square().sum(), [x, *layer.parameters()]) for out in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    layer.reset_parameters()
    assert layer.eps == 0


@pytest.mark.parametrize("edge_dim", [None, 3])
def test_graph_model_sums_one_linear_readout_per_layer(edge_dim):
    options = {"input_mlp": True, "norm": "batch", "jumping_knowledge": "cat", "pooled": True}
    encoder = GIN(5, 4, edge_dim, layers=2, hidden=4, **options)
    model = randomize_parameters(GraphHead(encoder, encoder.output_width, 2, pooling="sum")).double()
    x, edge_index = torch.randn(NODE_COUNT, 5).double(), make_random_edges(NODE_COUNT, EDGE_COUNT)
    edge_attr = torch.randn(edge_index.shape[1], edge_dim).double() if edge_dim else None
    batch = torch.arange(NODE_COUNT) // 6
    hidden, expected = x, model.read_out.bias
    for depth, (block, weight) in enumerate(
        zip(encoder.layers[:3], model.read_out.weight.split(4), strict=True)
    ):
        conv = block.conv
        out = (
            compute_dense_layer(conv, hidden, edge_index, edge_attr) if depth else compute_dense_mlp(conv, x)
        )
        hidden = normalize_batch(out, block.norm).relu()
        expected = expected + hidden.view(2, 6, 4).sum(1) @ weight
    torch.testing.assert_close(model(x, edge_index, batch=batch, edge_attr=edge_attr), expected)


def test_edge_features_cannot_be_required_without_any(gnn_run):
    result = gnn_run(
        "model=gin",
        "model.edge_features=true",
        "dataset=generated",
        "dataset.num_nodes=100",
        "dataset.num_edges=300",
    )
    assert result.status == 2 and "has no edge features" in result.err
