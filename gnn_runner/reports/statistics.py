"""Means, standard deviations, confidence intervals, p-values and ranks of scores."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from gnn_runner.runs.result import RunResult

Interval = tuple[float, float]
# A difference or a standard deviation below this is rounding error.
ZERO_TOLERANCE = 1e-12


@dataclass(frozen=True)
class SummaryStatistics:
    """The mean and the sample standard deviation of `count` values. `std` is None for a single value.

    Attributes:
        overlap_ratio: For values from overlapping splits of one dataset, the size of the test set divided by
            that of the training set. It is 0 for independent values.
    """

    mean: float
    std: float | None
    count: int
    overlap_ratio: float = 0.0

    @classmethod
    def from_values(cls, values: Sequence[float]) -> Self | None:
        """Summarize `values`, or return None if there are none."""
        if not values:
            return None
        return cls(
            statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None, len(values)
        )

    @property
    def standard_error(self) -> float | None:
        """The standard error of the mean, with the correction of Nadeau and Bengio (2003) for overlap."""
        return None if self.std is None else self.std * math.sqrt(1 / self.count + self.overlap_ratio)

    @property
    def interval(self) -> Interval | None:
        """Student's 95% confidence interval for the mean, or None for a single value."""
        if self.standard_error is None:
            return None
        margin = compute_t_quantile(self.count - 1) * self.standard_error
        return self.mean - margin, self.mean + margin

    @property
    def p_value(self) -> float | None:
        """The two-sided p-value for a mean of zero. None for a single value, or for equal non-zero values."""
        from scipy.special import stdtr

        if self.standard_error is None:
            return None
        if self.standard_error < ZERO_TOLERANCE:
            return 1.0 if abs(self.mean) < ZERO_TOLERANCE else None
        return float(2 * stdtr(self.count - 1, -abs(self.mean) / self.standard_error))

    def scale_values(self, factor: float) -> Self:
        """Return the summary of the values multiplied by `factor`, which is positive."""
        return replace(self, mean=self.mean * factor, std=self.std and self.std * factor)


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down adjustment of `p_values`, in their order."""
    adjusted, running_maximum = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running_maximum = max(running_maximum, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(running_maximum, 1.0)
    return adjusted


def compute_ranks(scores: Sequence[float]) -> list[float]:
    """Return the rank of each of `scores`, where the highest has rank 1 and ties share their mean rank."""
    return [sum(other > score for other in scores) + (scores.count(score) + 1) / 2 for score in scores]


def compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the critical value of Student's t for a two-sided 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.975))


def summarize_scores(
    results: Sequence[RunResult], split: str, metric: str | None = None
) -> SummaryStatistics | None:
    """Summarize `metric` (by default the main one) over the results that have scores on `split`."""
    return SummaryStatistics.from_values(
        [scores[metric or result.metric] for result in results if (scores := result.get_scores(split))]
    )


def format_statistics(summary: SummaryStatistics | None, digits: int = 4) -> str:
    """Return "mean ± std" with `digits` decimals, or the empty string for None."""
    if not summary:
        return ""
    return f"{summary.mean:.{digits}f}" + ("" if summary.std is None else f" ± {summary.std:.{digits}f}")


def format_difference(mean: float, interval: Interval | None, digits: int = 4) -> str:
    """Return "+mean [+low, +high]" with `digits` decimals."""
    bounds = f" [{interval[0]:+.{digits}f}, {interval[1]:+.{digits}f}]" if interval else ""
    return f"{mean:+.{digits}f}{bounds}"
