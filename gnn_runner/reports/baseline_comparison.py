"""The report of `compare`: graph networks against baselines, with a significance test for each difference."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from gnn_runner.reports.comparison import ComparisonGroup, RunGroup
from gnn_runner.reports.document import Document, ReportTable
from gnn_runner.reports.notes import format_failures, format_run_notes, format_status, format_table_title
from gnn_runner.reports.pairing import count_labelled_items
from gnn_runner.reports.statistics import (
    Interval,
    compute_t_quantile,
    format_difference,
    format_statistics,
    summarize_scores,
)
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.runs.result import RunResult

MLP, TREES, EGNN, SHUFFLED = "MLP, no graph", "Boosted trees", "EGNN(C)", "EGNN(C), shuffled edge features"
LINK_MLP, COMMON_NEIGHBORS, ADAMIC_ADAR = "MLP, no messages", "Common neighbors", "Adamic-Adar"
RGAT = "RGAT"
NETWORKS = ("GCN", "GAT", RGAT, EGNN)
BINARY_METRICS = ("pr_auc", "roc_auc", "precision_at_k")
LINK_METRICS = ("roc_auc", "pr_auc", "mrr", "hits_at_20")
MIN_TEST_ROWS, MIN_ROWS_PER_CLASS = 20, 5
METHOD_NOTE = (
    "Scores are the mean ± the standard deviation over seeds. The best model is selected on validation. "
    "Differences are paired, and their 95% intervals include the variance of seeds and of test row sampling."
)


@dataclass(frozen=True)
class PairedDifference:
    """The mean difference between the test scores of two run groups.

    Attributes:
        interval: The 95% confidence interval, or None if it cannot be estimated.
        no_interval_reason: Why `interval` is None.
    """

    mean: float
    interval: Interval | None
    no_interval_reason: str = ""

    @classmethod
    def from_groups(cls, group: RunGroup, reference: RunGroup) -> Self | None:
        """Return `group` minus `reference`, or None if no runs share a seed and a split."""
        if not (difference := group.compute_difference(reference)):
            return None
        if difference.standard_error is None:
            return cls(difference.mean, None, "one seed cannot tell")
        if not _has_enough_test_rows(group.results[0]):
            return cls(difference.mean, None, "too few test rows to tell")
        seed_component = difference.standard_error**2, difference.count - 1
        components = [seed_component, *_estimate_row_variance(group, reference)]
        total_variance = sum(variance for variance, _ in components)
        # The Welch-Satterthwaite equation.
        denominator = sum(variance**2 / degrees for variance, degrees in components)
        degrees_of_freedom = total_variance**2 / denominator if total_variance else 1
        margin = compute_t_quantile(degrees_of_freedom) * math.sqrt(total_variance)
        return cls(difference.mean, (difference.mean - margin, difference.mean + margin))

    @property
    def is_significant(self) -> bool:
        """Whether there is an interval and it excludes zero."""
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    def format_significance(self) -> str:
        """Return the value of the public CSV column `gap`."""
        return self.no_interval_reason or ("real" if self.is_significant else "noise")

    def __str__(self) -> str:
        return format_difference(self.mean, self.interval)


def build_baseline_report(run_groups: Mapping[str, RunGroup], notes: Sequence[str] = ()) -> Document:
    """Build the report that compares `run_groups`, which are keyed by the models' display names."""
    comparison = ComparisonGroup(list(run_groups.values()))
    names = {group: name for name, group in run_groups.items()}
    ranked_names = [names[group] for group in comparison.ranking]

    def find_best_name(*candidates: str) -> str | None:
        return next((name for name in ranked_names if name in candidates), None)

    best_name = find_best_name(*run_groups.keys() - {SHUFFLED})
    questions = [
        ("Does the graph help?", find_best_name(*NETWORKS, TREES), MLP),
        ("Does a graph network beat trees?", find_best_name(*NETWORKS), TREES),
        ("Does message passing help?", find_best_name(*NETWORKS), LINK_MLP),
        (
            "Does a graph network beat the heuristics?",
            find_best_name(*NETWORKS),
            find_best_name(COMMON_NEIGHBORS, ADAMIC_ADAR),
        ),
        ("Do the edge features help?", EGNN, SHUFFLED),
    ]
    answers = [
        f"{question} {_format_answer(difference, comparison.metric)}. "
        f'"{name}" minus "{reference}" is {difference}.'
        for question, name, reference in questions
        if name
        and reference
        and reference in run_groups
        and (difference := PairedDifference.from_groups(run_groups[name], run_groups[reference]))
    ]
    records = [record for group in run_groups.values() for record in group.records]
    return Document(
        "gnn-run compare",
        f"{best_name} has the best validation score." if best_name else "No run is finished.",
        [_build_table(comparison, run_groups, best_name)],
        [*answers, *notes, METHOD_NOTE, *format_run_notes(records), *format_failures(records)],
    )


