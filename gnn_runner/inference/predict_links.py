"""The output of link prediction: the scores of given pairs, or each node's best new links."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gnn_runner.data.tables.schema import ParseOptions
from gnn_runner.errors import InputError
from gnn_runner.inference.input_factory import open_inputs
from gnn_runner.inference.inputs import InputOptions
from gnn_runner.inference.link_graph import LinkGraph
from gnn_runner.inference.pair_table import PairTable, read_pair_table
from gnn_runner.inference.predict import Embeddings, merge_split_names, validate_single_run
from gnn_runner.inference.saved_runs import SavedRun
from gnn_runner.inference.top_links import find_top_links
from gnn_runner.nn.heads.link import LinkHead
from gnn_runner.tasks.base import Columns

# The options under `dataset.` that also apply to the file of pairs.
PAIR_FORMAT_KEYS = ("encoding", "separator")
# The scores of some sources with all nodes are held at once, and decoded in blocks of pairs.
SCORES_PER_CHUNK, MIN_SOURCES_PER_CHUNK, MAX_SOURCES_PER_CHUNK = 2**22, 8, 256
PAIRS_PER_BLOCK = 2**16


@dataclass(frozen=True)
class LinkQuery:
    """Selects the pairs to output.

    Attributes:
        pairs: A file or a list of ids. If None, the output is the `top_k` best new links of `nodes`.
        pair_columns: See `read_pair_table`.
        nodes: If empty, all nodes.
        uses_held_out_edges: Whether validation and test edges carry messages.
    """

    pairs: str | Sequence[tuple[str, str]] | None
    pair_columns: Sequence[str]
    top_k: int
    nodes: Sequence[str]
    uses_held_out_edges: bool


class _LinkScorer:
    """Computes the logit of the mean probability over several runs, from each run's node embeddings."""

    def __init__(self) -> None:
        self._heads: list[LinkHead] = []
        self.embeddings: list[Tensor] = []

    def add_run(self, run: SavedRun, graph: LinkGraph) -> None:
        """Compute and keep the embeddings of all nodes of `graph`."""
        nodes = torch.arange(len(graph.ids))
        embeddings = run.compute_embeddings(graph.create_dataset(nodes.repeat(2, 1)), nodes)
        self._heads.append(cast(LinkHead, run.model))
        self.embeddings.append(embeddings.to(run.device))

    def score_pairs(self, pairs: Tensor) -> Tensor:
        """Return the `[pair_count]` logits of `pairs`, `[2, pair_count]`."""
        runs = zip(self._heads, self.embeddings, strict=True)
        return _average_logits([head.score_pairs(embeddings, pairs) for head, embeddings in runs])

    def score_sources(self, sources: Tensor) -> Tensor:
        """Return the `[source_count, node_count]` logits of `sources` with every node."""
        source_embeddings = [embeddings[sources] for embeddings in self.embeddings]
        target_blocks = (embeddings.split(PAIRS_PER_BLOCK // len(sources)) for embeddings in self.embeddings)
        blocks = [
            _average_logits(list(map(LinkHead.score_all, self._heads, source_embeddings, targets)))
            for targets in zip(*target_blocks, strict=True)
        ]
        return torch.cat(blocks, 1)


@torch.no_grad()
def predict_links(
    runs: list[SavedRun], options: InputOptions, query: LinkQuery, with_embeddings: bool = False
) -> tuple[Columns, Embeddings | None, list[str]]:
    """Return what `predict_columns` does, for runs of link prediction. The embeddings are those of nodes."""
    if with_embeddings:
        validate_single_run(runs)
    pair_format = {key: options.dataset[key] for key in options.dataset.keys() & PAIR_FORMAT_KEYS}
    if isinstance(query.pairs, str) and not options.has_new_table:
        options = replace(options, dataset={k: v for k, v in options.dataset.items() if k not in pair_format})
    scorer, table, split_columns = _LinkScorer(), None, []
    # All groups have the same nodes and links, and differ in their split and their feature statistics.
    for _, group in groupby(runs, lambda run: run.preprocessing_key):
        group_runs = list(group)
        with open_inputs(group_runs[0], options) as inputs:
            graph = inputs.build_link_graph(query.uses_held_out_edges)
        if query.pairs is not None:
            table = table or _read_pairs(runs[0], graph, query.pairs, query.pair_columns, pair_format)
            annotations = graph.get_annotations(table.pairs)
            split_columns.append(annotations["split"])
        for run in group_runs:
            scorer.add_run(run, graph)
    if table:
        logits = scorer.score_pairs(torch.from_numpy(table.pairs))
        columns = {"row": table.rows} | _build_pair_columns(graph, table.pairs, logits) | annotations
        columns["split"], notes = merge_split_names(split_columns), table.notes
        if query.uses_held_out_edges and np.isin(columns["split"], ["val", "test", "mixed"]).any():
            notes.append(
                "Some pairs are held-out links. Their own edges carry messages, which raises their scores. "
                "To evaluate the model, set message_edges=train."
            )
    else:
        columns, notes = _list_top_links(scorer, graph, query, cast(LinkHead, runs[0].model).directed)
    embeddings = (
        Embeddings(graph.get_id_columns(), scorer.embeddings[0].cpu().numpy()) if with_embeddings else None
    )
    return columns, embeddings, [*inputs.notes, *notes]


def _read_pairs(
    run: SavedRun,
    graph: LinkGraph,
    pairs: str | Sequence[tuple[str, str]],
    column_names: Sequence[str],
    pair_format: dict[str, str],
) -> PairTable:
    if not isinstance(pairs, str):
        indices = [
            graph.require_node(f"pairs[{index}]", node_id, side)
            for index, pair in enumerate(pairs)
            for side, node_id in enumerate(pair)
        ]
        return PairTable(np.array(indices, np.int64).reshape(-1, 2).T.copy(), np.arange(len(pairs)), [])
    schema = run.metadata["preprocessing"].get("table", {})
    options = ParseOptions.model_validate(schema.get("reading", {}) | pair_format)
    source_name, target_name = (schema.get("layout", {}).get(key, key) for key in ("source", "target"))
    return read_pair_table(pairs, graph.lookups, options, column_names, (source_name, target_name))


def _list_top_links(
    scorer: _LinkScorer, graph: LinkGraph, query: LinkQuery, has_ordered_pairs: bool
) -> tuple[Columns, list[str]]:
    node_count, sides = len(graph.ids), graph.find_sides()
    notes = [
        f"Each node has its {query.top_k} most probable new links. To score given pairs, set pairs=FILE."
    ]
    if query.nodes:
        sources = torch.tensor([*dict.fromkeys(graph.require_node("node", text) for text in query.nodes)])
        if sides is not None and has_ordered_pairs and len(target_nodes := sources[~sides[0, sources]]):
            raise InputError(
                f"node={graph.ids[int(target_nodes[0])]} is only a target in this directed bipartite graph, "
                "and new links are listed by source."
            )
    else:
        sources = torch.arange(node_count) if sides is None else sides[0].nonzero()[:, 0]

    def score_candidates(chunk: Tensor) -> Tensor:
        scores = scorer.score_sources(chunk)
        if sides is None:
            return scores
        is_candidate = sides[0, chunk, None] & sides[1]
        if not has_ordered_pairs:
            is_candidate |= sides[1, chunk, None] & sides[0]
        return scores.masked_fill_(~is_candidate.to(scores.device), -torch.inf)

    if sides is not None and not (sides[0] & sides[1]).any():
        notes.append("The graph is bipartite, so only links between its sources and its targets are listed.")
    links = torch.from_numpy(np.hstack([graph.links, graph.links[::-1]]))
    chunk_size = min(max(SCORES_PER_CHUNK // node_count, MIN_SOURCES_PER_CHUNK), MAX_SOURCES_PER_CHUNK)
    top_links = find_top_links(score_candidates, sources, links, node_count, query.top_k, chunk_size)
    columns = _build_pair_columns(graph, top_links.pairs.numpy(), top_links.scores)
    return columns | {"rank": top_links.ranks.numpy()}, notes


def _build_pair_columns(graph: LinkGraph, pairs: np.ndarray, logits: Tensor) -> Columns:
    source_ids, target_ids = graph.ids[pairs]
    return {
        "source": source_ids,
        "target": target_ids,
        "probability": logits.double().sigmoid().cpu().numpy(),
    }


def _average_logits(logits: list[Tensor]) -> Tensor:
    """Return the logit of the mean probability."""
    if len(logits) == 1:
        return logits[0]
    # Probabilities near 1 would round to equal values, and their complements do not.
    complement = torch.stack(logits).double().neg_().sigmoid_().mean(0)
    return complement.clamp_(max=1 - torch.finfo(torch.float64).eps).logit_().neg_().float()
