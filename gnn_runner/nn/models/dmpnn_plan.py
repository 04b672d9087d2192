"""The sparse matrices with which D-MPNN passes messages between directed edges."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gnn_runner.nn.layer import aggregate_neighbors, with_unit_weights
from gnn_runner.nn.row_partition import RowPartition, create_selection
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.graph import validate_edge_index

# With more classes per row than this, deduplication saves too little.
MAX_DISTINCT_FRACTION = 0.5


class EdgeUpdate(NamedTuple):
    """Hold the 0-1 matrices of one update. An old or a new state belongs to an edge or to a class of edges.

    Attributes:
        incoming: `[nodes, old states]`, which sums each node's incoming edges.
        senders: `[new states, nodes]`, which selects each edge's sender.
        reverse: The factors, in order of application, of the `[new states, old states]` matrix that sums the
            edges opposite to each edge. With parallel edges there are two, so that their size stays linear.
        initial: `[new states, initial states]`, or None for the identity.
    """

    incoming: CsrGraph
    senders: CsrGraph
    reverse: tuple[CsrGraph, ...]
    initial: CsrGraph | None = None

    @classmethod
    def from_edge_index(cls, edge_index: Tensor, num_nodes: int) -> "EdgeUpdate":
        """Convert PyG's `[2, num_edges]` (sender, receiver). Each edge has its own state."""
        validate_edge_index(edge_index, num_nodes)
        senders, receivers = edge_index.long().unbind()
        keys = torch.cat([senders * num_nodes + receivers, receivers * num_nodes + senders])
        pairs, pair_indices = keys.unique(return_inverse=True)
        own_pairs, reverse_pairs = pair_indices.view(2, -1).unbind()
        edges_by_pair = with_unit_weights(CsrGraph.from_groups(own_pairs, len(pairs)))
        if (edges_by_pair.degrees > 1).any():
            reverse = [edges_by_pair, create_selection(reverse_pairs, len(pairs))]
        else:
            reverse = [edges_by_pair.select(reverse_pairs)]
        incoming = with_unit_weights(CsrGraph.from_groups(receivers, num_nodes))
        return cls(incoming, create_selection(senders, num_nodes), tuple(reverse))

    def to(self, device: torch.device) -> "EdgeUpdate":
        reverse = tuple(factor.to(device) for factor in self.reverse)
        initial = self.initial and self.initial.to(device)
        return EdgeUpdate(self.incoming.to(device), self.senders.to(device), reverse, initial)

    def compute_messages(
        self, states: Tensor, multiply: Callable[[CsrGraph, Tensor], Tensor] = aggregate_neighbors
    ) -> Tensor:
        """Sum, for each edge v → w, the `states` of the edges k → v with k ≠ w."""
        reverse_states = states
        for factor in self.reverse:
            reverse_states = multiply(factor, reverse_states)
        return multiply(self.senders, multiply(self.incoming, states)) - reverse_states

    def refine_classes(self, initial: RowPartition, old: RowPartition) -> RowPartition:
        """Group the edges that have the same `initial` class, and predecessors of the same `old` classes.

        A multiset of classes is identified by the sum of their random 64-bit keys.
        """
        generator = torch.Generator().manual_seed(0)
        keys = torch.empty(old.class_count, dtype=torch.long).random_(-(2**63), None, generator=generator)
        sums = self.compute_messages(keys[old.classes], _sum_integers)
        return RowPartition.from_equal_rows(initial.classes, sums)

    def merge_states(self, initial: RowPartition, old: RowPartition, new: RowPartition) -> "EdgeUpdate":
        """Convert an update between edges to one from the `old` classes of edges to the `new` ones."""
        reverse = [old.relabel_senders(self.reverse[0]), *self.reverse[1:]]
        reverse[-1] = reverse[-1].select(new.representatives)
        return EdgeUpdate(
            old.relabel_senders(self.incoming),
            self.senders.select(new.representatives),
            tuple(reverse),
            initial.expansion.select(new.representatives),
        )


class MessagePlan(NamedTuple):
    """Hold all sparse matrices of D-MPNN on one graph.

    Attributes:
        senders: `[initial states, nodes or their classes]`, which selects each edge's sender.
        incoming: `[nodes, last states]`, which sums each node's incoming edges.
        nodes: The classes of nodes with equal features, or None if the plan is for any features.
        edges: The classes of edges with equal initial states, or None likewise.
    """

    senders: CsrGraph
    updates: tuple[EdgeUpdate, ...]
    incoming: CsrGraph
    nodes: RowPartition | None = None
    edges: RowPartition | None = None

    @classmethod
    def from_edge_index(cls, edge_index: Tensor, num_nodes: int, update_count: int) -> "MessagePlan":
        """Plan one state per edge, in the order of `edge_index`."""
        update = EdgeUpdate.from_edge_index(edge_index, num_nodes)
        return cls(update.senders, (update,) * update_count, update.incoming)

    def deduplicate(self, x: Tensor, edge_attr: Tensor | None, has_dropout: bool) -> "MessagePlan":
        """Plan one state per class of edges whose states are equal for these features and any weights.

        Molecules have few kinds of atoms and bonds, so a batch has far fewer such classes than edges.
        With `has_dropout`, only the initial states are shared.
        """
        edge_count = self.senders.num_receivers
        if not edge_count:
            return self
        nodes = RowPartition.from_equal_rows(x)
        senders = nodes.relabel_senders(self.senders)
        edge_features = () if edge_attr is None else (edge_attr,)
        old = initial = RowPartition.from_equal_rows(senders.senders, *edge_features)
        if initial.class_count > MAX_DISTINCT_FRACTION * edge_count:
            return self
        updates, singletons = [], RowPartition(torch.arange(edge_count).int(), torch.arange(edge_count))
        for update in self.updates:
            new = singletons if has_dropout else update.refine_classes(initial, old)
            updates.append(update.merge_states(initial, old, new))
            old = new
        senders, incoming = senders.select(initial.representatives), old.relabel_senders(self.incoming)
        return MessagePlan(senders, tuple(updates), incoming, nodes, initial)

    def to(self, device: torch.device) -> "MessagePlan":
        # The updates between edges are one object, whose matrices are transposed once.
        moved = {id(update): update.to(device) for update in self.updates}
        return MessagePlan(
            self.senders.to(device),
            tuple(moved[id(update)] for update in self.updates),
            self.incoming.to(device),
            self.nodes and self.nodes.to(device),
            self.edges and self.edges.to(device),
        )


def _sum_integers(graph: CsrGraph, values: Tensor) -> Tensor:
    """Sum the senders' int64 `values` for each receiver, modulo 2⁶⁴."""
    return values.new_zeros(graph.num_receivers).index_add_(0, graph.receivers, values[graph.senders])
