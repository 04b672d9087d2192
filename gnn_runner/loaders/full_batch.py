"""Training steps on entire graphs, without sampling."""

from collections.abc import Iterable
from itertools import batched
from typing import final

import torch

from gnn_runner.distributed.context import DistributedContext
from gnn_runner.loaders.base import Loader, TargetIndices
from gnn_runner.loaders.epoch import (
    BatchingOptions,
    Step,
    TrainingSteps,
    append_missing_indices,
    shuffle_items,
)
from gnn_runner.tasks.base import Task


class UnsampledSteps(TrainingSteps):
    """The base class of steps that use all edges of their graphs."""

    def _build_sharded_step(self, targets: TargetIndices) -> Step:
        """Build the step whose one batch is this rank's shard of `targets`."""
        indices = self._context.get_shard(targets.indices)
        batches = [self._loader.load_batch(targets.graph_index, indices)] if len(indices) else []
        return Step(batches, self._count_labels(targets), len(targets.indices))


@final
class FullBatchSteps(UnsampledSteps):
    """Build all batches once, and shuffle their order in each epoch.

    Small graphs form one batch per step, which is sharded among the ranks. Each large graph is its own
    batch, and the batches of a step are sharded.

    For the consistency loss, the batch of a large graph has all of its rows. Graphs and snapshots without
    training labels have no batch.
    """

    def __init__(
        self, loader: Loader, options: BatchingOptions, task: Task, context: DistributedContext
    ) -> None:
        super().__init__(loader, task, context)
        graph_count = get_graphs_per_step(type(loader), options)
        is_minibatch = loader.graphs_per_batch is not None
        self._batches_per_step = None if is_minibatch else graph_count
        # Partitioned before a checkpoint is restored, so that a resumed run has the same batches.
        partition = loader.partition_targets("train", graph_count if is_minibatch else None, is_minibatch)
        build_graph_step = self._build_all_rows_step if options.uses_consistency else self._build_graph_step
        self._steps = list(map(self._build_sharded_step if is_minibatch else build_graph_step, partition))

    def count_steps(self) -> int:
        return -(-len(self._steps) // (self._batches_per_step or 1))

    def iterate_epoch(self) -> Iterable[Step]:
        steps, size = shuffle_items(self._steps), self._batches_per_step
        if size is None:
            return steps
        groups = (steps[start : start + size] for start in range(0, len(steps), size))
        return [
            Step(
                [batch for step in self._context.get_shard(group) for batch in step.batches],
                sum(step.label_count for step in group),
                sum(step.row_count for step in group),
            )
            for group in groups
        ]

    def _build_graph_step(self, targets: TargetIndices) -> Step:
        loader = self._loader
        # The statistics of a receptive field would differ from those of the graph.
        load_batch = loader.load_full_batch if loader.encoder.uses_batch_statistics else loader.load_batch
        return Step([load_batch(*targets)], self._count_labels(targets), len(targets.indices))

    def _build_all_rows_step(self, targets: TargetIndices) -> Step:
        row_count = len(self._loader.dataset.graphs[targets.graph_index].y)
        rows = append_missing_indices(targets.indices, torch.arange(row_count))
        batch = self._loader.load_full_batch(targets.graph_index, rows).truncate_labels(len(targets.indices))
        return Step([batch], self._count_labels(targets), row_count)


@final
class RedrawnFullBatchSteps(TrainingSteps):
    """Build each large graph's batch in every epoch, for a loader that `redraws_targets`.

    A batch computes the full graph, because random targets cover most of it.
    """

    def __init__(
        self, loader: Loader, options: BatchingOptions, task: Task, context: DistributedContext
    ) -> None:
        super().__init__(loader, task, context)
        self._graphs_per_step = get_graphs_per_step(type(loader), options)
        self._targets = [
            (targets, self._count_labels(targets)) for targets in loader.partition_targets("train")
        ]

    def count_steps(self) -> int:
        return -(-len(self._targets) // self._graphs_per_step)

    def iterate_epoch(self) -> Iterable[Step]:
        self._loader.redraw_targets()
        return (
            Step(
                [self._loader.load_full_batch(*targets) for targets, _ in self._context.get_shard(group)],
                sum(label_count for _, label_count in group),
                sum(len(targets.indices) for targets, _ in group),
            )
            for group in batched(shuffle_items(self._targets), self._graphs_per_step)
        )


def get_graphs_per_step(loader_class: type[Loader], options: BatchingOptions) -> int:
    """Resolve `trainer.graphs_per_step`."""
    if options.graphs_per_step == "auto":
        return loader_class.graphs_per_batch or 1
    return options.graphs_per_step
