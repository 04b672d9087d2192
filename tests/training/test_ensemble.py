import copy

import numpy as np
import pytest
import torch

from gnn_runner.data.smiles import load_smiles
from gnn_runner.nn import GCN, GraphHead
from gnn_runner.nn.ensemble import Ensemble
from gnn_runner.training.saved_model import load_model
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer
from tests.commands import list_run_directories, read_results
from tests.table_fixtures import read_csv, write_csv

pytest.importorskip("rdkit")

OVERRIDES = (
    "dataset=smiles",
    "dataset.path=table.csv",
    "model=gat",
    "trainer.max_epochs=2",
    "readout.ensemble=3",
)


@pytest.fixture
def dataset(tmp_path):
    rows = [{"smiles": "C" * size + group, "label": size / 7} for size in range(1, 21) for group in "ON"]
    write_csv(tmp_path / "table.csv", rows)
    return load_smiles(path=str(tmp_path / "table.csv"))


@pytest.mark.parametrize(
    "options", [{"optimizer": "sgd", "gradient_clip_norm": 0.5}, {"decayed": "first_layer"}], ids=str
)
def test_members_train_as_separate_models(dataset, options):
    settings = TrainerSettings(device="cpu", weight_decay=0.1, graphs_per_step=8, **options)
    members = [GraphHead(GCN(dataset.num_features, 4, dropout=0.0), 4, 1, "mean") for _ in range(2)]
    losses, outputs = [], []
    for model in Ensemble(copy.deepcopy(members)), *members:
        torch.manual_seed(1)
        trainer = Trainer(model, dataset, settings)
        losses.append([trainer.train_epoch() for _ in range(2)][-1])
        outputs.append(trainer.predict("val")[0])
    assert not torch.allclose(outputs[1], outputs[2])
    torch.testing.assert_close(outputs[0], (outputs[1] + outputs[2]) / 2)
    torch.testing.assert_close(losses[0], (losses[1] + losses[2]) / 2)


def test_saved_ensemble_predicts_explains_and_initializes_training(gnn_run, dataset, tmp_path):
    assert (command := gnn_run(*OVERRIDES)).status == 0, command
    (directory,), (result,) = list_run_directories(tmp_path), read_results(tmp_path)
    assert len(load_model(directory).members) == 3
    assert gnn_run("predict", f"run={directory}", "to=scores.csv", "embeddings=embeddings.csv").status == 0
    rows = [row for row in read_csv(tmp_path / "scores.csv") if row["split"] == "test"]
    errors = [float(row["prediction"]) - float(row["label"]) for row in rows]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(result["test"]["rmse"], rel=1e-4)
    command = gnn_run("explain", f"run={directory}", "row=8")
    assert command.status == 0 and "attention" not in command.out, command
    command = gnn_run("explain", f"run={directory}", "attention=attention.csv")
    assert command.status == 2 and "readout.ensemble=1" in command.err
    assert (command := gnn_run(*OVERRIDES, f"trainer.init_from={directory}")).status == 0, command


@pytest.mark.parametrize("overrides", ["dataset=demo", "dataset=demo dataset.task=link_prediction"])
def test_ensemble_requires_graph_labels(gnn_run, overrides):
    command = gnn_run(*overrides.split(), "readout.ensemble=2")
    assert command.status == 2 and "readout" in command.err
