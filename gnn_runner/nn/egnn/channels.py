"""Edge features as one non-negative N × N matrix per channel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from gnn_runner import ops
from gnn_runner.nn.egnn.sparse_product import SparseProductPlan
from gnn_runner.nn.layer import aggregate_neighbors
from gnn_runner.nn.subgraph import Subgraph
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.sampling import SamplingParameters, find_unique_indices, sample_neighbors

# Above this density, one dense product is faster than one product per channel.
MAX_SPARSE_DENSITY = 1 / 3


# Like `CsrGraph`, these classes are never modified, and are not frozen because of torch.compile.
@dataclass(eq=False)
class SparsityPattern:
    """Hold the sparsity pattern of all channels as one graph over (node, channel) pairs.

    Only pairs that have an entry exist: an atom occurs in few of a molecule's channels. Pairs are numbered
    in channel-major order, for cache locality.

    Attributes:
        from_nodes: Each pair receives from its node, with weight 1.
        flat_indices: `node × channels + channel` of each pair.
    """

    graph: CsrGraph
    from_nodes: CsrGraph
    flat_indices: Tensor
    channels: int

    @cached_property
    def product(self) -> tuple["SparsityPattern", SparseProductPlan]:
        """The pattern of `T D⁻¹ Tᵀ` for a T with this pattern, and the plan that computes its entries."""
        plan = SparseProductPlan.from_factor(self.graph)
        return replace(self, graph=plan.graph), plan

    @property
    def is_sparse(self) -> bool:
        """Whether at most `MAX_SPARSE_DENSITY` of the (node, channel) pairs exist."""
        return len(self.flat_indices) <= MAX_SPARSE_DENSITY * self.from_nodes.num_senders * self.channels

    @property
    def to_nodes(self) -> CsrGraph:
        """The graph in which each node receives from its pairs."""
        return self.from_nodes.transposed[0]

    @cached_property
    def to_channels(self) -> CsrGraph:
        """The graph in which each channel receives from its pairs."""
        return CsrGraph.from_groups(self.flat_indices % self.channels, self.channels)

    @cached_property
    def node_degrees(self) -> Tensor:
        """The number of entries that each node receives, over all channels."""
        zeros = self.graph.degrees.new_zeros(self.from_nodes.num_senders)
        return zeros.index_add_(0, self.from_nodes.senders, self.graph.degrees)

    def to(self, device: torch.device) -> "SparsityPattern":
        return SparsityPattern(
            self.graph.to(device), self.from_nodes.to(device), self.flat_indices.to(device), self.channels
        )

    def gather_nodes(self, values: Tensor) -> Tensor:
        """Map `[num_nodes, width]` to `[num_pairs, width]`."""
        return aggregate_neighbors(self.from_nodes, values)

    def sum_channels(self, values: Tensor) -> Tensor:
        """Sum `[num_pairs, width]` to `[num_nodes, width]`."""
        return ops.spmm_transposed(self.from_nodes, self.from_nodes.get_weights(values.dtype), values)

    def concatenate_channels(self, values: Tensor) -> Tensor:
        """Map `[num_pairs, width]` to `[num_nodes, channels × width]`, with zeros for absent pairs."""
        num_nodes, width = self.from_nodes.num_senders, values.shape[1]
        # The layout test depends on tensor values, so it cannot be compiled.
        if torch.compiler.is_compiling() or not self._is_identity_layout:
            zeros = values.new_zeros(num_nodes * self.channels, width)
            values = zeros.index_copy_(0, self.flat_indices, values)
        return values.view(num_nodes, self.channels * width)

    @cached_property
    def _is_identity_layout(self) -> bool:
        identity = torch.arange(self.from_nodes.num_senders * self.channels, device=self.flat_indices.device)
        return torch.equal(self.flat_indices, identity)


@dataclass(eq=False)
class Convolution:
    """Hold fixed edge features as a product of two sparse factors. It is the `PreparedGraph` of EGNN(C).

    Attributes:
        right: The factor from the nodes to the columns of the left factor.
        left: Its graph is the factor from those columns to the output's (node, channel) pairs.
    """

    right: CsrGraph
    left: SparsityPattern

    @property
    def degrees(self) -> Tensor:
        return self.left.node_degrees

    def to(self, device: torch.device) -> "Convolution":
        return Convolution(self.right.to(device), self.left.to(device))

    def matmul(self, values: Tensor, dropout: float) -> Tensor:
        """Map `[num_nodes, width]` to `[num_pairs, width]`, with `dropout` on the left factor's entries."""
        graph = self.left.graph
        return ops.spmm(
            graph,
            ops.dropout(graph.get_weights(values.dtype), dropout),
            aggregate_neighbors(self.right, values),
        )

    def extract_subgraph(self, targets: Tensor, samplings: Sequence[SamplingParameters]) -> Subgraph:
        """Extract one block per layer. The two factors are sampled independently, in each channel."""
        pattern, channels, nodes, blocks = self.left, self.left.channels, targets, []
        for sampling in samplings:
            pairs = pattern.to_nodes.select(nodes)
            columns, left = _compact_senders(sample_neighbors(pattern.graph, pairs.senders, sampling))
            flat_indices = pairs.receivers.long() * channels + pattern.flat_indices[pairs.senders] % channels
            from_nodes = replace(
                pattern.from_nodes.select(pairs.senders), senders=pairs.receivers, num_senders=len(nodes)
            )
            # With the same keys, the two samples would be correlated and their product biased.
            right_sampling = sampling._replace(shift=sampling.salt, salt=sampling.shift)
            nodes, right = _compact_senders(sample_neighbors(self.right, columns, right_sampling))
            blocks.append(Convolution(right, SparsityPattern(left, from_nodes, flat_indices, channels)))
        return Subgraph(nodes, blocks[::-1], len(targets))


