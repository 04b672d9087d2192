import json

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub

from gnn_runner.data.links import LinkOptions, convert_to_links
from gnn_runner.data.pyg_source import convert_pyg_data, load_pyg
from gnn_runner.errors import InputError
from tests.commands import list_run_directories, read_results, read_weights
from tests.data.fake_pyg_datasets import GRAPH_IDS

FAKE = "dataset=pyg", "dataset.source=FakeDataset", "dataset.args.avg_num_nodes=30"
MODULE = "tests.data.fake_pyg_datasets"
NORMALIZE = "torch_geometric.transforms.NormalizeFeatures"


def test_graph_tensors_are_unchanged():
    (actual,), expected = load_pyg("KarateClub").graphs, KarateClub()[0]
    assert all(torch.equal(actual[key], expected[key]) for key in ("x", "edge_index", "y"))


@pytest.mark.parametrize(
    ("overrides", "metric", "training_graphs"),
    [
        (["dataset.args.edge_dim=3", "model=egnn_c", "runs=2"], "accuracy", 1),
        (
            ["dataset.args.num_graphs=5", "dataset.args.task=node", "dataset.args.num_channels=0"],
            "accuracy",
            3,
        ),
        (["dataset.args.num_graphs=50", "dataset.args.num_classes=2", "readout.pooling=sum"], "pr_auc", 30),
    ],
)
def test_node_and_graph_labels(gnn_run, tmp_path, overrides, metric, training_graphs):
    completed = gnn_run(*FAKE, *overrides, "trainer.max_epochs=2")
    assert completed.status == 0, completed
    result = read_results(tmp_path)[0]
    assert (result["metric"], result["splits"]["train"]["graphs"]) == (metric, training_graphs)
    assert "trust_code=true" in gnn_run("predict", "run=outputs").err
    assert gnn_run("predict", "run=outputs", "trust_code=true").status == 0


def test_predefined_masks_are_used(gnn_run, tmp_path):
    source = """
from torch_geometric.datasets import KarateClub
from torch_geometric.transforms import RandomNodeSplit

def clubs():
    return [RandomNodeSplit(num_splits=2, num_val=5, num_test=7)(KarateClub()[0])]
"""
    (tmp_path / "my_clubs.py").write_text(source)
    overrides = "dataset=pyg", "dataset.source=my_clubs.clubs", "trainer.max_epochs=1"
    gnn_run(*overrides, "dataset.split_seed=1")
    assert [split["nodes"] for split in read_results(tmp_path)[0]["splits"].values()] == [22, 5, 7]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("null", "needs a class"),
        ("KarateKlub", "Did you mean KarateClub"),
    ],
)
def test_unsupported_source_is_rejected(gnn_run, source, message):
    completed = gnn_run("dataset=pyg", f"dataset.source={source}")
    assert completed.status == 2 and message in completed.err


def test_missing_validation_mask_keeps_test_set(monkeypatch):
    graph = KarateClub()[0]
    graph.y, graph.train_mask, graph.test_mask = (
        graph.y % 2 * 2 - 1,
        torch.arange(34) < 24,
        torch.arange(34) >= 24,
    )
    monkeypatch.setattr("torch_geometric.datasets.KarateClub", lambda: [graph])
    dataset = load_pyg("KarateClub")
    (actual,) = dataset.graphs
    assert torch.equal(actual.test_mask, graph.test_mask) and torch.equal(
        actual.train_mask | actual.val_mask, graph.train_mask
    )
    assert (
        dataset.task == "binary" and torch.equal(actual.y[:, 0] == 1, graph.y == 1) and actual.val_mask.any()
    )


def get_ids(dataset, split):
    """Return the first feature of the nodes or graphs in `split`, which the fake classes use as an id."""
    ids = set()
    for graph in dataset.graphs:
        mask = graph[f"{split}_mask"]
        ids.update(graph.x[mask[graph.batch] if dataset.level == "graph" else mask, 0].tolist())
    return ids


@pytest.mark.parametrize("source", ["KarateClub", f"{MODULE}.TrainArgument"])
def test_split_seed_follows_run_seed(gnn_run, tmp_path, source):
    overrides = "dataset.split_seed=seed", "runs=3", "trainer.max_epochs=1", "executor.workers=1"
    result = gnn_run("dataset=pyg", f"dataset.source={source}", *overrides)
    assert result.status == 0, result
    assert len({run["digests"]["split"] for run in read_results(tmp_path)}) == 3
    assert len({run["fingerprints"]["data"] for run in read_results(tmp_path)}) == 1


def test_fingerprint_depends_on_features_and_predefined_split():
    datasets = [
        load_pyg(f"{MODULE}.GraphIndices"),
        load_pyg(f"{MODULE}.GraphIndices", {"test_start": 26}),
        load_pyg("KarateClub"),
        load_pyg("KarateClub", {"transform": {"_target_": "torch_geometric.transforms.Constant"}}),
    ]
    assert len({dataset.fingerprint for dataset in datasets}) == 4


@pytest.mark.parametrize(
    ("class_name", "arguments"),
    [
        ("SplitArgument", {}),
        ("SplitArgument", {"node_labels": True}),
        ("RequiredSplitArgument", {}),
        ("GraphIndices", {}),
        ("GraphIndices", {"node_labels": True}),
        ("NodeIndices", {}),
    ],
)
def test_predefined_partitions_are_the_split(class_name, arguments):
    dataset = load_pyg(f"{MODULE}.{class_name}", arguments)
    assert {split: get_ids(dataset, split) for split in GRAPH_IDS} == {
        split: set(ids) for split, ids in GRAPH_IDS.items()
    }


