"""The callable that one task of a SLURM array executes on its node."""

import logging
import signal
import sys
from collections import deque
from dataclasses import dataclass

from submitit.helpers import DelayedSubmission

from gnn_runner.executors.local import LocalExecutor
from gnn_runner.executors.worker import prepare_workers
from gnn_runner.experiments.plan import Run
from gnn_runner.runs.result import RunResult
from gnn_runner.training.checkpoint import EpochMetrics


@dataclass(frozen=True)
class SlurmArrayTask:
    """Executes `runs` with a `LocalExecutor`. `import_path` is the submitting process's `sys.path`."""

    runs: list[Run]
    core_count: int
    import_path: list[str]

    def __call__(self) -> None:
        logger = logging.getLogger("gnn_runner")
        logger.setLevel(logging.INFO)
        logger.addHandler(logging.StreamHandler())
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        # SLURM signals every process of a task. A worker's termination would mark its run as failed.
        prepare_workers(signal.SIGTERM, signal.SIGUSR2)
        executor = LocalExecutor(self.runs, core_count=self.core_count, isolated=True)
        executor.execute(deque(run for run in self.runs if not run.directory.read_finished_result()), self)

    def checkpoint(self) -> DelayedSubmission:
        """Return the task that submitit requeues after a preemption or a timeout."""
        return DelayedSubmission(self)

    def on_epoch_end(self, run: Run, epoch: EpochMetrics) -> None:
        """Ignore the epoch, which the run's history already records."""

    def on_run_end(self, run: Run, result: RunResult) -> None:
        """Write the run's status to the task's log."""
        print(f"{run.directory.path}: {result.status}", flush=True)
