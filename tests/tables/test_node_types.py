"""Node types and relations: entity columns, endpoint types and named tables."""

import json

import numpy as np
import pytest
import torch

from gnn_runner.data.label_features.features import KnownLabels, LabelFeatures
from gnn_runner.data.label_features.neighborhoods import NodeNeighborhoods
from gnn_runner.data.tables.load import load_table
from gnn_runner.data.tables.type_checks import are_different_entities
from gnn_runner.errors import InputError
from tests.table_fixtures import read_csv, write_csv

NAMED_TABLES = {
    "nodes": {"device": "devices.csv", "account": "accounts.csv"},
    "edges": {
        "login": {"path": "logins.csv", "source_type": "account", "target_type": "device"},
        "payment": {"path": "payments.csv", "source_type": "account", "target_type": "account"},
    },
}
PURCHASES = {
    "edges": "purchases.csv",
    "source": "customer_id",
    "target": "merchant_id",
    "edge_label": "fraud",
}
FLAT_TABLE = {"nodes": "accounts.csv", "entity_columns": "phone,address", "label": "fraud"}
PURCHASE_TYPES = {"source_type": "customer", "target_type": "merchant"}


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    """Write tables in which the ids of all types are small integers, and return their rows by file stem."""
    monkeypatch.chdir(tmp_path)
    rows = {
        "accounts": [
            {"id": i, "age": i * 7 % 11, "phone": i % 4, "address": i % 5, "day": i, "fraud": int(i % 3 == 0)}
            for i in range(30)
        ],
        "devices": [{"device_id": i, "age": 100 * i} for i in range(6)],
        "logins": [
            {"account_id": i % 30, "device_id": i % 7, "amount": i % 5, "day": i % 31} for i in range(60)
        ],
        "payments": [
            {"source": i % 30, "target": (i * 7 + 1) % 29, "amount": i % 9, "day": i % 31} for i in range(50)
        ],
        "purchases": [
            {"customer_id": i % 40, "merchant_id": i % 15, "fraud": int(i % 7 == 0)} for i in range(100)
        ],
    }
    for name, table_rows in rows.items():
        write_csv(tmp_path / f"{name}.csv", table_rows)
    return rows


def count_types(dataset):
    return dict(zip(dataset.node_types, dataset.graphs[-1].node_type.bincount().tolist(), strict=True))


def test_entity_columns_link_rows_that_share_a_value(tmp_path, tables):
    rows = tables["accounts"]
    for row, phone in zip(rows, ["", "NULL", "2.0", "n/a"], strict=False):
        row["phone"] = phone
    write_csv(tmp_path / "accounts.csv", rows)
    dataset = load_table(nodes="accounts.csv", entity_columns="phone,address", label="fraud")
    (graph,) = dataset.graphs
    assert count_types(dataset) == {"node": 30, "phone": 4, "address": 5}
    assert dataset.relations == ("phone", "address")
    assert graph.ends.tolist() == [list(range(30))]
    assert torch.equal(graph.edge_attr[:, 1:], torch.eye(2)[graph.edge_type])
    assert [f["name"] for f in dataset.preprocessing["table"]["node_features"]] == ["age", "day"]
    incidence = torch.zeros(39, 39).index_put_(
        tuple(graph.edge_index[:, graph.edge_type == 0]), torch.tensor(1.0)
    )
    phones = torch.tensor([torch.nan, torch.nan, 2, torch.nan, *(i % 4 for i in range(4, 30))])
    assert torch.equal((incidence @ incidence.T)[:30, :30].bool(), phones[:, None] == phones)


def test_rows_without_a_unique_id_are_numbered_and_a_placeholder_is_noted(tmp_path):
    rows = [{"user_id": i % 9, "card": "0000" if i % 2 else i, "label": int(i % 3 == 0)} for i in range(60)]
    dataset = load_table(nodes=write_csv(tmp_path / "flat.csv", rows), entity_columns="card")
    notes = " ".join(dataset.notes)
    assert count_types(dataset) == {"node": 60, "card": 31}
    assert "a row's id is its row number" in notes
    assert "column card: 30 of 60 rows have the value of row 3" in notes


