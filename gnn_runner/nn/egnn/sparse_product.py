"""The sparse product `A Bᵀ` of matrices with one pattern. It has an entry for rows that share a column."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gnn_runner.errors import InputError
from gnn_runner.memory import get_free_memory
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.graph import MAX_INDEX

# Peak memory of building the plan and training on the product, per pair of entries in one column.
BYTES_PER_PAIR = 150


@dataclass(frozen=True, eq=False)
class SparseProductPlan:
    """Hold the terms of the product: term `n` adds `A[left[n]] × B[right[n]]` to entry `targets[n]`."""

    graph: CsrGraph
    left: Tensor
    right: Tensor
    targets: Tensor

    @classmethod
    def from_factor(cls, factor: CsrGraph) -> "SparseProductPlan":
        """Plan the product of two matrices with the pattern of `factor`."""
        validate_product_memory(factor)
        columns, order = factor.transposed
        # For each entry (i, k), the entries (j, k) of its column.
        column_entries, entry_indices = columns.select_edges(factor.senders)
        left, row_count = column_entries.receivers, factor.num_receivers
        keys = factor.receivers.index_select(0, left).long().mul_(row_count).add_(column_entries.senders)
        unique_keys, targets = keys.unique(return_inverse=True)
        offsets = torch.searchsorted(
            unique_keys, torch.arange(row_count + 1, device=unique_keys.device) * row_count
        ).int()
        return cls(
            CsrGraph(offsets, (unique_keys % max(row_count, 1)).int(), row_count),
            left,
            order[entry_indices],
            targets.int(),
        )

    def multiply(self, left: Tensor, right: Tensor) -> Tensor:
        """Compute the entries of `A Bᵀ` from those of A and B. All have the shape `[num_entries, 1]`."""
        products = left[:, 0].index_select(0, self.left) * right[:, 0].index_select(0, self.right)
        return products.new_zeros(self.graph.num_edges).index_add_(0, self.targets, products).unsqueeze(1)


def count_product_terms(factor: CsrGraph) -> int:
    """Count the pairs of entries of `factor` that share a column."""
    return int(factor.senders.bincount().square().sum())


def validate_product_memory(factor: CsrGraph) -> int:
    """Return the bytes that the product requires. Raise an `InputError` if they are not free."""
    pair_count, free_bytes = count_product_terms(factor), get_free_memory(factor.senders.device)
    required_bytes, available_bytes = pair_count * BYTES_PER_PAIR, min(free_bytes, MAX_INDEX * BYTES_PER_PAIR)
    if required_bytes > available_bytes:
        raise InputError(
            f"Exact EGNN(A) needs about {required_bytes / 1e9:,.1f} GB, and {available_bytes / 1e9:,.1f} GB "
            f"are available: each layer links all {pair_count:,} pairs of nodes that share a neighbor. "
            "model.support=edges uses only the input edges, but is not the paper's formula."
        )
    return required_bytes
