"""The examples in docs/architecture.md add a model, a dataset, a task and a split without other edits."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from gnn_runner import tasks
from gnn_runner.data import splitters
from gnn_runner.data.smiles import load_smiles
from gnn_runner.nn import GCN, GraphHead
from gnn_runner.training.loop import fit
from gnn_runner.training.settings import TrainerSettings
from tests.commands import read_results
from tests.table_fixtures import ON_NODES, make_payment_tables, read_csv, write_csv, write_payment_tables

PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")


def find_example(subject):
    return re.search(rf"## Adding a {subject}\n.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]


def load_example(subject, name):
    exec(find_example(subject), namespace := {})
    return namespace[name]


@pytest.mark.parametrize("overrides", [(), ("trainer=sampled",)])
def test_example_model_learns_example_dataset(gnn_run, tmp_path, overrides):
    for group, name in (("model", "LinearGCN"), ("dataset", "load_ring")):
        (tmp_path / f"example_{group}.py").write_text(find_example(group))
        (tmp_path / group).mkdir()
        (tmp_path / group / "example.yaml").write_text(f"_target_: example_{group}.{name}")
    arguments = (
        "--config-dir=.",
        "model=example",
        "dataset=example",
        "trainer.lr=0.1",
        "trainer.max_epochs=40",
    )
    assert gnn_run(*arguments, *overrides).status == 0
    assert read_results(tmp_path)[0]["test"]["accuracy"] > 0.9


def test_example_task_defines_loss(tmp_path, monkeypatch):
    pytest.importorskip("rdkit")
    monkeypatch.setitem(tasks.TASK_CLASSES, "absolute_error", load_example("task", "AbsoluteErrorTask"))
    path = write_csv(
        tmp_path / "m.csv", [{"smiles": "C" * size, "y": 100 + size / 100} for size in range(1, 41)]
    )
    dataset = replace(load_smiles(path=path), task="absolute_error")
    result = fit(GraphHead(GCN(25, 4), 4, 1), dataset, TrainerSettings(max_epochs=1))
    # All errors are close to 100, so their mean and their root mean square agree.
    assert result.test["loss"] == pytest.approx(result.test["rmse"], rel=1e-3)


def test_example_splitter_is_option(gnn_run, tmp_path, monkeypatch):
    monkeypatch.setitem(
        splitters.SPLITTER_CLASSES, "interleaved", load_example("split", "InterleavedSplitter")
    )
    write_payment_tables(tmp_path, *make_payment_tables())
    gnn_run(*ON_NODES, "dataset.split=interleaved", "dataset.split_seed=1", "trainer.max_epochs=1")
    gnn_run("predict", "run=outputs")
    assert [row["split"] for row in read_csv(tmp_path / "scores.csv")] == ["val", "test", "train"] * 40
