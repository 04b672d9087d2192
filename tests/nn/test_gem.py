from copy import deepcopy

import pytest
import torch
from torch.nn import functional

from gnn_runner.errors import InputError
from gnn_runner.loaders import layerwise
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import GEM
from gnn_runner.ops.sampling import NO_SAMPLING, SamplingParameters
from tests.graphs import (
    assert_same_with_gradients,
    make_citation_dataset,
    make_random_edges,
    to_dense_adjacency,
)

NODE_COUNT, WIDTH, RELATIONS = 12, 6, ["phone", "address"]


@pytest.mark.parametrize("norm", ["none", "layer"])
@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize("aggregator", ["sum", "mean"])
def test_model_matches_dense_equations(aggregator, attention, norm):
    # The last node is isolated.
    edge_index, edge_type = make_random_edges(NODE_COUNT - 1, 40), torch.randint(2, (40,))
    model = GEM(
        5,
        3,
        relations=RELATIONS,
        layers=3,
        hidden=WIDTH,
        aggregator=aggregator,
        attention=attention,
        norm=norm,
    )
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    input_layer, *blocks, output_layer = deepcopy(model).double().layers
    layer, x = blocks[0].conv, torch.randn(NODE_COUNT, 5, requires_grad=True)

    adjacency = torch.stack([to_dense_adjacency(edge_index[:, edge_type == r], NODE_COUNT) for r in range(2)])
    if aggregator == "mean":
        adjacency /= adjacency.sum(2, keepdim=True).clamp(min=1)
    adjacency = adjacency * (layer.relation_logits.softmax(0).view(2, 1, 1) if attention else 1 / 2)
    projected = x.double() @ input_layer.weight + input_layer.bias
    hidden = projected.relu()
    for block in blocks:
        hidden = block.norm(projected + (adjacency @ hidden @ layer.weight).sum(0)).relu()
    expected = hidden @ output_layer.weight + output_layer.bias

    dense_parameters = torch.nn.ModuleList([input_layer, *blocks, output_layer]).parameters()
    actual = model(x, edge_index, edge_type)
    assert_same_with_gradients(actual, [x, *model.parameters()], expected, [x, *dense_parameters])
    (senders, receivers), _, layer_weights, _ = model.get_attention(x, edge_index, edge_type)
    matrix = torch.zeros(NODE_COUNT, NODE_COUNT).index_put((receivers, senders), layer_weights[2][:, 0], True)
    torch.testing.assert_close(matrix, adjacency.sum(0).float())
    assert model.has_attention == attention


def test_shared_weights_are_stored_once_and_restored():
    model, x, edge_index = GEM(5, 3, layers=4), torch.randn(NODE_COUNT, 5), make_random_edges(NODE_COUNT, 30)
    state = model.state_dict()
    assert len({tensor.data_ptr() for tensor in state.values()}) == len(state)
    restored = deepcopy(model)
    restored.reset_parameters()
    assert not torch.allclose(restored(x, edge_index), model(x, edge_index))
    restored.load_state_dict(state)
    torch.testing.assert_close(restored(x, edge_index), model(x, edge_index))


@pytest.mark.parametrize("options", [{}, {"aggregator": "mean", "jumping_knowledge": "cat"}], ids=str)
def test_subgraph_and_layerwise_outputs_match_full_graph(monkeypatch, options):
    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 64 * 200)
    dataset = make_citation_dataset()
    (graph,), model = dataset.graphs, GEM(40, 3, directed=True, layers=3, hidden=WIDTH, **options).eval()
    targets = graph.val_mask.nonzero()[:, 0]
    expected = model(graph.x, graph.edge_index)[targets]
    prepared_graph = model.prepare_graph(graph.edge_index, graph.num_nodes)
    nodes, hops, _ = prepared_graph.extract_subgraph(targets, [NO_SAMPLING] * 3)
    (batch,) = create_loader(model, dataset, torch.device("cpu"), layerwise=True).load_split("val")
    assert batch.is_layerwise
    torch.testing.assert_close(batch.compute_logits(model), expected)
    parameters = list(model.parameters())
    assert_same_with_gradients(model(graph.x[nodes], hops), parameters, expected, parameters)


def make_account_graph(phone_account_counts):
    """Return `x`, `edge_index`, `edge_type` and the accounts' labels. Accounts are the first nodes.

    All accounts have the same features, one phone and one random address. An account is positive if its
    phone has at least 5 accounts.
    """
    counts, address_count = torch.tensor(phone_account_counts), 40
    phones = torch.repeat_interleave(counts)
    account_count = len(phones)
    addresses = len(counts) + torch.randint(address_count, (account_count,))
    edges = torch.stack(
        [torch.arange(account_count).repeat(2), account_count + torch.cat([phones, addresses])]
    )
    x = torch.eye(3).repeat_interleave(torch.tensor([account_count, len(counts), address_count]), dim=0)
    edge_type = torch.arange(2).repeat_interleave(account_count).repeat(2)
    return x, torch.cat([edges, edges.flip(0)], 1), edge_type, counts[phones] >= 5


def test_sum_learns_account_count_of_device_with_high_degree_in_training():
    x, edge_index, edge_type, y = make_account_graph([1, 2] * 400 + [6, 9] * 20 + [1000])
    model = GEM(3, 1, relations=RELATIONS, hidden=16)
    graph, optimizer = (
        model.prepare(edge_index, len(x), edge_type),
        torch.optim.Adam(model.parameters(), 0.02),
    )
    for _ in range(40):
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(model(x, graph)[: len(y), 0], y.float()).backward()
        optimizer.step()
    x, edge_index, edge_type, y = make_account_graph([1, 2] * 400 + [7, 12] * 15 + [2000])
    logits = model(x, edge_index, edge_type)[: len(y), 0]
    assert logits[y].min() > logits[~y].max()
    phone_weight, address_weight = model.layers[1].conv.compute_relation_weights()
    assert phone_weight > address_weight


@pytest.mark.parametrize("options", [{"aggregator": "mean"}, {"layers": 1}], ids=str)
def test_account_count_requires_sum_and_two_hops(options):
    x, edge_index, edge_type, y = make_account_graph([1, 2, 9])
    logits = GEM(3, 1, relations=RELATIONS, **options)(x, edge_index, edge_type)[: len(y)]
    torch.testing.assert_close(logits, logits[:1].expand_as(logits))


@pytest.mark.parametrize("aggregator", ["sum", "mean"])
def test_sampling_preserves_aggregate_of_identical_neighbors(aggregator):
    x, edge_index, edge_type, y = make_account_graph([1, 2, 50])
    model, targets = GEM(3, 1, relations=RELATIONS, aggregator=aggregator), torch.arange(5)
    graph = model.prepare_graph(edge_index, len(x), edge_type)
    nodes, hops, _ = graph.extract_subgraph(targets, [SamplingParameters(2, 1, 2)] * 2)
    assert len(nodes) < len(y)
    torch.testing.assert_close(model(x[nodes], hops), model(x, edge_index, edge_type)[targets])


@pytest.mark.parametrize(
    ("name", "value"),
    [("residual", True), ("input_projection", True), ("output_projection", False), ("pre_norm", True)],
)
def test_unsupported_stack_option_is_an_input_error(name, value):
    with pytest.raises(InputError, match=f"requires model.{name}="):
        GEM(4, 2, **{name: value})
