"""Converts PyG graphs with node types or relations to the homogeneous layout that `Dataset` describes."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from gnn_runner.data.dataset import SPLITS
from gnn_runner.data.links import compute_degree_features
from gnn_runner.errors import InputError

# `ToUndirected` names the reverse of the relation NAME with this prefix.
REVERSE_PREFIX = "rev_"
_MASK_NAMES = tuple(f"{split}_mask" for split in SPLITS)


class GraphTypes(NamedTuple):
    """Name the values of `node_type` and `edge_type`. The attributes are those of `Dataset`."""

    node_types: tuple[str, ...] = ()
    relations: tuple[str, ...] = ()
    labelled_type: str | None = None
    notes: tuple[str, ...] = ()


def convert_typed_graphs(graphs: Sequence[Any], description: str) -> tuple[list[Data], GraphTypes]:
    """Return copies of `graphs`, all `Data` or all `HeteroData`, in which each type has its columns of `x`.

    With a `labelled_type`, `y` and the masks have one row for each node of that type, and those come first.

    Args:
        description: The name of the dataset in error messages.
    """
    if isinstance(graphs[0], HeteroData):
        return _HeteroConverter(graphs, description).convert_graphs()
    copies, notes = list(map(copy.copy, graphs)), list[str]()
    node_types, relations = (_renumber_types(copies, key, notes) for key in ("node_type", "edge_type"))
    if len(node_types) > 1:
        for graph in copies:
            graph.x = _separate_columns(graph, len(node_types))
    return copies, GraphTypes(node_types, relations, notes=tuple(notes))


def _renumber_types(graphs: Sequence[Data], key: str, notes: list[str]) -> tuple[str, ...]:
    """Replace the values of the attribute `key` by consecutive indices, and return their names."""
    if not any(key in graph for graph in graphs):
        return ()
    for graph in graphs:
        values, count = graph.get(key), graph.num_nodes if key == "node_type" else graph.num_edges
        if not isinstance(values, Tensor) or values.is_floating_point() or values.numel() != count:
            notes.append(f"{key} is ignored, because it is not one integer for each {key.split('_')[0]}.")
            return ()
    distinct_values = torch.cat([graph[key].flatten().long() for graph in graphs]).unique()
    for graph in graphs:
        graph[key] = torch.searchsorted(distinct_values, graph[key].flatten().long().contiguous())
    # `HeteroData.to_homogeneous` records the names.
    stored_names = getattr(graphs[0], f"_{key}_names", [])
    names = dict(enumerate(stored_names if key == "node_type" else _name_relations(stored_names)))
    return tuple(names.get(value, str(value)) for value in distinct_values.tolist())


def _separate_columns(graph: Data, type_count: int) -> Tensor:
    """Return `[nodes, type_count × width]`, with each node's features in the block of its type."""
    node_count = graph.num_nodes
    features = _build_type_features(graph.x, _compute_degree_features(graph.edge_index, node_count))
    x = features.new_zeros(node_count, type_count, features.shape[1])
    x[torch.arange(node_count), graph.node_type] = features
    return x.flatten(1)


def _compute_degree_features(edge_index: Tensor, node_count: int) -> Tensor:
    """Count the edges at both ends, because the nodes of one type may be only sources."""
    return compute_degree_features(edge_index.flatten().long().expand(2, -1), node_count)


def _build_type_features(x: Tensor | None, degree_features: Tensor) -> Tensor:
    """Return one type's block: an indicator column, followed by `x`, or by the degree if `x` is None."""
    return degree_features if x is None else torch.cat([degree_features[:, :1], _convert_to_matrix(x)], 1)


def _convert_to_matrix(values: Tensor) -> Tensor:
    return values.to_dense().unsqueeze(-1).flatten(1).float()


def _name_relations(edge_types: Sequence[EdgeType]) -> tuple[str, ...]:
    """Name each edge type by its relation, or by all three parts if that is ambiguous."""
    counts = Counter(relation for _, relation, _ in edge_types)
    return tuple(key[1] if counts[key[1]] == 1 else "__".join(key) for key in edge_types)


def _get_edge_features(store: Mapping[str, Any]) -> Tensor | None:
    values = store.get("edge_attr", store.get("edge_weight"))
    return None if values is None else _convert_to_matrix(values)


