"""The metrics' formulas. Results do not depend on the order of tied scores. An undefined value is NaN.

`scores` is `[row_count]`, higher for a more likely positive. `labels` is `[row_count]` of 0 and 1.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Metric(NamedTuple):
    """Defines a metric in two stages, so that only small tensors leave the device.

    Attributes:
        compute: Computes the value from CPU copies of the tensors that `prepare` returns.
        prepare: Maps the outputs and the labels to the arguments of `compute`, without host-device
            synchronization. The default passes them unchanged.
    """

    compute: Callable[..., float]
    prepare: Callable[[Tensor, Tensor], Sequence[Tensor]] = lambda outputs, y: (outputs, y)


def compute_accuracy(predicted: Tensor, actual: Tensor) -> float:
    """Compute the fraction of equal class indices. Both arguments are `[row_count]`."""
    is_correct = predicted.numpy() == actual.numpy()
    return int(np.count_nonzero(is_correct)) / len(is_correct)


def compute_macro_f1(predicted: Tensor, actual: Tensor) -> float:
    """Compute the mean F1 of the classes that occur in either `[row_count]` tensor of class indices."""
    totals = torch.cat([predicted, actual]).bincount()
    hit_counts = actual[predicted == actual].bincount(minlength=len(totals))
    return float((2 * hit_counts.double() / totals).nanmean())


def compute_column_mean(compute: Callable[[Tensor, Tensor], float], scores: Tensor, labels: Tensor) -> float:
    """Average a ranking metric over the columns that have both a positive and a negative label.

    `scores` and `labels` are `[row_count, column_count]`. NaN labels are ignored.
    """
    values = []
    for column_scores, column_labels in zip(scores.T, labels.T, strict=True):
        label_mask = ~column_labels.isnan()
        present_labels = column_labels[label_mask]
        if present_labels.any() and not present_labels.all():
            values.append(compute(column_scores[label_mask], present_labels))
    return statistics.fmean(values) if values else math.nan


def compute_roc_auc(scores: Tensor, labels: Tensor) -> float:
    """Compute the fraction of correctly ordered positive-negative pairs. A tie counts as half a pair."""
    positives, negatives = _sort_by_label(scores, labels)
    rank_sum = sum(int(negatives.searchsorted(positives, side).sum()) for side in ("left", "right"))
    pair_count = len(positives) * len(negatives)
    return rank_sum / 2 / pair_count if pair_count else math.nan


def compute_mean_reciprocal_rank(scores: Tensor, labels: Tensor) -> float:
    """Rank each positive among all negatives, as OGB does. A tied negative counts as half a higher one."""
    positives, negatives = _sort_by_label(scores, labels)
    if not (len(positives) and len(negatives)):
        return math.nan
    lower_counts = (
        negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    ) / 2
    return float((1 / (1 + len(negatives) - lower_counts)).mean())


def compute_hits_at_k(scores: Tensor, labels: Tensor, k: int) -> float:
    """Compute the fraction of positives strictly above the k-th highest negative, as OGB does.

    With fewer than `k` negatives it is 1.
    """
    positives, negatives = _sort_by_label(scores, labels)
    if not len(positives):
        return math.nan
    return float((positives > negatives[-k]).mean()) if len(negatives) >= k else 1.0


def _sort_by_label(scores: Tensor, labels: Tensor) -> list[NDArray[np.float64]]:
    """Return the ascending scores of the positives, and those of the negatives."""
    # NumPy's vectorized sort is several times as fast as torch's.
    score_array, label_array = scores.double().numpy(force=True), labels.numpy(force=True)
    return [np.sort(score_array.compress(label_array == value)) for value in (1, 0)]


def compute_average_precision(scores: Tensor, labels: Tensor) -> float:
    """Compute the area under the precision-recall curve without interpolation, or NaN without positives."""
    _, predicted_counts, hit_counts = _count_by_threshold(scores, labels)
    new_hit_counts = hit_counts.diff(prepend=hit_counts.new_zeros(1))
    return float((new_hit_counts * hit_counts / predicted_counts).sum() / hit_counts[-1])


def get_k(labels: Tensor, top_k: int | None) -> int:
    """Return the k of the metrics at k: `top_k`, or the number of positives if that is None."""
    return min(top_k or int(labels.sum()), len(labels))


def compute_precision_at_k(scores: Tensor, labels: Tensor, top_k: int | None) -> float:
    """Compute the expected precision of the `get_k` highest scores when ties are broken at random."""
    if not (k := get_k(labels, top_k)):
        return math.nan
    _, predicted_counts, hit_counts = (
        torch.cat([values.new_zeros(1), values]) for values in _count_by_threshold(scores, labels)
    )
    index = int(torch.searchsorted(predicted_counts, k))
    count_above, hits_above = predicted_counts[index - 1], hit_counts[index - 1]
    tied_precision = (hit_counts[index] - hits_above) / (predicted_counts[index] - count_above)
    return float(hits_above + tied_precision * (k - count_above)) / k


def compute_recall_at_k(scores: Tensor, labels: Tensor, top_k: int | None) -> float:
    """Compute the expected fraction of the positives that are among the `get_k` highest scores.

    Without `top_k` this is GADBench's Rec@K, and equals `compute_precision_at_k`.
    """
    if not (positive_count := int(labels.sum())):
        return math.nan
    return compute_precision_at_k(scores, labels, top_k) * (get_k(labels, top_k) / positive_count)


def find_best_threshold(scores: Tensor, labels: Tensor) -> float:
    """Return the threshold that maximizes the F1 of `scores >= threshold`, midway between two scores."""
    thresholds, predicted_counts, hit_counts = _count_by_threshold(scores, labels)
    index = int((hit_counts / (predicted_counts + hit_counts[-1])).argmax())
    return float(thresholds[index] + (thresholds[index + 1] if index + 1 < len(thresholds) else 0)) / 2


def compute_precision(scores: Tensor, labels: Tensor, threshold: float | None) -> float:
    """Compute the precision of `scores >= threshold`. None selects `find_best_threshold`."""
    hit_count, predicted_count, _ = _count_at_threshold(scores, labels, threshold)
    return hit_count / max(1, predicted_count)


def compute_recall(scores: Tensor, labels: Tensor, threshold: float | None) -> float:
    """Compute the recall of `scores >= threshold`. None selects `find_best_threshold`."""
    hit_count, _, positive_count = _count_at_threshold(scores, labels, threshold)
    return hit_count / positive_count if positive_count else math.nan


def compute_f1(scores: Tensor, labels: Tensor, threshold: float | None) -> float:
    """Compute the F1 of `scores >= threshold`. None selects `find_best_threshold`."""
    hit_count, predicted_count, positive_count = _count_at_threshold(scores, labels, threshold)
    return 2 * hit_count / max(1, predicted_count + positive_count)


def _count_at_threshold(scores: Tensor, labels: Tensor, threshold: float | None) -> tuple[int, int, int]:
    """Count the true positives, the predicted positives and the actual positives."""
    is_predicted = scores >= (find_best_threshold(scores, labels) if threshold is None else threshold)
    return int(labels[is_predicted].sum()), int(is_predicted.sum()), int(labels.sum())


def _count_by_threshold(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the distinct scores in descending order, with the predicted and true positives at each."""
    score_array = scores.double().numpy(force=True)
    order = score_array.argsort()[::-1]
    sorted_scores = score_array[order]
    last_indices = np.flatnonzero(np.append(sorted_scores[:-1] != sorted_scores[1:], True))
    hit_counts = labels.numpy(force=True)[order].cumsum(dtype=np.float64)[last_indices]
    thresholds, predicted_counts = sorted_scores[last_indices], last_indices + 1.0
    return torch.from_numpy(thresholds), torch.from_numpy(predicted_counts), torch.from_numpy(hit_counts)
