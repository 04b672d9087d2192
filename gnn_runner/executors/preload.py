"""Preloads the training code in the workers' fork server. No other process imports this module."""

import atexit
import os
import sys
import threading
from types import TracebackType

from gnn_runner.executors.worker import suspend_gc

_parent_pid, _imports_finished = os.getppid(), threading.Event()


def _exit_if_orphaned() -> None:
    # The server itself detects its parent's exit only after the imports have finished.
    while not _imports_finished.wait(0.05):
        if os.getppid() != _parent_pid:
            os._exit(0)


def _report_exception(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    # A command that is interrupted while it connects resets the server's handshake.
    if not isinstance(error, ConnectionError):
        sys.__excepthook__(error_type, error, traceback)


# Otherwise a library that calls `torch.cuda.is_available` on import would make CUDA unusable in the workers.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
sys.excepthook = _report_exception
_watchdog = threading.Thread(target=_exit_if_orphaned)
_watchdog.start()
try:
    with suspend_gc():
        import gnn_runner.experiments.run_job  # noqa: F401
finally:
    _imports_finished.set()
    _watchdog.join()
# Finalizing torch would keep the command's output pipes open for a second.
atexit.register(os._exit, 0)
