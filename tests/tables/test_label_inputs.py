"""`dataset.label_features` and `dataset.label_delay` on tables, from the options to the predictions."""

from pathlib import Path

import numpy as np
import pytest
import torch

from gnn_runner.data.tables.config import TableDatasetConfig
from gnn_runner.data.tables.label_encoding import LabelEncoder
from gnn_runner.data.tables.load import load_table
from gnn_runner.data.tables.role_inference import open_tables
from gnn_runner.data.tables.schema_inference import infer_schema
from gnn_runner.data.tables.source import open_database
from gnn_runner.errors import InputError
from tests.commands import read_results
from tests.table_fixtures import (
    ON_EDGES,
    ON_NODES,
    get_column,
    make_payment_tables,
    read_csv,
    write_csv,
    write_payment_tables,
)

WITH_LABELS = "dataset.label_features=true", "trainer.threads=1"
BY_TIME = "dataset.time=time", "dataset.label_delay=50", "dataset.snapshots=2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_delay": 3.0, "time": "time"}, "label_delay has no effect without dataset.label_features"),
        ({"label_delay": 3.0, "label_features": True}, "label_delay has no effect without dataset.time"),
        ({"label_features": True, "time": "time"}, "requires dataset.label_delay"),
        ({"label_features": True, "time": "time", "label_delay": "3d"}, "label_delay=3d must be"),
        ({"label_features": True, "edge_label": None}, "requires dataset.label or"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, options, message):
    edges = write_payment_tables(tmp_path, *make_payment_tables(10, 40))["edges"]
    with pytest.raises(InputError, match=message):
        load_table(**{"edges": edges, "edge_label": "disputed"} | options)


def encode_new_cells(directory, stored_columns, new_columns, **options):
    names = [f"y{index}" for index in range(len(stored_columns))]
    rows = [
        {"source": index, "target": index + 1, **dict(zip(names, cells, strict=True))}
        for index, cells in enumerate(list(zip(*stored_columns, strict=True)) * 8)
    ]
    config = TableDatasetConfig(edges=write_csv(directory / "edges.csv", rows), edge_label=names, **options)
    with open_database() as connection:
        sources, roles = open_tables(config, connection)
        encoder = LabelEncoder(sources["edges"], infer_schema(config, sources, roles).schema, options)
        return encoder.encode_cells([np.array(cells, object) for cells in new_columns]).y


@pytest.mark.parametrize(
    ("stored", "new", "options", "expected"),
    [
        ([["0", "1"]], [["true", "0", "", "NA"]], {}, [[1], [0], [np.nan], [np.nan]]),
        ([["bad", "ok", "ok"]], [["BAD", "Bad", "OK"]], {}, [[1], [1], [0]]),
        ([["1", "5"]], [["2.5", "9"]], {"positive": ">3"}, [[0], [1]]),
        ([["Y", ""]], [["y", "N", ""]], {"blank_label": "negative"}, [[1], [0], [0]]),
        ([["a", "b", "c"]], [["C", "", "a"]], {}, [2, -1, 0]),
        ([["a;b", "b", "a"]], [["b; a", "A"]], {}, [[1, 1], [1, 0]]),
        ([["0.5", "1.5", "7"], ["3", "4", "9.5"]], [["2.5", ""], ["3", "8"]], {}, [[2.5, 3], [np.nan, 8]]),
    ],
)
def test_new_cells_are_encoded_like_training_labels(tmp_path, stored, new, options, expected):
    np.testing.assert_array_equal(encode_new_cells(tmp_path, stored, new, **options), expected)


@pytest.mark.parametrize("stored", [["bad", "ok"], ["a", "b", "c"], ["0.5", "1.5", "7"]])
def test_a_new_class_is_rejected(tmp_path, stored):
    with pytest.raises(InputError, match=r"label column y0 .* 'pending'"):
        encode_new_cells(tmp_path, [stored], [["pending"]])


