"""The script that generates the tables of docs/results.md and the README's figure."""

import statistics
import subprocess
from pathlib import Path

import pytest
from results.figure import draw_figure, parse_rows
from results.tables import find_table, update_table

from gnn_runner.errors import InputError
from tests.commands import read_results

TABLE = """
title: Example
runs: 3
settings: [trainer.max_epochs=2, executor.workers=1]
columns:
  demo: {label: Demo, settings: [dataset=demo], metric: accuracy, percent: true, tolerance: 1}
rows:
  mlp: {label: MLP*, settings: [model=mlp], published: [99.5]}
  quoted: {label: Quoted, published: [50.5]}
"""
PAGE = "Before.\n\n<!-- example: table=example.yaml -->\nOutdated.\n<!-- end -->\n\nAfter.\n"


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.yaml").write_text(TABLE)
    (path := tmp_path / "results.md").write_text(PAGE)
    return path


def test_table_has_scores_and_commit_of_runs(page, tmp_path):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message=Start"], check=True)
    update_table(page, "example", tmp_path / "outputs", "a laptop")
    text, results = page.read_text(), read_results(tmp_path)
    scores = [100 * result["test"]["accuracy"] for result in results]
    rows = parse_rows(find_table(text, "example")["body"])
    assert rows[r"MLP\*"] == [
        f"**{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f} (99.5), worse**"
    ]
    assert rows["Quoted"] == ["(50.5), quoted"]
    assert "Runs per cell: 3. Verdicts: 1 worse." in text and f"`{results[0]['git_commit'][:7]}`" in text
    assert text.startswith("Before.") and text.endswith("<!-- end -->\n\nAfter.\n") and "Outdated" not in text


def test_runs_without_commit_leave_page_unchanged(page, tmp_path):
    with pytest.raises(InputError, match="one commit"):
        update_table(page, "example", tmp_path / "outputs", "a laptop")
    assert page.read_text() == PAGE


def test_figure_is_drawn_from_current_results(tmp_path):
    draw_figure(Path(__file__).parents[1] / "docs" / "results.md", tmp_path / "comparison.png")
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")
