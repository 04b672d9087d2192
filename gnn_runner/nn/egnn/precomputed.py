"""The products of EGNN(C) that are constant during training without dropout."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import final

from torch import Tensor

from gnn_runner.nn.egnn.channels import Channels, Convolution, SparsityPattern
from gnn_runner.nn.egnn.sparse_features import SparseChannelFeatures, multiply_by_channel
from gnn_runner.nn.egnn.sparse_product import count_product_terms
from gnn_runner.nn.layer import aggregate_neighbors
from gnn_runner.nn.row_partition import RowPartition
from gnn_runner.ops import CsrGraph

# The largest E⁰ and E⁰ X that are computed.
MAX_ENTRIES, MAX_PROPAGATED_VALUES = 2**18, 2**22
# With more distinct values of E⁰ X per (node, channel) pair, `E⁰ (X W)` is faster than `(E⁰ X) W`.
MAX_VALUES_PER_PAIR = 32
# With more terms per entry of T, `T D⁻¹ Tᵀ` is faster as two factors.
MAX_TERMS_PER_ENTRY = 4


@final
class ExplicitConvolution(Convolution):
    """Hold all of E⁰ in `right`. Only the layout of `left` is read."""

    def matmul(self, values: Tensor, dropout: float) -> Tensor:
        assert not dropout, "Attention dropout requires the left factor."
        return aggregate_neighbors(self.right, values)


@dataclass(frozen=True, eq=False)
class PropagatedFeatures:
    """Hold E⁰ X, with one row per class of (node, channel) pairs that have equal channels and rows.

    Attributes:
        values: `[classes, in_channels]`.
        to_channels, to_nodes: The graphs of `pattern`, with classes as senders.
    """

    pattern: SparsityPattern
    partition: RowPartition
    values: Tensor
    to_channels: CsrGraph
    to_nodes: CsrGraph

    @classmethod
    def from_features(cls, convolution: Convolution, x: Tensor) -> "PropagatedFeatures":
        pattern, values = convolution.left, convolution.matmul(x, 0.0)
        channels = pattern.flat_indices % pattern.channels
        partition = RowPartition.from_equal_rows(channels, values)
        return cls(
            pattern,
            partition,
            partition.select_representatives(values),
            CsrGraph.from_groups(partition.select_representatives(channels), pattern.channels),
            partition.relabel_senders(replace(pattern.to_nodes, weights=pattern.from_nodes.weights)),
        )


@final
@dataclass(frozen=True, eq=False)
class DeduplicatedChannelFeatures(SparseChannelFeatures):
    """Represent a hidden layer's output by one row of `values` per row of `source.values`."""

    source: PropagatedFeatures

    def to_dense(self) -> Tensor:
        return self.pattern.concatenate_channels(self.source.partition.expand_classes(self.values))

    def matmul(self, weight: Tensor, dropout: float) -> Tensor:
        assert not dropout, "Dropout requires one row per pair."
        products = multiply_by_channel(self.source.to_channels, self.values, weight)
        return aggregate_neighbors(self.source.to_nodes, products)


@final
@dataclass(eq=False)
class ChannelsWithFeatures(Channels):
    """Hold E⁰ with the constant node features `x` of its graph."""

    x: Tensor

    @cached_property
    def training_blocks(self) -> list[PropagatedFeatures | Convolution]:
        """The block of the first layer if it has its own, and then that of all other layers."""
        pattern, convolution = self.pattern, self._build_convolution()
        pair_count = len(pattern.flat_indices)
        if pattern.is_sparse and 0 < pair_count * self.x.shape[1] <= MAX_PROPAGATED_VALUES:
            features = PropagatedFeatures.from_features(convolution, self.x)
            if features.values.numel() <= MAX_VALUES_PER_PAIR * pair_count:
                return [features, convolution]
        return [convolution]

    def _build_convolution(self) -> Convolution:
        pattern = self.pattern
        term_count = count_product_terms(pattern.graph) if self.factored else len(self.weights)
        if term_count > min(MAX_ENTRIES, MAX_TERMS_PER_ENTRY * len(self.weights)):
            return self.convolution
        # The plan of the product is cached in a copy of the pattern, and freed with it.
        matrix = Channels(replace(pattern), self.weights, self.factored).materialize()
        graph, nodes = matrix.pattern.graph, pattern.from_nodes
        right = CsrGraph(graph.offsets, nodes.senders[graph.senders], nodes.num_senders, matrix.weights)
        return ExplicitConvolution(right, pattern)
