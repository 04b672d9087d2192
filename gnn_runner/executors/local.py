"""Executes runs in parallel on this machine's cores or GPUs, in reusable worker processes."""

import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait

from gnn_runner.executors.base import RunObserver
from gnn_runner.executors.memory_budget import MemoryBudget
from gnn_runner.executors.worker import Worker, throttle_callback
from gnn_runner.experiments.in_memory import has_in_memory_components
from gnn_runner.experiments.plan import Run
from gnn_runner.experiments.run_job import ResourceAllocation, execute_run, record_crash
from gnn_runner.formatting import format_count
from gnn_runner.training.checkpoint import EpochMetrics
from gnn_runner.training.devices import get_core_count
from gnn_runner.training.estimator import get_estimator_class

MEASUREMENT_INTERVAL_SECONDS = 0.1

logger = logging.getLogger(__name__)


class LocalExecutor:
    """Executes runs on this machine.

    A single run, or a plan with a dataset or model held in memory, executes in the calling process.

    Args:
        plan: All runs, including finished ones, so that resuming does not change a run's thread count.
        run_count: The expected number of runs, if `plan` is only representative of them.
        core_count: Defaults to all cores that this process may use.
        isolated: Whether to use a worker even for a single run.
    """

    def __init__(
        self,
        plan: Sequence[Run],
        run_count: int | None = None,
        core_count: int | None = None,
        isolated: bool = False,
    ) -> None:
        experiments = [run.prepared.experiment for run in plan]
        self._config, self._core_count = experiments[0].executor, core_count or get_core_count()
        if self._config.workers != "auto":
            worker_count = self._config.workers
        else:
            gpus = {device for run in plan for device in _get_devices(run)} - {"cpu"}
            thread_counts = (e.trainer.threads for e in experiments if e.trainer.threads != "auto")
            worker_count = len(gpus) or self._core_count // max(thread_counts, default=1)
        run_count = run_count or len(plan)
        self._uses_workers = (isolated or run_count > 1) and not any(
            map(has_in_memory_components, experiments)
        )
        self.max_concurrency = max(1, min(worker_count, run_count)) if self._uses_workers else 1

    def format_resources(self, runs: Sequence[Run]) -> str:
        """Describe the devices, thread counts and concurrency of `runs`."""
        resources = (
            f"cpu with {format_count(self._get_thread_count(run), 'thread')}" if device == "cpu" else device
            for run in runs
            for device in _get_devices(run)[: len(runs) if self._uses_workers else 1]
        )
        concurrency = f", {self.max_concurrency} at a time" if self.max_concurrency > 1 else ""
        return f"on {' or '.join(dict.fromkeys(resources))}{concurrency}"

    def execute(self, pending_runs: deque[Run], observer: RunObserver) -> None:
        """Execute `pending_runs`, including those that `observer` appends."""
        if self._uses_workers:
            pool = _WorkerPool(self, MemoryBudget(self._config.memory_gb), pending_runs, observer)
            try:
                pool.execute_runs()
            finally:
                pool.stop_workers()
        while pending_runs:
            run = pending_runs.popleft()
            on_epoch = throttle_callback(partial(observer.on_epoch_end, run))
            observer.on_run_end(run, execute_run(run, self.allocate_resources(run, Counter()), on_epoch))

    def allocate_resources(self, run: Run, active_run_counts: Counter[str]) -> ResourceAllocation:
        """Assign `run` to the usable device with the lowest count in `active_run_counts`."""
        device = min(_get_devices(run), key=active_run_counts.__getitem__)
        return ResourceAllocation(device, self._get_thread_count(run))

    def _get_thread_count(self, run: Run) -> int:
        if (thread_count := run.prepared.experiment.trainer.threads) != "auto":
            return thread_count
        return max(1, self._core_count // self.max_concurrency) if run.prepared.benefits_from_threads else 1


def _get_devices(run: Run) -> list[str]:
    experiment = run.prepared.experiment
    return list(map(str, get_estimator_class(experiment.model.target).get_devices(experiment.trainer.device)))


class _WorkerPool:
    """The workers of one call of `LocalExecutor.execute`."""

    def __init__(
        self, executor: LocalExecutor, budget: MemoryBudget, pending_runs: deque[Run], observer: RunObserver
    ) -> None:
        self._executor, self._pending_runs, self._observer = executor, pending_runs, observer
        self._budget, self._is_memory_limited = budget, False
        self._active_runs: dict[Worker, Run] = {}
        # For each live worker, the allocation of its latest run.
        self._allocations: dict[Worker, ResourceAllocation] = {}

    def execute_runs(self) -> None:
        next_measurement_time = 0.0
        while self._pending_runs or self._active_runs:
            if time.monotonic() >= next_measurement_time or (self._pending_runs and self._idle_workers):
                next_measurement_time = time.monotonic() + MEASUREMENT_INTERVAL_SECONDS
                self._budget.measure_usage(self._active_runs, self._idle_workers)
                if self._budget.is_over_limit and len(self._active_runs) > 1:
                    self._preempt_latest_run()
                else:
                    self._start_runs()
            workers = {worker.connection: worker for worker in self._active_runs}
            for connection in wait(list(workers), MEASUREMENT_INTERVAL_SECONDS if workers else 0):
                self._receive_message(workers[connection])

    def stop_workers(self) -> None:
        for worker in list(self._allocations):
            self._stop_worker(worker)

    @property
    def _idle_workers(self) -> list[Worker]:
        return [worker for worker in self._allocations if worker not in self._active_runs]

    def _start_runs(self) -> None:
        while self._pending_runs and len(self._active_runs) < self._executor.max_concurrency:
            if self._active_runs and not self._budget.can_fit(self._pending_runs[0]):
                self._report_memory_limit()
                break
            run = self._pending_runs.popleft()
            active_run_counts = Counter(self._allocations[worker].device for worker in self._active_runs)
            allocation = self._executor.allocate_resources(run, active_run_counts)
            # A worker that changed GPUs would keep its memory on both.
            reusable = (w for w in self._idle_workers if self._allocations[w].device == allocation.device)
            worker = next(reusable, None) or Worker()
            self._active_runs[worker], self._allocations[worker] = run, allocation
            self._budget.reserve_memory(run)
            # If the worker has exited, the next read reports it.
            with suppress(ConnectionError):
                worker.connection.send((run, allocation))
        for worker in self._idle_workers if self._pending_runs or self._is_memory_limited else ():
            self._stop_worker(worker)

    def _preempt_latest_run(self) -> None:
        """Requeue the latest run, which resumes from its checkpoint when memory is available."""
        worker, run = self._active_runs.popitem()
        self._stop_worker(worker)
        self._budget.record_preemption(run)
        self._pending_runs.appendleft(run)
        self._report_memory_limit()

    def _report_memory_limit(self) -> None:
        if not self._is_memory_limited:
            logger.info("Memory limits concurrency to fewer than %d runs.", self._executor.max_concurrency)
        self._is_memory_limited = True

    def _receive_message(self, worker: Worker) -> None:
        run = self._active_runs[worker]
        try:
            message = worker.connection.recv()
        except (EOFError, OSError):
            message = record_crash(run, self._allocations[worker], worker.format_exit_reason())
        if isinstance(message, EpochMetrics):
            self._observer.on_epoch_end(run, message)
            return
        if isinstance(message, Exception):
            raise message
        del self._active_runs[worker]
        # A failure, such as a CUDA error, can leave the process unusable.
        if message.status == "failed":
            self._stop_worker(worker)
        self._observer.on_run_end(run, message)

    def _stop_worker(self, worker: Worker) -> None:
        worker.stop()
        del self._allocations[worker]
