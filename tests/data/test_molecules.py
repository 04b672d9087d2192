import gzip
from functools import partial
from importlib import metadata

import numpy as np
import pytest
import torch

from gnn_runner.data import moleculenet
from gnn_runner.data.featurizers import FEATURIZERS
from gnn_runner.data.molecules import build_molecule_graph, read_smiles
from gnn_runner.errors import InputError
from gnn_runner.experiments import components
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import EGNNA, EGNNC, GAT, GraphHead, PyGNetwork
from gnn_runner.training.saved_model import load_model
from tests.commands import list_run_directories, read_results, read_weights

pytest.importorskip("rdkit")

SMILES = [
    "C",
    "[Na+]",
    "not a molecule",
    "c1ccccc1O",
    *("C" * n + end for n in range(1, 13) for end in ("O", "N", "Cl")),
]


def encode_molecules(smiles, train_mask, bond_properties=True, featurizer="basic"):
    arrays = read_smiles(smiles, featurizer)
    names = FEATURIZERS[featurizer].fit_edge_names(arrays, np.array(train_mask), bond_properties)
    graph = build_molecule_graph(arrays, names, featurizer)
    return graph.x, graph.edge_index, graph.edge_attr, names


def test_acetate_features():
    x, edge_index, edge_attr, names = encode_molecules(["CC(=O)[O-]"], [True])
    # Element from 0, degree from 11, hydrogens from 17, then charge.
    assert [row.nonzero().flatten().tolist() for row in x] == [
        [1, 12, 20],
        [1, 14, 17],
        [3, 12, 17],
        [3, 12, 17, 22],
    ]
    assert (x.shape[1], x[3, 22]) == (25, -1)
    channels = {
        tuple(ends): {names[n] for n in row.nonzero()}
        for ends, row in zip(edge_index.T.tolist(), edge_attr, strict=True)
    }
    assert len(channels) == 4 + 2 * 3
    assert channels[2, 2] == {"atom 8"}
    assert channels[1, 2] == channels[2, 1] == {"bond 6-8", "double", "conjugated"}


def test_edge_vocabulary_uses_training_molecules_only():
    _, _, edge_attr, names = encode_molecules(["CO", "CBr"], [True, False], bond_properties=False)
    assert names == ["atom 6", "atom 8", "atom other", "bond 6-8", "bond other"]
    assert edge_attr.argmax(1).tolist() == [0, 1, 0, 2, 3, 4, 3, 4]


def test_chemprop_features():
    x, edge_index, edge_attr, names = encode_molecules(["[O-]/C=C/[Pt]"], [True], featurizer="chemprop")
    assert (x.shape, edge_attr.shape) == ((4, 72), (6, 14))
    # The groups begin at 0 (element), 38 (degree), 45 (charge), 51 (chirality), 56 (hydrogens) and 62.
    assert x[0].nonzero().flatten().tolist() == [7, 39, 45, 51, 56, 64, 71]
    assert x[1].nonzero().flatten().tolist() == [5, 41, 49, 51, 57, 64, 71]
    assert x[3, 37] == 1 and x[:2, 71].tolist() == pytest.approx([0.15999, 0.12011])
    assert edge_index.tolist() == [[0, 1, 2, 1, 2, 3], [1, 2, 3, 0, 1, 2]]
    assert [names[index] for index in edge_attr[4].nonzero()] == ["double", "conjugated", "stereo E"]
    with pytest.raises(InputError, match=r"needs dataset\.featurizer=basic"):
        encode_molecules(["CC"], [True], bond_properties=False, featurizer="chemprop")


@pytest.fixture
def write_table(tmp_path, monkeypatch):
    """Replace FreeSolv with a small table."""
    monkeypatch.setenv("GNN_RUN_DATA", str(tmp_path / "data"))
    source = moleculenet.TABLES["freesolv"]._replace(file="small.csv.gz", sha256=None, row_count=len(SMILES))
    monkeypatch.setitem(moleculenet.TABLES, "freesolv", source)
    path = tmp_path / "data/moleculenet/small.csv.gz"
    path.parent.mkdir(parents=True)

    def write(labels):
        rows = (f"{smiles},{label}" for smiles, label in zip(SMILES, labels, strict=True))
        path.write_bytes(gzip.compress("\n".join(["smiles,expt", *rows]).encode()))
        components._load_dataset.cache_clear()
        return path

    write([1000 + 50 * len(smiles) for smiles in SMILES])
    yield write
    components._load_dataset.cache_clear()


