import os
import pty
import re
import statistics
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest
import yaml

from gnn_runner.data.linqs import ARCHIVES
from gnn_runner.data.moleculenet import TABLES
from tests.commands import COMMAND, NETWORKS, TREES, list_run_directories, read_results, run_command

DATA_FILES = {
    **{name: f"planetoid/ind.{name}.x" for name in ("cora", "citeseer", "pubmed")},
    **{f"{name}_directed": f"linqs/{archive.name}" for name, archive in ARCHIVES.items()},
    **{name: f"moleculenet/{table.file}" for name, table in TABLES.items()},
    "ppi": "ppi/ppi.zip",
    "mutag": "tu/MUTAG.zip",
}
METRICS = {
    "ppi": "micro_f1",
    **dict.fromkeys(("freesolv", "lipophilicity", "esol"), "rmse"),
    **dict.fromkeys(("tox21", "bbbp", "bace"), "roc_auc"),
}


def test_default_command_trains_on_synthetic_graph(tmp_path):
    command = run_command(tmp_path, GNN_RUN_DATA=str(tmp_path / "none"))
    assert command.status == 0, command
    (result,), (directory,) = read_results(tmp_path), list_run_directories(tmp_path)
    assert "demo (synthetic)" in command.out and result["synthetic"]
    assert len(command.out.splitlines()) <= 7 and "\x1b" not in command.out
    assert "\nRecipe: " in command.out
    assert directory.match("outputs/demo/gat/*/seed-0")
    expected = {
        "format": 1,
        "status": "done",
        "model": "gat",
        "dataset": "demo",
        "seed": 0,
        "metric": "accuracy",
    }
    assert result.items() >= expected.items()
    assert result["test"]["accuracy"] > 0.65
    assert result["splits"]["train"] == {"graphs": 1, "nodes": 600, "unlabelled": 0}
    assert yaml.safe_load((directory / "config.yaml").read_text())["model"]["attention_dropout"] == 0.1
    assert not (tmp_path / "none").exists()


def make_case(model, dataset):
    """Mark the case slow unless its dataset is small or its model is GAT."""
    is_quick = dataset in ("demo", "cora_directed", "freesolv") or model == "gat"
    return pytest.param(model, dataset, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "dataset"),
    [make_case(model, dataset) for dataset in ["demo", *DATA_FILES] for model in [*NETWORKS, *TREES]],
)
def test_every_model_runs_on_every_dataset(gnn_run, real_data, tmp_path, model, dataset):
    if dataset != "demo":
        real_data(DATA_FILES[dataset])
    # On PPI, the recipes' width and EGNN(A)'s fill-in are too slow for a test.
    width_overrides = (
        ["model.hidden=8", *["model.support=edges"] * (model == "egnn_a")] if dataset == "ppi" else []
    )
    length_overrides = (
        ["model.trees=1", "model.min_leaf=50"]
        if model in TREES
        else ["trainer.max_epochs=1", *width_overrides]
    )
    command = gnn_run(f"model={model}", f"dataset={dataset}", *length_overrides)
    assert command.status == 0, command
    (result,) = read_results(tmp_path)
    assert result["metric"] == METRICS.get(dataset, "accuracy")
    assert result["reached_max_epochs"] == ("stopped by max_epochs" in command.out) == (model not in TREES)
    assert ("left out of loss and metric" in command.out) == bool(result["splits"]["train"]["unlabelled"])


def test_gat_learns_cora(gnn_run, real_data, tmp_path):
    real_data(DATA_FILES["cora"])
    gnn_run("model=gat", "dataset=cora")
    (result,) = read_results(tmp_path)
    assert result["test"]["accuracy"] > 0.805 and not result["reached_max_epochs"]


@pytest.mark.gpu
@pytest.mark.parametrize("model", NETWORKS)
def test_auto_device_trains_deterministically_on_gpu(gnn_run, tmp_path, model):
    for out in ("first", "second"):
        gnn_run(f"model={model}", "trainer.max_epochs=20", f"out={out}")
    first, second = read_results(tmp_path)
    assert (first["device"], first["test"]) == ("cuda:0", second["test"])


def test_increasing_runs_trains_only_new_seeds(gnn_run, tmp_path):
    argv = "trainer.max_epochs=5", "seed=4", "executor.workers=1"
    gnn_run(*argv, "runs=2")
    command = gnn_run(*argv, "runs=3")
    scores = [result["test"]["accuracy"] for result in read_results(tmp_path)]
    assert [result["seed"] for result in read_results(tmp_path)] == [4, 5, 6]
    assert "2 already finished" in command.out
    assert f"{statistics.mean(scores):.4f} ± {statistics.stdev(scores):.4f}" in command.out


def test_sweep_is_validated_first_and_summarized_by_configuration(gnn_run, tmp_path):
    argv = "-m", "model=gcn,mlp", "trainer.max_epochs=2", "executor.workers=1"
    assert gnn_run(*argv, "model.dropout=0.1,2").status == 2
    assert read_results(tmp_path) == []
    command = gnn_run(*argv, "model.dropout=0.1,0.2,0.2")
    assert len(read_results(tmp_path)) == 4
    assert "[4 of 4] mlp on demo (synthetic) model.dropout=0.2, seed 0: test accuracy" in command.out
    assert re.search(r"\[1 of 4, about \d+ s left\]", command.out)
    assert re.search(r"model +model.dropout +n +validation +test.*\n  gcn +0.1 +1 ", command.out)


