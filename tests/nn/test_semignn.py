import pytest
import torch
from torch.nn.functional import logsigmoid, one_hot

from gnn_runner.errors import InputError
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import SemiGNN, random_walks
from gnn_runner.ops.sampling import NO_SAMPLING
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer
from tests.graphs import EDGE_CASE_GRAPHS, assert_same_with_gradients, make_citation_dataset
from tests.nn.relational_graphs import (
    NODE_COUNT,
    RELATIONS,
    count_typed_edges,
    make_typed_graph,
    randomize_biases,
)


def compute_dense_layer(layer, x, counts):
    """Return a, and α β as `[view, receiver, sender]`."""
    parameters = {name: parameter.double() for name, parameter in layer.named_parameters()}
    embeddings, alphas, views, view_weights = x @ parameters["weight"], [], [], []
    for view, adjacency in enumerate([*counts, torch.eye(NODE_COUNT)]):
        weights = adjacency * (embeddings @ parameters["node_att"][:, view]).exp()
        alphas.append(weights / weights.sum(1, keepdim=True).clamp(min=1e-100))
        h = alphas[-1] @ embeddings
        for depth, bias in enumerate(parameters["view_bias"]):
            h = (h @ parameters["view_weight"][:, depth, view] + bias[view]).relu()
        views.append(h)
        view_weights.append((h @ parameters["view_att"][view]).exp() * adjacency.any(1))
    beta = (torch.stack(view_weights) / sum(view_weights)).unsqueeze(2)
    concatenated = torch.cat(list(beta * torch.stack(views)), 1)
    return concatenated @ parameters["output_weight"] + parameters["bias"], beta * torch.stack(alphas)


def compute_dense_network(model, x, counts):
    """Return the outputs and the embeddings."""
    *convs, output = model.layers
    for layer in convs:
        x = compute_dense_layer(layer, x, counts)[0]
    return x @ output.weight.double() + output.bias, x


def create_model(**options):
    return randomize_biases(SemiGNN(5, 2, relations=RELATIONS, hidden=6, **options))


def test_outputs_and_attention_match_dense_formula():
    (x, edge_index, edge_type), model = make_typed_graph(), create_model()
    counts, inputs = count_typed_edges(edge_index, edge_type), [x.requires_grad_(), *model.parameters()]
    expected = compute_dense_network(model, x.double(), counts)[0]
    assert_same_with_gradients(model(x, edge_index, edge_type), inputs, expected, inputs)
    endpoints, edge_indices, (weights, _), _ = model.get_attention(x, edge_index, edge_type)
    is_input, expected_weights = (
        edge_indices >= 0,
        compute_dense_layer(model.layers[0], x.double(), counts)[1],
    )
    actual = count_typed_edges(
        endpoints[:, is_input], edge_type[edge_indices[is_input]], weights[is_input, 0]
    )
    torch.testing.assert_close(actual.float(), expected_weights[:-1].float())
    torch.testing.assert_close(weights[~is_input, 0], expected_weights[-1].diagonal().float())


def test_walk_loss_matches_dense_formula():
    (x, edge_index, edge_type), model = make_typed_graph(), create_model(walk_weight=0.5, negatives=2)
    graph, inputs = (
        model.prepare(edge_index, NODE_COUNT, edge_type),
        [x.requires_grad_(), *model.parameters()],
    )
    torch.manual_seed(1)
    outputs, loss = model(x, edge_index, edge_type)
    torch.manual_seed(1)
    walks, negatives = random_walks.draw_walks(graph, 3), random_walks.draw_negatives(graph, 6)
    expected_outputs, a = compute_dense_network(model, x.double(), count_typed_edges(edge_index, edge_type))
    positive_counts, negative_counts = (one_hot(n.long(), NODE_COUNT).sum(1) for n in (walks, negatives))
    losses = -positive_counts * logsigmoid(a @ a.T) - negative_counts * logsigmoid(-a @ a.T)
    expected_loss = 0.5 * losses[:-1].sum() / (3 * (NODE_COUNT - 1))
    assert_same_with_gradients(outputs + loss, inputs, expected_outputs + expected_loss, inputs)
    torch.testing.assert_close(model.eval()(x, edge_index, edge_type), outputs)


def test_walks_and_negatives_have_specified_distributions():
    (_, edge_index, edge_type), copy_count = make_typed_graph(), 2000
    copies = torch.cat([edge_index + NODE_COUNT * index for index in range(copy_count)], 1)
    graph = create_model().prepare(copies, NODE_COUNT * copy_count, edge_type.repeat(copy_count))
    adjacency = count_typed_edges(edge_index, edge_type).sum(0)
    degrees = adjacency.sum(1)
    adjacency[-1, -1] = 1
    transitions = adjacency / adjacency.sum(1, keepdim=True)
    walks = random_walks.draw_walks(graph, 2).view(copy_count, NODE_COUNT, 2).long() % NODE_COUNT
    expected = torch.stack([transitions, transitions @ transitions], 1)
    torch.testing.assert_close(one_hot(walks).double().mean(0), expected, atol=0.04, rtol=0)
    negatives = random_walks.draw_negatives(graph, 5).flatten() % NODE_COUNT
    frequencies = negatives.bincount(minlength=NODE_COUNT).double() / len(negatives)
    torch.testing.assert_close(frequencies, degrees**0.75 / (degrees**0.75).sum(), atol=0, rtol=0.05)


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_gradients_are_finite(name):
    (edge_index, node_count), model = EDGE_CASE_GRAPHS[name], SemiGNN(5, 2, directed=True, walk_weight=1.0)
    outputs, loss = model(torch.randn(node_count, 5), edge_index)
    assert (loss == 0) == (name == "no edges")
    assert all(
        grad.isfinite().all() for grad in torch.autograd.grad(outputs.sum() + loss, model.parameters())
    )


def test_pruning_does_not_change_training_loss():
    dataset, losses = make_citation_dataset(), []
    for prune in (True, False):
        torch.manual_seed(0)
        model = SemiGNN(40, 3, directed=True, hidden=4, walk_weight=1.0)
        losses.append(Trainer(model, dataset, TrainerSettings(device="cpu", prune=prune)).train_epoch())
    torch.testing.assert_close(*losses)
    (graph,) = dataset.graphs
    nodes, blocks, _ = model.prepare_graph(graph.edge_index, 200).extract_subgraph(
        torch.arange(3), [NO_SAMPLING] * 2
    )
    with pytest.raises(InputError, match="walk_weight=0"):
        model(graph.x[nodes], blocks)


def test_subgraph_outputs_match_full_graph():
    dataset, model = make_citation_dataset(), SemiGNN(40, 3, directed=True, walk_weight=1.0).eval()
    (graph,), (batch,) = dataset.graphs, create_loader(model, dataset, torch.device("cpu")).load_split("val")
    assert batch.inputs.output_count == 20
    torch.testing.assert_close(batch.compute_logits(model), model(graph.x, graph.edge_index)[graph.val_mask])


def test_command_samples_neighbors_without_walk_loss(gnn_run):
    assert (
        gnn_run("model=semignn", "model.walk_weight=0", "trainer=sampled", "trainer.max_epochs=1").status == 0
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer=sampled", "Set model.walk_weight=0"),
        ("model.walk_weight=0 model.negatives=5", "model.negatives has no effect"),
        ("model.output_projection=false", "model.output_projection=false"),
        ("model.feed_forward=true", "requires a model.activation"),
    ],
)
def test_inapplicable_option_is_rejected(gnn_run, overrides, message):
    result = gnn_run("model=semignn", *overrides.split())
    assert result.status == 2 and message in result.err
