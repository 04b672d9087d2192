"""The dropout kernel."""

from numba import float32, uint32

from gnn_runner.ops.cpu.kernel import Floats, float_array, kernel
from gnn_runner.ops.cpu.simd import LANES, item, load, splat, store
from gnn_runner.ops.cpu.simd_hash import apply_dropout

# The Numba types of the fields of a `DropoutMask`.
MASK_TYPES = uint32, uint32, uint32, float32


@kernel(float_array(2), *MASK_TYPES, float_array(3))
def multi_head_dropout(
    start: int, stop: int, x: Floats, shift: int, salt: int, threshold: int, scale: float, out: Floats
) -> None:
    """Mask a copy of the rows `start:stop` for each head. With one head, `out` may alias `x`."""
    _, head_count, width = out.shape
    end = stop * head_count * width
    # Masked stores are slow, so each store is a whole vector up to `end`. The next overwrites the excess.
    if head_count == 1:
        for index in range(start * width, end, LANES):
            count = min(end - index, LANES)
            store(
                out, index, count, apply_dropout(load(x, index, count), index, shift, salt, threshold, scale)
            )
    elif width == 1:
        for row in range(start, stop):
            for index in range(row * head_count, (row + 1) * head_count, LANES):
                store(
                    out,
                    index,
                    min(end - index, LANES),
                    apply_dropout(splat(item(x, row)), index, shift, salt, threshold, scale),
                )
    else:
        for row in range(start, stop):
            for head in range(head_count):
                for column in range(0, width, LANES):
                    index = (row * head_count + head) * width + column
                    value = load(x, row * width + column, width - column)
                    store(
                        out,
                        index,
                        min(end - index, LANES),
                        apply_dropout(value, index, shift, salt, threshold, scale),
                    )
