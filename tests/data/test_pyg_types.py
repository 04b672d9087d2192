import pytest
import torch
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected

import gnn_runner
from gnn_runner.data.links import LinkOptions, convert_to_links
from gnn_runner.data.pyg_source import convert_pyg_data, load_legacy_pyg, load_pyg
from gnn_runner.errors import InputError

USES, BUYS = ("account", "uses", "device"), ("account", "buys", "shop")
ACCOUNT_COUNT, DEVICE_COUNT, SHOP_COUNT = 30, 4, 3


def make_hetero_graph():
    """Return a graph whose labelled type is not the first, and whose devices occur only in edges."""
    data, accounts = HeteroData(), torch.arange(ACCOUNT_COUNT)
    data["shop"].x = torch.rand(SHOP_COUNT, 1)
    data["account"].x, data["account"].y = torch.randn(ACCOUNT_COUNT, 2), accounts % 2
    for key, count, width in ((USES, DEVICE_COUNT, 1), (BUYS, SHOP_COUNT, 2)):
        data[key].edge_index = torch.stack([accounts, accounts % count])
        data[key].edge_attr = torch.rand(ACCOUNT_COUNT, width)
    return data


def make_typed_graph():
    """Return a ring with the relations 3 and 7."""
    nodes = torch.arange(40)
    edge_index = torch.stack([nodes, nodes.roll(1)])
    return Data(torch.randn(40, 2), edge_index, y=nodes % 3, edge_type=3 + 4 * (nodes % 2))


def test_types_have_their_own_columns():
    data = make_hetero_graph()
    dataset = convert_pyg_data(data)
    (graph,) = dataset.graphs
    assert (dataset.node_types, dataset.relations) == (("account", "shop", "device"), ("uses", "buys"))
    assert dataset.directed and dataset.labelled_type == "account" and "device" not in data.node_types
    expected_x = torch.zeros(37, 7)
    expected_x[:30, 0], expected_x[30:33, 3], expected_x[33:, 5] = 1, 1, 1
    expected_x[:30, 1:3], expected_x[30:33, 4:5] = data["account"].x, data["shop"].x
    expected_x[33:, 6] = torch.tensor([8, 8, 7, 7]).log1p()
    torch.testing.assert_close(graph.x, expected_x)
    assert graph.node_type.tolist() == [0] * 30 + [1] * 3 + [2] * 4
    assert torch.equal(graph.edge_index[1], torch.cat([33 + torch.arange(30) % 4, 30 + torch.arange(30) % 3]))
    assert torch.equal(graph.edge_attr[:, :3], torch.block_diag(data[USES].edge_attr, data[BUYS].edge_attr))
    assert torch.equal(graph.edge_attr[:, 3:], torch.eye(2)[graph.edge_type])
    assert graph.y[30:].isnan().all() and torch.equal(dataset.get_set_indices() >= 0, graph.node_type == 0)


@pytest.mark.parametrize(
    ("labels", "task"), [([-1, 1], "binary"), ([0, 2], "multiclass"), ([0.5, 2], "regression")]
)
def test_masks_and_labels_cover_only_the_labelled_type(labels, task):
    data, set_indices = make_hetero_graph(), torch.arange(ACCOUNT_COUNT) % 3
    data["account"].y = torch.tensor(labels)[data["account"].y]
    for index, split in enumerate(("train", "val", "test")):
        data["account"][f"{split}_mask"] = set_indices == index
    dataset = convert_pyg_data(data)
    assert dataset.task == task and dataset.get_set_indices().tolist() == [*set_indices.tolist(), *[-1] * 7]
    folds = convert_pyg_data(data, split="kfold", folds=2) if task == "regression" else dataset
    assert (folds.get_set_indices()[ACCOUNT_COUNT:] == -1).all()


def test_whole_graphs_with_node_labels_are_split():
    dataset = convert_pyg_data([make_hetero_graph() for _ in range(5)])
    assert [sizes["nodes"] for sizes in dataset.get_split_sizes().values()] == [90, 30, 30]


def test_reverse_relations_share_feature_columns():
    data = make_hetero_graph()
    data["device"].num_nodes = DEVICE_COUNT + 1
    dataset = convert_pyg_data(ToUndirected()(data))
    (graph,) = dataset.graphs
    assert dataset.relations == ("uses", "buys", "rev_uses", "rev_buys") and not dataset.directed
    assert graph.edge_attr.shape == (120, 3 + 4) and graph.num_nodes == 38
    assert torch.equal(graph.edge_attr[:60, :3], graph.edge_attr[60:, :3])


