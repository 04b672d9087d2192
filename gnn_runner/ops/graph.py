"""The compressed sparse row (CSR) graph that all primitives take."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnn_runner.errors import InputError

MAX_INDEX = torch.iinfo(torch.int32).max

# The number of nodes, or for a bipartite graph the numbers of source and destination nodes.
NodeCount = int | tuple[int, int]


# Instances are never modified. The class is not frozen, because torch.compile could not cache them.
@dataclass(eq=False)
class CsrGraph:
    """Edges grouped by receiver (CSR). Duplicate edges and self-loops are ordinary entries.

    In a subgraph with fewer receivers than senders, receiver `i` is the same node as sender `i`.
    For a sparse matrix, rows are receivers, columns are senders, and entries are weights.

    Neither the constructor nor the kernels validate the fields. Use `from_edge_index` or `from_matrix`.

    Attributes:
        offsets: int32 `[receivers + 1]`. Receiver `i` has the edges `offsets[i]:offsets[i + 1]`.
        senders: int32 `[edges]`.
        num_senders: One more than the largest index that `senders` may hold.
        weights: `[edges, 1]`, fixed values such as a degree normalisation.
        edge_attr: `[edges, edge_dim]`, the edge features.
        edge_ids: `[edges]`, each edge's column in the original `edge_index`. Added self-loops are numbered
            after those columns, and an added copy of column `i` is `~i`. None in a subgraph.
        edge_mask: `[edges, 1]`, an explainer's factor on each message. Layers apply it, primitives do not.
        edge_type: int32 `[edges]`, each edge's relation.
    """

    offsets: Tensor
    senders: Tensor
    num_senders: int
    weights: Tensor | None = None
    edge_attr: Tensor | None = None
    edge_ids: Tensor | None = None
    edge_mask: Tensor | None = None
    edge_type: Tensor | None = None

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        num_nodes: NodeCount,
        *,
        self_loops: bool = False,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> "CsrGraph":
        """Convert PyG's `[2, edges]` (sender, receiver).

        Args:
            num_nodes: With a pair, the senders of the result are the destination nodes followed by the source
                nodes, and a self-loop joins the source and destination nodes that have the same index.
            self_loops: Add one to each node that has none. Its weight is 1, and its features are the mean
                over the node's incoming edges.
            edge_weight: `[edges]`.
            edge_attr: `[edges, edge_dim]`, or `[edges]` for one feature.
        """
        validate_edge_index(edge_index, num_nodes)
        source_count, receiver_count = (num_nodes, num_nodes) if isinstance(num_nodes, int) else num_nodes
        endpoints = edge_index
        if self_loops:
            endpoints = add_remaining_self_loops(edge_index, min(source_count, receiver_count))
        graph, order = cls.from_valid_edge_index(endpoints, receiver_count)
        if not isinstance(num_nodes, int):
            graph = replace(
                graph, senders=graph.senders + receiver_count, num_senders=source_count + receiver_count
            )
        edge_count = edge_index.shape[1]
        if edge_weight is not None:
            if edge_weight.shape not in ((edge_count,), (edge_count, 1)):
                raise InputError(
                    f"edge_weight must have shape [{edge_count}], not {list(edge_weight.shape)}."
                )
            weights = functional.pad(edge_weight.flatten(), (0, len(order) - edge_count), value=1)
            graph = graph.with_weights(weights.index_select(0, order))
        if edge_attr is not None:
            features = _append_loop_features(edge_attr, endpoints[1], edge_count, receiver_count)
            graph = replace(graph, edge_attr=features.index_select(0, order))
        return graph

    @classmethod
    def from_valid_edge_index(cls, edge_index: Tensor, num_nodes: int) -> tuple["CsrGraph", Tensor]:
        """Convert a validated `edge_index`. Also return each CSR edge's column index in `edge_index`."""
        _validate_size(edge_index.shape[1])
        if _supports_numpy(edge_index):
            offsets, order, senders = _import_indexing().group_edges(edge_index, num_nodes)
        else:
            senders, receivers = edge_index.int().unbind()
            offsets, order, senders = _group_by(receivers, num_nodes, senders)
        return cls(offsets, senders, num_nodes, edge_ids=order), order

    @classmethod
    def from_groups(cls, group_index: Tensor, num_groups: int) -> "CsrGraph":
        """Build the graph in which receiver `group_index[i]` has an edge from sender `i`."""
        return cls(*_group_by(group_index.int(), num_groups)[:2], len(group_index))

    @classmethod
    def from_matrix(cls, matrix: Tensor) -> "CsrGraph":
        """Convert the non-zero entries of a dense or sparse two-dimensional tensor."""
        entries = matrix.to_sparse_coo().coalesce()
        rows, columns = entries.indices()
        _validate_size(max(len(rows), *matrix.shape))
        offsets = _compute_offsets(torch.bincount(rows, minlength=matrix.shape[0]))
        return cls(offsets, columns.int(), matrix.shape[1], entries.values().unsqueeze(1))

    @property
    def num_receivers(self) -> int:
        return self.offsets.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.senders.shape[0]

    @cached_property
    def degrees(self) -> Tensor:
        """The number of edges into each receiver."""
        return self.offsets.diff()

    @property
    def receivers(self) -> Tensor:
        """The receiver of each edge."""
        if _supports_numpy(self.offsets):
            return _import_indexing().expand_offsets(self.offsets, self.num_edges)
        return torch.repeat_interleave(self.degrees, output_size=self.num_edges)

    @cached_property
    def transposed(self) -> tuple["CsrGraph", Tensor]:
        """The graph with every edge reversed, and the index in this graph of each of its edges."""
        offsets, order, receivers = _group_by(self.senders, self.num_senders, self.receivers)
        return CsrGraph(offsets, receivers, self.num_receivers), order

    @cached_property
    def cache(self) -> dict[str, Any]:
        """Structures that a layer derives from this graph, by name. They are freed with the graph."""
        return {}

    def get_weights(self, dtype: torch.dtype) -> Tensor:
        """Return `weights` as `dtype`, or raise `ValueError` if it is None."""
        if self.weights is None:
            raise ValueError("graph.weights is None. Build the graph with the layer's prepare().")
        return self.weights.to(dtype)

    def get_edge_attr(self, dtype: torch.dtype) -> Tensor:
        """Return `edge_attr` as `dtype`, or raise `InputError` if it is None."""
        if self.edge_attr is None:
            raise InputError("graph.edge_attr is None. Pass edge_attr to the layer's prepare().")
        return self.edge_attr.to(dtype)

    def get_edge_type(self) -> Tensor:
        """Return `edge_type`, or raise `InputError` if it is None."""
        if self.edge_type is None:
            raise InputError("graph.edge_type is None. Pass edge_type to the layer's prepare().")
        return self.edge_type

    def with_weights(self, weights: Tensor) -> "CsrGraph":
        """Return the same edges with `weights`, of shape `[edges]`."""
        return replace(self, weights=weights.unsqueeze(1))

    def with_mean_weights(self) -> "CsrGraph":
        """Return the same edges with weights that average each receiver's incoming edges."""
        if _supports_numpy(self.offsets) and torch.get_default_dtype() is torch.float32:
            return replace(self, weights=_import_indexing().compute_mean_weights(self.offsets))
        return self.with_weights(self.degrees.reciprocal().index_select(0, self.receivers))

    def select(self, receivers: Tensor) -> "CsrGraph":
        """Select the edges into `receivers`, which are relabelled in that order. Senders are unchanged."""
        return self.select_edges(receivers)[0]

    def select_edges(self, receivers: Tensor) -> tuple["CsrGraph", Tensor]:
        """Return the result of `select`, and the index in this graph of each selected edge."""
        degrees = self.degrees[receivers]
        offsets = _compute_offsets(degrees)
        shift = torch.repeat_interleave(self.offsets[receivers] - offsets[:-1], degrees)
        edges = shift + torch.arange(len(shift), dtype=torch.int32, device=shift.device)
        return self.gather_edges(offsets, edges), edges

    def gather_edges(self, offsets: Tensor, edges: Tensor) -> "CsrGraph":
        """Select the indices `edges`, with their weights, features and types, grouped by `offsets`."""
        weights, edge_attr, edge_type = (
            None if values is None else values.index_select(0, edges)
            for values in (self.weights, self.edge_attr, self.edge_type)
        )
        senders = self.senders.index_select(0, edges)
        return CsrGraph(offsets, senders, self.num_senders, weights, edge_attr, edge_type=edge_type)

    def to_dense(self) -> Tensor:
        """Return the matrix `[receivers, senders]` whose entries are `weights`, or 1 if that is None."""
        entries = (
            self.senders.new_ones(self.num_edges, dtype=torch.float32)
            if self.weights is None
            else self.weights[:, 0]
        )
        matrix = entries.new_zeros(self.num_receivers, self.num_senders)
        return matrix.index_put_((self.receivers, self.senders), entries, accumulate=True)

    def to(self, device: torch.device) -> "CsrGraph":
        optional_fields = self.weights, self.edge_attr, self.edge_ids, self.edge_mask, self.edge_type
        moved_fields = [None if tensor is None else tensor.to(device) for tensor in optional_fields]
        return CsrGraph(self.offsets.to(device), self.senders.to(device), self.num_senders, *moved_fields)


