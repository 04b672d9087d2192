"""Computes the count and the smoothed mean of the visible labels in each neighborhood of a row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnn_runner.data.label_features.neighborhoods import EdgeSelection, Neighborhoods
from gnn_runner.data.label_features.visibility import Incidence, Visibility

# With more classes or labels, those whose indices are equal modulo this number share a column.
MAX_LABEL_COLUMNS = 32
# A variance below this fraction of the mean square is a rounding error.
MIN_RELATIVE_VARIANCE = 1e-13


class KnownLabels(NamedTuple):
    """The labels that may be inputs. `y` and `classes` are as in `Dataset`, and other labels are missing."""

    y: NDArray[Any]
    classes: Sequence[str]

    @property
    def is_known(self) -> NDArray[np.bool_]:
        return self.y >= 0 if self.y.ndim == 1 else ~np.isnan(self.y).all(1)

    def select_rows(self, mask: NDArray[np.bool_]) -> "KnownLabels":
        """Return a copy in which the labels outside `mask` are missing."""
        y = self.y.copy()
        y[~mask] = -1 if y.ndim == 1 else np.nan
        return self._replace(y=y)


class LabelFeatures:
    """The label features of all rows. They have no fitted state: each row's scaling uses its visible labels.

    Args:
        visibility: Defaults to folds, for a dataset without times.
    """

    def __init__(
        self, neighborhoods: Neighborhoods, labels: KnownLabels, visibility: Visibility | None = None
    ) -> None:
        self._neighborhoods, self._classes = neighborhoods, labels.classes
        self._width, self._values = min(len(labels.classes), MAX_LABEL_COLUMNS), _encode_labels(labels)
        self._squares = self._values[:, -self._width :] ** 2
        if visibility is None:
            keys = neighborhoods.compute_group_keys()
            visibility = Visibility.from_folds(keys, neighborhoods.index_groups(keys), labels.is_known)
        self._visibility = visibility
        self._edges_by_row: dict[int, NDArray[np.int64]] = {}
        self._moments_by_row: dict[int, NDArray[np.float64]] = {}

    @property
    def names(self) -> list[str]:
        """The name of each column."""
        means = [f"mean {'|'.join(self._classes[start :: self._width])}" for start in range(self._width)]
        return [f"{name}: {value}" for name in self._neighborhoods.names for value in ("label count", *means)]

    def compute_all_rows(self) -> Tensor:
        """Return the features, `[row_count, len(names)]`."""
        rows = range(len(self._values))
        return self._compute_rows(rows, slice(None), self._sum_moments(rows, np.arange(len(rows))))

    def find_edges(self, row: int) -> NDArray[np.int64]:
        """Return the indices of the edges that can affect the features of `row`."""
        if row not in self._edges_by_row:
            self._edges_by_row[row] = self._neighborhoods.find_edges(row)
        return self._edges_by_row[row]

    def compute_row_without(self, row: int, removed_edges: NDArray[np.int64]) -> Tensor:
        """Return the features of `row`, `[len(names)]`, without `removed_edges` and any labels on them."""
        rows, edges = range(row, row + 1), np.setdiff1d(self.find_edges(row), removed_edges)
        if row not in self._moments_by_row:
            self._moments_by_row[row] = self._sum_moments(rows, np.arange(len(self._values)))
        removed_moments = self._sum_moments(rows, self._neighborhoods.get_rows_on_edges(removed_edges))
        return self._compute_rows(rows, edges, self._moments_by_row[row] - removed_moments)[0]

    def _sum_moments(self, rows: range, labelled_rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """Sum, for each of `rows`, the visible values of `labelled_rows` and then their squared labels."""
        reads, writes = (
            Incidence(indices.astype(np.int32), np.zeros(len(indices), np.int32))
            for indices in (np.arange(rows.start, rows.stop), labelled_rows)
        )
        return np.hstack(
            [
                self._visibility.sum_visible_values(reads, writes, values, rows)
                for values in (self._values, self._squares)
            ]
        )

    def _compute_scaling(
        self, moments: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the mean and the inverse standard deviation for a result of `_sum_moments`."""
        sums, square_sums = np.hsplit(moments, [-self._width])
        counts = self._get_counts(sums).clip(min=1)
        mean, mean_square = sums[:, -self._width :] / counts, square_sums / counts
        variance = mean_square - mean**2
        return mean, np.where(variance > MIN_RELATIVE_VARIANCE * mean_square, variance, np.inf) ** -0.5

    def _get_counts(self, sums: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the count of each label column, or one count if no row has only some of its labels."""
        return sums[:, : -self._width][:, -self._width :]

    def _compute_rows(self, rows: range, edges: EdgeSelection, moments: NDArray[np.float64]) -> Tensor:
        mean, inverse_std = self._compute_scaling(moments)
        features = np.empty((len(rows), len(self._neighborhoods.names), 1 + self._width), np.float32)
        incidences = self._neighborhoods.iterate_incidences(edges, self._visibility.edge_steps)
        for index, (reads, writes) in enumerate(incidences):
            if len(rows) < len(self._values):
                reads = reads.select_rows(rows)
            sums = self._visibility.sum_visible_values(reads, writes, self._values, rows)
            counts = self._get_counts(sums)
            # The mean is smoothed with one more label, which has the overall mean.
            z_scores = (sums[:, -self._width :] - counts * mean) * inverse_std / (counts + 1)
            features[:, index, 0] = np.log1p(sums[:, 0], dtype=np.float32)
            features[:, index, 1:] = np.arcsinh(z_scores, dtype=np.float32)
        return torch.from_numpy(features).flatten(1)


def _encode_labels(labels: KnownLabels) -> NDArray[np.float64]:
    """Return a flag for a known row, a flag per column if some rows are incomplete, and the label columns."""
    y, is_known, width = labels.y, labels.is_known[:, None], min(len(labels.classes), MAX_LABEL_COLUMNS)
    if y.ndim == 1:
        return np.hstack([is_known, is_known & (y[:, None] % width == np.arange(width))], dtype=np.float64)
    assignment = np.eye(width)[np.arange(y.shape[1]) % width]
    counts = ~np.isnan(y) @ assignment
    flags = [is_known] if ((counts > 0) == is_known).all() else [is_known, counts > 0]
    return np.hstack([*flags, np.nan_to_num(y) @ assignment / counts.clip(min=1)])
