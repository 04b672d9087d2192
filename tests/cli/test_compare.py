import pytest
import torch
import yaml
from torch_geometric.data import HeteroData

import gnn_runner
from tests.commands import read_results
from tests.table_fixtures import ON_EDGES, make_payment_tables, read_csv, write_csv, write_payment_tables


def test_graph_and_edge_features_help_on_demo_dataset(gnn_run, tmp_path):
    argv = "compare", "runs=3", "trainer.max_epochs=60", "trainer.lr=0.02"
    command = gnn_run(*argv, "to=table.csv")
    assert (
        command.status == 0
        and "Does the graph help? Yes" in command.out
        and "features help? Yes" in command.out
    )
    assert [row["n"] for row in read_csv(tmp_path / "table.csv")] == ["3"] * 6
    assert len({result["digests"]["split"] for result in read_results(tmp_path)}) == 1
    assert "18 already finished" in gnn_run(*argv).out


def test_random_labels_show_no_benefit_and_skip_edge_shuffling(gnn_run, tmp_path):
    write_payment_tables(tmp_path, *make_payment_tables())
    command = gnn_run(
        "compare",
        *ON_EDGES,
        "dataset.edge_features=[]",
        "dataset.split_seed=1",
        "runs=2",
        "trainer.max_epochs=5",
    )
    assert "Does the graph help? Not shown: the gap is noise" in command.out and "base rate" in command.out
    assert "The edges have none" in command.out and len(read_results(tmp_path)) == 10
    assert "compare chooses model" in gnn_run("compare", "model=gcn").err


def test_link_heuristics_are_scored_on_the_networks_splits(gnn_run, tmp_path):
    # Every held-out link of a clique has common neighbors, and no negative has any.
    edges = [{"source": a, "target": b} for a in range(72) for b in range(a) if a // 8 == b // 8]
    overrides = (
        "dataset=table",
        "dataset.edges=edges.csv",
        "dataset.task=link_prediction",
        "dataset.directed=false",
    )
    write_csv(tmp_path / "edges.csv", edges)
    command = gnn_run(
        "compare", *overrides, "runs=2", "trainer.max_epochs=1", "executor.workers=1", "to=table.csv"
    )
    rows = {row["model"]: row for row in read_csv(tmp_path / "table.csv")}
    assert list(rows) == ["MLP, no messages", "Common neighbors", "Adamic-Adar", "GCN", "GAT", "EGNN(C)"]
    assert float(rows["Adamic-Adar"]["test_mean"]) == float(rows["Common neighbors"]["mrr_mean"]) == 1
    assert "Does a graph network beat the heuristics? No" in command.out and "trees" not in command.out
    assert len({result["digests"]["split"] for result in read_results(tmp_path)}) == 2


def test_each_contender_gets_its_strongest_form(gnn_run, tmp_path):
    (tmp_path / "recipe/tuned/gcn").mkdir(parents=True)
    (tmp_path / "recipe/tuned/gcn/table.yaml").write_text(
        "# @package _global_\nmodel: {hidden: 7}\ndataset: {label_features: false}"
    )
    overrides = "dataset.label_features=true", "dataset.time=time", "dataset.label_delay=5"
    output = gnn_run("compare", "--config-dir=.", *ON_EDGES, *overrides, "--cfg=job").out
    configs = {config["model"]["name"]: config for config in yaml.safe_load_all(output)}
    mlp_options = configs.pop("mlp")["dataset"]
    assert not any(mlp_options[key] for key in ("label_features", "label_delay", "summaries"))
    assert all(config["dataset"]["label_features"] for config in configs.values())
    assert configs["gcn"]["model"]["hidden"] == 7
    assert configs["boosted_trees"]["model"]["aggregates"] == "all"


def test_dataset_with_relations_adds_rgat(tmp_path):
    graph = HeteroData()
    graph["account"].update({"x": torch.randn(60, 2), "y": torch.arange(60) % 2})
    for relation in ("pays", "refers"):
        graph["account", relation, "account"].edge_index = torch.randint(60, (2, 80))
    report = gnn_runner.compare_models(["runs=1", "trainer.max_epochs=1", f"out={tmp_path}"], dataset=graph)
    assert [result.status for result in report.results if result.model == "rgat"] == ["done"]


@pytest.mark.slow
def test_relations_add_rgat_and_are_not_edge_features(gnn_run, tmp_path):
    rows = [{"age": i % 11, "device": f"d{i % 7}", "card": f"c{i % 9}", "fraud": i % 2} for i in range(60)]
    write_csv(tmp_path / "accounts.csv", rows)
    overrides = "dataset.nodes=accounts.csv", "dataset.entity_columns=[device,card]", "dataset.label=fraud"
    options = "runs=1", "trainer.max_epochs=1", "executor.workers=1", "to=table.csv"
    assert gnn_run("compare", "dataset=table", *overrides, *options).status == 0
    expected = ["MLP, no graph", "Boosted trees", "GCN", "GAT", "RGAT", "EGNN(C)"]
    assert [row["model"] for row in read_csv(tmp_path / "table.csv")] == expected
