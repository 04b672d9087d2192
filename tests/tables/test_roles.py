"""What becomes a feature, a label and a split."""

import json

import numpy as np
import pytest
import torch

from gnn_runner.data.splits import split_stratified
from gnn_runner.data.tables.leakage import compute_explained_fraction
from gnn_runner.data.tables.load import load_table
from gnn_runner.errors import InputError
from tests.commands import read_results
from tests.table_fixtures import (
    ON_EDGES,
    ON_NODES,
    make_payment_tables,
    read_csv,
    write_csv,
    write_payment_tables,
)


@pytest.fixture
def load(tmp_path):
    """Load the payment tables with some more node columns, each a function of the row's number and cells."""

    def load_with_columns(columns=None, **options):
        nodes, edges = make_payment_tables()
        for number, row in enumerate(nodes):
            row |= {name: make(number, row) for name, make in (columns or {}).items()}
        return load_table(**write_payment_tables(tmp_path, nodes, edges) | {"label": "risky"} | options)

    return load_with_columns


def features(dataset, table="node"):
    return {
        feature["name"]: feature["kind"] for feature in dataset.preprocessing["table"][f"{table}_features"]
    }


def test_ids_round_trip_as_text(gnn_run, tmp_path):
    special_ids = ["007", "7", "7.0", "NA", "9007199254740993123", "null", "@ann", "-5", 'a "b", c', "名"]
    ids = special_ids + [f"n{number}" for number in range(30)]
    nodes = [{"id": name, "risky": number % 2} for number, name in enumerate([*ids, "alone", "=1+1"])]
    edges = [{"source": a, "target": b} for a, b in zip(ids, [*ids[1:], "unlisted"], strict=True)]
    edges += [edges[0], {"source": "7", "target": "7"}]
    dataset = load_table(**write_payment_tables(tmp_path, nodes, edges), label="risky")
    assert dataset.graphs[0].edge_index.T.tolist() == [
        *([n, n + 1] for n in range(39)),
        [39, 42],
        [0, 1],
        [1, 1],
    ]
    gnn_run(*ON_NODES, "trainer.max_epochs=1")
    assert "1 cell began like a formula" in gnn_run("predict", "run=outputs").out
    scores = read_csv(tmp_path / "scores.csv")
    assert [row["id"] for row in scores] == [*ids, "alone", "'=1+1", "unlisted"]
    assert all(0 < float(row["probability_1"]) < 1 for row in scores)


def test_duplicate_id_error_names_rows(load):
    with pytest.raises(InputError, match=r"rows 5, 11: the id '003'"):
        load({"id": lambda number, row: "003" if number == 9 else row["id"]})


EXTRAS = {
    "opened": lambda n, _: f"20{n % 20:02}-03-{1 + n % 28:02}",
    "active": lambda n, _: ["true", "false", ""][n % 3],
    "memo": lambda n, _: f"note {n}",
    "branch_id": lambda n, _: n % 5,
    "line": lambda n, _: n + 1,
    "same": lambda n, _: "x",
    "fold": lambda n, _: ["train", "Train", "val", "test"][n % 4],
}


