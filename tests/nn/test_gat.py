import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GATConv, Sequential

from gnn_runner import ops
from gnn_runner.data.planetoid import load_planetoid
from gnn_runner.errors import InputError
from gnn_runner.nn import GAT, GATLayer
from gnn_runner.nn.projection import project_features
from gnn_runner.ops import CsrGraph
from tests.graphs import EDGE_CASE_GRAPHS, assert_same_with_gradients, make_simple_edges, to_dense_adjacency


def randomize_parameters(layer):
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return layer


def compute_dense_gat(layer, x, adjacency):
    adjacency = adjacency + torch.diag(adjacency.diagonal() == 0)
    z = (x.double() @ layer.weight.double()).view(len(x), layer.heads, -1)
    heads = []
    for head in range(layer.heads):
        exp_scores = adjacency
        if layer.att is not None:
            receiver_scores, sender_scores = (
                z[:, head] @ layer.att[role, head].double() + layer.att_bias[role, head] for role in (0, 1)
            )
            exp_scores = adjacency * leaky_relu(receiver_scores[:, None] + sender_scores[None, :], 0.2).exp()
        heads.append(exp_scores / exp_scores.sum(1, keepdim=True) @ z[:, head] + layer.bias[head])
    out = torch.stack(heads, dim=1)
    if layer.skip_weight is not None:
        out = out + (x @ layer.skip_weight).view_as(out)
    return out.flatten(1) if layer.concat else out.mean(1)


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
@pytest.mark.parametrize("options", [{}, {"concat": False}, {"skip": True}, {"attention": False}], ids=str)
def test_layer_matches_dense_formula(name, options):
    edge_index, nodes = EDGE_CASE_GRAPHS[name]
    layer, x = randomize_parameters(GATLayer(5, 7, 3, **options)), torch.randn(nodes, 5, requires_grad=True)
    inputs = [x, *layer.parameters()]
    expected = compute_dense_gat(layer, x, to_dense_adjacency(edge_index, nodes))
    assert_same_with_gradients(layer(x, edge_index), inputs, expected, inputs, tolerance=3e-4)


