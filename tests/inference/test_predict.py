import json
import shutil

import duckdb
import numpy as np
import pytest
from sklearn import metrics

from gnn_runner.data.demo import load_demo
from gnn_runner.data.tables.load import load_table
from tests.commands import NETWORKS, list_run_directories, read_results, write_custom_model
from tests.table_fixtures import (
    ON_EDGES,
    ON_NODES,
    get_column,
    make_payment_tables,
    read_csv,
    write_csv,
    write_payment_tables,
)

FIVE_EPOCHS = "trainer.max_epochs=5"


@pytest.fixture
def files(tmp_path):
    return write_payment_tables(tmp_path, *make_payment_tables())


@pytest.fixture
def predict(gnn_run, tmp_path):
    def run_predict(*overrides):
        result = gnn_run("predict", "run=outputs", *overrides)
        assert result.status == 0, result
        return read_csv(tmp_path / "scores.csv")

    return run_predict


@pytest.mark.parametrize("model", NETWORKS)
@pytest.mark.parametrize("directed", [True, False])
def test_predictions_reproduce_recorded_test_metrics(gnn_run, predict, files, tmp_path, model, directed):
    gnn_run(*ON_EDGES, f"model={model}", f"dataset.directed={directed}", "dataset.top_k=10", FIVE_EPOCHS)
    (graph,) = load_table(**files, edge_label="disputed", directed=directed).graphs
    rows = [row for row, is_test in zip(predict(), graph.test_mask, strict=True) if is_test]
    y, scores, predicted = (
        graph.y[graph.test_mask, 0].numpy(),
        get_column(rows, "probability_1"),
        get_column(rows, "prediction"),
    )
    assert list(rows[0]) == [
        "row",
        "source",
        "target",
        "prediction",
        "probability_0",
        "probability_1",
        "split",
        "label",
    ]
    assert {row["split"] for row in rows} == {"test"} and get_column(rows, "label").tolist() == y.tolist()
    expected = {
        "pr_auc": metrics.average_precision_score(y, scores),
        "roc_auc": metrics.roc_auc_score(y, scores),
        "loss": metrics.log_loss(y, scores),
        "base_rate": y.mean(),
        "k": 10,
        "precision_at_k": y[scores.argsort()[-10:]].mean(),
        "recall_at_k": y[scores.argsort()[-10:]].sum() / y.sum(),
        "precision": metrics.precision_score(y, predicted),
        "recall": metrics.recall_score(y, predicted),
        "f1": metrics.f1_score(y, predicted),
        "accuracy": metrics.accuracy_score(y, scores > 0.5),
        "macro_f1": metrics.f1_score(y, scores > 0.5, average="macro"),
    }
    assert read_results(tmp_path)[0]["test"] == pytest.approx(expected, abs=1e-4)


def test_moved_run_predicts_without_source_files(gnn_run, predict, files, tmp_path):
    gnn_run(*ON_NODES, "model=egnn_c", "runs=2", FIVE_EPOCHS)
    before = predict(f"run={list_run_directories(tmp_path)[1]}")
    shutil.move(list_run_directories(tmp_path)[1], tmp_path / "moved")
    shutil.rmtree(tmp_path / "outputs")
    for name in ("accounts.csv", "payments.csv"):
        (tmp_path / name).unlink()
    assert predict("run=moved") == before and list(before[0]) == [
        "id",
        "prediction",
        "probability_no",
        "probability_yes",
        "split",
        "label",
    ]

    nodes, edges = make_payment_tables()
    nodes = [{key.upper(): row[key] for key in ("plan", "id", "age")} for row in reversed(nodes)]
    nodes.append({"PLAN": "unseen", "ID": "new", "AGE": ""})
    edges = [dict(reversed(row.items())) for row in edges]
    edges.append(edges[0] | {"source": "new", "target": "newer", "kind": "unseen"})
    write_csv(tmp_path / "n.csv", nodes), write_csv(tmp_path / "e.tsv", edges, delimiter="\t")
    after = predict("run=moved", "dataset.nodes=n.csv", "dataset.edges=e.tsv")
    assert [row["id"] for row in after[-2:]] == ["new", "newer"]
    np.testing.assert_allclose(
        get_column(after[-3::-1], "probability_yes"), get_column(before, "probability_yes"), atol=1e-5
    )
    assert len(predict("run=moved", "dataset.edges=e.tsv")) == 122


