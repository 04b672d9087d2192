import json
import os
import signal
import statistics

import pytest
import yaml

from gnn_runner.data.linqs import ARCHIVES
from gnn_runner.executors.local import LocalExecutor
from gnn_runner.experiments.run_job import ResourceAllocation, execute_run
from tests.commands import (
    NETWORKS,
    TREES,
    list_run_directories,
    read_results,
    run_command,
    start_command,
    wait_for_command,
    wait_until,
    write_custom_model,
)

SHORT_SEARCH = "tune", "model=mlp", "trainer.max_epochs=8", "final_runs=2", "finalists=1"


def read_study(directory):
    (path,) = directory.rglob("study.json")
    return json.loads(path.read_text())["trials"], path.parent


def test_only_best_trial_is_evaluated_on_test_split(gnn_run, tmp_path):
    command = gnn_run(*SHORT_SEARCH, "trials=4", "runs=2", "seed=5")
    assert command.status == 0, command
    trials, directory = read_study(tmp_path)
    scores_by_lr = {}
    for path, result in zip(list_run_directories(directory), read_results(directory), strict=True):
        learning_rate = yaml.safe_load((path / "config.yaml").read_text())["trainer"]["lr"]
        scores_by_lr.setdefault(learning_rate, {})[result["seed"]] = result["val"]["accuracy"]
        assert "test" not in result and not (path / "portrait.npz").exists()
    for trial in trials:
        scores = scores_by_lr[trial["point"]["trainer.lr"]]
        assert scores.keys() == {5, 6} and trial["score"] == pytest.approx(statistics.mean(scores.values()))
    # The first trial is the configuration without a search.
    assert trials[0]["point"]["trainer.lr"] == 0.005

    best = yaml.safe_load((directory / "best.yaml").read_text())
    assert best["trainer"]["lr"] == max(trials, key=lambda trial: trial["score"])["point"]["trainer.lr"]
    assert [(r["seed"], "test" in r) for r in read_results(tmp_path / "outputs/demo")] == [
        (7, True),
        (8, True),
    ]
    replay_argv = "--config-dir", str(directory), "--config-name", "best"
    assert "2 already finished" in gnn_run(*replay_argv).out
    assert "kind: slurm" in gnn_run(*replay_argv, "executor=slurm", "--cfg", "job").out
    assert "2 runs: 2 done" in gnn_run("report").out
    assert "validation minus the best's" in gnn_run("report", f"out={directory}", "to=trials.html").out


def test_finalists_are_reranked_on_unused_seeds_without_test_split(gnn_run, tmp_path):
    # After two epochs the ranking depends mostly on the seed.
    argv = (
        "tune",
        "model=mlp",
        "trainer.max_epochs=2",
        "search=none",
        "model.hidden=range(60,68)",
        "parallel=1",
    )
    command = gnn_run(*argv, "finalists=4", "finalist_runs=3", "final_runs=1", "prune=false")
    assert command.status == 0, command
    trials, directory = read_study(tmp_path)
    scores_by_width = {}
    for path, result in zip(list_run_directories(directory), read_results(directory), strict=True):
        assert "test" not in result
        if result["seed"] != 0:
            width = yaml.safe_load((path / "config.yaml").read_text())["model"]["hidden"]
            scores_by_width.setdefault(width, {})[result["seed"]] = result["val"]["accuracy"]
    ranking = sorted(trials, key=lambda trial: -trial["score"])
    finalists = [trial for trial in trials if trial["finalist_score"] is not None]
    assert {trial["number"] for trial in finalists} == {0, *(trial["number"] for trial in ranking[:4])}
    for trial in finalists:
        scores = scores_by_width.pop(trial["point"]["model.hidden"])
        assert scores.keys() == {100_001, 100_002, 100_003}
        assert trial["finalist_score"] == pytest.approx(statistics.mean(scores.values()))
    best = max(finalists, key=lambda trial: trial["finalist_score"])
    assert best is not ranking[0] and not scores_by_width
    config = yaml.safe_load((directory / "best.yaml").read_text())
    assert (config["model"]["hidden"], config["seed"]) == (best["point"]["model.hidden"], 1)
    assert "0 (the recipe)" in command.out


def test_finalist_with_failed_seed_ranks_last_and_is_retried(gnn_run, tmp_path):
    source = CONDITIONALLY_FAILING_MODEL.replace("assert ", "assert torch.initial_seed() != 100_001 or ")
    source = source.replace("is not None", "is None")
    argv = (
        "tune",
        *write_custom_model(tmp_path, "conditionally_failing", source),
        "search=none",
        "+model.bias=false,true",
    )
    argv += "trainer.max_epochs=2", "finalist_runs=2", "final_runs=0"
    command = gnn_run(*argv)
    assert command.status == 1 and "FAILED" in command.out and "best trial: +model.bias=False" in command.out
    (tmp_path / "fixed").touch()
    command = gnn_run(*argv)
    assert command.status == 0 and "best trial: +model.bias=True" in command.out


