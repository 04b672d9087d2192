"""Settings of glibc's allocator for the processes that gnn-run owns. They cannot be restored."""

import ctypes
import os
import sys

# The parameters of `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Free memory at the top of the heap is returned to the system only above this size.
TRIM_THRESHOLD_BYTES = 512 * 2**20
# The limit of glibc's dynamic threshold. A larger block is unmapped when freed, and fragments no heap.
MMAP_THRESHOLD_BYTES = 32 * 2**20


def retain_freed_memory() -> None:
    """Keep freed tensors in this process's heap, so that each step does not cause page faults on them again.

    This has no effect without glibc, or if the environment configures either threshold.
    """
    has_variable = "MALLOC_TRIM_THRESHOLD_" in os.environ or "MALLOC_MMAP_THRESHOLD_" in os.environ
    if sys.platform != "linux" or has_variable or "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", ""):
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    # Setting either threshold disables the dynamic adjustment of both.
    if mallopt and mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES):
        mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