def test_non_feature_columns_are_excluded(load):
    assert features(load(EXTRAS)) == {
        "age": "number",
        "plan": "category",
        "opened": "date",
        "active": "boolean",
    }
    assert features(load(EXTRAS), "edge") == {"amount": "number", "kind": "category", "disputed": "number"}
    named = load(EXTRAS, features="time,branch_id", categories="branch_id", edge_features="[]", split="fold")
    assert features(named) == {"time": "number", "branch_id": "category"}
    assert named.num_edge_features is None and named.graphs[0].val_mask.nonzero()[:3, 0].tolist() == [
        2,
        6,
        10,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "risky"}, "risky is label"),
        ({"features": "memo"}, "free text"),
        ({"features": "id"}, "id is id"),
        ({"exclude": "aeg"}, "Did you mean age"),
        ({"label": "id"}, "cannot be the label"),
        ({"edge_label": "disputed"}, "not both"),
        ({"label": None}, "There is no label"),
        ({"label": "same"}, "only the value 'x'"),
        ({"positive": "yse"}, "no number"),
        ({"label": "plan"}, "'NA' may be a class or a missing label"),
        ({"label": "fold", "positive": "tset"}, "Did you mean test"),
        ({"label": "fold", "positive": "<3"}, "holds text"),
        ({"label": "fold", "task": "binary"}, "dataset.positive"),
        ({"label": "fold", "top_k": 3}, "binary label"),
        ({"split": "plan"}, "row 2.*not train, val or test"),
        ({"split": "fold", "split_seed": 1}, "split_seed has no effect"),
        ({"snapshots": 3}, "without dataset.time"),
        ({"time": "time", "split": "fold"}, "Give one"),
        ({"time": "opened"}, "payments.csv has no column 'opened'"),
        ({"time": "time", "val_from": "900", "test_from": "800"}, "must come before"),
    ],
)
def test_invalid_option_is_rejected(load, options, message):
    with pytest.raises(InputError, match=message):
        load(EXTRAS, **options)


@pytest.mark.parametrize(
    ("values", "options", "task", "classes", "first"),
    [
        (["no", "Yes", ""], {}, "binary", ("Yes",), [[0], [1], [np.nan]]),
        (["ok", "fraud", "OK"], {}, "binary", ("fraud",), [[0], [1], [0]]),
        (["-3", "0", "NA", "5"], {"positive": "<0"}, "binary", ("<0",), [[1], [0], [np.nan], [0]]),
        (["<=50K", ">50K"], {"positive": ">50k"}, "binary", (">50K",), [[0], [1]]),
        (["a", "b", "c"], {"positive": "!=a"}, "binary", ("not a",), [[0], [1], [1]]),
        (["NA", "EU", "", "AS", "SA"], {}, "multiclass", ("AS", "EU", "NA", "SA"), [2, 1, -1, 0]),
        (["ok", "fraud", "NA", "ok"], {"task": "binary"}, "binary", ("fraud",), [[0], [1], [np.nan], [0]]),
        (["b", "s", "b"], {"label": "risky,active"}, "multilabel", ("risky=s", "active"), [[0, 1], [1, 0]]),
        (["2", "0", "1"], {}, "multiclass", ("0", "1", "2"), [2, 0, 1]),
        (["10", "9", "100"], {"task": "multiclass"}, "multiclass", ("9", "10", "100"), [1, 0, 2]),
        (["1.5", "", "-2", "7"], {}, "regression", ("risky",), [[1.5], [np.nan], [-2], [7]]),
        (
            ["a;b", "b", "", "c|a"],
            {},
            "multilabel",
            ("a", "b", "c"),
            [[1, 1, 0], [0, 1, 0], [np.nan] * 3, [1, 0, 1]],
        ),
        (
            ["1", "0", "0"],
            {"label": "risky,active"},
            "multilabel",
            ("risky", "active"),
            [[1, 1], [0, 0], [0, np.nan]],
        ),
    ],
)
def test_task_inference(load, values, options, task, classes, first):
    dataset = load({"risky": lambda n, _: values[n % len(values)], "active": EXTRAS["active"]}, **options)
    assert (dataset.task, dataset.classes) == (task, classes)
    np.testing.assert_array_equal(dataset.graphs[0].y[: len(first)], first)


def test_encoders_are_fitted_on_training_rows(load):
    fold = {"fold": EXTRAS["fold"]}
    changed = fold | {
        "age": lambda n, row: row["age"] if n % 4 < 2 else 1e9,
        "plan": lambda n, row: row["plan"] if n % 4 < 2 else "new",
    }
    one, other = (load(columns, split="fold") for columns in (fold, changed))
    # The digests of categories are salted by the file's content.
    for dataset in (one, other):
        for feature in dataset.preprocessing["table"]["node_features"]:
            feature |= {"categories": len(feature["categories"]), "salt": None}
    assert one.preprocessing["table"]["node_features"] == other.preprocessing["table"]["node_features"]
    assert torch.equal(one.graphs[0].x[::4], other.graphs[0].x[::4]) and other.graphs[0].x.abs().max() <= 6


