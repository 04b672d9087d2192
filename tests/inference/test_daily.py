"""`predict history=append` and `explain` with node types, label features and observation windows."""

import shutil
from collections import Counter

import numpy as np
import pytest

from gnn_runner.inference.daily_files import shorten_paths
from tests.table_fixtures import (
    ON_EDGES,
    get_column,
    make_payment_tables,
    read_csv,
    write_csv,
    write_payment_tables,
)

FLAT = (
    "dataset=table",
    "dataset.nodes=accounts.csv",
    "dataset.entity_columns=device,address",
    "dataset.label=fraud",
)
NAMED = (
    "dataset=table",
    "dataset.nodes.account=accounts.csv",
    "dataset.nodes.shop=shops.csv",
    "dataset.edges.payment=payments.csv",
    "dataset.edges.payment.source_type=account",
    "dataset.edges.payment.target_type=shop",
    "dataset.entity_columns=device,address",
    "dataset.label=fraud",
)
LABELS, DATED = (
    ("dataset.label_features=true",),
    ("dataset.time=day", "dataset.snapshots=2", "dataset.label_delay=1"),
)


def mark_slow(overrides):
    return pytest.param(overrides, marks=pytest.mark.slow)


def make_accounts(start_index, row_count, first_day, day_count=1):
    """Return accounts whose ids, devices and addresses are all small integers, so that they collide."""
    random = np.random.default_rng(start_index)
    return [
        {
            "id": start_index + index,
            "day": first_day + index * day_count // row_count,
            "age": int(random.integers(18, 80)),
            "device": int(random.integers(20)),
            "address": int(random.integers(30)),
            "fraud": str(random.choice(["yes", "no"], p=[0.3, 0.7])),
        }
        for index in range(row_count)
    ]


def make_payments(accounts):
    return [
        {
            "source": row["id"],
            "target": row["age"] % shop_count,
            "day": row["day"],
            "amount": row["age"] + shop_count,
        }
        for row in accounts
        for shop_count in (7, 12)
    ]


def clear_labels(rows):
    return [row | {"fraud": ""} for row in rows]


ACCOUNTS, DAY_9, DAY_10 = make_accounts(0, 80, 0, 8), make_accounts(100, 8, 9), make_accounts(200, 8, 12)


@pytest.fixture
def train(gnn_run, tmp_path):
    def train_model(*overrides, accounts=ACCOUNTS):
        write_csv(tmp_path / "accounts.csv", accounts)
        if "dataset.nodes.shop=shops.csv" in overrides:
            write_csv(tmp_path / "shops.csv", [{"id": index, "size": index % 5} for index in range(12)])
            write_csv(tmp_path / "payments.csv", make_payments(accounts))
        is_network = "model=boosted_trees" not in overrides
        result = gnn_run(*overrides, *["trainer.max_epochs=3"] * is_network)
        assert result.status == 0, result

    return train_model


@pytest.fixture
def run_on_tables(gnn_run, tmp_path):
    """Run a subcommand with `tables`, the rows by option. Return its output table or its error message."""

    def run_subcommand(subcommand, *overrides, tables=None):
        files = [f"{key}={write_csv(tmp_path / f'{key}.csv', rows)}" for key, rows in (tables or {}).items()]
        has_table = any(item.startswith("dataset.") for item in (*files, *overrides))
        result = gnn_run(
            subcommand,
            "run=outputs",
            "to=output.csv",
            *["check_ranges=false"] * has_table,
            *files,
            *overrides,
        )
        assert result.status in (0, 2), result
        return result.err if result.status else read_csv(tmp_path / "output.csv")

    return run_subcommand


def get_scores(rows):
    return {row["id"]: float(row["probability_yes"]) for row in rows}


def select_scores(rows, accounts):
    scores = get_scores(rows)
    return pytest.approx({str(row["id"]): scores[str(row["id"])] for row in accounts}, abs=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [("model=gcn", *DATED), mark_slow(("model=gcn",)), mark_slow(("model=boosted_trees", *DATED))],
    ids=str,
)
def test_daily_files_equal_the_complete_table(train, run_on_tables, tmp_path, overrides):
    train(*FLAT, *LABELS, *overrides)
    today = clear_labels(DAY_10)
    complete = run_on_tables("predict", tables={"dataset.nodes": ACCOUNTS + DAY_9 + today})
    assert len(complete) == 96
    expected = select_scores(complete, today)

    (tmp_path / "days").mkdir()
    (tmp_path / "days/8.csv").write_text("id,day,age,device,address\n")
    write_csv(tmp_path / "days/9.csv", [{key: row[key] for key in list(row)[-2::-1]} for row in DAY_9])
    write_csv(tmp_path / "days/10.csv", today)
    daily = "history=append", "dataset.nodes=days"
    unconfirmed = run_on_tables("predict", *daily)
    assert [row["id"] for row in unconfirmed] == [str(row["id"]) for row in DAY_9 + today]
    assert "boosted" in overrides[0] or select_scores(unconfirmed, today) != expected

    confirmed = [{"id": row["id"], "fraud": row["fraud"]} for row in DAY_9]
    assert (
        get_scores(run_on_tables("predict", *daily, "latest_only=true", tables={"labels": confirmed}))
        == expected
    )
    write_csv(tmp_path / "days/10.csv", DAY_9 + today)
    assert get_scores(run_on_tables("predict", *daily, "latest_only=true")) == expected


