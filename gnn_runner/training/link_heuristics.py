"""Neighborhood heuristics, as baselines for link prediction. They have no parameters and are not saved."""

import time
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnn_runner.data.dataset import Dataset, Split
from gnn_runner.training.evaluation import FitResult, create_task, evaluate_held_out
from gnn_runner.training.settings import TrainerSettings

# Bounds the memory of `score_pairs`: the number of neighbors that it looks up at once.
NEIGHBORS_PER_CHUNK = 2**22


class LinkHeuristic(ABC):
    """Scores a pair by a weighted count of its common neighbors."""

    @abstractmethod
    def compute_weights(self, degrees: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the weight of each node as a common neighbor."""

    def score_pairs(self, edge_index: Tensor, node_count: int, pairs: Tensor) -> Tensor:
        """Score `pairs`, `[2, pair_count]`, on the undirected graph without self-loops and repeated edges."""
        from scipy.sparse import csr_array

        edges = edge_index[:, edge_index[0] != edge_index[1]].numpy()
        coordinates = tuple(np.hstack([edges, edges[::-1]]))
        adjacency = csr_array((np.ones(2 * edges.shape[1], bool), coordinates), (node_count, node_count))
        degrees, endpoints = np.diff(adjacency.indptr), pairs.numpy()
        weights = self.compute_weights(degrees.astype(np.float64))
        # One endpoint may be a hub, so the other's neighbors are looked up in its row.
        low, high = np.where(degrees[endpoints[0]] <= degrees[endpoints[1]], endpoints, endpoints[::-1])
        chunk_numbers = degrees[low].cumsum() // NEIGHBORS_PER_CHUNK
        scores = np.zeros(len(low))
        for chunk in np.split(np.arange(len(low)), np.flatnonzero(np.diff(chunk_numbers)) + 1):
            rows, neighbors = adjacency[low[chunk]].tocoo().coords
            if len(rows):
                is_common = adjacency[high[chunk][rows], neighbors]
                scores[chunk] = np.bincount(rows, weights[neighbors] * is_common, len(chunk))
        return torch.from_numpy(scores).float()


@final
class CommonNeighbors(LinkHeuristic):
    """Counts the common neighbors."""

    def compute_weights(self, degrees: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.ones_like(degrees)


@final
class AdamicAdar(LinkHeuristic):
    """Sums `1 / ln(degree)` over the common neighbors (Adamic and Adar, 2003)."""

    def compute_weights(self, degrees: NDArray[np.float64]) -> NDArray[np.float64]:
        # A common neighbor of two distinct nodes has a degree of at least 2.
        return 1 / np.log(degrees.clip(min=2))


def evaluate_heuristic(heuristic: LinkHeuristic, dataset: Dataset, settings: TrainerSettings) -> FitResult:
    """Evaluate `heuristic` on the held-out pairs of `dataset`, from each graph's message edges alone."""

    def predict_split(split: Split) -> tuple[Tensor, Tensor]:
        scores, labels = [], []
        for graph in dataset.graphs:
            if len(indices := dataset.get_labelled_indices(graph, split)):
                scores.append(
                    heuristic.score_pairs(graph.edge_index, graph.num_nodes, graph.ends[:, indices])
                )
                labels.append(graph.y[indices])
        # The task takes logits. This map keeps the ranking, and is negative without a common neighbor.
        return torch.cat(scores).add(0.5).log().unsqueeze(1), torch.cat(labels)

    start_time = time.perf_counter()
    result = evaluate_held_out(dataset, create_task(dataset, settings), predict_split, settings.score_test)
    return replace(result, train_seconds=time.perf_counter() - start_time)