def _build_table(
    comparison: ComparisonGroup, run_groups: Mapping[str, RunGroup], best_name: str | None
) -> ReportTable:
    result = comparison.representative_result
    extra_metrics = [metric for metric in _get_table_metrics(result) if metric != comparison.metric]
    header = [
        *("model", "n", "validation", "test"),
        *(f"test {metric}" for metric in extra_metrics),
        *("test minus the best's", "that gap is", "status"),
        *comparison.version_columns[comparison.run_groups[0]],
    ]
    table = ReportTable(format_table_title(comparison), header, [])
    for name, group in run_groups.items():
        difference = None
        if name == best_name:
            table.highlighted_row = len(table.rows)
        elif best_name:
            difference = PairedDifference.from_groups(group, run_groups[best_name])
        summaries = {"val": group.val, "test": group.test}
        summaries |= {metric: summarize_scores(group.results, "test", metric) for metric in extra_metrics}
        significance = difference.format_significance() if difference else ""
        table.rows.append(
            [
                name,
                str(len(group.results)),
                *map(format_statistics, summaries.values()),
                "best" if name == best_name else str(difference or ""),
                significance,
                format_status(group),
                *comparison.version_columns[group].values(),
            ]
        )
        low, high = (difference and difference.interval) or (None, None)
        table.data.append(
            {
                "model": name,
                "metric": comparison.metric,
                "n": len(group.results),
                **{f"{key}_mean": summary and summary.mean for key, summary in summaries.items()},
                **{f"{key}_std": summary and summary.std for key, summary in summaries.items()},
                "difference": difference and difference.mean,
                "difference_low": low,
                "difference_high": high,
                "gap": significance,
                **comparison.version_columns[group],
            }
        )
    return table.drop_empty_columns()


def _get_table_metrics(result: RunResult | None) -> Sequence[str]:
    """Return the test metrics that the table shows beside the main one."""
    if result is None:
        return ()
    if result.level == "link":
        return LINK_METRICS
    return () if result.threshold is None else BINARY_METRICS


def _format_answer(difference: PairedDifference, metric: str) -> str:
    if not difference.is_significant:
        return difference.no_interval_reason.capitalize() or "Not shown: the gap is noise"
    return "Yes" if get_metric_direction(metric) * difference.mean > 0 else "No, it is worse"


def _has_enough_test_rows(result: RunResult) -> bool:
    labelled_count, base_rate = count_labelled_items(result, "test"), result.test.get("base_rate", 0.5)
    return (
        labelled_count >= MIN_TEST_ROWS
        and labelled_count * min(base_rate, 1 - base_rate) >= MIN_ROWS_PER_CLASS
    )


def _estimate_row_variance(group: RunGroup, reference: RunGroup) -> list[tuple[float, int]]:
    """Return the jackknife variance of the difference over test rows, with its degrees of freedom.

    The list is empty if each seed has its own split, because the variance over seeds then includes it.
    """
    seeds = {result.seed for result in group.results} & {result.seed for result in reference.results}
    sides = [[result for result in side.results if result.seed in seeds] for side in (group, reference)]
    results = [*sides[0], *sides[1]]
    split_digests = {result.digests["split"] for result in results}
    if len(split_digests) > 1 or not all(result.test_jackknife for result in results):
        return []
    means = (
        map(statistics.fmean, zip(*(result.test_jackknife or () for result in side), strict=True))
        for side in sides
    )
    differences = [mean - reference_mean for mean, reference_mean in zip(*means, strict=True)]
    return [((len(differences) - 1) * statistics.pvariance(differences), len(differences) - 1)]
