import pytest
import torch
from torch.nn.functional import leaky_relu
from torch_geometric.nn import RGATConv

from gnn_runner.errors import InputError
from gnn_runner.nn import RGAT, RGATLayer
from gnn_runner.ops.sampling import NO_SAMPLING

NODE_COUNT, RELATION_COUNT = 9, 3


def make_typed_graph():
    """Return `x`, `edge_index` and `edge_type`, with parallel edges, self-loops and an isolated last node."""
    edge_index = torch.randint(NODE_COUNT - 1, (2, 40))
    return (
        torch.randn(NODE_COUNT, 5),
        torch.cat([edge_index, edge_index[:, :5]], 1),
        torch.randint(RELATION_COUNT, (45,)),
    )


def compute_dense_rgat(layer, x, edge_index, edge_type):
    z = torch.einsum("ni,irhd->rnhd", x, layer.weight.double())
    q, k = torch.einsum("rnhd,srhd->srnh", z, layer.att.double())
    counts = torch.zeros(RELATION_COUNT, NODE_COUNT, NODE_COUNT).index_put_(
        (edge_type, *edge_index.flip(0)), torch.ones(45), True
    )
    weights = counts[..., None] * leaky_relu(q[:, :, None] + k[:, None], 0.2).exp()
    totals = weights.sum((0, 2) if layer.softmax == "across" else 2, keepdim=True)
    return (torch.einsum("rijh,rjhd->ihd", weights / totals.clamp(min=1e-30), z) + layer.bias).flatten(1)


@pytest.mark.parametrize("softmax", ["within", "across"])
def test_layer_matches_dense_formula(softmax):
    (x, edge_index, edge_type), layer = (
        make_typed_graph(),
        RGATLayer(5, 3, RELATION_COUNT, heads=2, softmax=softmax),
    )
    torch.nn.init.normal_(layer.bias)
    inputs, direction = [x.requires_grad_(), *layer.parameters()], torch.randn(NODE_COUNT, 6)
    actual, expected = (
        layer(x, edge_index, edge_type),
        compute_dense_rgat(layer, x.double(), edge_index, edge_type).float(),
    )
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(out, inputs, direction) for out in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("softmax", ["within", "across"])
@pytest.mark.parametrize("edge_dim", [None, 4])
def test_layer_matches_rgatconv_with_shared_attention(softmax, edge_dim):
    x, edge_index, edge_type = make_typed_graph()
    layer = RGATLayer(5, 3, RELATION_COUNT, heads=2, softmax=softmax, edge_dim=edge_dim)
    edges = edge_index, edge_type, torch.randn(45, edge_dim) if edge_dim else None
    pyg_layer = RGATConv(
        5, 3, RELATION_COUNT, heads=2, edge_dim=edge_dim, attention_mechanism=f"{softmax}-relation"
    )
    with torch.no_grad():
        layer.att.copy_(layer.att[:, :1].clone())
        pyg_layer.weight.copy_(layer.weight.transpose(0, 1).flatten(2))
        for parameter, vectors in zip((pyg_layer.q, pyg_layer.k), layer.att[:, 0], strict=True):
            parameter.copy_(torch.block_diag(*vectors[:, :, None]))
        if edge_dim:
            layer.att_edge.copy_(pyg_layer.lin_edge.weight.T @ pyg_layer.e)
    torch.testing.assert_close(layer(x, *edges), pyg_layer(x, *edges))


@pytest.mark.parametrize("softmax", ["within", "across"])
def test_subgraph_outputs_match_full_graph(softmax):
    x, edge_index, edge_type = make_typed_graph()
    edge_attr, targets = torch.eye(RELATION_COUNT)[edge_type], torch.tensor([4, 8, 1])
    network = RGAT(5, 2, directed=True, edge_categories={"kind": [1, 2]}, softmax=softmax)
    graph = network.prepare_graph(edge_index[:, :9], NODE_COUNT, edge_attr[:9])
    nodes, hops, _ = graph.extract_subgraph(targets, [NO_SAMPLING] * network.hop_count)
    torch.testing.assert_close(network(x[nodes], hops), network(x, edge_index[:, :9], edge_attr[:9])[targets])


def test_edge_types_combine_category_and_direction():
    edge_index, edge_attr = (
        torch.tensor([[0, 1, 1], [1, 0, 1]]),
        torch.tensor([[9.0, 0, 0], [9, 1, 0], [9, 0, 1]]),
    )
    for relation, types in (("auto", [0, 1, 2, 3, 4, 5, 6, 6]), ("direction", [0, 0, 0, 1, 1, 1, 2, 2])):
        network = RGAT(1, 1, directed=True, edge_categories={"kind": [1, 2]}, relation=relation)
        assert network.encoding.build_typed_edges(edge_index, 2, edge_attr)[1].tolist() == types
    with pytest.raises(InputError, match="Did you mean kind"):
        RGAT(1, 1, edge_categories={"kind": [1, 2]}, relation="knd")
    with pytest.raises(InputError, match="between 0 and 1"):
        RGATLayer(1, 1, 2)(torch.ones(2, 1), edge_index, torch.tensor([0, 1, 2]))
