"""Training steps on sampled neighborhoods."""

from collections.abc import Iterable
from itertools import groupby
from typing import final

import torch
from torch import Tensor

from gnn_runner.data.dataset import Dataset
from gnn_runner.distributed.context import DistributedContext
from gnn_runner.errors import InputError
from gnn_runner.loaders.base import Loader, TargetIndices
from gnn_runner.loaders.epoch import (
    BatchingOptions,
    Step,
    TrainingSteps,
    append_missing_indices,
    shuffle_items,
)
from gnn_runner.loaders.factory import get_loader_class
from gnn_runner.nn import Encoder
from gnn_runner.ops.graph import MAX_INDEX
from gnn_runner.ops.sampling import SamplingParameters
from gnn_runner.tasks.base import Task


@final
class NeighborSamplingSteps(TrainingSteps):
    """Sample neighbors for `batch_size` targets of one graph per step.

    The targets are sharded among the ranks, which all use the same sampling keys. For the consistency loss,
    a step also has as many rows as targets, drawn uniformly from the same graph.
    """

    def __init__(
        self, loader: Loader, options: BatchingOptions, task: Task, context: DistributedContext
    ) -> None:
        super().__init__(loader, task, context)
        assert options.fanout is not None
        self._batch_size, self._uses_consistency = options.batch_size, options.uses_consistency
        # As in PyG, a fanout of -1 keeps all neighbors.
        fanouts = loader.encoder.expand_fanout(options.fanout)
        self._fanouts = [MAX_INDEX if fanout < 0 else min(fanout, MAX_INDEX) for fanout in fanouts]

    def iterate_epoch(self) -> Iterable[Step]:
        self._loader.redraw_targets()
        partition = self._loader.partition_targets("train", self._batch_size, shuffle=True)
        # The batches of a graph stay consecutive, so that it is prepared once per epoch.
        by_graph = [list(group) for _, group in groupby(partition, lambda targets: targets.graph_index)]
        partition = [targets for group in shuffle_items(by_graph) for targets in group]
        keys = torch.randint(2**32, (len(partition), len(self._fanouts), 2)).tolist()
        rows = [self._draw_rows(targets) for targets in partition]
        return map(self._build_step, partition, rows, keys)

    def count_steps(self) -> int:
        return len(self._loader.partition_targets("train", self._batch_size))

    def _draw_rows(self, targets: TargetIndices) -> Tensor:
        """Return the distinct rows of a step, which start with `targets.indices`."""
        if not self._uses_consistency:
            return targets.indices
        row_count = len(self._loader.dataset.graphs[targets.graph_index].y)
        return append_missing_indices(
            targets.indices, torch.randint(row_count, targets.indices.shape).unique()
        )

    def _build_step(self, targets: TargetIndices, rows: Tensor, keys: list[list[int]]) -> Step:
        samplings = [
            SamplingParameters(fanout, *key) for fanout, key in zip(self._fanouts, keys, strict=True)
        ]
        batches = []
        if len(indices := self._context.get_shard(rows)):
            batch = self._loader.load_batch(targets.graph_index, indices, samplings)
            batches.append(batch.truncate_labels(len(self._context.get_shard(targets.indices))))
        return Step(batches, self._count_labels(targets), len(rows))


def get_sampling_error(encoder: Encoder, dataset: Dataset) -> str | None:
    """Return the reason that `encoder` cannot train on samples of `dataset`, or None if it can."""
    return get_loader_class(dataset).sampling_error or encoder.get_sampling_error()


def validate_sampling(encoder: Encoder, dataset: Dataset, options: BatchingOptions) -> None:
    """Raise an `InputError` if neighbor sampling is unsupported or `options` conflict with it."""
    if reason := get_sampling_error(encoder, dataset):
        raise InputError(f"trainer=sampled does not apply here: {reason}.")
    if options.batch_size is None or options.fanout is None:
        raise InputError("Sampling needs trainer.batch_size and trainer.fanout. trainer=sampled sets both.")
    if options.graphs_per_step != "auto":
        raise InputError("trainer.graphs_per_step is not for trainer=sampled, which uses trainer.batch_size.")
    if not options.prune:
        raise InputError("trainer.prune=false is not for trainer=sampled, whose batches are subgraphs.")
    encoder.expand_fanout(options.fanout)
