import gzip
from datetime import UTC, datetime

import duckdb
import numpy as np
import pytest
import torch

from gnn_runner.data.tables.delimited import TextOptions
from gnn_runner.data.tables.load import load_table
from gnn_runner.data.tables.parsers import Column
from gnn_runner.data.tables.schema import ParseOptions
from gnn_runner.data.tables.source import SourceTable, open_database
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError
from tests.commands import read_results
from tests.table_fixtures import make_payment_tables, read_csv, write_csv, write_payment_tables


@pytest.fixture
def parse_values(tmp_path):
    def parse_cells(values, separator=",", **parse_options):
        path = write_csv(
            tmp_path / "t.csv", [{"key": "k", "v": value} for value in values], delimiter=separator
        )
        with open_database() as connection:
            column = Column(
                SourceTable(connection, "dataset.edges", path, TextOptions(expected_names=["v"])),
                "v",
                **parse_options,
            )
            kind = column.infer_kind(np.ones(len(values), bool))
            return kind if kind == "text" else column.parse(kind).tolist()

    return parse_cells


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1", "-2.5", "1e3", " 4 "], [1, -2.5, 1000, 4]),
        (["1.234", "12.500"], [1.234, 12.5]),
        (["-6,08", "5,282", "7"], [-6.08, 5.282, 7]),
        (["5,282", "1,000.50"], [5282, 1000.5]),
        (["5,282", "1,000,000"], [5282, 1e6]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1 234,5", "1\u00a0000", "\u22123"], [1234.5, 1000, -3]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["$1,200.50", "-$3", "$-4"], [1200.5, -3, -4]),
        (["5", "(1,200.50)", "3.5-"], [5, -1200.5, -3.5]),
        (["12,50 EUR", "3 EUR"], [12.5, 3]),
        (["USD 12.5", "USD 3"], [12.5, 3]),
        (["R$ 12", "R$ 1.234,5"], [12, 1234.5]),
        (["12%", "1,5 %"], [12, 1.5]),
        (["1", "", "NA", "n/a", "-"], [1, *[np.nan] * 4]),
        (["Yes", "no", "TRUE", "f", ""], [1, 0, 1, 0, np.nan]),
    ],
)
def test_number_formats(parse_values, texts, numbers):
    np.testing.assert_array_equal(parse_values(texts), numbers)


@pytest.mark.parametrize(
    ("texts", "separator", "message"),
    [
        (["1", "2", "12o", "4"], ",", "row 4, column v: '12o' is not a number"),
        (["1", "2", "pending", "inf", "5"], ",", r"row 4 \(and 1 more\)"),
        (["1.5", "2.25", "1,5"], ",", "row 4, column v: '1,5'"),
        (["5", "7", "(-100)"], ",", "row 4"),
        (["$5", "$7", "€9"], ",", "row 4"),
        (["5 kg", "7 kg", "9 lb"], ",", "row 4"),
        ([*map(str, range(12)), *["n.d."] * 20], ",", "row 14"),
        (["24/01/01", "24/01/31", "24/02/15"], ",", "row 2.*may begin with its year"),
        (["14/02/85", "31/01/55"], ",", "row 3.*could be in 1955 or 2055"),
        (["1/31/68 3:04 PM"], ",", "row 2.*could be in 1968 or 2068"),
        (["31-Jan-85", "31-Jan-55", "31 January 60"], ",", r"row 3 \(and 1 more\).*four digits"),
        (["20", "5,282"], ",", "row 3.*'5,282'.*dataset.decimal"),
        (["800", "1.234"], ",", "row 3.*dataset.decimal"),
        (["1.234", "12.500"], ";", "row 2.*dataset.decimal"),
        (["01/02/2024", "03/04/2024"], ",", "row 2.*dataset.day_first"),
        (["2024-01-31", "2024-02-30", "2024-03-01"], ",", "row 3.*is not a date"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], ",", "row 4.*is not a date"),
    ],
)
def test_invalid_cell_error_names_row(parse_values, texts, separator, message):
    with pytest.raises(InputError, match=message):
        parse_values(texts, separator)


