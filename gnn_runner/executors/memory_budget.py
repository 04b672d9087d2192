"""Limits the number of concurrent runs by their measured memory use."""

import os
from collections.abc import Iterable, Mapping

from gnn_runner.executors.worker import Worker
from gnn_runner.experiments.plan import Run
from gnn_runner.memory import get_available_memory, get_private_memory
from gnn_runner.runs.identity import Fingerprints

# Kept free for allocations between two measurements.
HEADROOM_FRACTION = 0.1
# A preempted run had not reached its peak, so its estimate grows by this factor.
PREEMPTION_GROWTH_FACTOR = 1.25


class MemoryBudget:
    """Tracks the memory that is available to workers, and the peak use of each experiment.

    Args:
        limit_gb: A limit on this process and its workers together, in addition to that of the machine.
    """

    def __init__(self, limit_gb: float | None) -> None:
        # This process has loaded the libraries and the data, as each worker will.
        self._baseline_bytes = get_private_memory(os.getpid())
        self._limit_bytes = (limit_gb or float("inf")) * 1e9 - self._baseline_bytes
        self._headroom_bytes = HEADROOM_FRACTION * min(get_available_memory(), self._limit_bytes)
        self._peak_bytes: dict[Fingerprints, float] = {}
        self._available_bytes = self._reserved_bytes = 0.0

    def measure_usage(self, active_runs: Mapping[Worker, Run], idle_workers: Iterable[Worker]) -> None:
        """Update the peaks, and reserve for each active run the difference to its expected peak."""
        used_bytes = {worker: worker.measure_memory() for worker in active_runs}
        for worker, run in active_runs.items():
            self._peak_bytes[run.prepared.fingerprints] = max(self._estimate_peak(run), used_bytes[worker])
        # An idle worker is reused or stopped, so its memory counts as free.
        free_bytes = get_available_memory() + sum(worker.measure_memory() for worker in idle_workers)
        remaining_bytes = self._limit_bytes - sum(used_bytes.values())
        self._available_bytes = min(free_bytes, remaining_bytes) - self._headroom_bytes
        self._reserved_bytes = sum(
            self._estimate_peak(run) - used_bytes[worker] for worker, run in active_runs.items()
        )

    def can_fit(self, run: Run) -> bool:
        """Return whether `run` fits if all active runs reach their peaks."""
        return self._reserved_bytes + self._estimate_peak(run) <= self._available_bytes

    def reserve_memory(self, run: Run) -> None:
        """Reserve the expected peak of a run that has just started."""
        self._reserved_bytes += self._estimate_peak(run)

    @property
    def is_over_limit(self) -> bool:
        """Whether less than the headroom was free at the last measurement."""
        return self._available_bytes < 0

    def record_preemption(self, run: Run) -> None:
        """Increase the expected peak of a run that was stopped for lack of memory."""
        self._peak_bytes[run.prepared.fingerprints] = PREEMPTION_GROWTH_FACTOR * self._estimate_peak(run)

    def _estimate_peak(self, run: Run) -> float:
        measured_bytes = self._peak_bytes.get(run.prepared.fingerprints, 0)
        return max(self._baseline_bytes + run.prepared.required_bytes, measured_bytes)
