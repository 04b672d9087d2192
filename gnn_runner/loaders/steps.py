"""The choice and validation of a batching strategy for training."""

from collections.abc import Callable

from torch import nn

from gnn_runner.data.dataset import Dataset
from gnn_runner.distributed.context import DistributedContext
from gnn_runner.errors import InputError
from gnn_runner.loaders.base import Loader
from gnn_runner.loaders.epoch import BatchingOptions, TrainingSteps
from gnn_runner.loaders.factory import get_loader_class
from gnn_runner.loaders.full_batch import FullBatchSteps, RedrawnFullBatchSteps, get_graphs_per_step
from gnn_runner.loaders.minibatch import RedrawnMinibatchSteps
from gnn_runner.loaders.neighbor import NeighborSamplingSteps, validate_sampling
from gnn_runner.nn import get_encoder
from gnn_runner.tasks.base import Task


def create_steps(
    loader: Loader, options: BatchingOptions, task: Task, context: DistributedContext
) -> TrainingSteps:
    """Create the training steps for `options`, which `validate_steps` has accepted."""
    return _get_steps_class(loader, options)(loader, options, task, context)


def _get_steps_class(loader: Loader, options: BatchingOptions) -> Callable[..., TrainingSteps]:
    if options.is_sampled:
        return NeighborSamplingSteps
    if loader.redraws_targets:
        return RedrawnFullBatchSteps
    is_redrawn = loader.graphs_per_batch and loader.encoder.uses_batch_statistics
    return RedrawnMinibatchSteps if is_redrawn else FullBatchSteps


def validate_steps(
    model: nn.Module, dataset: Dataset, options: BatchingOptions, context: DistributedContext
) -> None:
    """Raise an `InputError` if the steps cannot be sampled, or cannot be sharded among the ranks."""
    if options.is_sampled:
        validate_sampling(get_encoder(model), dataset, options)
    # Each rank would initialize lazy parameters differently.
    if context.world_size > 1 and any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("Ranks cannot share a model that has lazy layers. Give them in_channels, not -1.")
    key, size = "batch_size", options.batch_size
    if size is None:
        key, size = "graphs_per_step", get_graphs_per_step(get_loader_class(dataset), options)
    if size < (rank_count := context.world_size):
        is_one_graph = not options.is_sampled and dataset.get_split_sizes()["train"]["graphs"] == 1
        raise InputError(
            f"{rank_count} ranks cannot shard a full-batch step on one graph. Add trainer=sampled."
            if is_one_graph
            else f"{rank_count} ranks cannot share trainer.{key}={size}. Raise it to {rank_count} or more."
        )
