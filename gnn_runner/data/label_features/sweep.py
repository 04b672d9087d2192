"""The kernels that sum labels by key in the order in which they become visible."""

import numba
import numpy as np
from numpy.typing import NDArray

from gnn_runner.ops.cpu.kernel import Indices, index_array, serial_kernel

_MATRIX = numba.types.Array(numba.float64, 2, "C")


@serial_kernel(*[index_array()] * 4, index_array(2))
def sort_by_step(rows: Indices, keys: Indices, steps: Indices, offsets: Indices, pairs: Indices) -> None:
    """Write the `(row, key)` pairs to `pairs` by a stable counting sort, and each step's start to `offsets`.

    `offsets`, `[step_count + 2]`, must be zero. A pair with a step of `step_count` or more is dropped.
    """
    step_count = len(offsets) - 2
    for step in steps:
        if step < step_count:
            offsets[step + 2] += 1
    for index in range(2, len(offsets)):
        offsets[index] += offsets[index - 1]
    for entry, step in enumerate(steps):
        if step < step_count:
            position = offsets[step + 1]
            pairs[position, 0], pairs[position, 1] = rows[entry], keys[entry]
            offsets[step + 1] += 1


@serial_kernel(*[index_array(), index_array(2)] * 2, _MATRIX, _MATRIX, _MATRIX)
def sweep_steps(
    read_offsets: Indices,
    reads: Indices,
    write_offsets: Indices,
    writes: Indices,
    values: NDArray[np.float64],
    totals: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> None:
    """Add to `sums[read row]` the `values[write row]` of all writes with its key and at most its step.

    Reads and writes are results of `sort_by_step`. `totals`, `[key_count, width]`, must be zero. Nothing is
    subtracted, so a later write does not even affect the rounding of a sum.
    """
    for step in range(len(read_offsets) - 2):
        for entry in range(write_offsets[step], write_offsets[step + 1]):
            row, key = writes[entry, 0], writes[entry, 1]
            for column in range(values.shape[1]):
                totals[key, column] += values[row, column]
        for entry in range(read_offsets[step], read_offsets[step + 1]):
            row, key = reads[entry, 0], reads[entry, 1]
            for column in range(values.shape[1]):
                sums[row, column] += totals[key, column]
