"""Scoring new tables: the stored history, and the check against the training ranges."""

import pytest

from tests.commands import list_run_directories
from tests.table_fixtures import (
    ON_EDGES,
    ON_NODES,
    get_column,
    make_payment_tables,
    read_csv,
    write_csv,
    write_payment_tables,
)

NODES, EDGES = make_payment_tables()
NEW_EDGES = make_payment_tables(seed=1)[1][:40]


@pytest.fixture
def train(gnn_run, tmp_path):
    def train_model(*overrides):
        write_payment_tables(tmp_path, NODES, EDGES)
        result = gnn_run(*overrides, "model=gcn", "trainer.max_epochs=3")
        assert result.status == 0, result

    return train_model


@pytest.fixture
def predict(gnn_run, tmp_path):
    """Return the predictions for new tables, or the error message."""

    def run_predict(*overrides, dialect=None, **tables):
        files = [
            f"dataset.{name}={write_csv(tmp_path / f'new_{name}.csv', rows, **dialect or {})}"
            for name, rows in tables.items()
        ]
        result = gnn_run("predict", "run=outputs", *files, *overrides)
        assert result.status in (0, 2)
        return result.err if result.status else read_csv(tmp_path / "scores.csv")

    return run_predict


def assert_same_scores(actual, expected):
    name = "probability_yes" if "id" in expected[0] else "probability_1"
    assert get_column(actual, name) == pytest.approx(get_column(expected, name), abs=1e-5)


def test_partial_edge_table_requires_history(train, predict, tmp_path):
    train(*ON_NODES)
    message = predict(edges=NEW_EDGES)
    assert "history=append" in message and "history=replace" in message
    assert not (tmp_path / "scores.csv").exists()
    linked_ids = {row[end] for row in NEW_EDGES for end in ("source", "target")}
    expected = [row for row in predict(edges=EDGES + NEW_EDGES) if row["id"] in linked_ids]
    assert_same_scores(predict("history=append", edges=NEW_EDGES), expected)
    assert "count them twice" in predict("history=append", edges=EDGES + NEW_EDGES)
    replaced = predict("history=replace", edges=NEW_EDGES)
    next(list_run_directories(tmp_path)[0].glob("tables/edges-*")).unlink()
    assert predict(edges=NEW_EDGES) == replaced
    assert "needs the training tables" in predict("history=append", edges=NEW_EDGES)
    assert "is for a new table" in predict("history=append")


def test_partial_node_table_requires_history(train, predict):
    train(*ON_NODES)
    changed = [row | {"age": row["age"] + 1} for row in NODES[:10]]
    assert "lacks 110 nodes" in predict(nodes=changed)
    appended, complete = predict("history=append", nodes=changed), predict(nodes=changed + NODES[10:])
    assert appended == complete[:10]
    assert [(row["split"], row["label"]) for row in appended] == [
        (row["split"], row["label"]) for row in predict()[:10]
    ]


def test_unrelated_graph_needs_no_history(train, predict):
    train(*ON_NODES)
    nodes = [row | {"id": f"x{row['id']}"} for row in NODES]
    edges = [row | {end: f"x{row[end]}" for end in ("source", "target")} for row in EDGES]
    actual = predict(nodes=nodes, edges=edges)
    assert_same_scores(actual, predict())
    assert {row["split"] for row in actual} == {""}


def test_appended_edges_list_only_new_rows(train, predict):
    train(*ON_EDGES)
    appended = predict("history=append", edges=NEW_EDGES)
    assert_same_scores(appended, predict(edges=NEW_EDGES + EDGES)[:40])
    assert [(row["split"], row["label"]) for row in appended] == [
        ("", str(row["disputed"])) for row in NEW_EDGES
    ]


def test_dated_history_survives_overlap_and_other_format(train, predict):
    train(*ON_EDGES, "dataset.time=time", "dataset.snapshots=2")
    last_row = max(EDGES, key=lambda row: row["time"])
    later = [row | {"time": 5000} for row in NEW_EDGES]
    expected = predict(edges=later)
    assert_same_scores(predict(edges=[later[0] | {"time": last_row["time"]}, *later[1:]]), expected)
    assert_same_scores(predict(edges=[last_row, *later]), expected)
    with_commas = [row | {"amount": str(row["amount"]).replace(".", ",")} for row in later]
    assert_same_scores(predict(edges=with_commas, dialect={"delimiter": ";"}), expected)
    backdated = [later[0] | {"time": 500}, *later[1:]]
    assert "history=append" in predict(edges=backdated)
    assert len(predict("history=append", edges=backdated)) == 40


@pytest.mark.parametrize(
    ("name", "convert", "message"),
    [
        ("amount", lambda value: value * 1000, "outside the training range"),
        ("amount", lambda value: "", "40 of 40 rows have a blank"),
        ("kind", lambda value: value[:2], "40 of 40 rows have a value that training never saw"),
    ],
)
def test_shifted_column_stops(train, predict, name, convert, message):
    train(*ON_EDGES)
    shifted = [row | {name: convert(row[name])} for row in NEW_EDGES]
    error = predict("history=append", edges=shifted)
    assert f"column {name}" in error and message in error and "check_ranges=false" in error
    assert len(predict("history=append", "check_ranges=false", edges=shifted)) == 40
    assert len(predict("history=append", edges=shifted[:3])) == 3


def test_seeds_with_different_splits_are_mixed(train, predict, tmp_path):
    train(*ON_NODES, "dataset.split_seed=seed", "runs=2", "executor.workers=1")
    first, second = (
        [row["split"] for row in predict(f"run={path}")] for path in list_run_directories(tmp_path)
    )
    assert [row["split"] for row in predict()] == [
        a if a == b else "mixed" for a, b in zip(first, second, strict=True)
    ]
