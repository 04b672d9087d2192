"""Compilation, caching and multithreaded execution of kernels over ranges of rows."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from filelock import FileLock
from numba.core import event
from numpy.typing import NDArray

from gnn_runner.storage import compute_source_digest, get_cache_directory

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

# Multiply-adds below which the overhead of another thread exceeds its speedup.
MIN_WORK_PER_THREAD = 200_000
# An array with more elements than the threshold exceeds the cache. Its rows are then prefetched
# `PREFETCH_DISTANCE` edges ahead.
PREFETCH_THRESHOLD, PREFETCH_DISTANCE = 250_000, 16

# Numba invalidates its cache only when a function's source file changes, but kernels inline other files.
KERNEL_DIRECTORY = (
    get_cache_directory() / "kernels" / f"{compute_source_digest('ops')[:16]}-numba-{numba.__version__}"
)

_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

logger = logging.getLogger(__name__)


class Kernel:
    """A function `(start, stop, *arguments)` that writes only the outputs of the rows `start:stop`.

    Every row is summed by one thread in a fixed order, so the result does not depend on the thread count.
    With `has_scratch`, `arguments` begin with an uninitialized float32 matrix that is private to a thread.
    The serial and the parallel version are each compiled, or loaded from the cache, on their first call.
    """

    def __init__(
        self,
        function: Callable[..., None],
        argument_types: tuple[Any, ...],
        allocates: bool,
        has_scratch: bool,
    ) -> None:
        self._function, self._argument_types = function, argument_types
        self._allocates, self._has_scratch = allocates, has_scratch

    @cached_property
    def _serial(self) -> Callable[..., None]:
        scratch_types = [float_array(2)] * self._has_scratch
        signature = numba.void(numba.int64, numba.int64, *scratch_types, *self._argument_types)
        return _compile_function(self._function, signature, _nrt=self._allocates)

    @cached_property
    def _parallel(self) -> Callable[..., None]:
        # Numba cannot cache a closure over a compiled function, but it can cache one that is a global.
        runner = _run_parallel_with_scratch if self._has_scratch else _run_parallel
        function = FunctionType(runner.__code__, globals() | {"_serial_function": self._serial})
        function.__qualname__ = f"parallel_{self._function.__name__}"
        scratch_types = [float_array(3)] * self._has_scratch
        signature = numba.void(numba.int64[::1], *scratch_types, numba.types.Tuple(self._argument_types))
        return _compile_function(function, signature, parallel=True)

    def __call__(
        self, rows: int | Indices, work: int, *arguments: Any, scratch_shape: tuple[int, int] | None = None
    ) -> None:
        """Run on all rows. `rows` is a count, or CSR offsets to balance the edges between threads."""
        row_count = rows if isinstance(rows, int) else len(rows) - 1
        thread_count = min(torch.get_num_threads(), work // MIN_WORK_PER_THREAD, _MAX_THREADS)
        if thread_count < 2:
            scratch = [np.empty(scratch_shape, np.float32)] if scratch_shape else []
            self._serial(0, row_count, *scratch, *arguments)
            return
        if isinstance(rows, int):
            bounds = np.arange(thread_count + 1) * row_count // thread_count
        else:
            bounds = rows.searchsorted(
                (np.arange(thread_count + 1) * int(rows[-1]) // thread_count).astype(np.int32)
            )
            bounds[-1] = row_count
        numba.set_num_threads(thread_count)
        scratch = [np.empty((thread_count, *scratch_shape), np.float32)] if scratch_shape else []
        self._parallel(bounds, *scratch, arguments)


def kernel(
    *argument_types: Any, allocates: bool = False, has_scratch: bool = False
) -> Callable[[Callable[..., None]], Kernel]:
    """Create a `Kernel` from the types of the arguments after `start`, `stop` and any scratch matrix."""
    return lambda function: Kernel(function, argument_types, allocates, has_scratch)


def serial_kernel(
    *argument_types: Any, allocates: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compile a single-threaded function on its first call.

    Reference counting is disabled unless it `allocates` arrays. Numba can leave those atomic operations in an
    inner loop, where they cost more than the arithmetic.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        get_compiled = cache(lambda: _compile_function(function, numba.void(*argument_types), _nrt=allocates))
        return lambda *arguments: get_compiled()(*arguments)

    return decorate


def float_array(dimensions: int) -> Any:
    return numba.types.Array(numba.float32, dimensions, "C")


def index_array(dimensions: int = 1) -> Any:
    return numba.types.Array(numba.int32, dimensions, "C")


_serial_function: Callable[..., None]


def _run_parallel(bounds: NDArray[np.int64], arguments: tuple[Any, ...]) -> None:
    for part in numba.prange(len(bounds) - 1):
        _serial_function(bounds[part], bounds[part + 1], *arguments)  # noqa: F821 (bound by each Kernel)


def _run_parallel_with_scratch(
    bounds: NDArray[np.int64], scratch: Floats, arguments: tuple[Any, ...]
) -> None:
    for part in numba.prange(len(bounds) - 1):
        _serial_function(bounds[part], bounds[part + 1], scratch[part], *arguments)  # noqa: F821


class _CompileListener(event.Listener):
    def on_start(self, _: Any) -> None:
        _log_compilation()

    def on_end(self, _: Any) -> None:
        pass


@cache
def _log_compilation() -> None:
    logger.warning("Compiling CPU kernels, which takes a few seconds. Later runs load them from the cache.")


def _compile_function(function: Callable[..., None], signature: Any, **options: bool) -> Callable[..., None]:
    """Load `function` from the cache, or compile it if its cache files are missing or corrupt."""
    decorator = numba.njit(signature, **options, **_OPTIONS)
    with _lock_kernel_cache():
        try:
            return decorator(function)
        except Exception:
            # Unpickling a corrupt file can raise any exception. An error with another cause recurs below.
            for path in KERNEL_DIRECTORY.rglob(f"*.{function.__qualname__.rpartition('.')[2]}-*.nb[ic]"):
                path.unlink()
            return decorator(function)


@contextmanager
def _lock_kernel_cache() -> Iterator[None]:
    """Lock `KERNEL_DIRECTORY` and use it as Numba's cache, which supports a read-only installation."""
    KERNEL_DIRECTORY.mkdir(parents=True, exist_ok=True)
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(KERNEL_DIRECTORY)
    try:
        with (
            FileLock(KERNEL_DIRECTORY / ".lock"),
            event.install_listener("numba:compile", _CompileListener()),
        ):
            yield
    finally:
        numba.config.CACHE_DIR = previous


def _start_thread_pool() -> int:
    """Start Numba's pool. It shares torch's OpenMP runtime, and resets that runtime's thread count."""
    torch_threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(torch_threads)
    return numba.config.NUMBA_NUM_THREADS


_MAX_THREADS = _start_thread_pool()
