import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import gnn_runner
from gnn_runner.runs.names import get_display_names
from gnn_runner.runs.provenance import Provenance, read_provenance
from gnn_runner.training.loggers import MetricsLogger

OVERRIDES = "model=mlp", "trainer.max_epochs=3", "executor.workers=1"
LOGGER_SOURCE = """
import json
from gnn_runner.loggers import RunLogger

class FileLogger(RunLogger):
    def __init__(self, path, failing_epoch=0):
        self.path, self.failing_epoch = path, failing_epoch

    def start_run(self, run):
        self.calls = [run.names.method]

    def log_metrics(self, metrics, epoch):
        assert epoch != self.failing_epoch
        self.calls.append(metrics["val/loss"])

    def finish_run(self, result):
        with open(self.path, "a") as file:
            print(json.dumps([*self.calls, result and result.status]), file=file)
"""


@pytest.fixture
def logger_overrides(tmp_path):
    (tmp_path / "file_logger.py").write_text(LOGGER_SOURCE)
    yield "logger._target_=file_logger.FileLogger", "logger.path=calls.jsonl"
    sys.modules.pop("file_logger", None)


def read_calls():
    return list(map(json.loads, Path("calls.jsonl").read_text().splitlines()))


def run_interrupted(gnn_run, monkeypatch, *overrides):
    add_epoch = MetricsLogger.add_epoch

    def interrupt_third_epoch(self, epoch):
        if epoch.number == 3:
            raise KeyboardInterrupt
        add_epoch(self, epoch)

    with monkeypatch.context() as patch:
        patch.setattr(MetricsLogger, "add_epoch", interrupt_third_epoch)
        assert gnn_run(*OVERRIDES, "trainer.checkpoint_seconds=0", *overrides).status == 130


def test_repeating_a_finished_run_relabels_it(gnn_run):
    gnn_run(*OVERRIDES, "name=first", "tags=a")
    (first,) = gnn_runner.load_results()
    assert first.command == f"gnn-run {' '.join(OVERRIDES)} name=first tags=a"
    assert (first.split_index, first.split_count, first.is_cross_validation) == (0, 1, False)

    assert "1 already finished" in gnn_run(*OVERRIDES, "name=x/y").out
    assert gnn_runner.load_results() == [first.model_copy(update={"name": "x/y"})]
    (event_file,) = first.directory.rglob("events.*")
    assert event_file.parent.name == "name=x_y,tags=a"
    _, header, *events = LegacyEventFileLoader(str(event_file)).Load()
    session = parse_session_start_info_plugin_data(header.summary.value[0].metadata.plugin_data.content)
    assert session.hparams["name"].string_value == "x/y"
    assert [event.step for event in events] == [1, 2, 3, first.best_epoch]

    gnn_run(*OVERRIDES, "runs=2", "tags=")
    assert [(result.name, result.tags) for result in gnn_runner.load_results()] == [("x/y", [])] * 2
    gnn_run(*OVERRIDES, "name=")
    assert [result.seed for result in gnn_runner.load_results(filters="name=x/y")] == [1]
    assert "x/y" not in (first.directory / "config.yaml").read_text()


def test_sweep_names_pyg_layers_and_the_best_run(gnn_run):
    output = gnn_run("-m", *OVERRIDES, "model=pyg", "model.conv=GCNConv,GraphConv").out
    best = max(gnn_runner.load_results(), key=lambda result: result.val["accuracy"])
    assert "GraphConv on demo" in output and output.endswith(f": {best.directory}\n")
    assert len(gnn_runner.load_results(filters="model=pyg")) == 2
    assert [result.model for result in gnn_runner.load_results(filters="model=GCNConv")] == ["GCNConv"]


@pytest.mark.parametrize(
    ("dataset_options", "expected"),
    [
        ({"dataset.source": "KarateClub"}, "KarateClub"),
        ({"dataset.source": "Planetoid", "dataset.args.name": "Cora"}, "Cora"),
        ({"dataset.source": "KarateClub", "dataset.task": "link_prediction"}, "KarateClub (links)"),
    ],
)
def test_display_names_of_pyg_components(dataset_options, expected):
    options = {"model.name": "pyg", "model.conv": "layers.MyConv", "dataset.name": "pyg", **dataset_options}
    assert get_display_names(options) == ("MyConv", "MyConv", expected)