def test_seed_ensemble_averages_probabilities_and_selects_threshold(gnn_run, predict, files, tmp_path):
    gnn_run(*ON_NODES, "runs=3", FIVE_EPOCHS)
    seed_probabilities = [
        get_column(predict(f"run={run_directory}"), "probability_yes")
        for run_directory in list_run_directories(tmp_path)
    ]
    rows = predict()
    np.testing.assert_allclose(get_column(rows, "probability_yes"), np.mean(seed_probabilities, 0))
    (graph,) = load_table(**files, label="risky").graphs
    val, predicted = graph.val_mask.numpy(), np.array([row["prediction"] == "yes" for row in rows])
    y, scores = graph.y[val, 0], np.mean(seed_probabilities, 0)[val]
    assert metrics.f1_score(y, predicted[val]) == max(
        metrics.f1_score(y, scores >= threshold) for threshold in scores
    )
    assert len({file.stat().st_ino for file in tmp_path.rglob("edges-*.parquet")}) <= 2

    validation = list_run_directories(tmp_path)[1] / "validation.npz"
    content = validation.read_bytes()
    for corrupt_content in (b"", b"text", content[:-40], content.replace(b"labels", b"lapels")):
        validation.write_bytes(corrupt_content)
        result = gnn_run("predict", "run=outputs")
        assert result.status == 2 and "seed-1/validation.npz is corrupt" in result.err


@pytest.mark.parametrize(
    ("label", "header"),
    [
        ("plan", ["id", "prediction", "probability_basic", "probability_gold", "probability_new"]),
        ("age", ["id", "prediction"]),
        ("age,time", ["id", "prediction_age", "prediction_time"]),
        ("risky,gold", ["id", "prediction", "probability_risky", "probability_gold"]),
    ],
)
def test_output_columns_depend_on_task(gnn_run, predict, tmp_path, label, header):
    nodes, edges = make_payment_tables()
    write_payment_tables(
        tmp_path,
        [row | {"gold": row["age"] % 2, "plan": row["plan"].replace("NA", "new")} for row in nodes],
        edges,
    )
    gnn_run(*ON_NODES, f"dataset.label={label}", "dataset.features=[]", FIVE_EPOCHS)
    rows = predict()
    label_names = [f"label_{name}" for name in label.split(",")] if "," in label else ["label"]
    assert list(rows[0]) == [*header, "split", *label_names]
    if label == "age":
        assert 35 < get_column(rows, "prediction").mean() < 60
    gnn_run("predict", "run=outputs", "to=scores.parquet")
    assert duckdb.read_parquet(str(tmp_path / "scores.parquet")).fetchall()[7][0] == "007"


def test_headerless_file_may_omit_label(gnn_run, predict, tmp_path):
    edges = make_payment_tables()[1]
    for name, keys in (
        ("all", ["source", "target", "disputed", "amount"]),
        ("new", ["source", "target", "amount"]),
    ):
        (tmp_path / f"{name}.csv").write_text(
            "".join(",".join(str(row[k]) for k in keys) + "\n" for row in edges)
        )
    names = "dataset.edge_columns=source,target,disputed,amount"
    gnn_run("dataset=table", "dataset.edges=all.csv", names, "dataset.edge_label=disputed", FIVE_EPOCHS)
    assert predict("dataset.edges=new.csv") == predict()


def test_numbers_and_dates_use_training_formats(gnn_run, predict, tmp_path):
    nodes, edges = make_payment_tables()
    nodes = [
        row | {"age": f"{row['age']}.{row['time']:03}", "opened": f"{1 + n % 9:02}/03/2020"}
        for n, row in enumerate(nodes)
    ]
    unambiguous_row = nodes[0] | {"id": "x", "age": "1.234,50", "opened": "25/03/2020"}
    write_payment_tables(tmp_path, [*nodes, unambiguous_row], edges)
    gnn_run(*ON_NODES, FIVE_EPOCHS)
    write_csv(tmp_path / "ambiguous.csv", nodes)
    after, before = predict("dataset.nodes=ambiguous.csv"), predict()[:-1]
    np.testing.assert_allclose(
        get_column(after, "probability_yes"), get_column(before, "probability_yes"), atol=1e-6
    )
    write_csv(tmp_path / "mixed.csv", [*nodes, unambiguous_row | {"age": "1,234.50"}])
    assert "row 122, column age" in gnn_run("predict", "run=outputs", "dataset.nodes=mixed.csv").err


@pytest.mark.parametrize("split", ["dataset.split=random", "dataset.time=time"])
def test_different_unit_is_rejected(gnn_run, predict, tmp_path, split):
    def format_amounts(template, rows):
        return [row | {"amount": template.format(row["amount"])} for row in rows]

    nodes, edges = make_payment_tables()
    write_payment_tables(tmp_path, nodes, format_amounts("{} USD", edges))
    gnn_run(*ON_EDGES, split, "trainer.max_epochs=1")
    later = [row | {"time": 5000} for row in edges[:20]]
    for name, template in {"same": "{} USD", "before": "USD {}", "bare": "{}", "euros": "{} EUR"}.items():
        write_csv(tmp_path / f"{name}.csv", format_amounts(template, later))
    scores, *others = (
        predict(f"dataset.edges={name}.csv", "history=append") for name in ("same", "before", "bare")
    )
    assert others == [scores, scores]
    result = gnn_run("predict", "run=outputs", "dataset.edges=euros.csv")
    assert result.status == 2 and "euros.csv, row 2 (and 19 more), column amount" in result.err
    assert "EUR' is not in USD" in result.err

    metadata_path = list_run_directories(tmp_path)[0] / "model.json"
    metadata = json.loads(metadata_path.read_text())
    del metadata["preprocessing"]["table"]["units"]
    metadata_path.write_text(json.dumps(metadata))
    assert predict("dataset.edges=same.csv", "history=append") == scores


