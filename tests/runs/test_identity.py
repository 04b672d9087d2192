import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gnn_runner.config.groups import get_config_directory
from gnn_runner.nn import MLP, RGAT
from gnn_runner.storage import PACKAGE_DIRECTORY
from tests.commands import list_run_directories, read_results

SHORT_RUN = "model=mlp", "model.dropout=0", "trainer.max_epochs=2"


@pytest.mark.parametrize(
    "override",
    ["trainer.threads=2", "trainer.device=cpu", "executor.workers=1", "model.dropout=0.0", "trainer.lr=5e-3"],
)
def test_equivalent_config_skips_finished_run(gnn_run, tmp_path, override):
    gnn_run(*SHORT_RUN)
    before = read_results(tmp_path)
    assert "1 already finished and skipped" in gnn_run(*SHORT_RUN, override).out
    assert read_results(tmp_path) == before


@pytest.mark.parametrize("override", ["trainer.lr=0.1", "model.hidden=3", "seed=1"])
def test_changed_option_creates_new_run(gnn_run, tmp_path, override):
    gnn_run(*SHORT_RUN)
    (before,) = read_results(tmp_path)
    gnn_run(*SHORT_RUN, override)
    (after,) = (result for result in read_results(tmp_path) if result != before)
    assert after["test"] != before["test"]


def test_only_edit_to_reachable_code_creates_new_run(tmp_path):
    package = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "gnn_runner")
    shutil.copytree(get_config_directory(), package / "configs", dirs_exist_ok=True)

    def append_line(definition, line):
        with (package / Path(inspect.getfile(definition)).relative_to(PACKAGE_DIRECTORY)).open("a") as file:
            file.write(f"{line}\n")

    def run_copy():
        command = [sys.executable, "-m", "gnn_runner", *SHORT_RUN, "trainer.kernels=false"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    run_copy()
    append_line(RGAT, "EDITED = True")
    append_line(MLP, "# Comment.")
    assert "already finished" in run_copy()
    append_line(MLP, "EDITED = True")
    assert "1 run finished earlier with" in run_copy()
    assert len(list_run_directories(tmp_path)) == 2
