import math

import pytest
import torch
from torch.nn import functional

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.loaders import layerwise
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import APPNP, GCNII, GRAND
from gnn_runner.nn.conv import propagation as propagation_layers
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.cpu import propagation as propagation_kernel
from gnn_runner.ops.propagation import propagate
from tests.commands import read_results
from tests.graphs import (
    EDGE_CASE_GRAPHS,
    assert_same_with_gradients,
    make_citation_dataset,
    to_dense_adjacency,
)

EDGE_INDEX, NODE_COUNT = EDGE_CASE_GRAPHS["random"]


def normalize_adjacency(edge_index=EDGE_INDEX, node_count=NODE_COUNT):
    adjacency = to_dense_adjacency(edge_index, node_count).float()
    adjacency += torch.diag(adjacency.diagonal() == 0)
    scale = adjacency.sum(1).rsqrt()
    return scale[:, None] * adjacency * scale


def make_sparse_features(node_count=NODE_COUNT, width=9):
    return torch.randn(node_count, width) * (torch.rand(node_count, width) < 0.3)


def assert_matches_formula(model, x, compute_expected):
    """Compare under one seed, so that `ops.dropout` gives the formula the model's masks."""
    torch.manual_seed(1)
    actual = model(x, EDGE_INDEX)
    torch.manual_seed(1)
    parameters = list(model.parameters())
    assert_same_with_gradients(actual, parameters, compute_expected(), parameters, tolerance=5e-4)


@pytest.mark.parametrize("shared_weights", [True, False])
def test_gcnii_matches_dense_formula(shared_weights):
    model = GCNII(9, 3, layers=3, hidden=6, alpha=0.2, theta=0.7, shared_weights=shared_weights, dropout=0.3)
    x, (first, *convs, last) = make_sparse_features(), model.layers

    def compute_expected():
        h = initial = (ops.dropout(x, 0.3) @ first.weight + first.bias).relu()
        for depth, conv in enumerate(convs, start=1):
            beta, neighbors = math.log(0.7 / depth + 1), normalize_adjacency() @ ops.dropout(h, 0.3)
            mixed = 0.8 * neighbors + 0.2 * initial
            support = mixed if shared_weights else torch.cat([neighbors, initial], 1)
            h = ((1 - beta) * mixed + beta * support @ conv.weight).relu()
        return ops.dropout(h, 0.3) @ last.weight + last.bias

    assert_matches_formula(model, x, compute_expected)


def test_gcnii_overrides_weight_decay_of_convolutions_only():
    model = GCNII(9, 3, layers=2, conv_weight_decay=0.01)
    overrides = model.get_weight_decay_overrides()
    assert [overrides.get(layer.weight) for layer in model.layers] == [None, 0.01, 0.01, None]
    assert not GCNII(9, 3).get_weight_decay_overrides()


@pytest.mark.parametrize("name", ["input_projection", "output_projection"])
def test_gcnii_requires_projections(name):
    with pytest.raises(InputError, match=f"model.{name}=false"):
        GCNII(9, 3, **{name: False})


def test_appnp_matches_dense_formula():
    model, x = APPNP(9, 3, hidden=6, order=4, alpha=0.2, dropout=0.3), make_sparse_features()
    first, last = model.layers[0], model.layers[1].linear

    def compute_expected():
        hidden = (ops.dropout(x, 0.3) @ first.weight + first.bias).relu()
        z = initial = ops.dropout(hidden, 0.3) @ last.weight + last.bias
        for _ in range(4):
            z = 0.8 * normalize_adjacency() @ z + 0.2 * initial
        return z

    assert_matches_formula(model, x, compute_expected)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("norm", "input_dropout"), [("none", 0.0), ("none", 0.4), ("batch", 0.4)])
def test_grand_matches_dense_formula(norm, input_dropout, training, is_sparse):
    model = GRAND(
        9, 3, hidden=6, order=3, node_dropout=0.25, input_dropout=input_dropout, dropout=0.3, norm=norm
    )
    x = make_sparse_features()
    for tensor in model.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.1 if tensor.dim() == 1 else tensor + 0.5)

    def apply_linear(layer, h, rate):
        if (module := layer.norm) is not None:
            statistics = (None, None) if training else (module.running_mean, module.running_var)
            h = functional.batch_norm(h, *statistics, module.weight, module.bias, training)
        return ops.dropout(h, rate * training) @ layer.weight + layer.bias

    def compute_expected():
        mask = ops.dropout(torch.ones(NODE_COUNT, 1), 0.25) > 0 if training else 0.75
        mean = sum(normalize_adjacency().matrix_power(power) @ (mask * x) for power in range(4)) / 4
        return apply_linear(model.layers[1], apply_linear(model.layers[0], mean, input_dropout).relu(), 0.3)

    assert_matches_formula(
        model.train(training), CsrGraph.from_matrix(x) if is_sparse else x, compute_expected
    )


