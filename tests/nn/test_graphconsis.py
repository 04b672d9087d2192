import pytest
import torch
from torch.nn import functional
from torch_geometric.data import Data

from gnn_runner.errors import InputError
from gnn_runner.loaders import layerwise
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import GraphConsis, GraphConsisLayer
from gnn_runner.nn.conv import graphconsis
from tests.graphs import EDGE_CASE_GRAPHS, assert_same_with_gradients, make_citation_dataset
from tests.nn.relational_graphs import (
    NODE_COUNT,
    RELATIONS,
    count_typed_edges,
    make_typed_graph,
    randomize_biases,
)

CPU = torch.device("cpu")


def compute_dense_probabilities(x, counts, threshold, temperature=1.0, is_same_type=True):
    """Return the probability of drawing each edge, `[relation, receiver, sender]`."""
    scores = torch.exp(-(torch.cdist(x, x) ** 2) * is_same_type / (x.shape[1] * temperature)).detach()
    scores = scores * counts.any(0)
    weights = counts * scores * ((scores > threshold) | (scores == scores.amax(1, keepdim=True)))
    return weights / weights.sum((0, 2), keepdim=True).clamp(min=1e-300)


def compute_dense_layer(layer, h, multiplicities):
    """Return the output and α, given how often each edge is drawn."""
    vectors = torch.cat([h.expand(len(RELATIONS), -1, -1), torch.eye(3)[:, None].expand(-1, len(h), -1)], 2)
    logits = functional.leaky_relu(vectors @ torch.cat([layer.att[:, 0], layer.relation_bias]).double(), 0.2)
    weights = multiplicities * logits.exp()[:, None]
    alpha = weights / weights.sum((0, 2), keepdim=True).clamp(min=1e-100)
    weight = torch.cat(layer.weight.chunk(2, 1)).double()
    return torch.cat([h, alpha.sum(0) @ h], 1) @ weight + layer.bias, alpha


def compute_dense_network(model, x, multiplicities_by_layer):
    *convs, output = model.layers
    for layer, multiplicities in zip(convs, multiplicities_by_layer, strict=True):
        x = compute_dense_layer(layer, x, multiplicities)[0].relu()
    return x / x.norm(dim=1, keepdim=True) @ output.weight.double() + output.bias


def create_model(**options):
    return randomize_biases(GraphConsis(5, 2, **{"relations": RELATIONS, "hidden": 12} | options))


@pytest.mark.parametrize(("threshold", "temperature"), [(0.0, 1.0), (0.3, 2.0), (1.0, 1.0)])
def test_evaluation_matches_dense_formula(threshold, temperature):
    (x, *edges), model = make_typed_graph(), create_model(threshold=threshold, temperature=temperature).eval()
    probabilities = compute_dense_probabilities(x.double(), count_typed_edges(*edges), threshold, temperature)
    inputs = [x.requires_grad_(), *model.parameters()]
    expected = compute_dense_network(model, x.double(), [probabilities] * 2)
    assert_same_with_gradients(model(x, *edges), inputs, expected, inputs)
    endpoints, edge_indices, (alpha, _), _ = model.get_attention(x, *edges)
    expected_alpha = compute_dense_layer(model.layers[0], x.double(), probabilities)[1]
    actual_alpha = count_typed_edges(endpoints, edges[1][edge_indices], alpha[:, 0])
    torch.testing.assert_close(actual_alpha, expected_alpha, atol=1e-6, rtol=1e-4)


def test_training_matches_dense_formula_on_its_draws(monkeypatch):
    (x, *edges), model, draw_counts = make_typed_graph(), create_model(samples=4), []
    draw_edges = graphconsis.draw_edges

    def record_draws(graph, sample_count):
        draws, indices = draw_edges(graph, sample_count)
        draw_counts.append(count_typed_edges(torch.stack([draws.senders, draws.receivers]), draws.edge_type))
        return draws, indices

    monkeypatch.setattr(graphconsis, "draw_edges", record_draws)
    inputs, actual = [x.requires_grad_(), *model.parameters()], model(x, *edges)
    assert draw_counts[0].sum((0, 2)).tolist() == [4] * (NODE_COUNT - 1) + [0]
    assert not torch.equal(*draw_counts)
    assert_same_with_gradients(actual, inputs, compute_dense_network(model, x.double(), draw_counts), inputs)


