"""Files in the forms that other programs write give the table of the clean CSV file."""

from datetime import date

import duckdb
import pytest
import xlsxwriter

from gnn_runner.data.tables.load import load_table
from gnn_runner.errors import InputError
from tests.table_fixtures import make_payment_tables, read_csv, write_csv, write_payment_tables
from tests.tables.test_parsing import assert_same_inputs

HEADER = ["source", "target", "amount", "label"]
ROWS = [[f"{i % 17}", f"{i * 7 % 23}", f"{i * 37 % 101}.5", f"{int(i % 3 == 0)}"] for i in range(60)]


def format_rows(rows, separator=",", line_end="\n"):
    return "".join(separator.join(row) + line_end for row in rows)


@pytest.fixture
def assert_clean_result(tmp_path):
    (tmp_path / "clean.csv").write_text(format_rows([HEADER, *ROWS]))

    def assert_same(path, **options):
        assert assert_same_inputs(
            load_table(edges=str(path), **options), load_table(edges=str(tmp_path / "clean.csv"))
        )

    return assert_same


COLUMN_NAMES = {"edge_columns": ",".join(HEADER)}
TEXT_VARIANTS = {
    "spaces": (format_rows([HEADER, *ROWS], " "), {}),
    "aligned spaces without header": (format_rows([["", *row] for row in ROWS], "   "), COLUMN_NAMES),
    "comments": (
        "# Directed graph, 60 edges\n# From\tTo\tAmount\tLabel\n" + format_rows(ROWS, "\t"),
        COLUMN_NAMES,
    ),
    "comments and spaces": ("% A graph of very many words\n" + format_rows(ROWS, " "), COLUMN_NAMES),
    "comment above header": ("# Exported, by, a, bank\n" + format_rows([HEADER, *ROWS]), {}),
    "commented header": ("# " + format_rows([HEADER, *ROWS]), {}),
    "repeated header": (format_rows([HEADER, *ROWS[:25]]) + "\ufeff" + format_rows([HEADER, *ROWS[25:]]), {}),
    "duplicate names": (format_rows([["Account", "Account", "Paid", "Flag"], *ROWS]), COLUMN_NAMES),
    "duplicate names kept": (format_rows([["id", "id", "amount", "label"], *ROWS]), COLUMN_NAMES),
    "mixed line ends": (format_rows([HEADER, *ROWS[:30]], line_end="\r\n") + format_rows(ROWS[30:]), {}),
    "bars in ids": (
        format_rows([HEADER, *([f"db|x|{a}", f"db|x|{b}", *rest] for a, b, *rest in ROWS)], "\t"),
        {},
    ),
    "float ids": (format_rows([HEADER, *([a, f"{b}.0", *rest] for a, b, *rest in ROWS)]), {}),
    "other separator": (format_rows([HEADER, *ROWS], "~"), {"separator": "~"}),
    "named separator": (format_rows([HEADER, *ROWS], "\t"), {"separator": "tab"}),
    "backslash quotes": (
        format_rows([[*HEADER, "memo"], *([*row, r'"24\" monitor, black"'] for row in ROWS)]),
        {},
    ),
    "multiline cells": (
        format_rows([[*HEADER, "memo"], *([*row, '"1 Main St,\nTown"'] for row in ROWS)]),
        {},
    ),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variant_gives_clean_result(assert_clean_result, tmp_path, variant):
    text, options = TEXT_VARIANTS[variant]
    (tmp_path / "edges.txt").write_bytes(text.encode())
    assert_clean_result(tmp_path / "edges.txt", **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "mac_roman"])
def test_encoding_accepts_any_codec(assert_clean_result, tmp_path, encoding):
    rows = [HEADER, *([a, b, f"€{amount}", label] for a, b, amount, label in ROWS)]
    (path := tmp_path / "edges.csv").write_text(format_rows(rows, "\t"), encoding=encoding)
    assert_clean_result(path, encoding=encoding)
    with pytest.raises(InputError, match=r"dataset\.encoding"):
        load_table(edges=str(path))


@pytest.mark.parametrize("pattern", ["parts", "parts/*.csv", "parquet"])
def test_part_files_are_concatenated(assert_clean_result, tmp_path, pattern):
    for name in ("parts", "parquet"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "_SUCCESS").touch()
    for index, rows in enumerate([ROWS[:25], ROWS[25:]]):
        (path := tmp_path / f"parts/part-{index}.csv").write_text(format_rows([HEADER, *rows]).rstrip())
        duckdb.read_csv(str(path)).write_parquet(str(tmp_path / f"parquet/part-{index}.parquet"))
    assert_clean_result(tmp_path / pattern)
    (tmp_path / "parts/part-2.csv").write_text(format_rows([HEADER[::-1], ROWS[0]]))
    with pytest.raises(InputError, match=r"part-2\.csv has another header"):
        load_table(edges=str(tmp_path / "parts"))


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)


def test_workbook_gives_clean_result(assert_clean_result, tmp_path):
    rows = [["Payments"], [], HEADER, *(list(map(float, row)) for row in ROWS)]
    write_workbook(tmp_path / "one.xlsx", {"edges": rows, "empty": []})
    assert_clean_result(tmp_path / "one.xlsx")
    write_workbook(tmp_path / "two.xlsx", {"notes": [["text"]], "edges": rows})
    assert_clean_result(tmp_path / "two.xlsx#edges")
    with pytest.raises(InputError, match=r"has the sheets notes, edges.*two\.xlsx#notes"):
        load_table(edges=str(tmp_path / "two.xlsx"))


