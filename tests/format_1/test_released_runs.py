"""Run directories written by commit 0675f8d must open in every later release. See `generate.sh`."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from gnn_runner.search.space import SearchSpace
from gnn_runner.search.study import Study
from gnn_runner.training.saved_model import load_model
from tests.commands import list_run_directories, read_results
from tests.table_fixtures import get_column, read_csv

DATA_DIRECTORY = Path(__file__).with_name("data")
RUN_NAMES = ["nodes", "categories", "time", "molecules", "custom", "search/generated"]


@pytest.fixture(autouse=True)
def copy_data(tmp_path):
    shutil.copytree(DATA_DIRECTORY, tmp_path, dirs_exist_ok=True)


def assert_same_predictions(actual_path, expected_path):
    """Later releases may append columns."""
    actual, expected = read_csv(actual_path), read_csv(expected_path)
    assert list(actual[0])[: len(expected[0])] == list(expected[0])
    for name in expected[0]:
        if name.startswith("probability_") or (name == "prediction" and "smiles" in expected[0]):
            assert get_column(actual, name) == pytest.approx(get_column(expected, name), abs=1e-5)
        else:
            assert [row[name] for row in actual] == [row[name] for row in expected]


@pytest.mark.parametrize("name", RUN_NAMES)
def test_load_model_restores_all_parameters(tmp_path, name):
    run_directory = list_run_directories(tmp_path / "runs" / name)[0]
    model = load_model(run_directory, trust_code=True)
    assert sum(p.numel() for p in model.parameters()) == read_results(run_directory)[0]["parameters"]


@pytest.mark.parametrize("name", RUN_NAMES)
def test_predict_matches_released_predictions(gnn_run, tmp_path, name):
    result = gnn_run("predict", f"run=runs/{name}", *["trust_code=true"] * (name == "custom"))
    assert result.status == 0, result
    assert_same_predictions(tmp_path / "scores.csv", tmp_path / f"expected/{Path(name).parts[0]}.csv")


def test_predict_continues_stored_history(gnn_run, tmp_path):
    result = gnn_run("predict", "run=runs/time", "dataset.edges=inputs/later_payments.csv")
    assert result.status == 0, result
    assert_same_predictions(tmp_path / "scores.csv", tmp_path / "expected/time_later.csv")


@pytest.mark.parametrize("name", RUN_NAMES)
def test_report_shows_stored_scores(gnn_run, tmp_path, name):
    result = gnn_run("report", f"out=runs/{name}", "to=report.csv", "to=report.html")
    assert result.status == 0, result
    scores = [stored["test"][stored["metric"]] for stored in read_results(tmp_path / "runs" / name)]
    assert get_column(read_csv(tmp_path / "report.csv"), "test_mean") == pytest.approx(
        [sum(scores) / len(scores)]
    )


@pytest.mark.parametrize("name", RUN_NAMES)
def test_config_replays_stored_losses(gnn_run, tmp_path, monkeypatch, name):
    run_directory = list_run_directories(tmp_path / "runs" / name)[0]
    monkeypatch.chdir(tmp_path / "inputs")
    monkeypatch.syspath_prepend(run_directory / "code")
    result = gnn_run(f"--config-dir={run_directory}", "--config-name=config", "out=../replay")
    assert result.status == 0, result
    (replay_directory,) = list_run_directories(tmp_path / "replay")
    actual, expected = (
        read_csv(directory / "history.csv") for directory in (replay_directory, run_directory)
    )
    assert get_column(actual, "val_loss") == pytest.approx(get_column(expected, "val_loss"), rel=1e-3)


def test_search_study_opens(gnn_run, tmp_path):
    (study_path,) = tmp_path.glob("runs/search/searches/*/*/*/study.json")
    stored = json.loads(study_path.read_text())
    study = Study(study_path, SearchSpace({}, {}), stored["metric"], seed=0)
    assert [(t.point, t.score) for t in study.trials] == [(t["point"], t["score"]) for t in stored["trials"]]
    assert "3 runs: 3 done" in gnn_run("report", f"out={study_path.parent}").out
    best_config = gnn_run(f"--config-dir={study_path.parent}", "--config-name=best", "--cfg=job").out
    assert yaml.safe_load(best_config)["trainer"]["lr"] == study.rank_trials()[0].point["trainer.lr"]