@pytest.mark.parametrize(
    ("key", "name", "value", "message"),
    [
        ("account", "y", None, "no y on any of its node types: shop, account, device"),
        ("shop", "y", torch.zeros(3), "y on several node types: shop, account"),
        ("account", "y", torch.zeros(5), "different node counts: x 30, y 5"),
        ("device", "num_nodes", 3, "device of dataset has 3 nodes, but an edge_index has 3"),
        (USES, "edge_index", None, "has no edge_index"),
        (USES, "edge_attr", torch.zeros(2), "has 30 edges, but features for 2"),
    ],
)
def test_invalid_hetero_graph_is_rejected(key, name, value, message):
    data = make_hetero_graph()
    data[key][name] = value
    with pytest.raises(InputError, match=message):
        convert_pyg_data(data)


def test_plain_graph_keeps_types():
    data = make_typed_graph()
    data.node_type = (torch.arange(40) % 5 == 0).long()
    dataset = convert_pyg_data(data)
    (graph,) = dataset.graphs
    assert (dataset.node_types, dataset.relations, dataset.labelled_type) == (("0", "1"), ("3", "7"), None)
    assert torch.equal(graph.edge_type, data.edge_type // 7)
    block = torch.cat([torch.ones(40, 1), data.x], 1)
    assert torch.equal(graph.x, torch.cat([block * (data.node_type == t)[:, None] for t in (0, 1)], 1))
    with pytest.raises(InputError, match="needs a single node type"):
        convert_to_links(dataset, LinkOptions())


def test_to_homogeneous_keeps_type_names():
    data = make_hetero_graph()
    data["device"].x = torch.ones(DEVICE_COUNT, 1)
    dataset = convert_pyg_data(data.to_homogeneous(edge_attrs=[]))
    assert (dataset.node_types, dataset.relations) == (("shop", "account", "device"), ("uses", "buys"))


def test_loader_of_released_runs_ignores_types(monkeypatch):
    monkeypatch.setattr("torch_geometric.datasets.KarateClub", lambda: [make_typed_graph()])
    (graph,) = load_legacy_pyg("KarateClub").graphs
    assert "edge_type" not in graph and graph.edge_attr is None and load_pyg("KarateClub").relations


def test_link_prediction_keeps_relations_of_message_edges():
    dataset = convert_to_links(convert_pyg_data(make_typed_graph()), LinkOptions())
    assert dataset.graphs[0].num_edges < dataset.full_graph.num_edges == 40
    for graph in (dataset.graphs[0], dataset.full_graph):
        assert torch.equal(graph.edge_type, graph.edge_index[0] % 2)


class TypeCheckingModel(nn.Linear):
    """Compare the type indices that it gets with the indicator columns of `make_hetero_graph`."""

    def __init__(self, in_channels, out_channels, node_types, relations):
        super().__init__(in_channels, out_channels)
        assert relations == ["uses", "buys"]
        widths = [3 if name == "account" else 2 for name in node_types]
        self.indicator_columns = [sum(widths[:index]) for index in range(3)]

    def forward(self, x, edge_index, edge_attr, node_type, edge_type):
        assert torch.equal(x[:, self.indicator_columns].argmax(1), node_type)
        assert torch.equal(edge_attr[:, 3:].argmax(1), edge_type)
        return super().forward(x)


@pytest.mark.parametrize("level", ["node", "graph"])
def test_custom_model_gets_types(tmp_path, level):
    dataset = make_hetero_graph()
    if level == "graph":
        dataset = [make_hetero_graph() for _ in range(12)]
        for index, graph in enumerate(dataset):
            del graph["account"].y
            graph.y = torch.tensor([index % 2])
    overrides = ["trainer.max_epochs=1", f"out={tmp_path}"]
    (result,) = gnn_runner.run_experiment(overrides, dataset=dataset, model=TypeCheckingModel)
    assert "pr_auc" in result.test


def test_prediction_lists_only_the_labelled_type(tmp_path):
    overrides = ["model=rgat", "trainer.max_epochs=1", f"out={tmp_path}"]
    (result,) = gnn_runner.run_experiment(overrides, dataset=make_hetero_graph())
    columns = gnn_runner.predict(result.directory).columns
    assert list(columns["id"]) == list(range(ACCOUNT_COUNT))
    assert list(columns["label"]) == ["0", "1"] * (ACCOUNT_COUNT // 2)
