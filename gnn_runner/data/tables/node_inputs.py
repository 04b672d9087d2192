"""Encodes the nodes' own columns, with one block of input columns for each node type."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnn_runner.data.tables.features import concatenate_columns
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.schema import Schema, qualify_column

# A block begins with its type's indicator, and a flag for a node whose features are unknown.
FLAG_COUNT = 2


@dataclass(frozen=True, eq=False)
class NodeInputs:
    """The first columns of `x`. A type without features has only its indicator.

    Attributes:
        x: `[node_count, width]`, which is zero outside the block of a node's type.
        node_type: `[node_count]`, all zero for untyped tables.
        unknown_x: `[type_count, width]`, the inputs of a node whose features are unknown.
        feature_columns: The columns of `x` that encode the first node table.
    """

    x: Tensor
    node_type: Tensor
    unknown_x: Tensor
    feature_columns: slice

    @property
    def width(self) -> int:
        return self.x.shape[1]

    def select_nodes(self, nodes: NDArray[np.int64] | Tensor | slice) -> "NodeInputs":
        """Return the inputs of `nodes`, in that order."""
        return replace(self, x=self.x[nodes], node_type=self.node_type[nodes])

    def mask_features(self, is_visible: Tensor) -> Tensor:
        """Return `x` of the first `len(is_visible)` nodes, with unknown features where it is false."""
        x, hidden_nodes = self.x[: len(is_visible)].clone(), (~is_visible).nonzero().flatten()
        x[hidden_nodes] = self.unknown_x[self.node_type[hidden_nodes]]
        return x

    def get_row_features(self, nodes: NDArray[np.int64] | Tensor) -> Tensor:
        """Return the encoded columns of `nodes`, which have the labelled type, without the flags."""
        return self.x[:, self.feature_columns][nodes]


def encode_node_inputs(tables: GraphTables, schema: Schema) -> NodeInputs:
    """Encode every node of `tables`, in their order. An unlisted node has unknown features."""
    blocks = []
    for _, table in zip_longest(schema.layout.node_types, schema.layout.node_tables):
        rows = tables.get_table_slice(table.name) if table else slice(0, 0)
        inputs = [
            feature.encode_inputs(tables.values["nodes"][qualify_column(table.name, feature.name)][rows])
            for feature in (schema.get_features(table.name) if table else ())
        ]
        blocks.append((rows, torch.from_numpy(concatenate_columns(inputs, rows.stop - rows.start))))
    widths = [FLAG_COUNT + block.shape[1] if block.shape[1] else 1 for _, block in blocks]
    starts = np.cumsum([0, *widths]).tolist()
    unknown_x = torch.zeros(len(blocks), starts[-1])
    for type_index, (start, width) in enumerate(zip(starts, widths, strict=False)):
        unknown_x[type_index, start : start + min(width, FLAG_COUNT)] = 1
    node_type = np.zeros(len(tables.ids), np.int64) if tables.node_type is None else tables.node_type
    x = unknown_x[node_type]
    for start, stop, (rows, block) in zip(starts, starts[1:], blocks, strict=False):
        if block.shape[1]:
            x[rows, start + 1], x[rows, start + FLAG_COUNT : stop] = 0, block
    return NodeInputs(
        x, torch.from_numpy(node_type), unknown_x, slice(FLAG_COUNT, max(FLAG_COUNT, starts[1]))
    )
