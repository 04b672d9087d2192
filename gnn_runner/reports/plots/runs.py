"""Plots of one run, from its diagnostic arrays: its test errors and its last hidden layer."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gnn_runner.reports.document import Plot
from gnn_runner.reports.plots.figure import render_plot, truncate_label
from gnn_runner.runs.diagnostics import Diagnostics, read_diagnostics
from gnn_runner.runs.reader import RunRecord

MAX_NAMED_CLASSES, PERPLEXITY = 20, 30


def draw_run(record: RunRecord) -> list[Plot]:
    """Draw a plot for each diagnostic array that the run has stored."""
    if not record.result or record.state != "done" or not record.directory.diagnostics.exists():
        return []
    diagnostics, plots = read_diagnostics(record.directory), []
    if diagnostics.confusion is not None:
        has_threshold = record.result.threshold is not None
        plots.append(_draw_confusion_matrix(diagnostics.confusion, diagnostics, has_threshold))
    if diagnostics.predictions is not None:
        plots.append(_draw_predictions(diagnostics.predictions))
    hidden, labels = diagnostics.hidden, diagnostics.labels
    # t-SNE needs more than three distinct points.
    if hidden is not None and labels is not None and len(np.unique(hidden, axis=0)) > 3:
        plots.append(_draw_hidden_layer(hidden, labels, diagnostics))
    return plots


@render_plot
def _draw_confusion_matrix(
    counts: np.ndarray, diagnostics: Diagnostics, has_threshold: bool
) -> tuple[Figure, str]:
    is_pooled = diagnostics.label_kind != "class"
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure = Figure((5.2, 5))
    axes = figure.subplots()
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set(xlabel="predicted", ylabel="actual")
    if len(counts) <= MAX_NAMED_CLASSES:
        names = ["no", "yes"] if is_pooled else list(map(truncate_label, diagnostics.class_names))
        axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        font_size = min(9, 90 / len(counts))
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if fractions[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=color, fontsize=font_size)
    decision_rule = ", over all labels at probability 0.5" if is_pooled else ""
    if has_threshold:
        decision_rule = ", at the threshold chosen on validation"
    return figure, f"Confusion matrix of the test set{decision_rule}. Shades are fractions of each row."


@render_plot
def _draw_predictions(predictions: np.ndarray) -> tuple[Figure, str]:
    actual, predicted = predictions.T
    figure = Figure((5.2, 5))
    axes = figure.subplots()
    axes.axline((actual[0], actual[0]), slope=1, color="0.7", linewidth=1)
    axes.scatter(actual, predicted, s=10, linewidths=0, rasterized=True)
    axes.set(xlabel="actual", ylabel="predicted")
    return figure, "Predictions on the test set. Those on the line are exact."


@render_plot
def _draw_hidden_layer(
    hidden: np.ndarray, labels: np.ndarray, diagnostics: Diagnostics
) -> tuple[Figure, str]:
    from sklearn.manifold import TSNE

    perplexity = min(PERPLEXITY, (len(hidden) - 1) / 3)
    tsne = TSNE(
        perplexity=perplexity, init="pca" if hidden.shape[1] > 1 else "random", max_iter=500, random_state=0
    )
    points = tsne.fit_transform(hidden.astype(np.float32))
    figure = Figure((6.3, 5))
    axes = figure.subplots()
    axes.set_axis_off()
    caption = f"t-SNE of the last hidden layer, for {len(points):,} rows, colored by true label."
    if diagnostics.edges is not None:
        lines = LineCollection(points[diagnostics.edges.T], colors="0.5", linewidths=0.15, alpha=0.4)
        axes.add_collection(lines).set_rasterized(True)
        caption += " Lines are edges."
    style: dict[str, Any] = {"s": 9, "linewidths": 0, "zorder": 2, "rasterized": True}
    names = list(map(truncate_label, diagnostics.class_names))
    if diagnostics.label_kind == "class" and len(names) <= MAX_NAMED_CLASSES:
        palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
        handles = [axes.scatter([], [], color=palette(index), s=20) for index in range(len(names))]
        axes.scatter(*points.T, color=palette(labels), **style)
        figure.legend(handles, names, loc="outside right center")
    else:
        title = {"class": "class", "count": "positive labels", "value": names[0]}[diagnostics.label_kind]
        figure.colorbar(axes.scatter(points[:, 0], points[:, 1], c=labels, **style), label=title)
    return figure, caption
