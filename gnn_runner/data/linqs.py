"""Cora, Citeseer (Sen et al. 2008) and Pubmed (Namata et al. 2012) as published by LINQS, with direction."""

import gzip
import io
import tarfile
import zlib
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_runner.data.cache import Arrays, compute_arrays_digest, load_remote_arrays
from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.splits import DEFAULT_FRACTIONS, FoldCount, SplitSeed
from gnn_runner.data.splitters import RandomSplitter, SplitItems, create_splitter
from gnn_runner.data.word_features import build_word_matrix
from gnn_runner.validation import validate_arguments

BASE_URL = "https://linqs-data.soe.ucsc.edu/public/"
SPLIT_FRACTIONS = {"sparse": (0.05, 0.15, 0.8), "dense": (0.6, 0.2, 0.2)}


class _Archive(NamedTuple):
    name: str
    base_url: str
    # Papers, words, classes and citation lines.
    counts: tuple[int, int, int, int]


class _Paper(NamedTuple):
    id: str
    label: str
    words: dict[int, float]


ARCHIVES = {
    "cora": _Archive("cora.tgz", BASE_URL + "lbc/", (2708, 1433, 7, 5429)),
    "citeseer": _Archive("citeseer.tgz", BASE_URL + "lbc/", (3312, 3703, 6, 4732)),
    "pubmed": _Archive("Pubmed-Diabetes.tgz", BASE_URL, (19_717, 500, 3, 44_338)),
}


@validate_arguments
def load_linqs(
    graph: Literal["cora", "citeseer", "pubmed"],
    *,
    split: str = "sparse",
    folds: FoldCount | None = None,
    split_seed: SplitSeed = 0,
    normalize_features: bool = True,
) -> Dataset:
    """Load a citation graph, with an edge from each citing paper to the one it cites."""
    archive = ARCHIVES[graph]
    arrays = load_remote_arrays(
        "linqs", archive.name, archive.base_url, lambda content: _parse_archive(graph, content)
    )
    items = SplitItems(
        "multiclass", arrays["y"], SPLIT_FRACTIONS.get(split, DEFAULT_FRACTIONS), fold_count=folds
    )
    splitter = create_splitter(split, items, dict.fromkeys(SPLIT_FRACTIONS, RandomSplitter))
    assignment = splitter.select_split(split_seed)
    data = Data(
        x=build_word_matrix(arrays, normalize_features),
        edge_index=torch.from_numpy(arrays["edge_index"]),
        y=torch.from_numpy(arrays["y"]),
        **create_split_masks(torch.from_numpy(assignment.set_indices)),
    )
    dropped_count = archive.counts[3] - data.num_edges
    return Dataset(
        (data,),
        "multiclass",
        tuple(arrays["classes"].tolist()),
        directed=True,
        preprocessing={"normalize_features": normalize_features},
        notes=(f"{dropped_count} citations name an unknown paper, and are left out.",) * bool(dropped_count),
        source_digest=compute_arrays_digest(arrays),
        **assignment.get_dataset_fields(),
    )


def _parse_archive(graph: str, content: bytes) -> Arrays:
    try:
        # Decompressing the entire archive verifies gzip's checksum, which reading single members does not.
        with tarfile.open(fileobj=io.BytesIO(gzip.decompress(content))) as archive:
            papers, word_count, citations = (
                _read_pubmed(archive) if graph == "pubmed" else _read_content_and_cites(archive, graph)
            )
    except (OSError, EOFError, zlib.error, tarfile.TarError, LookupError) as error:
        raise ValueError(f"it is not a complete archive of {graph} ({error})") from None
    index_by_id = {paper.id: index for index, paper in enumerate(papers)}
    classes, y = np.unique([paper.label for paper in papers], return_inverse=True)
    actual, expected = (len(index_by_id), word_count, len(classes), len(citations)), ARCHIVES[graph].counts
    if actual != expected or len(papers) != len(index_by_id):
        raise ValueError(f"it has {actual} papers, words, classes and citations, not {expected}")
    edges = [(index_by_id[a], index_by_id[b]) for a, b in citations if a in index_by_id and b in index_by_id]
    rows = np.repeat(np.arange(len(papers)), [len(paper.words) for paper in papers])
    return {
        "feature_index": np.stack([rows, [word for paper in papers for word in paper.words]]).astype(
            np.int32
        ),
        "feature_values": np.array([value for paper in papers for value in paper.words.values()], np.float32),
        "feature_shape": np.array([len(papers), word_count]),
        "edge_index": np.ascontiguousarray(np.array(edges).T),
        "y": y,
        "classes": classes,
    }


def _read_rows(archive: tarfile.TarFile, name: str) -> list[list[str]]:
    file = archive.extractfile(name)
    return [line.split() for line in file.read().decode().splitlines() if line.strip()] if file else []


def _read_content_and_cites(
    archive: tarfile.TarFile, graph: str
) -> tuple[list[_Paper], int, list[tuple[str, str]]]:
    """Return the papers, the vocabulary size, and the citations as (citing, cited)."""
    rows = _read_rows(archive, f"{graph}/{graph}.content")
    papers = [
        _Paper(paper, label, {word: float(value) for word, value in enumerate(values) if value != "0"})
        for paper, *values, label in rows
    ]
    citations = [(citing, cited) for cited, citing in _read_rows(archive, f"{graph}/{graph}.cites")]
    return papers, max(map(len, rows)) - 2, citations


def _read_pubmed(archive: tarfile.TarFile) -> tuple[list[_Paper], int, list[tuple[str, str]]]:
    prefix = "Pubmed-Diabetes/data/Pubmed-Diabetes"
    _title, header, *rows = _read_rows(archive, f"{prefix}.NODE.paper.tab")
    names = [column.split(":")[1] for column in header if column.startswith("numeric:")]
    index_by_word = {name: index for index, name in enumerate(names)}
    papers = []
    for paper, *cells in rows:
        fields = dict(cell.split("=", 1) for cell in cells)
        words = {index_by_word[name]: float(value) for name, value in fields.items() if name in index_by_word}
        papers.append(_Paper(f"paper:{paper}", fields["label"], words))
    lines = _read_rows(archive, f"{prefix}.DIRECTED.cites.tab")[2:]
    return papers, len(names), [(citing, cited) for _, citing, _, cited in lines]
