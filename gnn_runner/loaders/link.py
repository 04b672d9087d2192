"""Batches of node pairs, whose training negatives are redrawn in each epoch."""

from copy import copy
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.links import create_training_sampler
from gnn_runner.data.negative_sampling import NegativeSampler
from gnn_runner.loaders.subgraph import SubgraphLoader


class _TrainingPairs(NamedTuple):
    """Hold a shallow copy of a graph with its own `ends`, and the columns there of the training negatives."""

    graph: Data
    negative_indices: Tensor
    sampler: NegativeSampler


@final
class LinkLoader(SubgraphLoader):
    """Load pairs as `SubgraphLoader` does. The dataset, which other runs share, is not modified."""

    redraws_targets = True

    def redraw_targets(self) -> None:
        generator = np.random.RandomState(int(torch.randint(2**32, ())))
        for graph, indices, sampler in self._training_pairs.values():
            negatives = torch.from_numpy(sampler.sample_pairs(len(indices), generator))
            for endpoints, new_endpoints in zip(graph.ends, negatives, strict=True):
                endpoints.scatter_(0, indices, new_endpoints)

    def _get_target_graph(self, graph_index: int) -> Data:
        pairs = self._training_pairs.get(graph_index)
        return pairs.graph if pairs else self.dataset.graphs[graph_index]

    @cached_property
    def _training_pairs(self) -> dict[int, _TrainingPairs]:
        by_graph_index = {}
        for graph_index, graph in enumerate(map(copy, self.dataset.graphs)):
            if len(indices := (graph.train_mask & (graph.y[:, 0] == 0)).nonzero().flatten()):
                graph.ends = graph.ends.clone()
                by_graph_index[graph_index] = _TrainingPairs(graph, indices, create_training_sampler(graph))
        return by_graph_index