def test_entity_spellings_give_the_graph_of_the_clean_file(tmp_path, tables):
    def load_graph(spellings, **options):
        rows = [
            row | {"address": spellings[row["id"] % 4].format(row["address"])} for row in tables["accounts"]
        ]
        write_csv(tmp_path / "accounts.csv", rows)
        return load_table(**FLAT_TABLE, **options).graphs[0]

    spellings = "{} Main St", "{}\u00a0Main St", "{} MAIN  st", "{} Main St\u200b"
    expected, actual = load_graph(spellings[:1] * 4), load_graph(spellings)
    assert torch.equal(actual.edge_index, expected.edge_index) and torch.equal(actual.x, expected.x)
    assert load_graph(spellings, exact_entities=True).num_nodes == expected.num_nodes + 15


def test_listed_ids_stay_distinct_and_entity_values_match_them(tmp_path):
    write_csv(tmp_path / "a.csv", [{"id": i, "Device": "aABb"[i % 4], "label": i % 2} for i in range(12)])
    write_csv(tmp_path / "d.csv", [{"device": name, "size": i} for i, name in enumerate("aAb")])
    (graph,) = load_table(nodes={"account": "a.csv", "device": "d.csv"}, entity_columns="device").graphs
    assert graph.edge_index[1].tolist() == [12, 13, 14, 14] * 3


def test_entity_columns_share_a_type():
    dataset = load_table(**FLAT_TABLE | {"entity_columns": "[phone:place, Address:Place]"})
    assert (count_types(dataset), dataset.relations) == ({"node": 30, "place": 5}, ("phone", "address"))
    assert dataset.graphs[0].edge_index[1].tolist() == [30 + i % n for n in (4, 5) for i in range(30)]
    dataset = load_table(nodes={"user": "accounts.csv"}, entity_columns="phone:user", label="fraud")
    assert dataset.graphs[0].edge_index.tolist() == [list(range(30)), [i % 4 for i in range(30)]]


def test_saved_index_is_no_id_and_unusual_entity_columns_are_noted(tmp_path):
    rows = [
        {
            "Unnamed: 0": i,
            "card": f"4.1{i % 9}E+15",
            "case": "" if i % 3 else i,
            "ip": "",
            "y": int(i % 3 == 0),
        }
        for i in range(90)
    ]
    dataset = load_table(nodes=write_csv(tmp_path / "flat.csv", rows), entity_columns="card,case,ip")
    notes = " ".join(dataset.notes)
    assert dataset.preprocessing["table"]["layout"]["id"] is None
    assert "column card: row 2 has a number in scientific notation" in notes
    assert "Whether the column case is blank probably leaks" in notes
    assert "column ip: all cells are blank" in notes


def test_entity_columns_do_not_disable_the_check_for_hidden_edges(tmp_path, tables):
    write_csv(tmp_path / "payments.csv", [row | {"day": 40} for row in tables["payments"]])
    options = FLAT_TABLE | {"edges": "payments.csv", "time": "day", "snapshots": 1}
    assert "Set dataset.observation_window" in load_table(**options).validation_errors[0]
    assert not load_table(**options, observation_window=0).validation_errors


def test_appended_row_with_the_number_of_a_training_row_sees_all_labels():
    edge_index, node_keys = np.array([[0, 1], [2, 2]]), np.array([7, 7, 0])
    labels = KnownLabels(np.array([[np.nan], [1], [np.nan]]), ("fraud",))
    features = LabelFeatures(NodeNeighborhoods(edge_index, node_keys, directed=True), labels)
    column = features.names.index("nodes with a shared target: label count")
    assert features.compute_all_rows()[:2, column].expm1().tolist() == pytest.approx([1, 0])


def test_entity_edges_have_the_time_of_their_row():
    dataset = load_table(nodes="accounts.csv", entity_columns="phone", label="fraud", time="day", snapshots=2)
    assert [graph.num_edges for graph in dataset.graphs] == [0, 9, 18, 27 - 3]
    assert sum(graph.ends.shape[1] for graph in dataset.graphs) == 30