def test_a_split_by_time_reads_held_out_labels_after_the_delay(tmp_path):
    nodes, edges = make_payment_tables(20, 150)
    edges.sort(key=lambda edge: edge["time"])
    options = {"edge_label": "disputed", "time": "time", "label_features": True, "label_delay": 50.0}

    def load_row_features():
        dataset = load_table(edges=write_payment_tables(tmp_path, nodes, edges)["edges"], **options)
        return torch.cat([graph.row_attr for graph in dataset.graphs])

    before, changed_edge = load_row_features(), edges[125]
    changed_edge["disputed"] ^= 1
    is_changed = (load_row_features() != before).any(1).tolist()
    assert is_changed == [changed_edge["time"] + 50 < edge["time"] for edge in edges]


def write_ring_tables(is_noise):
    """Write accounts in cliques of five, with self-loops and parallel edges. Only labels can predict."""
    random, account_count = np.random.default_rng(0), 300
    labels = random.integers(2, size=account_count)
    labels = labels if is_noise else labels[np.arange(account_count) // 5]
    nodes = [{"id": index, "risky": label} for index, label in enumerate(labels)]
    edges = [
        {"source": index, "target": index // 5 * 5 + offset}
        for index in range(account_count)
        for offset in (0, 0, 1, 2, 3, 4)
    ]
    write_payment_tables(Path(), nodes, edges)
    return labels


@pytest.mark.parametrize(
    "model", [("model=gcn", "trainer.max_epochs=20", "trainer.lr=0.05"), ("model=boosted_trees",)]
)
@pytest.mark.parametrize("is_noise", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_noise_labels_score_at_chance_and_clustered_labels_do_not(gnn_run, model, is_noise):
    write_ring_tables(is_noise)
    result = gnn_run(*ON_NODES, *WITH_LABELS, *model, "trainer.metric=roc_auc")
    assert result.status == 0, result.err
    (run,) = read_results("outputs")
    assert 0.3 < run["test"]["roc_auc"] < 0.7 if is_noise else run["test"]["roc_auc"] > 0.9


def predict_scores(gnn_run, *arguments):
    result = gnn_run("predict", "run=outputs", "to=scores.csv", *arguments)
    assert result.status == 0, result.err
    rows = read_csv(Path("scores.csv"))
    Path("scores.csv").unlink()
    name = next(name for name in reversed(rows[0]) if name.startswith("probability"))
    return get_column(rows, name), np.array([row["split"] for row in rows])


@pytest.mark.parametrize("options", [ON_NODES, (*ON_EDGES, *BY_TIME)], ids=["nodes", "dated_edges"])
def test_predict_reproduces_the_test_score_and_uses_only_visible_labels(gnn_run, options):
    from sklearn.metrics import roc_auc_score

    nodes, edges = make_payment_tables(60, 200)
    write_payment_tables(Path(), nodes, edges)
    assert gnn_run(*options, *WITH_LABELS, "model=gcn", "trainer.max_epochs=2").status == 0
    scores, splits = predict_scores(gnn_run)
    y = [node["risky"] == "yes" for node in nodes] if options is ON_NODES else get_column(edges, "disputed")
    (run,), is_test = read_results("outputs"), splits == "test"
    assert roc_auc_score(np.array(y)[is_test], scores[is_test]) == pytest.approx(run["test"]["roc_auc"])

    if options is ON_NODES:
        changed_row = list(splits).index("train")
        for row in [changed_row, *np.flatnonzero(splits != "train")]:
            nodes[row]["risky"] = "no" if nodes[row]["risky"] == "yes" else "yes"
        changed, _ = predict_scores(gnn_run, f"dataset.nodes={write_csv(Path('new.csv'), nodes)}")
        is_hidden = np.arange(len(nodes)) == changed_row
    else:
        times = get_column(edges, "time")
        for edge in edges:
            edge["disputed"] ^= edge["time"] >= 800
        changed, _ = predict_scores(gnn_run, f"dataset.edges={write_csv(Path('new.csv'), edges)}")
        is_hidden = times <= 850
    np.testing.assert_array_equal(changed[is_hidden], scores[is_hidden])
    assert (changed != scores).any()
