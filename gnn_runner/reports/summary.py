"""The summary report: a table for each set of comparable configurations, or one line for a single one."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from gnn_runner.formatting import format_count, format_value
from gnn_runner.reports.comparison import ComparisonGroup, RunGroup, group_runs
from gnn_runner.reports.document import Document, ReportTable
from gnn_runner.reports.notes import (
    format_failures,
    format_run_notes,
    format_state_counts,
    format_status,
    format_table_title,
)
from gnn_runner.reports.statistics import (
    SummaryStatistics,
    format_difference,
    format_statistics,
    summarize_scores,
)
from gnn_runner.reports.versions import find_differing_libraries, format_versions
from gnn_runner.runs.reader import RunRecord
from gnn_runner.runs.result import RunResult

THRESHOLD_METRICS = ("precision", "recall", "f1")
SCORES_NOTE = "Scores are the mean ± the sample standard deviation over n seeds."
DIFFERENCES_NOTE = (
    "The best row is selected on validation alone. "
    "Differences from it are paired by split, or on a single split by seed, and have a 95% confidence "
    "interval, which over several splits is corrected for the data that they share."
)
METRICS_NOTE = (
    "Runs with different main metrics are in separate tables. gnn-run report metric=NAME combines them."
)
FINGERPRINTS_NOTE = "The columns code and data are fingerprints: those runs came from different versions."


def build_summary_report(records: Sequence[RunRecord], include_plots: bool = False) -> Document:
    """Build the report on `records`. With `include_plots`, also draw the plots that HTML output shows."""
    comparisons = group_runs(records)
    tables = [_build_table(comparison) for comparison in comparisons]
    if include_plots:
        from gnn_runner.reports.plots.groups import draw_comparison
        from gnn_runner.reports.plots.runs import draw_run

        for table, comparison in zip(tables, comparisons, strict=True):
            table.plots = draw_comparison(comparison) + (draw_run(records[0]) if len(records) == 1 else [])
    has_differences = any(len(comparison.ranking) > 1 for comparison in comparisons)
    notes = [f"{SCORES_NOTE} {DIFFERENCES_NOTE}" if has_differences else SCORES_NOTE]
    label_columns = (columns for comparison in comparisons for columns in comparison.label_columns.values())
    if any(columns.keys() & {"code", "data"} for columns in label_columns):
        notes.append(FINGERPRINTS_NOTE)
    if _has_mixed_metrics(comparisons):
        notes.append(METRICS_NOTE)
    notes += filter(None, map(_format_model_dependent_options, comparisons))
    notes += format_run_notes(records) + format_failures(records)
    return Document("gnn-run report", format_state_counts(records), tables, notes)


def format_summary(results: Sequence[RunResult]) -> str:
    """Summarize runs that differ only in their seed, with the main metric on the first line.

    Failed runs are counted but not scored.
    """
    done_results = [result for result in results if result.status == "done"]
    run_count_text = format_count(len(results), "run")
    test, val = summarize_scores(done_results, "test"), summarize_scores(done_results, "val")
    if not val:
        return f"no result, {run_count_text} failed"
    all_done = len(done_results) == len(results)
    notes = [run_count_text if all_done else f"{len(done_results)} of {run_count_text}, the rest failed"]
    if max_epochs_count := sum(result.reached_max_epochs for result in done_results):
        notes.append(f"{max_epochs_count} stopped by max_epochs")
    if libraries := find_differing_libraries(done_results):
        notes.append(f"versions differ: {format_versions(done_results, libraries)}")
    metric = done_results[0].metric
    prefix = f"test {metric} {format_statistics(test)}, validation" if test else f"validation {metric}"
    line = f"{prefix} {format_statistics(val)} ({'; '.join(notes)})"
    return "\n  ".join([line, *_format_other_metrics(done_results)]) if test else line


def _format_other_metrics(results: Sequence[RunResult]) -> list[str]:
    """Format the mean test scores that all of `results` have, other than the main metric and the loss."""
    means = {
        name: statistics.fmean(result.test[name] for result in results)
        for name in results[0].test
        if name not in (results[0].metric, "loss") and all(name in result.test for result in results)
    }
    top = f"in the top {means.pop('k', 0):,.0f}"
    labels = {"base_rate": "base rate", "precision_at_k": f"precision {top}", "recall_at_k": f"recall {top}"}
    # The two are equal unless dataset.top_k is set.
    if means.get("recall_at_k") == means.get("precision_at_k"):
        means.pop("recall_at_k", None)

    def format_means(names: Iterable[str]) -> str:
        return ", ".join(f"{labels.get(name, name)} {means[name]:.4f}" for name in names)

    names = [name for name in means if name not in THRESHOLD_METRICS]
    lines = [f"test {format_means(names)}"] if names else []
    if thresholds := [result.threshold for result in results if result.threshold is not None]:
        lines.append(
            f"at the threshold that validation chose, {statistics.fmean(thresholds):.3g}: "
            + format_means(name for name in THRESHOLD_METRICS if name in means)
        )
    return lines


def _has_mixed_metrics(comparisons: Sequence[ComparisonGroup]) -> bool:
    """Return whether two of `comparisons` have the same labels and different main metrics."""
    results = (group.results[0] for item in comparisons for group in item.run_groups if group.results)
    pairs = {(result.digests["labels"], result.metric) for result in results}
    return len(pairs) > len({digest for digest, _ in pairs})


def _format_model_dependent_options(comparison: ComparisonGroup) -> str | None:
    options_by_model = {group.display_names.model: group.options for group in comparison.run_groups}
    parts = []
    for key in comparison.model_dependent_keys:
        values = (
            f"{model} {format_value(options[key])}"
            for model, options in options_by_model.items()
            if key in options
        )
        parts.append(f"{key} ({', '.join(values)})")
    dataset_name = comparison.run_groups[0].display_names.dataset
    return f"On {dataset_name} the models also differ in {', '.join(parts)}." if parts else None


def _build_table(comparison: ComparisonGroup) -> ReportTable:
    groups = comparison.run_groups
    best_group = comparison.ranking[0] if len(comparison.ranking) > 1 else None
    is_final = all(group.state_counts.keys() <= {"done", "failed", "pruned"} for group in groups)
    # The trials of a search have no test scores.
    split, split_name = ("test", "test") if best_group and best_group.test else ("val", "validation")
    header = [
        *comparison.label_columns[groups[0]],
        *("n", "validation", "test", f"{split_name} minus the best's", "status"),
        *comparison.version_columns[groups[0]],
    ]
    table = ReportTable(format_table_title(comparison), header, [])
    for group in groups:
        difference, difference_text = None, ""
        if group is best_group:
            table.highlighted_row, difference_text = len(table.rows), "best" if is_final else "best so far"
        elif best_group and (difference := group.compute_difference(best_group, split)):
            difference_text = format_difference(difference.mean, difference.interval)
            if difference.count < len(group.results):
                difference_text += f" ({format_count(difference.count, 'pair')})"
        table.rows.append(
            [
                *comparison.label_columns[group].values(),
                str(len(group.results)),
                format_statistics(group.val),
                format_statistics(group.test),
                difference_text,
                format_status(group),
                *comparison.version_columns[group].values(),
            ]
        )
        table.data.append(_build_csv_row(comparison, group, group is best_group, difference, split))
    return table.drop_empty_columns()


def _build_csv_row(
    comparison: ComparisonGroup,
    group: RunGroup,
    is_best: bool,
    difference: SummaryStatistics | None,
    split: str,
) -> dict[str, Any]:
    """Return the CSV row of `group`. The column names are public."""
    options, result = group.options, comparison.representative_result
    low, high = (difference and difference.interval) or (None, None)
    return {
        "dataset": group.display_names.dataset,
        "synthetic": result and result.synthetic,
        "split": options.get("dataset.split"),
        "split_seed": options.get("dataset.split_seed"),
        **comparison.qualifiers,
        **comparison.label_columns[group],
        **{key: options.get(key) for key in [*comparison.swept_keys, *comparison.model_dependent_keys]},
        "metric": comparison.metric,
        "n": len(group.results),
        "val_mean": group.val and group.val.mean,
        "val_std": group.val and group.val.std,
        "test_mean": group.test and group.test.mean,
        "test_std": group.test and group.test.std,
        "best": is_best,
        "difference": difference and difference.mean,
        "difference_of": difference and split,
        "difference_low": low,
        "difference_high": high,
        "pairs": difference and difference.count,
        **{state: group.state_counts[state] for state in ("running", "failed", "interrupted", "pruned")},
        "stopped_by_max_epochs": group.max_epochs_count,
        "folder": str(group.records[0].directory.path.parent),
        **comparison.version_columns[group],
    }
