import pytest
import torch

from gnn_runner.data.heterophilous import load_heterophilous
from gnn_runner.data.photo import load_photo
from gnn_runner.errors import InputError

PHOTO_PATH = "amazon_photo/amazon_electronics_photo.npz"


def get_split_counts(dataset):
    return [split["nodes"] for split in dataset.get_split_sizes().values()]


@pytest.mark.parametrize(
    ("name", "counts", "split_counts"),
    [
        ("minesweeper", (10_000, 78_804, 7), [5000, 2500, 2500]),
        ("tolokers", (11_758, 1_038_000, 10), [5879, 2939, 2940]),
    ],
)
def test_heterophilous_matches_published_counts(real_data, name, counts, split_counts):
    real_data(f"heterophilous/{name}.npz")
    first, second, wrapped = (load_heterophilous(name, split_seed=seed) for seed in (0, 1, 11))
    assert (first.num_nodes, first.num_edges, first.num_features) == counts
    assert (first.task, get_split_counts(first)) == ("binary", split_counts)
    assert first.fingerprint == second.fingerprint
    assert first.compute_label_digests() != second.compute_label_digests() == wrapped.compute_label_digests()


def test_photo_matches_published_counts(real_data):
    real_data(PHOTO_PATH)
    dataset = load_photo()
    (graph,) = dataset.graphs
    assert (dataset.num_nodes, dataset.num_edges, dataset.num_features) == (7650, 238_162, 745)
    assert (len(dataset.classes), get_split_counts(dataset)) == (8, [4590, 1530, 1530])
    assert graph.is_undirected() and not graph.has_self_loops()
    torch.testing.assert_close(graph.x.sum(1), torch.ones(7650))


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 truncated"])
@pytest.mark.parametrize(
    ("path", "load_dataset"),
    [(PHOTO_PATH, load_photo), ("heterophilous/tolokers.npz", lambda: load_heterophilous("tolokers"))],
)
def test_corrupt_archive_is_rejected(tmp_path, monkeypatch, path, load_dataset, content):
    monkeypatch.setenv("GNN_RUN_DATA", str(tmp_path))
    (tmp_path / path).parent.mkdir()
    (tmp_path / path).write_bytes(content)
    with pytest.raises(InputError, match=r"\.npz is corrupt"):
        load_dataset()
