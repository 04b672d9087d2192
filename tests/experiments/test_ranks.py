import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.commands import (
    list_run_directories,
    read_results,
    wait_for_command,
    wait_until,
    write_custom_model,
)
from tests.table_fixtures import get_column, read_csv

ROOT = Path(__file__).parents[2]


def start_torchrun(directory, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *launcher, *map(str, arguments)],
        cwd=directory,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_two_ranks_match_single_process(tmp_path):
    command_result = wait_for_command(
        start_torchrun(tmp_path, Path(__file__).with_name("two_ranks.py"), tmp_path / "checkpoint")
    )
    assert command_result.status == 0 and command_result.out.count("agrees") == 2, command_result.err


def test_run_resumes_after_rank_is_killed(gnn_run, tmp_path):
    arguments = "trainer=sampled", "trainer.batch_size=599", "model.dropout=0", "trainer.max_epochs=40"
    arguments = *arguments, "trainer.device=cpu", "trainer.checkpoint_seconds=0", "runs=2"
    process = start_torchrun(tmp_path, "-m", "gnn_runner", *arguments)
    wait_until(lambda: any(tmp_path.rglob("checkpoint")), process)
    next(rank for rank in psutil.Process(process.pid).children() if rank.environ().get("RANK") == "1").kill()
    assert wait_for_command(process).status != 0

    command_result = wait_for_command(start_torchrun(tmp_path, "-m", "gnn_runner", *arguments))
    assert command_result.status == 0, command_result.err
    assert command_result.out.count("on 2 ranks") == 1
    first, second = read_results(tmp_path / "outputs")
    assert first["ranks"] == 2 and first["resumed_from_epoch"] + second["resumed_from_epoch"] > 0
    gnn_run(*arguments, "runs=1", "out=single")
    distributed_history, single_history = (
        read_csv(list_run_directories(tmp_path / out)[0] / "history.csv") for out in ("outputs", "single")
    )
    assert get_column(distributed_history, "val_loss") == pytest.approx(
        get_column(single_history, "val_loss"), rel=1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Add trainer=sampled"),
        ("trainer=sampled trainer.batch_size=1", "Raise it to 2"),
        ("executor=slurm", "Leave executor as it is"),
        ("-m hydra/launcher=joblib", "Choose one"),
        ("tune trainer=sampled parallel=2", "Leave parallel out"),
    ],
)
def test_torchrun_rejects_incompatible_options(gnn_run, monkeypatch, arguments, message):
    for name, value in {"TORCHELASTIC_RUN_ID": "test", "RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("gnn_runner.executors.torchrun.init_process_group", lambda: None)
    command_result = gnn_run(*arguments.split())
    assert command_result.status == 2 and message in command_result.err


def test_lazy_layers_require_single_process(gnn_run, tmp_path, monkeypatch):
    source = "from torch_geometric.nn import SAGEConv\n"
    source += "def Model(in_channels, out_channels): return SAGEConv(-1, out_channels)"
    arguments = *write_custom_model(tmp_path, "lazy", source), "trainer.max_epochs=2"
    assert gnn_run(*arguments).status == gnn_run("predict", "run=outputs", "trust_code=true").status == 0
    for name, value in {"TORCHELASTIC_RUN_ID": "test", "RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("gnn_runner.executors.torchrun.init_process_group", lambda: None)
    command_result = gnn_run(*arguments)
    assert command_result.status == 2 and "has lazy layers" in command_result.err
