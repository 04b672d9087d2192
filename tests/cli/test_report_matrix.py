"""Tests `report layout=matrix` on run directories with chosen scores."""

import csv
import hashlib
import json
import re
import shutil

import numpy as np
import pytest
from scipy import stats

from gnn_runner.api.report import report_runs
from gnn_runner.reports.statistics import adjust_p_values, compute_ranks
from tests.cli.test_report import SPECIAL_CHARACTERS, ReportPage
from tests.reports.latex import compile_latex
from tests.reports.result_factory import make_result

SPLIT_SIZES = {"train": 70, "val": 10, "test": 20}
FOLDS = {"split": "kfold", "folds": 5, "split_seed": "seed"}


@pytest.fixture
def write_runs(gnn_run, tmp_path):
    """Return a function that writes a run directory per test score. A score of None is a failed run."""

    def write_group(
        name,
        scores,
        val=0.5,
        dataset="cora",
        first_seed=0,
        lr=0.01,
        metric="accuracy",
        options=None,
        **fields,
    ):
        options = options or {}
        config = {"model": {"name": "gcn"}, "dataset": {"name": dataset, **options}, "trainer": {"lr": lr}}
        group_digest = hashlib.sha256(f"{name}{config}{metric}".encode()).hexdigest()
        for seed, score in enumerate(scores, first_seed):
            split_index = seed % options.get("folds", 1000) if options.get("split_seed") == "seed" else 0
            outcome = {"status": "failed"} if score is None else {"test": {metric: score}}
            result = make_result(
                **outcome | fields,
                name=name,
                dataset=dataset,
                seed=seed,
                metric=metric,
                val={metric: val[seed - first_seed] if isinstance(val, list) else val},
                level="node",
                splits={key: {"graphs": 1, "nodes": n, "unlabelled": 0} for key, n in SPLIT_SIZES.items()},
                digests={"labels": dataset, "split": f"{split_index} {dataset} {options}"},
                fingerprints={"settings": group_digest, "data": "d", "code": "e"},
            )
            directory = tmp_path / "outputs" / group_digest / f"seed-{seed}"
            directory.mkdir(parents=True)
            (directory / "config.yaml").write_text(json.dumps(config))
            (directory / "result.json").write_text(json.dumps(result.to_dict()))

    return write_group


def get_cells(**options):
    return {(row["method"], row["dataset"]): row for row in report_runs(layout="matrix", **options).rows}