def add_remaining_self_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Append a self-loop for each node that has none."""
    if _supports_numpy(edge_index):
        return _import_indexing().append_missing_loops(edge_index, num_nodes)
    edge_index = edge_index.int()
    senders, receivers = edge_index.unbind()
    loops = torch.arange(num_nodes, dtype=torch.int32, device=senders.device)
    if (is_loop := senders == receivers).any():
        loops = loops.masked_select(senders.masked_select(is_loop).bincount(minlength=num_nodes) == 0)
    return torch.cat([edge_index, loops.expand(2, -1)], dim=1)


def _append_loop_features(edge_attr: Tensor, receivers: Tensor, edge_count: int, num_nodes: int) -> Tensor:
    """Append a row for each of `receivers[edge_count:]`: the mean of that node's incoming `edge_attr`."""
    if edge_attr.dim() not in (1, 2) or len(edge_attr) != edge_count:
        raise InputError(f"edge_attr must have shape [{edge_count}, edge_dim], not {list(edge_attr.shape)}.")
    if edge_attr.dim() == 1:
        edge_attr = edge_attr.unsqueeze(1)
    if len(receivers) == edge_count:
        return edge_attr
    targets, loops = receivers.long().split([edge_count, len(receivers) - edge_count])
    sums = edge_attr.new_zeros(num_nodes, edge_attr.shape[1]).index_add(0, targets, edge_attr)
    counts = targets.bincount(minlength=num_nodes).clamp(min=1).unsqueeze(1)
    return torch.cat([edge_attr, sums[loops] / counts[loops]])