def test_daily_files_apply_in_numeric_order(train, gnn_run, run_on_tables, tmp_path):
    train(*FLAT, *LABELS, "model=boosted_trees", "model.trees=2")
    for directory in ("days", "labels"):
        (tmp_path / directory).mkdir()
    # The third file restores the inputs of the first, and repeats the other row of the second.
    for day, age in enumerate((30, 40, 30)):
        write_csv(tmp_path / f"days/{day}.csv", clear_labels([DAY_9[0] | {"age": age}, DAY_9[1 + bool(day)]]))
    (tmp_path / "labels/8.csv").write_text("id,fraud\n")
    (tmp_path / "labels/9.csv").write_text("id,fraud\n100,no\n")
    (tmp_path / "labels/10.csv").write_text("fraud,id\nyes,100\n")
    daily = "history=append", "dataset.nodes=days", "latest_only=true", "labels=labels"
    result = gnn_run("predict", "run=outputs", *daily)
    assert [(row["id"], row["label"]) for row in read_csv(tmp_path / "scores.csv")] == [("100", "yes")]
    assert "1 new label, 1 of them yes" in result.out and "last file by name is 2.csv" in result.out


@pytest.mark.slow
def test_empty_files_are_skipped_if_another_has_rows(train, gnn_run, run_on_tables, tmp_path):
    train(*NAMED, *LABELS, *DATED, "model=boosted_trees", "model.trees=2")
    (tmp_path / "empty.csv").write_text("source,target,day,amount\n")
    empty = "history=append", "dataset.edges.payment=empty.csv", "labels=empty.csv"
    assert len(run_on_tables("predict", *empty, tables={"dataset.nodes.account": DAY_9})) == len(DAY_9)
    assert "empty.csv has no rows" in run_on_tables("predict", *empty)

    (tmp_path / "days").mkdir()
    write_csv(tmp_path / "days/01-02.csv", DAY_10), write_csv(tmp_path / "days/31-01.csv", DAY_9)
    daily = "run=outputs", "history=append", "dataset.nodes.account=days", "latest_only=true"
    assert "01-02.csv has later times" in gnn_run("predict", *daily).out
    (tmp_path / "days/32-01.csv").touch()
    assert "32-01.csv has no rows" in gnn_run("predict", *daily).err

    shutil.rmtree(next((tmp_path / "outputs").rglob("tables")))
    files = "dataset.nodes.account=accounts.csv", "dataset.nodes.shop=shops.csv"
    assert "requires its copy" in run_on_tables("predict", *files, "dataset.edges.payment=payments.csv")


def test_file_names_remain_distinct():
    assert shorten_paths(["/days/1/rows.csv", "/days/2/rows.csv"]) == ["1/rows.csv", "2/rows.csv"]
    assert shorten_paths(["days/rows.csv"]) == ["rows.csv"]


def test_confirmed_label_of_unknown_class_is_rejected(train, run_on_tables):
    accounts = [row | {"fraud": "fraud" if row["fraud"] == "yes" else "benign"} for row in ACCOUNTS]
    train(*FLAT, *LABELS, "model=mlp", "dataset.positive=fraud", accounts=accounts)
    assert "'yes'" in run_on_tables("predict", tables={"labels": [{"id": 1, "fraud": "yes"}]})
    assert len(run_on_tables("predict", tables={"labels": [{"id": 1, "fraud": "FRAUD"}]})) == len(accounts)