def test_holm_adjustment_and_ranks_match_their_definitions():
    assert adjust_p_values([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert adjust_p_values([0.6, 0.7]) == [1, 1]
    scores = [0.3, 0.9, 0.3, 0.1, 0.9, 0.3]
    assert compute_ranks(scores) == list(stats.rankdata(np.negative(scores)))


def test_tests_match_scipy_and_the_corrected_formula(write_runs):
    scores = np.random.default_rng(0).normal([[[0.8], [0.75]]] * 2, 0.01, (2, 2, 5))
    for (reference_scores, other), dataset, options in zip(
        scores, ("fixed", "folds"), ({}, FOLDS), strict=True
    ):
        write_runs("ours", reference_scores.tolist(), dataset=dataset, options=options)
        write_runs("other", other.tolist(), dataset=dataset, options=options)
    cells = get_cells(reference="ours")
    fixed, folds = cells["other", "fixed"], cells["other", "folds"]
    assert [fixed["mean"], fixed["std"]] == pytest.approx(
        [100 * scores[0, 1].mean(), 100 * scores[0, 1].std(ddof=1)]
    )
    assert fixed["p_value"] == pytest.approx(stats.ttest_rel(*scores[0]).pvalue)
    differences = 100 * (scores[1, 1] - scores[1, 0])
    distribution = stats.t(4, differences.mean(), np.sqrt((1 / 5 + 20 / 80) * differences.var(ddof=1)))
    assert folds["p_value"] == pytest.approx(2 * distribution.sf(0))
    assert [folds["difference_low"], folds["difference_high"]] == pytest.approx(distribution.interval(0.95))
    assert (fixed["corrected"], folds["corrected"]) == (False, True)
    smaller, larger = sorted([fixed, folds], key=lambda cell: cell["p_value"])
    assert smaller["holm_p_value"] == pytest.approx(2 * smaller["p_value"])
    assert larger["holm_p_value"] == pytest.approx(max(larger["p_value"], 2 * smaller["p_value"]))
    uncorrected = get_cells(reference="ours", corrected=False)["other", "folds"]
    assert uncorrected["p_value"] == pytest.approx(stats.ttest_rel(*scores[1]).pvalue)


def test_pairs_are_splits_and_not_seeds(write_runs):
    reference_scores = np.array([0.5, 0.6, 0.7, 0.8, 0.9, 0.52, 0.6, 0.76, 0.8, 0.94])
    write_runs("ours", reference_scores.tolist(), val=0.9, options=FOLDS)
    write_runs("other", [0.7, 0.8, 0.9], first_seed=12, options=FOLDS)
    cell = get_cells(reference="ours")["other", "cora"]
    assert (cell["pairs"], cell["difference"], cell["incomplete"]) == (3, pytest.approx(-5 / 3), True)
    (row,) = [row for row in report_runs().rows if row["name"] == "other"]
    assert row["pairs"] == 3 and 100 * row["difference_low"] == pytest.approx(cell["difference_low"])


def test_disjoint_seeds_are_compared_only_on_one_split(write_runs):
    for dataset, options in (("fixed", {}), ("drawn", {"split_seed": "seed"})):
        write_runs("ours", [0.8, 0.9], dataset=dataset, options=options)
        write_runs("other", [0.7, 0.75], first_seed=2, dataset=dataset, options=options)
    cells = get_cells(reference="ours")
    assert (cells["other", "fixed"]["pairs"], cells["other", "drawn"]["pairs"]) == (2, None)


def test_single_pair_and_constant_differences_have_no_p_value(write_runs):
    for name, scores in {
        "ours": [0.8, 0.7],
        "constant": [0.7, 0.6],
        "equal": [0.8, 0.7],
        "single": [0.1],
    }.items():
        write_runs(name, scores)
    assert [cell["holm_p_value"] for cell in get_cells(reference="ours").values()] == [None, 1, None, None]


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        (FOLDS, FOLDS | {"folds": 10}, ["10-fold cross-validation", "5-fold cross-validation"]),
        ({"split_seed": 0}, {"split_seed": 1}, ["split_seed 0", "split_seed 1"]),
        *(
            (
                {"split_seed": "seed", key: 1},
                {"split_seed": "seed", key: 2},
                [f"dataset.{key}=1", f"dataset.{key}=2"],
            )
            for key in ("shares", "other_option")
        ),
    ],
)
def test_protocols_get_separate_columns(write_runs, first, second, labels):
    write_runs("ours", [0.8, 0.9], options=first)
    write_runs("other", [0.7, 0.75], options=second)
    report = report_runs(layout="matrix", reference="ours")
    assert sorted(report.tables[0].header[1:]) == [f"cora, {label}" for label in labels]
    assert not any(row["pairs"] or row["best"] or row["average_rank"] for row in report.rows)


def test_validation_selects_among_complete_configurations(write_runs):
    write_runs("ours", [0.61, 0.63], val=0.7, lr=0.1)
    write_runs("ours", [0.99, 0.99], val=0.6, lr=0.2)
    write_runs("ours", [0.99], val=0.9, lr=0.3)
    write_runs("ours", [0.99, 0.99, None], val=0.9, lr=0.4)
    write_runs("ours", [0.99, 0.99, 0.99], val=0.9, lr=0.5, test={})
    for lr, val in ((0.1, 2.0), (0.2, 1.0)):
        write_runs("ours", [3 - val], val=val, lr=lr, dataset="esol", metric="rmse")
    report = report_runs(layout="matrix")
    assert report.tables[0].rows == [["ours", "62.0 ± 1.4", "2.000"]]
    assert (
        "ours on cora: trainer.lr=0.1, the best of 2 on validation; 2 omitted for fewer or failed runs; "
        "1 omitted without test scores." in report.text
    )


def test_selection_compares_validation_scores_on_common_splits(write_runs):
    write_runs("ours", [0.6, 0.6], val=[0.99, 0.5], lr=0.1, options=FOLDS)
    write_runs("ours", [0.7, 0.7], val=[0.6, 0.1], lr=0.2, options=FOLDS, first_seed=1)
    assert get_cells()["ours", "cora"]["mean"] == pytest.approx(70)


