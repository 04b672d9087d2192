"""Dropout masks as a hash of the element index: no mask is stored, and all backends draw the same one."""

from typing import Any, NamedTuple

import torch

LOW_32_BITS = 0xFFFFFFFF
CPU = torch.device("cpu")


class DropoutMask(NamedTuple):
    """Element `i` is kept, and multiplied by `scale`, when `hash_index(i, shift, salt) >= threshold`."""

    # Integers on the CPU. Scalar int64 tensors on other devices, and under `torch.compile`.
    shift: Any
    salt: Any
    threshold: int
    scale: float


NO_DROPOUT = DropoutMask(0, 0, 0, 1.0)


def sample_mask(rate: float, device: torch.device = CPU) -> DropoutMask:
    """Sample a mask from torch's generator for `device`, so that `torch.manual_seed` determines it.

    On a GPU the keys stay in device memory, because a CUDA graph would replay host values unchanged.
    """
    if not 0 <= rate < 1:
        raise ValueError(f"A dropout rate must be at least 0 and below 1, not {rate}.")
    # A compiled function draws new keys on each call only if they remain tensors. Its operators read them.
    is_compiling = torch.compiler.is_compiling()
    keys = draw_keys(CPU if is_compiling else device)
    shift, salt = keys.tolist() if keys.is_cpu and not is_compiling else keys.unbind()
    return DropoutMask(shift, salt, int(rate * 2**32), 1 / (1 - rate))


def draw_keys(device: torch.device) -> torch.Tensor:
    """Draw two 32-bit integers on `device`."""
    return torch.randint(LOW_32_BITS + 1, (2,), device=device)


def hash_index(index: Any, shift: int, salt: int) -> Any:
    """Hash each index to 32 bits. Accepts int64 tensors, and scalars inside a kernel.

    Two rounds leave measurable correlations between distant indices, so there are three. The salt enters
    after the first, so that two masks are never shifted copies of one sequence.
    The multipliers are below 2³¹, which keeps every product inside int64.
    """
    bits = (index + shift) & LOW_32_BITS
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) & LOW_32_BITS
    bits = ((bits ^ (bits >> 15) ^ salt) * 0x735A2D97) & LOW_32_BITS
    return ((bits ^ (bits >> 15)) * 0x31848BAB) & LOW_32_BITS
