import json

import numpy as np
import pytest
import torch

from gnn_runner.data.descriptors import DescriptorEncoder, compute_descriptors
from gnn_runner.data.smiles import load_smiles
from gnn_runner.errors import InputError
from tests.commands import list_run_directories
from tests.table_fixtures import read_csv, write_csv

pytest.importorskip("rdkit")


@pytest.fixture
def rows(tmp_path):
    rows = [
        {"smiles": "C" * size + group, "temperature": size % 3, "label": size + 5 * len(group)}
        for size in range(1, 21)
        for group in ("", "O", "Cl")
    ]
    write_csv(tmp_path / "table.csv", [{**rows[0], "smiles": "invalid"}, *rows])
    return rows


def create_descriptors(**columns):
    return {"names": np.array(list(columns)), "values": np.array(list(columns.values()), float).T}


def test_encoding_is_the_centered_cumulative_frequency_of_training_rows():
    train_values = np.arange(65) ** 2
    descriptors = create_descriptors(
        skewed=[*train_values, 1e9], binary=[0] * 48 + [1] * 18, constant=[7] * 65 + [8]
    )
    encoder = DescriptorEncoder.fit(descriptors, np.arange(66) < 65)
    encoded = encoder.encode(descriptors)
    # A column for every descriptor lets `trainer.init_from` transfer weights to another table.
    assert encoded.shape == (66, 3) and not encoded[:, 2].any()
    np.testing.assert_allclose(encoded[:65:2, 0], np.linspace(-0.5, 0.5, 33), atol=1e-6)
    np.testing.assert_allclose(encoded[[0, 64], 1], [48 / 65 / 2 - 0.5, 0.5 - 17 / 65 / 2], atol=0.02)
    extremes = encoder.encode(create_descriptors(**dict.fromkeys(encoder.quantiles, (-1, np.nan, np.inf))))
    assert extremes[:, 0].tolist() == [-0.5, 0, 0.5]
    with pytest.raises(InputError, match="descriptor binary"):
        encoder.encode(create_descriptors(skewed=[1]))


def test_descriptors_are_defined_or_nan_for_unusual_molecules():
    descriptors = compute_descriptors(["CCO", "[H][H]", "[Na+].[Cl-]", "[Pt]", "*C"])
    weights = descriptors["values"][:, descriptors["names"].tolist().index("MolWt")]
    np.testing.assert_allclose(weights[:4], [46.069, 2.016, 58.443, 195.08], rtol=1e-3)


def test_held_out_molecules_do_not_affect_the_encoder(rows, tmp_path):
    path = tmp_path / "given.csv"
    rows = [row | {"split": ("train", "val", "test")[index % 5 // 2]} for index, row in enumerate(rows)]
    graphs = []
    for suffix in ("", ".c1ccccc1Br"):
        write_csv(
            path, [row | {"smiles": row["smiles"] + suffix * (row["split"] != "train")} for row in rows]
        )
        graphs += load_smiles(path=str(path), descriptors=True, split="split").graphs
    original, changed = graphs
    mask = original.train_mask
    assert torch.equal(original.graph_attr[mask], changed.graph_attr[mask])
    assert not torch.equal(original.graph_attr[~mask], changed.graph_attr[~mask])


def test_prediction_encodes_new_molecules_as_in_training(gnn_run, rows, tmp_path):
    overrides = "dataset=smiles", "dataset.path=table.csv", "dataset.features=temperature", "model=dmpnn"
    command = gnn_run(*overrides, "dataset.descriptors=true", "model.hidden=8", "trainer.max_epochs=3")
    assert command.status == 0, command
    (directory,) = list_run_directories(tmp_path)
    metadata = json.loads((directory / "model.json").read_text())
    descriptor_count = len(metadata["preprocessing"]["descriptors"]["quantiles"])
    assert metadata["pooling"]["graph_channels"] > descriptor_count > 50
    write_csv(tmp_path / "new.csv", [rows[9], rows[0] | {"smiles": "invalid"}, rows[4]])
    assert gnn_run("predict", f"run={directory}", "to=stored_scores.csv").status == 0
    assert gnn_run("predict", f"run={directory}", "dataset.path=new.csv", "to=new_scores.csv").status == 0
    stored, new = (
        np.array([float(row["prediction"] or "nan") for row in read_csv(tmp_path / f"{name}_scores.csv")])
        for name in ("stored", "new")
    )
    np.testing.assert_allclose(new, stored[[10, 0, 5]], rtol=1e-5)
