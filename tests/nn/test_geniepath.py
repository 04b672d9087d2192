import pytest
import torch
from benchmarks.baselines.geniepath import LazyGeniePath
from torch.nn.functional import leaky_relu
from torch_geometric.utils import add_remaining_self_loops

from gnn_runner.errors import InputError
from gnn_runner.loaders import layerwise
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import GeniePath, GeniePathLayer
from gnn_runner.ops.sampling import NO_SAMPLING
from tests.graphs import (
    assert_same_with_gradients,
    make_citation_dataset,
    make_random_edges,
    to_dense_adjacency,
)

NODE_COUNT, WIDTH = 12, 6
# It has parallel edges and self-loops, and the last node is isolated.
EDGE_INDEX = torch.cat([make_random_edges(NODE_COUNT - 1, 30), torch.tensor([[0, 1, 1], [0, 2, 2]])], 1)


def compute_dense_breadth(layer, h):
    """Return the output before the tanh, and α as `[receiver, sender]`."""
    counts = to_dense_adjacency(EDGE_INDEX, NODE_COUNT)
    counts.diagonal().clamp_(min=1)
    if isinstance(layer, GeniePathLayer):
        sums = (h @ layer.receiver_weight.double())[:, None] + h @ layer.sender_weight.double()
        scores, bias = sums.tanh() @ layer.att[0].double(), 0
    else:
        receiver, sender = layer.att[:, 0].double() @ (h @ layer.weight.double()).T + layer.att_bias
        scores, bias = leaky_relu(receiver[:, None] + sender, 0.2), layer.bias
    alpha = (scores + counts.log()).softmax(1)
    return alpha @ h @ layer.weight.double() + bias, alpha


def compute_dense_geniepath(model, x, *, lazy, residual):
    """Return the logits, the last hidden state and each layer's α."""
    input_layer, *layers, output_layer = model.layers
    breadth = hidden = x.double() @ input_layer.weight.double() + input_layer.bias
    cell, alphas = 0, []
    for layer, gates in zip(layers, model.gates, strict=True):
        layer_input = breadth if lazy else hidden
        out, alpha = compute_dense_breadth(layer.conv if residual else layer, layer_input)
        breadth = (out + residual * layer_input).tanh()
        z = torch.cat([breadth, hidden], 1) if lazy else breadth
        cell_weight, input_weight, output_weight, *forget_weights = gates.weight.double().split(WIDTH, 1)
        forget_gate = (z @ forget_weights[0]).sigmoid() if alphas else 0
        cell = forget_gate * cell + (z @ input_weight).sigmoid() * (z @ cell_weight).tanh()
        hidden = (z @ output_weight).sigmoid() * cell.tanh()
        alphas.append(alpha)
    return hidden @ output_layer.weight.double() + output_layer.bias, hidden, alphas


@pytest.mark.parametrize("score", ["tanh", "gat"])
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("lazy", [False, True])
def test_model_matches_dense_equations(lazy, residual, score):
    model = GeniePath(5, 3, layers=3, hidden=WIDTH, lazy=lazy, residual=residual, score=score)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    x = torch.randn(NODE_COUNT, 5, requires_grad=True)
    logits, hidden, alphas = compute_dense_geniepath(model, x, lazy=lazy, residual=residual)
    inputs = [x, *model.parameters()]
    assert_same_with_gradients(model(x, EDGE_INDEX), inputs, logits, inputs)
    torch.testing.assert_close(model.compute_embeddings(x, EDGE_INDEX), hidden.float())

    (senders, receivers), edge_indices, layer_weights, _ = model.get_attention(x, EDGE_INDEX, None)
    for weights, alpha in zip(layer_weights, alphas, strict=True):
        matrix = torch.zeros(NODE_COUNT, NODE_COUNT).index_put((receivers, senders), weights[:, 0], True)
        torch.testing.assert_close(matrix, alpha.float())
    is_input_edge = edge_indices >= 0
    assert torch.equal(EDGE_INDEX[0, edge_indices[is_input_edge]], senders[is_input_edge])


@pytest.mark.parametrize("layer_count", [1, 3])
@pytest.mark.parametrize("lazy", [False, True])
def test_output_depends_on_nodes_up_to_layer_count_hops(lazy, layer_count):
    model = GeniePath(4, 2, layers=layer_count, hidden=16, lazy=lazy, residual=False).double()
    path, x = torch.stack([torch.arange(1, 6), torch.arange(5)]), torch.randn(6, 4, dtype=torch.float64)
    original = model(x, path)[0]
    is_changed = [not torch.equal(model(x + shift[:, None], path)[0], original) for shift in torch.eye(6)]
    assert is_changed == [distance <= layer_count for distance in range(6)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"residual": "initial", "norm": "batch"},
        {"pre_norm": True, "norm": "layer", "feed_forward": True, "score": "gat"},
    ],
    ids=str,
)
@pytest.mark.parametrize("lazy", [False, True])
def test_subgraph_and_layerwise_outputs_match_full_graph(monkeypatch, lazy, options):
    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 64 * 100)
    dataset = make_citation_dataset()
    (graph,), model = dataset.graphs, GeniePath(40, 3, layers=3, hidden=WIDTH, lazy=lazy, **options).eval()
    targets = graph.val_mask.nonzero()[:, 0]
    expected = model(graph.x, graph.edge_index)[targets]
    prepared_graph = model.prepare_graph(graph.edge_index, graph.num_nodes)
    nodes, hops, _ = prepared_graph.extract_subgraph(targets, [NO_SAMPLING] * 3)
    (batch,) = create_loader(model, dataset, torch.device("cpu"), layerwise=True).load_split("val")
    assert batch.is_layerwise
    torch.testing.assert_close(batch.compute_logits(model), expected)
    parameters = list(model.parameters())
    assert_same_with_gradients(model(graph.x[nodes], hops), parameters, expected, parameters)


@pytest.mark.parametrize(
    ("name", "value"),
    [("input_projection", False), ("output_projection", False), ("jumping_knowledge", "cat")],
)
def test_unsupported_stack_option_is_an_input_error(name, value):
    with pytest.raises(InputError, match=f"model.{name}={str(value).lower()} is not for GeniePath"):
        GeniePath(4, 2, **{name: value})


def test_benchmark_baseline_matches_model():
    model, baseline, x = GeniePath(5, 2), LazyGeniePath(5, 2).eval(), torch.randn(NODE_COUNT, 5)
    input_layer, *blocks, output_layer = model.layers
    with torch.no_grad():
        for layer, linear in (input_layer, baseline.input), (output_layer, baseline.output):
            layer.weight.copy_(linear.weight.T)
            layer.bias.copy_(linear.bias)
        for block, conv in zip(blocks, baseline.convs, strict=True):
            block.conv.receiver_weight.copy_(conv.receiver.weight.T)
            block.conv.sender_weight.copy_(conv.sender.weight.T)
            block.conv.weight.copy_(conv.output.weight.T)
            block.conv.att.copy_(conv.score.weight)
        for gates, linear in zip(model.gates, baseline.gates, strict=True):
            gates.weight.copy_(linear.weight.T)
    edge_index, _ = add_remaining_self_loops(EDGE_INDEX, num_nodes=NODE_COUNT)
    torch.testing.assert_close(baseline(x, edge_index), model(x, edge_index))
