"""Plots of a comparison: learning curves, and the score against each swept option."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from gnn_runner.formatting import format_value
from gnn_runner.reports.comparison import ComparisonGroup, RunGroup
from gnn_runner.reports.document import Plot
from gnn_runner.reports.plots.figure import render_plot, truncate_label
from gnn_runner.runs.reader import HISTORY_COLUMNS, read_history, read_history_metric

MAX_CURVES, MAX_POINTS_PER_CURVE, MAX_TICKS = 8, 300, 4
# Values whose maximum is at least this multiple of their minimum get a logarithmic axis.
LOG_SCALE_RATIO = 20


def draw_comparison(comparison: ComparisonGroup) -> list[Plot]:
    """Draw the learning curves, and a plot for each swept option that varies among the scored groups."""
    groups_with_epochs = [group for group in comparison.ranking if group.results[0].epochs]
    plots = [_draw_learning_curves(comparison, groups_with_epochs)] if groups_with_epochs else []
    for key in comparison.swept_keys:
        if len({format_value(group.options.get(key)) for group in comparison.ranking} - {""}) > 1:
            plots.append(_draw_scores_against_option(comparison, key))
    return plots


@render_plot
def _draw_learning_curves(
    comparison: ComparisonGroup, ranked_groups: Sequence[RunGroup]
) -> tuple[Figure, str]:
    groups = ranked_groups[:MAX_CURVES]
    figure = Figure((11.5, 3 + 0.2 * ((len(groups) + 1) // 2)))
    panels = dict(zip(HISTORY_COLUMNS, figure.subplots(1, 3), strict=True))
    for group in groups:
        histories = [read_history(record.directory) for record in group.records if record.state == "done"]
        for column, axes in panels.items():
            _draw_mean_curve(axes, [history[column] for history in histories])
    # With `report metric=NAME`, the curves remain those of the metrics that the runs trained with.
    done_records = (next(record for record in group.records if record.state == "done") for group in groups)
    metrics = dict.fromkeys(read_history_metric(record.directory) for record in done_records)
    titles = "training loss", "validation loss", f"validation {' or '.join(metrics)}"
    for axes, title in zip(panels.values(), titles, strict=True):
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    labels = [truncate_label(_format_legend_label(comparison, group), 100) for group in groups]
    figure.legend(panels["metric"].lines, labels, loc="outside lower center", ncols=2)
    scope = f" of the {len(groups)} best configurations by validation" * (len(ranked_groups) > len(groups))
    return figure, (
        f"Learning curves{scope}: the mean, in a band of one standard deviation over the seeds still "
        "training. A curve ends when half of its seeds have stopped."
    )


def _draw_mean_curve(axes: Axes, curves: Sequence[np.ndarray]) -> None:
    """Draw the mean ± the standard deviation of `curves`, up to their median length."""
    length = sorted(map(len, curves))[len(curves) // 2]
    epoch_indices = np.unique(np.linspace(0, length - 1, MAX_POINTS_PER_CURVE).astype(int))
    padded = [np.pad(curve, (0, max(0, length - len(curve))), constant_values=np.nan) for curve in curves]
    values = np.array([curve[epoch_indices] for curve in padded])
    mean, seed_counts = np.nanmean(values, 0), np.isfinite(values).sum(0)
    std = np.sqrt(np.nansum((values - mean) ** 2, 0) / np.maximum(seed_counts - 1, 1))
    (line,) = axes.plot(epoch_indices + 1, mean, linewidth=1.2, marker="o" if length == 1 else "")
    axes.fill_between(epoch_indices + 1, mean - std, mean + std, color=line.get_color(), alpha=0.18, lw=0)


def _format_legend_label(comparison: ComparisonGroup, group: RunGroup) -> str:
    (_, model), *columns = comparison.label_columns[group].items()
    return " ".join([model, *(f"{key.rpartition('.')[2]}={value}" for key, value in columns if value)])


@render_plot
def _draw_scores_against_option(comparison: ComparisonGroup, key: str) -> tuple[Figure, str]:
    groups = [group for group in comparison.run_groups if group.val and key in group.options]
    splits = [split for split in ("val", "test") if any(getattr(group, split) for group in groups)]
    figure = Figure((0.9 + 2.4 * len(splits), 3.1))
    panels = figure.subplots(1, len(splits), sharex=True, sharey=True, squeeze=False)[0]
    positions = _configure_x_axis(panels[0], [group.options[key] for group in groups])
    models = list(dict.fromkeys(group.display_names.model for group in groups))
    series: dict[tuple[str, ...], list[RunGroup]] = defaultdict(list)
    for group in groups:
        columns = comparison.label_columns[group]
        series[tuple(value for name, value in columns.items() if name not in (key, "name", "tags"))].append(
            group
        )
    handles = {}
    style: dict[str, Any] = {"marker": "o", "markersize": 3.5, "linewidth": 1, "capsize": 2}
    for axes, split in zip(panels, splits, strict=True):
        axes.set(title="validation" if split == "val" else split, xlabel=truncate_label(key, 40))
        for (model, *_), series_groups in series.items():
            points = sorted(
                (positions[format_value(group.options[key])], summary.mean, summary.std or 0)
                for group in series_groups
                if (summary := getattr(group, split))
            )
            if points:
                color = f"C{models.index(model)}"
                handles[model] = axes.errorbar(*zip(*points, strict=True), color=color, **style)
    panels[0].set_ylabel(groups[0].results[0].metric)
    figure.legend(handles.values(), list(map(truncate_label, handles)), loc="outside lower center", ncols=4)
    return (
        figure,
        f"Score against {key}: mean ± standard deviation. A line joins otherwise equal configurations.",
    )


def _configure_x_axis(axes: Axes, values: Sequence[Any]) -> dict[str, float]:
    """Set the scale and ticks of the x axis. Return each value's position, keyed by the formatted value."""
    values_by_text = {format_value(value): value for value in values}
    if not all(type(value) in (int, float) for value in values):
        axes.set_xticks(range(len(values_by_text)), [truncate_label(text, 14) for text in values_by_text])
        axes.set_xlim(-0.5, len(values_by_text) - 0.5)
        return {text: position for position, text in enumerate(values_by_text)}
    if min(values) > 0 and max(values) >= LOG_SCALE_RATIO * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    if len(values_by_text) <= MAX_TICKS:
        axes.set_xticks(list(values_by_text.values()))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return values_by_text
