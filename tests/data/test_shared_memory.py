import numpy as np
import psutil
import torch

from gnn_runner.data import cache, shared_memory
from gnn_runner.data.generated import load_generated
from gnn_runner.data.tables.load import load_table
from tests.table_fixtures import make_payment_tables, write_payment_tables


def get_mapped_file(tensor):
    for region in psutil.Process().memory_maps(grouped=False):
        start, stop = (int(address, 16) for address in region.addr.split("-"))
        if start <= tensor.data_ptr() < stop:
            return region.path


def test_cached_graph_is_mapped_copy_on_write(tmp_path, monkeypatch):
    monkeypatch.setenv("GNN_RUN_CACHE", str(tmp_path))
    (first,), (second,) = (load_generated(2000, 30_000).graphs for _ in range(2))
    assert get_mapped_file(first.x) == get_mapped_file(second.x) and get_mapped_file(first.x).startswith(
        str(tmp_path)
    )
    degrees = first.edge_index[1].bincount()
    assert degrees.max() > 50 * degrees.median() and first.is_undirected()
    first.x.zero_()
    assert second.x.any() and torch.equal(load_generated(2000, 30_000).graphs[0].x, second.x)


def test_share_memory_maps_one_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("GNN_RUN_CACHE", str(tmp_path))
    monkeypatch.setattr(shared_memory, "MIN_SHARED_BYTES", 0)
    options = write_payment_tables(tmp_path, *make_payment_tables()) | {
        "edge_label": "disputed",
        "time": "time",
    }
    private, first, second = (load_table(**options) for _ in range(3))
    for dataset in (first, second):
        shared_memory.share_memory([dataset, dataset.symmetrized], "key")
    for actual, expected in zip(second.symmetrized.graphs, private.symmetrized.graphs, strict=True):
        torch.testing.assert_close(actual.to_dict(), expected.to_dict(), rtol=0, atol=0)
    files = {
        get_mapped_file(graph.edge_index) for dataset in (first, second) for graph in dataset.graphs[-2:]
    }
    assert len(files) == 1 and files.pop().startswith(str(tmp_path))


def test_cache_evicts_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("GNN_RUN_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 25_000)
    for name in "abac":
        cache.load_cached_arrays(name, {}, lambda: {"values": np.zeros(10_000, np.uint8)})
    assert sorted(file.parent.name[0] for file in tmp_path.rglob("*.npy")) == ["a", "c"]


def test_cache_entry_is_private_in_shared_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GNN_RUN_CACHE", str(tmp_path))
    (tmp_path / "arrays").mkdir(mode=0o755)
    cache.load_cached_arrays("own", {}, lambda: {"values": np.zeros(3)})
    assert [file.parent.stat().st_mode & 0o777 for file in tmp_path.rglob("*.npy")] == [0o700]
