"""The sets of other rows whose labels are summarized, for labels on nodes and for labels on edges."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import final

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.label_features.visibility import Incidence, Indices, mix_bits

EdgeSelection = NDArray[np.int64] | slice


@dataclass(frozen=True, eq=False)
class Neighborhoods(ABC):
    """A graph whose nodes or edges are the rows. A neighborhood is all rows that share a key with a row.

    Attributes:
        edge_index: `[2, edge_count]`. An undirected edge may be listed in one direction or in both.
        node_keys: An integer for each node, which does not depend on the order of the nodes.
        edge_type: Each edge's index in `relations`, or None.
    """

    edge_index: NDArray[np.int64]
    node_keys: NDArray[np.int64]
    directed: bool
    edge_type: NDArray[np.int64] | None = None
    relations: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        """The name of each result of `iterate_incidences`."""
        prefixes = [f"{relation}: " for relation in self.relations] or [""]
        return [prefix + name for prefix in prefixes for name in self._get_relation_names()]

    def iterate_incidences(
        self, edges: EdgeSelection, edge_steps: Indices | None
    ) -> Iterator[tuple[Incidence, Incidence]]:
        """Yield the keys that rows read and the keys that they write, for the subgraph of `edges`."""
        indices = np.arange(self.edge_index.shape[1])[edges] if isinstance(edges, slice) else edges
        edge_type = None if self.edge_type is None else self.edge_type[edges]
        for relation in range(max(1, len(self.relations))):
            relation_indices = indices if edge_type is None else indices[edge_type == relation]
            yield from self._iterate_relation(indices, relation_indices, edge_steps)

    @abstractmethod
    def compute_group_keys(self) -> NDArray[np.integer]:
        """Return a key for each row. Rows with equal keys may hold copies of one label."""

    def index_groups(self, group_keys: NDArray[np.integer]) -> NDArray[np.intp]:
        """Return each row's group, given the result of `compute_group_keys`."""
        return np.unique(group_keys, return_inverse=True)[1]

    @abstractmethod
    def find_edges(self, row: int) -> NDArray[np.int64]:
        """Return the indices of all edges that can affect the neighborhoods of `row`."""

    @abstractmethod
    def get_rows_on_edges(self, edges: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the rows that are deleted together with `edges`."""

    @abstractmethod
    def _get_relation_names(self) -> list[str]: ...

    @abstractmethod
    def _iterate_relation(
        self, edges: NDArray[np.int64], relation_edges: NDArray[np.int64], edge_steps: Indices | None
    ) -> Iterator[tuple[Incidence, Incidence]]: ...

    def _find_incident_edges(self, nodes: NDArray[np.int64] | list[int]) -> NDArray[np.int64]:
        node_mask = np.zeros(len(self.node_keys), bool)
        node_mask[nodes] = True
        return np.flatnonzero(node_mask[self.edge_index].any(0))


@final
class NodeNeighborhoods(Neighborhoods):
    """A node's distinct neighbors, and the nodes that share each of those neighbors with it."""

    def compute_group_keys(self) -> NDArray[np.integer]:
        return self.node_keys

    def index_groups(self, group_keys: NDArray[np.integer]) -> NDArray[np.intp]:
        # Equal keys are no copies: rows without ids have the same row numbers in each appended file.
        return np.arange(len(group_keys))

    def find_edges(self, row: int) -> NDArray[np.int64]:
        return self._find_incident_edges(self.edge_index[:, self._find_incident_edges([row])].ravel())

    def get_rows_on_edges(self, edges: NDArray[np.int64]) -> NDArray[np.int64]:
        return edges[:0]

    def _get_relation_names(self) -> list[str]:
        kinds = ("source", "target") if self.directed else ("neighbor",)
        return [name for kind in kinds for name in (f"{kind}s", f"nodes with a shared {kind}")]

    def _iterate_relation(
        self, edges: NDArray[np.int64], relation_edges: NDArray[np.int64], edge_steps: Indices | None
    ) -> Iterator[tuple[Incidence, Incidence]]:
        sources, targets = self.edge_index.take(relation_edges, axis=1)
        steps = None if edge_steps is None else edge_steps[relation_edges]
        if self.directed:
            incidences = [
                _merge_parallel_edges(*ends, steps) for ends in ((targets, sources), (sources, targets))
            ]
        else:
            lower, upper, steps = _merge_parallel_edges(
                np.minimum(sources, targets), np.maximum(sources, targets), steps
            )
            steps = None if steps is None else np.tile(steps, 2)
            incidences = [Incidence(np.concatenate([lower, upper]), np.concatenate([upper, lower]), steps)]
        nodes = np.arange(len(self.node_keys), dtype=np.int32)
        for neighbors in incidences:
            yield neighbors, Incidence(nodes, nodes)
            yield neighbors, neighbors


@final
class EdgeNeighborhoods(Neighborhoods):
    """The edges at an edge's source, at its target, and between the same two nodes."""

    def compute_group_keys(self) -> NDArray[np.integer]:
        # `group_edges` matches mirrored rows by their labels. These groups contain those, and read no label.
        source_keys, target_keys = self.node_keys[self.edge_index]
        keys = mix_bits(source_keys) + mix_bits(target_keys)
        if not self.directed:
            return keys
        pairs, reversed_pairs = self._pair_keys
        counts = np.bincount(pairs, minlength=1 + reversed_pairs.max(initial=0))
        is_separate = (counts[pairs] > 1) & ((counts[reversed_pairs] == 0) | (pairs == reversed_pairs))
        return keys + np.where(is_separate, np.arange(len(keys)), 0).astype(np.uint64)

    def find_edges(self, row: int) -> NDArray[np.int64]:
        return self._find_incident_edges(self.edge_index[:, row])

    def get_rows_on_edges(self, edges: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.unique(edges)

    @cached_property
    def _pair_keys(self) -> tuple[Indices, Indices]:
        """The key of each edge's pair of nodes, and that of the reversed pair."""
        sources, targets = self.edge_index
        pairs = np.minimum(sources, targets) << 32 | np.maximum(sources, targets)
        keys = np.unique(pairs, return_inverse=True)[1].astype(np.int32)
        return (
            (2 * keys + (sources > targets), 2 * keys + (sources < targets))
            if self.directed
            else (keys, keys)
        )

    def _get_relation_names(self) -> list[str]:
        prepositions = ("from", "to") if self.directed else ("at",)
        names = [f"edges {word} the {end}" for end, word in product(("source", "target"), prepositions)]
        return [*names, "edges of the pair", *["edges of the reversed pair"] * self.directed]

    def _iterate_relation(
        self, edges: NDArray[np.int64], relation_edges: NDArray[np.int64], edge_steps: Indices | None
    ) -> Iterator[tuple[Incidence, Incidence]]:
        readers, writers = edges.astype(np.int32), relation_edges.astype(np.int32)
        sources, targets = self.edge_index.take(writers, axis=1).astype(np.int32)
        writes = [Incidence(writers, sources), Incidence(writers, targets)]
        if not self.directed:
            mask = sources != targets
            writes = [Incidence(np.append(writers, writers[mask]), np.append(sources, targets[mask]))]
        for nodes, incidence in product(self.edge_index.take(readers, axis=1).astype(np.int32), writes):
            yield Incidence(readers, nodes), incidence
        for keys in self._pair_keys[: 1 + self.directed]:
            yield Incidence(readers, keys[readers]), Incidence(writers, self._pair_keys[0][writers])


def _merge_parallel_edges(
    rows: NDArray[np.int64], keys: NDArray[np.int64], steps: Indices | None
) -> Incidence:
    """Return the distinct pairs of different nodes, each with its earliest step."""
    mask = rows != keys
    pairs = (rows << 32 | keys)[mask]
    if steps is None:
        pairs.sort()
    else:
        order = pairs.argsort()
        pairs, steps = pairs[order], steps[mask][order]
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    pairs, steps = pairs[starts], None if steps is None else np.minimum.reduceat(steps, starts)
    return Incidence((pairs >> 32).astype(np.int32), pairs.astype(np.int32), steps)
