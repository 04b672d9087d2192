"""Layer-wise inference: exact outputs on a large graph, one stage and one chunk of nodes at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn

from gnn_runner.distributed.context import DistributedContext
from gnn_runner.nn.encoder import Stage
from gnn_runner.nn.projection import Features, count_nodes, select_rows
from gnn_runner.nn.subgraph import PreparedGraph, Subgraph
from gnn_runner.ops.sampling import NO_SAMPLING

# The limit on a chunk's edge count × feature width. The width counts as at least `MIN_WIDTH`.
VALUES_PER_CHUNK, MIN_WIDTH = 2**27, 64
# Two hops from a large chunk cover most of a graph, so more chunks would cost time and save no memory.
MAX_MULTI_HOP_CHUNKS = 8


def fits_one_chunk(edge_count: int, width: int) -> bool:
    """Return whether a graph is small enough for a single forward pass."""
    return edge_count * max(width, MIN_WIDTH) <= VALUES_PER_CHUNK


class _NodeFeatures(NamedTuple):
    """Hold the features of some nodes. `row_indices` maps a node to its row; None is the identity."""

    values: Features
    row_indices: Tensor | None = None

    def select_nodes(self, nodes: Tensor) -> Features:
        rows = nodes if self.row_indices is None else self.row_indices.index_select(0, nodes)
        return select_rows(self.values, rows)


@dataclass(frozen=True, eq=False)
class LayerwiseInputs:
    """Replace `ModelInputs` on a large graph. One chunk at a time is on the device, and ranks shard chunks.

    Attributes:
        get_graph: Called on demand, so that batches do not keep every prepared graph of a dataset alive.
        nodes: The nodes whose outputs are required.
        decode: `Head.decode_outputs`, with all arguments but the first bound.
    """

    is_layerwise: ClassVar[bool] = True

    x: Features
    get_graph: Callable[[], PreparedGraph]
    stages: Sequence[Stage]
    nodes: Tensor
    decode: Callable[[Callable[[Tensor], Tensor]], Tensor]
    device: torch.device
    context: DistributedContext

    def call_model(self, model: nn.Module) -> Tensor:
        """Return the predictions of `model`, to which `stages` and `decode` belong."""
        outputs = self._run_stages(self.stages)
        return self.decode(cast(Callable[[Tensor], Tensor], outputs.select_nodes))

    def compute_hidden(self) -> Features:
        """Return the last stage's input for `nodes`, on the CPU."""
        return self._run_stages(self.stages[:-1]).select_nodes(self.nodes)

    @torch.no_grad()
    def _run_stages(self, stages: Sequence[Stage]) -> _NodeFeatures:
        features = _NodeFeatures(self.x)
        history: dict[int, _NodeFeatures] = {}
        skip_sources = {index for stage in stages for index in stage.skip_sources}
        for index, (stage, nodes) in enumerate(zip(stages, self._find_stage_targets(stages), strict=True)):
            width = features.values.shape[1] if isinstance(features.values, Tensor) else MIN_WIDTH
            chunks = self._split_chunks(stage, nodes, width)
            values = self.context.map_and_gather(
                partial(self._compute_chunk, stage, features, history), chunks, list(map(len, chunks))
            )
            row_indices = torch.empty(count_nodes(self.x), dtype=torch.int32)
            row_indices[nodes] = torch.arange(len(nodes), dtype=torch.int32)
            features = _NodeFeatures(values, row_indices)
            if index in skip_sources:
                history[index] = features
        return features

    def _compute_chunk(
        self, stage: Stage, features: _NodeFeatures, history: dict[int, _NodeFeatures], chunk: Tensor
    ) -> Tensor:
        subgraph = self._extract_subgraph(stage, chunk)
        x = features.select_nodes(subgraph.nodes).to(self.device)
        skip_features = (history[index].select_nodes(chunk).to(self.device) for index in stage.skip_sources)
        return stage.compute(x, subgraph.move_blocks(self.device), *skip_features).cpu()

    def _find_stage_targets(self, stages: Sequence[Stage]) -> list[Tensor]:
        """Return the nodes that each stage must compute."""
        targets = [self.nodes] * len(stages)
        for index in reversed(range(len(stages) - 1)):
            if len(targets[index + 1]) == count_nodes(self.x):
                targets[index] = targets[index + 1]
                continue
            is_required = torch.zeros(count_nodes(self.x), dtype=torch.bool)
            for chunk in self._split_chunks(stages[index + 1], targets[index + 1], MIN_WIDTH):
                is_required[self._extract_subgraph(stages[index + 1], chunk).nodes] = True
            for stage, nodes in zip(stages, targets, strict=True):
                if index in stage.skip_sources:
                    is_required[nodes] = True
            targets[index] = is_required.nonzero().flatten()
        return targets

    def _extract_subgraph(self, stage: Stage, chunk: Tensor) -> Subgraph:
        return self.get_graph().extract_subgraph(chunk, [NO_SAMPLING] * stage.step_count)

    def _split_chunks(self, stage: Stage, nodes: Tensor, width: int) -> Sequence[Tensor]:
        """Split `nodes` into chunks with similar edge counts. A node's edges are never split."""
        costs = torch.ones_like(nodes) + (self.get_graph().degrees[nodes] if stage.step_count else 0)
        total_cost = int(costs.sum())
        chunk_count = max(1, -(-total_cost * max(width, MIN_WIDTH) // VALUES_PER_CHUNK))
        if stage.hop_count > 1:
            chunk_count = min(chunk_count, MAX_MULTI_HOP_CHUNKS)
        boundaries = torch.searchsorted(
            costs.cumsum(0), torch.arange(1, chunk_count) * total_cost // chunk_count
        )
        return [chunk for chunk in nodes.tensor_split(boundaries) if len(chunk)] or [nodes]
