"""Datasets and models that exist only in the calling process."""

import subprocess
import sys
import threading
from collections import deque
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch_geometric.data import Data

from gnn_runner.config.compose import Composer
from gnn_runner.errors import InputError
from gnn_runner.executors.local import LocalExecutor
from gnn_runner.experiments.in_memory import apply_in_memory_components
from gnn_runner.experiments.object_fingerprint import compute_object_fingerprint
from gnn_runner.experiments.plan import plan_experiments
from tests.commands import read_results, run_command

# Its functions have no source file, like those of a notebook cell.
NOTEBOOK_CELL = """
import dataclasses, functools, typing
import torch
from torch_geometric.nn import MessagePassing

WIDTH = 8
OFFSET = torch.zeros(1)

@dataclasses.dataclass
class Options:
    offset: int = 0

class Shape(typing.NamedTuple):
    rank: int = 1

@functools.cache
def get_scale():
    return 2.0 * Shape().rank + Options().offset

class Conv(MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j):
        return x_j * get_scale()

class Base(torch.nn.Module):
    activation = staticmethod(torch.relu)

class Net(Base):
    def __init__(self, in_channels, out_channels, dropout=0.0):
        super().__init__()
        self.first, self.conv = torch.nn.Linear(in_channels, WIDTH), Conv()
        self.last, self.dropout = torch.nn.Linear(WIDTH, out_channels), torch.nn.Dropout(dropout)

    @torch.enable_grad()
    def transform(self, x):
        return x + OFFSET

    def forward(self, x, edge_index):
        hidden = self.conv(self.activation(self.first(self.transform(x))), edge_index)
        return self.last(self.dropout(hidden))
"""


def define_model(source=NOTEBOOK_CELL):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["Net"]


def make_graph():
    generator = torch.Generator().manual_seed(0)
    x, edge_index = torch.randn(60, 5, generator=generator), torch.randint(60, (2, 200), generator=generator)
    return Data(x=x, edge_index=edge_index, y=torch.arange(60) % 3)


@pytest.fixture
def plan_runs(tmp_path):
    def plan(*overrides, dataset=None, model=None):
        base = "model=pyg", "trainer.max_epochs=2", "trainer.device=cpu", f"out='{tmp_path}'"
        config = Composer().compose_experiment([*base, *["dataset=pyg"] * (dataset is not None), *overrides])
        keys = [override.lstrip("+").partition("=")[0] for override in overrides]
        return plan_experiments([apply_in_memory_components(config, dataset, model, keys)])

    return plan


def execute_plan(plan):
    LocalExecutor(plan).execute(deque(plan), Mock())
    return [run.directory.read_result() for run in plan]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("WIDTH = 8", "WIDTH = 9"),
        ("torch.zeros(1)", "torch.ones(1)"),
        ("return 2.0", "return 3.0"),
        ("x_j * get_scale()", "x_j / get_scale()"),
        ("offset: int = 0", "offset: int = 1"),
        ("rank: int = 1", "rank: int = 2"),
        ("torch.relu", "torch.tanh"),
        ("dropout=0.0", "dropout=0.5"),
        ("x + OFFSET", "x - OFFSET"),
        ("torch.nn.Dropout", "torch.nn.AlphaDropout"),
    ],
)
def test_model_fingerprint_changes_with_code_and_globals(old, new):
    edited = define_model(NOTEBOOK_CELL.replace(old, new))
    assert compute_object_fingerprint(edited) != compute_object_fingerprint(define_model())


def test_model_fingerprint_ignores_documentation_and_unused_globals():
    source = NOTEBOOK_CELL.replace("class Net(Base):", '# Comment.\nclass Net(Base):\n    """Docstring."""')
    source = source.replace("    return 2.0", '    """Docstring."""\n    # Comment.\n    return 2.0')
    edited = define_model(f"UNUSED = 1\n\n{source}")
    assert compute_object_fingerprint(edited) == compute_object_fingerprint(define_model())


def test_model_fingerprint_covers_closure_values_and_partial_arguments():
    model_class = define_model()

    def make_factory(dropout):
        return lambda in_channels, out_channels: model_class(in_channels, out_channels, dropout)

    for create in (make_factory, lambda dropout: partial(model_class, dropout=dropout)):
        first, same, other = (compute_object_fingerprint(create(dropout)) for dropout in (0.1, 0.1, 0.2))
        assert first == same != other


@pytest.mark.parametrize("factory", [partial(dict, lock=threading.Lock()), lambda: globals()["Net"]])
def test_untraceable_dependency_disables_reuse(caplog, factory):
    assert compute_object_fingerprint(factory) != compute_object_fingerprint(factory)
    assert "cannot be fingerprinted" in caplog.text


def test_seeds_train_and_are_reused_until_model_or_data_changes(plan_runs):
    graph, model_class = make_graph(), define_model()
    plan = plan_runs("runs=2", dataset=graph, model=model_class)
    first, second = execute_plan(plan)
    assert (first.status, second.status, first.model) == ("done", "done", "Net")
    assert first.val["loss"] != second.val["loss"]

    def is_finished(dataset, model):
        return plan_runs(dataset=dataset, model=model)[0].directory.read_finished_result() is not None

    assert is_finished(graph, model_class)
    assert is_finished(make_graph(), define_model())
    assert not is_finished(graph, define_model(NOTEBOOK_CELL.replace("WIDTH = 8", "WIDTH = 9")))
    graph.x[0, 0] += 1
    assert not is_finished(graph, model_class)


def test_only_overridden_model_options_reach_factory(plan_runs):
    (run,) = plan_runs("model.dropout=0.3", model=define_model())
    assert run.prepared.experiment.model.arguments == {"dropout": 0.3}
    with pytest.raises(InputError, match=r"model\.hidden"):
        plan_runs("model.hidden=3", model=define_model())


def test_slurm_rejects_in_memory_components(plan_runs):
    for components in ({"dataset": make_graph()}, {"model": define_model()}):
        with pytest.raises(InputError, match="executor=slurm cannot use a dataset or model held in memory"):
            plan_runs("executor=slurm", **components)


def test_model_instance_is_rejected(plan_runs):
    instance = define_model()(16, 4)
    with pytest.raises(InputError, match="Got an instance of Net"):
        plan_runs(model=instance)
    with pytest.raises(InputError, match="same trainable parameter"):
        plan_runs(model=lambda in_channels, out_channels: instance)


@pytest.mark.parametrize("parameter", ["dataset", "model"])
def test_predict_requires_the_object(plan_runs, gnn_run, tmp_path, parameter):
    component = make_graph() if parameter == "dataset" else define_model()
    (result,) = execute_plan(plan_runs(**{parameter: component}))
    arguments = "predict", f"run={result.directory}", "trust_code=true"
    assert gnn_run(*arguments, "to=scores.csv").status == 0
    other_process = run_command(tmp_path, *arguments)
    assert other_process.status == 2 and f"used a {parameter} held in memory" in other_process.err


UNGUARDED_SCRIPT = """
from gnn_runner.cli.main import main

print("script started", flush=True)
main(["model=mlp", "runs=2", "executor.workers=2", "trainer.max_epochs=2"])
"""


@pytest.mark.slow
def test_workers_do_not_execute_unguarded_script(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.count("script started") == 1, process
    assert [result["status"] for result in read_results(tmp_path)] == ["done", "done"]