def test_workbook_dates_and_decimals_are_unambiguous(gnn_run, tmp_path):
    rows = [[i, i + 1, 1.234 + i % 2, date(2024, 1 + i % 5, 1 + i % 7), i % 2] for i in range(40)]
    write_workbook(tmp_path / "e.xlsx", {"edges": [["source", "target", "fee", "opened", "y"], *rows]})
    output = gnn_run("inspect", "dataset=table", "dataset.edges=e.xlsx").out
    assert "1.234 to 2.234" in output and "2024-01-01 to 2024-05-07" in output


def add_memos(memos):
    return format_rows(
        [
            ["source", "target", "memo", "y"],
            *([a, b, memos.get(i, "rent"), y] for i, (a, b, _, y) in enumerate(ROWS)),
        ]
    )


@pytest.mark.parametrize(
    ("name", "text", "override", "message"),
    [
        ("e.csv", add_memos({10: '"urgent', 40: 'size 15"'}), "", "row 12: a double quote opens a value"),
        ("e.csv", add_memos({10: '"urgent', 11: 'size 15"'}), "", "row 12: a double quote opens a value"),
        ("e.csv", add_memos({10: '"urgent'}), "", "row 12: a double quote is not closed"),
        ("e.csv", format_rows([HEADER, *ROWS * 20, [*ROWS[0], "x"]]), "", "row 1202: it has more cells"),
        ("e.csv", format_rows([HEADER, ROWS[0], HEADER[::-1]]), "", "row 3: it repeats the header"),
        ("e.csv", format_rows([["Account", "Account"], ["a", "b"]]), "", "with dataset.edge_columns"),
        ("e.csv", format_rows([HEADER, *ROWS]), "dataset.separator=;", "';' does not occur in e.csv"),
        ("e.csv", format_rows([HEADER, *ROWS]), "dataset.separator=ab", "separator must be one character"),
        ("e.csv", format_rows([HEADER, *ROWS]), "dataset.encoding=zip", "encoding must be the name of a"),
        ("e.graphml", "<graphml/>", "", "is GraphML, which is unsupported"),
        ("e.xlsx", "text", "", "cannot be read as a workbook"),
        ("e.csv.gz", "text", "", "e.csv.gz cannot be read"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_file_names_cause(gnn_run, tmp_path, name, text, override, message):
    (tmp_path / name).write_text(text)
    result = gnn_run("inspect", "dataset=table", f"dataset.edges={name}", *override.split())
    assert result.status == 2 and message in result.err, result


def test_single_column_keeps_separators_in_values(tmp_path):
    names = [f"Smith {i}; J|K" for i in range(20)]
    write_csv(tmp_path / "nodes.csv", [{"id": name} for name in names])
    edges = write_csv(
        tmp_path / "e.csv", [{"source": name, "target": names[0], "y": i % 2} for i, name in enumerate(names)]
    )
    assert load_table(nodes=str(tmp_path / "nodes.csv"), edges=edges).num_nodes == 20


def test_wide_table_equals_table_of_selected_columns(tmp_path):
    nodes, edges = make_payment_tables()
    nodes = [
        row | {f"v{k}": f"c{i * k % 5}" if k % 2 else i * k % 11 for k in range(150)}
        for i, row in enumerate(nodes)
    ]
    names = ["id", "risky", "v1", "v68", "v149"]
    files = write_payment_tables(tmp_path, nodes, edges)
    narrow = write_csv(tmp_path / "narrow.csv", [{name: row[name] for name in names} for row in nodes])
    wide = load_table(**files, label="risky", features=names[2:])
    assert assert_same_inputs(wide, load_table(**files | {"nodes": narrow}, label="risky"))


def test_molecule_formats_give_same_predictions(gnn_run, tmp_path):
    chem = pytest.importorskip("rdkit.Chem")
    molecules = {f"mol {i}": "C" * (1 + i) + "O" for i in range(40)}
    with chem.SDWriter(str(tmp_path / "m.sdf")) as writer:
        for name, smiles in molecules.items():
            molecule = chem.MolFromSmiles(smiles)
            molecule.SetProp("_Name", name)
            molecule.SetProp("size", str(len(smiles) / 2))
            writer.write(molecule)
    (tmp_path / "m.smi").write_text("".join(f"{smiles} {name}\n" for name, smiles in molecules.items()))
    write_csv(
        tmp_path / "m.csv", [{"compound_id": name, "smiles": smiles} for name, smiles in molecules.items()]
    )
    assert (
        gnn_run("dataset=smiles", "dataset.path=m.sdf", "dataset.label=size", "trainer.max_epochs=1").status
        == 0
    )
    gnn_run("predict", "run=outputs")
    expected = read_csv(tmp_path / "scores.csv")
    assert list(expected[0]) == ["row", "smiles", "prediction", "split", "label", "name"]
    assert [(row["row"], row["label"], row["name"]) for row in expected[:2]] == [
        ("1", "1.0", "mol 0"),
        ("2", "1.5", "mol 1"),
    ]
    assert [row["split"] for row in expected].count("train") == 32
    gnn_run("predict", "run=outputs", "dataset.path=m.smi")
    assert read_csv(tmp_path / "scores.csv") == expected
    gnn_run("predict", "run=outputs", "dataset.path=m.csv")
    actual = read_csv(tmp_path / "scores.csv")
    assert [(row["compound_id"], row["prediction"]) for row in actual] == [
        (row["name"], row["prediction"]) for row in expected
    ]