def test_endpoint_types_have_separate_ids():
    with pytest.raises(InputError, match=r"Set dataset\.source_type=customer dataset\.target_type=merchant"):
        load_table(**PURCHASES | {"edge_label": None, "task": "link_prediction"})
    assert count_types(load_table(**PURCHASES, **PURCHASE_TYPES)) == {"customer": 40, "merchant": 15}
    dataset = load_table(**PURCHASES, source_type="account", target_type="account")
    assert (dataset.num_nodes, dataset.node_types, dataset.validation_errors) == (40, (), ())
    assert not dataset.preprocessing["table"].keys() & {"node_types", "relations"}
    assert "typed_tables" not in dataset.preprocessing["table"]["layout"]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("userId", "movieId", True),
        ("Customer ID", "merchant", True),
        ("sender", "receiver", False),
        ("user_id", "friend_id", False),
        ("from_account", "to_customer", False),
    ],
)
def test_column_names_show_different_types(source, target, expected):
    assert are_different_entities(source, target) is expected


@pytest.mark.parametrize(
    ("names", "error_count"), [("donor_id,charity_id", 1), ("employee_id,manager_id", 0)]
)
def test_separate_counters_show_different_types(tmp_path, names, error_count):
    source, target = names.split(",")
    rows = [{source: i % 40, target: i % 15, "label": int(i % 7 == 0)} for i in range(100)]
    dataset = load_table(edges=write_csv(tmp_path / "e.csv", rows), source=source, target=target)
    assert len(dataset.validation_errors) == error_count


def test_single_node_table_has_the_type_that_names_its_id(tmp_path):
    write_csv(tmp_path / "m.csv", [{"merchant_id": i, "size": i % 4} for i in range(16)])
    assert count_types(load_table(**PURCHASES, **PURCHASE_TYPES, nodes="m.csv")) == {
        "merchant": 16,
        "customer": 40,
    }
    with pytest.raises(
        InputError, match=r"could list nodes of type customer or merchant.*dataset\.nodes\.customer="
    ):
        load_table(**PURCHASES, **PURCHASE_TYPES, nodes="accounts.csv")


def test_named_tables_have_their_own_encoders():
    dataset = load_table(**NAMED_TABLES, label="fraud", features="age", edge_features="amount")
    (graph,) = dataset.graphs
    assert count_types(dataset) == {"account": 30, "device": 7}
    assert dataset.edge_names[1:] == (
        "login.amount",
        "payment.amount",
        "(relation)=login",
        "(relation)=payment",
    )
    assert graph.ends.tolist() == [list(range(30))]
    accounts, devices = graph.x[:30, :6], graph.x[30:, :6]
    assert accounts[:, [0, 1, 3, 4, 5]].unique(dim=0).tolist() == [[1, 0, 0, 0, 0]]
    assert devices[:, :5].tolist() == [[0, 0, 0, 1, 0]] * 6 + [[0, 0, 0, 1, 1]]
    ages = torch.asinh(torch.arange(6) / 3)
    torch.testing.assert_close(devices[:6, 5], (ages - ages.mean()) / ages.std(correction=0))
    assert not graph.edge_attr[graph.edge_type == 1, 1].any()


