"""The training loop."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from torch import nn

from gnn_runner import ops
from gnn_runner.data.dataset import Dataset
from gnn_runner.distributed.context import SINGLE_PROCESS, DistributedContext
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.training.checkpoint import EpochMetrics, load_checkpoint, save_checkpoint
from gnn_runner.training.devices import use_deterministic_mode
from gnn_runner.training.diagnostics import compute_embedding_arrays
from gnn_runner.training.early_stopping import EarlyStopping
from gnn_runner.training.epochs import compute_read_interval, run_epochs
from gnn_runner.training.evaluation import DivergedError, FitResult, evaluate_held_out
from gnn_runner.training.initialization import load_initial_weights
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer

# A diverged loss can stay finite. This multiple of the untrained model's loss counts as divergence.
DIVERGED_LOSS_RATIO = 100


def fit(
    model: nn.Module,
    dataset: Dataset,
    settings: TrainerSettings,
    *,
    checkpoint: Path | None = None,
    on_epoch: Callable[[EpochMetrics], None] = lambda epoch: None,
    pruning_thresholds: Mapping[int, float] | None = None,
    context: DistributedContext = SINGLE_PROCESS,
) -> FitResult:
    """Train `model` with early stopping, load the best weights into it, and evaluate the test split once.

    Args:
        checkpoint: The file to save the training state in, and to resume from if it exists.
        on_epoch: Called for every epoch in order, including those restored from `checkpoint`. On a GPU
            the calls can lag a few epochs behind training.
        pruning_thresholds: By epoch number, the validation metric that the run must have reached.
        context: The ranks that train together. Every rank calls `fit` with the same model and seed.

    Raises:
        DivergedError: A loss is not finite, or exceeds `DIVERGED_LOSS_RATIO` times the initial loss.
    """
    with (
        use_deterministic_mode(None if settings.threads == "auto" else settings.threads),
        ops.use_kernels(settings.kernels),
    ):
        load_initial_weights(model, dataset, settings)
        trainer = Trainer(model, dataset, settings, context)
        initial_loss = trainer.evaluate("val")["loss"]
        state = load_checkpoint(checkpoint, trainer)
        history, resumed_from_epoch = state.history, len(state.history)
        stopping = EarlyStopping(
            settings.patience,
            settings.watch,
            settings.keep,
            settings.count_ties,
            higher_is_better=get_metric_direction(trainer.task.metric) > 0,
            pruning_thresholds=pruning_thresholds,
        )
        for epoch in history:
            stopping.update(epoch.val_loss, epoch.val_metric)
            on_epoch(epoch)

        checkpoint_time = time.perf_counter()
        start_time = checkpoint_time - (history[-1].seconds if history else 0)
        while len(history) < settings.max_epochs and not stopping.should_stop:
            epoch_count = compute_read_interval(trainer, settings, stopping, history)
            for epoch, weights in run_epochs(trainer, epoch_count, start_time):
                if not math.isfinite(epoch.train_loss + epoch.val_loss):
                    raise DivergedError(f"the loss is not finite at epoch {epoch.number}")
                history.append(epoch)
                trainer.schedule.finish_epoch(epoch.val_loss, epoch.val_metric)
                if stopping.update(epoch.val_loss, epoch.val_metric):
                    state.best_weights = weights or trainer.copy_weights()
                # A run with a higher `max_epochs` continues from the checkpoint of the last epoch.
                is_final = epoch.number == settings.max_epochs and not settings.schedule_depends_on_max_epochs
                is_due = is_final or time.perf_counter() - checkpoint_time >= settings.checkpoint_seconds
                if checkpoint and is_due and epoch.number == trainer.completed_epochs:
                    save_checkpoint(checkpoint, trainer, state)
                    checkpoint_time = time.perf_counter()
                on_epoch(epoch)

        best = history[stopping.best_epoch - 1]
        if best.val_loss > DIVERGED_LOSS_RATIO * initial_loss:
            raise DivergedError(f"the validation loss rose from {initial_loss:.3g} to {best.val_loss:.3g}")
        model.load_state_dict(state.best_weights)
        result = evaluate_held_out(dataset, trainer.task, trainer.predict, settings.score_test)
        if settings.score_test:
            result.diagnostics.update(compute_embedding_arrays(trainer, dataset))
    return replace(
        result,
        epochs=len(history),
        best_epoch=best.number,
        reached_max_epochs=not stopping.should_stop,
        resumed_from_epoch=resumed_from_epoch,
        train_seconds=history[-1].seconds,
        pruned=stopping.pruned,
    )
