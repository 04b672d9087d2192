"""NCI1, PROTEINS and MUTAG, graph classification datasets of the TU collection (Morris et al. 2020)."""

import io
import zipfile
import zlib
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from gnn_runner.data.cache import Arrays, compute_arrays_digest, load_remote_arrays
from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.splits import FoldCount, SplitSeed
from gnn_runner.data.splitters import SplitItems, StratifiedSplitter, create_splitter
from gnn_runner.validation import validate_arguments

BASE_URL = "https://www.chrsmrrs.com/graphkerneldatasets/"


class _Source(NamedTuple):
    name: str
    # Graphs, nodes and directed edges.
    counts: tuple[int, int, int]
    edge_names: tuple[str, ...] = ()


SOURCES = {
    "nci1": _Source("NCI1", (4110, 122_747, 265_506)),
    "proteins": _Source("PROTEINS", (1113, 43_471, 162_088)),
    "mutag": _Source("MUTAG", (188, 3371, 7442), ("aromatic", "single", "double", "triple")),
}


@validate_arguments
def load_tu(
    graphs: Literal["nci1", "proteins", "mutag"],
    *,
    split: str = "kfold",
    folds: FoldCount | None = None,
    split_seed: SplitSeed = 0,
) -> Dataset:
    """Load undirected graphs with one class each. Node features and MUTAG's edge features are one-hot."""
    source = SOURCES[graphs]
    arrays = load_remote_arrays(
        "tu", f"{source.name}.zip", BASE_URL, lambda content: _parse_archive(source, content)
    )
    items = SplitItems("multiclass", arrays["y"], fold_count=folds)
    assignment = create_splitter(split, items, {"random": StratifiedSplitter}).select_split(split_seed)
    union = Data(
        **{key: torch.from_numpy(array) for key, array in arrays.items() if key != "classes"},
        **create_split_masks(torch.from_numpy(assignment.set_indices)),
    )
    return Dataset(
        (union,),
        "multiclass",
        tuple(map(str, arrays["classes"].tolist())),
        level="graph",
        source_digest=compute_arrays_digest(arrays),
        edge_names=source.edge_names,
        edge_categories={"bond": list(range(len(source.edge_names)))} if source.edge_names else {},
        **assignment.get_dataset_fields(),
    )


def _parse_archive(source: _Source, content: bytes) -> Arrays:
    """Parse the archive. It has no pinned digest, so its checksums and counts are verified instead."""
    parts = [
        "A",
        "graph_indicator",
        "graph_labels",
        "node_labels",
        *["edge_labels"] * bool(source.edge_names),
    ]
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            texts = {part: archive.read(f"{source.name}/{source.name}_{part}.txt") for part in parts}
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, NotImplementedError) as error:
        raise ValueError(f"it is not a complete {source.name} archive ({error})") from None
    tables = {part: np.loadtxt(io.BytesIO(text), np.int64, delimiter=",") for part, text in texts.items()}
    counts = tuple(tables[part].size for part in ("graph_labels", "node_labels"))
    counts += (tables["A"].size // 2,)
    if counts != source.counts:
        raise ValueError(f"it has {counts} graphs, nodes and edges, not {source.counts}")
    classes, y = np.unique(tables["graph_labels"], return_inverse=True)
    # The files number nodes and graphs from 1.
    arrays: Arrays = {
        "x": _encode_one_hot(tables["node_labels"]),
        "edge_index": np.ascontiguousarray(tables["A"].T - 1),
        "batch": tables["graph_indicator"] - 1,
        "y": y,
        "classes": classes,
    }
    return arrays | ({"edge_attr": _encode_one_hot(tables["edge_labels"])} if source.edge_names else {})


def _encode_one_hot(labels: NDArray[np.int64]) -> NDArray[np.float32]:
    values, indices = np.unique(labels, return_inverse=True)
    return np.eye(len(values), dtype=np.float32)[indices]
