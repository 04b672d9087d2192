import pytest

from gnn_runner.config import progress
from gnn_runner.experiments import model_size
from gnn_runner.training import memory_estimation
from tests.commands import read_weights, write_custom_model

WIDE_MODEL = """
import torch

def Model(in_channels, out_channels):
    return torch.nn.Linear(10**6, 10**6)
"""


@pytest.mark.parametrize(
    "command",
    [
        "model.layers=100000000",
        "model.hidden=100000",
        "model.layers=3 model.hidden=[8,100000]",
        "model.heads=100000",
        "model.output_heads=100000",
        "model=chebyshev model.order=100000",
        "model=pyg model.args.heads=100000",
        "model=forest model.trees=100000000",
        "model=boosted_trees model.leaves=100000000",
        "dataset=table readout.width=100000",
        "dataset=table readout.hidden=100000",
        "trainer.threads=100000",
        "trainer=sampled trainer.batch_size=100000000000000000000",
        "executor.workers=100000",
        "executor=slurm executor.cpus=100000",
        "-m model.layers=2,100000000",
        "tune model.layers=range(2,100000000)",
    ],
)
def test_value_above_limit_is_an_input_error(gnn_run, tmp_path, command):
    result = gnn_run(*command.split())
    key = command.split()[-1].partition("=")[0]
    assert result.status == 2 and f"{key} must be at most" in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("model.layers=3 model.heads=1024 model.hidden=16384", "parameters"),
        ("model=gcn model.hidden=4096 model.layers=1000", "parameters"),
        ("model=pyg model.args.heads=1024 model.hidden=16384", "parameters"),
        ("model.heads=64 model.hidden=4096", "Full-batch training on"),
    ],
)
def test_product_of_sizes_that_exceeds_memory_is_an_input_error(gnn_run, monkeypatch, command, message):
    monkeypatch.setattr(model_size, "get_available_memory", lambda: 10**9)
    monkeypatch.setattr(memory_estimation, "get_free_memory", lambda _: 10**9)
    for module in (model_size, memory_estimation):
        monkeypatch.setattr(module, "get_worker_memory", lambda: 0)
    result = gnn_run(*command.split())
    assert result.status == 2 and message in result.err and command.split()[-1] in result.err


@pytest.mark.parametrize("model", ["gcn", "pyg"])
def test_large_model_that_fits_is_built_with_real_weights(gnn_run, tmp_path, monkeypatch, model):
    overrides = f"model={model}", "trainer.max_epochs=1"
    assert gnn_run(*overrides, "out=direct").status == 0
    monkeypatch.setattr(model_size, "MIN_CHECKED_BYTES", 0)
    assert gnn_run(*overrides, "out=measured").status == 0
    assert read_weights(tmp_path / "measured") == read_weights(tmp_path / "direct")


def test_custom_model_that_exceeds_memory_is_an_input_error(gnn_run, tmp_path):
    result = gnn_run(*write_custom_model(tmp_path, "oversized", WIDE_MODEL))
    assert result.status == 2 and "need at least 16,000.0 GB" in result.err


def test_large_sweep_logs_planning_progress(gnn_run, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    # The second half of the sweep is invalid, so that the command stops before it trains.
    result = gnn_run("-m", "model.skip=false,true", "seed=range(0,50)")
    assert "Composing: 99 of 100 combinations." in result.err
    assert "Planning: 50 of 100 combinations." in result.err
