"""Training steps on minibatches of small graphs that are drawn again in each epoch."""

from collections.abc import Iterable
from typing import final

import torch

from gnn_runner.distributed.context import DistributedContext
from gnn_runner.loaders.base import Loader, TargetIndices
from gnn_runner.loaders.epoch import BatchingOptions, Step
from gnn_runner.loaders.full_batch import UnsampledSteps, get_graphs_per_step
from gnn_runner.tasks.base import Task


@final
class RedrawnMinibatchSteps(UnsampledSteps):
    """Partition the graphs at random in each epoch, for an encoder that `uses_batch_statistics`.

    With fixed batches, such an encoder would fit each batch's statistics, which evaluation does not have.
    The batches have equal sizes, because a remainder of a few graphs would end each epoch with a noisy step.
    """

    def __init__(
        self, loader: Loader, options: BatchingOptions, task: Task, context: DistributedContext
    ) -> None:
        super().__init__(loader, task, context)
        (self._targets,) = loader.partition_targets("train", len(loader.dataset.graphs[0].y))
        self._step_count = -(-len(self._targets.indices) // get_graphs_per_step(type(loader), options))

    def count_steps(self) -> int:
        return self._step_count

    def iterate_epoch(self) -> Iterable[Step]:
        graph_index, indices = self._targets
        parts = indices[torch.randperm(len(indices))].tensor_split(self._step_count)
        return (self._build_sharded_step(TargetIndices(graph_index, part)) for part in parts)
