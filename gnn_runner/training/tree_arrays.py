"""Decision trees as flat arrays, which is how fitted ensembles of any library are evaluated and stored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


class TreeArrays(NamedTuple):
    """Holds trees whose leaf values are summed into the same output columns.

    A reference `r >= 0` is a split index, and `r < 0` is a leaf whose value is `values[~r]`.

    Attributes:
        columns: `[width]`, the output column of each column of `values`.
        roots: `[tree_count]` references.
        features, thresholds: `[split_count]`. A row takes the first child if its feature is at most the
            threshold.
        children: `[split_count, 2]` references. A split index is relative to its parent's, and positive.
        values: `[value_count, width]`, the distinct leaf values.
    """

    columns: NDArray[np.int32]
    roots: NDArray[np.int32]
    features: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    children: NDArray[np.int32]
    values: NDArray[np.float32]

    def compute_sums(self, x: Tensor) -> Tensor:
        """Sum the leaf values of each row of `x`, in tree order, to float64 `[row_count, width]`."""
        from gnn_runner.training.tree_kernel import sum_leaf_values

        sums = np.zeros((len(x), len(self.columns)))
        work = 32 * len(x) * len(self.roots)
        sum_leaf_values(len(x), work, x.detach().float().contiguous().numpy(), *self[1:], sums)
        return torch.from_numpy(sums)

    def validate(self, feature_count: int, output_count: int) -> None:
        """Raise `ValueError` unless every traversal terminates within bounds. The kernel has no checks."""
        split_count, width = self.features.size, self.columns.size
        layouts = {
            "columns": (np.int32, (width,)),
            "roots": (np.int32, (self.roots.size,)),
            "features": (np.int32, (split_count,)),
            "thresholds": (np.float32, (split_count,)),
            "children": (np.int32, (split_count, 2)),
            "values": (np.float32, (self.values.size // max(width, 1), width)),
        }
        for name, array in self._asdict().items():
            if (array.dtype, array.shape) != layouts[name] or not array.flags.c_contiguous:
                raise ValueError(f"{name} has an invalid dtype or shape")
        remaining_counts = np.arange(split_count, 0, -1)[:, None]
        bounds = {
            "columns": (0, output_count),
            "features": (0, feature_count),
            "roots": (-len(self.values), split_count),
            "children": (-len(self.values), remaining_counts),
        }
        for name, (start, stop) in bounds.items():
            array = getattr(self, name)
            if ((array < start) | (array >= stop)).any():
                raise ValueError(f"{name} has an index that is out of bounds")
        if not self.children.all():
            raise ValueError("children has a cycle")
        if not np.isfinite(self.values).all():
            raise ValueError("values is not finite")


class TreeArraysBuilder:
    """Accumulates trees for the output `columns`. Equal leaf values, as a forest's are, are stored once."""

    def __init__(self, columns: Sequence[int]) -> None:
        self._columns, self._split_count = np.array(columns, np.int32), 0
        self._roots: list[int] = []
        self._value_indices: dict[bytes, int] = {}
        self._features, self._thresholds = [np.empty(0, np.int32)], [np.empty(0, np.float32)]
        self._children = [np.empty((0, 2), np.int32)]

    def add_tree(
        self,
        features: ArrayLike,
        thresholds: NDArray[np.float64],
        children: NDArray[np.int64],
        values: ArrayLike,
    ) -> None:
        """Add a tree whose splits precede their children.

        Args:
            features, thresholds: `[split_count]`.
            children: `[split_count, 2]`, an index into the splits, or `~index` into `values`.
            values: `[split_count + 1, width]`.
        """
        rows = np.ascontiguousarray(values, np.float32).view(f"V{4 * len(self._columns)}").ravel()
        indices = self._value_indices
        leaves = ~np.array([indices.setdefault(row, len(indices)) for row in rows.tolist()])
        self._roots.append(self._split_count if len(children) else leaves[0])
        offsets = children - np.arange(len(children))[:, None]
        self._children.append(np.where(children < 0, leaves[(~children).clip(0)], offsets).astype(np.int32))
        self._features.append(np.asarray(features, np.int32))
        # Rounding down keeps the result of the comparison for every float32 feature.
        rounded = thresholds.astype(np.float32)
        self._thresholds.append(np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded))
        self._split_count += len(children)

    def build(self) -> TreeArrays:
        """Return the trees that were added."""
        values = np.frombuffer(bytearray().join(self._value_indices), np.float32)
        return TreeArrays(
            self._columns,
            np.array(self._roots, np.int32),
            np.concatenate(self._features),
            np.concatenate(self._thresholds),
            np.concatenate(self._children),
            values.reshape(-1, len(self._columns)),
        )
