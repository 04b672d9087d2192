"""The dropout kernel."""

import triton
import triton.language as tl

from gnn_runner.ops.cuda.segments import get_block_indices


def to_int32(bits: int) -> int:
    """Reinterpret 32 bits as int32. Triton types an integer by its value, and recompiles for each type."""
    return bits - (bits >> 31 << 32)


@triton.jit
def _hash_index(index: tl.tensor, shift: tl.tensor, salt: tl.tensor) -> tl.tensor:
    """Compute `masks.hash_index` in uint32, where overflow replaces the bit masks."""
    bits = index + shift
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15) ^ salt) * 0x735A2D97
    return (bits ^ (bits >> 15)) * 0x31848BAB


@triton.jit(do_not_specialize=["threshold", "count"], do_not_specialize_on_alignment=["shift", "salt"])
def multi_head_dropout(
    x: tl.tensor,
    out: tl.tensor,
    shift: tl.tensor,
    salt: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    count: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """Apply a `DropoutMask`, whose `shift` and `salt` are pointers to int64 scalars."""
    index = get_block_indices(SIZE)
    value = tl.load(x + index // (HEADS * WIDTH) * WIDTH + index % WIDTH, index < count, 0.0)
    bits = _hash_index(index.to(tl.uint32), tl.load(shift).to(tl.uint32), tl.load(salt).to(tl.uint32))
    keep_mask = bits >= threshold.to(tl.uint32)
    tl.store(out + index, tl.where(keep_mask, value * scale, 0.0), index < count)