def test_many_draws_approach_evaluation():
    (x, *edges), layer = make_typed_graph(), GraphConsisLayer(5, 3, 3, samples=10_000, threshold=0.2)
    sampled, (_, sampled_alpha) = layer(x, *edges, return_attention_weights=True)
    expected, (_, expected_alpha) = layer.eval()(x, *edges, return_attention_weights=True)
    torch.testing.assert_close((sampled, sampled_alpha), (expected, expected_alpha), atol=0.03, rtol=0)
    assert torch.equal(sampled_alpha == 0, expected_alpha < 1e-30) and (sampled_alpha == 0).any()


def test_draws_depend_on_torch_seed():
    (x, *edges), model, outputs = make_typed_graph(), create_model(), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        outputs.append(model(x, *edges))
    assert torch.equal(outputs[0], outputs[1]) and not torch.equal(outputs[0], outputs[2])


def test_edges_between_node_types_have_score_one():
    (x, edge_index, edge_type), node_type = make_typed_graph(), torch.arange(NODE_COUNT) % 2
    model = create_model(node_types=["account", "device"], threshold=0.2).eval()
    graph = Data(x=x, edge_index=edge_index, edge_type=edge_type, node_type=node_type)
    probabilities = compute_dense_probabilities(
        x.double(), count_typed_edges(edge_index, edge_type), 0.2, 1.0, node_type[:, None] == node_type
    )
    expected = compute_dense_network(model, x.double(), [probabilities] * 2).float()
    torch.testing.assert_close(model(x, edge_index, model.select_edge_inputs(graph)), expected)
    with pytest.raises(InputError, match="select_edge_inputs"):
        model(x, edge_index, edge_type)


def test_scores_are_recomputed_only_if_features_change(monkeypatch):
    (x, edge_index, edge_type), model = make_typed_graph(), create_model().eval()
    graph, layer = model.prepare(edge_index, NODE_COUNT, edge_type), model.layers[0]
    scored = layer.score_edges(x, graph)
    assert layer.score_edges(x, graph) is scored
    monkeypatch.setattr(graphconsis, "DIFFERENCES_PER_BLOCK", 35)
    reblocked = layer.score_edges(x.clone(), graph)
    assert reblocked is not scored and torch.equal(reblocked.weights, scored.weights)
    model(x, graph)
    torch.testing.assert_close(model(x.mul_(2), graph), model(x, edge_index, edge_type))


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_gradients_are_finite_for_distant_features(name):
    (edge_index, node_count), model = EDGE_CASE_GRAPHS[name], GraphConsis(5, 2, directed=True, hidden=4)
    for is_training in (True, False):
        outputs = model.train(is_training)(torch.randn(node_count, 5) * 1e4, edge_index)
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(outputs.sum(), model.parameters()))


@pytest.mark.parametrize("is_layerwise", [False, True])
def test_subgraph_outputs_match_full_graph(monkeypatch, is_layerwise):
    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 64 * 30)
    dataset = make_citation_dataset()
    model = GraphConsis(40, 3, directed=True, hidden=4, temperature=0.02, residual=True).eval()
    loader = create_loader(model, dataset, CPU, layerwise=is_layerwise)
    (graph,), (batch,) = dataset.graphs, loader.load_split("val")
    assert batch.is_layerwise == is_layerwise
    torch.testing.assert_close(batch.compute_logits(model), model(graph.x, graph.edge_index)[graph.val_mask])
    if is_layerwise:
        expected = model.compute_embeddings(graph.x, graph.edge_index)[graph.val_mask]
        torch.testing.assert_close(loader.head.compute_embeddings(batch.inputs), expected)


def test_command_samples_neighbors_and_requires_output_projection(gnn_run):
    assert gnn_run("model=graphconsis", "trainer=sampled", "trainer.max_epochs=1").status == 0
    result = gnn_run("model=graphconsis", "model.output_projection=false")
    assert result.status == 2 and "model.output_projection=false" in result.err
