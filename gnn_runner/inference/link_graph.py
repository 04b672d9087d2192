"""The graph on which a saved link prediction model scores node pairs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.dataset import SPLITS, Dataset, create_split_masks
from gnn_runner.data.links import LINK_TASK
from gnn_runner.data.negative_sampling import (
    Pairs,
    compute_pair_keys,
    find_candidates,
    find_first_occurrences,
)
from gnn_runner.data.tables.snapshots import Snapshot
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.inference.pair_table import NodeLookup
from gnn_runner.tasks.base import Columns

MAX_SUGGESTED_IDS = 5000


@dataclass(frozen=True, eq=False)
class LinkGraph:
    """Holds the nodes, the message edges and the known links.

    Attributes:
        graph: The encoder's `x`, `edge_index` and `edge_attr`.
        directed: As in `Dataset`.
        ids: Each node's id.
        links: `[2, link_count]`, all known edges, whether or not they carry messages.
        set_indices: Each link's index in `SPLITS`, or -1.
        snapshot: For tables, the origin of `graph`.
        node_types, endpoint_types: For typed tables, the type of each node, and those of a link's ends.
    """

    graph: Data
    directed: bool
    ids: NDArray[Any]
    links: Pairs
    set_indices: NDArray[np.int64]
    snapshot: Snapshot | None = None
    node_types: NDArray[np.object_] | None = None
    endpoint_types: tuple[str, str] | None = None

    @cached_property
    def type_masks(self) -> NDArray[np.bool_] | None:
        """`[2, node_count]`, the nodes that have the type of a source and of a target. None without types."""
        if self.node_types is None or self.endpoint_types is None:
            return None
        return np.stack([self.node_types == name for name in self.endpoint_types])

    @cached_property
    def lookups(self) -> list[NodeLookup]:
        """The lookup of a source's id, and that of a target's."""
        if self.type_masks is None:
            return [NodeLookup(self.ids)] * 2
        return [NodeLookup(self.ids, mask) for mask in self.type_masks]

    def get_id_columns(self) -> Columns:
        """Return each node's `id`, and its `type` if there are types."""
        return {"id": self.ids} | ({} if self.node_types is None else {"type": self.node_types})

    def require_node(self, key: str, node_id: str, side: int = 0) -> int:
        """Return the index of a source (`side` 0) or target (1), or raise `InputError` naming `key`."""
        if (index := self.lookups[side].find_index(node_id)) < 0:
            hint = suggest_names(node_id, self.ids[:MAX_SUGGESTED_IDS]) if self.ids.dtype == object else ""
            raise InputError(f"{key}: there is no node {node_id!r}. {hint * hint.startswith('Did')}")
        return index

    def create_dataset(self, pairs: Tensor) -> Dataset:
        """Return a link-level dataset whose rows are `pairs`, `[2, pair_count]`, with placeholder labels."""
        rows = {"ends": pairs, "y": torch.zeros(pairs.shape[1], 1)}
        masks = create_split_masks(torch.full_like(pairs[0], -1))
        graph = Data(**self.graph.to_dict() | rows | masks)
        return Dataset((graph,), LINK_TASK, ("link",), "link", self.directed)

    def find_sides(self) -> Tensor | None:
        """Return the `[2, node_count]` masks of sources and targets, or None unless the links are bipartite.

        A node without links counts as a source.
        """
        if (type_masks := self.type_masks) is not None and not (type_masks[0] & type_masks[1]).any():
            return torch.from_numpy(type_masks)
        # As in training, a pair has the direction of its first edge.
        links = self.links[:, find_first_occurrences(self.links)]
        sides = torch.from_numpy(find_candidates(links, len(self.ids), directed=False))
        return self._restrict_sides(sides)

    def _restrict_sides(self, sides: Tensor) -> Tensor | None:
        is_bipartite = sides.any() and not sides.all()
        sides = torch.stack([sides[0] | ~sides[1], sides[1]]) if is_bipartite else torch.ones_like(sides)
        if self.type_masks is not None:
            sides &= torch.from_numpy(self.type_masks)
        return None if sides.all() else sides

    def get_annotations(self, pairs: Pairs) -> Columns:
        """Return whether each of `pairs` has an edge in either direction, and the earliest split of one."""
        link_keys, keys = compute_pair_keys(self.links), compute_pair_keys(pairs)
        order = np.lexsort([self.set_indices % (len(SPLITS) + 1), link_keys])
        indices = order.take(link_keys[order].searchsorted(keys), mode="clip")
        is_linked = link_keys[indices] == keys
        split_names = np.array([*SPLITS, None], object)[np.where(is_linked, self.set_indices[indices], -1)]
        return {"linked": is_linked, "split": split_names}
