"""Decides which labels each row may read: those of other folds, or those that were known earlier."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int32]
FOLD_COUNT = 10


class Incidence(NamedTuple):
    """Pairs of a row and a key, such as a neighboring node. A pair exists from its step in `steps` on."""

    rows: Indices
    keys: Indices
    steps: Indices | None = None

    def select_rows(self, rows: range) -> "Incidence":
        """Return the pairs whose row is in `rows`."""
        mask = (self.rows >= rows.start) & (self.rows < rows.stop)
        return Incidence(self.rows[mask], self.keys[mask], None if self.steps is None else self.steps[mask])


@dataclass(frozen=True, eq=False)
class Visibility:
    """An order of steps in which the rows publish their own labels and read those of others.

    Attributes:
        sweeps: Pairs `(read_steps, write_steps)`, each `[row_count]`. In a sweep, row i sees the label of row
            j if `write_steps[j] <= read_steps[i] < step_count`. The sums of all sweeps are added.
        edge_steps: The first step at which each edge exists, or None if all edges always do.
    """

    sweeps: list[tuple[Indices, Indices]]
    step_count: int
    edge_steps: Indices | None = None

    @classmethod
    def from_folds(
        cls, group_keys: NDArray[np.integer], groups: NDArray[np.intp], is_known: NDArray[np.bool_]
    ) -> "Visibility":
        """Assign a fold to each row by a hash of its key. Rows with one index in `groups` have one key.

        A group with a known label reads the other folds: the lower ones in one sweep, and the higher ones in
        another. Any other group reads all folds.
        """
        folds = (mix_bits(group_keys) % np.uint64(FOLD_COUNT)).astype(np.int32)
        step_count = FOLD_COUNT + 1
        is_in_fold = np.bincount(groups, is_known)[groups] > 0
        sweeps = [
            (np.where(is_in_fold, steps, other_step), np.where(is_known, steps + 1, step_count))
            for steps, other_step in ((folds, FOLD_COUNT), (FOLD_COUNT - 1 - folds, step_count))
        ]
        return cls(sweeps, step_count)

    @classmethod
    def from_times(
        cls,
        scoring_times: NDArray[np.float64],
        label_times: NDArray[np.float64],
        edge_times: NDArray[np.float64] | None,
    ) -> "Visibility":
        """Let a row read the labels and the edges whose time is before its scoring time."""
        times, read_steps = np.unique(scoring_times, return_inverse=True)

        def find_steps(event_times: NDArray[np.float64]) -> Indices:
            return times.searchsorted(event_times, "right").astype(np.int32)

        edge_steps = None if edge_times is None else find_steps(edge_times)
        return cls([(read_steps.astype(np.int32), find_steps(label_times))], len(times), edge_steps)

    def sum_visible_values(
        self, reads: Incidence, writes: Incidence, values: NDArray[np.float64], rows: range
    ) -> NDArray[np.float64]:
        """Sum, for each of `rows` and over its keys in `reads`, the visible `values` of `writes` to that key.

        Args:
            reads: May only have rows that are in `rows`.
            values: `[row_count, width]`.
        """
        from gnn_runner.data.label_features.sweep import sweep_steps

        sums = np.zeros((len(rows), values.shape[1]))
        if not (len(reads.rows) and len(writes.rows)):
            return sums
        key_count = 1 + max(reads.keys.max(), writes.keys.max())
        for row_read_steps, row_write_steps in self.sweeps:
            read_steps, write_steps = row_read_steps.take(reads.rows), row_write_steps.take(writes.rows)
            if reads.steps is not None:
                read_steps[reads.steps > read_steps] = self.step_count
            if writes.steps is not None:
                write_steps = np.maximum(write_steps, writes.steps)
            sweep_steps(
                *self._sort_by_step(reads.rows - rows.start, reads.keys, read_steps),
                *self._sort_by_step(writes.rows, writes.keys, write_steps),
                values,
                np.zeros((key_count, values.shape[1])),
                sums,
            )
        return sums

    def _sort_by_step(self, rows: Indices, keys: Indices, steps: Indices) -> tuple[Indices, Indices]:
        from gnn_runner.data.label_features.sweep import sort_by_step

        offsets, pairs = np.zeros(self.step_count + 2, np.int32), np.empty((len(rows), 2), np.int32)
        sort_by_step(rows, keys, steps, offsets, pairs)
        return offsets, pairs


def mix_bits(keys: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Hash integers, so that the folds do not follow a regular pattern of the graph's indices."""
    hashes = keys.astype(np.uint64)
    for _ in range(2):
        hashes = (hashes + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes
