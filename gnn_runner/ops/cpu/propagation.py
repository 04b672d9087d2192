"""The kernel that multiplies a sparse feature matrix by a polynomial of the adjacency matrix."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gnn_runner.ops.cpu.arrays import allocate_tensor, to_array
from gnn_runner.ops.cpu.kernel import Floats, Indices, float_array, index_array, kernel
from gnn_runner.ops.cpu.simd import LANES, item, load, splat, store
from gnn_runner.ops.graph import CsrGraph

# All propagation steps run on one block of columns while it is in the cache.
BLOCK_WIDTH = 4 * LANES
VALUES_PER_CACHE_LINE = 16

_sorted_graphs: WeakKeyDictionary[CsrGraph, tuple[Indices, Indices, Floats, Indices]] = WeakKeyDictionary()


@kernel(
    index_array(),
    index_array(),
    float_array(2),
    index_array(),
    index_array(),
    index_array(),
    index_array(),
    float_array(2),
    float_array(1),
    float_array(1),
    float_array(2),
    allocates=True,
)
def propagate_blocks(
    start: int,
    stop: int,
    offsets: Indices,
    senders: Indices,
    weights: Floats,
    sorted_indices: Indices,
    column_offsets: Indices,
    entry_rows: Indices,
    entry_order: Indices,
    values: Floats,
    row_scales: Floats,
    coefficients: Floats,
    out: Floats,
) -> None:
    """Evaluate the polynomial by Horner's rule for the column blocks `start:stop`.

    The graph is the result of `_sort_by_degree`. The features are grouped by column, and entry `e` has
    the row `entry_rows[e]` and the value `values[entry_order[e]]`.
    """
    node_count, width = out.shape
    block_size = node_count * BLOCK_WIDTH
    # Holds two blocks, at the offsets `source` and `target`. Both are aligned to a cache line.
    blocks = np.empty(2 * block_size + VALUES_PER_CACHE_LINE, np.float32)
    source = -(np.int64(blocks.ctypes.data) // blocks.itemsize) % VALUES_PER_CACHE_LINE
    target = source + block_size
    for first_column in range(start * BLOCK_WIDTH, stop * BLOCK_WIDTH, BLOCK_WIDTH):
        column_count = min(BLOCK_WIDTH, width - first_column)
        capacity = item(column_offsets, first_column + column_count) - item(column_offsets, first_column)
        nonzero_indices, nonzero_values = np.empty(capacity, np.uint64), np.empty(capacity, np.float32)
        nonzero_count = 0
        for column in range(first_column, first_column + column_count):
            for entry in range(item(column_offsets, column), item(column_offsets, column + 1)):
                node = item(entry_rows, entry)
                scaled = item(row_scales, node) * item(values, item(entry_order, entry))
                nonzero_indices[nonzero_count] = (
                    item(sorted_indices, node) * BLOCK_WIDTH + column - first_column
                )
                nonzero_values[nonzero_count] = scaled
                nonzero_count += scaled != 0
        for index in range(source, source + block_size, LANES):
            store(blocks, index, LANES, splat(0.0))
        for power in range(len(coefficients) - 1, -1, -1):
            block, coefficient = blocks[source:], item(coefficients, power)
            for entry in range(nonzero_count):
                block[item(nonzero_indices, entry)] += coefficient * item(nonzero_values, entry)
            if power == 0:
                break
            for row in range(node_count):
                sum0 = sum1 = sum2 = sum3 = splat(0.0)
                for edge in range(item(offsets, row), item(offsets, row + 1)):
                    weight, index = splat(item(weights, edge)), source + item(senders, edge) * BLOCK_WIDTH
                    sum0 += weight * load(blocks, index, LANES)
                    sum1 += weight * load(blocks, index + LANES, LANES)
                    sum2 += weight * load(blocks, index + 2 * LANES, LANES)
                    sum3 += weight * load(blocks, index + 3 * LANES, LANES)
                index = target + row * BLOCK_WIDTH
                store(blocks, index, LANES, sum0)
                store(blocks, index + LANES, LANES, sum1)
                store(blocks, index + 2 * LANES, LANES, sum2)
                store(blocks, index + 3 * LANES, LANES, sum3)
            source, target = target, source
        for node in range(node_count):
            index = source + item(sorted_indices, node) * BLOCK_WIDTH
            for column in range(0, column_count, LANES):
                value = load(blocks, index + column, LANES)
                store(out, node * width + first_column + column, column_count - column, value)


def propagate_sparse(
    graph: CsrGraph, x: CsrGraph, row_scales: Tensor, coefficients: Sequence[float]
) -> Tensor:
    """Launch the kernel. `ops.propagation.propagate` documents the arguments."""
    if graph not in _sorted_graphs:
        _sorted_graphs[graph] = _sort_by_degree(graph)
    columns, order = x.transposed
    out = allocate_tensor(x.num_receivers, x.num_senders)
    propagate_blocks(
        -(-x.num_senders // BLOCK_WIDTH),
        graph.num_edges * x.num_senders * len(coefficients),
        *_sorted_graphs[graph],
        *map(to_array, (columns.offsets, columns.senders, order, x.get_weights(torch.float32), row_scales)),
        np.array(coefficients, np.float32),
        out.numpy(),
    )
    return out


def _sort_by_degree(graph: CsrGraph) -> tuple[Indices, Indices, Floats, Indices]:
    """Relabel the nodes by ascending degree, which makes the length of the edge loop predictable.

    Returns:
        The offsets, senders and weights of the relabelled graph, and each node's new index.
    """
    order = graph.degrees.argsort(stable=True)
    rows, sorted_indices = graph.select(order), order.argsort().int()
    senders, weights = sorted_indices.index_select(0, rows.senders), rows.get_weights(torch.float32)
    return to_array(rows.offsets), to_array(senders), to_array(weights), to_array(sorted_indices)
