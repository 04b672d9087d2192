"""The interface between the training loop and a batching strategy."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from gnn_runner.distributed.context import DistributedContext
from gnn_runner.loaders.base import Batch, Loader, TargetIndices
from gnn_runner.tasks.base import Task


class BatchingOptions(Protocol):
    """Declare the `trainer` options that determine the batches."""

    @property
    def graphs_per_step(self) -> int | Literal["auto"]: ...
    @property
    def batch_size(self) -> int | None: ...
    @property
    def fanout(self) -> int | list[int] | None: ...
    @property
    def prune(self) -> bool: ...
    @property
    def is_sampled(self) -> bool: ...
    @property
    def uses_consistency(self) -> bool: ...


class Step(NamedTuple):
    """Hold this rank's batches for one optimizer step, and its label and row counts over all ranks."""

    batches: Iterable[Batch]
    label_count: int
    row_count: int


class TrainingSteps(ABC):
    """Produce the optimizer steps of each epoch."""

    def __init__(self, loader: Loader, task: Task, context: DistributedContext) -> None:
        self._loader, self._task, self._context = loader, task, context

    @abstractmethod
    def iterate_epoch(self) -> Iterable[Step]:
        """Return one epoch's steps. All random draws occur in this call, and are equal on all ranks."""

    @abstractmethod
    def count_steps(self) -> int:
        """Count the steps of one epoch."""

    def _count_labels(self, targets: TargetIndices) -> int:
        return self._task.count_labels(self._loader.dataset.graphs[targets.graph_index].y[targets.indices])


def append_missing_indices(indices: Tensor, candidates: Tensor) -> Tensor:
    """Return `indices`, followed by those of the distinct `candidates` that are not among them."""
    return torch.cat([indices, candidates[~torch.isin(candidates, indices)]])


def shuffle_items[T](items: Sequence[T]) -> Sequence[T]:
    """Return `items` in a random order from torch's generator."""
    return [items[index] for index in torch.randperm(len(items)).tolist()] if len(items) > 1 else items
