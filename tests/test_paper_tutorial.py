import re
import shutil

import numpy as np
import pytest
from scipy import stats

from gnn_runner.api.report import load_results, report_runs
from tests.reports.latex import compile_latex
from tests.tutorials import DOCS_DIRECTORY, run_tutorial


def test_paper_tutorial_runs_as_written(gnn_run, tmp_path):
    def run_in_process(subcommand, *arguments):
        # A worker process would import torch again for each command.
        return gnn_run(subcommand, *arguments, *["executor.workers=1"] * (subcommand != "report"))

    output = run_tutorial("paper-tutorial.md", run_in_process)
    assert "Holm's correction for 4 tests" in output
    assert output.count("corrected resampled t-test over 5 splits") == 2
    table = (tmp_path / "table.tex").read_text(encoding="utf-8")
    assert re.findall(r"^(\w+) &", table, re.MULTILINE) == ["Method", "GCN", "MLP", "ours", "GCN", "MLP"]

    mlp, custom = (
        np.array([result.test["accuracy"] for result in load_results(filters=f"dataset=demo name={name}")])
        for name in ("MLP", "ours")
    )
    statistic = (mlp - custom).mean() / np.sqrt((1 / 5 + 1 / 4) * (mlp - custom).var(ddof=1))
    row = report_runs(filters="dataset=demo", layout="matrix", reference="ours").rows[1]
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(abs(statistic), 4))

    if shutil.which("pdflatex"):
        page = (DOCS_DIRECTORY / "paper-tutorial.md").read_text(encoding="utf-8")
        (tmp_path / "paper.tex").write_text(re.search(r"```latex\n(.*?)```", page, re.DOTALL)[1])
        compile_latex(tmp_path / "paper.tex")
