import pytest
import torch
from torch.nn.functional import elu
from torch_geometric.data import Batch, Data
from torch_geometric.nn import Sequential, global_max_pool

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn import EGNNA, EGNNC, EGNNALayer, EGNNCLayer, GraphHead
from gnn_runner.nn.egnn.channels import SparsityPattern
from gnn_runner.nn.egnn.sparse_product import SparseProductPlan
from tests.graphs import EDGE_CASE_GRAPHS, assert_same_with_gradients, make_random_edges
from tests.nn.dense_egnn import build_raw_channels, compute_dense_egnn, normalize_doubly_stochastic

ABLATIONS = [
    {},
    {"normalization": "row"},
    {"normalization": "symmetric"},
    {"channels": "one"},
    {"channels": "one", "normalization": "row"},
    {"self_loops": False},
    {"self_loops": False, "normalization": "symmetric"},
    {"self_loops": "used"},
    {"directed": False},
    {"pooled": True},
]
ATTENTION_ABLATIONS = [
    {"adaptive": False},
    {"adaptive": False, "channels": "one"},
    {"adaptive": False, "normalization": "row"},
    {"support": "edges"},
    {"support": "edges", "adaptive": False},
]
VARIANTS = [{"attention": attention} | ablation for attention in (False, True) for ablation in ABLATIONS]
VARIANTS += ATTENTION_ABLATIONS


def build_egnn(*sizes, attention=True, **options):
    return (EGNNA if attention else EGNNC)(*sizes, **options)


def make_edge_features(edge_index, count=2):
    """Return non-negative edge features, a third of which are zero."""
    return (torch.rand(edge_index.shape[1], count) * 3 - 1).relu()


def assert_matches_dense_formula(
    edge_index, nodes, layers, options, dtype=torch.float32, scale=1, tolerance=2e-4
):
    options = {"directed": True} | options
    network = build_egnn(5, 3, 2, layers=layers, hidden=19, **options).to(dtype)
    x, edge_attr = (
        (scale * torch.randn(nodes, 5, dtype=dtype)).requires_grad_(),
        make_edge_features(edge_index).to(dtype),
    )

    def select_options(*names):
        return {name: options[name] for name in names if name in options}

    raw = build_raw_channels(
        edge_index, edge_attr, nodes, **select_options("directed", "channels", "self_loops")
    )
    expected, _ = compute_dense_egnn(
        network.layers, x, raw, **select_options("normalization", "adaptive", "support", "pooled")
    )
    inputs = [x, *network.parameters()]
    assert_same_with_gradients(network(x, edge_index, edge_attr), inputs, expected, inputs, tolerance)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float64, 1e-10)], ids=["kernels", "reference"]
)
def test_network_matches_dense_formula(options, layers, dtype, tolerance):
    assert_matches_dense_formula(make_random_edges(30, 45), 30, layers, options, dtype, tolerance=tolerance)


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_edge_case_graphs_match_dense_formula(name, attention, self_loops, dtype):
    assert_matches_dense_formula(
        *EDGE_CASE_GRAPHS[name], 2, {"attention": attention, "self_loops": self_loops}, dtype, tolerance=1e-3
    )