def test_zero_final_runs_leave_test_split_unused(gnn_run, tmp_path):
    command = gnn_run(*SHORT_SEARCH[:3], "trials=2", "finalist_runs=1", "final_runs=0")
    assert command.status == 0 and (read_study(tmp_path)[1] / "best.yaml").exists()
    assert [("test" in result) for result in read_results(tmp_path)] == [False] * 4


def test_trials_and_final_runs_share_one_split(gnn_run, real_data, tmp_path):
    real_data(f"linqs/{ARCHIVES['cora'].name}")
    gnn_run(*SHORT_SEARCH, "dataset=cora_directed", "trials=2", "runs=2", "seed=3")
    assert len(read_results(tmp_path)) == 6
    assert len({(r["split_seed"], r["digests"]["split"]) for r in read_results(tmp_path)}) == 1


def test_search_minimizes_error_metric(gnn_run, real_data, tmp_path):
    real_data("moleculenet/SAMPL.csv")
    command = gnn_run(
        *SHORT_SEARCH, "dataset=freesolv", "search=none", "trainer.lr=1e-9,0.01", "final_runs=1"
    )
    trials, directory = read_study(tmp_path)
    assert len(trials) == 2 and "no other points" in command.out
    assert yaml.safe_load((directory / "best.yaml").read_text())["trainer"]["lr"] == 0.01


def test_resumed_study_keeps_trials_without_duplicates(gnn_run, tmp_path):
    argv = (
        *SHORT_SEARCH,
        "search=none",
        "model.hidden=range(2,8,2)",
        "model.activation=elu,relu",
        "model.layers=1,2",
    )
    gnn_run(*argv, "trials=5")
    first, _ = read_study(tmp_path)
    command = gnn_run(*argv, "trials=20")
    trials, _ = read_study(tmp_path)
    assert trials[:5] == first and "5 already finished" in command.out
    assert len({tuple(trial["point"].values()) for trial in trials}) == len(trials) == 12


def test_killed_search_resumes_to_identical_study(gnn_run, tmp_path):
    argv = "tune", "model=mlp", "trials=12", "parallel=1", "final_runs=1", "trainer.max_epochs=100"
    process = start_command(tmp_path, *argv, "out=killed")
    wait_until(lambda: len(list_run_directories(tmp_path)) >= 3, process)
    os.kill(process.pid, signal.SIGKILL)
    wait_for_command(process)
    assert len(read_study(tmp_path)[0]) < 12
    assert gnn_run(*argv, "out=killed").status == gnn_run(*argv, "out=uninterrupted").status == 0
    assert read_study(tmp_path / "killed")[0] == read_study(tmp_path / "uninterrupted")[0]


def test_poor_trials_are_pruned_before_other_seeds_start(gnn_run, tmp_path):
    argv = (
        *SHORT_SEARCH,
        "trainer.max_epochs=64",
        "search=none",
        "trainer.lr=tag(log,interval(1e-7,0.1))",
        "runs=2",
    )
    gnn_run(*argv, "trials=10", "parallel=1", "out=pruned")
    trials, directory = read_study(tmp_path / "pruned")
    pruned_results = [result for result in read_results(directory) if result["pruned"]]
    assert len(pruned_results) == sum(trial["state"] == "pruned" for trial in trials) > 0
    assert all(result["epochs"] <= 64 and result["seed"] == 0 for result in pruned_results)
    assert min(result["epochs"] for result in pruned_results) < 64 and len(
        read_results(directory)
    ) == 20 - len(pruned_results)
    gnn_run(*argv, "trials=10", "prune=false", "out=all")
    assert {trial["state"] for trial in read_study(tmp_path / "all")[0]} == {"complete"}


def test_diverged_trial_does_not_fail_search(gnn_run, tmp_path):
    command = gnn_run(*SHORT_SEARCH, "search=none", "trainer.lr=1e30,0.01")
    assert command.status == 0 and {t["state"] for t in read_study(tmp_path)[0]} == {"diverged", "complete"}
    command = gnn_run(*SHORT_SEARCH, "search=none", "trainer.lr=1e30,1e31", "out=diverged")
    assert command.status == 1 and "no best trial" in command.out


CONDITIONALLY_FAILING_MODEL = """
import pathlib, torch

class Model(torch.nn.Linear):
    def __init__(self, in_channels, out_channels, bias=True):
        super().__init__(in_channels, out_channels, bias)

    def forward(self, x, edge_index):
        assert self.bias is not None or pathlib.Path(__file__).with_name("fixed").exists()
        return super().forward(x)
"""


def test_failed_trial_is_listed_and_retried(gnn_run, tmp_path):
    argv = (
        *SHORT_SEARCH,
        *write_custom_model(tmp_path, "conditional", CONDITIONALLY_FAILING_MODEL),
        "search=none",
        "+model.bias=true,false",
    )
    command = gnn_run(*argv)
    assert command.status == 1 and "FAILED: trial" in command.out and "test accuracy" in command.out
    (tmp_path / "fixed").touch()
    assert gnn_run(*argv).status == 0
    replay = run_command(
        tmp_path / "model", "--config-dir", str(read_study(tmp_path)[1]), "--config-name", "best"
    )
    assert replay.status == 0, replay
    assert [trial["state"] for trial in read_study(tmp_path)[0]] == ["complete"] * 2


