"""A synthetic graph of any size, with the heavy-tailed degrees of real ones."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch_geometric.data import Data

from gnn_runner.data.cache import Arrays, load_cached_arrays
from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.splits import DEFAULT_FRACTIONS, split_randomly
from gnn_runner.errors import InputError
from gnn_runner.memory import get_available_memory
from gnn_runner.validation import validate_arguments

CLASS_COUNT, FEATURE_COUNT = 8, 64
# How far a class's average node lies from the origin, against noise of 1 in every feature.
CLASS_SIGNAL = 1.0
HOMOPHILY = 0.5
BYTES_PER_NODE, BYTES_PER_EDGE = 4 * FEATURE_COUNT + 48, 32


@validate_arguments
def load_generated(
    num_nodes: Annotated[int, Field(ge=10 * CLASS_COUNT)] = 170_000,
    num_edges: Annotated[int, Field(ge=0, multiple_of=2)] = 2_300_000,
) -> Dataset:
    """Generate an undirected graph with node labels. `num_edges` counts each link in both directions."""
    cache_key = {"size": f"{num_nodes} {num_edges}".encode()}
    arrays = load_cached_arrays("generated", cache_key, lambda: _generate_arrays(num_nodes, num_edges))
    x, edge_index, y, split = (torch.from_numpy(arrays[name]) for name in ("x", "edge_index", "y", "split"))
    graph = Data(x=x, edge_index=edge_index, y=y, **create_split_masks(split))
    return Dataset(
        (graph,), "multiclass", tuple(map(str, range(CLASS_COUNT))), synthetic=True, is_memory_mapped=True
    )


def _generate_arrays(node_count: int, edge_count: int) -> Arrays:
    required_bytes, available_bytes = (
        node_count * BYTES_PER_NODE + edge_count * BYTES_PER_EDGE,
        get_available_memory(),
    )
    if required_bytes > available_bytes:
        raise InputError(
            f"dataset.num_nodes={node_count} and dataset.num_edges={edge_count} "
            f"need {required_bytes / 1e9:,.1f} GB, "
            f"and {available_bytes / 1e9:,.1f} GB are free."
        )
    generator, link_count = np.random.default_rng(0), edge_count // 2
    # A node of rank r is drawn in proportion to r^(-2/3), so degrees follow a power law with exponent 2.5.
    source_ranks, target_ranks = (node_count * generator.random((2, link_count)) ** 3).astype(np.int64)
    # Classes repeat with the rank.
    same_class_ranks = target_ranks - target_ranks % CLASS_COUNT + source_ranks % CLASS_COUNT
    target_ranks = np.where(
        (generator.random(link_count) < HOMOPHILY) & (same_class_ranks < node_count),
        same_class_ranks,
        target_ranks,
    )
    # Node indices are permuted, so that neighbors are no closer in memory than in a real graph.
    node_of_rank = generator.permutation(node_count)
    edge_index = np.empty((2, edge_count), np.int64)
    edge_index[0, :link_count] = edge_index[1, link_count:] = node_of_rank[source_ranks]
    edge_index[1, :link_count] = edge_index[0, link_count:] = node_of_rank[target_ranks]
    y = node_of_rank.argsort() % CLASS_COUNT
    x = generator.standard_normal((node_count, FEATURE_COUNT), np.float32)
    x[np.arange(node_count), y] += CLASS_SIGNAL
    return {
        "x": x,
        "edge_index": edge_index,
        "y": y,
        "split": split_randomly(node_count, DEFAULT_FRACTIONS, 0),
    }
