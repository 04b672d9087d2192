"""Target leakage: how much of the label one column of either table reveals."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.parsers import Numbers

# From this fraction of the label's variance on, a column is more likely a copy of the label than a cause.
LEAKAGE_ERROR_THRESHOLD = 0.8
MIN_ROW_COUNT, MAX_ROW_COUNT = 20, 500_000
# A column that is set on positives only, such as the date of a chargeback, is a leak within these bounds.
MIN_EXCLUSIVE_PRECISION, MIN_EXCLUSIVE_RECALL, MAX_CHANCE = 0.98, 0.2, 1e-6
MAX_DISCRETE_VALUES = 3


@dataclass(frozen=True)
class Leakage:
    """What one column reveals of the label.

    Attributes:
        explained_fraction: The fraction of the label's variance that the column explains.
        exclusive_count: The number of positives on which it is set, if it is set on positives only. Else 0.
    """

    explained_fraction: float
    exclusive_count: int = 0

    @property
    def is_leak(self) -> bool:
        return self.explained_fraction >= LEAKAGE_ERROR_THRESHOLD or self.exclusive_count > 0

    def describe(self) -> str:
        if self.explained_fraction >= LEAKAGE_ERROR_THRESHOLD:
            return f"alone, it explains {self.explained_fraction:.0%} of it"
        return f"it has one value on the negatives, and others on {self.exclusive_count:,} positives"


# Takes a column's values, one for each row of its table, and whether they are category codes.
LeakageMeter = Callable[[Numbers, bool], Leakage]


def create_row_meter(y: NDArray, training_rows: NDArray[np.int64]) -> LeakageMeter:
    """Return the meter for columns of the labelled table."""
    return lambda values, is_category: _measure_leakage(values[training_rows], y[training_rows], is_category)


def create_endpoint_meter(y: NDArray, edge_index: NDArray[np.int64], listed_count: int) -> LeakageMeter:
    """Return the meter for node columns, given the labels and endpoints of the training edges.

    Each node counts once. Otherwise any column of distinct values would identify the node, and so seem
    to explain the labels of its edges.
    """
    sides = []
    for nodes in edge_index:
        order = np.flatnonzero(nodes < listed_count)
        # The first edge of each node is its most positive one, or for other labels its earliest.
        if _is_binary(y):
            order = order[np.argsort(-np.nansum(y[order], 1), kind="stable")]
        node_indices, first_indices = np.unique(nodes[order], return_index=True)
        sides.append((node_indices, y[order[first_indices]]))
    return lambda values, is_category: _get_largest_leakage(
        _measure_leakage(values[node_indices], labels, is_category) for node_indices, labels in sides
    )


def create_incident_edge_meter(
    y: NDArray, edge_index: NDArray[np.int64], is_visible: NDArray[np.bool_]
) -> LeakageMeter:
    """Return the meter for edge columns, given the nodes' labels.

    A node is represented by the largest and the smallest value on its edges, or by their rarest category.
    Amounts are expected to predict the label, so only a column of few values is judged by what it explains.

    Args:
        is_visible: `[2, edges]`, whether that end is a training node that is scored from the edge.
    """

    def measure_column(values: Numbers, is_category: bool) -> Leakage:
        if is_category:
            codes = values.astype(np.int64)
            values = (-np.bincount(codes)).argsort(kind="stable").argsort()[codes].astype(np.float64)
        is_discrete = is_category or len(np.unique(values[:MAX_ROW_COUNT])) <= MAX_DISCRETE_VALUES
        leakages = []
        for signed in (values,) if is_category else (values, -values):
            largest = np.full((2, len(y)), np.nan)
            for side in (0, 1):
                np.fmax.at(largest[side], edge_index[side, is_visible[side]], signed[is_visible[side]])
            for extremes, rows in zip([*largest, np.fmax(*largest)], nodes_by_side, strict=True):
                leakages.append(_measure_leakage(extremes[rows], y[rows], is_category, is_discrete))
        return _get_largest_leakage(leakages)

    has_edges = [np.bincount(edge_index[side, is_visible[side]], minlength=len(y)) > 0 for side in (0, 1)]
    nodes_by_side = [np.flatnonzero(mask) for mask in (*has_edges, has_edges[0] | has_edges[1])]
    return measure_column


def _get_largest_leakage(leakages: Iterable[Leakage]) -> Leakage:
    return max(leakages, key=lambda leakage: (leakage.is_leak, leakage.explained_fraction))


def _is_binary(y: NDArray) -> bool:
    return y.ndim == 2 and bool(((y == 0) | (y == 1) | np.isnan(y)).all())


def _measure_leakage(
    values: Numbers, y: NDArray, is_category: bool, measure_variance: bool = True
) -> Leakage:
    explained_fraction = compute_explained_fraction(values, y, is_category) if measure_variance else 0.0
    counts = (_count_exclusive_positives(values, labels) for labels in y.T) if _is_binary(y) else ()
    return Leakage(explained_fraction, max(counts, default=0))


def _count_exclusive_positives(values: Numbers, labels: NDArray) -> int:
    """Return on how many positives the column differs from the one value that it has on the negatives."""
    values = np.nan_to_num(values, nan=np.inf)
    negatives, positives = values[labels == 0], values[labels == 1]
    if not len(negatives) or not len(positives):
        return 0
    default = np.partition(negatives, len(negatives) // 2)[len(negatives) // 2]
    positive_count, negative_count = (int((part != default).sum()) for part in (positives, negatives))
    chance = (len(positives) / (len(positives) + len(negatives))) ** positive_count
    is_exclusive = negative_count <= (1 - MIN_EXCLUSIVE_PRECISION) * positive_count and chance < MAX_CHANCE
    return positive_count if is_exclusive and positive_count >= MIN_EXCLUSIVE_RECALL * len(positives) else 0


def compute_explained_fraction(values: Numbers, y: NDArray, is_category: bool) -> float:
    """Estimate the fraction of the label's variance that a function of the column explains, from 0 to 1.

    With the rows sorted by the column, adjacent labels differ only by the residual, for any such function.
    No model is fitted, so nothing overfits, and rare positives count as much as common ones.

    Args:
        y: Class indices, or `[row_count, label_count]` with NaN if missing. The largest fraction is returned.
    """
    if y.ndim == 2:
        label_masks = [~np.isnan(column) for column in y.T]
        return max(
            _compute_explained_fraction(values[mask], column[mask], is_category, False)
            for mask, column in zip(label_masks, y.T, strict=True)
        )
    return _compute_explained_fraction(values, y, is_category, True)


def _compute_explained_fraction(values: Numbers, y: NDArray, is_category: bool, is_class: bool) -> float:
    # Shuffled first, or equal values would keep the file's order, which may follow the label.
    order = np.random.RandomState(0).permutation(len(y))[:MAX_ROW_COUNT]
    order = order[np.argsort(values[order], kind="stable")]
    values, y = values[order], y[order].astype(np.float64)
    pair_mask = values[1:] == values[:-1] if is_category else np.ones(max(0, len(y) - 1), bool)
    if pair_mask.sum() < MIN_ROW_COUNT:
        return 0.0
    if is_class:
        differences, expected_difference = (
            y[1:] != y[:-1],
            1 - ((np.bincount(y.astype(int)) / len(y)) ** 2).sum(),
        )
    else:
        # Ranks, or a few extreme labels would decide it.
        ranks = (np.searchsorted(ordered := np.sort(y), y) + np.searchsorted(ordered, y, "right")) / len(y)
        differences, expected_difference = np.diff(ranks) ** 2, 2 * ranks.var()
    return (
        max(0.0, float(1 - differences[pair_mask].mean() / expected_difference))
        if expected_difference
        else 0.0
    )
