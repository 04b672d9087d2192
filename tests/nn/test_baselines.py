import pytest
import torch

from gnn_runner.nn import ChebyshevLayer, GCNLayer, SageLayer
from tests.graphs import EDGE_CASE_GRAPHS, assert_same_with_gradients, to_dense_adjacency

pytestmark = pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)


def assert_matches_formula(layer, name, compute_expected):
    edge_index, nodes = EDGE_CASE_GRAPHS[name]
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(nodes, 5, requires_grad=True)
    inputs = [x, *layer.parameters()]
    expected = compute_expected(to_dense_adjacency(edge_index, nodes).float(), x) + layer.bias
    assert_same_with_gradients(layer(x, edge_index), inputs, expected, inputs, tolerance=3e-4)


def normalize_adjacency(adjacency):
    scale = adjacency.sum(1).rsqrt().nan_to_num(posinf=0)
    return scale[:, None] * adjacency * scale[None, :]


def test_gcn_matches_dense_formula(name):
    layer = GCNLayer(5, 3)
    assert_matches_formula(
        layer,
        name,
        lambda adjacency, x: (
            normalize_adjacency(adjacency + torch.diag(adjacency.diagonal() == 0)) @ x @ layer.weight
        ),
    )


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_chebyshev_matches_dense_formula(name, order):
    layer = ChebyshevLayer(5, 3, order)

    def compute_expected(adjacency, x):
        laplacian = -normalize_adjacency(adjacency.fill_diagonal_(0))
        polynomials = [torch.eye(len(x)), laplacian]
        while len(polynomials) <= order:
            polynomials.append(2 * laplacian @ polynomials[-1] - polynomials[-2])
        return sum(t @ x @ w for t, w in zip(polynomials, layer.weight.split(3, dim=1), strict=True))

    assert_matches_formula(layer, name, compute_expected)


def test_sage_mean_matches_dense_formula(name):
    layer = SageLayer(5, 3)

    def compute_expected(adjacency, x):
        return (
            x @ layer.weight[:, :3]
            + adjacency / adjacency.sum(1, keepdim=True).clamp(min=1) @ x @ layer.weight[:, 3:]
        )

    assert_matches_formula(layer, name, compute_expected)


def test_sage_pool_matches_dense_formula(name):
    layer = SageLayer(5, 3, "pool", pool_channels=6)
    torch.nn.init.normal_(layer.pool_bias)

    def compute_expected(adjacency, x):
        messages = (x @ layer.weight[:, 3:] + layer.pool_bias).relu()
        return (
            x @ layer.weight[:, :3] + ((adjacency > 0)[:, :, None] * messages).amax(1) @ layer.pooled_weight
        )

    assert_matches_formula(layer, name, compute_expected)