def test_diverged_run_is_marked_failed(gnn_run, tmp_path):
    command = gnn_run("trainer.lr=1e30")
    (result,) = read_results(tmp_path)
    assert (command.status, result["status"], "test" in result) == (1, "failed", False)
    assert "diverged" in command.out


@pytest.mark.parametrize(
    ("out", "name"),
    [
        *((name, name) for name in ("a b/c=d,[e]", "结果", "2024", "it's", "back\\slash")),
        ("\\${seed}", "${seed}"),
        ("${seed}", "0"),
    ],
)
def test_out_accepts_any_path(gnn_run, tmp_path, out, name):
    assert gnn_run("model=mlp", "trainer.max_epochs=1", f"out={out}").status == 0
    assert len(read_results(tmp_path / name)) == 1


@pytest.mark.parametrize("out", ["notes.txt", "notes.txt/runs"])
def test_out_below_file_is_rejected(gnn_run, tmp_path, out):
    (tmp_path / "notes.txt").write_text("content")
    command = gnn_run("model=mlp", "trainer.max_epochs=1", f"out={out}")
    expected = f"gnn-run: out={out} cannot be the output directory, because notes.txt is a file.\n"
    assert command == (2, "", expected)
    assert (tmp_path / "notes.txt").read_text() == "content"


def test_corrupt_result_is_reported_with_its_path(gnn_run, tmp_path):
    argv = "model=mlp", "trainer.max_epochs=1"
    gnn_run(*argv)
    path = list_run_directories(tmp_path)[0] / "result.json"
    path.write_text("{")
    command = gnn_run(*argv)
    assert command.status == 2 and str(path.relative_to(tmp_path)) in command.err


def test_recipe_and_its_source_are_printed(gnn_run, real_data):
    real_data(DATA_FILES["cora"])
    output = gnn_run("-m", "model=gat", "dataset=cora,demo", "trainer.max_epochs=1", "executor.workers=1").out
    cora_line, demo_line = (line for line in output.splitlines() if line.startswith("Recipe"))
    assert cora_line.startswith("Recipe for gat on cora: ") and "Veličković" in cora_line
    assert demo_line.startswith("Recipe for gat on demo: ") and "not from a paper" in demo_line


def test_failed_download_lists_required_files(tmp_path):
    command = run_command(tmp_path, "dataset=pubmed", GNN_RUN_DATA=str(tmp_path / "data"))
    assert command.status == 2 and "Traceback" not in command.err
    assert str(tmp_path / "data/planetoid") in command.err
    assert "ind.pubmed.graph  http://127.0.0.1:1/planetoid/ind.pubmed.graph" in command.err


def test_terminal_shows_live_display(tmp_path):
    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    output = b""
    with subprocess.Popen(
        [COMMAND, "trainer.max_epochs=400"], cwd=tmp_path, stdout=slave_fd, env=environment
    ):
        os.close(slave_fd)
        with suppress(OSError):
            while chunk := os.read(master_fd, 4096):
                output += chunk
    os.close(master_fd)
    assert b"val accuracy" in output and b"\x1b[2K" in output
    assert b"gat on demo (synthetic): test accuracy" in output


def test_split_follows_seed_unless_split_seed_is_fixed(gnn_run, real_data, tmp_path):
    real_data(DATA_FILES["cora_directed"])
    argv = "dataset=cora_directed", "runs=2", "trainer.max_epochs=1", "executor.workers=1"
    gnn_run("-m", "model=gcn,egnn_c", *argv, "out=drawn")
    gnn_run("model=gcn", "dataset.split_seed=1", *argv, "out=fixed")
    drawn, fixed = read_results(tmp_path / "drawn"), read_results(tmp_path / "fixed")
    assert [result["split_seed"] for result in drawn + fixed] == [0, 1, 0, 1, 1, 1]
    assert len({directory.parent for directory in list_run_directories(tmp_path / "drawn")}) == 2
    assert drawn[3]["test"] == fixed[1]["test"] and drawn[2]["test"] != fixed[0]["test"]


def test_egnn_reports_single_channel(gnn_run, real_data):
    real_data(DATA_FILES["cora"])
    assert "one channel" in gnn_run("model=egnn_c", "dataset=cora", "trainer.max_epochs=1").out
    assert "one channel" not in gnn_run("model=egnn_c", "trainer.max_epochs=1").out


def test_exact_egnn_exceeding_memory_is_rejected(gnn_run, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**6))
    command = gnn_run("model=egnn_a", "trainer.device=cpu")
    assert command.status == 2 and "model.support=edges" in command.err
    assert not list(tmp_path.iterdir())
    command = gnn_run("model=egnn_a", "model.support=edges", "trainer.max_epochs=1")
    assert command.status == 0 and "not the paper's formula" in command.out
