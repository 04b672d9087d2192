import csv
import re

import pytest
import yaml

from gnn_runner.config.groups import find_group_options
from gnn_runner.reports.reference_table import read_reference_table
from gnn_runner.runs.identity import compute_config_fingerprint
from tests.commands import read_results

TABLE = """
title: My paper
runs: 4
settings: [trainer.max_epochs=30, trainer.lr=0.05, model=mlp]
columns:
  test: {settings: [dataset=demo], metric: accuracy, percent: true, tolerance: 10}
  val: {metric: accuracy, split: val, tolerance: 1%}
rows:
  near: {label: Near, settings: [], published: [52.0 ± 0.30, '-'], notes: [Not quite the same.]}
  low: {settings: [], published: [20, 0.20]}
  high: {settings: [], published: [90, 0.90]}
  broken: {settings: [trainer.lr=1e30], published: [50, 0.5]}
  other: {published: [1.10, 0.2]}
"""
BENCHMARK = """
title: Our benchmark
runs: 2
settings: [trainer.max_epochs=2, executor.workers=1, model=mlp]
columns:
  demo: {label: Payments, settings: [dataset=demo]}
rows:
  wide: {label: Wide MLP, settings: [model.hidden=8]}
  narrow: {settings: [model.hidden=2]}
  folds: {settings: [dataset.split=kfold]}
"""
SCORES = """
title: Two scores
runs: 1
layout: matrix
preferred_recipe: tuned
settings: [trainer.max_epochs=2, executor.workers=1]
columns:
  auc: {label: Demo, score: roc_auc}
  f1: {label: Demo, score: macro_f1}
rows:
  mlp: {settings: [model=mlp]}
  gcn: {settings: [model=gcn]}
  earlier: {published: ['-', 0.615], notes: [Another split.]}
"""


@pytest.fixture
def reproduce(gnn_run, tmp_path):
    def run_reproduce(*argv, table=TABLE):
        (tmp_path / "my paper.yaml").write_text(table, encoding="utf-8")
        return gnn_run("reproduce", "table=my paper.yaml", *argv)

    return run_reproduce


