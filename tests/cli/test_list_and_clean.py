"""Runs `list` and `clean` on run directories that are written without training."""

import csv
import io
import json
import os
import sys

import pytest
import yaml
from filelock import FileLock

import gnn_runner
from gnn_runner.api.clean import CleanRequest
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.identity import Fingerprints
from gnn_runner.runs.queues import register_queued_runs
from gnn_runner.runs.result import RunResult


def write_run(root, seed, status="done", model="gcn", score=0.5, metric="accuracy", **labels):
    fingerprints = Fingerprints(model, metric, "c" * 8)
    directory = RunDirectory(fingerprints.get_group_directory(root, "demo", model) / f"seed-{seed}")
    directory.path.mkdir(parents=True)
    config = {"seed": seed, "model": {"name": model}, "dataset": {"name": "demo"}, **labels}
    directory.config.write_text(yaml.safe_dump(config))
    directory.log.write_text("Starting.\n")
    if status != "interrupted":
        scores = {metric: score} if status == "done" else {}
        fields = {"model": model, "dataset": "demo", "seed": seed, "metric": metric, **labels}
        digests, date = {"labels": "", "split": ""}, f"2020-01-{20 - seed}T12:00:00+00:00"
        directory.write_result(
            RunResult(
                status=status,
                val=scores,
                test=scores,
                digests=digests,
                fingerprints=fingerprints,
                finished_at=date,
                **fields,
            )
        )
    return directory


def read_tree(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "outputs"


@pytest.fixture
def runs(root):
    return [
        write_run(root, 0, score=0.6, name="ours", tags=["paper", "v2"]),
        write_run(root, 1, score=0.8, model="gat", tags=["draft"]),
        write_run(root, 2, "failed"),
        write_run(root, 3, "interrupted", name="ours"),
    ]


@pytest.mark.parametrize(
    ("overrides", "expected_seeds"),
    [
        ("", [2, 1, 0, 3]),
        ("sort=-date limit=2", [3, 0]),
        ("sort=val", [1, 0, 2, 3]),
        ("sort=-test", [0, 1, 2, 3]),
        ("sort=model,-seed", [1, 3, 2, 0]),
        ("name=ours", [0, 3]),
        ("tags=v2,draft", [1, 0]),
        ("status=failed,running", [2]),
    ],
)
def test_list_sorts_and_filters(runs, root, overrides, expected_seeds):
    assert [row["seed"] for row in gnn_runner.list_runs(root, overrides).rows] == expected_seeds


def test_list_puts_the_lowest_error_first(root):
    for seed, score in enumerate([2.0, 1.0]):
        write_run(root, seed, score=score, metric="rmse")
    assert [row["val"] for row in gnn_runner.list_runs(root, sort="val").rows] == [1.0, 2.0]


def test_list_prints_and_writes_each_column(gnn_run, runs, tmp_path):
    with FileLock(runs[3].lock):
        command = gnn_run("list", "sort=seed", "to=runs.csv")
    rows = list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["done", "done", "failed", "running"]
    assert int(rows[0]["size"]) == sum(path.stat().st_size for path in runs[0].path.iterdir())
    assert tmp_path / rows[0]["path"] == runs[0].path
    assert all(text in command.out for text in ("paper,v2", "0.6000", "2020-01-2", rows[0]["path"]))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("list sort=dat", "Did you mean date"),
        ("list tags=papr", "Did you mean paper"),
        ("list limt=3", "Did you mean limit"),
        ("clean status=running yes=true", "status=running cannot be removed"),
        ("clean modle=gat yes=true", "Did you mean model"),
        ("clean", "Add yes=true"),
    ],
)
def test_invalid_or_unconfirmed_command_changes_nothing(gnn_run, runs, root, command, message):
    files = read_tree(root)
    result = gnn_run(*command.split())
    assert result.status == 2 and message in result.err and read_tree(root) == files


@pytest.mark.parametrize(
    ("overrides", "expected_seeds"),
    [("", [0, 1]), ("name=ours", [0, 1, 2]), ("name=ours status=all", [1, 2]), ("status=done", [2, 3])],
)
def test_clean_removes_the_selected_runs(gnn_run, runs, overrides, expected_seeds):
    assert gnn_run("clean", "yes=true", *overrides.split()).status == 0
    assert [seed for seed, run in enumerate(runs) if run.path.exists()] == expected_seeds


@pytest.mark.parametrize(("answer", "is_removed"), [("y\n", True), ("\n", False), ("", False)])
def test_clean_asks_on_a_terminal(gnn_run, runs, monkeypatch, answer, is_removed):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    output = gnn_run("clean").out
    assert output.index(runs[2].name) < output.index("Remove 2 runs?")
    assert runs[2].path.exists() != is_removed


