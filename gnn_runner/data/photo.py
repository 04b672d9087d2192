"""The Amazon Photo co-purchase graph (McAuley et al. 2015), as prepared by Shchur et al. (2018)."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from gnn_runner.data.cache import Arrays, compute_arrays_digest, load_remote_arrays
from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.splits import FoldCount, SplitSeed
from gnn_runner.data.splitters import RandomSplitter, SplitItems, create_splitter
from gnn_runner.data.word_features import build_word_matrix
from gnn_runner.validation import validate_arguments

BASE_URL = "https://github.com/shchur/gnn-benchmark/raw/1e72912a0810cdf27ae54fd589a3b43358a2b161/data/npz/"
# Nodes, features, classes and directed edges.
EXPECTED_COUNTS = 7650, 745, 8, 238_162


@validate_arguments
def load_photo(
    *,
    split: str = "random",
    folds: FoldCount | None = None,
    split_seed: SplitSeed = 0,
    normalize_features: bool = True,
) -> Dataset:
    """Load the undirected graph with a 60 / 20 / 20% split. `normalize_features` makes rows sum to 1."""
    arrays = load_remote_arrays("amazon_photo", "amazon_electronics_photo.npz", BASE_URL, _parse_archive)
    items = SplitItems("multiclass", arrays["y"], fold_count=folds)
    assignment = create_splitter(split, items, {"random": RandomSplitter}).select_split(split_seed)
    data = Data(
        x=build_word_matrix(arrays, normalize_features),
        edge_index=torch.from_numpy(arrays["edge_index"]),
        y=torch.from_numpy(arrays["y"]),
        **create_split_masks(torch.from_numpy(assignment.set_indices)),
    )
    return Dataset(
        (data,),
        "multiclass",
        tuple(arrays["classes"].tolist()),
        preprocessing={"normalize_features": normalize_features},
        source_digest=compute_arrays_digest(arrays),
        **assignment.get_dataset_fields(),
    )


def _parse_archive(content: bytes) -> Arrays:
    """Parse the archive. It has no pinned digest, so its checksums and counts are verified instead."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
            edge_index, _ = remove_self_loops(torch.from_numpy(_read_coordinates(archive, "adj")))
            arrays = {
                "feature_index": _read_coordinates(archive, "attr").astype(np.int32),
                "feature_values": archive["attr_data"],
                "feature_shape": archive["attr_shape"],
                "edge_index": to_undirected(edge_index).numpy(),
                "y": archive["labels"],
                "classes": archive["class_names"],
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, NotImplementedError) as error:
        raise ValueError(f"it is not a complete Photo archive ({error})") from None
    counts = *arrays["feature_shape"].tolist(), len(arrays["classes"]), arrays["edge_index"].shape[1]
    if counts != EXPECTED_COUNTS:
        raise ValueError(f"it has {counts} nodes, features, classes and edges, not {EXPECTED_COUNTS}")
    return arrays


def _read_coordinates(archive: Mapping[str, NDArray[Any]], name: str) -> NDArray[np.int64]:
    """Return the row and column indices, `[2, nonzero_count]`, of the CSR matrix `name`."""
    row_lengths = np.diff(archive[f"{name}_indptr"])
    return np.stack([np.arange(len(row_lengths)).repeat(row_lengths), archive[f"{name}_indices"]])
