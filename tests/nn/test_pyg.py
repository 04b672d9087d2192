import pytest
import torch
from torch import nn

from gnn_runner.errors import InputError
from gnn_runner.nn import PyGNetwork
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.sampling import NO_SAMPLING, SamplingParameters
from tests.graphs import make_simple_edges

NO_ARGUMENTS = """
    AGNNConv ARMAConv AntiSymmetricConv CGConv ClusterGCNConv EGConv EdgeConv FAConv FeaStConv FiLMConv
    GATConv GCNConv GENConv GINConv GINEConv GeneralConv GraphConv LEConv LGConv MFConv MixHopConv NNConv
    ResGatedGraphConv SAGEConv SGConv SimpleConv SuperGATConv TAGConv TransformerConv WLConvContinuous
"""
CONVOLUTIONS = {name: {} for name in NO_ARGUMENTS.split()} | {
    "APPNP": {"K": 3, "alpha": 0.1},
    "ChebConv": {"K": 2},
    "GATv2Conv": {"heads": 3},
    "GCN2Conv": {"alpha": 0.1},
    "GMMConv": {"kernel_size": 2},
    "GPSConv": {"conv": None},
    "GatedGraphConv": {"num_layers": 2},
    "PDNConv": {"hidden_channels": 4},
    "PNAConv": {"aggregators": ["mean", "max"], "scalers": ["identity"], "deg": [0, 5, 5]},
    "SAGEConv": {"aggr": "max"},
    "SSGConv": {"alpha": 0.1},
}


def make_inputs():
    edge_index = make_simple_edges(12, 20)
    return torch.randn(12, 5), edge_index, torch.rand(edge_index.shape[1], 2)


@pytest.mark.parametrize("conv", CONVOLUTIONS)
def test_convolution_has_finite_gradients(conv):
    network = PyGNetwork(5, 3, 2, conv=conv, args=CONVOLUTIONS[conv], hidden=8, dropout=0.1)
    logits = network(*make_inputs())
    logits.square().sum().backward()
    assert logits.shape == (12, 3)
    first_layer = network.encoder or network.convs[0]
    assert 0 < sum(p.grad.abs().sum() for p in first_layer.parameters() if p.grad is not None) < torch.inf


@pytest.mark.parametrize(("edge_features", "expected_effect"), [("auto", True), (True, True), (False, False)])
def test_edge_features_option_controls_edge_attr(edge_features, expected_effect):
    network = PyGNetwork(5, 3, 2, conv="GATConv", edge_features=edge_features)
    x, edge_index, edge_attr = make_inputs()
    assert (
        torch.equal(network(x, edge_index, edge_attr), network(x, edge_index, 1 - edge_attr))
        != expected_effect
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conv": "gatv2conv"}, "Did you mean GATv2Conv"),
        ({"conv": "ChebConv"}, r"needs model\.args\.K"),
        ({"args": {"head": 2}}, "Did you mean heads"),
        ({"conv": "GCNConv", "args": {"cached": True}}, "model.args.cached is not an option"),
        ({"conv": "GCNConv", "edge_features": True}, "GCNConv does not read them"),
        ({"conv": "PointNetConv"}, "does not run on node features"),
        ({"conv": "RGCNConv"}, "requires relations, but the dataset has none"),
        ({"conv": "os.system"}, "PyG has no convolution"),
        ({"conv": "GCN2Conv", "input_projection": False}, "requires inputs of width model.hidden"),
        ({"args": {"heads": 2}, "output_projection": False}, "must return 3 columns, but it returns 6"),
    ],
)
def test_invalid_options_raise_error(options, message):
    with pytest.raises(InputError, match=message):
        PyGNetwork(5, 3, 2, **options)


