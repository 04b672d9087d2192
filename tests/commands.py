"""Runs the installed command, and reads what it wrote."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from gnn_runner.config.groups import find_group_options

COMMAND = str(Path(sys.executable).with_name("gnn-run"))
TREES = "forest", "boosted_trees"
LINK_HEURISTICS = "common_neighbors", "adamic_adar"
NETWORKS = [name for name in find_group_options("model", None) if name not in (*TREES, *LINK_HEURISTICS)]


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


def start_command(directory, *arguments, **environment):
    return subprocess.Popen(
        [COMMAND, *arguments],
        cwd=directory,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_for_command(process):
    """Return only when every process that shares the command's output has ended, workers included."""
    out, err = process.communicate(timeout=300)
    return CommandResult(process.returncode, out, err)


def run_command(directory, *arguments, **environment):
    return wait_for_command(start_command(directory, *arguments, **environment))


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, wait_for_command(process)
        assert time.monotonic() < deadline
        time.sleep(0.01)


def write_custom_model(directory, name, source):
    """Write a model whose class is `Model`. Return the arguments that select it."""
    (directory / "model").mkdir(exist_ok=True)
    (directory / f"model/{name}.yaml").write_text(f"_target_: {name}.Model")
    (directory / f"{name}.py").write_text(source)
    return "--config-dir=.", f"model={name}"


def list_run_directories(directory):
    return sorted(path.parent for path in Path(directory).rglob("result.json"))


def read_results(directory):
    return [json.loads((path / "result.json").read_text()) for path in list_run_directories(directory)]


def read_weights(directory):
    return [(path / "model.safetensors").read_bytes() for path in list_run_directories(directory)]