def test_train_argument_keeps_the_test_partition():
    dataset = load_pyg(f"{MODULE}.TrainArgument")
    assert get_ids(dataset, "test") == set(GRAPH_IDS["test"])
    assert get_ids(dataset, "train") | get_ids(dataset, "val") == set(GRAPH_IDS["train"])


@pytest.mark.parametrize(
    ("overrides", "expected_graph_count"),
    [
        ("SplitArgument", 32),
        ("SplitArgument dataset.args.split=train", 20),
        ("IgnoredSplitArgument dataset.args.split=train", 30),
        ("MaskSchemeArgument", 30),
    ],
)
def test_command_loads_all_partitions_unless_one_is_selected(
    gnn_run, tmp_path, overrides, expected_graph_count
):
    result = gnn_run("dataset=pyg", *f"dataset.source={MODULE}.{overrides}".split(), "trainer.max_epochs=1")
    assert result.status == 0, result
    assert (
        sum(split["graphs"] for split in read_results(tmp_path)[0]["splits"].values()) == expected_graph_count
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("IgnoredSplitArgument", "same graphs for train and val. Set dataset.args.split"),
        ("GraphIndices dataset.args.test_start=24", "in two splits"),
        ("GraphIndices dataset.args.test_stop=33", "invalid test indices"),
        ("Processed dataset.args.root=data dataset.args.pre_transform._target_=no.Such", "no.Such"),
    ],
)
def test_invalid_partition_or_target_is_an_input_error(gnn_run, overrides, message):
    result = gnn_run("dataset=pyg", *f"dataset.source={MODULE}.{overrides}".split())
    assert result.status == 2 and message in result.err


def test_nested_transforms_are_instantiated():
    constant = {"_target_": "torch_geometric.transforms.Constant", "value": 3.0}
    transform = {
        "_target_": "torch_geometric.transforms.Compose",
        "transforms": [constant, {"_target_": NORMALIZE}],
    }
    (graph,) = load_pyg("KarateClub", {"transform": transform}).graphs
    assert torch.equal(graph.x, torch.cat([torch.eye(34), torch.full((34, 1), 3.0)], 1) / 4)


def test_transform_applies_to_training_and_prediction(gnn_run, tmp_path):
    overrides = *FAKE, "trainer.max_epochs=1"
    assert gnn_run(*overrides, "out=raw").status == 0
    assert gnn_run(*overrides, f"dataset.args.transform._target_={NORMALIZE}", "out=normalized").status == 0
    assert read_weights(tmp_path / "raw") != read_weights(tmp_path / "normalized")
    assert gnn_run("predict", "run=normalized", "trust_code=true").status == 0


@pytest.mark.filterwarnings("default")
def test_files_processed_with_another_pre_transform_are_an_input_error(gnn_run):
    overrides = (
        "dataset=pyg",
        f"dataset.source={MODULE}.Processed",
        "dataset.args.root=data",
        "trainer.max_epochs=1",
    )
    assert gnn_run(*overrides).status == 0
    result = gnn_run(*overrides, f"dataset.args.pre_transform._target_={NORMALIZE}")
    assert result.status == 2 and "force_reload" in result.err


@pytest.mark.parametrize(
    ("source", "released_fingerprint"),
    [
        ("KarateClub", "7b4e8274a03195b44a0b2fb3de1463f9c080e09e8d816228e89abd29592ce581"),
        (f"{MODULE}.SplitArgument", "ba471b3f8a83943214892b563979d4d11a0647c46d209c64f72a0f9d9aa07baa"),
    ],
)
def test_model_with_released_fingerprint_still_predicts(gnn_run, tmp_path, source, released_fingerprint):
    assert gnn_run("dataset=pyg", f"dataset.source={source}", "trainer.max_epochs=1").status == 0
    path = list_run_directories(tmp_path)[0] / "model.json"
    description = json.loads(path.read_text())
    del description["dataset"]["version"]
    description["dataset"]["fingerprint"] = released_fingerprint
    path.write_text(json.dumps(description))
    result = gnn_run("predict", "run=outputs", "trust_code=true")
    assert result.status == 0, result


def test_in_memory_data_equals_loaded_class():
    from torch_geometric.datasets import KarateClub

    expected, dataset = load_pyg("KarateClub", split_seed=1), KarateClub()
    for data in (dataset, dataset[0], [dataset[0]]):
        actual = convert_pyg_data(data, 1, "auto")
        assert actual.fingerprint == expected.fingerprint
        assert actual.compute_label_digests() == expected.compute_label_digests()
    with pytest.raises(InputError, match="not a int"):
        convert_pyg_data(3)


def test_unlabelled_graph_predicts_links_from_training_degrees():
    data = Data(edge_index=KarateClub()[0].edge_index, num_nodes=34)
    dataset = convert_pyg_data(data)
    assert "dataset.task=link_prediction" in dataset.validation_errors[0]
    links = convert_to_links(dataset, LinkOptions())
    (graph,) = links.graphs
    assert not links.validation_errors and graph.num_edges < data.num_edges
    assert torch.equal(graph.x[:, 1], graph.edge_index[1].bincount(minlength=34).log1p())