def validate_edge_index(edge_index: Tensor, num_nodes: NodeCount) -> None:
    """Raise `InputError` unless `edge_index` is `[2, edges]` integers in `range(num_nodes)`."""
    if edge_index.dim() != 2 or edge_index.shape[0] != 2 or edge_index.is_floating_point():
        raise InputError(
            f"edge_index must be integers of shape [2, edges], not {edge_index.dtype} "
            f"of shape {list(edge_index.shape)}."
        )
    if isinstance(num_nodes, int):
        _validate_size(edge_index.shape[1] + num_nodes)
        _validate_node_indices(edge_index, num_nodes, "node")
    else:
        _validate_size(edge_index.shape[1] + sum(num_nodes))
        _validate_node_indices(edge_index[0], num_nodes[0], "source node")
        _validate_node_indices(edge_index[1], num_nodes[1], "destination node")


def _validate_node_indices(indices: Tensor, node_count: int, noun: str) -> None:
    if indices.numel():
        low, high = map(int, torch.aminmax(indices))
        if low < 0 or high >= node_count:
            raise InputError(
                f"edge_index names {noun} {low if low < 0 else high}, but there are {node_count} {noun}s."
            )


def _validate_size(count: int) -> None:
    if count > MAX_INDEX:
        raise InputError(f"A graph holds at most {MAX_INDEX:,} edges and nodes; this one has {count:,}.")


def _compute_offsets(counts: Tensor) -> Tensor:
    return functional.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))


def _group_by(keys: Tensor, num_keys: int, values: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Return each key's CSR offset, the permutation that stably sorts `keys`, and `values` permuted."""
    if _supports_numpy(keys):
        return _import_indexing().group_by(keys, num_keys, values)
    # bincount would cause a host-device synchronization.
    sorted_keys, order = keys.sort(stable=True)
    bounds = torch.arange(num_keys + 1, dtype=keys.dtype, device=keys.device)
    sorted_values = keys[:0] if values is None else values[order]
    return torch.searchsorted(sorted_keys, bounds, out_int32=True), order.int(), sorted_values


def _supports_numpy(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


@cache
def _import_indexing() -> ModuleType:
    """Import the indexing kernels lazily, so that a command that builds no graph does not load Numba."""
    from gnn_runner.ops.cpu import indexing

    return indexing
