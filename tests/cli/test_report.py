import base64
import csv
import json
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from filelock import FileLock
from scipy import stats

from gnn_runner.cli.main import main
from gnn_runner.data.linqs import ARCHIVES
from tests.commands import list_run_directories, read_results
from tests.reports.latex import compile_latex

SPECIAL_CHARACTERS = "=1+1 <script>x</script> | $a_b$ \\input{x} 50% & 名 [a](b) ~^#"


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("sweep")
    overrides = (
        "-m",
        "model=gcn,mlp",
        "trainer.lr=0.001,0.05",
        "runs=3",
        "trainer.max_epochs=15",
        f"out={output_directory}",
    )
    assert main(overrides) == 0
    return output_directory


@pytest.fixture
def outputs(sweep_directory, tmp_path):
    return shutil.copytree(sweep_directory, tmp_path / "outputs")


@pytest.fixture
def read_report_csv(gnn_run, tmp_path):
    def read_rows(*overrides):
        result = gnn_run("report", "to=table.csv", *overrides)
        assert result.status == 0, result
        with (tmp_path / "table.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read_rows


def edit_result(directory, modify):
    result = json.loads((directory / "result.json").read_text())
    modify(result)
    (directory / "result.json").write_text(json.dumps(result))


class ReportPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.plots, self.text = set(), {}, ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            attribute_values = dict(attributes)
            svg = base64.b64decode(
                attribute_values["src"].removeprefix("data:image/svg+xml;base64,"), validate=True
            )
            self.plots[attribute_values["alt"]] = "|".join(ElementTree.fromstring(svg).itertext())

    def handle_data(self, data):
        self.text += data


def test_statistics_match_numpy_and_scipy(outputs, read_report_csv, tmp_path):
    rows = read_report_csv()
    scores = [
        np.array([result["test"]["accuracy"] for result in read_results(tmp_path / row["folder"])])
        for row in rows
    ]
    (best_index,) = [index for index, row in enumerate(rows) if row["best"] == "true"]
    assert [(row["model"], row["trainer.lr"], row["n"]) for row in rows] == [
        (model, learning_rate, "3") for model in ("gcn", "mlp") for learning_rate in ("0.001", "0.05")
    ]
    assert [key for key in rows[0] if "." in key] == ["trainer.lr"]
    for row, group_scores in zip(rows, scores, strict=True):
        assert [float(row["test_mean"]), float(row["test_std"])] == pytest.approx(
            [group_scores.mean(), group_scores.std(ddof=1)]
        )
        if row is not rows[best_index]:
            interval = stats.ttest_rel(group_scores, scores[best_index]).confidence_interval()
            assert [float(row["difference_low"]), float(row["difference_high"])] == pytest.approx(interval)


def test_best_row_is_selected_on_validation_among_groups_without_failures(outputs, read_report_csv, tmp_path):
    initial_rows = read_report_csv()
    worst_row = min(initial_rows, key=lambda row: float(row["val_mean"]))
    directories = list_run_directories(tmp_path / worst_row["folder"])
    for directory in directories:
        edit_result(directory, lambda result: result["test"].update(accuracy=1.0))
    assert [row["best"] for row in read_report_csv()] == [row["best"] for row in initial_rows]
    for directory in directories:
        edit_result(directory, lambda result: result["val"].update(accuracy=1.0))
    assert [row["folder"] for row in read_report_csv() if row["best"] == "true"] == [worst_row["folder"]]
    edit_result(directories[0], lambda result: result.update(status="failed", error="It broke."))
    assert [row["best"] for row in read_report_csv()] == [row["best"] for row in initial_rows]


def test_states_are_counted(outputs, gnn_run):
    running, interrupted, failed, *_ = list_run_directories(outputs)
    for directory in (running, interrupted):
        (directory / "result.json").unlink()
    edit_result(failed, lambda result: result.update(status="failed", error="It broke."))
    with FileLock(running / ".lock"):
        stdout = gnn_run("report").out
    assert "12 runs: 9 done, 1 running, 1 failed, 1 interrupted." in stdout and "It broke." in stdout


@pytest.mark.parametrize("kind", ["code", "data"])
def test_differing_fingerprint_gets_separate_row(outputs, read_report_csv, kind):
    edit_result(
        list_run_directories(outputs)[0], lambda result: result["fingerprints"].update({kind: "f" * 64})
    )
    rows = read_report_csv()
    assert sorted(row["n"] for row in rows) == ["1", "2", "3", "3", "3"]
    assert [row["n"] for row in rows if row[kind] == "ffffffff"] == ["1"]


def test_differing_labels_and_trainer_options_are_noted(outputs, gnn_run, tmp_path):
    gnn_run("model=sage", "trainer.max_epochs=2")
    assert "differ in trainer.max_epochs (gcn 15, mlp 15, sage 2)" in gnn_run("report").out
    edit_result(list_run_directories(outputs)[-1], lambda result: result["digests"].update(split="f" * 64))
    assert "demo (synthetic), labels=ffffffff: accuracy" in gnn_run("report").out


def test_copies_count_once_with_and_without_filters(outputs, read_report_csv):
    shutil.copytree(outputs / "demo", outputs / "backup/demo")
    assert [row["n"] for row in read_report_csv()] == ["3"] * 4
    assert [
        (row["model"], row["n"]) for row in read_report_csv("model=mlp", "trainer.lr=5e-2", "seed=0,2")
    ] == [("mlp", "2")]


def test_runs_are_grouped_and_paired_by_split(gnn_run, real_data, read_report_csv):
    real_data(f"linqs/{ARCHIVES['cora'].name}")
    overrides = "dataset=cora_directed", "trainer.max_epochs=2", "runs=3"
    gnn_run("-m", "model=mlp", "dataset.split=sparse,dense", "dataset.split_seed=seed,0", *overrides)
    gnn_run("model=gcn", "seed=1", *overrides)
    assert gnn_run("report").out.count("cora_directed, ") == 4
    assert [row["pairs"] for row in read_report_csv() if row["pairs"]] == ["2"]


def test_html_page_embeds_its_plots(outputs, gnn_run, tmp_path):
    gnn_run("report", "to=all.html")
    page = ReportPage(tmp_path / "all.html")
    assert [caption.split(":")[0] for caption in page.plots] == [
        "Learning curves",
        "Score against trainer.lr",
    ]
    assert "gcn lr=0.05" in next(iter(page.plots.values())) and "demo (synthetic)" in page.text
    assert not page.tags & {"script", "link", "a"}
    gnn_run("report", "to=all.html", "pictures=false")
    assert not ReportPage(tmp_path / "all.html").plots


def test_single_run_page_plots_confusion_matrix_and_hidden_layer(outputs, gnn_run, tmp_path):
    directory = shutil.move(list_run_directories(outputs)[0], tmp_path / "moved")
    with np.load(directory / "portrait.npz") as diagnostics:
        confusion = diagnostics["confusion"]
    assert confusion.trace() / 600 == read_results(directory)[0]["test"]["accuracy"]
    gnn_run("report", "run=moved", "to=one.html")
    _, (confusion_caption, confusion_text), (tsne_caption, legend) = ReportPage(
        tmp_path / "one.html"
    ).plots.items()
    assert confusion_caption.startswith("Confusion") and f"|{confusion[1, 1]}|" in confusion_text
    assert tsne_caption.startswith("t-SNE") and "farming" in legend


def test_regression_page_plots_predictions(gnn_run, real_data, tmp_path):
    real_data("moleculenet/SAMPL.csv")
    gnn_run("dataset=freesolv", "trainer.max_epochs=2", "to=one.html")
    page = ReportPage(tmp_path / "one.html")
    assert [caption[:5] for caption in page.plots] == [
        "Learn",
        "Predi",
        "t-SNE",
    ] and "lower is" in page.text


@pytest.fixture
def special_character_report(gnn_run, tmp_path):
    names = ",".join("'" + name + "'" for name in (SPECIAL_CHARACTERS, "[*plain"))
    files = [f"to=report.{suffix}" for suffix in ("csv", "md", "html", "tex")]
    assert gnn_run("-m", "model=mlp", f"+model.name={names}", "trainer.max_epochs=2", *files).status == 0
    return tmp_path / "report"


def test_special_characters_are_escaped(special_character_report):
    with special_character_report.with_suffix(".csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["model"] == "'" + SPECIAL_CHARACTERS
    page = ReportPage(special_character_report.with_suffix(".html"))
    assert (
        SPECIAL_CHARACTERS in page.text
        and "script" not in page.tags
        and SPECIAL_CHARACTERS in next(iter(page.plots.values()))
    )
    markdown = special_character_report.with_suffix(".md").read_text(encoding="utf-8")
    assert (
        len({len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines() if line[:1] == "|"}) == 1
    )
    assert (
        "<script>" not in markdown
        and "](b)" not in markdown
        and SPECIAL_CHARACTERS in re.sub(r"\\(.)", r"\1", markdown)
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
def test_latex_compiles(special_character_report):
    compile_latex(special_character_report.with_suffix(".tex"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("out=nowhere", "nowhere is not a directory"),
        ("model=mpl", "Did you mean mlp"),
        ("trainer.lrr=1", "Did you mean trainer.lr"),
        ("ot=x.html", "No run has an option ot"),
        ("pictures=false", "to=report.html"),
        ("out=outputs run=outputs", "Give one"),
    ],
)
def test_invalid_option_exits_2(outputs, gnn_run, command, message):
    result = gnn_run("report", *command.split())
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize(
    ("name", "content"),
    [("result.json", "{"), ("result.json", '{"format": 1}'), ("config.yaml", "["), ("history.csv", "a\n1,2")],
)
def test_corrupt_file_is_named_in_error(outputs, gnn_run, name, content):
    (list_run_directories(outputs)[0] / name).write_text(content)
    result = gnn_run("report", "to=page.html")
    assert result.status == 2 and name in result.err and "seed-0" in result.err
    assert name == "history.csv" or "11 runs: 11 done" in result.out
