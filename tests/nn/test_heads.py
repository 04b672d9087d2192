import pytest
import torch
from torch.nn.functional import elu
from torch_geometric.data import Data

from gnn_runner.errors import InputError
from gnn_runner.nn import EGNNC, MLP, GraphHead, TableHead, get_head, get_head_class
from gnn_runner.nn.builder import build_model


@pytest.mark.parametrize(
    ("pooling", "reduce"), [("max", torch.amax), ("mean", torch.mean), ("sum", torch.sum)]
)
def test_graph_head_applies_pooling_bias_and_output_transform(pooling, reduce):
    model = GraphHead(MLP(4, 6), 6, 2, pooling, shift=[10.0, 20.0], scale=[2.0, 3.0])
    model.read_out.bias.data = torch.tensor([0.5, -1.5])
    x, no_edges, batch = (
        torch.randn(6, 4),
        torch.empty(2, 0, dtype=torch.long),
        torch.tensor([0, 0, 0, 1, 2, 2]),
    )
    nodes = elu(model.network(x, no_edges))
    pooled = torch.stack([reduce(nodes[batch == graph], 0) for graph in range(3)])
    expected = (pooled @ model.read_out.weight + torch.tensor([0.5, -1.5])) * torch.tensor(
        [2, 3]
    ) + torch.tensor([10, 20])
    torch.testing.assert_close(model(x, no_edges, batch=batch), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "reference"])
def test_graph_without_channel_entries_pools_to_zero(dtype):
    model = GraphHead(EGNNC(3, 4, 5, pooled=True, self_loops="used"), 20, 1, shift=[7.0]).to(dtype)
    x, no_edges = torch.randn(2, 3, dtype=dtype), torch.empty(2, 0, dtype=torch.long)
    assert model(x, no_edges, edge_attr=torch.empty(0, 5), batch=torch.arange(2)).tolist() == [[7], [7]]


def make_table_graph():
    return Data(
        x=torch.randn(5, 4),
        edge_index=torch.tensor([[0, 1], [1, 2]]),
        ends=torch.tensor([[4, 0, 1], [1, 4, 1]]),
        row_attr=torch.randn(3, 2),
    )


def test_table_head_matches_dense_formula():
    graph = make_table_graph()
    model = TableHead(MLP(4, 6), 6, 1, in_channels=4, row_dim=2, ends=2, hidden=7, shift=[3.0], scale=[2.0])
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    outputs = model.network(graph.x, graph.edge_index)
    sources, targets = torch.cat([elu(outputs), graph.x], 1)[graph.ends]
    weight = torch.cat([*model.end_weight.split(7, 1), model.row_weight])
    hidden = (torch.cat([sources, targets, graph.row_attr], 1) @ weight + model.hidden_bias).relu()
    expected = (hidden @ model.read_out.weight + model.read_out.bias) * 2 + 3
    indices = torch.arange(3)
    actual = model(graph.x, graph.edge_index, rows=model.prepare_targets(graph, indices))
    decoded = model.decode_outputs(lambda nodes: outputs[nodes], graph, indices, torch.device("cpu"))
    torch.testing.assert_close((actual, decoded), (expected, expected), atol=1e-4, rtol=1e-4)
    assert model.find_required_nodes(graph, indices).tolist() == [0, 1, 4]


@pytest.mark.parametrize(
    ("level", "options", "expected_shapes"),
    [
        ("node", None, {"layers.0.weight": (4, 3)}),
        ("graph", None, {"network.layers.0.weight": (4, 64), "read_out.weight": (64, 3)}),
        ("row", {"width": 5}, {"end_weight": (9, 10), "row_weight": (2, 5), "read_out.weight": (5, 3)}),
    ],
)
def test_stored_fields_build_model_for_level(level, options, expected_shapes):
    head_class = get_head_class(level)
    arguments = {"in_channels": 4, "out_channels": head_class.get_encoder_width(options, 3), "layers": 1}
    model = build_model("mlp", arguments, **head_class.build_fields(options, 3, {}, make_table_graph()))
    assert type(get_head(model, level)) is head_class
    assert {key: tuple(model.state_dict()[key].shape) for key in expected_shapes} == expected_shapes


@pytest.mark.parametrize(
    ("level", "options", "message"),
    [
        ("node", {"width": 8}, "readout is for tables"),
        ("row", {"pooling": "max"}, "readout.pooling"),
    ],
)
def test_inapplicable_readout_option_raises_error(level, options, message):
    with pytest.raises(InputError, match=message):
        get_head_class(level).validate_options(options)


def test_head_must_match_label_level():
    with pytest.raises(InputError, match="requires a model with a GraphHead"):
        get_head(MLP(4, 3), "graph")
