"""Programs that train in their own process, and pause between timed rounds."""

import multiprocessing
import pkgutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from benchmarks.cases import Baseline
from benchmarks.measurement import get_peak_memory
from gnn_runner.cli.startup import initialize_runtime
from gnn_runner.executors.allocator import retain_freed_memory
from gnn_runner.executors.worker import suspend_gc

# A program is killed after its last round, long before this epoch.
MAX_EPOCHS = 1_000_000


class Measurement(NamedTuple):
    """Hold the mean epoch time of one round, and the process's peak memory and thread count at its end."""

    seconds: float
    peak_bytes: int
    thread_count: int


class RoundTimer:
    """Time the rounds that a `Program` requests. The first round, the warm-up, has one epoch."""

    def __init__(self, connection: Connection, device: str) -> None:
        self._connection, self._device = connection, device
        self._min_seconds, self._epoch_count, self._start_time = 0.0, 0, time.perf_counter()

    def finish_epoch(self) -> None:
        """Count an epoch. If it completes the round, send the measurement and wait for the next request."""
        self._epoch_count += 1
        seconds = time.perf_counter() - self._start_time
        if seconds < self._min_seconds:
            return
        import torch

        is_cpu = self._device == "cpu"
        peak_bytes = get_peak_memory() if is_cpu else torch.cuda.max_memory_allocated(self._device)
        self._connection.send(Measurement(seconds / self._epoch_count, peak_bytes, torch.get_num_threads()))
        self._min_seconds, thread_count = self._connection.recv()
        if thread_count:
            torch.set_num_threads(thread_count)
        self._epoch_count, self._start_time = 0, time.perf_counter()


class Program(NamedTuple):
    """Control the `RoundTimer` of another process."""

    title: str
    connection: Connection

    def run_round(self, min_seconds: float, thread_count: int | None = None) -> Measurement:
        """Run at least one epoch, and for at least `min_seconds`. `thread_count` persists in later rounds."""
        self.connection.send((min_seconds, thread_count))
        return self.receive_measurement()

    def receive_measurement(self) -> Measurement:
        """Wait for the end of the current round."""
        try:
            return self.connection.recv()
        except EOFError:
            raise SystemExit(f"The process of {self.title} exited before the end of its round.") from None


@contextmanager
def start_program(title: str, train: Callable[..., None], device: str, *arguments: Any) -> Iterator[Program]:
    """Call `train(connection, device, *arguments)` in a new interpreter, which is killed on exit."""
    context = multiprocessing.get_context("spawn")
    connection, child_connection = context.Pipe()
    process = context.Process(target=train, args=(child_connection, device, *arguments))
    process.start()
    child_connection.close()
    try:
        yield Program(title, connection)
    finally:
        process.kill()
        process.join()


def train_gnn_run(connection: Connection, device: str, overrides: list[str]) -> None:
    """Execute a run with the process settings of the command."""
    with initialize_runtime():
        from benchmarks.training import compose_experiment, execute_experiment

    execute_experiment(compose_experiment(overrides, MAX_EPOCHS), RoundTimer(connection, device).finish_epoch)


def train_baseline(
    connection: Connection, device: str, overrides: list[str], baseline: Baseline, has_warmup: bool
) -> None:
    """Train `baseline` on the dataset of `overrides`, as gnn-run's model receives it."""
    retain_freed_memory()
    with suspend_gc():
        from benchmarks.baselines.gat import move_to_device
        from gnn_runner.config.compose import Composer
        from gnn_runner.experiments.components import apply_graph_transforms, load_dataset

    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    experiment = Composer().compose_experiment(overrides)
    dataset = apply_graph_transforms(experiment.model, load_dataset(experiment.dataset, experiment.seed))
    run_epoch = resolve_builder(baseline)(move_to_device(dataset, device), **baseline.arguments)
    timer = RoundTimer(connection, device)
    if not has_warmup:
        timer.finish_epoch()
    while True:
        # Every epoch returns a float, which synchronizes the GPU.
        run_epoch()
        timer.finish_epoch()


def resolve_builder(baseline: Baseline) -> Callable[..., Callable[[], float]]:
    """Import the function that `baseline` names."""
    return pkgutil.resolve_name(f"benchmarks.baselines.{baseline.builder}")
