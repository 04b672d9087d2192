"""Load balancing: splits CSR rows into segments, so that no program reads all edges of a high-degree node.

The edge list has a boundary after every `SEGMENT_SIZE` edges. A row's leading segment ends at its first
boundary. A tail runs from a boundary to the next one, or to the row's end. A reduction launches one kernel
twice: over the boundaries, to store each tail's result, and over the rows, to merge each leading segment with
its tails in order. The boundary count depends only on the edge count, so nothing is copied to the host.
"""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import triton
import triton.language as tl
from torch import Tensor

from gnn_runner.ops.graph import CsrGraph

SEGMENT_SIZE = tl.constexpr(256)
# The edges, or tails, of one row that a program reads at a time.
STEP_SIZE = tl.constexpr(8)


class SegmentedRows(NamedTuple):
    """CSR offsets, and for each segment boundary the row of the preceding edge."""

    offsets: Tensor
    boundary_rows: Tensor

    @classmethod
    def from_offsets(cls, offsets: Tensor, row_of_edge: Tensor) -> "SegmentedRows":
        return cls(offsets, row_of_edge[SEGMENT_SIZE.value - 1 : -1 : SEGMENT_SIZE.value].contiguous())

    @classmethod
    def from_keys(cls, keys: Tensor, num_keys: int) -> tuple["SegmentedRows", Tensor]:
        """Build one row per key. Also return the permutation that stably sorts `keys`."""
        groups = CsrGraph.from_groups(keys, num_keys)
        return cls.from_offsets(groups.offsets, groups.receivers), groups.senders

    @property
    def passes(self) -> tuple[tuple[bool, int], ...]:
        """For each launch of a reduction, whether it is over the tails, and its number of segments."""
        return (True, self.boundary_rows.shape[0]), (False, self.offsets.shape[0] - 1)


class LaunchPlan:
    """The index tensors of one graph. It holds no reference to the graph, so the graph can be freed."""

    def __init__(self, graph: CsrGraph) -> None:
        self.senders, self.receivers = graph.senders.contiguous(), graph.receivers
        self.by_receiver = SegmentedRows.from_offsets(graph.offsets.contiguous(), self.receivers)
        self._num_senders = graph.num_senders

    @cached_property
    def by_sender(self) -> tuple[SegmentedRows, Tensor, Tensor]:
        """The senders' rows, and for each of their edges its index in the graph and its receiver."""
        rows, order = SegmentedRows.from_keys(self.senders, self._num_senders)
        return rows, order, self.receivers.index_select(0, order)


_PLANS: WeakKeyDictionary[CsrGraph, LaunchPlan] = WeakKeyDictionary()


def get_launch_plan(graph: CsrGraph) -> LaunchPlan:
    if (plan := _PLANS.get(graph)) is None:
        plan = _PLANS[graph] = LaunchPlan(graph)
    return plan


@triton.jit
def get_block_indices(SIZE: tl.constexpr) -> tl.tensor:
    """Return this program's indices along grid axis 0, as int64 so that addresses do not overflow."""
    return tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def find_segments(
    offsets: tl.tensor, boundary_rows: tl.tensor, segment: tl.tensor, is_valid: tl.tensor, TAILS: tl.constexpr
) -> tuple:
    """Return each segment's row, first edge and length, and the first index and count of its tails."""
    if TAILS:
        row = tl.load(boundary_rows + segment, is_valid, 0).to(tl.int64)
        first = (segment + 1) * SEGMENT_SIZE
    else:
        row = segment
        first = tl.load(offsets + row, is_valid, 0).to(tl.int64)
    end = tl.load(offsets + row + 1, is_valid, 0).to(tl.int64)
    next_boundary = first // SEGMENT_SIZE
    length = tl.minimum(end, (next_boundary + 1) * SEGMENT_SIZE) - first
    return row, first, length, next_boundary, (end - 1) // SEGMENT_SIZE - next_boundary
