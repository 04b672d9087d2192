"""The layers' PyG calling conventions, compared with PyG's layers that have the same weights."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer, GraphMaskExplainer
from torch_geometric.explain.algorithm.utils import set_masks

from gnn_runner.errors import InputError
from gnn_runner.nn import (
    EGNNA,
    GAT,
    GCNII,
    RGAT,
    ChebyshevLayer,
    EGNNALayer,
    EGNNCLayer,
    GATLayer,
    GATv2Layer,
    GCNIILayer,
    GCNLayer,
    GINLayer,
    RGATLayer,
    SageLayer,
)
from gnn_runner.nn.conv.propagation import APPNPLayer, GRANDLayer
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.sampling import SamplingParameters, sample_neighbors
from tests.graphs import make_simple_edges

NODE_COUNT, WIDTH, HEADS = 9, 3, 2
# Undirected, because ChebConv normalizes by out-degree. The last node is isolated.
EDGES = make_simple_edges(NODE_COUNT - 1, 12)
EDGES = torch.cat([EDGES, EDGES.flip(0)], dim=1).unique(dim=1).flip(1)
EDGE_COUNT = EDGES.shape[1]
BIPARTITE_EDGES = torch.tensor([[5, 0, 3, 1, 4, 2, 5], [0, 2, 1, 0, 2, 0, 1]])


def randomize_parameters(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.5)
    return module


@torch.no_grad()
def copy_parameters(conv, values):
    for name, value in values.items():
        parameter = conv.get_parameter(name)
        parameter.copy_(value.T if name.endswith("weight") else value.view_as(parameter))
    return conv


def split_rows(weight, in_channels):
    return (weight, weight) if isinstance(in_channels, int) else weight.split(in_channels)


def create_gat_pair(in_channels=4, **options):
    layer = randomize_parameters(GATLayer(in_channels, WIDTH, HEADS, **options))
    nn.init.zeros_(layer.att_bias)
    names = ["lin.weight"] * 2 if isinstance(in_channels, int) else ["lin_src.weight", "lin_dst.weight"]
    values = dict(zip(names, split_rows(layer.weight, in_channels), strict=True))
    values |= {"att_dst": layer.att[0], "att_src": layer.att[1], "bias": layer.bias}
    if layer.edge_dim:
        values |= {"lin_edge.weight": layer.edge_projection, "att_edge": layer.att_edge}
    return layer, copy_parameters(pyg.GATConv(in_channels, WIDTH, HEADS, **options), values)


def create_gatv2_pair(in_channels=4, **options):
    layer = randomize_parameters(GATv2Layer(in_channels, WIDTH, HEADS, **options))
    (source, destination), biases = split_rows(layer.weight, in_channels), layer.projection_bias.chunk(2)
    values = {"lin_r.weight": destination.chunk(2, 1)[0], "lin_l.weight": source.chunk(2, 1)[1]}
    values |= {"lin_r.bias": biases[0], "lin_l.bias": biases[1], "att": layer.att, "bias": layer.bias}
    if layer.edge_dim:
        values["lin_edge.weight"] = layer.edge_projection.flatten(1)
    return layer, copy_parameters(pyg.GATv2Conv(in_channels, WIDTH, HEADS, **options), values)


def create_sage_pair(in_channels=4):
    layer = randomize_parameters(SageLayer(in_channels, WIDTH))
    source, destination = split_rows(layer.weight, in_channels)
    values = {
        "lin_r.weight": destination[:, :WIDTH],
        "lin_l.weight": source[:, WIDTH:],
        "lin_l.bias": layer.bias,
    }
    return layer, copy_parameters(pyg.SAGEConv(in_channels, WIDTH), values)


def create_pool_pair():
    layer = randomize_parameters(SageLayer(4, WIDTH, "pool", pool_channels=4))
    values = {"lin_r.weight": layer.weight[:, :WIDTH], "lin.weight": layer.weight[:, WIDTH:]}
    values |= {"lin.bias": layer.pool_bias, "lin_l.weight": layer.pooled_weight, "lin_l.bias": layer.bias}
    return layer, copy_parameters(pyg.SAGEConv(4, WIDTH, aggr="max", project=True), values)


def create_gin_pair():
    layer = randomize_parameters(GINLayer(4, WIDTH, train_eps=True))
    conv = pyg.GINConv(nn.Sequential(nn.Linear(4, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)), train_eps=True)
    values = {"eps": layer.eps}
    for index, linear in ((0, layer.mlp), (2, layer.mlp.output_layer)):
        values |= {f"nn.{index}.weight": linear.weight, f"nn.{index}.bias": linear.bias}
    return layer, copy_parameters(conv, values)


def create_gcn_pair(**options):
    layer = randomize_parameters(GCNLayer(4, WIDTH, **options))
    conv = pyg.GCNConv(4, WIDTH, **options)
    return layer, copy_parameters(conv, {"lin.weight": layer.weight, "bias": layer.bias})


def create_chebyshev_pair():
    layer = randomize_parameters(ChebyshevLayer(4, WIDTH, order=2))
    values = {f"lins.{index}.weight": weight for index, weight in enumerate(layer.weight.chunk(3, dim=1))}
    return layer, copy_parameters(pyg.ChebConv(4, WIDTH, K=3), values | {"bias": layer.bias})


def create_appnp_pair():
    layer = APPNPLayer(4, 4, order=3, alpha=0.2)
    nn.init.eye_(layer.linear.weight)
    nn.init.zeros_(layer.linear.bias)
    return layer, pyg.APPNP(K=3, alpha=0.2)


def assert_same_results(pair, arguments, inputs, **options):
    """Compare the outputs of both layers, and their gradients with respect to `inputs`."""
    results = []
    for module in pair:
        out = module(*arguments, **options)
        results.append([out, *torch.autograd.grad(out.square().sum(), inputs)])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def create_input(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize(
    "create_pair",
    [
        create_gcn_pair,
        lambda: create_gcn_pair(add_self_loops=False),
        create_chebyshev_pair,
        create_appnp_pair,
    ],
)
def test_edge_weight_matches_pyg(create_pair):
    x, matrix = create_input(NODE_COUNT, 4), (torch.rand(NODE_COUNT, NODE_COUNT) + 0.1).requires_grad_()
    results = []
    for module in create_pair():
        out = module(x, EDGES, edge_weight=(matrix + matrix.T)[EDGES[0], EDGES[1]])
        results.append([out, *torch.autograd.grad(out.square().sum(), [x, matrix])])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_existing_self_loops_keep_their_weights():
    edge_index, x = torch.tensor([[0, 1, 1, 2], [1, 1, 2, 0]]), create_input(3, 4)
    edge_weight = torch.tensor([2.0, 5.0, 0.5, 1.0], requires_grad=True)
    assert_same_results(create_gcn_pair(), (x, edge_index, edge_weight), [x, edge_weight])


@pytest.mark.parametrize("create_pair", [create_gat_pair, create_gatv2_pair])
def test_edge_features_and_attention_weights_match_pyg(create_pair):
    pair, x, edge_attr = create_pair(edge_dim=2), create_input(NODE_COUNT, 4), create_input(EDGE_COUNT, 2)
    assert_same_results(pair, (x, EDGES, edge_attr), [x, edge_attr])
    actual, expected = (module(x, EDGES, edge_attr, return_attention_weights=True) for module in pair)
    assert_close(actual, expected)
    assert_close(
        pair[0](x, pair[0].prepare(EDGES, NODE_COUNT, edge_attr), return_attention_weights=True), expected
    )


def test_relational_attention_weights_are_in_input_order():
    layer, edge_type = RGATLayer(4, WIDTH, 2, HEADS), torch.arange(EDGE_COUNT) % 2
    _, (edge_index, alpha) = layer(
        torch.randn(NODE_COUNT, 4), EDGES, edge_type, return_attention_weights=True
    )
    assert_close(edge_index, EDGES)
    groups = EDGES[1] * 2 + edge_type
    assert_close(
        torch.zeros(2 * NODE_COUNT, HEADS).index_add(0, groups, alpha)[groups], torch.ones_like(alpha)
    )


def test_attention_weights_of_input_edges_precede_reversed_edges():
    model, x = RGAT(4, 2, directed=True, layers=1), torch.randn(NODE_COUNT, 4)
    _, (edge_index, _) = model.layers[0](x, model.prepare(EDGES, NODE_COUNT), return_attention_weights=True)
    assert_close(edge_index[:, :EDGE_COUNT], EDGES)


def test_subgraphs_and_samples_keep_edge_features():
    graph = CsrGraph.from_edge_index(EDGES, NODE_COUNT, edge_attr=EDGES.T.float()).to(torch.device("cpu"))
    receivers = torch.tensor([4, 1, 2])
    for part in (graph.select(receivers), sample_neighbors(graph, receivers, SamplingParameters(fanout=1))):
        assert part.num_edges > 0
        assert_close(part.edge_attr, torch.stack([part.senders, receivers[part.receivers]], dim=1).float())


@pytest.mark.parametrize(
    ("create_pair", "widths", "options"),
    [
        (create_gat_pair, (4, 4), {}),
        (create_gat_pair, (4, 2), {"in_channels": (4, 2), "add_self_loops": False}),
        (create_gatv2_pair, (4, 2), {"in_channels": (4, 2)}),
        (create_sage_pair, (4, 4), {}),
        (create_sage_pair, (4, 2), {"in_channels": (4, 2)}),
        (create_pool_pair, (4, 4), {}),
        (create_gin_pair, (4, 4), {}),
    ],
)
def test_bipartite_input_matches_pyg(create_pair, widths, options):
    pair, x = create_pair(**options), (create_input(6, widths[0]), create_input(4, widths[1]))
    assert_same_results(pair, (x, BIPARTITE_EDGES), x)
    assert_close(pair[0](x, pair[0].prepare(BIPARTITE_EDGES, (6, 4))), pair[0](x, BIPARTITE_EDGES))
    if pair[0].has_attention:
        assert_close(*(module(x, BIPARTITE_EDGES, return_attention_weights=True) for module in pair))


@pytest.mark.parametrize("create_pair", [create_gat_pair, create_sage_pair])
def test_destination_features_may_be_none(create_pair):
    x = create_input(6, 4)
    assert_same_results(create_pair(), ((x, None), BIPARTITE_EDGES), [x], size=(6, 4))


@pytest.mark.parametrize(
    "create_pair",
    [
        create_gat_pair,
        create_gatv2_pair,
        create_gcn_pair,
        create_sage_pair,
        create_pool_pair,
        create_gin_pair,
        create_appnp_pair,
    ],
)
def test_edge_mask_matches_pyg(create_pair):
    pair, x, mask = create_pair(), create_input(NODE_COUNT, 4), create_input(EDGE_COUNT)
    for module in pair:
        set_masks(module, mask, EDGES)
    assert_same_results(pair, (x, EDGES), [x, mask])


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: RGAT(4, 2, directed=True, layers=1),
        lambda: GCNII(4, 2, layers=2),
        lambda: ChebyshevLayer(4, 2),
    ],
)
def test_zero_edge_mask_removes_all_messages_between_nodes(create_model):
    model, x = create_model().eval(), create_input(NODE_COUNT, 4)
    edge_index = torch.cat([torch.tensor([[3], [3]]), EDGES], dim=1)
    for mask_value in (0.0, 1.0):
        set_masks(model, torch.full((EDGE_COUNT + 1,), mask_value), edge_index, apply_sigmoid=False)
        (grad,) = torch.autograd.grad(model(x, edge_index)[0].sum(), x)
        assert bool(grad[1:].any()) == bool(mask_value)


class TwoLayerModel(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def explain_node(model, algorithm, x, **mask_types):
    torch.manual_seed(0)
    model_config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    return Explainer(model, algorithm, "model", model_config, **mask_types)(x, EDGES, index=0)


@pytest.mark.parametrize(
    ("algorithm", "node_mask_type"), [(GNNExplainer(epochs=3), "attributes"), (AttentionExplainer(), None)]
)
def test_explanations_match_pyg(algorithm, node_mask_type):
    x, options = torch.randn(NODE_COUNT, 4), {"node_mask_type": node_mask_type, "edge_mask_type": "object"}
    actual, expected = (
        explain_node(TwoLayerModel(*layers), algorithm, x, **options)
        for layers in zip(create_gat_pair(), create_gatv2_pair(HEADS * WIDTH), strict=True)
    )
    assert actual.edge_mask.any()
    assert_close(actual.to_dict(), expected.to_dict(), atol=1e-4, rtol=1e-4)


def test_explainer_masks_a_network_and_restores_it():
    model, x = GAT(4, 2).eval(), torch.randn(NODE_COUNT, 4)
    expected, keys = model(x, EDGES), list(model.state_dict())
    assert explain_node(model, GNNExplainer(epochs=2), x, edge_mask_type="object").edge_mask.any()
    assert_close(model(x, EDGES), expected)
    model.reset_parameters()
    assert list(model.state_dict()) == keys


def test_unsupported_explanations_raise_errors():
    x, mixed_model = torch.randn(NODE_COUNT, 4), TwoLayerModel(EGNNCLayer(4, 4), GCNLayer(4, 2))
    assert explain_node(mixed_model, GNNExplainer(epochs=2), x, node_mask_type="object").node_mask.any()
    with pytest.raises(InputError, match="EGNNCLayer does not support edge masks"):
        explain_node(mixed_model, GNNExplainer(epochs=2), x, edge_mask_type="object")
    with pytest.raises(InputError, match="stores no per-edge messages"):
        explain_node(
            GAT(4, 2),
            GraphMaskExplainer(2, epochs=1, log=False),
            x,
            edge_mask_type="object",
            node_mask_type="object",
        )


def test_to_hetero_matches_pyg():
    x = {"author": torch.randn(6, 4), "paper": torch.randn(4, 4)}
    edges = {
        ("author", "writes", "paper"): BIPARTITE_EDGES,
        ("paper", "cites", "paper"): torch.tensor([[0, 1, 3], [1, 2, 0]]),
        ("paper", "names", "author"): BIPARTITE_EDGES.flip(0),
    }
    pair_factories = {
        "first": lambda: create_gat_pair((4, 4), add_self_loops=False),
        "second": lambda: create_sage_pair(HEADS * WIDTH),
    }
    models = [
        pyg.to_hetero(TwoLayerModel(*layers), (list(x), list(edges)))
        for layers in zip(*(create_pair() for create_pair in pair_factories.values()), strict=True)
    ]
    assert len({layer.weight.sum().item() for layer in models[0].first.values()}) == len(edges)
    for name, create_pair in pair_factories.items():
        for key in map("__".join, edges):
            getattr(models[0], name)[key], getattr(models[1], name)[key] = create_pair()
    assert_close(*(model(x, edges) for model in models))


MODULE_FACTORIES = {
    "gat": lambda: GATLayer(4, WIDTH, HEADS, skip=True, dropout=0.3, attention_dropout=0.3),
    "gatv2": lambda: GATv2Layer(4, WIDTH, HEADS, attention_dropout=0.3),
    "gcn": lambda: GCNLayer(4, WIDTH, dropout=0.3),
    "chebyshev": lambda: ChebyshevLayer(4, WIDTH),
    "sage": lambda: SageLayer(4, WIDTH, "pool"),
    "gin": lambda: GINLayer(4, WIDTH, train_eps=True, norm="layer"),
    "appnp": lambda: APPNPLayer(4, WIDTH, 2, 0.1),
    "grand": lambda: GRANDLayer(4, WIDTH, 2, node_dropout=0.3),
    "egnn_c": lambda: EGNNCLayer(4, WIDTH, directed=True, dropout=0.3),
    "egnn_a": lambda: EGNNALayer(4, WIDTH),
    "egnn_a_network": lambda: EGNNA(4, 2, hidden=2),
    "gcnii_network": lambda: GCNII(4, 2, layers=2, hidden=4),
    "rgat_network": lambda: RGAT(4, 2, directed=True, hidden=2),
}


@pytest.mark.parametrize("name", MODULE_FACTORIES)
def test_reset_parameters_repeats_the_initialization(name):
    torch.manual_seed(1)
    module = MODULE_FACTORIES[name]()
    duplicate = randomize_parameters(copy.deepcopy(module))
    torch.manual_seed(1)
    duplicate.reset_parameters()
    assert_close(duplicate.state_dict(), module.state_dict())


def test_reset_parameters_rejects_an_unknown_distribution():
    layer = GCNLayer(4, WIDTH)
    layer.temperature = nn.Parameter(torch.ones(1))
    with pytest.raises(NotImplementedError, match="initialize_parameter for temperature"):
        layer.reset_parameters()


def compute_seeded_results(module, x, graph):
    torch.manual_seed(2)
    out = module(x, graph).float()
    return [out, *torch.autograd.grad(out.square().sum(), [x, *module.parameters()])]


@pytest.mark.parametrize("name", MODULE_FACTORIES)
def test_autocast_approximates_float32(name):
    module, x = MODULE_FACTORIES[name](), create_input(NODE_COUNT, 4)
    expected = compute_seeded_results(module, x, EDGES)
    with torch.autocast("cpu", torch.bfloat16):
        actual = compute_seeded_results(module, x, EDGES)
    actual, expected = (torch.cat([tensor.flatten() for tensor in result]) for result in (actual, expected))
    assert (actual - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize(
    "name",
    [name if name == "gat" else pytest.param(name, marks=pytest.mark.slow) for name in MODULE_FACTORIES],
)
def test_compiled_layer_matches_eager_mode(name):
    torch.compiler.reset()
    module, x = MODULE_FACTORIES[name](), create_input(NODE_COUNT, 4)
    graph, compiled = (
        module.prepare(EDGES, NODE_COUNT),
        torch.compile(module, fullgraph=True, backend="aot_eager"),
    )
    expected = compute_seeded_results(module, x, graph)
    assert_close(compute_seeded_results(compiled, x, graph), expected, atol=1e-4, rtol=1e-4)
    if name == "gat":
        assert not torch.equal(compiled(x, graph), compiled(x, graph))


X = torch.ones(NODE_COUNT, 4)


@pytest.mark.parametrize(
    ("call_layer", "message"),
    [
        (lambda: GCNLayer(4, 2)((X, X), EDGES), "GCNLayer does not support bipartite input"),
        (lambda: EGNNCLayer(4, 2)((X, X), EDGES), "EGNNCLayer does not support bipartite input"),
        (lambda: GCNIILayer(4, 0.1, 0.5)((X, X), X, EDGES), "GCNIILayer does not support bipartite input"),
        (lambda: SageLayer(4, 2)((X, X[:, :2]), EDGES), r"in_channels=\(4, 2\)"),
        (lambda: SageLayer(4, 2)((X, X[:2]), EDGES), "there are 2 destination nodes"),
        (lambda: SageLayer(4, 2)((X, X), EDGES, size=(9, 3)), r"size is \(9, 3\)"),
        (lambda: SageLayer((-1, -1), 2), "lazy initialization"),
        (lambda: SageLayer(4, 2)(X, EDGES, return_attention_weights=True), "has no attention"),
        (lambda: SageLayer(4, 2).register_aggregate_forward_hook(print), "stores no per-edge messages"),
        (lambda: GCNLayer(4, 2)(X, EDGES, torch.ones(3)), "edge_weight must have shape"),
        (lambda: GCNLayer(4, 2)(X, EDGES, torch.full((EDGE_COUNT,), -2.0)), "non-negative sum"),
        (lambda: GATLayer(4, 2, edge_dim=2)(X, EDGES), r"requires edge_attr of shape \[edges, 2\]"),
        (lambda: GATLayer(4, 2, edge_dim=2)(X, EDGES, torch.ones(3, 2)), "edge_attr must have shape"),
        (lambda: GCNLayer(4, 2)(X, CsrGraph.from_edge_index(EDGES, 9), X), "not beside a prepared graph"),
        (lambda: pyg.to_hetero(GAT(4, 2), (["a"], [("a", "to", "a")])), "cannot be traced"),
    ],
)
def test_invalid_calls_raise_errors(call_layer, message):
    with pytest.raises(InputError, match=message):
        call_layer()
