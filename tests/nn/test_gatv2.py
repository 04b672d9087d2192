"""GATv2, and edge features in the scores of GAT and GATv2."""

import pytest
import torch
from torch.nn.functional import leaky_relu
from torch_geometric.nn import GATv2Conv

from gnn_runner.errors import InputError
from gnn_runner.nn import GAT, GATv2, GATv2Layer
from gnn_runner.ops.sampling import NO_SAMPLING, SamplingParameters
from tests.graphs import EDGE_CASE_GRAPHS, assert_same_with_gradients, make_simple_edges, to_dense_adjacency
from tests.nn.test_gat import randomize_parameters
from tests.table_fixtures import ON_NODES, make_payment_tables, read_csv, write_payment_tables

parametrize_networks = pytest.mark.parametrize("network_class", [GAT, GATv2])


def compute_dense_gatv2(layer, x, adjacency):
    adjacency = adjacency + torch.diag(adjacency.diagonal() == 0)
    z = (x.double() @ layer.weight.double() + layer.projection_bias).view(len(x), -1, *layer.att.shape)
    receiver_values, sender_values = z[:, 0], z[:, -1]
    logits = (leaky_relu(receiver_values[:, None] + sender_values, 0.2) * layer.att).sum(3)
    alpha = (logits + adjacency.log().unsqueeze(2)).softmax(1)
    out = torch.einsum("ijh,jhw->ihw", alpha, sender_values)
    if layer.skip_weight is not None:
        out = out + (x @ layer.skip_weight).view_as(out)
    return (out.flatten(1) if layer.concat else out.mean(1)) + layer.bias


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
@pytest.mark.parametrize("options", [{"skip": True}, {"concat": False, "share_weights": True}], ids=str)
def test_layer_matches_dense_formula(name, options):
    edge_index, node_count = EDGE_CASE_GRAPHS[name]
    layer = randomize_parameters(GATv2Layer(5, 3, 2, **options))
    x = torch.randn(node_count, 5, requires_grad=True)
    expected = compute_dense_gatv2(layer, x, to_dense_adjacency(edge_index, node_count))
    inputs = [x, *layer.parameters()]
    assert_same_with_gradients(layer(x, edge_index), inputs, expected, inputs)


@torch.no_grad()
def copy_to_pyg(layer, **options):
    conv = GATv2Conv(5, layer.out_channels, layer.heads, **options)
    weights = layer.weight.T.split(layer.att.numel())
    biases = layer.projection_bias.split(layer.att.numel())
    for linear, index in (conv.lin_r, 0), (conv.lin_l, -1):
        linear.weight.copy_(weights[index])
        linear.bias.copy_(biases[index])
    conv.att.copy_(layer.att)
    conv.bias.copy_(layer.bias)
    if layer.edge_dim:
        conv.lin_edge.weight.copy_(layer.edge_projection.flatten(1).T)
    return conv


@pytest.mark.parametrize("is_bipartite", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"share_weights": True, "concat": False}, {"edge_dim": 3, "negative_slope": 0.5}],
    ids=str,
)
def test_layer_matches_pyg(options, is_bipartite):
    options = options | {"add_self_loops": not is_bipartite}
    layer, edge_index = randomize_parameters(GATv2Layer(5, 7, 3, **options)), make_simple_edges(20, 40)
    inputs = [torch.randn(count, 5, requires_grad=True) for count in (20, 23)[: 1 + is_bipartite]]
    x, edge_attr = tuple(inputs) if is_bipartite else inputs[0], None
    if layer.edge_dim:
        inputs.append(edge_attr := torch.randn(edge_index.shape[1], 3, requires_grad=True))
    (actual, attention), (expected, expected_attention) = (
        conv(x, edge_index, edge_attr, return_attention_weights=True)
        for conv in (layer, copy_to_pyg(layer, **options))
    )
    torch.testing.assert_close(attention, expected_attention)
    assert_same_with_gradients(actual, inputs, expected, inputs)


