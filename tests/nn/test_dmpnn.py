import pytest
import torch

from gnn_runner.errors import InputError
from gnn_runner.nn import DMPNN, GraphHead
from gnn_runner.ops import CsrGraph

CPU = torch.device("cpu")
# A triangle with a tail, in both directions. Node 4 is isolated.
BONDS = [(0, 1), (1, 2), (2, 0), (2, 3), (1, 0), (2, 1), (0, 2), (3, 2)]
EDGE_LISTS = {
    "molecule": BONDS,
    "directed": [*BONDS[:5], (3, 3)],
    "parallel": [*BONDS, (0, 1), (0, 1), (1, 0), (3, 3)],
    "empty": [],
}


def compute_dense_embeddings(model, x, edge_index, edge_attr):
    senders, receivers = edge_index
    is_predecessor = (receivers == senders[:, None]) & (senders != receivers[:, None])
    incidence = receivers == torch.arange(len(x))[:, None]
    inputs = torch.cat([x[senders], edge_attr], 1) @ torch.cat([model.sender_weight, model.edge_weight])
    states = inputs.relu()
    for _ in range(model.layer_count - 1):
        states = (inputs + is_predecessor.float() @ states @ model.message_weight).relu()
    weight = torch.cat([model.root_weight, model.incoming_weight])
    return (torch.cat([x, incidence.float() @ states], 1) @ weight + model.bias).relu()


def create_inputs(edges):
    edge_index = torch.tensor(edges, dtype=torch.long).view(-1, 2).T
    return torch.randn(5, 6), edge_index, torch.randn(len(edges), 3)


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("name", EDGE_LISTS)
def test_outputs_and_gradients_match_dense_formula(name, layers):
    model, inputs = DMPNN(6, 2, 3, layers=layers, hidden=8), create_inputs(EDGE_LISTS[name])
    embeddings = compute_dense_embeddings(model, *inputs)
    actual, expected = model(*inputs), embeddings @ model.output_layer.weight + model.output_layer.bias
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(model.compute_embeddings(*inputs), embeddings)
    torch.testing.assert_close(model(CsrGraph.from_matrix(inputs[0]), *inputs[1:]), expected)
    parameters = list(model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum(), parameters) for out in (actual, expected))
    )


def test_readout_matches_chemprop_formula():
    encoder, (x, edge_index, edge_attr) = DMPNN(6, 7, 3, hidden=8, pooled=True), create_inputs(BONDS)
    model = GraphHead(encoder, 7, 2, pooling="scaled_sum", hidden=4)
    embeddings = compute_dense_embeddings(encoder, x, edge_index, edge_attr)
    pooled = torch.stack([embeddings[:4].sum(0), embeddings[4]]) / 100
    expected = (pooled @ model.hidden_layer.weight).relu() @ model.read_out.weight
    actual = model(x, edge_index, batch=torch.tensor([0, 0, 0, 0, 1]), edge_attr=edge_attr)
    torch.testing.assert_close(actual, expected, atol=1e-7, rtol=1e-4)


def test_missing_edge_features_are_an_input_error():
    with pytest.raises(InputError, match="edge_dim=3"):
        DMPNN(6, 2, 3)(*create_inputs(BONDS)[:2])


def test_neighbor_sampling_is_an_input_error(gnn_run):
    result = gnn_run("model=dmpnn", "trainer=sampled")
    assert result.status == 2 and "D-MPNN has its states on edges" in result.err


def create_repetitive_inputs(edges):
    """Create six copies of a graph, with two kinds of nodes and one kind of edges."""
    edge_index = torch.cat([create_inputs(edges)[1] + 5 * copy for copy in range(6)], 1)
    return torch.randn(2, 6)[torch.randint(2, (30,))], edge_index, torch.ones(edge_index.shape[1], 3)


@pytest.mark.parametrize("name", EDGE_LISTS)
def test_deduplicated_states_match_dense_formula(name):
    model = DMPNN(6, 8, 3, layers=4, hidden=8, pooled=True)
    inputs = create_repetitive_inputs(EDGE_LISTS[name])
    prepared = model.prepare_inputs(*inputs, CPU)
    assert name == "empty" or prepared.graph.edges.class_count == 2
    actual, expected = prepared.call_model(model), compute_dense_embeddings(model, *inputs)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(out.square().sum(), [*model.parameters()]) for out in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_deduplication_keeps_dropout_masks():
    model, inputs = DMPNN(6, 2, 3, hidden=8, dropout=0.5), create_repetitive_inputs(BONDS)
    torch.manual_seed(0)
    actual = model.prepare_inputs(*inputs, CPU).call_model(model)
    torch.manual_seed(0)
    torch.testing.assert_close(actual, model(*inputs))


@pytest.mark.parametrize("input_index", [0, 2])
def test_equal_rows_have_their_own_gradients(input_index):
    model, inputs = DMPNN(6, 8, 3, hidden=8, pooled=True), create_repetitive_inputs(BONDS)
    features = inputs[input_index].requires_grad_()
    outputs = model.prepare_inputs(*inputs, CPU).call_model(model), compute_dense_embeddings(model, *inputs)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), features) for out in outputs))
