"""The CPU kernel that evaluates `TreeArrays`. Importing this module loads or compiles it."""

import numba
import numpy as np
from numpy.typing import NDArray

from gnn_runner.ops.cpu.kernel import Floats, Indices, float_array, index_array, kernel

# Each tree is evaluated on this many rows at a time, so that its splits and their features stay in the cache.
ROW_BLOCK_SIZE = 1024


@kernel(
    float_array(2),
    index_array(),
    index_array(),
    float_array(1),
    index_array(2),
    float_array(2),
    numba.float64[:, ::1],
)
def sum_leaf_values(
    start: int,
    stop: int,
    x: Floats,
    roots: Indices,
    features: Indices,
    thresholds: Floats,
    children: Indices,
    values: Floats,
    sums: NDArray[np.float64],
) -> None:
    for block_start in range(start, stop, ROW_BLOCK_SIZE):
        for root in roots:
            for row in range(block_start, min(block_start + ROW_BLOCK_SIZE, stop)):
                split, reference = 0, root
                while reference >= 0:
                    split += reference
                    reference = children[split, np.int64(x[row, features[split]] > thresholds[split])]
                for column in range(sums.shape[1]):
                    sums[row, column] += values[~reference, column]