class DenseConv(nn.Module):
    """Compute `propagate(A, x W)` with a dense adjacency matrix."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        adjacency = torch.zeros(len(x), len(x))
        adjacency.index_put_((edge_index[1], edge_index[0]), torch.tensor(1.0), accumulate=True)
        return self.propagate(adjacency, self.linear(x))


class OutDegreeConv(DenseConv):
    def propagate(self, adjacency, x):
        return adjacency @ (x / (1 + adjacency.sum(0))[:, None])


class GatedGlobalConv(DenseConv):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.gate = nn.Parameter(torch.zeros(1))

    def propagate(self, adjacency, x):
        return adjacency @ x + self.gate * x.mean(0)


class HubConv(DenseConv):
    """Read the entire graph, but only for receivers of a higher degree than the synthetic graph has."""

    def propagate(self, adjacency, x):
        return adjacency @ x + (adjacency.sum(1, keepdim=True) > 8) * x.mean(0)


def make_directed_inputs(node_count=150, edge_count=300):
    """Return a multigraph with self-loops."""
    edge_index = torch.cat([torch.randint(node_count, (2, edge_count)), torch.arange(20).expand(2, -1)], 1)
    return torch.randn(node_count, 5), edge_index, torch.rand(edge_index.shape[1], 2)


@pytest.mark.parametrize(
    "options",
    [
        {"conv": "GATv2Conv", "residual": True, "norm": "batch", "jumping_knowledge": "cat"},
        {"conv": "GCNConv", "output_projection": False},
        {"conv": "GCN2Conv", "args": {"alpha": 0.2, "theta": 0.5}},
        {"conv": "ChebConv", "args": {"K": 3}},
        {"conv": "APPNP", "args": {"K": 4, "alpha": 0.1}, "layers": 1},
        {"conv": OutDegreeConv, "input_projection": True, "residual": "initial"},
    ],
)
def test_subgraph_outputs_match_full_graph(options):
    network = PyGNetwork(5, 3, 2, hidden=8, **options).eval()
    (x, edge_index, edge_attr), targets = make_directed_inputs(), torch.tensor([40, 3, 17])
    graph = network.prepare_graph(edge_index, len(x), edge_attr)
    subgraph = graph.extract_subgraph(targets, [NO_SAMPLING] * network.step_count)
    assert network.get_sampling_error() is None and len(subgraph.nodes) < len(x)
    expected = network(x, edge_index, edge_attr)[targets]
    torch.testing.assert_close(network(x[subgraph.nodes], subgraph.blocks), expected)


@pytest.mark.parametrize("conv", ["RGCNConv", pytest.param("RGATConv", marks=pytest.mark.slow)])
def test_relational_convolution_gets_edge_type(conv):
    network = PyGNetwork(5, 3, 2, relations=["a", "b"], conv=conv, hidden=8, layers=1).eval()
    (x, edge_index, _), targets = make_directed_inputs(), torch.tensor([40, 3, 17])
    edge_type = torch.randint(2, edge_index.shape[1:])
    expected = network.read_out(nn.functional.elu(network.convs[0](x, edge_index, edge_type)))
    torch.testing.assert_close(network(x, edge_index, edge_type), expected)
    subgraph = network.prepare_graph(edge_index, len(x), edge_type).extract_subgraph(targets, [NO_SAMPLING])
    torch.testing.assert_close(network(x[subgraph.nodes], subgraph.blocks), expected[targets])


def test_fanout_limits_sampled_edges():
    x, edge_index, _ = make_directed_inputs(edge_count=3000)
    graph = PyGNetwork(5, 3, conv="SAGEConv").prepare_graph(edge_index, len(x))
    subgraph = graph.extract_subgraph(torch.arange(4), [SamplingParameters(3), SamplingParameters(2)])
    first, last = (block.edge_index[1].bincount().unique().tolist() for block in subgraph.blocks)
    assert (first, last) == ([2], [3])


def test_zero_initialized_global_dependency_disables_sampling():
    network = PyGNetwork(5, 3, conv=GatedGlobalConv, hidden=8)
    state = torch.get_rng_state()
    assert "differ from those on the full graph" in network.get_sampling_error()
    assert network.get_stages() == []
    assert torch.equal(torch.get_rng_state(), state) and network.convs[0].training


@pytest.mark.parametrize("max_verified_edges", [20_000, 100])
def test_subgraphs_are_verified_on_dataset_graph(monkeypatch, max_verified_edges):
    monkeypatch.setattr("gnn_runner.nn.pyg.receptive_field.MAX_VERIFIED_EDGES", max_verified_edges)
    network = PyGNetwork(5, 3, conv=HubConv, hidden=8, layers=1)
    (x, edge_index, _), targets = make_directed_inputs(300, 3000), torch.tensor([7, 2])
    assert network.get_sampling_error() is None
    graph = network.prepare_graph(edge_index, len(x))
    subgraph = graph.extract_subgraph(targets, [NO_SAMPLING])
    torch.testing.assert_close(network(x[subgraph.nodes], subgraph.blocks), network(x, edge_index)[targets])
    with pytest.raises(InputError, match="trainer=sampled does not apply"):
        graph.extract_subgraph(targets, [SamplingParameters(5)])


def test_gcn2conv_matches_dense_formula_with_sparse_features():
    network = PyGNetwork(5, 3, conv="GCN2Conv", args={"alpha": 0.1, "theta": 0.5}, layers=3, hidden=4)
    x, edge_index, _ = make_inputs()
    x, adjacency = x.relu(), torch.eye(12)
    adjacency[edge_index[1], edge_index[0]] = 1
    scale = adjacency.sum(1).rsqrt()
    hidden = initial = nn.functional.elu(network.encoder(x))
    for number, conv in enumerate(network.convs, 1):
        beta = torch.tensor(0.5 / number).log1p()
        mixed = 0.9 * (scale[:, None] * adjacency * scale) @ hidden + 0.1 * initial
        hidden = nn.functional.elu((1 - beta) * mixed + beta * mixed @ conv.weight1)
    assert network.accepts_sparse_inputs
    torch.testing.assert_close(network(CsrGraph.from_matrix(x), edge_index), network.read_out(hidden))


def test_auxiliary_losses_of_convolutions_are_summed_in_training():
    class IndexConv(nn.Linear):
        def __init__(self, in_channels, out_channels, layer_index):
            super().__init__(in_channels, out_channels)
            self.layer_index = layer_index

        def forward(self, x, edge_index):
            return super().forward(x), torch.tensor(10.0**self.layer_index)

    network, (x, edge_index, _) = PyGNetwork(5, 3, conv=IndexConv, layers=3), make_inputs()
    outputs, loss = network(x, edge_index)
    assert loss == 111
    assert torch.equal(network.eval()(x, edge_index), outputs)


class WrapperConv(DenseConv):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_projection": "automatic"}, "must be auto, false, true or linear"),
        ({"conv": WrapperConv}, "cannot be constructed: TypeError.*parameters named in_channels"),
        ({"conv": DenseConv, "args": {"aggr": "max"}}, "model.args.aggr is not an option"),
        ({"conv": "PDNConv", "args": {"hidden_channels": 4}}, "requires edge features"),
    ],
)
def test_construction_error_reports_cause(options, message):
    with pytest.raises(InputError, match=message):
        PyGNetwork(5, 3, **options)


def test_convolution_may_require_batch():
    class VirtualNodeConv(DenseConv):
        def forward(self, x, edge_index, batch):
            return self.linear(x + torch.zeros_like(x).index_add(0, batch, x)[batch])

    network, (x, edge_index, _) = PyGNetwork(5, 3, conv=VirtualNodeConv), make_inputs()
    outputs = network(x, edge_index, batch=torch.arange(12) // 6)
    torch.testing.assert_close(outputs[:6], network(x[:6], edge_index[:, :0]))
