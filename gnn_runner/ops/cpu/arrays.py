"""Conversion and allocation of the kernels' arrays."""

import ctypes
import mmap
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

HUGE_PAGE_BYTES = 2**21
_MADVISE = ctypes.CDLL(None).madvise if hasattr(mmap, "MADV_HUGEPAGE") else None


def to_array(tensor: Tensor) -> NDArray[Any]:
    return tensor.contiguous().numpy()


def allocate_tensor(*shape: int) -> Tensor:
    """Allocate an uninitialized float32 tensor, on transparent huge pages if it is large."""
    tensor = torch.empty(shape, dtype=torch.float32, device="cpu")
    if _MADVISE and tensor.nbytes >= 2 * HUGE_PAGE_BYTES:
        # Page faults on 4 kB pages take as long as the kernel that fills the tensor.
        start = -(-tensor.data_ptr() // HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES
        length = tensor.data_ptr() + tensor.nbytes - start
        _MADVISE(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor
