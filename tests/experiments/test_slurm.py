"""The marked tests need the private cluster that scripts/check-slurm starts."""

import json
import os
import subprocess
import time

import pytest

from tests.commands import list_run_directories, read_results, read_weights, write_custom_model

SHORT_RUN = "executor=slurm", "trainer.max_epochs=5"


def run_slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


def list_queue(columns="%i"):
    return run_slurm("squeue", "--noheader", "--array", f"--format={columns}")


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, list_queue("%i %T %r")
        time.sleep(0.1)


@pytest.fixture
def empty_queue():
    yield
    run_slurm("scancel", "--me")
    wait_until(lambda: not list_queue())


def mark_cluster_test(test):
    return pytest.mark.slurm(pytest.mark.usefixtures("empty_queue")(test))


def test_missing_sbatch_is_reported(gnn_run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    command_result = gnn_run(*SHORT_RUN)
    assert command_result.status == 2 and "sbatch is not on the PATH" in command_result.err


@pytest.fixture
def fake_slurm(tmp_path, monkeypatch):
    """Return the directory in which a fake sbatch records its environment and its batch script."""
    directory = tmp_path / "bin"
    directory.mkdir()
    sbatch = f'env > "{directory}/environment"; cp "$1" "{directory}/script"; echo Submitted batch job 12'
    for name, source in {"sbatch": sbatch, "srun": "", "squeue": ""}.items():
        (directory / name).write_text(f"#!/bin/sh\n{source}\n")
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    return directory


def test_job_does_not_inherit_allocation_variables(gnn_run, fake_slurm, monkeypatch):
    allocation = {"SLURM_JOB_ID": "7", "SLURM_MEM_PER_CPU": "100", "SLURM_CPU_BIND": "mask_cpu:0x1"}
    client = {"SLURM_CONF": "/cluster/slurm.conf", "SBATCH_ACCOUNT": "lab"}
    for name, value in (allocation | client).items():
        monkeypatch.setenv(name, value)
    result = gnn_run(*SHORT_RUN, "executor.wait=false")
    assert result.status == 0, result
    exported = dict(
        line.partition("=")[::2] for line in (fake_slurm / "environment").read_text().splitlines()
    )
    assert not allocation.keys() & exported.keys()
    assert client.items() <= exported.items()
    assert allocation.items() <= os.environ.items()


@pytest.mark.parametrize("task_count", [1, 4])
def test_ntasks_reaches_sbatch_and_srun_starts_one_process(gnn_run, fake_slurm, task_count):
    result = gnn_run(*SHORT_RUN, "executor.wait=false", f"executor.sbatch.ntasks={task_count}")
    assert result.status == 0, result
    lines = (fake_slurm / "script").read_text().splitlines()
    assert f"#SBATCH --ntasks={task_count}" in lines
    assert "--ntasks=1" in next(line for line in lines if line.startswith("srun")).split()


@mark_cluster_test
def test_queued_runs_keep_options_and_are_not_resubmitted(gnn_run, tmp_path):
    arguments = (
        *SHORT_RUN,
        "executor.partition=closed",
        "executor.wait=false",
        "executor.minutes=7",
        "executor.cpus=2",
    )
    arguments += "executor.memory_gb=1.5", "executor.sbatch.comment='a b'", "executor.runs_per_task=2"
    command_result = gnn_run(*arguments, "runs=4")
    assert command_result.status == 0 and "4 waiting" in command_result.out
    assert list_queue("%K|%P|%l|%c|%m|%k") == [f"{index}|closed|7:00|2|1.50G|a b" for index in (0, 1)]

    command_result = gnn_run(*arguments, "runs=5")
    assert "Already in the queue: 4 runs" in command_result.err and "Submitted 1 run " in command_result.err
    assert "Submitted" not in gnn_run(*arguments, "runs=5").err and len(list_queue()) == 3

    run_slurm("scancel", next(job for job in list_queue() if job.endswith("_1")))
    assert "Submitted 2 runs" in gnn_run(*arguments, "runs=5").err
    assert read_results(tmp_path) == []


@mark_cluster_test
def test_runs_are_packed_by_estimated_time(gnn_run):
    arguments = "executor=slurm", "executor.partition=closed", "executor.wait=false"
    assert "in 1 task." in gnn_run(*arguments, "runs=20").err
    assert (
        "in 3 tasks."
        in gnn_run(*arguments, "runs=3", "trainer.max_epochs=1000000", "trainer.patience=1000000").err
    )


@mark_cluster_test
def test_rejected_submission_leaves_queue_empty(gnn_run, monkeypatch, tmp_path):
    for override, message in [
        ("executor.partition=nowhere", "invalid partition"),
        ("executor.gpus=1", "SLURM rejected"),
    ]:
        command_result = gnn_run(*SHORT_RUN, override)
        assert (
            command_result.status == 2
            and message in command_result.err
            and len(command_result.err.splitlines()) == 1
        )
    monkeypatch.setenv("GNN_RUN_DATA", str(tmp_path / "none"))
    assert "ind.cora.x" in gnn_run(*SHORT_RUN, "dataset=cora").err
    assert not list_queue()


FAILS_ONCE = """
import torch

class Model(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)

    def forward(self, x, edge_index):
        assert torch.initial_seed() != 1
        return super().forward(x)
"""


@mark_cluster_test
def test_array_matches_local_results(gnn_run, tmp_path):
    arguments = *write_custom_model(tmp_path, "fails_once", FAILS_ONCE), "runs=3", "trainer.max_epochs=5"
    command_result = gnn_run(*arguments, "executor=slurm", "executor.runs_per_task=2", "out=it's 这里")
    assert (
        command_result.status == 1
        and "in 2 tasks" in command_result.err
        and "FAILED: fails_once on demo, seed 1" in command_result.out
    )
    gnn_run(*arguments, "out=local")
    cluster_scores, local_scores = (
        [result.get("test") for result in read_results(tmp_path / out)] for out in ("it's 这里", "local")
    )
    assert cluster_scores == local_scores and [bool(scores) for scores in cluster_scores] == [
        True,
        False,
        True,
    ]


@mark_cluster_test
def test_task_resumes_after_preemption_or_timeout(gnn_run, tmp_path):
    arguments = "trainer.max_epochs=1500", "trainer.patience=1500", "trainer.checkpoint_seconds=0.2"
    submit_arguments = *arguments, "executor=slurm", "executor.cpus=2", "out=cluster"
    gnn_run(*submit_arguments, "executor.wait=false")
    (job,) = list_queue()

    def interrupt_attempt(attempt_count, *command):
        def read_logs():
            return "".join(file.read_text() for file in tmp_path.glob("cluster/*/*/*/*/run.log"))

        wait_until(
            lambda: read_logs().count("Starting") == attempt_count and any(tmp_path.rglob("checkpoint"))
        )
        run_slurm(*command)
        wait_until(lambda: f"{job} PENDING" in list_queue("%i %T"))
        # SLURM would hold a requeued job back for two minutes.
        run_slurm("scontrol", "update", f"JobId={job}", "StartTime=now")

    # What SLURM sends shortly before the time limit, and then a real pre-emption.
    interrupt_attempt(1, "scancel", "--signal=USR2", job)
    interrupt_attempt(2, "sbatch", "--partition=urgent", "--cpus-per-task=2", "--mem=1", "--wrap=true")
    command_result = gnn_run(*submit_arguments)
    assert (
        command_result.status == 0
        and "Submitted" not in command_result.err
        and "resumed from epoch" in command_result.out
    )
    assert (list_run_directories(tmp_path)[0] / "run.log").read_text().count("Starting") == 3
    gnn_run(*arguments, "out=local")
    assert read_weights(tmp_path / "cluster") == read_weights(tmp_path / "local")


@mark_cluster_test
def test_cancelled_task_fails_run(gnn_run):
    with subprocess.Popen(
        ["sh", "-c", 'until [ -n "$(squeue -h)" ]; do sleep 0.1; done; sleep 1; scancel --me']
    ):
        command_result = gnn_run(*SHORT_RUN, "executor.partition=closed")
    assert command_result.status == 1 and "Its SLURM task ended before the run did" in command_result.out


@mark_cluster_test
def test_search_resumes_with_queued_trials(gnn_run, tmp_path):
    arguments = "tune", "model=mlp", *SHORT_RUN, "trials=4", "parallel=2", "final_runs=2"
    assert "The trials are queued or running in SLURM" in gnn_run(*arguments, "executor.wait=false").out
    command_result = gnn_run(*arguments)
    assert (
        command_result.status == 0
        and "Already in the queue: 2 runs" in command_result.err
        and "test accuracy" in command_result.out
    )
    (study,) = tmp_path.rglob("study.json")
    assert [trial["state"] for trial in json.loads(study.read_text())["trials"]] == ["complete"] * 4
