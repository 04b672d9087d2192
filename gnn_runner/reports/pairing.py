"""Pairs the runs of two configurations by split, and summarizes the differences of their scores."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gnn_runner.reports.statistics import SummaryStatistics
from gnn_runner.runs.result import RunResult


def compute_paired_difference(
    results: Sequence[RunResult], reference_results: Sequence[RunResult], split: str
) -> SummaryStatistics | None:
    """Summarize the scores of `results` minus those of `reference_results` on `split`, "val" or "test".

    If the runs use several splits of the data, each split that both sides have is one pair, of the means over
    its seeds. Those pairs share data, so the summary has an `overlap_ratio`. If all runs use one split,
    seeds are paired. Return None if the sides have no split in common.
    """
    sides = [[run for run in side if run.get_scores(split)] for side in (results, reference_results)]
    if len({get_split_digest(result) for side in sides for result in side}) == 1:
        return SummaryStatistics.from_values(_subtract_by_seed(sides, split))
    means, reference_means = (average_by_split(side, split) for side in sides)
    differences = [mean - reference_means[key] for key, mean in means.items() if key in reference_means]
    if not (summary := SummaryStatistics.from_values(differences)):
        return None
    paired_results = [result for result in sides[0] if get_split_digest(result) in reference_means]
    return replace(summary, overlap_ratio=_compute_overlap_ratio(paired_results, split))


def get_split_digest(result: RunResult) -> str:
    """Return a digest that is equal for runs with the same training, validation and test sets."""
    return result.digests["split"]


def average_by_split(results: Sequence[RunResult], split: str) -> dict[str, float]:
    """Return the mean main score on `split`, "val" or "test", by split digest."""
    scores = defaultdict(list)
    for result in results:
        scores[get_split_digest(result)].append(result.get_scores(split)[result.metric])
    return {digest: statistics.fmean(values) for digest, values in scores.items()}


def count_labelled_items(result: RunResult, split: str) -> int:
    """Return the number of labelled items in `split`, which is "train", "val" or "test"."""
    sizes = result.splits[split]
    item_counts = (count for key, count in sizes.items() if key not in ("graphs", "unlabelled"))
    return (sizes["graphs"] if result.level == "graph" else next(item_counts)) - sizes["unlabelled"]


def _subtract_by_seed(sides: Sequence[Sequence[RunResult]], split: str) -> list[float]:
    """Pair equal seeds, and then the remaining ones in ascending order, which are independent samples."""
    common_seeds = set.intersection(*({result.seed for result in side} for side in sides))
    ordered = (sorted(side, key=lambda run: (run.seed not in common_seeds, run.seed)) for side in sides)
    return [
        result.get_scores(split)[result.metric] - reference.get_scores(split)[reference.metric]
        for result, reference in zip(*ordered, strict=False)
    ]


def _compute_overlap_ratio(results: Sequence[RunResult], split: str) -> float:
    """Divide the size of `split` by that of the data used for fitting, which is 1 / (k - 1) for k folds."""
    # Early stopping fits on the validation set, so for test scores it counts as training data.
    fitted_splits = ("train", "val") if split == "test" else ("train",)
    fitted_count = sum(count_labelled_items(result, name) for result in results for name in fitted_splits)
    return sum(count_labelled_items(result, split) for result in results) / fitted_count
