"""Kernel launches, and the shape of the tile that one Triton program processes."""

import os
from typing import Any

import torch
from torch import Tensor

from gnn_runner.storage import get_cache_directory

# Sixteen elements for each thread of Triton's default four warps. Neither number has been tuned.
TILE_SIZE, MAX_COLUMNS = 2048, 64

os.environ.setdefault("TRITON_CACHE_DIR", str(get_cache_directory() / "triton"))


def get_tile_shape(columns: int, depth: int = 1) -> tuple[int, int]:
    """Return a tile's row and column counts, both powers of two, for a matrix with `columns` columns."""
    tile_columns = min(1 << max(columns - 1, 0).bit_length(), MAX_COLUMNS)
    return TILE_SIZE // (depth * tile_columns), tile_columns


def count_blocks(count: int, block_size: int) -> int:
    return -(-count // block_size)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: int) -> None:
    """Launch `kernel` on the device of its tensor arguments. An empty `grid` is skipped."""
    devices = {argument.device for argument in arguments if isinstance(argument, Tensor)}
    # Triton does not validate pointers, and an illegal access invalidates the process's CUDA context.
    if len(devices) > 1:
        raise ValueError(f"A graph and its tensors must be on one device, not {sorted(map(str, devices))}.")
    if 0 not in grid:
        # Triton's default for fused multiply-adds changes with its version, and 3.9 warns if none is chosen.
        _launch_on_device(devices.pop(), kernel, grid, arguments, constants | {"enable_fp_fusion": True})


def _launch_on_device(
    device: torch.device,
    kernel: Any,
    grid: tuple[int, ...],
    arguments: tuple[Any, ...],
    constants: dict[str, int],
) -> None:
    # Triton launches on the current device, not on that of the tensors. Index -1 is a no-op.
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        kernel[grid](*arguments, **constants)
