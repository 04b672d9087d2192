"""Missing ids, ids written as floats, and the check of how well the tables join."""

import pytest

from gnn_runner.data.tables.load import load_table
from gnn_runner.errors import InputError
from tests.table_fixtures import ON_NODES, make_payment_tables, read_csv, write_payment_tables


@pytest.fixture
def load_graph(tmp_path):
    """Load a ring of 100 nodes, given functions from a node's index to its id in each column."""

    def load(node_id=str, source=str, target=str, extra_columns=lambda index: {}, **options):
        nodes = [{"id": node_id(i), "risky": i % 2, **extra_columns(i)} for i in range(100)]
        edges = [{"source": source(i), "target": target((i + 1) % 100)} for i in range(100)]
        return load_table(**write_payment_tables(tmp_path, nodes, edges), label="risky", **options)

    return load


@pytest.mark.parametrize("column", ["node_id", "target"])
def test_float_ids_equal_integers(load_graph, column):
    assert (
        load_graph(**{column: lambda index: f"{index}.0"})
        .graphs[0]
        .edge_index.equal(load_graph().graphs[0].edge_index)
    )


def test_decimal_ids_stay_distinct(load_graph):
    assert load_graph(target=lambda index: {3: "3.0", 4: "4.5"}.get(index, index)).num_nodes == 102


@pytest.mark.parametrize(("marker", "options"), [("NULL", {}), ("", {}), ("-1", {"na_values": "-1"})])
def test_missing_endpoint_stops_or_is_skipped(load_graph, gnn_run, tmp_path, marker, options):
    options = options | {"target": lambda index: marker if index % 10 == 5 else index}
    with pytest.raises(InputError, match=r"row 6 \(and 9 more\), column target.*dataset.missing_ids=skip"):
        load_graph(**options)
    dataset = load_graph(**options, missing_ids="skip")
    assert (dataset.num_nodes, dataset.num_edges) == (100, 90)
    assert "Skipped 10 rows with a missing source or target." in dataset.notes
    gnn_run(*ON_NODES, "dataset.missing_ids=skip", f"dataset.na_values={marker}", "trainer.max_epochs=1")
    assert gnn_run("predict", "run=outputs").status == 0 and len(read_csv(tmp_path / "scores.csv")) == 100


def test_marker_is_id_if_listed_or_kept(load_graph):
    def rename(index):
        return "NA" if index == 5 else index

    assert load_graph(rename, rename, rename).num_nodes == 100
    assert load_graph(target=rename, missing_ids="keep").num_nodes == 101


def test_join_check_names_better_id_column(load_graph):
    options = {"node_id": lambda index: 7 + 1000 * index, "extra_columns": lambda index: {"new_id": index}}
    (message,) = load_graph(**options).validation_errors
    assert "Only 1 of the 100 ids" in message and "Set dataset.id=new_id" in message
    assert not load_graph(**options, id="new_id").validation_errors
    assert not load_graph(**options, check_join=False).validation_errors


@pytest.mark.parametrize(
    ("node_id", "examples"),
    [
        (lambda index: f"{index:02}", "'0' and the other '00'"),
        (lambda index: f"A{index}" if index else 0, "'A1'"),
    ],
)
def test_join_check_rejects_other_spelling(load_graph, node_id, examples):
    (message,) = load_graph(node_id).validation_errors
    assert examples in message and "dataset.check_join=false" in message


def test_join_check_accepts_partial_overlap(load_graph):
    assert not load_graph(lambda index: index + 70).validation_errors


def test_row_of_totals_stops(tmp_path):
    nodes, edges = make_payment_tables()
    files = write_payment_tables(tmp_path, [*nodes, {"id": "Total", "age": 5800}], edges)
    (message,) = load_table(**files, label="risky").validation_errors
    assert "row 122: 'Total' has no edges" in message
