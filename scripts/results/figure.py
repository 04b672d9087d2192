"""Draws the README's figure from the tables of docs/results.md, so that it shows the same figures."""

import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from results.tables import find_table

DATASETS = ("Cora", "Citeseer", "Pubmed")
# The label, and the table and row whose cells have a measured and a published score.
ACCURACY_ROWS = (
    ("GCN", "gat_transductive", "GCN"),
    ("GAT", "gat_transductive", "GAT"),
    ("Tuned GAT, against GCNII", "tuned_citation", "GAT, tuned"),
    ("GCNII", "modern", "GCNII"),
    ("GRAND", "modern", "GRAND"),
)
# The label of each case of the epoch benchmark that is shown. They include the lowest and highest speedup.
SPEED_CASES = {
    "Cora": "GAT, Cora",
    "Citeseer": "GAT, Citeseer",
    "Pubmed": "GAT, Pubmed",
    "`gat_ppi`": "GAT, PPI",
    "`gatv2_tolokers`": "GATv2, Tolokers",
    "`rgat_yelpchi`": "RGAT, YelpChi",
    "`gcnii_cora`": "GCNII, Cora",
    "`egnn_c_lipophilicity`": "EGNN(C), Lipophilicity",
    "`gin_nci1`": "GIN, NCI1",
    "`gine_lipophilicity`": "GINE, Lipophilicity",
}
MEASURED_COLOR, BASELINE_COLOR = "#0072b2", "#777777"


def draw_figure(page: Path, path: Path) -> None:
    """Write the figure for the results in `page` to `path`."""
    text = page.read_text()
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=(3, 2))
    accuracy_figure, speed_figure = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    accuracy_figure.suptitle("Test accuracy in % on the public split")
    accuracy_axes = accuracy_figure.subplots(1, len(DATASETS), sharey=True)
    for index, axes in enumerate(accuracy_axes):
        _draw_accuracy(axes, text, index)
    accuracy_figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    speed_figure.suptitle("Epoch speed on two cores")
    _draw_speed(speed_figure.subplots(), text)
    figure.savefig(path, dpi=130)


def parse_rows(markdown: str) -> dict[str, list[str]]:
    """Return the other cells of each table row in `markdown`, by its first cell."""
    rows = (line.strip("| ").split(" | ") for line in markdown.splitlines() if line.startswith("| "))
    return {label: cells for label, *cells in rows}


def _draw_accuracy(axes: Axes, text: str, dataset_index: int) -> None:
    labels, scores = [], []
    for label, table_name, row_label in ACCURACY_ROWS:
        cells = parse_rows(find_table(text, table_name)["body"])[row_label]
        matches = re.findall(r"([\d.]+) ± ([\d.]+) \(([\d.]+)\)", " ".join(cells))
        labels.append(label.replace(", ", ",\n"))
        scores.append([float(value) for value in matches[dataset_index]])
    means, deviations, published = zip(*scores, strict=True)
    axes.errorbar(means, labels, xerr=deviations, fmt="o", color=MEASURED_COLOR, label="gnn-run, ± 1 std")
    axes.plot(published, labels, "D", color=BASELINE_COLOR, fillstyle="none", markersize=8, label="Published")
    axes.set(title=DATASETS[dataset_index], ylim=(len(labels) - 0.5, -0.5))
    axes.margins(x=0.15)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_speed(axes: Axes, text: str) -> None:
    rows = parse_rows(text.partition("### Epoch time")[2].partition("These are the approximate profiles")[0])
    # Of several baselines, the fastest counts.
    speedups = {
        label: min(map(float, re.findall(r"(\d+\.\d)×", " ".join(rows[case]))))
        for case, label in SPEED_CASES.items()
    }
    labels = sorted(speedups, key=speedups.__getitem__)
    bars = axes.barh(labels, [speedups[label] for label in labels], color=MEASURED_COLOR)
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color=BASELINE_COLOR, linewidth=1)
    axes.set_xlabel("Speedup over the fastest PyG baseline")
    axes.margins(x=0.15)
    axes.spines[["top", "right"]].set_visible(False)
