"""The data structure that makes attention over `T D⁻¹ Tᵀ` linear in the entries of T.

That matrix links i to j through every column k of T that holds both. Attention multiplies the link by
`exp(LeakyReLU(s_i + t_j))`, which is a product of a factor of i and a factor of j once the sign of
`s_i + t_j` is known. With each column sorted by t, the js on either side of zero are a prefix and a suffix,
so one prefix scan and one suffix scan serve every i of the column.
"""

from typing import NamedTuple

from torch import Tensor


class SortedEntries(NamedTuple):
    """The entries of T, column by column, and within a column by ascending score. All are int32 `[entries]`.

    Attributes:
        nodes: Each entry's row.
        edges: Each entry's edge index in the graph of T.
        splits: The first index in the opposite order at which the two scores sum above zero.
    """

    nodes: Tensor
    edges: Tensor
    splits: Tensor


class SortedSegments(NamedTuple):
    """The columns of T, sorted by receiver and by sender score. Column k is `offsets[k]:offsets[k + 1]`."""

    offsets: Tensor
    receivers: SortedEntries
    senders: SortedEntries

    @property
    def transposed(self) -> "SortedSegments":
        """The segments of the transposed product: receivers and senders are swapped."""
        return SortedSegments(self.offsets, self.senders, self.receivers)