def test_clean_runs_only_selects_by_default(runs, root):
    result = gnn_runner.clean_runs(root)
    assert [record.seed for record in result.selected] == [2, 3] and not result.removed
    assert gnn_runner.clean_runs(root, yes=True).removed == [runs[2].path, runs[3].path]


def test_clean_keeps_user_files_link_targets_and_other_directories(gnn_run, root, tmp_path):
    run, linked_run = write_run(root, 0), write_run(tmp_path / "elsewhere", 1)
    (root / "link").symlink_to(tmp_path / "elsewhere")
    run.tables.symlink_to(linked_run.path)
    run.weights.symlink_to(linked_run.config)
    (run.code / "__pycache__").mkdir(parents=True)
    (root / "foreign").mkdir()
    (root / "foreign/config.yaml").write_bytes(run.config.read_bytes())
    for path in (
        run.path / "notes.txt",
        run.path.parent / "plot.png",
        run.code / "other.py",
        root / "foreign/run.log",
        linked_run.path / "split.npz",
    ):
        path.write_text("user data")
    expected_files = read_tree(tmp_path)
    for path in (run.config, run.log, run.result):
        del expected_files[path]
    run.model.write_text(json.dumps({"format": 2, "sources": ["layer.py", "../notes.txt"]}))
    for name in ("layer.py", "__pycache__/layer.cpython-315.pyc"):
        (run.code / name).touch()

    command = gnn_run("clean", "status=all", "yes=true")
    assert "Removed 1 run." in command.out and "notes.txt" in command.out
    assert read_tree(tmp_path) == expected_files
    assert "symbolic link" in gnn_run("clean", "out=outputs/link", "status=all", "yes=true").err


def test_clean_keeps_running_and_queued_runs(runs, root):
    with FileLock(runs[3].lock), register_queued_runs([runs[2]]):
        assert not gnn_runner.clean_runs(root, yes=True).selected
        assert gnn_runner.list_runs(root, "seed=2").rows[0]["status"] == "waiting"
    request = CleanRequest([], {"out": root})
    selection = request.select_runs()
    assert len(selection.selected) == 2
    # During the confirmation, one run starts and the other finishes.
    runs[2].result.write_bytes(runs[0].result.read_bytes())
    with FileLock(runs[3].lock):
        assert not request.remove_runs(selection).removed
    assert sorted(path.name for path in root.iterdir()) == ["demo"]


@pytest.mark.parametrize(("script", "expected_seeds"), [("echo 1 gnn-run-a", [2]), ("exit 1", [])])
def test_clean_keeps_runs_that_slurm_may_execute(runs, root, tmp_path, monkeypatch, script, expected_seeds):
    (root / "slurm/gnn-run-a").mkdir(parents=True)
    tasks = [[str(run.path.resolve())] for run in runs[2:]]
    (root / "slurm/gnn-run-a/tasks.json").write_text(json.dumps({"format": 1, "tasks": tasks}))
    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "squeue").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert [record.seed for record in gnn_runner.clean_runs(root).selected] == expected_seeds


def test_clean_removes_trials_only_from_a_selected_idle_search(root):
    search = root / "searches/demo/gcn/study"
    trial = write_run(search, 0, "failed")
    (search / "study.json").write_text("{}")
    assert not gnn_runner.clean_runs(root, yes=True).removed
    with FileLock(search / ".lock"):
        assert not gnn_runner.clean_runs(search, yes=True).removed
    assert gnn_runner.clean_runs(search, yes=True).removed == [trial.path]
    assert list(read_tree(root)) == [search / "study.json"]


def test_clean_removes_every_file_of_a_trained_run_and_keeps_shared_tables(gnn_run, root, tmp_path):
    (tmp_path / "nodes.csv").write_text("id,x,y\n" + "".join(f"{i},{i % 7 / 7},{i % 2}\n" for i in range(60)))
    (tmp_path / "edges.csv").write_text("source,target\n" + "".join(f"{i},{i + 1}\n" for i in range(59)))
    overrides = "model=gcn dataset=table dataset.nodes=nodes.csv dataset.edges=edges.csv dataset.label=y"
    assert (
        gnn_run(*overrides.split(), "trainer.max_epochs=2", "runs=2", "executor.workers=1", "name=a").status
        == 0
    )
    kept_files = read_tree(next(root.rglob("seed-1")))
    assert gnn_run("clean", "status=all", "seed=0", "yes=true").status == 0
    assert read_tree(root) == kept_files
    assert gnn_run("clean", "status=all", "yes=true").status == 0
    assert not list(root.iterdir())