def _compact_senders(graph: CsrGraph) -> tuple[Tensor, CsrGraph]:
    """Return the senders that have an edge, and `graph` with those renumbered consecutively."""
    used_senders, senders = find_unique_indices(graph.senders, graph.num_senders)
    return used_senders, replace(graph, senders=senders, num_senders=len(used_senders))


@dataclass(eq=False)
class Channels:
    """Hold normalized edge features.

    Attributes:
        weights: `[num_entries, 1]`.
        factored: `weights` are the factor T of the doubly stochastic matrix `T D⁻¹ Tᵀ`.
    """

    pattern: SparsityPattern
    weights: Tensor
    factored: bool

    def to(self, device: torch.device) -> "Channels":
        return Channels(self.pattern.to(device), self.weights.to(device), self.factored)

    # A cached tensor outlives the pass that created it, and a later pass may require gradients.
    @cached_property
    @torch.inference_mode(False)
    def column_sums(self) -> Tensor:
        ones = self.weights.new_ones(len(self.pattern.flat_indices), 1)
        return clamp_denominator(ops.spmm_transposed(self.pattern.graph, self.weights, ones))

    @cached_property
    @torch.inference_mode(False)
    def log_weights(self) -> Tensor:
        return self.weights.clamp(min=torch.finfo(self.weights.dtype).tiny).log()

    def matmul(self, values: Tensor, dropout: float = 0.0) -> Tensor:
        """Multiply by `[num_pairs, width]`, with `dropout` on the entries, or if factored on the left T."""
        graph = self.pattern.graph
        if self.factored:
            values = ops.spmm_transposed(graph, self.weights, values) / self.column_sums
        return ops.spmm(graph, ops.dropout(self.weights, dropout), values)

    @cached_property
    @torch.inference_mode(False)
    def convolution(self) -> Convolution:
        graph, right = self.pattern.graph, self.pattern.from_nodes
        if self.factored:
            columns, order = graph.transposed
            weights = self._compute_right_factor()[order]
            right = CsrGraph(columns.offsets, right.senders[columns.senders], right.num_senders, weights)
        return Convolution(right, replace(self.pattern, graph=replace(graph, weights=self.weights)))

    def _compute_right_factor(self) -> Tensor:
        """Return the entries of `T D⁻¹`."""
        return self.weights / self.column_sums.index_select(0, self.pattern.graph.senders)

    def materialize(self) -> "Channels":
        """Return the same matrix with explicit entries instead of factors."""
        if not self.factored:
            return self
        pattern, plan = self.pattern.product
        return Channels(pattern, plan.multiply(self.weights, self._compute_right_factor()), factored=False)

    def to_dense(self) -> Tensor:
        """Return a dense `[channels, num_receivers, num_senders]` tensor, to inspect a small graph."""
        matrix, channels, flat_indices = self.materialize(), self.pattern.channels, self.pattern.flat_indices
        graph, num_nodes = matrix.pattern.graph, self.pattern.from_nodes.num_senders
        rows, columns = flat_indices[graph.receivers], flat_indices[graph.senders]
        index = rows % channels, rows // channels, columns // channels
        dense = self.weights.new_zeros(channels, num_nodes, num_nodes)
        return dense.index_put(index, matrix.weights[:, 0], accumulate=True)


def clamp_denominator(sums: Tensor) -> Tensor:
    """Clamp `sums` from below, so that an empty column stays zero and no gradient overflows."""
    return sums.clamp(min=torch.finfo(sums.dtype).tiny ** 0.8)
