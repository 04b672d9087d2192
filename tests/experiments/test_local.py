"""Workers, signals and concurrent commands, tested through the installed command."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise

import psutil
import pytest

from gnn_runner.config.compose import Composer
from gnn_runner.executors.local import LocalExecutor
from gnn_runner.experiments.plan import plan_experiments
from tests.commands import (
    COMMAND,
    list_run_directories,
    read_results,
    read_weights,
    run_command,
    start_command,
    wait_for_command,
    wait_until,
    write_custom_model,
)

FIXED_LENGTH = "trainer.max_epochs=300", "trainer.patience=300"
TWO_SEEDS = "runs=2", "executor.workers=2", "trainer.checkpoint_seconds=0.05", *FIXED_LENGTH


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    command_result = run_command(directory, *TWO_SEEDS)
    assert command_result.status == 0 and "Warning" not in command_result.err, command_result
    return directory


def test_weights_do_not_depend_on_concurrency(reference_directory, gnn_run, tmp_path):
    gnn_run("seed=1", *FIXED_LENGTH, "out=single")
    gnn_run("runs=2", "executor.workers=1", *FIXED_LENGTH, "out=sequential")
    assert read_weights(tmp_path / "sequential") == read_weights(reference_directory)
    assert (
        read_weights(tmp_path / "single")
        == read_weights(reference_directory)[1:]
        != read_weights(reference_directory)[:1]
    )


def test_killed_command_resumes_from_checkpoints(reference_directory, gnn_run, tmp_path):
    process = start_command(tmp_path, *TWO_SEEDS)
    wait_until(lambda: any(tmp_path.glob("outputs/*/*/*/*/checkpoint")), process)
    process.kill()
    interrupted = wait_for_command(process)
    assert "Traceback" not in interrupted.err
    assert read_results(tmp_path) == []

    assert "resumed from epoch" in gnn_run(*TWO_SEEDS).out
    assert read_weights(tmp_path) == read_weights(reference_directory)
    for directory in list_run_directories(tmp_path):
        epochs = [line.split(",")[0] for line in (directory / "history.csv").read_text().splitlines()[1:]]
        assert epochs == [str(epoch) for epoch in range(1, 301)]
        assert len(list(directory.glob("events.*"))) == 1
        assert not (directory / "checkpoint").exists() and not list(directory.glob("*.partial"))


def test_concurrent_commands_compute_each_run_once(reference_directory, tmp_path):
    processes = [start_command(tmp_path, *TWO_SEEDS, "executor.workers=1") for _ in range(2)]
    assert [wait_for_command(process).status for process in processes] == [0, 0]
    assert read_weights(tmp_path) == read_weights(reference_directory)
    assert [
        (directory / "run.log").read_text().count("Starting") for directory in list_run_directories(tmp_path)
    ] == [1, 1]


def assert_results_complete(directory):
    """Assert that every result is complete and has weights. Return the content of each result file."""
    for result, path in zip(read_results(directory), list_run_directories(directory), strict=True):
        assert result["status"] == "done" and path.name == f"seed-{result['seed']}"
        assert (path / "model.safetensors").exists()
    return {path: (path / "result.json").read_bytes() for path in list_run_directories(directory)}


INTERRUPT, TERMINATE = (os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)


@pytest.mark.parametrize(
    ("during_startup", "during_training"),
    [
        ([INTERRUPT], [TERMINATE, (os.killpg, signal.SIGKILL)]),
        pytest.param([TERMINATE, (os.kill, signal.SIGKILL)], [INTERRUPT], marks=pytest.mark.slow),
    ],
)
def test_random_signals_preserve_results(
    reference_directory, gnn_run, tmp_path, during_startup, during_training
):
    generator, previous_results = random.Random(0), {}
    arguments = *TWO_SEEDS, "runs=4"
    for index, (send_signal, signal_number) in enumerate([*during_startup, *during_training]):
        process = start_command(tmp_path, *arguments)
        if index < len(during_startup):
            # While it imports and plans.
            wait_until(psutil.Process(process.pid).children, process)
        else:
            process.stdout.readline()
        time.sleep(generator.uniform(0, 1.5))
        with suppress(ProcessLookupError):
            send_signal(process.pid, signal_number)
        command_result = wait_for_command(process)
        assert command_result.status in (-signal_number if signal_number == signal.SIGKILL else 130, 0), (
            command_result
        )
        assert "Traceback" not in command_result.err, command_result
        current_results = assert_results_complete(tmp_path)
        assert previous_results.items() <= current_results.items()
        previous_results = current_results
    assert gnn_run(*arguments).status == 0
    assert (
        read_weights(tmp_path)[:2] == read_weights(reference_directory)
        and len(assert_results_complete(tmp_path)) == 4
    )
    assert not list(tmp_path.rglob("*.partial"))


def test_full_disk_preserves_results(reference_directory, gnn_run, tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=500k none disk"
    if not shutil.which("unshare") or subprocess.run([*unshare, mount], cwd=tmp_path).returncode:
        pytest.skip("cannot mount a small disk")
    script = f'{mount}; "$@"; status=$?; cp -r disk outputs; exit $status'
    command = [*unshare, script, "sh", COMMAND, *TWO_SEEDS, "runs=4", "out=disk"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (
        process.returncode == 2 and "No space left" in process.stderr and "Traceback" not in process.stderr
    ), process
    previous_results = assert_results_complete(tmp_path)
    assert len(previous_results) < 4
    assert gnn_run(*TWO_SEEDS, "runs=4").status == 0
    assert previous_results.items() <= assert_results_complete(tmp_path).items() and read_weights(tmp_path)[
        :2
    ] == read_weights(reference_directory)


FAILING_MODEL = """
import os, pathlib, torch