def test_options_resolve_ambiguous_formats(parse_values):
    assert parse_values(["20", "5,282"], decimal="point") == [20, 5282]
    assert parse_values(["20", "5,282"], decimal="comma") == [20, 5.282]
    assert parse_values(["800", "1.234"], decimal="comma") == [800, 1234]
    assert (
        parse_values(["01/02/2024"], day_first=True)
        == parse_values(["2024-02-01"])
        == parse_values(["02/01/2024"], day_first=False)
    )


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31 15:04:00",
        "2024-01-31T17:04+02:00",
        "2024/01/31 15:04",
        "2024.01.31 15:04",
        "31.01.2024 15:04",
        "31/01/24 15:04",
        "1/31/2024 3:04 PM",
        "31-Jan-2024 15:04:00",
        "31 January 24 15:04",
        "January 31, 2024 15:04",
    ],
)
def test_date_formats(parse_values, text):
    assert parse_values([text]) == [datetime(2024, 1, 31, 15, 4, tzinfo=UTC).timestamp()]


def test_only_far_future_two_digit_year_is_ambiguous(parse_values):
    near_year = datetime.now(UTC).year + 3
    assert parse_values(
        ["31/01/69", f"31/01/{near_year % 100}", "31/01/2055 10:30", "2055-01-31"]
    ) == parse_values(["1969-01-31", f"{near_year}-01-31", "2055-01-31 10:30", "2055-01-31"])


def test_codes_are_text(parse_values):
    assert (
        parse_values(["A1", "B737", "12", "C3"])
        == parse_values(["F", "T", "N"])
        == parse_values(["Zone 1", "Zone 2"])
        == "text"
    )


@pytest.mark.parametrize(
    ("text", "key", "column_names", "rows"),
    [
        ("account,state\na,TX\nb,ID\n", "nodes", [], [2, 3]),
        ("a,,\nb,1,2\n", "nodes", ["id", "x", "y"], [1, 2]),
        ("Title\na,b,,,\nb,c,1,2,3\n", "edges", ["source", "target", "x", "y", "z"], [2, 3]),
    ],
)
def test_header_detection_keeps_data_rows(tmp_path, text, key, column_names, rows):
    (tmp_path / "t.csv").write_text(text)
    with open_database() as connection:
        assert (
            SourceTable(
                connection,
                f"dataset.{key}",
                tmp_path / "t.csv",
                TextOptions(expected_names=["id"], column_names=column_names),
            ).rows.tolist()
            == rows
        )


def test_parquet_numbers_are_unambiguous(tmp_path):
    query = "SELECT 7::DOUBLE AS id, 1.234::DECIMAL(9, 3) AS v"
    duckdb.sql(query).write_parquet(str(tmp_path / "t.parquet"))
    with open_database() as connection:
        table = SourceTable(connection, "dataset.nodes", tmp_path / "t.parquet", TextOptions())
        assert TableParser(table, ParseOptions(decimal="comma")).get_column("v").parse("number") == [1.234]
        assert table.fetch_cells("id", np.array([0])) == ["7"]


def assert_same_inputs(one, other):
    keys = "x", "edge_index", "edge_attr", "y", "train_mask"
    return all(torch.allclose(one.graphs[0][key].double(), other.graphs[0][key].double()) for key in keys)


