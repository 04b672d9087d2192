"""Neighbor sampling for EGNN(A) with row normalization."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gnn_runner.nn.egnn.channels import Channels
from gnn_runner.nn.egnn.edge_encoding import CooEntries, build_channels
from gnn_runner.nn.subgraph import Subgraph, append_new_nodes
from gnn_runner.ops.sampling import SamplingParameters, sample_neighbors


@dataclass(frozen=True, eq=False)
class RowNormalizedGraph:
    """Implement `PreparedGraph` for EGNN(A) with `normalization="row"`."""

    channels: Channels

    @property
    def degrees(self) -> Tensor:
        return self.channels.pattern.node_degrees

    def extract_subgraph(self, targets: Tensor, samplings: Sequence[SamplingParameters]) -> Subgraph:
        """Extract one block for all layers, because each layer reweights the previous layer's entries.

        Every node samples its entries once, with `samplings[0]`. Rows are normalized over the sample.
        """
        pattern, weights = self.channels.pattern, self.channels.weights
        graph, num_nodes = replace(pattern.graph, weights=weights), pattern.from_nodes.num_senders
        nodes, expanded_count, parts = targets.int(), 0, []
        for _ in samplings:
            pairs = pattern.to_nodes.select(nodes[expanded_count:])
            sampled = sample_neighbors(graph, pairs.senders, samplings[0], rescale=False)
            receivers, expanded_count = pairs.receivers[sampled.receivers] + expanded_count, len(nodes)
            nodes, senders = append_new_nodes(nodes, pattern.from_nodes.senders[sampled.senders], num_nodes)
            channel = pattern.flat_indices[sampled.senders] % pattern.channels
            parts.append(
                (torch.stack([senders, receivers, channel]), sampled.get_weights(torch.float64)[:, 0])
            )
        indices, values = (torch.cat(part, dim=-1) for part in zip(*parts, strict=True))
        entries = CooEntries(indices[:2] + indices[2] * len(nodes), values, torch.empty(0), pattern.channels)
        return Subgraph(nodes, [build_channels(entries, len(nodes), "row", weights.dtype)], len(nodes))
