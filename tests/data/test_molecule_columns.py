import json
from itertools import product

import numpy as np
import pytest
import torch

from gnn_runner.data.smiles import load_smiles
from gnn_runner.errors import InputError
from tests.commands import list_run_directories, read_results
from tests.table_fixtures import read_csv, write_csv

pytest.importorskip("rdkit")

FEATURES = "temperature,solvent"
OVERRIDES = "dataset=smiles", "dataset.path=table.csv", "dataset.label=logs", f"dataset.features=[{FEATURES}]"


@pytest.fixture
def rows(tmp_path):
    rows = [
        {"smiles": "C" * size, "temperature": temperature, "solvent": solvent, "logs": logs, "copy": 2 * logs}
        for size, temperature, solvent in product(range(1, 31), (10, 60), ("water", "ethanol"))
        for logs in [temperature / 25 + 2 * (solvent == "ethanol") + size / 100]
    ]
    write_csv(tmp_path / "table.csv", rows)
    return rows


def load_table(directory, features=FEATURES, **options):
    return load_smiles(path=str(directory / "table.csv"), label="logs", features=features, **options)


def test_encoders_are_fitted_on_training_rows_and_molecules_stay_in_one_split(rows, tmp_path):
    dataset = load_table(tmp_path)
    set_indices = dataset.get_set_indices().view(30, 4)
    assert (set_indices == set_indices[:, :1]).all() and set_indices.unique().tolist() == [0, 1, 2]
    train_mask = dataset.graphs[0].train_mask
    changed_rows = [
        row if is_training else row | {"temperature": 900, "solvent": "acetone"}
        for row, is_training in zip(rows, train_mask, strict=True)
    ]
    write_csv(tmp_path / "table.csv", changed_rows)
    graph_attr = load_table(tmp_path).graphs[0].graph_attr
    assert graph_attr.shape == (120, 3) and not graph_attr[~train_mask, 1:].any()
    assert torch.equal(graph_attr[train_mask], dataset.graphs[0].graph_attr[train_mask])


def test_leaking_column_is_reported(rows, tmp_path):
    notes = [note for note in load_table(tmp_path, "copy,solvent").notes if "leaks" in note]
    assert len(notes) == 1 and "The column copy" in notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "logs"}, "logs is label"),
        ({"features": "smiles"}, "is the SMILES column"),
        ({"features": "pressure"}, "dataset.features"),
        ({"categories": "copy"}, "not in dataset.features"),
    ],
)
def test_invalid_column_is_an_input_error(rows, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        load_table(tmp_path, **options)


def test_trees_read_the_columns(gnn_run, rows, tmp_path):
    assert gnn_run(*OVERRIDES, "model=forest", "model.trees=5", "model.features=1.0").status == 0
    assert read_results(tmp_path)[0]["test"]["rmse"] < 0.3


def test_prediction_uses_the_stored_featurizer_and_encoders(gnn_run, rows, tmp_path):
    result = gnn_run(*OVERRIDES, "model=dmpnn", "model.hidden=8", "trainer.max_epochs=3")
    assert result.status == 0, result
    (directory,) = list_run_directories(tmp_path)
    metadata = (directory / "model.json").read_text()
    assert json.loads(metadata)["preprocessing"]["featurizer"] == "chemprop" and "ethanol" not in metadata
    write_csv(tmp_path / "new.csv", [rows[0] | {"smiles": "invalid"}, *rows[11:7:-1]])
    assert gnn_run("predict", f"run={directory}", "to=stored_scores.csv").status == 0
    assert gnn_run("predict", f"run={directory}", "dataset.path=new.csv", "to=new_scores.csv").status == 0
    stored, new = (
        np.array([float(row["prediction"] or "nan") for row in read_csv(tmp_path / f"{name}_scores.csv")])
        for name in ("stored", "new")
    )
    np.testing.assert_allclose(new[1:], stored[11:7:-1], rtol=1e-5)
    assert len(set(new[1:])) == 4
    write_csv(tmp_path / "new.csv", [{"smiles": "CC", "solvent": "water"}])
    result = gnn_run("predict", f"run={directory}", "dataset.path=new.csv", "to=missing.csv")
    assert result.status == 2 and "temperature" in result.err