@pytest.mark.slow
def test_invalid_daily_input_names_its_cause(train, run_on_tables):
    train(*FLAT, *LABELS, "model=mlp")
    label_only = dict.fromkeys(DAY_9[0], "") | {"id": 3, "fraud": "yes"}
    for overrides, tables, message in [
        ((), {"dataset.nodes": DAY_9}, "history=append"),
        (("latest_only=true",), {"dataset.nodes": DAY_9}, "requires history=append"),
        (("history=append",), {"dataset.nodes": ACCOUNTS[:3]}, "there are none"),
        (("history=append",), {"dataset.nodes": [*DAY_9, label_only]}, "labels=FILE"),
        ((), {"dataset.edges": DAY_9}, "Its tables are dataset.nodes."),
        ((), {"labels": [{"id": 999, "fraud": "yes"}]}, "matches no row"),
        ((), {"labels": [{"id": 1, "fraud": "maybe"}]}, "'maybe'"),
    ]:
        assert message in run_on_tables("predict", *overrides, tables=tables)


@pytest.mark.slow
def test_named_tables_list_new_or_linked_accounts(train, run_on_tables):
    train(*NAMED, "model=rgat")
    nodes_key, edges_key = "dataset.nodes.account", "dataset.edges.payment"
    payments = make_payments(DAY_9 + ACCOUNTS[:2])
    complete = run_on_tables(
        "predict", tables={nodes_key: ACCOUNTS + DAY_9, edges_key: make_payments(ACCOUNTS) + payments}
    )
    appended = run_on_tables("predict", "history=append", tables={nodes_key: DAY_9, edges_key: payments})
    assert get_scores(appended) == select_scores(complete, DAY_9)
    linked = run_on_tables("predict", "history=append", tables={edges_key: payments[-4:]})
    assert [row["id"] for row in linked] == ["0", "1"]


@pytest.mark.slow
def test_each_daily_edge_file_sees_the_earlier_ones(gnn_run, run_on_tables, tmp_path):
    nodes, edges = make_payment_tables(30, 120)
    write_payment_tables(tmp_path, nodes, edges)
    dated = "dataset.time=time", "dataset.snapshots=2", "dataset.label_delay=0"
    gnn_run(*ON_EDGES, *dated, *LABELS, "model=gcn", "trainer.max_epochs=3")
    first, second = ([row | {"time": time, "disputed": ""} for row in edges[:6]] for time in (2000, 3000))
    (tmp_path / "days").mkdir()
    write_csv(tmp_path / "days/1.csv", first), write_csv(tmp_path / "days/2.csv", second)
    daily = "history=append", "dataset.edges=days"
    both, latest = run_on_tables("predict", *daily), run_on_tables("predict", *daily, "latest_only=true")
    assert [(row["file"], row["row"]) for row in both[5:7]] == [("1.csv", "7"), ("2.csv", "2")]
    scores = get_column(both, "probability_1")
    assert get_column(latest, "probability_1") == pytest.approx(scores[6:], abs=1e-6)
    assert scores[:6] != pytest.approx(scores[6:], abs=1e-4)
    confirmed = run_on_tables("predict", *daily, tables={"labels": [first[0] | {"disputed": 1}]})
    changes = get_column(confirmed, "probability_1") - scores
    assert confirmed[0]["label"] == "1" and not changes[:6].any() and changes[6]


@pytest.mark.parametrize(
    "overrides",
    [
        (*FLAT, "model=rgat", *DATED, "dataset.observation_window=1"),
        mark_slow((*NAMED, "model=rgat", *DATED, "dataset.observation_window=1")),
        mark_slow(
            (
                *NAMED,
                "model=gcn",
            )
        ),
        mark_slow(
            (
                *NAMED,
                "model=mlp",
            )
        ),
        mark_slow((*NAMED, "model=gat", *DATED)),
        mark_slow(
            (
                *NAMED,
                "model=boosted_trees",
            )
        ),
        mark_slow((*NAMED, "model=boosted_trees", *DATED)),
    ],
    ids=str,
)
def test_changes_match_deleting_rows_and_blanking_cells(train, run_on_tables, tmp_path, overrides):
    train(*overrides, *LABELS)
    nodes_key, node_type = (
        ("dataset.nodes", "node") if FLAT[1] in overrides else ("dataset.nodes.account", "account")
    )
    node, payments = "66", make_payments(ACCOUNTS)
    rows = run_on_tables("explain", f"node={node}", "candidates=25", "top=25")
    full_score = get_scores(run_on_tables("predict"))[node]
    # One row for each relation, for the node's own edges and for the others.
    checked_rows = {(row["relation"], row["source"] == node): row for row in reversed(rows)}
    assert len(checked_rows) >= 3 and get_column(rows, "change if removed")[0]
    for (relation, _), row in checked_rows.items():
        index = int(row["row"]) - 2
        assert (row["source type"], row["target type"]) == (node_type, relation.replace("payment", "shop"))
        if relation == "payment":
            assert [row[key] for key in ("source", "amount")] == [
                str(payments[index][k]) for k in ("source", "amount")
            ]
            tables = {"dataset.edges.payment": payments[:index] + payments[index + 1 :]}
        else:
            assert (row["source"], row["target"]) == (str(index), str(ACCOUNTS[index][relation]))
            tables = {nodes_key: [r | {relation: ""} if r["id"] == index else r for r in ACCOUNTS]}
        reduced_score = get_scores(run_on_tables("predict", "history=replace", tables=tables))[node]
        assert float(row["change if removed"]) == pytest.approx(reduced_score - full_score, abs=1e-6)
        assert row["source label"] in ("", ACCOUNTS[int(row["source"])]["fraud"] * (row["source"] != node))