def test_ties_errors_and_missing_cells_in_ranks(write_runs):
    for name, accuracy, error in (("a", 0.8004, 0.5), ("b", 0.7996, 1.5), ("c", 0.7, 1.0)):
        write_runs(name, [accuracy])
        write_runs(name, [error], dataset="esol", metric="rmse")
    write_runs("b", [0.9], dataset="pubmed")
    write_runs("c", [0.5, None], dataset="pubmed")
    (table,) = report_runs(layout="matrix").tables
    assert table.subheader == ["", "accuracy (%)", "RMSE ↓", "accuracy (%)", "2 of 3 columns"]
    assert table.rows == [
        ["a", "80.0", "0.500", "\N{EN DASH}", "1.25"],
        ["b", "80.0", "1.500", "90.0", "2.25"],
        ["c", "70.0", "1.000", "50.0†", "2.50"],
    ]
    assert table.bold_cells == {(0, 1), (1, 1), (0, 2), (1, 3), (0, 4)}
    (table,) = report_runs(layout="matrix", precision="2,1", rows="b,A", columns="esol,c*").tables
    assert table.rows == [["b", "1.5", "79.96", "2.00"], ["a", "0.5", "80.04", "1.00"]]


def test_names_and_tags_label_and_filter_the_list_layout(write_runs):
    write_runs("ours", [0.8], tags=["final", "v2"])
    write_runs(None, [0.7], lr=0.1)
    assert [(row["name"], row["tags"]) for row in report_runs().rows] == [("ours", "final,v2"), ("", "")]
    assert list(get_cells()) == [("gcn", "cora"), ("ours", "cora")]
    assert list(get_cells(filters="tags=v2")) == list(get_cells(filters="name=ours")) == [("ours", "cora")]


def test_user_text_is_escaped_in_every_format(write_runs, gnn_run, tmp_path):
    reference = SPECIAL_CHARACTERS + "\n\\end{tabular}"
    write_runs(reference, [0.8, 0.9], dataset="a_b & <i>")
    write_runs("[*{}", [0.7, 0.75], dataset="a_b & <i>")
    files = [f"to=table.{suffix}" for suffix in ("csv", "md", "html", "tex")]
    assert (
        gnn_run("report", "layout=matrix", f"reference={reference}", "standalone=false", *files).status == 0
    )
    with (tmp_path / "table.csv").open(encoding="utf-8") as file:
        assert [row["method"] for row in csv.DictReader(file)] == ["[*{}", f"'{reference}"]
    page = ReportPage(tmp_path / "table.html")
    assert f"Difference from {reference}" in page.text and page.tags & {"script", "i", "b"} == {"b"}
    markdown = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert [len(re.findall(r"(?<!\\)\|", row)) for row in markdown.splitlines() if row[:1] == "|"] == [4] * 6
    assert "**85.0 ± 7.1**" in markdown and not re.search(r"(?<!\\)<", markdown)
    latex = re.sub(r"(?m)^%.*\n", "", (tmp_path / "table.tex").read_text(encoding="utf-8"))
    assert latex.startswith(r"\begin{tabular}{lcc}") and latex.count(r"\end{tabular}") == 1
    assert r"\textbf{85.0 $\pm$ 7.1}" in latex and r"\input" not in latex
    if shutil.which("pdflatex"):
        (tmp_path / "paper.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs}\textwidth=50cm"
            r"\begin{document}\input{table}\end{document}"
        )
        compile_latex(tmp_path / "paper.tex")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("layout=grid", "layout"),
        ("reference=ours", "Add layout=matrix"),
        ("rows=ours", "Add layout=matrix"),
        ("layout=matrix reference=our", "Did you mean ours"),
        ("layout=matrix reference=ours rows=ours", "the only row"),
        ("layout=matrix columns=core", "Did you mean cora"),
        ("layout=matrix precision=-1", "precision=-1 must be"),
        ("layout=matrix corrected=false", "Add reference=NAME"),
        ("layout=matrix standalone=false", "Add to=table.tex"),
        ("layout=matrix pictures=false to=a.html", "has no plots"),
        ("layout=matrix name=trial", "no selected run has any"),
        ("layuot=matrix", "Did you mean layout"),
    ],
)
def test_invalid_option_exits_2(write_runs, gnn_run, command, message):
    write_runs("ours", [0.8])
    write_runs("trial", [0.8], test={})
    result = gnn_run("report", *command.split())
    assert result.status == 2 and message in result.err, result