def test_grand_batch_norm_in_chunks_equals_single_pass(monkeypatch):
    x, results = make_sparse_features(), []
    for values_per_chunk in 10_000, 100:
        monkeypatch.setattr(propagation_layers, "VALUES_PER_CHUNK", values_per_chunk)
        torch.manual_seed(0)
        model = GRAND(9, 3, layers=1, norm="batch")
        (out := model(x, EDGE_INDEX)).square().mean().backward()
        results.append((out, model.state_dict(), [parameter.grad for parameter in model.parameters()]))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_grand_dropout_in_chunks_matches_reference(monkeypatch):
    monkeypatch.setattr(propagation_layers, "VALUES_PER_CHUNK", 100)
    model, x = GRAND(9, 3, layers=1, norm="batch", input_dropout=0.4), make_sparse_features()
    assert_matches_formula(model, x, ops.use_kernels(False)(lambda: model(x, EDGE_INDEX)))


def test_grand_initialization_has_negative_mean():
    weight = GRAND(2000, 3, hidden=16).layers[0].weight.detach()
    assert [weight.mean(), weight.std()] == pytest.approx([-0.25, 0.25], abs=0.01)


@pytest.mark.parametrize("width", [1, 2 * propagation_kernel.BLOCK_WIDTH + 5])
@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_propagation_kernel_matches_dense_formula(name, width):
    edge_index, node_count = EDGE_CASE_GRAPHS[name]
    graph, adjacency = (
        GRAND(1, 1).prepare(edge_index, node_count),
        normalize_adjacency(edge_index, node_count),
    )
    x, row_scales = make_sparse_features(node_count, width), torch.randn(node_count).relu()
    coefficients = [0.5, -1.0, 2.0, 0.25]
    polynomial = sum(factor * adjacency.matrix_power(power) for power, factor in enumerate(coefficients))
    for kernels in True, False:
        with ops.use_kernels(kernels):
            actual = propagate([graph] * 3, CsrGraph.from_matrix(x), coefficients, row_scales)
        torch.testing.assert_close(actual, polynomial @ (row_scales[:, None] * x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("model_class", "arguments"),
    [
        (GCNII, {"layers": 3, "hidden": 6}),
        (
            GCNII,
            {"layers": 2, "hidden": 6, "shared_weights": False, "residual": True, "jumping_knowledge": "cat"},
        ),
        (APPNP, {"order": 3}),
        (APPNP, {"order": 2, "norm": "layer", "residual": True, "output_projection": True}),
        (GRAND, {"order": 3, "norm": "batch"}),
    ],
)
@pytest.mark.parametrize("is_layerwise", [False, True])
@torch.no_grad()
def test_subgraph_outputs_equal_full_graph_outputs(model_class, arguments, is_layerwise, monkeypatch):
    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 10_000)
    dataset, model = make_citation_dataset(), model_class(40, 3, **arguments).eval()
    (graph,) = dataset.graphs
    (batch,) = create_loader(model, dataset, torch.device("cpu"), layerwise=is_layerwise).load_split("val")
    assert batch.is_layerwise == is_layerwise and batch.output_indices is None
    torch.testing.assert_close(batch.compute_logits(model), model(graph.x, graph.edge_index)[graph.val_mask])


@pytest.mark.parametrize("model", ["gcnii", "appnp", "grand"])
def test_sampled_training_finishes(gnn_run, tmp_path, model):
    dataset = "dataset=generated", "dataset.num_nodes=200", "dataset.num_edges=800"
    result = gnn_run(
        f"model={model}", *dataset, "trainer=sampled", "trainer.fanout=2", "trainer.max_epochs=2"
    )
    assert result.status == 0, result
    assert math.isfinite(read_results(tmp_path)[0]["test"]["loss"])