def test_shared_weights_require_one_input_width():
    with pytest.raises(InputError, match="share_weights=True requires one width"):
        GATv2Layer((3, 4), 2, share_weights=True)


def test_sparse_features_match_dense_features():
    layer, edge_index = GATv2Layer(5, 3, 2), make_simple_edges(20, 40)
    x = torch.randn(20, 5).relu()
    torch.testing.assert_close(layer(x.to_sparse(), edge_index), layer(x, edge_index))


def build_edge_feature_case(network_class):
    network, edge_index = network_class(5, 3, edge_dim=2, edge_features=True), make_simple_edges(40, 50)
    return network, torch.randn(40, 5), edge_index, torch.randn(edge_index.shape[1], 2)


@parametrize_networks
@pytest.mark.parametrize("sampling", [NO_SAMPLING, SamplingParameters(40, 1, 2)], ids=["exact", "sampled"])
def test_subgraph_keeps_edge_features(network_class, sampling):
    network, x, edge_index, edge_attr = build_edge_feature_case(network_class)
    targets, expected = torch.tensor([7, 3, 20]), network(x, edge_index, edge_attr)
    subgraph = network.prepare_graph(edge_index, 40, edge_attr).extract_subgraph(targets, [sampling] * 2)
    parameters = list(network.parameters())
    assert not torch.allclose(network(x, edge_index, edge_attr.flip(0))[targets], expected[targets])
    actual = network(x[subgraph.nodes], subgraph.blocks)
    assert_same_with_gradients(actual, parameters, expected[targets], parameters)


@parametrize_networks
def test_network_attention_is_that_of_its_layers(network_class):
    network, x, edge_index, edge_attr = build_edge_feature_case(network_class)
    attention = network.get_attention(x, edge_index, edge_attr)
    _, (endpoints, alpha) = network.layers[0](x, edge_index, edge_attr, return_attention_weights=True)
    loop_indices = edge_index.shape[1] + attention.endpoints[1]
    order = torch.where(attention.edge_indices < 0, loop_indices, attention.edge_indices)
    assert len(attention.layer_weights) == 2 and torch.equal(attention.endpoints, endpoints[:, order])
    torch.testing.assert_close(attention.layer_weights[0], alpha[order])


@pytest.mark.parametrize(
    ("network_class", "options", "expected"),
    [(GAT, {}, None), (GATv2, {}, 2), (GATv2, {"edge_features": False}, None)],
)
def test_edge_feature_defaults(network_class, options, expected):
    assert [layer.edge_dim for layer in network_class(5, 3, edge_dim=2, **options).layers] == [expected] * 2


@pytest.mark.parametrize(
    "overrides",
    ["model=gatv2 model.share_weights=true trainer=sampled", "model=gat model.edge_features=true"],
)
def test_command_trains_and_explains_with_edge_features(gnn_run, tmp_path, overrides):
    write_payment_tables(tmp_path, *make_payment_tables(120, 260))
    trained = gnn_run(*ON_NODES, *overrides.split(), "trainer.max_epochs=2")
    assert trained.status == 0, trained.err
    explained = gnn_run(
        "explain", "run=outputs", "node=007", "candidates=2", "to=why.csv", "attention=all.csv"
    )
    assert explained.status == 0, explained.err
    assert "attention 2" in read_csv(tmp_path / "why.csv")[0]
    assert {row["layer"] for row in read_csv(tmp_path / "all.csv")} == {"1", "2"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=const_gat dataset=demo", "model.edge_features has no effect"),
        (
            "model=gatv2 dataset=generated dataset.num_nodes=200 dataset.num_edges=400",
            "the dataset has no edge features",
        ),
    ],
)
def test_unusable_edge_features_are_an_input_error(gnn_run, overrides, message):
    result = gnn_run(*overrides.split(), "model.edge_features=true")
    assert result.status == 2 and message in result.err