@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize(
    ("pooling", "reduce"), [("max", torch.amax), ("mean", torch.mean), ("sum", torch.sum)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sparse_pooling_matches_dense_formula(attention, pooling, reduce, dtype, monkeypatch):
    # The first molecule is one bond, so that both of its atoms are in that channel.
    bonds = [torch.tensor([[0], [1]]), make_random_edges(9, 12, 1) + 2, make_random_edges(9, 12, 2) + 11]
    edge_index, batch = torch.cat(bonds, 1), torch.arange(3).repeat_interleave(torch.tensor([2, 9, 9]))
    x, edge_attr = torch.randn(20, 5, dtype=dtype), torch.eye(12, dtype=dtype)[torch.randint(11, (25,))]
    network = build_egnn(5, 6, 12, layers=3, hidden=19, pooled=True, self_loops="used", attention=attention)
    model = GraphHead(network, 72, 2, pooling).to(dtype)
    nodes, _ = compute_dense_egnn(
        network.layers, x, build_raw_channels(edge_index, edge_attr, 20, self_loops="used"), pooled=True
    )
    pooled = torch.stack([reduce(elu(nodes[batch == graph]), 0) for graph in range(3)])
    expected, inputs = pooled @ model.read_out.weight.double() + model.read_out.bias, list(model.parameters())
    monkeypatch.delattr(SparsityPattern, "concatenate_channels")
    assert_same_with_gradients(
        model(x, edge_index, edge_attr=edge_attr, batch=batch), inputs, expected, inputs
    )


@pytest.mark.parametrize("attention", [False, True])
def test_edge_feature_gradient_matches_dense_formula(attention):
    edge_index, x = make_random_edges(20, 40), torch.randn(20, 5)
    edge_attr = (make_edge_features(edge_index) + 0.1).requires_grad_()
    network = build_egnn(5, 3, 2, directed=True, attention=attention)
    expected, _ = compute_dense_egnn(
        network.layers, x, build_raw_channels(edge_index, edge_attr, 20, directed=True)
    )
    assert_same_with_gradients(network(x, edge_index, edge_attr), [edge_attr], expected, [edge_attr])


@pytest.mark.parametrize("scale", [1, 1e3])
def test_attention_is_doubly_stochastic(scale):
    edge_index = make_random_edges(25, 40)
    layer, x = EGNNALayer(5, 4, 2, directed=True), scale * torch.randn(25, 5)
    edges = layer.prepare(edge_index, 25, make_edge_features(edge_index))
    for _ in range(3):
        matrix = edges.to_dense().detach()
        assert matrix.min() >= 0
        torch.testing.assert_close(
            (matrix.sum(1), matrix.sum(2)), (torch.ones(6, 25),) * 2, rtol=0, atol=1e-5
        )
        _, edges = layer.attend(x, edges)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_factored_attention_is_exact_for_large_scores(dtype):
    edge_index, edge_attr = make_random_edges(30, 45), torch.ones(45, 1)
    layer, x = EGNNALayer(5, 4, 1, directed=True).to(dtype), torch.randn(30, 5, dtype=dtype)
    with torch.no_grad():
        layer.att *= 150 / (x @ layer.weight @ layer.att.T).max()
    factored = EGNNCLayer(5, 4, 1, directed=True).to(dtype).prepare(edge_index, 30, edge_attr)
    expected, _ = compute_dense_egnn(
        [layer], x, build_raw_channels(edge_index, edge_attr, 30, directed=True), pooled=True
    )
    parameters = list(layer.parameters())
    assert_same_with_gradients(layer(x, factored), parameters, expected, parameters, tolerance=2e-3)


@pytest.mark.parametrize(
    "options", [{}, {"normalization": "row"}, {"normalization": "symmetric"}, {"support": "edges"}], ids=str
)
@pytest.mark.parametrize("layers", [2, 3])
@pytest.mark.parametrize("scale", [1e2, 1e4, 1e8])
@pytest.mark.parametrize("kernels", [True, False])
def test_large_scores_do_not_overflow(options, layers, scale, kernels):
    edge_index, network = (
        make_random_edges(40, 70),
        build_egnn(5, 3, 2, directed=True, layers=layers, **options),
    )
    with ops.use_kernels(kernels):
        out = network(scale * torch.randn(40, 5), edge_index, 1e35 * make_edge_features(edge_index))
    gradients = torch.autograd.grad(out.sum() / scale, list(network.parameters()))
    assert all(tensor.isfinite().all() for tensor in (out, *gradients))


@pytest.mark.parametrize(
    ("options", "expected_plan_count"),
    [
        ({"attention": False, "layers": 3}, 0),
        ({}, 1),
        ({"layers": 3}, 2),
        ({"layers": 4, "support": "edges"}, 0),
    ],
)
def test_materialized_product_count(monkeypatch, options, expected_plan_count):
    plans, make_plan = [], SparseProductPlan.from_factor
    monkeypatch.setattr(
        SparseProductPlan, "from_factor", lambda factor: plans.append(factor) or make_plan(factor)
    )
    build_egnn(5, 3, **options)(torch.randn(9, 5), make_random_edges(9, 12))
    assert len(plans) == expected_plan_count


def test_attention_dropout_applies_to_left_factor():
    edge_index, layer = make_random_edges(8, 12), EGNNCLayer(8, 8, attention_dropout=0.5)
    layer.weight.data = torch.eye(8)
    edges = layer.prepare(edge_index, 8)
    samples = torch.stack([layer(torch.eye(8), edges) for _ in range(1500)]).detach()
    expected = normalize_doubly_stochastic(build_raw_channels(edge_index, torch.ones(12, 1), 8))[0].float()
    torch.testing.assert_close(samples.mean(0), expected, rtol=0, atol=0.08)
    # The right factor has no dropout, so each row sum equals that of T after dropout.
    torch.manual_seed(1)
    row_sums = layer(torch.eye(8), edges).sum(1)
    torch.manual_seed(1)
    dropped_weights = ops.dropout(edges.weights, 0.5)[:, 0]
    torch.testing.assert_close(
        row_sums, torch.zeros(8).index_add(0, edges.pattern.graph.receivers, dropped_weights)
    )


def test_layers_accept_pyg_batch():
    class AdaptiveBlock(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = EGNNALayer(8, 4, 2), EGNNALayer(8, 3, 2)

        def forward(self, x, edge_index, edge_attr):
            x, alpha = self.first.attend(x, edge_index, edge_attr)
            return self.second(x, alpha)

    signature = "x, edge_index, edge_attr -> x"
    steps = [
        (EGNNCLayer(5, 4, 2), signature),
        (AdaptiveBlock(), signature),
        (global_max_pool, "x, batch -> x"),
    ]
    model = Sequential("x, edge_index, edge_attr, batch", steps)
    graphs = []
    for nodes, edges in ((6, 9), (1, 0), (11, 20)):
        edge_index = make_random_edges(nodes, edges)
        graphs.append(
            Data(x=torch.randn(nodes, 5), edge_index=edge_index, edge_attr=make_edge_features(edge_index))
        )
    batched, *individual = (
        model(batch.x, batch.edge_index, batch.edge_attr, batch.batch)
        for batch in map(Batch.from_data_list, [graphs, *([graph] for graph in graphs)])
    )
    torch.testing.assert_close(batched, torch.cat(individual))


@pytest.mark.parametrize("layer_class", [EGNNALayer, EGNNCLayer])
@pytest.mark.parametrize("invalid_value", [-0.5, torch.nan, torch.inf])
def test_invalid_edge_feature_values_raise_error(layer_class, invalid_value):
    edge_attr = torch.tensor([[1.0, 2], [3, invalid_value]])
    with pytest.raises(
        InputError, match=rf"finite and non-negative, but edge_attr\[1, 1\] is {invalid_value}"
    ):
        layer_class(3, 2, 2)(torch.ones(2, 3), torch.tensor([[0, 1], [1, 0]]), edge_attr)


@pytest.mark.parametrize("edge_attr", [None, torch.ones(2, 3), torch.ones(1, 2)])
def test_invalid_edge_feature_shape_raises_error(edge_attr):
    with pytest.raises(InputError, match="edge_attr must have shape"):
        EGNNCLayer(3, 2, 2)(torch.ones(2, 3), torch.tensor([[0, 1], [1, 0]]), edge_attr)


def test_large_hub_raises_error_only_for_exact_attention():
    star = torch.stack([torch.arange(1, 50_001), torch.zeros(50_000, dtype=torch.long)])
    x = torch.randn(50_001, 2)
    with pytest.raises(InputError, match=r"about [\d,.]+ GB.*model\.support=edges"):
        build_egnn(2, 2, directed=True, hidden=2)(x, star)
    for options in ({"support": "edges"}, {"attention": False}):
        assert build_egnn(2, 2, directed=True, hidden=2, **options)(x, star).isfinite().all()


def test_float64_is_exact_beyond_float32_range():
    edge_index, x = make_random_edges(30, 45), torch.randn(30, 5, dtype=torch.float64)
    network = EGNNA(5, 3, directed=True, hidden=4).double()
    with torch.no_grad():
        network.layers[0].att *= 120 / (x @ network.layers[0].weight @ network.layers[0].att.T).abs().max()
        network.layers[1].att *= 50
    expected, _ = compute_dense_egnn(
        network.layers, x, build_raw_channels(edge_index, torch.ones(45, 1), 30, directed=True)
    )
    torch.testing.assert_close(network(x, edge_index), expected)


@pytest.mark.parametrize("layer_class", [EGNNALayer, EGNNCLayer])
def test_prepared_edges_train_after_inference_mode(layer_class):
    layer, x = layer_class(5, 3), torch.randn(9, 5)
    edges = layer.prepare(make_random_edges(9, 12), 9)
    with torch.inference_mode():
        layer(x, edges)
    layer(x, edges).sum().backward()
    assert layer.weight.grad.any()