@pytest.mark.parametrize(
    "variant", ["tsv", "semicolons", "title", "gzip", "parquet", "no header", "case", "utf-16"]
)
def test_file_variant_gives_clean_result(tmp_path, variant):
    nodes, edges = make_payment_tables()
    files, path, extra_options = write_payment_tables(tmp_path, nodes, edges), tmp_path / "other.csv", {}
    text = (tmp_path / "payments.csv").read_text()
    if variant == "tsv":
        path.write_text(text.replace(",", "\t"))
    elif variant == "semicolons":
        path.write_text("\ufeff" + text.replace(",", ";").replace(".", ","), encoding="utf-8")
    elif variant == "title":
        path.write_text("Payments, January,,,,\n,,,,,\n\n" + text.replace("\n", "\n,,,,,\n", 3) + "\n\n")
    elif variant == "gzip":
        (path := tmp_path / "other.CSV.GZ").write_bytes(gzip.compress(text.encode()))
    elif variant == "parquet":
        path = tmp_path / "other.parquet"
        duckdb.read_csv(files["edges"], dtype={"source": "VARCHAR", "target": "VARCHAR"}).write_parquet(
            str(path)
        )
    elif variant == "no header":
        header, _, rows = text.partition("\n")
        path.write_text(rows)
        extra_options = {"edge_columns": header}
    elif variant == "case":
        path.write_text(text[:3000].upper().replace(",", ", ") + text[3000:])
    else:
        path.write_text(text, encoding="utf-16")
        (tmp_path / "wide.csv").write_text((tmp_path / "accounts.csv").read_text(), encoding="utf-16")
        extra_options = {"encoding": "utf-16", "nodes": str(tmp_path / "wide.csv")}
    assert assert_same_inputs(
        load_table(**files | {"edges": str(path)} | extra_options, label="risky"),
        load_table(**files, label="risky"),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (b"source,target\n", "has no rows"),
        (b"source,target,amount\n1,2,3\n1,2,1,234\n3,4,5\n", "row 3: it has more cells"),
        (b"source,target\n1,2\n3,\n", "row 3, column target: a blank is no id"),
        (b"source,target,Source\n1,2,3\n", "two columns named 'Source'"),
        (b"1,2\n3,4\n", "dataset.edge_columns=source,target"),
        ("source,target\né,ü\n".encode("latin-1"), "dataset.encoding"),
        (bytes(range(256)) * 9, "cannot be read"),
    ],
)
def test_invalid_file_error_names_cause(gnn_run, tmp_path, content, message):
    (tmp_path / "bad.csv").write_bytes(content)
    completed = gnn_run("inspect", "dataset=table", "dataset.edges=bad.csv")
    assert (
        completed.status == 2
        and "bad.csv" in completed.err
        and message in completed.err
        and len(completed.err.splitlines()) == 1
    )


def test_special_characters_in_paths_and_column_names(gnn_run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (directory := tmp_path / "a b=c,[d]*${e}'账户").mkdir()
    names = {"risky": 'risk, [%]="高"; --', "age": "age (years), x", "plan": "~plan"}
    nodes, edges = make_payment_tables()
    write_payment_tables(
        directory, [{names.get(key, key): value for key, value in row.items()} for row in nodes], edges
    )
    overrides = (
        "dataset=table",
        f"dataset.nodes=~/{directory.name}/accounts.csv",
        f"dataset.edges={directory}/payments.csv",
    )
    overrides += f"dataset.label={names['risky']}", f"dataset.exclude=[{names['age']},{names['plan']}]"
    completed = gnn_run("-m", *overrides, "model=gcn", "trainer.max_epochs=1")
    assert completed.status == 0 and len(read_results(tmp_path)) == 1, completed
    (run,) = tmp_path.glob("outputs/*/*/*/seed-0")
    assert "1 already finished" in gnn_run("--config-dir", str(run), "--config-name", "config").out
    assert gnn_run("inspect", *overrides).out.count("unused: excluded") == 2
    assert gnn_run("predict", "run=outputs", f"to={directory}/out.csv").status == 0
    assert len(read_csv(directory / "out.csv")) == len(nodes)


def test_large_table_preserves_row_order(tmp_path):
    number = np.arange(1_000_000)
    flag = "CASE WHEN range % 7 = 0 THEN 'yes' WHEN range % 7 = 1 THEN 'NA' ELSE 'no' END"
    query = f"SELECT 'k' || range % 1000 AS k, {flag} AS v FROM range({len(number)})"
    duckdb.sql(query).write_csv(str(tmp_path / "t.csv"))
    with open_database() as connection:
        connection.execute("SET threads = 8")
        table = SourceTable(
            connection, "dataset.edges", tmp_path / "t.csv", TextOptions(expected_names=["v"])
        )
        expected = np.where(number % 7 == 1, np.nan, number % 7 == 0)
        np.testing.assert_array_equal(Column(table, "v").parse("boolean"), expected)
        texts, codes = Column(table, "k").factorize()
        assert texts == [f"k{n}" for n in range(1000)] and (codes == number % 1000).all()


@pytest.mark.parametrize("rows", [3, 600_000])
def test_quoted_line_break_stays_in_cell(tmp_path, rows):
    (tmp_path / "t.csv").write_text(
        "k,memo\n" + "".join(f'{n},"first line\nsecond, line"\n' for n in range(rows))
    )
    with open_database() as connection:
        table = SourceTable(
            connection, "dataset.edges", tmp_path / "t.csv", TextOptions(expected_names=["k"])
        )
        assert (Column(table, "k").parse("number") == np.arange(rows)).all()
        assert table.fetch_cells("memo", np.array([rows - 1])) == ["first line\nsecond, line"]
