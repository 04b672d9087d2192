"""Context managers that change process-wide state for one call, and restore it afterwards."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gnn_runner.distributed.environment import is_distributed
from gnn_runner.errors import InputError

_PATH_ERRORS = FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError
# Some variables, such as TRITON_CACHE_DIR, are set once on import, so later calls must set them again.
_added_variables: dict[str, str] = {}


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each message, because the live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def route_log_messages(verbose: bool) -> Iterator[None]:
    """Print the package's log messages if `verbose`. Otherwise only the caller's handlers receive them."""
    logger, hydra_logger = logging.getLogger("gnn_runner"), logging.getLogger("hydra")
    level, hydra_level = logger.level, hydra_logger.level
    handler = _StderrHandler() if verbose else logging.NullHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if verbose else level)
    # Hydra logs each failed import before it raises the error.
    hydra_logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        hydra_logger.setLevel(hydra_level)


@contextmanager
def extend_import_path(config_directory: Path | None) -> Iterator[None]:
    """Make custom modules in `config_directory` and in the working directory importable."""
    directories = [config_directory, config_directory / "model"] if config_directory else []
    entries = [entry for entry in map(str, [*directories, Path.cwd()]) if entry not in sys.path]
    # At the end of the path, a user's file cannot shadow a library.
    sys.path.extend(entries)
    try:
        yield
    finally:
        sys.path[:] = [entry for entry in sys.path if entry not in entries]


@contextmanager
def isolate_call(verbose: bool = False, *, trains: bool = False) -> Iterator[None]:
    """Wrap a public function: route log messages, restore the environment, and translate path errors."""
    if trains and is_distributed():
        raise InputError("The Python API does not train under torchrun. Use torchrun -m gnn_runner.")
    caller_variables = set(os.environ)
    os.environ.update({name: value for name, value in _added_variables.items() if name not in os.environ})
    try:
        with route_log_messages(verbose):
            yield
    except _PATH_ERRORS as error:
        raise InputError(str(error)) from error
    finally:
        for name in os.environ.keys() - caller_variables:
            _added_variables[name] = os.environ.pop(name)