@pytest.mark.slow
def test_plot_and_attention_name_types_and_escape_text(train, gnn_run, tmp_path):
    device = "=<b>$x$"
    train(
        *FLAT, "model=gat", accounts=[row | {"device": device} if row["id"] < 3 else row for row in ACCOUNTS]
    )
    result = gnn_run("explain", "run=outputs", "node=0", "candidates=10", "attention=attention.csv")
    assert result.status == 0 and device in result.out
    assert "<b>$x$" not in (tmp_path / "explain-0.html").read_text(encoding="utf-8")
    rows = [row for row in read_csv(tmp_path / "attention.csv") if (row["layer"], row["head"]) == ("1", "0")]
    counts = Counter((row["relation"], row["sender_type"], row["receiver_type"]) for row in rows)
    assert (
        counts["device", "device", "node"]
        == counts["address", "node", "address"]
        == counts["", "node", "node"]
        == 80
    )
    assert {row["row"] for row in rows if row["sender"] == f"'{device}"} == {"", "2", "3", "4"}


@pytest.mark.slow
def test_builtin_dataset_with_label_features_is_explained(gnn_run, run_on_tables):
    gnn_run("model=gcn", *LABELS, "trainer.max_epochs=3")
    rows = run_on_tables("explain", "node=12", "candidates=10")
    assert get_column(rows, "change if removed")[0] and any(row["target label"] for row in rows)


@pytest.mark.slow
def test_link_ids_are_looked_up_by_type(gnn_run, run_on_tables, tmp_path):
    payments = make_payments(ACCOUNTS)
    write_csv(tmp_path / "payments.csv", payments)
    types = "dataset.source_type=account", "dataset.target_type=shop"
    gnn_run(
        "dataset=table",
        "dataset.edges=payments.csv",
        *types,
        "dataset.task=link_prediction",
        "trainer.max_epochs=2",
    )
    rows = run_on_tables("predict", tables={"pairs": payments[:6]})
    assert {row["linked"] for row in rows} == {"true"}
    latest = "history=append", "latest_only=true"
    assert "no effect" in run_on_tables("predict", *latest, tables={"dataset.edges": payments[:6]})
    links = run_on_tables("predict", "node=3", "top_k=50")
    linked_shops = {row["target"] for row in payments if row["source"] == 3}
    assert {int(row["target"]) for row in links} == {row["target"] for row in payments} - linked_shops
    assert run_on_tables("explain", "source=3", "target=3", "candidates=10")[0]["target type"] == "shop"


@pytest.mark.slow
def test_typed_edge_labels_are_appended_and_explained(gnn_run, run_on_tables, tmp_path):
    payments = [row | {"fraud": int(row["amount"] % 3 == 0)} for row in make_payments(ACCOUNTS)]
    write_csv(tmp_path / "payments.csv", payments[:150])
    types = "dataset.source_type=account", "dataset.target_type=shop"
    gnn_run(
        "dataset=table",
        "dataset.edges=payments.csv",
        *types,
        "dataset.edge_label=fraud",
        *LABELS,
        "trainer.max_epochs=3",
    )
    today = payments[150:]
    scores = run_on_tables("predict", "history=append", tables={"dataset.edges": today})
    assert [row["source"] for row in scores] == [str(row["source"]) for row in today]
    rows = run_on_tables("explain", "history=append", "row=2", tables={"dataset.edges": today})
    (sibling,) = (row for row in rows if (row["file"], row["row"]) == ("dataset.edges.csv", "3"))
    reduced = run_on_tables("predict", "history=append", tables={"dataset.edges": today[:1] + today[2:]})
    change = float(reduced[0]["probability_1"]) - float(scores[0]["probability_1"])
    assert float(sibling["change if removed"]) == pytest.approx(change, abs=1e-6)