def test_edge_channels_preserve_sign_and_order(load):
    dataset, amounts = load(), np.array([row["amount"] for row in make_payment_tables()[1]])
    channels = dict(zip(dataset.edge_names, dataset.graphs[0].edge_attr.T.numpy(), strict=True))
    signed = channels["amount"] - channels["amount (negative)"]
    assert all(values.min() >= 0 for values in channels.values()) and np.abs(signed).max() < 10
    assert (np.sign(signed) == np.sign(amounts)).all() and (np.diff(signed[amounts.argsort()]) >= 0).all()
    assert channels["kind=wire"].tolist() == [row["kind"] == "wire" for row in make_payment_tables()[1]]


@pytest.mark.parametrize("model", ["gat", "egnn_c"])
def test_featureless_nodes_learn_from_edge_amounts(gnn_run, tmp_path, model):
    nodes, edges = make_payment_tables(500, 2500)
    received = {row["id"]: 0 for row in nodes}
    for row in edges:
        received[row["target"]] += row["amount"]
    nodes = [{"id": name, "risky": int(total > 2000)} for name, total in received.items()]
    write_payment_tables(
        tmp_path, nodes, [{key: row[key] for key in ("source", "target", "amount")} for row in edges]
    )
    gnn_run(*ON_NODES, f"model={model}", "trainer.max_epochs=150")
    assert read_results(tmp_path)[0]["test"]["roc_auc"] > 0.95


@pytest.mark.parametrize(
    "leak", [lambda n, row: f"case {row['risky']} {n % 3}", lambda n, row: n if row["risky"] == "yes" else ""]
)
def test_target_leakage_stops_unless_excluded_or_listed(gnn_run, tmp_path, leak):
    nodes, edges = make_payment_tables()
    write_payment_tables(tmp_path, [row | {"closed": leak(n, row)} for n, row in enumerate(nodes)], edges)
    overrides = *ON_NODES, "trainer.max_epochs=1"
    completed = gnn_run(*overrides)
    assert (
        completed.status == 2
        and "closed probably leaks the label" in completed.err
        and not read_results(tmp_path)
    )
    output = gnn_run("inspect", *ON_NODES).out
    assert output.count("TARGET LEAKAGE") == 1 and "STOPS TRAINING" in output
    assert (
        gnn_run(*overrides, "dataset.exclude=closed").status
        == gnn_run(*overrides, "dataset.features=closed").status
        == 0
    )


def test_explained_fraction_separates_rare_positives_from_noise():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 20_000))
    rare = (x > 2.6).astype(np.float32)[:, None]
    assert (
        compute_explained_fraction(x, rare, False) > 0.95
        and compute_explained_fraction(noise, rare, False) < 0.05
    )
    assert compute_explained_fraction(x, (x + noise)[:, None], False) == pytest.approx(0.48, abs=0.04)
    # A file sorted by its label does not make a two-valued column look informative.
    assert compute_explained_fraction(noise > 0, np.sort(x > 0).astype(int), True) < 0.05


def test_stratified_split_follows_fractions_per_class():
    y = np.repeat([-1, 0, 1, 2, 3], [5, 1000, 20, 3, 1])
    split = split_stratified("multiclass", y, [0.6, 0.2, 0.2], 0)
    assert [np.bincount(split[y == k], minlength=3).tolist() for k in range(4)] == [
        [600, 200, 200],
        [12, 4, 4],
        [1, 1, 1],
        [1, 0, 0],
    ]
    assert (split[:5] == -1).all() and (split != split_stratified("multiclass", y, [0.6, 0.2, 0.2], 1)).any()