@pytest.mark.parametrize(
    "network", [EGNNA, EGNNC, GAT, PyGNetwork, partial(PyGNetwork, conv="GPSConv", args={"conv": None})]
)
def test_output_is_independent_of_batching(write_table, network):
    dataset = moleculenet.load_moleculenet("freesolv")
    edge_dim = [] if network is GAT else [dataset.num_edge_features]
    model = GraphHead(network(25, 4, *edge_dim), 4, 1).eval()
    loader = create_loader(model, dataset, torch.device("cpu"))
    for split in ("train", "val", "test"):
        (full_batch,), single_batches = (
            loader.load_split(split),
            [loader.load_batch(*one) for one in loader.partition_targets(split, 1)],
        )
        torch.testing.assert_close(
            full_batch.compute_logits(model),
            torch.cat([batch.compute_logits(model) for batch in single_batches]),
        )
        assert torch.equal(full_batch.y, dataset.graphs[0].y[dataset.graphs[0][f"{split}_mask"]])


OVERRIDES = (
    "model=egnn_a",
    "dataset=freesolv",
    "trainer.graphs_per_step=8",
    "trainer.max_epochs=5",
    "trainer.device=cpu",
)


def test_regression_uses_target_units_and_reports_invalid_smiles(write_table, gnn_run, tmp_path):
    completed = gnn_run(*OVERRIDES)
    assert "cannot read 1 of 40 SMILES" in completed.out and "line 4: not a molecule" in completed.out
    (result,), (directory,) = read_results(tmp_path), list_run_directories(tmp_path)
    assert sum(split["graphs"] for split in result["splits"].values()) == 39
    model = load_model(directory)
    (batch,) = create_loader(model, moleculenet.load_moleculenet("freesolv"), torch.device("cpu")).load_split(
        "test"
    )
    predicted = batch.compute_logits(model).detach()
    assert predicted.min() > 500
    assert result["test"]["rmse"] == pytest.approx(
        float((predicted - batch.y).square().mean().sqrt()), rel=1e-5
    )


def test_weights_are_independent_of_test_labels(write_table, gnn_run, tmp_path):
    in_test = np.insert(moleculenet.load_moleculenet("freesolv").graphs[0].test_mask.numpy(), 2, False)
    for out, test_label in (("first", 0), ("second", 9999)):
        write_table(np.where(in_test, test_label, np.arange(len(SMILES))))
        gnn_run(*OVERRIDES, f"out={out}")
    first, second = (directory / "model.safetensors" for directory in list_run_directories(tmp_path))
    assert first.read_bytes() == second.read_bytes()
    assert len({result["test"]["rmse"] for result in read_results(tmp_path)}) == 2


def test_corrupt_table_is_rejected(write_table):
    path = write_table(range(len(SMILES)))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"small\.csv\.gz is corrupt"):
        moleculenet.load_moleculenet("freesolv")


def test_missing_rdkit_error_names_extra(monkeypatch):
    def raise_not_found(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", raise_not_found)
    with pytest.raises(InputError, match=r"\.\[molecules\]"):
        moleculenet.load_moleculenet("freesolv")


def test_real_scaffold_split_is_disjoint(real_data):
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    lines = real_data("moleculenet/Lipophilicity.csv").read_text().splitlines()[1:]
    scaffolds = np.array([MurckoScaffoldSmiles(line.split(",")[-1]) for line in lines])
    (graph,) = moleculenet.load_moleculenet("lipophilicity", split="scaffold").graphs
    parts = [scaffolds[graph[f"{split}_mask"].numpy()] for split in ("train", "val", "test")]
    assert [len(part) for part in parts] == [3360, 420, 420]
    assert sum(len(set(part)) for part in parts) == len(set(scaffolds))


def test_resumed_run_uses_same_batches(write_table, gnn_run, tmp_path, monkeypatch):
    def interrupt(curves, epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    gnn_run(*OVERRIDES, "out=unbroken")
    with monkeypatch.context() as patch:
        patch.setattr("gnn_runner.training.loggers.MetricsLogger.add_epoch", interrupt)
        assert gnn_run(*OVERRIDES, "trainer.checkpoint_seconds=0", "out=broken").status == 130
    assert "resumed from epoch 2" in gnn_run(*OVERRIDES, "out=broken").out
    assert read_weights(tmp_path / "broken") == read_weights(tmp_path / "unbroken")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "task"), [("esol", "regression"), ("bbbp", "binary"), ("bace", "binary")])
def test_real_table_has_its_task_and_size(real_data, name, task):
    source = moleculenet.TABLES[name]
    real_data(f"moleculenet/{source.file}")
    dataset = moleculenet.load_moleculenet(name)
    # BBBP has 11 SMILES that RDKit cannot parse.
    assert (dataset.task, len(dataset.graphs[0].y)) == (task, source.row_count - 11 * (name == "bbbp"))


def test_real_fingerprint_matches_saved_models(real_data):
    real_data("moleculenet/SAMPL.csv")
    assert moleculenet.load_moleculenet("freesolv").fingerprint.startswith("bf2a5845a6")
