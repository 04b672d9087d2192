"""Process-wide tuning around the import of torch, which the command applies and the Python API does not."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gnn_runner.distributed.environment import is_distributed

INTERRUPTED_MESSAGE = "gnn-run: interrupted. Repeat the command to resume."


@contextmanager
def initialize_runtime(uses_workers: bool = False) -> Iterator[None]:
    """Prepare for importing torch in this context. If `uses_workers`, start their imports in parallel."""
    from gnn_runner.executors.allocator import retain_freed_memory
    from gnn_runner.executors.worker import prepare_workers, suspend_gc

    retain_freed_memory()
    if "OMP_WAIT_POLICY" not in os.environ:
        # By default an idle OpenMP thread spins for milliseconds, which dominates a run on a busy machine.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if uses_workers and not is_distributed():
        prepare_workers()
    # KeyboardInterrupt during the import of an extension module is either lost or aborts the process.
    previous_handlers = {
        signal_number: signal.signal(signal_number, _exit_interrupted)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        with suspend_gc():
            yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _exit_interrupted(*_: object) -> None:
    print(INTERRUPTED_MESSAGE, file=sys.stderr, flush=True)
    os._exit(130)