class Model(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)

    def forward(self, x, edge_index):
        if not pathlib.Path("fixed").exists():
            if torch.initial_seed() == 0:
                os.kill(os.getpid(), 9)
            if torch.initial_seed() == 1:
                raise KeyError("missing key")
        return super().forward(x)
"""


@pytest.mark.parametrize(
    "overrides",
    [
        ["runs=3", "executor.workers=1"],
        pytest.param(
            ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "seed=0,1,2"], marks=pytest.mark.slow
        ),
    ],
)
def test_failed_run_is_isolated_and_retried(gnn_run, tmp_path, overrides):
    arguments = *write_custom_model(tmp_path, "failing", FAILING_MODEL), "trainer.max_epochs=2"
    command_result = run_command(tmp_path, *arguments, *overrides)
    killed, raised, succeeded = read_results(tmp_path)
    assert (command_result.status, [result["status"] for result in read_results(tmp_path)]) == (
        1,
        ["failed", "failed", "done"],
    )
    assert "SIGKILL" in killed["error"] and "missing key" in raised["error"]
    assert "1 of 3 runs" in command_result.out and "Traceback" not in command_result.out + command_result.err
    assert command_result.out.count("FAILED: failing on demo") == 2
    assert "SIGKILL" in (list_run_directories(tmp_path)[0] / "run.log").read_text()
    assert "Traceback" in (list_run_directories(tmp_path)[1] / "run.log").read_text()

    (tmp_path / "fixed").touch()
    assert gnn_run(*arguments, "runs=3").status == 0
    assert read_results(tmp_path)[2] == succeeded


def test_crashed_job_replaces_earlier_failure(gnn_run, tmp_path, monkeypatch):
    def raise_error(*_, **__):
        raise RuntimeError("The node failed.")

    assert "diverged" in gnn_run("trainer.lr=1e30").out
    gnn_run("trainer.max_epochs=1", "out=finished")
    monkeypatch.setattr("joblib.Parallel.__call__", raise_error)
    command_result = gnn_run("-m", "hydra/launcher=joblib", "trainer.lr=1e30")
    assert command_result.status == 1 and "The node failed" in read_results(tmp_path / "outputs")[0]["error"]
    assert "diverged" not in command_result.out
    assert gnn_run("-m", "hydra/launcher=joblib", "trainer.max_epochs=1", "out=finished").status == 0


LARGE_MODEL = """
import pathlib, time, torch

class Model(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)

    def forward(self, x, edge_index):
        if self.training:
            self.buffer = torch.ones(200_000_000)
            start_time = time.time()
            time.sleep(1.5)
            pathlib.Path(f"span{torch.initial_seed()}").write_text(f"{start_time} {time.time()}")
            del self.buffer
        return super().forward(x)
"""


def test_memory_limit_serializes_runs(tmp_path):
    arguments = (
        *write_custom_model(tmp_path, "large", LARGE_MODEL),
        "trainer.max_epochs=1",
        "runs=3",
        "executor.workers=3",
    )
    command_result = run_command(tmp_path, *arguments, "executor.memory_gb=2.4")
    assert command_result.status == 0 and "Memory limits concurrency" in command_result.err, command_result
    spans = sorted(tuple(map(float, file.read_text().split())) for file in tmp_path.glob("span*"))
    assert len(spans) == 3 and all(earlier[1] < later[0] for earlier, later in pairwise(spans))


def test_runs_are_balanced_across_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_arch_list", lambda: ["sm_90"])
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: (9, 0))
    composer = Composer()
    plan = plan_experiments([composer.compose_experiment(["runs=9"])])
    executor, run_counts = LocalExecutor(plan), Counter()
    for run in plan[: executor.max_concurrency]:
        run_counts[executor.allocate_resources(run, run_counts).device] += 1
    assert run_counts == {"cuda:0": 1, "cuda:1": 1, "cuda:2": 1}
    pinned = plan_experiments([composer.compose_experiment(["runs=9", "trainer.device=cuda:2"])])
    assert LocalExecutor(pinned).format_resources(pinned) == "on cuda:2"
