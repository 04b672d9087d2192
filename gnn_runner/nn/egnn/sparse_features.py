"""The sparse output of an EGNN layer, which omits the channels in which a node has no entry."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gnn_runner import ops
from gnn_runner.nn.egnn.channels import SparsityPattern
from gnn_runner.nn.projection import project_features
from gnn_runner.ops import CsrGraph

_POOLING_GROUPS: WeakKeyDictionary[CsrGraph, tuple[SparsityPattern, tuple[CsrGraph, Tensor]]] = (
    WeakKeyDictionary()
)


@dataclass(frozen=True, eq=False)
class SparseChannelFeatures:
    """Represent `[num_nodes, channels × width]` by the `values`, `[num_pairs, width]`, of `pattern`."""

    pattern: SparsityPattern
    values: Tensor

    def to_dense(self) -> Tensor:
        """Return the `[num_nodes, channels × width]` tensor."""
        return self.pattern.concatenate_channels(self.values)

    def matmul(self, weight: Tensor, dropout: float) -> Tensor:
        """Compute `dropout(self.to_dense()) @ weight`."""
        pattern = self.pattern
        if not pattern.is_sparse:
            return project_features(self.to_dense(), weight, dropout)
        values = ops.dropout(self.values, dropout)
        return pattern.sum_channels(multiply_by_channel(pattern.to_channels, values, weight))

    def get_pooling_groups(self, membership: CsrGraph) -> tuple[CsrGraph, Tensor]:
        """Group `values` by (graph, channel), given the `membership` in which graphs receive from nodes.

        Returns:
            The graph in which each group receives from its pairs, with their nodes' weights; and a lower
            bound on each group's maximum: 0 if one of the graph's nodes is absent from the channel, else -∞.
        """
        if membership not in _POOLING_GROUPS or _POOLING_GROUPS[membership][0] is not self.pattern:
            groups = _build_pooling_groups(self.pattern, membership, self.values.dtype)
            _POOLING_GROUPS[membership] = self.pattern, groups
        return _POOLING_GROUPS[membership][1]


def multiply_by_channel(to_channels: CsrGraph, values: Tensor, weight: Tensor) -> Tensor:
    """Multiply each row of `values` by its channel's rows of `weight`, `[channels × width, out_channels]`."""
    channel_weights = weight.view(to_channels.num_receivers, values.shape[1], -1)
    return ops.grouped_matmul(to_channels, values, channel_weights)


@torch.inference_mode(False)
def _build_pooling_groups(
    pattern: SparsityPattern, membership: CsrGraph, dtype: torch.dtype
) -> tuple[CsrGraph, Tensor]:
    (from_graphs, order), nodes, channels = (
        membership.transposed,
        pattern.from_nodes.senders,
        pattern.channels,
    )
    group_indices = from_graphs.senders[nodes] * channels + pattern.flat_indices % channels
    groups = CsrGraph.from_groups(group_indices, membership.num_receivers * channels)
    weights = membership.get_weights(dtype)[order[nodes[groups.senders]], 0]
    is_full = groups.degrees == membership.degrees.repeat_interleave(channels)
    return groups.with_weights(weights), torch.where(is_full, -torch.inf, 0).unsqueeze(1)
