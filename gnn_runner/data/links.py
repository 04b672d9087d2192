"""`dataset.task=link_prediction`: holds out node pairs of one graph, and adds negatives to each split."""

import hashlib
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.dataset import Dataset, create_split_masks, select_edge_fields
from gnn_runner.data.negative_sampling import (
    NegativeSampler,
    Pairs,
    compute_pair_keys,
    find_candidates,
    find_first_occurrences,
)
from gnn_runner.data.splits import FoldCount, SplitFractions, SplitSeed, find_split_errors
from gnn_runner.data.splitters import RandomSplitter, SplitAssignment, SplitItems, create_splitter
from gnn_runner.errors import InputError

LINK_TASK: Literal["link_prediction"] = "link_prediction"
LINK_FRACTIONS = 0.85, 0.05, 0.1
DEFAULT_RANDOM_FEATURES = 128
RandomFeatureCount = Annotated[int, Field(ge=0, le=4096)] | Literal["auto"]
EDGE_KEYS = "edge_index", "edge_attr", "edge_type"
RELATIONS_NOTE = (
    "Messages keep their relations, but a predicted link has none: it is an edge of any relation."
)
NO_PAIRS = np.empty((2, 0), np.int64)


class LinkOptions(BaseModel):
    """The options under `dataset.` that link prediction reads. See docs/link-prediction.md."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, frozen=True, defer_build=True)

    task: Literal["link_prediction"] = LINK_TASK
    split: Literal["auto", "random", "kfold"] = "auto"
    split_seed: SplitSeed = 0
    shares: SplitFractions = Field(list(LINK_FRACTIONS))
    folds: FoldCount | None = None
    random_features: RandomFeatureCount = "auto"


def pop_link_options(loader: Callable[..., Any], arguments: dict[str, Any]) -> LinkOptions | None:
    """Remove the options of `convert_to_links` from `arguments`. Return None if no conversion is needed.

    A loader with a true attribute `splits_links` converts its dataset itself, as that of tables must before
    it fits its encoders.
    """
    if arguments.get("task") != LINK_TASK or getattr(loader, "splits_links", False):
        return None
    values = {name: arguments.pop(name) for name in LinkOptions.model_fields if name in arguments}
    parameters = inspect.signature(loader).parameters.values()
    arguments |= {p.name: values[p.name] for p in parameters if p.name in values and p.default is p.empty}
    return LinkOptions(**values)


def convert_to_links(dataset: Dataset, options: LinkOptions) -> Dataset:
    """Replace the labels of a one-graph `dataset` by its links, and remove the held-out edges."""
    if dataset.level == "graph" or len(dataset.graphs) > 1:
        raise InputError(
            "dataset.task=link_prediction needs a dataset of one graph, but this one has several."
        )
    if len(dataset.node_types) > 1:
        raise InputError(
            "dataset.task=link_prediction needs a single node type, because its negatives ignore the types, "
            f"but this dataset has {', '.join(dataset.node_types)}. "
            "To ignore them, pass a Data without node_type."
        )
    (source,) = dataset.graphs
    edges = source.edge_index.long().numpy()
    split = split_pairs(edges, options)
    random_count = count_random_features(options.random_features, not dataset.has_degree_features)

    def build_graph(edge_fields: dict[str, Tensor]) -> Data:
        graph = Data(x=source.x, node_type=source.get("node_type"), **edge_fields)
        if dataset.has_degree_features:
            graph.x = compute_degree_features(graph.edge_index, source.num_nodes)
        if random_count:
            graph.x = torch.cat([graph.x, compute_random_features(range(source.num_nodes), random_count)], 1)
        return graph

    graph = build_graph(select_edge_fields(source, torch.from_numpy(split.set_indices <= 0)))
    oriented = edges if dataset.directed else np.sort(edges, 0)
    attach_pairs(
        graph, oriented, split.set_indices, dataset.directed, np.random.RandomState(options.split_seed)
    )
    return replace(
        dataset,
        **build_link_fields([graph]),
        **split.get_dataset_fields(),
        split_name=split.name,
        top_k=None,
        labelled_type=None,
        notes=(split.note, *[RELATIONS_NOTE] * (len(dataset.relations) > 1)),
        source_digest=dataset.fingerprint,
        full_graph=build_graph({key: source[key] for key in EDGE_KEYS if key in source}),
    )


def build_link_fields(graphs: Sequence[Data]) -> dict[str, Any]:
    """Return the fields of a link-level `Dataset` for `graphs`, which have passed `attach_pairs`."""
    counts = [
        sum(int(graph[key].sum()) for graph in graphs) for key in ("train_mask", "val_mask", "test_mask")
    ]
    return {
        "graphs": tuple(graphs),
        "task": LINK_TASK,
        "classes": ("link",),
        "level": "link",
        "negative_class": None,
        "validation_errors": tuple(
            find_split_errors(LINK_TASK, np.ones((sum(counts), 1)), np.arange(3).repeat(counts))
        ),
    }


def split_pairs(edges: Pairs, options: LinkOptions) -> SplitAssignment:
    """Split the unordered node pairs of `edges`, and return each edge's set. A self-loop is in no set."""
    _, first_indices, inverse = np.unique(compute_pair_keys(edges), return_index=True, return_inverse=True)
    # In the order of first appearance, the split does not depend on how the nodes are numbered.
    link_indices = np.sort(first_indices[edges[0, first_indices] != edges[1, first_indices]])
    items = SplitItems(LINK_TASK, np.ones((len(link_indices), 1)), options.shares, fold_count=options.folds)
    option = "random" if options.split == "auto" else options.split
    splitter = create_splitter(option, items, {"random": RandomSplitter})
    if "shares" in splitter.unused_options and tuple(options.shares) != LINK_FRACTIONS:
        raise InputError(f"dataset.shares has no effect with dataset.split={option}.")
    split = splitter.select_split(options.split_seed)
    set_indices = np.full(len(inverse), -1)
    set_indices[link_indices] = split.set_indices
    note = f"The task is to predict the links of {len(link_indices):,} node pairs. {split.note}"
    return replace(split, set_indices=set_indices[first_indices[inverse]], note=note)


