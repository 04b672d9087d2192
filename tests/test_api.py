import csv
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.datasets import FakeDataset
from torch_geometric.nn import GCNConv

import gnn_runner
from gnn_runner import InputError, load_results, run_experiment
from tests.commands import write_custom_model

SHORT_RUN = ["model=gcn", "trainer.max_epochs=3", "executor.workers=1"]


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def graph():
    """A graph whose first feature determines the label."""
    x = torch.randn(200, 4)
    return Data(x=x, edge_index=torch.randint(200, (2, 600)), y=(x[:, 0] > 0).long())


class SkipGCN(torch.nn.Module):
    def __init__(self, in_channels, out_channels, bias=True):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels, bias=bias)
        self.skip = torch.nn.Linear(in_channels, out_channels, bias=bias)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index) + self.skip(x)


def run_script(source):
    Path("script.py").write_text(source)
    process = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return process


def test_results_match_run_directories_and_command(gnn_run):
    results = run_experiment([*SHORT_RUN, "runs=2", "out=api"])
    assert [result.seed for result in results] == [0, 1]
    for result in results:
        stored = json.loads((result.directory / "result.json").read_text())
        assert (result.val, result.test) == (stored["val"], stored["test"])
    assert load_results("api") == results == run_experiment([*SHORT_RUN, "runs=2", "out=api"])
    gnn_run(*SHORT_RUN, "runs=2", "out=command")
    assert [result.val for result in load_results("command")] == [result.val for result in results]


def test_overrides_accept_list_string_and_dictionary():
    expected = run_experiment(["model=mlp", "model.hidden=[4]", "trainer.max_epochs=1", "out=my runs"])
    assert run_experiment("model=mlp model.hidden=[4] trainer.max_epochs=1 'out=my runs'") == expected
    overrides = {"model": "mlp", "model.hidden": [4], "trainer.max_epochs": 1, "out": Path("my runs")}
    assert run_experiment(overrides) == expected


def test_sweep_results_can_be_filtered_and_reported():
    results = run_experiment([*SHORT_RUN, "model=gcn,mlp"], to="sweep.md")
    assert [result.model for result in results] == ["gcn", "mlp"] and "mlp" in Path("sweep.md").read_text()
    assert load_results("outputs", {"model": "mlp"}) == results[1:]
    report = gnn_runner.report_runs("outputs", "model=mlp", to=["a.csv", Path("b.tex")])
    assert report.results == results[1:] and [row["model"] for row in report.rows] == ["mlp"]
    assert f"{results[1].test['accuracy']:.4f}" in str(report) and Path("b.tex").exists()


def test_progress_is_printed_only_if_verbose(capsys):
    run_experiment(SHORT_RUN)
    assert capsys.readouterr() == ("", "")
    run_experiment([*SHORT_RUN, "seed=1"], verbose=True)
    assert "seed 1: test accuracy" in capsys.readouterr().out


def test_failed_run_is_returned_with_its_error():
    failed, done = run_experiment([*SHORT_RUN, "model=gat", "trainer.lr=1e30,0.01"])
    assert (failed.status, failed.test, done.status) == ("failed", {}, "done")
    assert "diverged" in failed.error and (failed.directory / "run.log").exists()


def test_corrupt_run_fails_loading_and_is_omitted_from_report():
    first, second = run_experiment([*SHORT_RUN, "runs=2"])
    (first.directory / "result.json").write_text("{")
    with pytest.raises(InputError, match="seed-0"):
        load_results("outputs")
    report = gnn_runner.report_runs()
    assert report.results == [second] and len(report.read_errors) == 1


def test_in_memory_graph_and_model_class_learn(graph):
    overrides = ["runs=2", "trainer.lr=0.1", "trainer.max_epochs=40"]
    results = run_experiment(overrides, dataset=graph, model=SkipGCN)
    assert [result.model for result in results] == ["SkipGCN"] * 2
    assert all(result.test["roc_auc"] > 0.9 for result in results)
    assert run_experiment(overrides, dataset=graph.clone(), model=SkipGCN) == results
    graph.x[0, 1] += 1
    assert run_experiment(overrides, dataset=graph, model=SkipGCN)[0].directory != results[0].directory


def test_in_memory_model_receives_overrides_and_factory_arguments(graph):
    train = partial(run_experiment, dataset=graph)
    (with_bias,) = train("trainer.max_epochs=1", model=SkipGCN)
    (overridden,) = train("trainer.max_epochs=1 +model.bias=false", model=SkipGCN)
    (bound,) = train("trainer.max_epochs=1", model=partial(SkipGCN, bias=False))
    assert with_bias.parameters > overridden.parameters == bound.parameters


def test_in_memory_dataset_trains_on_graph_labels():
    dataset = FakeDataset(num_graphs=30, avg_num_nodes=8, num_channels=3, num_classes=3, task="graph")
    (result,) = run_experiment(SHORT_RUN, dataset=dataset)
    assert (result.status, result.level) == ("done", "graph")
    assert sum(split["graphs"] for split in result.splits.values()) == 30


def test_in_memory_graph_can_be_inspected_compared_and_scored(graph):
    assert "200" in str(gnn_runner.inspect_dataset(dataset=graph))
    report = gnn_runner.compare_models("runs=1 trainer.max_epochs=2", dataset=graph)
    assert {result.model for result in report.results} == {"mlp", "boosted_trees", "gcn", "gat", "egnn_c"}
    assert all(result.status == "done" for result in report.results)
    assert gnn_runner.predict(report.results[0].directory).row_count == 200


