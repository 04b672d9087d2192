import csv
import json

import pytest

from gnn_runner.reports.formats import FORMATS
from tests.commands import list_run_directories

OPTIONS = "runs=2", "trainer.max_epochs=1", "executor.workers=1"
TABLE = """
title: Table
runs: 2
columns:
  demo: {settings: [dataset=demo], metric: accuracy, tolerance: 1}
rows:
  mlp: {settings: [model=mlp], published: ['0.5']}
"""


def set_torch_versions(directory, *versions):
    for run_directory, version in zip(list_run_directories(directory), versions, strict=True):
        result = json.loads((run_directory / "result.json").read_text())
        result["versions"]["torch"] = version
        (run_directory / "result.json").write_text(json.dumps(result))


def test_every_format_shows_differing_versions(gnn_run, tmp_path):
    command = "-m", "model=gcn,mlp", *OPTIONS
    assert "versions" not in gnn_run(*command).out
    set_torch_versions(tmp_path, "2.15.0", "2.16.0", "2.16.0", "2.16.0")
    expected = ["torch 2.15.0 (1 run); torch 2.16.0 (1 run)", "torch 2.16.0 (2 runs)"]

    result = gnn_run("report", "pictures=false", *(f"to=report{suffix}" for suffix in FORMATS))
    assert result.status == 0, result
    for text in [result.out, *((tmp_path / f"report{suffix}").read_text() for suffix in FORMATS)]:
        assert all(cell in text for cell in expected) and "numpy" not in text
    with (tmp_path / "report.csv").open() as file:
        assert [row["versions"] for row in csv.DictReader(file)] == expected

    assert expected[0] in gnn_run("model=gcn", *OPTIONS).out
    assert "torch" not in gnn_run("report", "model=mlp").out


@pytest.mark.parametrize("command", [("compare",), ("reproduce", "table=table.yaml")], ids=lambda c: c[0])
def test_other_subcommands_show_differing_versions(gnn_run, tmp_path, command):
    (tmp_path / "table.yaml").write_text(TABLE)
    assert gnn_run(*command, *OPTIONS).status == 0
    set_torch_versions(tmp_path / "outputs/demo/mlp", "1.0", "1.1")
    expected = "torch 1.0 (1 run); torch 1.1 (1 run)"
    assert expected in gnn_run(*command, *OPTIONS, "to=table.csv").out
    assert expected in (tmp_path / "table.csv").read_text()