def test_trial_diverged_without_observer_is_collected(gnn_run, tmp_path, monkeypatch):
    def execute_unobserved(self, pending_runs, observer):
        for run in pending_runs:
            execute_run(run, ResourceAllocation("cpu", 1), lambda epoch: None)

    monkeypatch.setattr(LocalExecutor, "execute", execute_unobserved)
    argv = *SHORT_SEARCH[:-1], "search=none", "trainer.lr=1e30,0.01,0.02", "parallel=3", "finalist_runs=1"
    # One command collects the trials, and the next one the finalists.
    assert all("The trials are queued" in gnn_run(*argv).out for _ in range(2))
    assert "is the best trial" in gnn_run(*argv).out


@pytest.mark.parametrize("model", [*NETWORKS, *TREES])
@pytest.mark.parametrize("dataset", ["demo", "ppi"])
def test_default_search_space_composes(gnn_run, model, dataset):
    command = gnn_run("tune", f"model={model}", f"dataset={dataset}", "--cfg", "job")
    assert command.status == 0 and "# Searched: model." in command.out


@pytest.mark.parametrize("overrides", ["model.hidden=[8]", "trainer=sampled trainer.fanout=[5,5]"])
def test_list_per_layer_removes_depth_from_search_space(gnn_run, overrides):
    output = gnn_run("tune", "model=gat", "dataset=cora", *overrides.split(), "--cfg", "job").out
    assert "Searched: model.dropout" in output
    assert "Searched: model.layers" not in output and "Searched: model.propagation" not in output


def test_link_prediction_does_not_use_search_space_of_node_labels(gnn_run):
    argv = "tune", "model=gat", "dataset=cora", "--cfg", "job"
    assert "Searched: trainer.consistency_weight" in gnn_run(*argv).out
    output = gnn_run(*argv[:3], "dataset.task=link_prediction", *argv[3:]).out
    assert "Searched: model.heads" in output and "Searched: trainer.consistency_weight" not in output


def test_overrides_change_search_space(gnn_run, tmp_path):
    output = gnn_run(
        "tune", "trainer.lr=0.1", "model.heads=1,3", "model.layers=range(2,4)", "--cfg", "job"
    ).out
    assert "Searched: trainer.lr" not in output and "Searched: model.heads=1,3\n" in output
    assert "Searched: model.layers" in output and "Searched: model.dropout" in output
    (tmp_path / "search").mkdir()
    (tmp_path / "search/custom.yaml").write_text('"*/demo":\n  trainer.patience: 5,10')
    output = gnn_run("tune", "--config-dir=.", "search=custom", "--cfg", "job").out
    assert output.count("Searched") == 1 and "patience=5,10" in output


def test_keys_are_printed_without_internal_prefix(gnn_run):
    argv = *SHORT_SEARCH, "search=none", "model=pyg", "model.conv=GATv2Conv", "model.args.heads=1,2"
    for command in gnn_run(*argv, "--cfg", "job"), gnn_run(*argv):
        assert command.status == 0 and " model.args.heads=1,2\n" in command.out and "++" not in command.out, (
            command
        )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trails=3", "Did you mean trials"),
        ("finalists=1 finalist_runs=3", "finalist_runs has no effect"),
        ("final_runs=0 to=final.csv", "final_runs=0 has none"),
        ("trials=0", "trials must be greater"),
        ("search=nnoe", "Did you mean none"),
        ("search=none", "nothing to search"),
        ("model=gat,gcn", "one model, one dataset and one split"),
        ("dataset=cora_directed dataset.split_seed=1,2", "one split"),
        ("trainer.lrr=0.1,0.2", "Did you mean trainer.lr"),
        ("trainer.lr=tag(log,interval(0,1))", "cannot be searched"),
        ("trainer.lr=tag(lgo,interval(0.1,1))", "lgo is not a tag"),
        ("model.dropout=interval(0,1)", "model.dropout must be less than 1"),
        ("model.hidden=interval(1,9)", "model.hidden must be a valid integer"),
        ("trainer.score_test=false", "trainer.score_test=false does not apply"),
        ("model=forest trainer.lr=0.1,0.2", "for networks"),
    ],
)
def test_invalid_search_is_rejected_before_training(gnn_run, tmp_path, overrides, message):
    command = gnn_run("tune", *overrides.split())
    assert command.status == 2 and message in command.err, command
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", ["common_neighbors", "adamic_adar"])
def test_link_heuristic_has_nothing_to_search(gnn_run, model):
    result = gnn_run("tune", f"model={model}", "dataset.task=link_prediction")
    assert result.status == 2 and "nothing to search" in result.err
