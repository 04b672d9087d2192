import io
import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch

from gnn_runner.data import ppi
from gnn_runner.data.cache import load_cached_arrays
from gnn_runner.data.demo import load_demo
from gnn_runner.data.planetoid import load_planetoid
from gnn_runner.errors import InputError
from tests.commands import read_results
from tests.graphs import make_citation_dataset, to_dense_adjacency


def get_split_counts(dataset, key):
    return [split[key] for split in dataset.get_split_sizes().values()]


@pytest.mark.parametrize(
    ("name", "counts", "split"),
    [
        ("cora", (2708, 10_556, 1433, 7), [140, 500, 1000]),
        ("citeseer", (3327, 9104, 3703, 6), [120, 500, 1000]),
        ("pubmed", (19_717, 88_648, 500, 3), [60, 500, 1000]),
    ],
)
def test_planetoid_matches_published_counts(real_data, name, counts, split):
    real_data(f"planetoid/ind.{name}.x")
    dataset = load_planetoid(name)
    (graph,) = dataset.graphs
    assert (dataset.num_nodes, dataset.num_edges, dataset.num_features, len(dataset.classes)) == counts
    assert (get_split_counts(dataset, "nodes"), get_split_counts(dataset, "unlabelled")) == (split, [0, 0, 0])
    assert graph.is_undirected()
    assert graph.y[graph.train_mask].bincount().unique().tolist() == [20]
    torch.testing.assert_close(graph.x.sum(1), (graph.y >= 0).float())


def test_ppi_matches_published_counts(real_data):
    real_data("ppi/ppi.zip")
    dataset = ppi.load_ppi()
    assert (get_split_counts(dataset, "graphs"), get_split_counts(dataset, "nodes")) == (
        [20, 2, 2],
        [44_906, 6514, 5524],
    )
    assert (dataset.num_edges, dataset.num_features, len(dataset.classes)) == (1_587_264, 50, 121)
    assert all(graph.validate() and graph.is_undirected() for graph in dataset.graphs)
    assert sum(get_split_counts(dataset, "unlabelled")) == sum(
        int(g.y.isnan().all(1).sum()) for g in dataset.graphs
    )


def test_modified_pickle_is_rejected_before_loading(real_data, tmp_path, monkeypatch):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "planetoid").mkdir()
    for file in real_data("planetoid/ind.cora.x").parent.glob("ind.cora.*"):
        shutil.copyfile(file, tmp_path / "planetoid" / file.name)
    (tmp_path / "planetoid/ind.cora.ty").write_bytes(pickle.dumps(Payload()))
    monkeypatch.setenv("GNN_RUN_DATA", str(tmp_path))
    with pytest.raises(InputError, match=r"ind\.cora\.ty is corrupt"):
        load_planetoid("cora")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def tiny_ppi(tmp_path, monkeypatch):
    """An archive in PPI's layout, with two graphs of two nodes in each part."""
    monkeypatch.setattr(ppi, "PARTS", dict.fromkeys(ppi.PARTS, ppi._Counts(2, 4, 2)))
    monkeypatch.setenv("GNN_RUN_DATA", str(tmp_path))
    monkeypatch.setenv("GNN_RUN_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "ppi" / "ppi.zip"
    path.parent.mkdir()
    arrays = {"feats": np.arange(200.0).reshape(4, 50), "labels": np.ones((4, 121)), "graph_id": [7, 7, 8, 8]}
    links = [{"source": source, "target": target} for source, target in [(0, 1), (1, 1), (3, 2)]]
    with zipfile.ZipFile(path, "w") as archive:
        for part in ppi.PARTS:
            archive.writestr(f"{part}_graph.json", json.dumps({"links": links}))
            for name, array in arrays.items():
                np.save(buffer := io.BytesIO(), array)
                archive.writestr(f"{part}_{name}.npy", buffer.getvalue())
    return path


def test_ppi_node_indices_start_at_zero(tiny_ppi):
    graphs = ppi.load_ppi().graphs
    assert [graph.edge_index.tolist() for graph in graphs[:2]] == [[[0], [1]], [[1], [0]]]
    assert graphs[1].x[:, 0].tolist() == [100, 150]
    assert [bool(graph.val_mask.all()) for graph in graphs] == [False, False, True, True, False, False]


@pytest.mark.parametrize("corrupt", [lambda b: b[:-50], lambda b: b[:900] + b"x" + b[901:], lambda b: b""])
def test_corrupt_ppi_is_rejected_despite_cache(tiny_ppi, corrupt):
    ppi.load_ppi()
    tiny_ppi.write_bytes(corrupt(tiny_ppi.read_bytes()))
    with pytest.raises(InputError, match=r"ppi\.zip is corrupt"):
        ppi.load_ppi()


def test_ppi_with_unexpected_counts_is_rejected(tiny_ppi, monkeypatch):
    monkeypatch.setitem(ppi.PARTS, "test", ppi._Counts(2, 4, 3))
    with pytest.raises(InputError, match="its test part has"):
        ppi.load_ppi()


def test_cache_reparses_only_changed_or_corrupt_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("GNN_RUN_CACHE", str(tmp_path))
    calls = []

    def load(raw):
        arrays = load_cached_arrays("set", {"file": raw}, lambda: calls.append(raw) or {"a": np.arange(500)})
        assert arrays["a"].tolist() == list(range(500))

    load(b"one")
    load(b"one")
    (cached,) = tmp_path.rglob("*.npy")
    cached.write_bytes(cached.read_bytes()[:999] + b"x" + cached.read_bytes()[1000:])
    load(b"one")
    load(b"two")
    assert calls == [b"one", b"one", b"two"]


def test_symmetrized_preserves_multigraph():
    dataset = make_citation_dataset()
    (graph,) = dataset.graphs
    graph.edge_index = torch.tensor([[0, 0, 1, 2], [1, 1, 0, 2]])
    graph.edge_attr = torch.tensor([[1.0], [2], [3], [4]])
    (symmetrized,) = dataset.symmetrized.graphs
    assert to_dense_adjacency(symmetrized.edge_index, 3).tolist() == [[0, 3, 0], [3, 0, 0], [0, 0, 1]]
    assert symmetrized.edge_attr.flatten().tolist() == [1, 2, 3, 4, 1, 2, 3]
    assert graph.num_edges == 4


@pytest.mark.parametrize("key", ["x", "y", "edge_index", "edge_attr", "test_mask"])
def test_fingerprint_depends_on_content(key):
    changed = load_demo()
    changed.graphs[0][key] = changed.graphs[0][key].roll(1)
    assert load_demo().fingerprint == load_demo().fingerprint != changed.fingerprint


def test_demo_accuracy_improves_with_edges_and_edge_features(gnn_run, tmp_path):
    def compute_accuracy(name, *overrides):
        gnn_run(*overrides, "trainer.max_epochs=80", f"out={name}")
        return read_results(tmp_path / name)[0]["val"]["accuracy"]

    attention = "model=pyg", "model.conv=TransformerConv", "model.hidden=16", "trainer.lr=0.02"
    features_only = compute_accuracy("mlp", "model=mlp")
    with_graph = compute_accuracy("graph", *attention, "model.edge_features=false")
    assert features_only + 0.05 < with_graph < compute_accuracy("edges", *attention) - 0.05
