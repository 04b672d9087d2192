"""YelpChi and Amazon, the multi-relation fraud graphs of Dou et al. (2020), with GADBench's split."""

import io
import zipfile
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from gnn_runner.data.cache import Arrays, load_remote_arrays
from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.download import create_sha256_validator
from gnn_runner.validation import validate_arguments

BASE_URL = "https://github.com/YingtongDou/CARE-GNN/raw/a64ff7523e187a24251f7ca88435d2c9d8f7dcd9/data/"
SPLIT_SEED, TRAIN_FRACTION, VAL_FRACTION = 717, 0.7, 0.1


class _Source(NamedTuple):
    """Describe one archive. Its first `unlabelled_count` nodes have no label, but are stored as negatives."""

    name: str
    sha256: str
    relations: dict[str, str]
    unlabelled_count: int
    notes: tuple[str, ...] = ()


SOURCES = {
    "yelpchi": _Source(
        "YelpChi",
        "3a31296b951e6c8158dddb783ff2c62709fa987d106bbe21e59f8e119053cec3",
        {"net_rur": "same_user", "net_rtr": "same_product_month", "net_rsr": "same_product_rating"},
        0,
        (
            "YelpChi's split is random, so one user's reviews are on both sides of it, and they nearly "
            "always share a label. Scores overstate the accuracy on new users.",
        ),
    ),
    "amazon": _Source(
        "Amazon",
        "c1b7a1f8cd8621467d5121b690fef61a7d398e4f582232bb3e8a154424f7a5b9",
        {"net_upu": "same_product", "net_usu": "same_rating_week", "net_uvu": "similar_text"},
        3305,
    ),
}


@validate_arguments
def load_fraud(graph: Literal["yelpchi", "amazon"]) -> Dataset:
    """Load an undirected graph with three relations. A pair of nodes has one edge for each relation."""
    source = SOURCES[graph]
    arrays = load_remote_arrays("fraud", f"{source.name}.zip", BASE_URL, partial(_parse_archive, source))
    tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
    masks = create_split_masks(tensors.pop("set_indices"))
    return Dataset(
        (Data(**tensors, **masks),),
        "binary",
        ("fraud",),
        negative_class="benign",
        notes=source.notes,
        source_digest=source.sha256,
        relations=tuple(source.relations.values()),
        edge_names=tuple(f"relation={name}" for name in source.relations.values()),
    )


def _parse_archive(source: _Source, content: bytes) -> Arrays:
    from scipy.io import loadmat

    create_sha256_validator(source.sha256)(content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        matrices = loadmat(
            io.BytesIO(archive.read(f"{source.name}.mat")),
            variable_names=["features", "label", *source.relations],
            spmatrix=False,
        )
    edges = [np.stack(matrices[key].nonzero()) for key in source.relations]
    edge_type = np.arange(len(edges)).repeat([pairs.shape[1] for pairs in edges])
    y = matrices["label"].reshape(-1, 1).astype(np.float32)
    y[: source.unlabelled_count] = np.nan
    return {
        "x": _standardize_features(matrices["features"].toarray()),
        "edge_index": np.hstack(edges).astype(np.int64),
        "edge_type": edge_type,
        "edge_attr": np.eye(len(edges), dtype=np.float32)[edge_type],
        "y": y,
        "set_indices": _split_nodes(len(y), source.unlabelled_count),
    }


def _standardize_features(x: NDArray[np.float64]) -> NDArray[np.float32]:
    """Compress heavy tails and standardize over all nodes. No label is read."""
    x = np.arcsinh(x)
    return np.ascontiguousarray((x - x.mean(0)) / x.std(0).clip(min=1e-12), np.float32)


def _split_nodes(node_count: int, unlabelled_count: int) -> NDArray[np.int64]:
    """Return each node's set. Training has the start of a fixed permutation, and validation its end."""
    nodes = np.random.RandomState(SPLIT_SEED).permutation(np.arange(unlabelled_count, node_count))
    set_indices = np.full(node_count, -1)
    set_indices[nodes] = 2
    set_indices[nodes[: int(TRAIN_FRACTION * len(nodes))]] = 0
    set_indices[nodes[-int(VAL_FRACTION * len(nodes)) :]] = 1
    return set_indices