def test_cells_report_score_published_value_and_verdict(reproduce, tmp_path):
    command = reproduce("to=table.csv", "to=table.html")
    assert command.status == 1 and len(read_results(tmp_path)) == 8
    with (tmp_path / "table.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    verdicts = ["better", "worse", "", "quoted"]
    assert [row["verdict"] for row in rows] == ["matches", *verdicts, "", *verdicts]
    finished = [result for result in read_results(tmp_path) if result["status"] == "done"]
    assert float(rows[0]["mean"]) == pytest.approx(25 * sum(r["test"]["accuracy"] for r in finished))
    assert float(rows[6]["mean"]) == pytest.approx(sum(r["val"]["accuracy"] for r in finished) / 4)
    assert float(rows[7]["tolerance"]) == pytest.approx(0.009)
    for text in (
        "52.0 ± 0.30",
        "1.10",
        "0 of 4",
        "(1) Not quite the same.",
        "4 of 4 runs stopped by max_epochs=30",
    ):
        assert text in command.out
    assert "differ from the table" not in command.out


def test_table_without_published_values_is_a_matrix(reproduce, tmp_path):
    command = reproduce("reference=wide", "to=table.csv", "to=table.tex", "standalone=false", table=BENCHMARK)
    assert command.status == 0 and "Difference from Wide MLP" in command.out, command
    assert "documentclass" not in (tmp_path / "table.tex").read_text(encoding="utf-8")
    with (tmp_path / "table.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["mean"]]
    assert [(row["method"], row["dataset"], row["pairs"]) for row in rows] == [
        ("Wide MLP", "Payments", ""),
        ("narrow", "Payments", "2"),
        ("folds", "Payments, 10-fold cross-validation", ""),
    ]
    scores = [result["test"]["accuracy"] for result in read_results(tmp_path / rows[0]["directory"])]
    assert float(rows[0]["mean"]) == pytest.approx(50 * sum(scores))
    assert "Payments: test accuracy\n" in reproduce("layout=list", "rows=wide", table=BENCHMARK).out


def test_columns_show_several_scores_of_separately_trained_runs(gnn_run, reproduce, tmp_path):
    (recipe_directory := tmp_path / "conf/recipe/tuned/mlp").mkdir(parents=True)
    (recipe_directory / "demo.yaml").write_text("# @package _global_\nmodel: {hidden: 3}")
    assert gnn_run("--config-dir=conf", "model=mlp", "recipe=tuned", "trainer.max_epochs=2").status == 0
    (result,) = read_results(tmp_path)
    command = reproduce("--config-dir=conf", "to=table.csv", table=SCORES)
    assert command.status == 0 and len(read_results(tmp_path)) == 2, command
    with (tmp_path / "table.csv").open(encoding="utf-8") as file:
        scores = {row["metric"]: float(row["mean"]) for row in csv.DictReader(file) if row["method"] == "mlp"}
    assert scores == pytest.approx({name: 100 * result["test"][name] for name in ("roc_auc", "macro_f1")})
    assert (
        re.search(r"earlier +\N{EN DASH} +61\.5", command.out)
        and command.out.count("earlier: Another split.") == 1
    )


def test_filters_select_cells_and_deviations_are_noted(reproduce, tmp_path):
    command = reproduce("rows=LOW,oth*", "columns=test", "runs=1", "model.hidden=3", "executor.workers=1")
    assert command.status == 0 and len(read_results(tmp_path)) == 1
    assert "2 cells" in command.out and "inconclusive: 1" in command.out
    assert "Overrides that differ from the table: model.hidden=3." in command.out
    assert "The file has 4 runs per cell, and this table has 1." in command.out


@pytest.mark.parametrize(
    ("name", "cell_count", "config_count", "run_count"),
    [
        ("gat_transductive", 36, 15, 100),
        ("gat_inductive", 9, 5, 10),
        ("egnn_citation", 108, 108, 20),
        ("egnn_molecules", 24, 9, 5),
        pytest.param("fraud", 90, 24, 1, marks=pytest.mark.slow),
    ],
)
def test_built_in_tables_are_complete(gnn_run, name, cell_count, config_count, run_count):
    assert (
        len(list(read_reference_table(find_group_options("table", None)[name]).select_cells())) == cell_count
    )
    configs = list(yaml.load_all(gnn_run("reproduce", f"table={name}", "--cfg", "job").out, yaml.CSafeLoader))
    assert len(set(map(compute_config_fingerprint, configs))) == config_count
    assert {config["runs"] for config in configs} == {run_count}


@pytest.mark.slow
def test_every_row_of_the_egnn_tables_runs(gnn_run, real_data):
    real_data("linqs/cora.tgz"), real_data("moleculenet/SAMPL.csv")
    overrides = "runs=1", "trainer.max_epochs=1"
    command = gnn_run("reproduce", "table=egnn_citation", "columns=cora_sparse", *overrides)
    assert command.status == 0 and "inconclusive: 18" in command.out and "no attention dropout" in command.out
    command = gnn_run("reproduce", "table=egnn_molecules", "columns=freesolv*", *overrides)
    assert command.status == 0 and "inconclusive: 6, quoted: 2" in command.out


@pytest.mark.parametrize(
    ("override", "old", "new", "message"),
    [
        ("table=gat_transductiv", "", "", "Did you mean gat_transductive"),
        ("table=", "", "", "table=NAME"),
        ("rows=naer", "", "", "Did you mean near"),
        ("colums=test", "", "", "Did you mean columns"),
        ("dataset=cora", "", "", "The table chooses dataset"),
        ("trainer.lr=0.1,0.2", "", "", "several values"),
        ("model.heads=2", "", "", "In row near, column test: There is no option model.heads"),
        ("runs=1", "[20, 0.20]", "[20, 0,20]", "rows.low.published has 3 values for 2 columns"),
        ("runs=1", "[20, 0.20]", "[20, about 3]", "rows.low.published has 'about 3'"),
        ("runs=1", "[20, 0.20]", "[20, 20]", "columns.val.percent is false"),
        (
            "runs=1",
            "low: {settings: []",
            "low: {settings: [model=forest, trainer.lr=1]",
            "trainer.lr is for networks",
        ),
        ("reference=near", "", "", "Add layout=matrix"),
        ("name=ours", "", "", "The table chooses name"),
        ("layout=matrix", "low: {", "low: {label: Near, ", "'Near' is repeated"),
        ("runs=1", "{published: [1.10, 0.2]}", "{}", "rows.other needs `settings`"),
        ("runs=1", ", tolerance: 1%", "", "needs `metric` and `tolerance`"),
        ("runs=1", "  high:", "  low:", "low is given twice"),
        ("runs=1", "metric: accuracy, split", "score: roc_au, split", "Did you mean roc_auc"),
        ("runs=1", "runs: 4", "runs: 4\npreferred_recipe: tund", "Did you mean tuned"),
        ("runs=1", "label:", "lable:", "rows.near.lable"),
        ("runs=1", "rows:", "rows: [", "not valid YAML"),
        ("runs=1", "metric: accuracy, split", "metric: rmse, split", "its runs measure accuracy"),
    ],
)
def test_invalid_table_or_filter_is_rejected(reproduce, tmp_path, override, old, new, message):
    command = reproduce(override, table=TABLE.replace(old, new))
    assert command.status == 2 and message in command.err, command
    assert not (tmp_path / "outputs").exists()
