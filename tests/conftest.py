import os
from pathlib import Path

# Tests share their cores, and a thread that spins takes one from another test. torch reads this on import.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch

from gnn_runner.cli.main import main
from tests.commands import CommandResult

# Nothing listens on this loopback port, so a test that misses a file fails and never asks a public server.
os.environ["GNN_RUN_MIRROR"] = "http://127.0.0.1:1"
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"
# Kept between test runs, so that the kernels are compiled once.
os.environ["GNN_RUN_CACHE"] = str(Path(__file__).parents[1] / ".pytest_cache" / "gnn-run")
if os.environ.get("GNN_RUN_DATA"):
    os.environ["GNN_RUN_DATA"] = str(Path(os.environ["GNN_RUN_DATA"]).expanduser().absolute())


@pytest.fixture(autouse=True)
def seed_torch():
    torch.set_num_threads(1)
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    # These tests cancel jobs, so they never use a cluster that happens to be there.
    if item.get_closest_marker("slurm") and not os.environ.get("GNN_RUN_TEST_CLUSTER"):
        pytest.skip("scripts/check-slurm runs this")


@pytest.fixture
def real_data():
    """Return a function that gives the path of a file in the data directory, or skips the test."""
    from gnn_runner.storage import get_data_directory

    def find_file(name):
        if not (get_data_directory() / name).exists():
            pytest.skip(f"{name} is not in GNN_RUN_DATA")
        return get_data_directory() / name

    return find_file


@pytest.fixture
def gnn_run(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command's entry point in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run_main(*arguments):
        capsys.readouterr()
        status = main(arguments)
        return CommandResult(status, *capsys.readouterr())

    return run_main
