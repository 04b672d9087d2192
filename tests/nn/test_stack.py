import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.nn import functional

from gnn_runner.config.groups import get_config_directory
from gnn_runner.errors import InputError
from gnn_runner.loaders import layerwise
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import (
    BUILT_IN_NETWORKS,
    GAT,
    GCN,
    EGNNALayer,
    GATLayer,
    GraphHead,
    RGATLayer,
    get_first_layer,
)
from gnn_runner.nn.arguments import StackOptions
from gnn_runner.nn.projection import count_nodes
from gnn_runner.nn.subgraph import AdjacencyGraph
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.activation import ACTIVATIONS
from gnn_runner.ops.sampling import NO_SAMPLING
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer
from tests.commands import list_run_directories, read_results
from tests.graphs import assert_same_with_gradients, make_citation_dataset, make_random_edges

CPU = torch.device("cpu")
DATASET = make_citation_dataset()
(GRAPH,) = DATASET.graphs
OPTIONS = {
    "luo": {"residual": "linear", "norm": "batch", "hidden_dropout": 0.2, "output_projection": True},
    "platonov": {
        "residual": True,
        "norm": "layer",
        "pre_norm": True,
        "feed_forward": True,
        "input_projection": True,
        "activation": "gelu",
    },
    "initial": {"residual": "initial", "input_projection": "linear", "jumping_knowledge": "cat"},
    "identity": {"residual": True, "jumping_knowledge": "max", "activation": "sigmoid"},
}


def build_randomized(name, **options):
    """Build a model in evaluation mode whose biases, scales and running statistics differ from 0 and 1."""
    extra = {"directed": True} if name in ("egnn_a", "egnn_c", "rgat") else {}
    model = BUILT_IN_NETWORKS[name](40, 3, **{"layers": 2, "hidden": 4} | extra | options).eval()
    for tensor in model.state_dict().values():
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
    return model


def convolve_densely(layer, x):
    """Apply a `GCNLayer` as a dense product."""
    adjacency = torch.zeros(len(x), len(x))
    adjacency.index_put_(tuple(GRAPH.edge_index.flip(0)), torch.tensor(1.0), accumulate=True)
    adjacency.diagonal().clamp_(min=1)
    scale = adjacency.sum(1).rsqrt()
    return scale[:, None] * adjacency * scale @ x @ layer.weight + layer.bias


def apply_linear(layer, x):
    return x @ layer.weight + layer.bias


def standardize(norm, x, dim):
    variance, mean = torch.var_mean(x, dim, correction=0, keepdim=True)
    return (x - mean) / (variance + 1e-5).sqrt() * norm.weight + norm.bias


def assert_model_output(model, expected):
    torch.testing.assert_close(model(GRAPH.x, GRAPH.edge_index), expected, atol=1e-4, rtol=1e-4)


def test_post_norm_block_matches_dense_formula():
    model = build_randomized("gcn", **OPTIONS["luo"] | {"hidden_dropout": 0.0}).train()
    *blocks, output = model.layers
    x = GRAPH.x
    for block in blocks:
        x = standardize(block.norm, convolve_densely(block.conv, x) + x @ block.residual_weight, 0).relu()
    assert len(blocks) == 2
    assert_model_output(model, apply_linear(output, x))
    torch.testing.assert_close(model.compute_embeddings(GRAPH.x, GRAPH.edge_index), x, atol=1e-4, rtol=1e-4)


def test_pre_norm_block_matches_dense_formula():
    model = build_randomized("gcn", **OPTIONS["platonov"], output_projection=True)
    projection, *blocks, output = model.layers
    x = functional.gelu(apply_linear(projection, GRAPH.x))
    for block in blocks:
        first, second = block.feed_forward
        messages = convolve_densely(block.conv, standardize(block.norm, x, 1))
        x = x + apply_linear(second, functional.gelu(apply_linear(first, messages)))
    assert get_first_layer(model) is projection
    assert_model_output(model, apply_linear(output, standardize(blocks[-1].output_norm, x, 1)))


