import io
import tarfile

import pytest
import torch

from gnn_runner.data import linqs
from gnn_runner.errors import InputError

PLAIN = {
    "cora/cora.content": "b\t1\t0\t1\tTheory\n007\t0\t1\t0\tRules\n7\t1\t1\t1\tTheory\n",
    "cora/cora.cites": "b\t007\n7\t7\nghost\tb\n",
}
PUBMED = {
    "Pubmed-Diabetes/data/Pubmed-Diabetes.NODE.paper.tab": (
        "NODE\tpaper\ncat=1,2:label\tnumeric:w-rat:0.0\tnumeric:w-cell:0.0\tstring:summary\n"
        "5\tlabel=2\tw-cell=0.5\tsummary=w-cell\n6\tlabel=1\tw-rat=0.25\tsummary=w-rat\n"
    ),
    "Pubmed-Diabetes/data/Pubmed-Diabetes.DIRECTED.cites.tab": (
        "DIRECTED\tcites\nNO_FEATURES\n1\tpaper:5\t|\tpaper:6\n"
    ),
}


@pytest.fixture
def write_archive(tmp_path, monkeypatch):
    monkeypatch.setenv("GNN_RUN_DATA", str(tmp_path))
    monkeypatch.setenv("GNN_RUN_CACHE", str(tmp_path / "cache"))
    (tmp_path / "linqs").mkdir()

    def write(graph, members, counts):
        monkeypatch.setitem(linqs.ARCHIVES, graph, linqs.ARCHIVES[graph]._replace(counts=counts))
        path = tmp_path / "linqs" / linqs.ARCHIVES[graph].name
        with tarfile.open(path, "w:gz") as archive:
            for name, text in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        return path

    return write


def test_edges_point_from_citing_to_cited(write_archive):
    write_archive("cora", PLAIN, (3, 3, 2, 3))
    dataset = linqs.load_linqs("cora", normalize_features=True)
    (graph,) = dataset.graphs
    assert graph.edge_index.T.tolist() == [[1, 0], [2, 2]]
    assert [dataset.classes[label] for label in graph.y] == ["Theory", "Rules", "Theory"]
    assert graph.x[0].tolist() == [0.5, 0, 0.5]
    assert "unknown paper" in dataset.notes[0]


def test_pubmed_edge_direction(write_archive):
    write_archive("pubmed", PUBMED, (2, 2, 2, 1))
    (graph,) = linqs.load_linqs("pubmed", normalize_features=False).graphs
    assert (graph.edge_index.tolist(), graph.y.tolist()) == ([[0], [1]], [1, 0])
    assert graph.x.tolist() == [[0, 0.5], [0.25, 0]]


@pytest.mark.parametrize("fault", ["cut short", "other counts", "missing member"])
def test_corrupt_archive_is_rejected(write_archive, fault):
    members = dict(list(PLAIN.items())[: 1 if fault == "missing member" else 2])
    path = write_archive("cora", members, (4 if fault == "other counts" else 3, 3, 2, 3))
    if fault == "cut short":
        path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match=r"cora\.tgz is corrupt"):
        linqs.load_linqs("cora")


@pytest.mark.parametrize(
    ("graph", "nodes", "edges", "self_citations"),
    [("cora", 2708, 5429, 0), ("citeseer", 3312, 4715, 124), ("pubmed", 19_717, 44_338, 3)],
)
def test_real_archive_split_sizes(real_data, graph, nodes, edges, self_citations):
    real_data(f"linqs/{linqs.ARCHIVES[graph].name}")
    for split, fractions in (("sparse", [0.05, 0.15, 0.8]), ("dense", [0.6, 0.2, 0.2])):
        dataset = linqs.load_linqs(graph, split=split)
        sizes = [part["nodes"] for part in dataset.get_split_sizes().values()]
        assert sum(sizes) == nodes and sizes == pytest.approx(
            [nodes * fraction for fraction in fractions], abs=1
        )
    (data,) = dataset.graphs
    assert (data.num_edges, int(torch.eq(*data.edge_index).sum())) == (edges, self_citations)