def attach_pairs(
    graph: Data,
    edges: Pairs,
    set_indices: NDArray[np.int64],
    directed: bool,
    generator: np.random.RandomState,
    earlier_edges: Pairs = NO_PAIRS,
    later_edges: Pairs = NO_PAIRS,
    type_masks: NDArray[np.bool_] | bool = True,
) -> None:
    """Add the link-level attributes of `Dataset.graphs` to `graph`, which has only the message edges.

    Args:
        edges: The links to predict, which may repeat. Those with a set index of -1 are ignored.
        directed: Whether pairs are ordered.
        earlier_edges: Further edges whose endpoints are candidates for negatives.
        later_edges: Further edges that evaluation negatives exclude.
        type_masks: The `[2, node_count]` masks of the nodes whose type can be a source and a target.
    """
    indices = np.flatnonzero(set_indices >= 0)
    indices = indices[find_first_occurrences(edges[:, indices])]
    links, link_sets = edges[:, indices], set_indices[indices]
    is_training, negatives = link_sets == 0, np.empty_like(links)

    def find_endpoints(pairs: Pairs) -> NDArray[np.bool_]:
        return find_candidates(np.hstack([earlier_edges, pairs]), graph.num_nodes, directed) & type_masks

    # In a bipartite graph the direction distinguishes the two sides, and the negatives have it too.
    known_edges = np.hstack([earlier_edges, links[:, is_training]])
    if directed and find_candidates(known_edges, graph.num_nodes, directed=False).all():
        links = _alternate_reciprocal_links(links, edges)
    candidates = find_endpoints(links[:, is_training])
    # Drawn first, so that they do not depend on the held-out links even through the generator's state.
    if training_count := int(is_training.sum()):
        sampler = NegativeSampler(candidates, np.hstack([graph.edge_index.numpy(), links[:, is_training]]))
        negatives[:, is_training] = sampler.sample_pairs(training_count, generator)
    if held_out_count := len(link_sets) - training_count:
        sampler = NegativeSampler(
            find_endpoints(links), np.hstack([graph.edge_index.numpy(), links, later_edges])
        )
        negatives[:, ~is_training] = sampler.sample_pairs(held_out_count, generator, distinct=True)
    graph.ends = torch.from_numpy(np.hstack([links, negatives]))
    graph.y = torch.tensor([[1.0], [0.0]]).repeat_interleave(len(link_sets), 0)
    graph.candidates, graph.has_ordered_pairs = torch.from_numpy(candidates), torch.tensor([directed])
    graph.update(create_split_masks(torch.from_numpy(np.tile(link_sets, 2))))


def _alternate_reciprocal_links(links: Pairs, edges: Pairs) -> Pairs:
    """Reverse each of `links` that has an odd index and whose reverse is in `edges`.

    In a sorted edge list, the first edge of a reciprocal pair always goes from the lower node to the higher.
    An asymmetric decoder would distinguish such links from the negatives by that order alone.
    """
    is_reversed = np.zeros(links.shape[1], bool)
    is_reversed[1::2] = np.isin(links[1, 1::2] << 32 | links[0, 1::2], edges[0] << 32 | edges[1])
    return np.where(is_reversed, links[::-1], links)


def create_training_sampler(graph: Data) -> NegativeSampler:
    """Create the sampler of the training negatives of `graph`. It has no information on held-out links."""
    links = graph.ends[:, graph.train_mask & (graph.y[:, 0] == 1)]
    return NegativeSampler(graph.candidates.numpy(), torch.cat([graph.edge_index, links], 1).numpy())


def count_random_features(option: int | Literal["auto"], has_node_features: bool) -> int:
    """Resolve `dataset.random_features`."""
    if option == "auto":
        return 0 if has_node_features else DEFAULT_RANDOM_FEATURES
    return option


def compute_random_features(ids: Collection[object], count: int) -> Tensor:
    """Return `[id_count, count]` values of ±1 that are a hash of each id, and so identify its node."""
    if not count:
        return torch.empty(len(ids), 0)
    byte_count = -(-count // 8)
    digests = b"".join(hashlib.shake_128(str(node_id).encode()).digest(byte_count) for node_id in ids)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8).reshape(-1, byte_count), axis=1, count=count)
    return torch.from_numpy(bits).float().mul_(2).sub_(1)


def compute_degree_features(edge_index: Tensor, node_count: int) -> Tensor:
    """Return the `[node_count, 2]` inputs of featureless nodes: a constant, and log(1 + in-degree)."""
    return torch.stack([torch.ones(node_count), edge_index[1].bincount(minlength=node_count).log1p()], 1)
