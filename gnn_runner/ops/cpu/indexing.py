"""Kernels that build graphs: grouping, relabelling and sampling, each in time linear in its input."""

from typing import Any

import numpy as np
import torch
from numba import int64, njit, types, uint32
from numba.extending import intrinsic
from torch import Tensor

from gnn_runner.ops import masks
from gnn_runner.ops.cpu.arrays import to_array
from gnn_runner.ops.cpu.kernel import Indices, index_array, serial_kernel
from gnn_runner.ops.cpu.simd import item

_hash_index = njit(masks.hash_index)
_EMPTY_INDICES = np.empty(0, np.int32)


def group_by(keys: Tensor, num_keys: int, values: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Return each key's CSR offset, the permutation that stably sorts `keys`, and `values` permuted."""
    return _group_arrays(to_array(keys), num_keys, _EMPTY_INDICES if values is None else to_array(values))


def group_edges(edge_index: Tensor, receiver_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Apply `group_by` with the receivers of `edge_index` as keys, and its senders as values."""
    endpoints = np.ascontiguousarray(edge_index.numpy(), np.int32)
    return _group_arrays(endpoints[1], receiver_count, endpoints[0])


def _group_arrays(keys: Indices, num_keys: int, values: Indices) -> tuple[Tensor, Tensor, Tensor]:
    # NumPy allocates in a tenth of torch's time, which is most of the work on a small graph.
    offsets, order = np.zeros(num_keys + 2, np.int32), np.empty(keys.shape, np.int32)
    _counting_sort(keys, values, offsets, order, sorted_values := np.empty_like(values))
    return torch.from_numpy(offsets[:-1]), torch.from_numpy(order), torch.from_numpy(sorted_values)


def expand_offsets(offsets: Tensor, entry_count: int) -> Tensor:
    """Convert CSR offsets to the row index of each entry."""
    _fill_row_indices(to_array(offsets), rows := np.empty(entry_count, np.int32))
    return torch.from_numpy(rows)


def append_missing_loops(edge_index: Tensor, node_count: int) -> Tensor:
    """Append a self-loop for each node that has none. Those of `edge_index` must be below `node_count`."""
    # NumPy's calls cost a fraction of torch's, which dominate on a small graph.
    endpoints, lacks_loop = edge_index.numpy(), np.ones(node_count, np.bool_)
    lacks_loop[endpoints[0][endpoints[0] == endpoints[1]]] = False
    (loops,), edge_count = lacks_loop.nonzero(), endpoints.shape[1]
    result = np.empty((2, edge_count + len(loops)), np.int32)
    result[:, :edge_count], result[:, edge_count:] = endpoints, loops
    return torch.from_numpy(result)


def compute_mean_weights(offsets: Tensor) -> Tensor:
    """Return `[entries, 1]`, the reciprocal of the length of each entry's row."""
    bounds = offsets.numpy()
    lengths = bounds[1:] - bounds[:-1]
    return torch.from_numpy(np.reciprocal(lengths.repeat(lengths), dtype=np.float32)[:, None])


def find_unique(values: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Compute `torch.unique` with its inverse, for int32 values below `bound`."""
    unique, inverse = values.new_empty(min(len(values), bound)), values.new_empty(len(values))
    ranks = np.empty(bound // 64 + 2, np.int32)
    _rank_with_bitset(to_array(values), ranks, unique.numpy(), inverse.numpy())
    return unique[: ranks[-1]], inverse


def sample_edges(offsets: Tensor, rows: Tensor, fanout: int, shift: int, salt: int) -> tuple[Tensor, Tensor]:
    """Sample up to `fanout` edges per row without replacement. Return offsets and sorted edge indices.

    A row's sample depends on `shift` and `salt`, and not on the other `rows`.
    """
    counts = (offsets.index_select(0, rows + 1) - offsets.index_select(0, rows)).clamp_(max=fanout)
    starts = torch.nn.functional.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
    edges = starts.new_empty(int(starts[-1]))
    _sample_floyd(to_array(offsets), to_array(rows), starts.numpy(), shift, salt, edges.numpy())
    return starts, edges


@serial_kernel(*[index_array()] * 5)
def _counting_sort(
    keys: Indices, values: Indices, offsets: Indices, order: Indices, sorted_values: Indices
) -> None:
    """Sort stably. Key k's cursor is `offsets[k + 1]`, so that it ends as the offset of key k + 1."""
    for key in keys:
        if not 0 <= key < len(offsets) - 2:
            raise IndexError("Each key must be in range(num_keys).")
        offsets[np.uint64(key + 2)] += 1
    for key in range(2, len(offsets)):
        offsets[key] += offsets[key - 1]
    for index in range(len(keys)):
        cursor = np.uint64(item(keys, index) + 1)
        order[np.uint32(offsets[cursor])] = index
        if len(values):
            sorted_values[np.uint32(offsets[cursor])] = values[index]
        offsets[cursor] += 1


@serial_kernel(index_array(), index_array())
def _fill_row_indices(offsets: Indices, rows: Indices) -> None:
    for row in range(len(offsets) - 1):
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            rows[entry] = row


@intrinsic
def _popcount(typing_context: Any, word: Any) -> Any:
    return int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


@serial_kernel(index_array(), index_array(), index_array(), index_array(), allocates=True)
def _rank_with_bitset(values: Indices, ranks: Indices, unique: Indices, inverse: Indices) -> None:
    """Rank the values with a bitset, which fits in the cache where an index table would not."""
    one, words = np.uint64(1), np.zeros(len(ranks) - 1, np.uint64)
    for value in values:
        words[np.uint32(value >> 6)] |= one << np.uint64(value & 63)
    ranks[0] = 0
    for word in range(len(words)):
        ranks[word + 1] = ranks[word] + _popcount(words[word])
    for index in range(len(values)):
        value = item(values, index)
        lower = item(words, value >> 6) & ((one << np.uint64(value & 63)) - one)
        rank = item(ranks, value >> 6) + _popcount(lower)
        inverse[index], unique[np.uint64(rank)] = rank, value


@serial_kernel(index_array(), index_array(), index_array(), uint32, uint32, index_array())
def _sample_floyd(
    offsets: Indices, rows: Indices, starts: Indices, shift: int, salt: int, edges: Indices
) -> None:
    """Sample with Floyd's algorithm, whose cost does not depend on the degree."""
    for row_index in range(len(rows)):
        row, start = item(rows, row_index), item(starts, row_index)
        first, count = item(offsets, row), item(starts, row_index + 1) - start
        degree = item(offsets, row + 1) - first
        if count == degree:
            for sample_index in range(count):
                edges[np.uint64(start + sample_index)] = first + sample_index
            continue
        for sample_index in range(count):
            choice_count = degree - count + sample_index + 1
            edge = first + (
                np.int64(_hash_index(np.int64(first + sample_index), shift, salt)) * choice_count >> 32
            )
            end = insert_index = start + sample_index
            while insert_index > start and item(edges, insert_index - 1) > edge:
                insert_index -= 1
            if insert_index > start and item(edges, insert_index - 1) == edge:
                edge, insert_index = first + choice_count - 1, end
            for shift_index in range(end, insert_index, -1):
                edges[np.uint64(shift_index)] = item(edges, shift_index - 1)
            edges[np.uint64(insert_index)] = edge
