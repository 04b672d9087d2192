"""Columns and splits that would reveal held-out labels, and features that must not be lost."""

import numpy as np
import pytest
import torch

from gnn_runner.data.tables.load import load_table
from tests.commands import read_results
from tests.table_fixtures import ON_NODES, write_csv, write_payment_tables

NODE_COUNT = 600


@pytest.fixture
def random_graph():
    generator = np.random.default_rng(0)
    nodes = [{"id": i, "age": int(generator.integers(18, 80))} for i in range(NODE_COUNT)]
    ends = generator.integers(NODE_COUNT, size=(3000, 2))
    edges = [{"source": a, "target": b, "amount": round(generator.lognormal(4, 1), 2)} for a, b in ends]
    return nodes, edges


def is_fraudster(node_index):
    return node_index % 8 == 0


def test_column_set_on_some_positives_stops(random_graph, tmp_path):
    nodes, edges = random_graph
    for row in nodes:
        row |= {"label": int(is_fraudster(row["id"])), "step": row["id"] + 1 if row["id"] % 24 == 0 else -1}
    files = write_payment_tables(tmp_path, nodes, edges)
    (message,) = load_table(**files).validation_errors
    assert "column step probably leaks the label: it has one value on the negatives" in message
    assert not load_table(**files, features="age,step").validation_errors


def test_node_column_that_reveals_edge_label_stops(random_graph, tmp_path):
    nodes, edges = random_graph
    for row in nodes:
        # The balance identifies the node, which is no leak.
        row |= {"frozen": is_fraudster(row["id"]), "balance": row["id"] * 7919 % 10007 / 4}
    for index, row in enumerate(edges):
        row["label"] = int(is_fraudster(row["source"]) and index % 5 > 0)
    files = write_payment_tables(tmp_path, nodes, edges)
    (message,) = load_table(**files).validation_errors
    assert "column frozen" in message and "dataset.features" in message
    assert not load_table(**files, exclude="frozen").validation_errors


@pytest.mark.parametrize("values", [("0", "1"), ("settled", "chargeback"), ("", "2024-03-01")])
def test_edge_column_that_reveals_node_label_stops(random_graph, tmp_path, values):
    nodes, edges = random_graph
    for row in nodes:
        row["label"] = int(is_fraudster(row["id"]))
    for index, row in enumerate(edges):
        row["status"] = values[int(is_fraudster(row["source"]) and index % 3 == 0)]
    (message,) = load_table(**write_payment_tables(tmp_path, nodes, edges)).validation_errors
    assert "column status" in message and "dataset.edge_features" in message


def test_mirrored_edges_share_split(tmp_path):
    generator = np.random.default_rng(0)
    forward = [{"source": i % 50, "target": 50 + i % 30, "y": generator.random()} for i in range(300)]
    order = generator.permutation(300)
    mirrored = [forward[i] | {"source": forward[i]["target"], "target": forward[i]["source"]} for i in order]
    (graph,) = load_table(edges=write_csv(tmp_path / "edges.csv", forward + mirrored)).graphs
    masks = torch.stack([graph.train_mask, graph.val_mask, graph.test_mask], 1)
    assert masks[order].equal(masks[300:]) and masks.sum(0).tolist() == [360, 120, 120]


def test_column_of_unlabelled_nodes_is_feature(gnn_run, tmp_path):
    accounts = [{"id": f"A{i}", "risk": "", "risky": int(i % 20 < 5)} for i in range(200)]
    merchants = [{"id": f"M{i}", "risk": "high" if i < 5 else "low", "risky": ""} for i in range(20)]
    edges = [{"source": f"A{i}", "target": f"M{i % 20}"} for i in range(200)]
    write_payment_tables(tmp_path, accounts + merchants, edges)
    assert "Features of the nodes: risk." in gnn_run(*ON_NODES, "model=gcn").out
    assert read_results(tmp_path)[0]["test"]["pr_auc"] == pytest.approx(1)


def test_inspect_counts_undirected_degrees(gnn_run, tmp_path):
    (tmp_path / "e.csv").write_text("source,target\na,b\nb,c\nc,d\n")
    output = gnn_run("inspect", "dataset=table", "dataset.edges=e.csv", "dataset.directed=false").out
    assert "undirected  1.5 " in output and "incoming" not in output
