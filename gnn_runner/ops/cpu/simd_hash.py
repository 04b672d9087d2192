"""One SIMD register of uint32 as a Numba type, with the operators that `masks.hash_index` applies."""

import operator
from typing import Any

from numba import types
from numba.extending import intrinsic, models, overload, register_model

from gnn_runner.ops import masks
from gnn_runner.ops.cpu.simd import FLOAT_VECTOR, INT_LANES, LANES, emit_splat, inline, splat


class BitsType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"uint32x{LANES}")


@register_model(BitsType)
class _BitsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: BitsType) -> None:
        super().__init__(manager, numba_type, INT_LANES)


_BITS = BitsType()


def _define_operator(instruction: str, python_operator: Any) -> None:
    """Overload `python_operator` for a vector on the left, and a vector or an integer on the right."""

    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operand = arguments[1] if right == _BITS else emit_splat(builder, arguments[1])
            return getattr(builder, instruction)(arguments[0], operand)

        return _BITS(_BITS, _BITS if right == _BITS else types.uint32), generate

    @overload(python_operator, strict=False)
    def select_overload(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == _BITS else None


_define_operator("add", operator.add)
_define_operator("mul", operator.mul)
_define_operator("and_", operator.and_)
_define_operator("xor", operator.xor)
_define_operator("lshr", operator.rshift)


@intrinsic
def _get_lane_indices(typing_context: Any) -> Any:
    return _BITS(), lambda *_: INT_LANES(list(range(LANES)))


@intrinsic
def _zero_below(typing_context: Any, bits: Any, threshold: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_kept = builder.icmp_unsigned(">=", arguments[0], emit_splat(builder, arguments[1]))
        return builder.select(is_kept, arguments[2], arguments[2].type(None))

    return FLOAT_VECTOR(_BITS, types.uint32, FLOAT_VECTOR), generate


_hash_index = inline(masks.hash_index)


@inline
def apply_dropout(value: Any, start_index: int, shift: int, salt: int, threshold: int, scale: float) -> Any:
    """Apply a `DropoutMask` to a vector whose first lane is the element `start_index`."""
    bits = _hash_index(_get_lane_indices() + start_index, shift, salt)
    return _zero_below(bits, threshold, value * splat(scale))