@pytest.mark.parametrize("name", ["no edges", "one node", "isolated nodes", "hub", "repeated edges"])
@pytest.mark.parametrize("concat", [True, False])
def test_layer_matches_gatconv(name, concat):
    edge_index, nodes = EDGE_CASE_GRAPHS[name]
    layer, pyg_layer = GATLayer(5, 7, 3, concat=concat), GATConv(5, 7, 3, concat=concat)
    with torch.no_grad():
        pyg_layer.lin.weight.copy_(layer.weight.T)
        pyg_layer.att_dst.copy_(layer.att[0])
        pyg_layer.att_src.copy_(layer.att[1])
    x = torch.randn(nodes, 5, requires_grad=True)
    actual, expected = layer(x, edge_index), pyg_layer(x, edge_index)
    torch.testing.assert_close(actual, expected)
    upstream = torch.randn_like(actual)
    grad_x, grad_weight, grad_att = torch.autograd.grad(actual, [x, layer.weight, layer.att], upstream)
    expected_gradients = torch.autograd.grad(
        expected, [x, pyg_layer.lin.weight, pyg_layer.att_dst, pyg_layer.att_src], upstream
    )
    torch.testing.assert_close(
        (grad_x, grad_weight.T, *grad_att.split(1)), expected_gradients, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
@pytest.mark.parametrize("options", [{}, {"output_projection": True}], ids=str)
def test_output_propagation_matches_dense_formula(name, options):
    edge_index, nodes = EDGE_CASE_GRAPHS[name]
    model = randomize_parameters(GAT(5, 3, heads=2, propagation_steps=3, propagation_alpha=0.2, **options))
    plain_model = GAT(5, 3, heads=2, **options)
    plain_model.load_state_dict(model.state_dict())
    x = torch.randn(nodes, 5, requires_grad=True)
    adjacency = to_dense_adjacency(edge_index, nodes)
    adjacency = adjacency + torch.diag(adjacency.diagonal() == 0)
    expected = logits = plain_model(x, edge_index).double()
    for _ in range(3):
        expected = 0.8 * adjacency / adjacency.sum(1, keepdim=True) @ expected + 0.2 * logits
    actual_inputs, expected_inputs = [x, *model.parameters()], [x, *plain_model.parameters()]
    assert_same_with_gradients(model(x, edge_index), actual_inputs, expected, expected_inputs, tolerance=3e-4)


def test_dropout_applies_to_inputs_attention_and_messages():
    edge_index, nodes = EDGE_CASE_GRAPHS["random"]
    layer, x = (
        randomize_parameters(GATLayer(5, 4, 3, dropout=0.5, attention_dropout=0.25)),
        torch.randn(nodes, 5),
    )
    graph = layer.prepare(edge_index, nodes)
    torch.manual_seed(1)
    actual = layer(x, graph)

    torch.manual_seed(1)
    input_mask = ops.multi_head_dropout(torch.ones(nodes, 5), 0.5, 3)
    edge_mask, message_mask = (
        ops.dropout(torch.ones(graph.num_edges, 3), 0.25),
        ops.dropout(torch.ones(nodes, 3, 4), 0.5),
    )
    z = torch.einsum("nf,nhf,fhw->nhw", x, input_mask, layer.weight.view(5, 3, 4))
    receiver_scores, sender_scores = ((z * layer.att[role]).sum(2) + layer.att_bias[role] for role in (0, 1))
    exp_scores = leaky_relu(receiver_scores[graph.receivers] + sender_scores[graph.senders], 0.2).exp()
    incidence = torch.eye(nodes)[graph.receivers].T
    alpha = exp_scores / (incidence.T @ incidence @ exp_scores) * edge_mask
    expected = (
        torch.einsum("ne,eh,ehw->nhw", incidence, alpha, (z * message_mask)[graph.senders]) + layer.bias
    )
    torch.testing.assert_close(actual, expected.flatten(1))
    torch.testing.assert_close(
        layer.eval()(x, graph), compute_dense_gat(layer, x, to_dense_adjacency(edge_index, nodes)).float()
    )


@pytest.mark.parametrize("convert", [torch.clone, CsrGraph.from_matrix], ids=["dense", "sparse"])
def test_heads_have_independent_input_masks(convert):
    # With an identity matrix for each head, the projection shows each head's mask.
    masks = project_features(convert(torch.ones(500, 20)), torch.eye(20).repeat(1, 2), 0.6, heads=2).view(
        500, 2, 20
    )
    assert masks.unique().tolist() == [0, 2.5]
    assert (masks != 0).all(1).double().mean() == pytest.approx(0.4**2, abs=0.02)


def test_glorot_bounds_are_per_head():
    layer = GATLayer(8, 8, heads=400)
    assert layer.weight.abs().max().item() == pytest.approx((6 / 16) ** 0.5, rel=0.01)
    assert layer.att.abs().max().item() == pytest.approx((6 / 9) ** 0.5, rel=0.01)


def test_layer_accepts_pyg_batch():
    model = Sequential("x, edge_index", [(GATLayer(3, 4, 2), "x, edge_index -> x"), torch.nn.Linear(8, 2)])
    graphs = [Data(x=torch.randn(nodes, 3), edge_index=make_simple_edges(nodes, 9)) for nodes in (5, 8)]
    batch = Batch.from_data_list(graphs)
    expected = torch.cat([model(graph.x, graph.edge_index) for graph in graphs])
    torch.testing.assert_close(model(batch.x, batch.edge_index), expected)
    torch.testing.assert_close(model(batch.x.to_sparse(), batch.edge_index), expected)


def test_edge_features_raise_error():
    with pytest.raises(InputError, match="does not read edge features"):
        GATLayer(3, 4)(torch.ones(2, 3), torch.tensor([[0], [1]]), torch.ones(1, 2))


def test_options_accept_per_layer_lists():
    network = GAT(
        10,
        3,
        layers=4,
        hidden=[4, 5, 6],
        heads=[2, 3, 4],
        concat=[True, False, True],
        output_heads=7,
        skip=True,
    )
    assert [tuple(layer.weight.shape) for layer in network.layers] == [(10, 8), (8, 15), (5, 24), (24, 21)]
    assert [layer.skip_weight is not None for layer in network.layers] == [False, True, True, False]
    assert network(torch.ones(2, 10), torch.tensor([[0], [1]])).shape == (2, 3)


@pytest.mark.parametrize("kernels", [True, False])
def test_pretrained_weights_reproduce_reference_logits(real_data, kernels):
    real_data("planetoid/ind.cora.x")
    with np.load(real_data("oracles/gat_cora_authors.npz")) as stored:
        oracle = {name: torch.from_numpy(array).float() for name, array in stored.items()}
    network = GAT(1433, 7).eval()
    for layer, name in zip(network.layers, ("layer1", "layer2"), strict=True):
        layer.load_state_dict(
            {
                "weight": oracle[f"{name}.weight"].transpose(0, 1).flatten(1),
                "bias": oracle[f"{name}.bias"],
                "att": torch.stack([oracle[f"{name}.att_{role}"] for role in ("receiver", "sender")]),
                "att_bias": torch.stack(
                    [oracle[f"{name}.att_{role}_bias"] for role in ("receiver", "sender")]
                ),
            }
        )
    dataset = load_planetoid("cora")
    (graph,) = dataset.graphs
    for x in (graph.x, dataset.sparse_features[0]):
        with ops.use_kernels(kernels):
            logits = network(x, graph.edge_index)
        torch.testing.assert_close(logits, oracle["logits"], rtol=0, atol=1e-4)
        assert int((logits.argmax(1) == graph.y)[graph.test_mask].sum()) == 844
