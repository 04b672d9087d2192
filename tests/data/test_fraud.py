import hashlib
import io
import zipfile

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.io import savemat

from gnn_runner.config.groups import find_group_options
from gnn_runner.data import fraud
from gnn_runner.data.dataset import SPLITS
from gnn_runner.errors import InputError
from gnn_runner.reports.reference_table import read_reference_table
from tests.commands import read_results

NODE_COUNT, UNLABELLED_COUNT = 110, 10


@pytest.fixture
def matrices(tmp_path, monkeypatch):
    """Replace both archives by small ones, whose first nodes are unlabelled. Return their matrices."""
    generator, contents = np.random.default_rng(0), {}
    monkeypatch.setenv("GNN_RUN_DATA", str(tmp_path / "data"))
    (tmp_path / "data/fraud").mkdir(parents=True)
    for graph, source in list(fraud.SOURCES.items()):
        contents["features"] = sparse.csc_array(generator.exponential(50, (NODE_COUNT, 3)) * [1, 1, 0])
        contents["label"] = (np.arange(NODE_COUNT) % 2 * (np.arange(NODE_COUNT) >= UNLABELLED_COUNT))[None]
        for key in source.relations:
            upper = np.triu(generator.random((NODE_COUNT, NODE_COUNT)) < 0.03, 1)
            contents[key] = sparse.csc_array(1.0 * (upper | upper.T))
        savemat(buffer := io.BytesIO(), contents)
        with zipfile.ZipFile(path := tmp_path / f"data/fraud/{source.name}.zip", "w") as archive:
            archive.writestr(f"{source.name}.mat", buffer.getvalue())
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        monkeypatch.setitem(
            fraud.SOURCES, graph, source._replace(sha256=sha256, unlabelled_count=UNLABELLED_COUNT)
        )
    return contents


def test_archive_becomes_typed_graph(matrices):
    dataset = fraud.load_fraud("amazon")
    (graph,) = dataset.graphs
    for index, key in enumerate(("net_upu", "net_usu", "net_uvu")):
        adjacency = np.zeros((NODE_COUNT, NODE_COUNT))
        np.add.at(adjacency, tuple(graph.edge_index[:, graph.edge_type == index].numpy()), 1)
        assert np.array_equal(adjacency, matrices[key].toarray())
    assert torch.equal(graph.edge_attr, torch.eye(3)[graph.edge_type])
    torch.testing.assert_close(graph.x.std(0, correction=0), torch.tensor([1.0, 1, 0]))
    assert torch.equal(graph.y[:, 0].isnan(), torch.arange(NODE_COUNT) < UNLABELLED_COUNT)
    assert (dataset.get_set_indices() + 1).bincount().tolist() == [UNLABELLED_COUNT, 70, 10, 20]


def test_unexpected_archive_is_rejected(matrices, tmp_path):
    (tmp_path / "data/fraud/YelpChi.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"YelpChi\.zip is corrupt"):
        fraud.load_fraud("yelpchi")


def test_folds_replace_the_split(matrices, gnn_run, tmp_path):
    overrides = "dataset.split=kfold", "dataset.folds=4", "trainer.max_epochs=1"
    command = gnn_run("model=mlp", "dataset=yelpchi", *overrides)
    assert command.status == 0 and "one user's reviews are on both sides" in command.out + command.err
    splits = read_results(tmp_path / "outputs")[0]["splits"]
    assert splits["test"]["nodes"] in (24, 25, 26) and sum(split["nodes"] for split in splits.values()) == 100


@pytest.mark.slow
def test_fraud_table_reuses_separately_trained_runs(matrices, gnn_run, tmp_path):
    # Single runs execute in this process, which alone accepts the mock archives.
    table, overrides = read_reference_table(find_group_options("table")["fraud"]), ["trainer.max_epochs=1"]
    for cell in table.select_cells(columns=["*auprc"]):
        if cell.row.settings is not None:
            settings = [*cell.column.settings, *cell.row.settings]
            model, dataset = (texts[0].partition("=")[2] for texts in (cell.row.settings, settings))
            settings += ["recipe=tuned"] * (dataset in find_group_options(f"recipe/tuned/{model}"))
            command = gnn_run(*settings, *overrides * (model != "boosted_trees"))
            assert command.status == 0, command
    command = gnn_run("reproduce", "table=fraud", *overrides)
    assert command.status == 0 and len(read_results(tmp_path / "outputs")) == 24, command
    assert command.out.count("recall@K") == 2 and "91.11" in command.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "edge_counts", "split_counts", "first_indices"),
    [
        (
            "yelpchi",
            [98_630, 1_147_232, 6_805_486],
            [(32_167, 4726), (4595, 651), (9192, 1300)],
            [5757, 5854, 33_203],
        ),
        (
            "amazon",
            [351_216, 7_132_958, 2_073_474],
            [(6047, 572), (863, 65), (1729, 184)],
            [6576, 10_038, 6169],
        ),
    ],
)
def test_real_data_has_the_gadbench_split(real_data, name, edge_counts, split_counts, first_indices):
    real_data(f"fraud/{fraud.SOURCES[name].name}.zip")
    (graph,) = fraud.load_fraud(name).graphs
    labels = [graph.y[graph[f"{split}_mask"]] for split in SPLITS]
    assert [(len(y), int(y.sum())) for y in labels] == split_counts
    assert graph.edge_type.bincount().tolist() == edge_counts and graph.train_mask[first_indices].all()