def test_leakage_in_another_node_table_is_found(tmp_path):
    write_csv(tmp_path / "a.csv", [{"id": i, "device": i // 2, "fraud": int(i % 6 < 2)} for i in range(120)])
    write_csv(tmp_path / "d.csv", [{"id": i, "blocked": int(i % 3 == 0)} for i in range(60)])
    dataset = load_table(
        nodes={"account": "a.csv", "device": "d.csv"}, entity_columns="device", label="fraud"
    )
    assert count_types(dataset) == {"account": 120, "device": 60}
    assert "The column device.blocked probably leaks" in dataset.validation_errors[0]


@pytest.mark.parametrize("time", [None, "day"])
def test_links_and_negatives_have_the_types_of_the_first_relation(time):
    edges = dict(reversed(NAMED_TABLES["edges"].items()))
    dataset = load_table(
        edges=edges, task="link_prediction", directed=False, time=time, shares=[0.6, 0.2, 0.2]
    )
    for graph in dataset.graphs:
        assert not graph.node_type[graph.ends].any()
        assert not graph.node_type[graph.candidates.any(0)].any()
        if time:
            assert torch.isin(graph.ends, graph.edge_index[:, graph.edge_type == 0]).all()
    assert set(dataset.graphs[-1].edge_type.tolist()) == {0, 1}


def test_edge_labels_score_only_their_table(tmp_path, tables):
    rows = [row | {"label": index % 2} for index, row in enumerate(tables["payments"])]
    write_csv(tmp_path / "payments.csv", rows)
    dataset = load_table(**NAMED_TABLES, entity_columns="phone", time="day", snapshots=2)
    assert dataset.relations == ("payment", "login", "phone")
    assert sum(len(graph.y) for graph in dataset.graphs) == 50
    assert all(
        (graph.node_type[graph.ends] == dataset.node_types.index("account")).all() for graph in dataset.graphs
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": "logins.csv", "source_type": "account"}, "target_type go together"),
        ({"edges": "payments.csv", "entity_columns": "day"}, "entity_columns has no effect without"),
        (
            {"edges": {"login": {"path": "logins.csv", "sorce": "a"}}},
            r"no option dataset\.edges\.login\.sorce",
        ),
        ({"edges": {"a b": "logins.csv"}}, "a table's name is a letter"),
        ({"edges": {"payment": "payments.csv"}, "source": "a"}, "has no effect on named tables"),
        (NAMED_TABLES | {"edges": "payments.csv"}, r"Set dataset\.source_type and"),
        (NAMED_TABLES | {"label": "age"}, r"as in dataset\.label=device\.age"),
        (NAMED_TABLES | {"nodes": {"acount": "accounts.csv"}}, "has the node type acount"),
        ({"nodes": "accounts.csv", "entity_columns": "fraud", "label": "fraud"}, "cannot be the label"),
        (FLAT_TABLE | {"entity_columns": "phone:a,phone:b"}, "gives the column phone two types"),
        (FLAT_TABLE | {"exclude": "PHONE"}, r"cannot be in dataset\.exclude and"),
        (FLAT_TABLE | {"shuffle_edge_features": True}, "the edges have no features"),
        (FLAT_TABLE | {"check_join": False}, "check_join has no effect"),
        (FLAT_TABLE | {"na_values": "0,1,2,3,4", "time": "day"}, "so there are no edges"),
        ({"edges": "payments.csv", "exact_entities": True}, "exact_entities has no effect"),
        ({"edges": "payments.csv", "source_type": "user", "target_type": "User"}, "only in letter case"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        load_table(**options)


def test_named_tables_are_set_on_the_command_line_and_archived(gnn_run, tmp_path):
    overrides = (
        *(
            "dataset=table",
            "dataset.nodes={account:accounts.csv}",
            "dataset.nodes.account.id=id",
            "dataset.nodes.device=devices.csv",
        ),
        *("dataset.edges.login.source_type=account", "dataset.edges.login.target_type=device"),
        *("dataset.edges.login=logins.csv", "dataset.entity_columns=phone,address", "dataset.label=fraud"),
    )
    lines = [line.split() for line in gnn_run("inspect", *overrides).out.splitlines()]
    assert ["device", "7", "0"] in lines
    assert ["login", "account", "device", "60", "9"] in lines
    assert gnn_run(*overrides, "model=gcn", "trainer.max_epochs=2").status == 0
    (path,) = tmp_path.rglob("model.json")
    names = {file.name.partition("-")[0] for file in path.parent.glob("tables/*.parquet")}
    assert names == {"nodes.account", "nodes.device", "edges.login"}
    assert (
        gnn_run("predict", f"run={path.parent}", "dataset.edges.login=logins.csv", "to=scores.csv").status
        == 0
    )
    assert [row["id"] for row in read_csv(tmp_path / "scores.csv")] == list(map(str, range(30)))
    assert ".csv" not in json.dumps(json.loads(path.read_text())["dataset"])
