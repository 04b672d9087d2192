"""The interfaces of an executor and of the observer that receives its progress."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

from gnn_runner.experiments.plan import Run
from gnn_runner.runs.result import RunResult
from gnn_runner.training.checkpoint import EpochMetrics


class RunObserver(Protocol):
    """Receives the progress of runs, in the process that called `Executor.execute`."""

    def on_epoch_end(self, run: Run, epoch: EpochMetrics) -> None:
        """Handle the end of an epoch. An executor may skip epochs."""

    def on_run_end(self, run: Run, result: RunResult) -> None:
        """Handle the result of a run, which may have failed."""


class Executor(Protocol):
    """Executes planned runs."""

    @property
    def max_concurrency(self) -> int:
        """The number of runs that it executes in parallel."""

    def format_resources(self, runs: Sequence[Run]) -> str:
        """Describe where `runs` will execute, as in "on cpu with 1 thread"."""

    def execute(self, pending_runs: deque[Run], observer: RunObserver) -> None:
        """Execute `pending_runs`, including those that `observer` appends.

        A failed run does not stop the others.
        """
