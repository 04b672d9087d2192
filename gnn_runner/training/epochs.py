"""Runs consecutive epochs without host-device synchronization, and then reads their metrics at once.

Until the read, the device holds each epoch's losses, metric arguments and weights. No epoch starts that
early stopping could have prevented, so the read interval changes no result.
"""

import time
from collections.abc import Sequence
from itertools import batched

from gnn_runner.tasks.deferred import DeferredValue, read_values
from gnn_runner.training.checkpoint import EpochMetrics
from gnn_runner.training.early_stopping import EarlyStopping
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import StateDict, Trainer

# Limits on the epochs between two reads: their count, their duration, and the size of their weights.
MAX_UNREAD_EPOCHS, MAX_UNREAD_SECONDS, MAX_UNREAD_BYTES = 10, 0.25, 2**25
# On these devices a read waits for nothing, so copies of the weights would be wasted.
SYNCHRONOUS_DEVICE_TYPES = ("cpu",)


def compute_read_interval(
    trainer: Trainer, settings: TrainerSettings, stopping: EarlyStopping, history: Sequence[EpochMetrics]
) -> int:
    """Compute the number of epochs that may follow `history` before the host must read their metrics."""
    # The interval depends on measured times, on which ranks would disagree.
    requires_each_epoch = settings.scheduler == "plateau" or trainer.context.world_size > 1
    if trainer.device.type in SYNCHRONOUS_DEVICE_TYPES or requires_each_epoch or len(history) < 2:
        return 1
    epoch_seconds = history[-1].seconds - history[-2].seconds
    weight_bytes = sum(tensor.nbytes for tensor in trainer.model.state_dict().values())
    limits = (
        MAX_UNREAD_EPOCHS,
        int(min(MAX_UNREAD_SECONDS, settings.checkpoint_seconds) / epoch_seconds),
        MAX_UNREAD_BYTES // weight_bytes,
        settings.max_epochs - len(history),
        stopping.count_remaining_epochs(),
    )
    return max(1, min(limits))


def run_epochs(
    trainer: Trainer, epoch_count: int, start_time: float
) -> list[tuple[EpochMetrics, StateDict | None]]:
    """Train and validate for `epoch_count` epochs, which are assigned equal durations.

    Args:
        start_time: The value of `time.perf_counter` at which `EpochMetrics.seconds` is 0.

    Returns:
        Each epoch's metrics and a copy of its weights, or None for the last, whose weights the model has.
    """
    first_number, start_seconds = trainer.completed_epochs + 1, time.perf_counter() - start_time
    learning_rates, weights, deferred = [], [], list[DeferredValue]()
    for index in range(epoch_count):
        learning_rates.append(trainer.schedule.learning_rate)
        deferred.append(DeferredValue(float, [trainer.train_epoch()]))
        deferred += trainer.training_metric.pop_score(), *trainer.defer_evaluation("val")
        weights.append(trainer.copy_weights() if index < epoch_count - 1 else None)

    # Rounding can differ between machines, and all ranks must stop at the same epoch.
    values = trainer.context.broadcast_floats(read_values(deferred))
    epoch_seconds = (time.perf_counter() - start_time - start_seconds) / epoch_count
    epochs = []
    for index, (train_loss, train_metric, val_loss, val_metric) in enumerate(batched(values, 4)):
        number, seconds = first_number + index, start_seconds + (index + 1) * epoch_seconds
        epochs.append(
            EpochMetrics(
                number, train_loss, val_loss, val_metric, seconds, learning_rates[index], train_metric
            )
        )
    return list(zip(epochs, weights, strict=True))
