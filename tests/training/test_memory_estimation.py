import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gnn_runner import memory
from gnn_runner.data.generated import load_generated
from gnn_runner.training import memory_estimation
from gnn_runner.training.settings import TrainerSettings

LARGE_GRAPH = "dataset=generated", "dataset.num_nodes=40000", "dataset.num_edges=500000"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident set size from /proc")
@pytest.mark.slow
def test_estimate_matches_resident_memory_of_training():
    # With this threshold glibc maps each large allocation separately, and unmaps it when it is freed.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.training.resident_memory"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    rows = map(str.split, output.splitlines())
    ratios = {
        name: int(estimated_bytes) / int(resident_bytes) for name, estimated_bytes, resident_bytes in rows
    }
    assert ratios == pytest.approx({"GAT": 1, "EGNNC": 1, "PyGNetwork": 1}, abs=0.25)


def test_peak_memory_includes_numpy_arrays():
    class NumpyModel(torch.nn.Linear):
        def forward(self, x, edge_index):
            return super().forward(x) * torch.from_numpy(np.ones(10**6, np.float32))[0]

    assert (
        memory_estimation.measure_peak_memory(NumpyModel(64, 8), load_generated(100, 400), TrainerSettings())
        > 4 * 10**6
    )


def test_insufficient_memory_error_suggests_sampling(gnn_run, tmp_path, monkeypatch):
    monkeypatch.setattr(memory_estimation, "get_free_memory", lambda _: 50_000_000)
    monkeypatch.setattr(memory_estimation, "get_worker_memory", lambda: 0)
    result = gnn_run(*LARGE_GRAPH)
    assert result.status == 2 and "40,000 nodes" in result.err and "Add trainer=sampled" in result.err
    deep_model = "model=pyg", "model.conv=APPNP", "model.args.K=20", "model.args.alpha=0.1", "model.layers=1"
    assert "on a subgraph of up to 16 hops" in gnn_run(*LARGE_GRAPH, *deep_model).err
    assert not (tmp_path / "outputs").exists()
    sampled = "trainer=sampled", "trainer.fanout=1", "trainer.batch_size=8000", "trainer.max_epochs=1"
    assert gnn_run(*LARGE_GRAPH, *sampled, "model=gcn").status == 0


def test_oversized_width_fails_without_allocation(gnn_run, monkeypatch):
    monkeypatch.setattr(memory_estimation, "get_free_memory", lambda _: 100 * 10**9)
    result = gnn_run(*LARGE_GRAPH, "model=pyg", "model.hidden=1024", "model.args.heads=64", "model.layers=1")
    assert result.status == 2 and "needs about" in result.err


def test_oversized_generated_graph_raises_error(gnn_run):
    result = gnn_run("dataset=generated", f"dataset.num_nodes={memory.get_available_memory()}")
    assert result.status == 2 and "dataset.num_nodes=" in result.err


def test_estimate_is_skipped_for_graph_specific_model():
    class EmbeddingModel(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embeddings = torch.nn.Parameter(torch.zeros(40_000, 8))

        def forward(self, x, edge_index):
            return x[:, :8] + self.embeddings

    dataset = load_generated(40_000, 500_000)
    assert (
        memory_estimation.validate_memory(
            EmbeddingModel(), dataset, True, TrainerSettings(), torch.device("cpu")
        )
        == 0
    )
