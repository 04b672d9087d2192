"""With a split by time, nothing that comes later reaches a score, a weight or the threshold."""

import numpy as np
import pytest
import torch

from gnn_runner.data.tables.load import load_table
from gnn_runner.training.tree_features import FeatureOptions, FeatureSpec, build_examples
from tests.commands import read_results, read_weights
from tests.table_fixtures import (
    ON_EDGES,
    ON_NODES,
    get_column,
    make_payment_tables,
    read_csv,
    write_payment_tables,
)

TASKS = {"nodes": ON_NODES, "edges": ON_EDGES}
SHORT_RUN_OVERRIDES = "dataset.time=time", "dataset.snapshots=3", "trainer.max_epochs=3"
CUTS = "dataset.val_from=600", "dataset.test_from=800"


def rewrite_tables_from(time, keep=None):
    """Return the payment tables with every row from `time` on changed but for `keep`, and some more added."""
    (nodes, edges), (other_nodes, other_edges) = make_payment_tables(), make_payment_tables(150, 700, seed=1)
    for rows, others in ((nodes, other_nodes), (edges, other_edges)):
        for number, row in enumerate(rows):
            if row["time"] >= time and row != keep:
                rows[number] = others[number] | {"time": max(time, others[number]["time"])}
    late_edges = [row | {"time": 2000, "amount": 1e12, "kind": "new"} for row in other_edges[:50]]
    return nodes + [row | {"time": 990, "plan": "new"} for row in other_nodes[120:]], edges + late_edges


@pytest.mark.parametrize("model", ["gat", "gcn", "egnn_c", "egnn_a", "rgat", "sage"])
@pytest.mark.parametrize("task", TASKS)
def test_score_is_independent_of_later_rows(gnn_run, tmp_path, task, model):
    nodes, edges = make_payment_tables()
    write_payment_tables(tmp_path, nodes, edges)
    assert gnn_run(*TASKS[task], *SHORT_RUN_OVERRIDES, f"model={model}").status == 0
    gnn_run("predict", "run=outputs", "to=before.csv")
    rows, name = (nodes, "probability_yes") if task == "nodes" else (edges, "probability_1")
    times, before = get_column(rows, "time"), get_column(read_csv(tmp_path / "before.csv"), name)
    # One row each of training, validation and test. Others of the very same time change too.
    for target_time in (330, 690, 910):
        row_index = int(np.abs(times - target_time).argmin())
        write_payment_tables(tmp_path, *rewrite_tables_from(rows[row_index]["time"], keep=rows[row_index]))
        gnn_run(
            "predict",
            "run=outputs",
            "dataset.nodes=accounts.csv",
            "dataset.edges=payments.csv",
            "history=replace",
        )
        after = get_column(read_csv(tmp_path / "scores.csv"), name)[: len(rows)]
        unchanged = (times < times[row_index]) | (np.arange(len(rows)) == row_index)
        np.testing.assert_allclose(after[unchanged], before[unchanged], atol=1e-6)
        assert np.abs(after - before)[~unchanged].max() > 1e-4


@pytest.mark.parametrize("overrides", [["model=gat"], ["model=egnn_c", "dataset.shuffle_edge_features=true"]])
@pytest.mark.parametrize("task", TASKS)
def test_training_is_independent_of_test_rows(gnn_run, tmp_path, task, overrides):
    for out, tables in (("one", make_payment_tables()), ("two", rewrite_tables_from(800))):
        write_payment_tables(tmp_path, *tables)
        assert gnn_run(*TASKS[task], *SHORT_RUN_OVERRIDES, *CUTS, *overrides, f"out={out}").status == 0
    first, second = read_results(tmp_path)
    assert read_weights(tmp_path / "one") == read_weights(tmp_path / "two")
    assert (first["threshold"], first["val"]) == (second["threshold"], second["val"]) and first[
        "test"
    ] != second["test"]


@pytest.mark.parametrize("label", [{"label": "risky"}, {"edge_label": "disputed"}])
def test_tree_features_are_independent_of_later_rows(tmp_path, label):
    options = label | {"time": "time", "val_from": "600", "test_from": "800"}

    def build_features(tables):
        dataset = load_table(**write_payment_tables(tmp_path, *tables), **options)
        spec = FeatureSpec.fit(dataset, FeatureOptions(hops=2, aggregates="all"))
        return {split: build_examples(spec, dataset, split) for split in ("train", "val", "test")}

    first, second = map(build_features, (make_payment_tables(), rewrite_tables_from(800)))
    assert all(torch.equal(first[split][0], second[split][0]) for split in ("train", "val"))


@pytest.mark.parametrize("time", [None, "time"])
def test_inputs_are_independent_of_edge_labels(tmp_path, time):
    nodes, edges = make_payment_tables()
    edges = [row | {"split": ["train", "val", "test"][number % 3]} for number, row in enumerate(edges)]
    flipped = [row | {"disputed": 1 - row["disputed"]} for row in edges]
    first, second = (
        load_table(**write_payment_tables(tmp_path, nodes, rows), edge_label="disputed", time=time)
        for rows in (edges, flipped)
    )
    for actual, expected in zip(first.graphs, second.graphs, strict=True):
        assert [key for key in actual.to_dict() if not torch.equal(actual[key], expected[key])] == ["y"]


def test_equal_times_share_split_and_snapshot(tmp_path):
    nodes, edges = make_payment_tables()
    edges = [row | {"time": f"2024-01-{1 + row['time'] // 100:02}"} for row in edges]
    dataset = load_table(
        edges=write_payment_tables(tmp_path, nodes, edges)["edges"], edge_label="disputed", time="time"
    )
    days = np.unique([row["time"] for row in edges], return_counts=True)[1]
    assert [len(graph.y) for graph in dataset.graphs] == days.tolist()
    assert [graph.num_edges for graph in dataset.graphs] == (days.cumsum() - days).tolist()
    assert [int(graph.test_mask.all()) * 2 + int(graph.val_mask.all()) for graph in dataset.graphs] == [
        0
    ] * 6 + [1, 1, 2, 2]
    assert "validation begins at 2024-01-07, and test at 2024-01-09" in dataset.notes[1]
