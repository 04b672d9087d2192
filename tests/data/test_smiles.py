import numpy as np
import pytest

from gnn_runner.data.smiles import load_smiles
from tests.commands import read_results
from tests.table_fixtures import get_column, read_csv, write_csv

MOLECULES = [
    f"C1{'C' * n}C1{tail}" for n in range(1, 13) for tail in ("", "O", "N", "c1ccccc1", "CC", "C(=O)O")
]
OVERRIDES = "dataset=smiles", "dataset.path=my molecules.csv"


@pytest.fixture
def rows(tmp_path):
    rows = [
        {
            "name": f"m{n}",
            "SMILES": text,
            "size": len(text),
            "acid": int("=O" in text),
            "ring": ["no", "yes"]["c" in text],
        }
        for n, text in enumerate(MOLECULES)
    ]
    rows[3]["SMILES"], rows[4]["size"] = "not a molecule", ""
    write_csv(tmp_path / "my molecules.csv", rows)
    return rows


@pytest.mark.parametrize(
    ("overrides", "metric"),
    [
        (["dataset.label=size", "dataset.split=scaffold", "model=rgat"], "rmse"),
        (["dataset.label=acid", "model=egnn_c"], "pr_auc"),
        (["dataset.label=[acid,ring]", "model=boosted_trees"], "roc_auc"),
        (["dataset.label=size", "dataset.positive=>9", "model=gcn"], "pr_auc"),
    ],
)
def test_label_kind_trains_and_reports_invalid_smiles(gnn_run, rows, tmp_path, overrides, metric):
    completed = gnn_run(
        *OVERRIDES,
        *overrides,
        "model.trees=5" if "model=boosted_trees" in overrides else "trainer.max_epochs=2",
    )
    assert completed.status == 0 and "row 5: not a molecule" in completed.out, completed
    assert read_results(tmp_path)[0]["metric"] == metric


def test_invalid_smiles_note_is_truncated(rows, tmp_path):
    write_csv(path := tmp_path / "long.csv", rows + [rows[0] | {"SMILES": "?" * 4000}] * 25)
    note = load_smiles(path=str(path), label="size").notes[-1]
    assert "cannot read 26 of 97" in note and "row 74: ???" in note and note.endswith("and 6 more")
    assert len(note) < 2500


def test_new_molecules_are_scored_and_explained(gnn_run, rows, tmp_path):
    gnn_run(*OVERRIDES, "dataset.label=size", "model=egnn_c", "trainer.max_epochs=3")
    (tmp_path / "my molecules.csv").unlink()
    gnn_run("predict", "run=outputs", "to=old.csv")
    write_csv(tmp_path / "new.csv", [{"smiles": text} for text in ("[Pt]", MOLECULES[9], "?", "BrC#N")])
    assert gnn_run("predict", "run=outputs", "dataset.path=new.csv").status == 0
    old, new = read_csv(tmp_path / "old.csv"), read_csv(tmp_path / "scores.csv")
    assert [row["smiles"] for row in old] == [row["SMILES"] for row in rows]
    assert [bool(row["prediction"]) for row in new] == [True, True, False, True]
    np.testing.assert_allclose(
        get_column(new[1:2], "prediction"), get_column(old[9:10], "prediction"), rtol=1e-5
    )
    assert gnn_run("explain", "run=outputs", "dataset.path=new.csv", "row=5", "to=why.csv").status == 0
    assert sorted((row["source"], row["target"]) for row in read_csv(tmp_path / "why.csv")) == [
        ("0", "1"),
        ("1", "2"),
    ]
    write_csv(tmp_path / "other.csv", [{"formula": "CCO", "name": "ethanol"}])
    overrides = "predict", "run=outputs", "dataset.path=other.csv"
    assert "No SMILES column was found in other.csv. Set dataset.smiles" in gnn_run(*overrides).err
    assert gnn_run(*overrides, "dataset.smiles=formula").status == 0


def test_missing_column_error_names_option(gnn_run, rows):
    assert "dataset.label" in gnn_run(*OVERRIDES).err
    assert "Did you mean size" in gnn_run(*OVERRIDES, "dataset.label=sise").err
    assert "top_k is for a binary" in gnn_run(*OVERRIDES, "dataset.label=size", "dataset.top_k=3").err
    assert "is not SMILES" in gnn_run(*OVERRIDES, "dataset.label=size", "dataset.smiles=name").err


def test_equivalent_smiles_share_split(tmp_path):
    forms = "C[C@H](N){}O", "O{}[C@@H](N)C", "CC(N){}O"
    rows = [{"smiles": form.format("C" * n), "y": n + 0.5} for form in forms for n in range(1, 31)]
    dataset = load_smiles(path=write_csv(tmp_path / "thrice.csv", [*rows, {"smiles": "?", "y": 1}]))
    for name, size in {"train": 24, "val": 3, "test": 3}.items():
        mask = dataset.graphs[0][f"{name}_mask"].view(3, 30)
        assert (mask == mask[0]).all() and mask[0].sum() == size
    assert "same molecule stay together (60 repeats)" in dataset.notes[1]