@pytest.mark.skipif(not shutil.which("git"), reason="no git")
def test_provenance_has_the_commit_and_whether_tracked_files_changed(tmp_path, monkeypatch):
    def run_git(*arguments):
        options = "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
        return subprocess.check_output(["git", *options, *arguments], text=True).strip()

    monkeypatch.chdir(tmp_path)
    run_git("init", "-q")
    assert read_provenance("command") == Provenance("command")
    Path("tracked").touch()
    run_git("add", "tracked")
    run_git("commit", "-qm", "First")
    Path("untracked").touch()
    assert read_provenance(None) == Provenance(None, run_git("rev-parse", "HEAD"), False)
    Path("tracked").write_text("changed")
    assert read_provenance(None).git_dirty


def test_logger_receives_resumed_and_relabelled_runs_once(gnn_run, logger_overrides, monkeypatch):
    run_interrupted(gnn_run, monkeypatch, *logger_overrides, "name=first")
    for overrides in (logger_overrides, logger_overrides, (), (*logger_overrides, "name=second")):
        assert gnn_run(*OVERRIDES, *overrides).status == 0
    (result,) = gnn_runner.load_results()
    interrupted, resumed, relabelled = read_calls()
    assert result.resumed_from_epoch and len(resumed) == 5 and resumed[-1] == "done"
    assert interrupted == [*resumed[:3], None] and relabelled == ["second", *resumed[1:]]


def test_logger_error_does_not_fail_the_run(gnn_run, logger_overrides):
    for _ in range(2):
        command = gnn_run(*OVERRIDES, *logger_overrides, "logger.failing_epoch=2")
        assert command.status == 0 and "The logger failed with AssertionError" in command.err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("logger._target_=absent.Logger", "No module named 'absent'"),
        ("logger._target_=builtins.dict", "must be a subclass"),
        ("logger=mlflow logger.uri=x", "no option logger.uri"),
        ("logger.path=x", "logger._target_ is missing"),
    ],
)
def test_invalid_logger_is_rejected_before_training(gnn_run, overrides, message):
    command = gnn_run(*OVERRIDES, *overrides.split())
    assert command.status == 2 and message in command.err and not Path("outputs").exists()


@pytest.mark.slow
def test_logger_runs_in_workers(gnn_run, logger_overrides):
    assert gnn_run(*OVERRIDES, *logger_overrides, "runs=2", "executor.workers=2").status == 0
    assert [len(calls) for calls in read_calls()] == [5, 5]


@pytest.mark.parametrize("store", ["files", pytest.param("sqlite", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:::mlflow", "ignore:::sqlalchemy")
def test_mlflow_keeps_one_run_across_resume_and_relabel(gnn_run, tmp_path, monkeypatch, store):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    # Creating a database takes several seconds, so the default test uses MLflow's file store.
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mlflow = pytest.importorskip("mlflow")
    uri = f"sqlite:///{tmp_path}/mlflow.db" if store == "sqlite" else (tmp_path / "store").as_uri()
    overrides = "logger=mlflow", f"logger.tracking_uri='{uri}'"
    run_interrupted(gnn_run, monkeypatch, *overrides)
    client = mlflow.MlflowClient(uri)
    experiment_ids = [client.get_experiment_by_name("gnn-run").experiment_id]
    assert [run.info.status for run in client.search_runs(experiment_ids)] == ["KILLED"]

    for labels in ((), ("name=ours", "tags=a,b")):
        assert "failed" not in gnn_run(*OVERRIDES, *overrides, *labels).err
    (run,), (result,) = client.search_runs(experiment_ids), gnn_runner.load_results()
    assert (run.info.status, run.info.run_name) == ("FINISHED", "ours on demo, seed 0")
    assert (run.data.tags["gnn_run.tags"], run.data.params["trainer.max_epochs"]) == ("a,b", "3")
    assert run.data.metrics["result/test_accuracy"] == result.test["accuracy"]
    assert sorted(metric.step for metric in client.get_metric_history(run.info.run_id, "val/loss")) == [
        1,
        2,
        3,
    ]


def test_escaped_interpolation_in_label_stays_text(gnn_run, monkeypatch):
    run_interrupted(gnn_run, monkeypatch, r"name=a\${x}")
    gnn_run(*OVERRIDES)
    (result,) = gnn_runner.load_results()
    assert result.name == "a${x}"
    assert gnn_run(*OVERRIDES, r"tags=b\${x").status == 0
    config = OmegaConf.load(result.directory / "config.yaml")
    assert (config.name, list(config.tags)) == ("a${x}", ["b${x"])