@pytest.mark.parametrize(
    ("mode", "combine"),
    [("cat", lambda a, b: torch.cat([a, b], 1)), ("max", torch.maximum), ("sum", torch.add)],
)
def test_initial_residual_and_jumping_knowledge_match_dense_formula(mode, combine):
    model = build_randomized("gcn", **OPTIONS["initial"] | {"jumping_knowledge": mode})
    projection, first, second, output = model.layers
    initial = apply_linear(projection, GRAPH.x)
    first_output = (convolve_densely(first.conv, initial) + initial).relu()
    second_output = (convolve_densely(second.conv, first_output) + initial).relu()
    assert_model_output(model, apply_linear(output, combine(first_output, second_output)))


def test_identity_residual_accepts_sparse_inputs():
    model = build_randomized("gcn", hidden=40, residual=True)
    block, output = model.layers
    expected = convolve_densely(output, (convolve_densely(block.conv, GRAPH.x) + GRAPH.x).relu())
    for x in (GRAPH.x, GRAPH.x.to_sparse(), CsrGraph.from_matrix(GRAPH.x)):
        torch.testing.assert_close(model(x, GRAPH.edge_index), expected, atol=1e-4, rtol=1e-4)


def test_hidden_dropout_applies_after_activation_in_training():
    model = build_randomized("mlp", hidden_dropout=0.5, activation="sigmoid")
    expected = model.compute_embeddings(GRAPH.x, GRAPH.edge_index)
    dropped = model.train().compute_embeddings(GRAPH.x, GRAPH.edge_index)
    assert 0.4 < (dropped == 0).float().mean() < 0.6
    torch.testing.assert_close(dropped, 2 * expected * (dropped != 0))


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("name", ["gat", "const_gat", "gcn", "chebyshev", "sage", "mlp", "rgat", "egnn_c"])
def test_subgraph_and_layerwise_outputs_match_full_graph(name, options, monkeypatch):
    model = build_randomized(name, **options)
    expected, parameters = model(GRAPH.x, GRAPH.edge_index)[GRAPH.train_mask], list(model.parameters())
    (batch,) = create_loader(model, DATASET, CPU).load_split("train")
    assert isinstance(batch.inputs.x, CsrGraph)
    assert count_nodes(batch.inputs.x) < GRAPH.num_nodes
    assert_same_with_gradients(batch.compute_logits(model), parameters, expected, parameters, tolerance=1e-4)

    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 64 * 50)
    (batch,) = create_loader(model, DATASET, CPU, layerwise=True).load_split("train")
    assert batch.is_layerwise
    torch.testing.assert_close(batch.compute_logits(model), expected, atol=1e-4, rtol=1e-4)
    embeddings = model.compute_embeddings(GRAPH.x, GRAPH.edge_index)[GRAPH.train_mask]
    torch.testing.assert_close(batch.inputs.compute_hidden(), embeddings, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", ["platonov", "initial", "identity"])
def test_egnn_a_sample_of_all_neighbors_matches_full_graph(options):
    model = build_randomized("egnn_a", normalization="row", **OPTIONS[options])
    targets = GRAPH.train_mask.nonzero()[:, 0]
    batch = create_loader(model, DATASET, CPU).load_batch(0, targets, [NO_SAMPLING] * model.step_count)
    expected = model(GRAPH.x, GRAPH.edge_index)[targets]
    torch.testing.assert_close(batch.compute_logits(model), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("name", ["gat", "rgat"])
def test_traced_attention_is_that_of_forward_pass(name, options):
    model, expected = build_randomized(name, **options), []

    def record_attention(layer, inputs):
        x, (graph,) = inputs
        expected.append(layer.compute_attention(x, graph))

    convs = [module for module in model.modules() if isinstance(module, GATLayer | RGATLayer)]
    with (
        convs[0].register_forward_pre_hook(record_attention),
        convs[1].register_forward_pre_hook(record_attention),
    ):
        model(GRAPH.x, GRAPH.edge_index)
    torch.testing.assert_close(model.get_attention(GRAPH.x, GRAPH.edge_index, None).layer_weights, expected)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_traced_egnn_attention_is_that_of_forward_pass(options, monkeypatch):
    model, expected = build_randomized("egnn_a", normalization="row", **options), []
    actual = model.get_attention(GRAPH.x, GRAPH.edge_index, None).layer_weights
    compute_output_and_alpha = EGNNALayer.compute_output_and_alpha

    def record_attention(*arguments):
        out, alpha = compute_output_and_alpha(*arguments)
        expected.append(alpha.weights)
        return out, alpha

    monkeypatch.setattr(EGNNALayer, "compute_output_and_alpha", record_attention)
    model(GRAPH.x, GRAPH.edge_index)
    assert len(expected) == 2
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("name", ["gcn", "egnn_c"])
def test_reset_parameters_covers_blocks(name):
    model = build_randomized(name, **OPTIONS["luo"])
    block = model.layers[0]
    residual_weight = block.residual_weight.clone()
    model.reset_parameters()
    assert not torch.equal(block.residual_weight, residual_weight)
    assert not block.norm.running_mean.any()


def test_batch_norm_trains_on_statistics_of_full_graph():
    model = GCN(40, 3, norm="batch")
    block = model.layers[0]
    expected = block.norm.momentum * convolve_densely(block.conv, GRAPH.x).mean(0).detach()
    Trainer(model, DATASET, TrainerSettings(device="cpu")).train_epoch()
    torch.testing.assert_close(block.norm.running_mean, expected)


@pytest.mark.parametrize("name", ["gcn", "egnn_c"])
def test_batch_norm_uses_running_statistics_for_one_node(name):
    encoder = build_randomized(name, norm="batch", residual=True)
    model = GraphHead(encoder, 3, 2)
    x, edge_index, batch = GRAPH.x[:1], torch.empty(2, 0, dtype=torch.long), torch.zeros(1, dtype=torch.long)
    expected = model.eval()(x, edge_index, batch=batch)
    torch.testing.assert_close(model.train()(x, edge_index, batch=batch), expected)


def test_saved_batch_norm_statistics_are_those_of_best_epoch(gnn_run):
    arguments = "model=gcn", "model.norm=batch", "trainer.lr=0.5", "trainer.threads=1"
    assert gnn_run(*arguments, "trainer.max_epochs=5").status == 0
    (result,), (directory,) = read_results("outputs"), list_run_directories("outputs")
    weights = load_file(directory / "model.safetensors")
    assert weights["layers.0.norm.num_batches_tracked"] == result["best_epoch"] < 5


def test_saturated_subgraph_shares_one_block():
    adjacency = CsrGraph.from_edge_index(make_random_edges(6, 30), 6)
    subgraph = AdjacencyGraph(adjacency).extract_subgraph(torch.tensor([0]), [NO_SAMPLING] * 8)
    first, second, *_ = subgraph.move_blocks(torch.device("meta"))
    assert first is second


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_has_name_of_torch_function(name):
    x = torch.linspace(-2, 2, 9)
    assert torch.equal(ACTIVATIONS[name](x), getattr(functional, name)(x))


def test_shared_config_has_defaults_of_options():
    config = yaml.safe_load((get_config_directory() / "model/shared/stack.yaml").read_text())
    del config["_unused_keys_"]
    assert config == StackOptions().model_dump(exclude={"activation"})


def test_model_without_hidden_layer_has_no_embeddings():
    with pytest.raises(InputError, match="no hidden layer"):
        GAT(40, 3, layers=1).compute_embeddings(GRAPH.x, GRAPH.edge_index)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.norm=group", "model.norm"),
        ("model.residual=1.5", "model.residual"),
        ("model.pre_norm=true", "requires model.norm"),
        ("model.pre_norm=true model.norm=layer", "requires model.input_projection"),
        ("model.jumping_knowledge=max model.hidden=[4,8]", "equal width"),
        ("model.output_projection=true model.hidden=[4]", "has 2 hidden layers"),
        ("model.residual=initial", "only one hidden layer"),
        ("model.layers=1 model.residual=true", "model.residual has no effect"),
        (
            "model.jumping_knowledge=cat model.output_projection=false",
            "model.output_projection has no effect",
        ),
        ("model.output_projection=true model.output_heads=2", "model.output_heads has no effect"),
    ],
)
def test_invalid_options_are_rejected(gnn_run, overrides, message):
    result = gnn_run("model=gat", *overrides.split())
    assert result.status == 2
    assert message in result.err
