from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.commands import NETWORKS
from tests.table_fixtures import (
    ON_EDGES,
    ON_NODES,
    get_column,
    make_payment_tables,
    read_csv,
    write_csv,
    write_payment_tables,
)

NODE = "007"


@pytest.fixture
def edges(tmp_path):
    nodes, edges = make_payment_tables(120, 260)
    edges += [edges[0] | {"source": NODE, "target": NODE}, *[edges[1] | {"target": NODE}] * 2]
    write_payment_tables(tmp_path, nodes, edges)
    return edges


@pytest.fixture
def explain(gnn_run, tmp_path):
    def read_explanation(*overrides):
        result = gnn_run("explain", "run=outputs", "to=why.csv", *overrides)
        assert result.status == 0, result
        return read_csv(tmp_path / "why.csv")

    return read_explanation


def predict_without_row(gnn_run, tmp_path, edges, row, node_index, name):
    """Predict from a copy of the edge table without `row`."""
    write_csv(tmp_path / "fewer.csv", [edge for number, edge in enumerate(edges, start=2) if number != row])
    gnn_run("predict", "run=outputs", "dataset.edges=fewer.csv")
    return get_column(read_csv(tmp_path / "scores.csv"), name)[node_index]


@pytest.mark.parametrize(
    "overrides", [*([f"model={name}"] for name in NETWORKS), ["dataset.directed=false"], ["runs=2"]], ids=str
)
def test_changes_match_deleting_rows(gnn_run, explain, edges, tmp_path, overrides):
    gnn_run(*ON_NODES, *overrides, "trainer.max_epochs=10")
    rows = explain(f"node={NODE}", "candidates=12", "top=12")
    full_score = predict_without_row(gnn_run, tmp_path, edges, None, 7, "probability_yes")
    changes = np.abs(get_column(rows, "change if removed"))
    assert changes[0] > 1e-5 and (np.diff(changes) <= 0).all()
    for row in (rows[0], rows[-1]):
        original = edges[int(row["row"]) - 2]
        assert [row[key] for key in ("source", "target", "kind")] == [
            original[k] for k in ("source", "target", "kind")
        ]
        reduced_score = predict_without_row(gnn_run, tmp_path, edges, int(row["row"]), 7, "probability_yes")
        assert float(row["change if removed"]) == pytest.approx(reduced_score - full_score, abs=1e-6)


@pytest.mark.parametrize("model", ["gat", "gcn", "egnn_c"])
def test_saliency_selects_most_important_edges(gnn_run, explain, edges, model):
    gnn_run(*ON_NODES, f"model={model}", "trainer.max_epochs=30")
    all_edges = explain(f"node={NODE}", "candidates=1000", "top=1000")
    candidates = explain(f"node={NODE}", "candidates=12", "top=12")
    assert len(all_edges) > 40 and {row["row"] for row in all_edges[:3]} <= {row["row"] for row in candidates}


def test_temporal_explanation_uses_earlier_rows(gnn_run, explain, edges, tmp_path):
    gnn_run(*ON_EDGES, "dataset.time=time", "trainer.max_epochs=3")
    late_index = max(range(len(edges)), key=lambda index: edges[index]["time"] * (edges[index]["time"] < 700))
    assert 0 < get_column(explain(f"row={late_index + 2}"), "time").max() < edges[late_index]["time"]
    assert "row=NUMBER" in gnn_run("explain", "run=outputs", f"node={NODE}").err


@pytest.mark.parametrize(
    "overrides",
    [["model=gat"], ["model=rgat", "model.softmax=across"], ["model=egnn_a", "model.support=edges"]],
    ids=str,
)
def test_attention_export_maps_to_input_rows(gnn_run, explain, edges, tmp_path, overrides):
    gnn_run(*ON_NODES, *overrides, "trainer.max_epochs=10")
    explanation = explain(f"node={NODE}", "attention=all.csv")
    sums, row_counts, inward = defaultdict(float), Counter(), []
    for row in read_csv(tmp_path / "all.csv"):
        sums[row["layer"], row.get("head", row.get("channel")), row["receiver"]] += float(row["attention"])
        if row["added_self_loop"] == "true":
            assert row["sender"] == row["receiver"] and not row["row"]
            continue
        row_counts[row["row"]] += 1
        original = edges[int(row["row"]) - 2]
        assert {row["sender"], row["receiver"]} == {original["source"], original["target"]}
        if (row["row"], row["receiver"], row["layer"]) == (explanation[0]["row"], NODE, "2"):
            inward.append(float(row["attention"]))
    assert len(row_counts) == len(edges) and list(sums.values()) == pytest.approx([1] * len(sums), abs=1e-5)
    assert float(explanation[0]["attention 2"]) == pytest.approx(np.mean(inward), abs=1e-6)


def test_explain_plots_builtin_dataset_and_validates_options(gnn_run, tmp_path):
    gnn_run("model=gcn", "trainer.max_epochs=3")
    result = gnn_run("explain", "run=outputs", "node=12", "label=Farming", "candidates=10")
    assert "id 12 (synthetic): the probability of farming" in result.out and "attention" not in result.out
    assert "data:image/svg+xml" in (tmp_path / "explain-12.html").read_text(encoding="utf-8")
    for override, message in [
        ("node=x", "no node 'x'"),
        ("attention=a.csv", "no attention"),
        ("top=3", "node=ID"),
    ]:
        result = gnn_run("explain", "run=outputs", override)
        assert result.status == 2 and message in result.err


def test_isolated_node_has_no_explanation(gnn_run, tmp_path):
    nodes, edges = make_payment_tables()
    write_payment_tables(tmp_path, [*nodes, nodes[0] | {"id": "alone"}], edges)
    gnn_run(*ON_NODES, "model=egnn_c", "trainer.max_epochs=1")
    assert "No edge is in its receptive field" in gnn_run("explain", "run=outputs", "node=alone").out
