"""Minesweeper and Tolokers, the binary heterophilous graphs of Platonov et al. (2023)."""

import io
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from gnn_runner.data.cache import Arrays, compute_arrays_digest, load_remote_arrays
from gnn_runner.data.dataset import SPLITS, Dataset, create_split_masks
from gnn_runner.data.download import create_sha256_validator
from gnn_runner.data.splits import SplitSeed
from gnn_runner.data.splitters import PredefinedSplitter, SplitItems
from gnn_runner.validation import validate_arguments

BASE_URL = (
    "https://github.com/yandex-research/heterophilous-graphs/raw/"
    "a431395582e929d88271309716bea4fe24ce6318/data/"
)


class _Source(NamedTuple):
    sha256: str
    positive_class: str
    negative_class: str


SOURCES = {
    "minesweeper": _Source(
        "e664c8dacf1e8ac466c2c09ed4b237bd2c5541f47a6eae9c6092cb87f16412b3", "mine", "no_mine"
    ),
    "tolokers": _Source(
        "dacf3ac94cec53d03cd2adb5255c08b33dee1656c33ca8164a464bd9450a1667", "banned", "not_banned"
    ),
}


@validate_arguments
def load_heterophilous(graph: Literal["minesweeper", "tolokers"], *, split_seed: SplitSeed = 0) -> Dataset:
    """Load an undirected graph with raw features, and the official split `split_seed` modulo 10."""
    source = SOURCES[graph]
    arrays = load_remote_arrays(
        "heterophilous", f"{graph}.npz", BASE_URL, lambda content: _parse_archive(content, source.sha256)
    )
    splitter = PredefinedSplitter(
        SplitItems("binary", arrays["y"]), [arrays[f"{split}_masks"].T for split in SPLITS]
    )
    assignment = splitter.select_split(split_seed)
    data = Data(
        **{key: torch.from_numpy(arrays[key]) for key in ("x", "edge_index", "y")},
        **create_split_masks(torch.from_numpy(assignment.set_indices)),
    )
    return Dataset(
        (data,),
        "binary",
        (source.positive_class,),
        negative_class=source.negative_class,
        synthetic=graph == "minesweeper",
        source_digest=compute_arrays_digest(arrays),
        **assignment.get_dataset_fields(),
    )


def _parse_archive(content: bytes, sha256: str) -> Arrays:
    create_sha256_validator(sha256)(content)
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return {
            "x": archive["node_features"],
            "edge_index": to_undirected(torch.from_numpy(archive["edges"]).T).numpy(),
            "y": archive["node_labels"].astype(np.float32)[:, None],
            **{f"{split}_masks": archive[f"{split}_masks"] for split in SPLITS},
        }