def test_tuning_returns_best_parameters_and_final_results(graph, capsys):
    search = gnn_runner.tune_hyperparameters(
        "trainer.lr=1e-9,0.1 trainer.max_epochs=30", dataset=graph, model=SkipGCN, search="none", final_runs=2
    )
    assert search.best_parameters == {"trainer.lr": 0.1} and len(search.trials) == 2
    assert [result.seed for result in search.results] == [1, 2] and (search.directory / "best.yaml").exists()
    assert capsys.readouterr() == ("", "")


def test_reproduction_returns_selected_cells():
    Path("table.yaml").write_text(
        "title: Example\nruns: 1\nsettings: [trainer.max_epochs=2]\n"
        "columns: {demo: {metric: accuracy, tolerance: 0.1}}\n"
        "rows: {a: {settings: [model=mlp], published: [0.5]}, b: {settings: [model=gcn], published: [0.6]}}"
    )
    report = gnn_runner.reproduce_table(table=Path("table.yaml"), rows=["b"])
    (row,), (result,) = report.rows, report.results
    assert result.model == "gcn" and row["mean"] == pytest.approx(result.test["accuracy"])


def test_inference_writes_files_only_on_request(tmp_path, capsys):
    (result,) = run_experiment([*SHORT_RUN, "model=gat"])
    predictions = gnn_runner.predict(result.directory)
    explanation = gnn_runner.explain_prediction(result.directory, node=7, top=2)
    assert any(len(table.rows) == 2 for table in explanation.tables)
    assert [path.name for path in tmp_path.iterdir()] == ["outputs"] and capsys.readouterr() == ("", "")
    is_correct = predictions.columns["prediction"] == predictions.columns["label"]
    assert is_correct[predictions.columns["split"] == "test"].mean() == pytest.approx(result.test["accuracy"])
    gnn_runner.predict(result.directory, to="scores.csv")
    with Path("scores.csv").open() as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == list(predictions.columns["prediction"])


@pytest.mark.parametrize(
    ("function_name", "arguments", "keywords", "message"),
    [
        ("run_experiment", ["model=gta"], {}, "Did you mean gat"),
        ("run_experiment", [["--multirun"]], {}, "'--multirun' is not a key=value"),
        ("run_experiment", [[3]], {}, "3 is not a key=value"),
        ("run_experiment", [None], {}, "overrides must be"),
        ("run_experiment", ["out='a"], {}, "Cannot split"),
        ("run_experiment", [], {"runs": 2}, "no keyword argument runs"),
        ("run_experiment", [], {"config_directory": "missing"}, "missing is not a directory"),
        ("run_experiment", ["model=gat"], {"model": SkipGCN}, "model=gat conflicts"),
        ("run_experiment", [], {"model": torch.nn.Linear(1, 1)}, "class or factory"),
        ("run_experiment", [], {"dataset": "cora"}, "Put dataset=cora in"),
        ("run_experiment", [], {"dataset": 3}, "dataset"),
        ("run_experiment", [], {"dataset": Data()}, "dataset"),
        ("run_experiment", ["executor=slurm"], {"model": SkipGCN}, "executor=slurm"),
        ("tune_hyperparameters", [], {"trials": 0}, "trials must be"),
        ("reproduce_table", [], {}, "table=NAME"),
        ("load_results", ["missing"], {}, "missing is not a directory"),
        ("report_runs", ["."], {}, "no runs"),
        ("predict", ["missing"], {}, "run=missing"),
        ("explain_prediction", ["."], {}, "node=ID"),
    ],
)
def test_invalid_input_raises_input_error(tmp_path, function_name, arguments, keywords, message):
    with pytest.raises(InputError, match=message):
        getattr(gnn_runner, function_name)(*arguments, **keywords)
    assert not list(tmp_path.iterdir())


def test_import_installs_pyg_hook_without_loading_libraries():
    source = """
import sys
import gnn_runner
print([name for name in ("torch", "hydra", "pydantic", "numpy") if name in sys.modules])
print(type(sys.meta_path[0]).__module__)
print(gnn_runner.load_results("."), "torch" in sys.modules)
"""
    assert run_script(source).stdout.splitlines() == ["[]", "gnn_runner.pyg_compatibility", "[] False"]


UNGUARDED_SCRIPT = """
import gc, logging, os, signal, sys
import gnn_runner

def get_process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    blocked_signals = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    log_handlers = logging.getLogger("gnn_runner").handlers[:]
    gc_state = gc.isenabled(), gc.get_freeze_count()
    return handlers, blocked_signals, log_handlers, gc_state, sys.path[:], dict(os.environ)

print("started")
initial_state = get_process_state()
overrides = "model=linear runs=2 executor.workers=2 trainer.max_epochs=2"
results = gnn_runner.run_experiment(overrides, config_directory="configs")
assert get_process_state() == initial_state, (initial_state, get_process_state())

from linear import Model

class LocalModel(Model):
    pass

results += gnn_runner.run_experiment("runs=2 trainer.max_epochs=2", model=LocalModel)
print(*(result.status for result in results))
"""
LINEAR_MODEL = """
import torch

class Model(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)

    def forward(self, x, edge_index):
        return super().forward(x)
"""


def test_unguarded_script_runs_once_and_keeps_process_state(tmp_path):
    (tmp_path / "configs").mkdir()
    write_custom_model(tmp_path / "configs", "linear", LINEAR_MODEL)
    process = run_script(UNGUARDED_SCRIPT)
    assert (process.stdout, process.stderr) == ("started\ndone done done done\n", "")