def test_later_edges_are_appended_to_stored_history(gnn_run, predict, files, tmp_path):
    gnn_run(*ON_EDGES, "dataset.time=time", "dataset.snapshots=2", FIVE_EPOCHS)
    old, new = make_payment_tables()[1], [row | {"time": 5000} for row in make_payment_tables(seed=1)[1][:20]]
    write_csv(tmp_path / "new.csv", new)
    scores = predict("dataset.edges=new.csv")
    assert [row["row"] for row in scores] == [str(number) for number in range(2, 22)]
    # With all the old rows at one time, the new ones begin a period of their own.
    write_csv(tmp_path / "both.csv", [row | {"time": 1} for row in old] + new)
    expected = get_column(predict("dataset.edges=both.csv", "history=replace")[-20:], "probability_1")
    np.testing.assert_allclose(get_column(scores, "probability_1"), expected, atol=1e-5)
    shutil.rmtree(list_run_directories(tmp_path)[0] / "tables")
    result = gnn_run("predict", "run=outputs", "dataset.edges=new.csv", "dataset.nodes=accounts.csv")
    assert "20 rows have no history" in result.out and read_csv(tmp_path / "scores.csv") != scores


def test_subcommands_do_not_overwrite_input_tables(gnn_run, files, tmp_path, monkeypatch):
    assert "would be overwritten" in gnn_run("inspect", *ON_NODES, "to=./payments.csv").err
    gnn_run(*ON_NODES, "trainer.max_epochs=1")
    (tmp_path / "accounts.csv").rename(tmp_path / "renamed.csv")
    monkeypatch.chdir(tmp_path / "outputs")
    for name in ("payments.csv", "renamed.csv"):
        assert "would be overwritten" in gnn_run("predict", "run=.", f"to=../{name}").err


def test_built_in_dataset_is_keyed_by_node_index(gnn_run, predict, tmp_path):
    gnn_run(FIVE_EPOCHS)
    dataset = load_demo()
    (graph,), predicted = (
        dataset.graphs,
        np.array([dataset.classes.index(row["prediction"]) for row in predict()]),
    )
    rows = read_csv(tmp_path / "scores.csv")
    assert [row["split"] == "test" for row in rows] == graph.test_mask.tolist()
    assert [dataset.classes.index(row["label"]) for row in rows] == graph.y.tolist()
    assert (predicted == graph.y.numpy())[graph.test_mask].mean() == read_results(tmp_path)[0]["test"][
        "accuracy"
    ]


CUSTOM_MODEL_SOURCE = """
import torch

class Model(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)

    def forward(self, x, edge_index):
        return super().forward(x)
"""


def test_custom_model_requires_trust_code(gnn_run, predict, files, tmp_path):
    gnn_run(*write_custom_model(tmp_path, "plain_linear", CUSTOM_MODEL_SOURCE), *ON_NODES, FIVE_EPOCHS)
    assert "trust_code=true" in gnn_run("predict", "run=outputs").err
    assert len(predict("trust_code=true")) == 120


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("run=nowhere", "not a directory"),
        ("run=.", "never averaged"),
        ("to=scores.xlsx", "must be a file that ends in"),
        ("to=payments.csv", "would be overwritten"),
        ("dataset.label=age", "takes no dataset.label"),
        ("dataset.edges=", "has no value"),
        ("dataset.source=target", "both the column target"),
        ("model=gcn", "the run has its own"),
        ("dataset.edges=accounts.csv", "no column 'source'"),
        ("dataset.edges=short.csv", "short.csv has no column 'amount'"),
        ("dataset.decimal=dot", "dataset.decimal must be"),
    ],
)
def test_invalid_input_reports_cause(gnn_run, files, tmp_path, override, message):
    gnn_run(*ON_NODES, "trainer.max_epochs=1")
    if override == "run=.":
        gnn_run(*ON_NODES, "model=mlp", "trainer.max_epochs=1", "out=other")
    write_csv(tmp_path / "short.csv", [{"source": "001", "target": "002"}])
    result = gnn_run("predict", "run=outputs", override)
    assert result.status == 2 and message in result.err, result
    assert not (tmp_path / "scores.csv").exists() and len(read_csv(tmp_path / "payments.csv")) == 600
