"""Lets the processes that have each loaded a large dataset hold one copy between them."""

from collections.abc import Sequence
from weakref import WeakSet

import torch

from gnn_runner.data.cache import load_cached_arrays
from gnn_runner.data.dataset import Dataset

# Smaller datasets stay in private memory.
MIN_SHARED_BYTES = 64_000_000

_shared_datasets: WeakSet[Dataset] = WeakSet()


def share_memory(versions: Sequence[Dataset], key: str) -> None:
    """Replace the tensors of a dataset's versions by equal ones that are mapped from the cache.

    `key` must be different for any other content.
    """
    if versions[0].is_memory_mapped or all(version in _shared_datasets for version in versions):
        return
    _shared_datasets.update(versions)
    attributes = [
        (graph, *item) for version in versions for graph in version.graphs for item in graph.items()
    ]
    # Snapshots are views of one list of edges, which is stored once.
    storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for _, _, tensor in attributes}
    if sum(storage.nbytes() for storage in storages.values()) < MIN_SHARED_BYTES:
        return
    layout = [storage.nbytes() for storage in storages.values()]
    arrays = load_cached_arrays(
        "shared",
        {"key": f"{key} {layout}".encode()},
        lambda: {
            str(index): torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
            for index, storage in enumerate(storages.values())
        },
    )
    mapped = dict(zip(storages, map(torch.from_numpy, arrays.values()), strict=True))
    for graph, name, tensor in attributes:
        if tensor.numel():
            storage = mapped[tensor.untyped_storage().data_ptr()].untyped_storage()
            graph[name] = tensor.new_empty(0).set_(
                storage, tensor.storage_offset(), tensor.shape, tensor.stride()
            )
