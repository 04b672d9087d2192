"""Early stopping, trial pruning and the selection of the best epoch."""

import math
import operator
from collections.abc import Mapping

from gnn_runner.training.settings import MonitoredQuantity, SelectionCriterion


class EarlyStopping:
    """Tracks the best validation loss and the best validation metric independently.

    Args:
        patience: The number of consecutive epochs without an improvement in `monitor` that stops training.
        monitor: The value of `trainer.watch`.
        criterion: The value of `trainer.keep`. `best_epoch` is the last epoch at which it improved.
        count_ties: Whether a tie with the best value is an improvement, as in the GAT authors' code.
        higher_is_better: The direction of the metric.
        pruning_thresholds: By epoch number, the metric that must have been reached, or else `pruned` is set.
    """

    def __init__(
        self,
        patience: int,
        monitor: MonitoredQuantity,
        criterion: SelectionCriterion,
        count_ties: bool,
        higher_is_better: bool = True,
        pruning_thresholds: Mapping[int, float] | None = None,
    ) -> None:
        self._patience, self._monitor, self._criterion = patience, monitor, criterion
        self._pruning_thresholds = pruning_thresholds or {}
        self._sign = 1 if higher_is_better else -1
        self._compare = operator.ge if count_ties else operator.gt
        self._best_loss, self._best_metric = math.inf, -math.inf
        self._epoch = self._last_improved_epoch = 0
        self.best_epoch = 0
        self.pruned = False

    def update(self, loss: float, metric: float) -> bool:
        """Record the next epoch's validation values, and return whether it becomes `best_epoch`."""
        self._epoch += 1
        metric *= self._sign
        loss_improved = self._compare(self._best_loss, loss)
        metric_improved = self._compare(metric, self._best_metric)
        self._best_loss, self._best_metric = min(self._best_loss, loss), max(self._best_metric, metric)
        threshold = self._pruning_thresholds.get(self._epoch)
        if threshold is not None and self._best_metric < self._sign * threshold:
            self.pruned = True
        improved = {
            "loss": loss_improved,
            "metric": metric_improved,
            "either": loss_improved or metric_improved,
            "both": loss_improved and metric_improved,
        }
        if improved[self._monitor]:
            self._last_improved_epoch = self._epoch
        # A NaN metric never improves, but there must be an epoch to keep.
        if improved[self._criterion] or self._epoch == 1:
            self.best_epoch = self._epoch
        return self.best_epoch == self._epoch

    def count_remaining_epochs(self) -> int:
        """Count the epochs up to the first after which `should_stop` can be true."""
        pruning_epochs = [epoch for epoch in self._pruning_thresholds if epoch > self._epoch]
        return min([self._last_improved_epoch + self._patience, *pruning_epochs]) - self._epoch

    @property
    def should_stop(self) -> bool:
        return self.pruned or self._epoch - self._last_improved_epoch >= self._patience