class _HeteroConverter:
    """Concatenate the stores of each `HeteroData` in one order, with the labelled node type first."""

    def __init__(self, graphs: Sequence[HeteroData], description: str) -> None:
        self._graphs, self._description = graphs, description
        first = graphs[0]
        if any(_list_features(graph) != _list_features(first) for graph in graphs[1:]):
            raise InputError(f"The graphs of {description} differ in their types or their feature widths.")
        self._edge_types: list[EdgeType] = first.edge_types
        if not self._edge_types:
            raise InputError(f"{description} has no edge_index.")
        names = dict.fromkeys([*first.node_types, *(name for key in self._edge_types for name in key[::2])])
        self._labelled_type = self._find_labelled_type(list(names))
        self._node_types = sorted(names, key=lambda name: name != self._labelled_type)

    def convert_graphs(self) -> tuple[list[Data], GraphTypes]:
        """Return the homogeneous graphs and the names of their types."""
        types = GraphTypes(tuple(self._node_types), _name_relations(self._edge_types), self._labelled_type)
        return list(map(self._convert_graph, self._graphs)), types

    def _find_labelled_type(self, node_types: Sequence[str]) -> str | None:
        """Return None if the labels belong to whole graphs, or if a graph of one node type has none."""
        first = self._graphs[0]
        names = [name for name, store in first.node_items() if "y" in store]
        if len(names) > 1:
            raise InputError(
                f"{self._description} has y on several node types: {', '.join(names)}. Keep it on the one to "
                f"predict, and remove the others, as in del data[{names[-1]!r}].y."
            )
        has_graph_labels = len(self._graphs) > 1 and getattr(first, "y", None) is not None
        if not (names or has_graph_labels or len(node_types) == len(self._graphs) == 1):
            raise InputError(
                f"{self._description} has no y on any of its node types: {', '.join(node_types)}. Set "
                f"data[{node_types[0]!r}].y, or that of another type. Link prediction needs one node type."
            )
        return names[0] if names else None

    def _convert_graph(self, graph: HeteroData) -> Data:
        stores = {name: dict(graph.node_items()).get(name, {}) for name in self._node_types}
        edges = {key: self._get_edge_index(graph, key) for key in self._edge_types}
        counts = {name: self._count_nodes(name, store, edges) for name, store in stores.items()}
        node_counts = torch.tensor(list(counts.values()))
        offsets = dict(zip(counts, (node_counts.cumsum(0) - node_counts).tolist(), strict=True))
        edge_index = torch.cat(
            [pairs + torch.tensor([[offsets[key[0]]], [offsets[key[2]]]]) for key, pairs in edges.items()], 1
        )
        node_type = torch.repeat_interleave(node_counts)
        if len(stores) == 1:
            x = stores[self._node_types[0]].get("x")
        else:
            degrees = _compute_degree_features(edge_index, len(node_type)).split(list(counts.values()))
            x = torch.block_diag(*map(_build_type_features, (s.get("x") for s in stores.values()), degrees))
        return Data(
            x=x,
            edge_index=edge_index,
            edge_attr=self._concatenate_edge_features(graph),
            node_type=node_type,
            edge_type=torch.repeat_interleave(torch.tensor([pairs.shape[1] for pairs in edges.values()])),
            num_nodes=len(node_type),
            **self._select_labels(graph, len(node_type)),
        )

    def _get_edge_index(self, graph: HeteroData, key: EdgeType) -> Tensor:
        pairs = graph[key].get("edge_index")
        if not isinstance(pairs, Tensor) or pairs.dim() != 2 or len(pairs) != 2:
            raise InputError(
                f"The edge type {key} of {self._description} has no edge_index of shape [2, edges]."
            )
        return pairs.long()

    def _count_nodes(self, name: str, store: Mapping[str, Any], edges: Mapping[EdgeType, Tensor]) -> int:
        """Return the size of the node type `name`. An invalid index would select a node of another type."""
        ends = [pairs[side] for key, pairs in edges.items() for side in (0, 1) if key[::2][side] == name]
        minimum = min((int(indices.min()) for indices in ends if len(indices)), default=0)
        maximum = max((int(indices.max()) for indices in ends if len(indices)), default=-1)
        sizes = {"num_nodes": store["num_nodes"]} if "num_nodes" in store else {}
        sizes |= {key: len(store[key]) for key in ("x", "y", *_MASK_NAMES) if key in store}
        count = next(iter(sizes.values()), maximum + 1)
        subject = f"The node type {name} of {self._description}"
        if len(set(sizes.values())) > 1:
            listing = ", ".join(f"{key} {size:,}" for key, size in sizes.items())
            raise InputError(f"{subject} has attributes with different node counts: {listing}.")
        if minimum < 0 or maximum >= count:
            raise InputError(
                f"{subject} has {count:,} nodes, but an edge_index has {minimum if minimum < 0 else maximum}."
            )
        return count

    def _concatenate_edge_features(self, graph: HeteroData) -> Tensor | None:
        """Give each relation its own columns. A reverse relation shares those of its original."""
        blocks: dict[tuple[EdgeType, int], list[tuple[int, Tensor]]] = {}
        edge_count = 0
        for key in self._edge_types:
            count = graph[key].edge_index.shape[1]
            if (features := _get_edge_features(graph[key])) is not None:
                if len(features) != count:
                    raise InputError(
                        f"The edge type {key} of {self._description} has {count:,} edges, but features for "
                        f"{len(features):,}."
                    )
                original = key[2], key[1].removeprefix(REVERSE_PREFIX), key[0]
                is_reverse = key[1].startswith(REVERSE_PREFIX) and original in self._edge_types
                owner = original if is_reverse else key
                blocks.setdefault((owner, features.shape[1]), []).append((edge_count, features))
            edge_count += count
        if not blocks:
            return None
        widths = [width for _, width in blocks]
        edge_attr = torch.zeros(edge_count, sum(widths))
        for columns, members in zip(edge_attr.split(widths, 1), blocks.values(), strict=True):
            for start_index, features in members:
                columns[start_index : start_index + len(features)] = features
        return edge_attr

    def _select_labels(self, graph: HeteroData, node_count: int) -> dict[str, Tensor]:
        if self._labelled_type is not None:
            store = graph[self._labelled_type]
            labels = {key: store.get(key) for key in ("y", *_MASK_NAMES) if key == "y" or key in store}
        elif len(self._graphs) > 1:
            labels = {"y": getattr(graph, "y", None)}
        else:
            labels = {"y": torch.full((node_count,), torch.nan)}
        for key, values in labels.items():
            if not isinstance(values, Tensor):
                raise InputError(f"{self._description} has a graph whose {key} is not a tensor.")
        return {key: torch.atleast_1d(values) for key, values in labels.items()}


def _list_features(graph: HeteroData) -> dict[Any, list[Any]]:
    """Return the shape of one row of each feature attribute, by node or edge type."""
    return {
        key: [store[name].shape[1:] for name in ("x", "edge_attr", "edge_weight") if name in store]
        for key, store in [*graph.node_items(), *graph.edge_items()]
    }