def test_split_without_positives_is_rejected(gnn_run, tmp_path):
    nodes, edges = make_payment_tables()
    write_payment_tables(
        tmp_path, nodes, [row | {"disputed": row["disputed"] * (row["time"] < 700)} for row in edges]
    )
    completed = gnn_run(*ON_EDGES, "dataset.time=time")
    assert completed.status == 2 and "The test split has no positives" in completed.err


def test_inspect_reports_counts_and_unmatched_ids(gnn_run, tmp_path):
    write_csv(tmp_path / "accounts.csv", [{"id": name} for name in ("a", "b", "lonely")])
    write_csv(tmp_path / "payments.csv", [{"from": a, "to": b} for a, b in ("ab", "ab", "bb", "bz")])
    output = gnn_run("inspect", *ON_NODES[:3]).out
    assert "4 nodes and 4 edges, of which 1 repeat a pair and 1 are self-edges" in output
    assert "accounts.csv: 1 id, such as 'lonely'" in output and "payments.csv: 1 id, such as 'z'" in output
    assert "There is no label" in output and not (tmp_path / "outputs").exists()
    assert "demo (synthetic): 1 graph, 1,500 nodes" in gnn_run("inspect").out


def test_shuffle_edge_features_permutes_row_attr(tmp_path):
    files = write_payment_tables(tmp_path, *make_payment_tables())
    plain, shuffled = (
        load_table(**files, edge_label="disputed", shuffle_edge_features=flag).graphs[0]
        for flag in (False, True)
    )
    for key in ("row_attr", "edge_attr"):
        assert not torch.equal(plain[key], shuffled[key]) and torch.equal(
            plain[key].sort(0)[0], shuffled[key].sort(0)[0]
        )


def test_edited_table_changes_run_identity(gnn_run, tmp_path):
    nodes, edges = make_payment_tables()
    for rows in (edges, edges[1:]):
        write_payment_tables(tmp_path, nodes, rows)
        assert "already" not in gnn_run(*ON_NODES, "trainer.max_epochs=1").out
    assert len(read_results(tmp_path)) == 2


def test_undirected_node_pair_shares_split(tmp_path):
    forward_edges = [
        {"source": n, "target": n + 1, "y": int(n % 5 == 0), "part": "train"} for n in range(100)
    ]
    reverse_edges = [
        row | {"source": row["target"], "target": row["source"], "part": "test"} for row in forward_edges
    ]
    edges = write_csv(tmp_path / "edges.csv", [*forward_edges, *reverse_edges, forward_edges[0] | {"y": ""}])

    def get_set_indices(**options):
        (graph,) = load_table(edges=edges, exclude="part", **options).graphs
        return torch.stack([graph.train_mask, graph.val_mask, graph.test_mask]).split(100, 1)

    one, other, unlabelled = get_set_indices(directed=False)
    assert one.equal(other) and not unlabelled.any()
    assert one.sum(1).tolist() == [60, 20, 20] and one[:, ::5].sum(1).tolist() == [12, 4, 4]
    assert torch.equal(*get_set_indices(directed=True)[:2])
    column_split = load_table(edges=edges, directed=False, split="part")
    assert "also have the pair of nodes of 100 held-out rows" in column_split.notes[1]


def test_rgat_merges_relations_only_on_request(gnn_run, tmp_path):
    nodes, edges = make_payment_tables()
    write_payment_tables(tmp_path, nodes, [row | {"kind": f"type {i % 40}"} for i, row in enumerate(edges)])
    overrides = *ON_NODES, "model=rgat", "trainer.max_epochs=1"
    result = gnn_run(*overrides)
    assert result.status == 2 and "kind has 40 relations" in result.err and not read_results(tmp_path)
    for limit, relation_count in ((40, 40), (16, 17)):
        assert gnn_run(*overrides, f"dataset.max_edge_categories={limit}", f"out=top{limit}").status == 0
        metadata = json.loads(next(tmp_path.glob(f"top{limit}/**/model.json")).read_text())
        assert len(metadata["arguments"]["edge_categories"]["kind"]) == relation_count
