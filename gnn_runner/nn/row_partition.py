"""Classes of equal rows, with which a row-wise function is computed once per class."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnn_runner.nn.layer import aggregate_neighbors, with_unit_weights
from gnn_runner.ops import CsrGraph


@dataclass(eq=False)
class RowPartition:
    """Partition the rows of a matrix into classes.

    Attributes:
        classes: int32 `[rows]`, the class of each row.
        representatives: `[classes]`, one row of each class.
    """

    classes: Tensor
    representatives: Tensor

    @classmethod
    def from_equal_rows(cls, *tensors: Tensor) -> "RowPartition":
        """Group the rows that are bitwise equal in all `tensors`, which are CPU vectors or matrices."""
        matrices = [tensor.reshape(len(tensor), -1).contiguous() for tensor in tensors]
        rows = np.hstack([matrix.view(torch.uint8).numpy() for matrix in matrices])
        # Comparing each row as one byte string is many times as fast as `unique` along an axis.
        keys = rows.view(np.dtype((np.void, rows.shape[1])))[:, 0]
        _, representatives, classes = np.unique(keys, return_index=True, return_inverse=True)
        return cls(torch.from_numpy(classes).int(), torch.from_numpy(representatives))

    @property
    def class_count(self) -> int:
        return len(self.representatives)

    @cached_property
    def expansion(self) -> CsrGraph:
        """The matrix `[rows, classes]` that copies the value of each class to its rows."""
        return create_selection(self.classes, self.class_count)

    def to(self, device: torch.device) -> "RowPartition":
        return RowPartition(self.classes.to(device), self.representatives.to(device))

    def select_representatives(self, values: Tensor) -> Tensor:
        """Map `[rows, ...]` to `[classes, ...]`."""
        return values.index_select(0, self.representatives)

    def expand_classes(self, values: Tensor) -> Tensor:
        """Map `[classes, width]` to `[rows, width]`."""
        return aggregate_neighbors(self.expansion, values)

    def relabel_senders(self, graph: CsrGraph) -> CsrGraph:
        """Return `graph`, whose senders are rows, with each sender replaced by its class."""
        senders = self.classes.index_select(0, graph.senders)
        return replace(graph, senders=senders, num_senders=self.class_count)


def create_selection(indices: Tensor, row_count: int) -> CsrGraph:
    """Create the matrix whose product with `[row_count, width]` values is `values[indices]`."""
    offsets = torch.arange(len(indices) + 1, dtype=torch.int32, device=indices.device)
    return with_unit_weights(CsrGraph(offsets, indices.int(), row_count))
