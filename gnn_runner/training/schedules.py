"""Learning rate schedules: a linear warm-up, followed by one of torch's schedulers."""

from typing import Any

from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from gnn_runner.training.settings import TrainerSettings


class LearningRateSchedule:
    """Sets the learning rate of `optimizer` after each step, or for `scheduler=plateau` after each epoch.

    torch's `SequentialLR` cannot chain `ReduceLROnPlateau`, so this class switches between the two phases.

    Args:
        steps_per_epoch: The number of optimizer steps in an epoch.
        metric_direction: 1 if a higher validation metric is better, and otherwise -1.
    """

    def __init__(
        self, optimizer: Optimizer, settings: TrainerSettings, steps_per_epoch: int, metric_direction: int
    ) -> None:
        self._optimizer, self._metric_direction = optimizer, metric_direction
        self._monitors_metric = settings.watch == "metric"
        self._step_count, self._warmup_steps = 0, settings.warmup_epochs * steps_per_epoch
        self._decay = _build_decay_scheduler(optimizer, settings, steps_per_epoch)
        # Built last, because its constructor sets the first learning rate.
        self._warmup = _build_warmup_scheduler(optimizer, settings, self._warmup_steps)

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next optimizer step."""
        return self._optimizer.param_groups[0]["lr"]

    def finish_step(self) -> None:
        """Advance the schedule by one optimizer step."""
        self._step_count += 1
        scheduler = self._warmup if self._step_count <= self._warmup_steps else self._decay
        if scheduler and not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def finish_epoch(self, val_loss: float, val_metric: float) -> None:
        """Pass an epoch's validation values to the plateau scheduler, unless it was a warm-up epoch."""
        if isinstance(self._decay, ReduceLROnPlateau) and self._step_count > self._warmup_steps:
            self._decay.step(-self._metric_direction * val_metric if self._monitors_metric else val_loss)

    def state_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable state."""
        return {
            "step_count": self._step_count,
            "learning_rate": self.learning_rate,
            "schedulers": [scheduler.state_dict() for scheduler in self._get_schedulers()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`, and the optimizer's learning rate."""
        self._step_count = state["step_count"]
        for scheduler, scheduler_state in zip(self._get_schedulers(), state["schedulers"], strict=True):
            scheduler.load_state_dict(scheduler_state)
        for group in self._optimizer.param_groups:
            group["lr"] = state["learning_rate"]

    def _get_schedulers(self) -> list[LRScheduler]:
        return [scheduler for scheduler in (self._warmup, self._decay) if scheduler]


def _build_warmup_scheduler(
    optimizer: Optimizer, settings: TrainerSettings, step_count: int
) -> LRScheduler | None:
    if not step_count:
        return None
    # `LinearLR` rejects a start factor of 0.
    start_factor = settings.min_lr / settings.lr
    return lr_scheduler.LambdaLR(optimizer, lambda step: 1 - (1 - start_factor) * (1 - step / step_count))


def _build_decay_scheduler(
    optimizer: Optimizer, settings: TrainerSettings, steps_per_epoch: int
) -> LRScheduler | None:
    decay_steps = max(1, (settings.max_epochs - settings.warmup_epochs) * steps_per_epoch)
    match settings.scheduler:
        case "constant":
            return None
        case "cosine":
            return lr_scheduler.CosineAnnealingLR(optimizer, decay_steps, settings.min_lr)
        case "exponential":
            return lr_scheduler.ExponentialLR(optimizer, (settings.min_lr / settings.lr) ** (1 / decay_steps))
        case "step":
            step_size = settings.scheduler_epochs * steps_per_epoch
            return lr_scheduler.StepLR(optimizer, step_size, settings.scheduler_factor)
        case "plateau":
            # torch reduces the rate when the count of epochs without improvement exceeds `patience`.
            return ReduceLROnPlateau(
                optimizer,
                factor=settings.scheduler_factor,
                patience=settings.scheduler_epochs - 1,
                threshold=0,
                min_lr=settings.min_lr,
                eps=0,
            )
