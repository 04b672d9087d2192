"""A worker process that executes the runs that it receives. Only that process imports torch."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from gnn_runner.errors import InputError
from gnn_runner.executors.allocator import retain_freed_memory
from gnn_runner.memory import get_private_memory

# A forked child of this process would inherit unusable OpenMP and CUDA state. A fork server has only imported
# modules, so its children have no such state and start immediately. Only Linux can fork safely even then.
_USES_FORK_SERVER = sys.platform == "linux"
_CONTEXT: Any = multiprocessing.get_context("forkserver" if _USES_FORK_SERVER else "spawn")


def prepare_workers(*ignored_signals: int) -> None:
    """Start the fork server with `ignored_signals` blocked, so that its imports overlap with the caller's."""
    if not _USES_FORK_SERVER:
        return
    from multiprocessing import forkserver, resource_tracker

    forkserver.set_forkserver_preload(["gnn_runner.executors.preload"])
    # SIGINT reaches the whole process group, and only this process handles it. The server inherits the
    # signal mask. A signal that arrives for this process in the meantime stays pending.
    resource_tracker.ensure_running()
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, *ignored_signals})
    try:
        with _hide_main_module():
            forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


class Worker:
    """A process that receives `(run, allocation)` on `connection`, and sends epoch metrics and a result."""

    def __init__(self) -> None:
        prepare_workers()
        self.connection, child_connection = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_serve_runs, args=(child_connection, dict(os.environ)))
        with _hide_main_module():
            self.process.start()
        child_connection.close()

    def stop(self) -> None:
        """Kill the process. All its writes are atomic, so it needs no cleanup."""
        self.process.kill()
        self.process.join()
        self.connection.close()

    def measure_memory(self) -> int:
        """Return the process's private resident memory in bytes."""
        return get_private_memory(self.process.pid)

    def format_exit_reason(self) -> str:
        """Wait for the process to exit, and describe its exit status or signal."""
        self.process.join()
        exit_code = self.process.exitcode or 0
        if exit_code >= 0:
            return f"The worker process exited with status {exit_code}."
        hint = ", possibly because it ran out of memory" if exit_code == -signal.SIGKILL else ""
        return f"The worker process was terminated by {signal.Signals(-exit_code).name}{hint}."


@contextmanager
def suspend_gc() -> Iterator[None]:
    """Disable garbage collection, then freeze the new objects. Traversing those of torch takes a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        # Triton would list its frozen objects as leaked.
        atexit.register(gc.unfreeze)


def throttle_callback[T](callback: Callable[[T], None], interval_seconds: float = 0.1) -> Callable[[T], None]:
    """Return a wrapper that calls `callback` at most once per `interval_seconds` and drops other calls."""
    next_call_time = 0.0

    def call_if_due(value: T) -> None:
        nonlocal next_call_time
        if time.monotonic() >= next_call_time:
            next_call_time = time.monotonic() + interval_seconds
            callback(value)

    return call_if_due


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep multiprocessing from executing the caller's script again in a child process."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def _serve_runs(connection: Connection, environment: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # The inherited environment dates from the start of the fork server.
    os.environ.update(environment)
    retain_freed_memory()
    # With any method but fork, libraries would name their semaphores, which outlive a killed worker.
    multiprocessing.set_start_method("fork" if _USES_FORK_SERVER else None, force=True)
    with suspend_gc():
        import torch

        from gnn_runner.experiments.run_job import execute_run

    with suppress(EOFError, ConnectionError):
        while True:
            run, allocation = connection.recv()
            torch.set_num_threads(allocation.threads)
            try:
                connection.send(execute_run(run, allocation, throttle_callback(connection.send)))
            except (OSError, InputError) as error:
                # The run directory is unusable, and that of the next run would be too.
                connection.send(error)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
