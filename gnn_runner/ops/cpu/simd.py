"""One SIMD register of float32 as a Numba type.

GNN rows are short (8 values a head) and their length is known only at run time, which defeats loop
vectorisation. With explicit, masked vectors one compiled kernel keeps its sums in registers for any shape.
Arrays are addressed by flat index, with no bounds check.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4

# Compiles a function that only kernels call. Reference counting would add atomic operations to each call.
inline = njit(
    forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", _nrt=False
)

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, INT_LANES = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
_ALIGNMENT = _INT(4)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


FLOAT_VECTOR = VectorType()


def _emit_call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **flags)


def emit_splat(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, _INT(0)), empty, INT_LANES(None))


def _emit_lane_mask(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", INT_LANES(list(range(LANES))), emit_splat(builder, count))


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of flat index `arguments[1]` in the array `arguments[0]`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def item(typing_context: Any, array: Any, index: Any) -> Any:
    """Load one element, without the negative-index check of `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments))

    return array.dtype(array, types.int64), generate


@intrinsic
def load(typing_context: Any, array: Any, index: Any, count: Any) -> Any:
    """Load up to `count` elements. The other lanes are zero, and their memory is not accessed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), _FLOATS.as_pointer())
        mask = _emit_lane_mask(builder, arguments[2])
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return _emit_call(builder, name, _FLOATS, address, _ALIGNMENT, mask, _FLOATS(None))

    return FLOAT_VECTOR(array, types.int64, types.int32), generate


@intrinsic
def store(typing_context: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Store up to `count` lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), _FLOATS.as_pointer())
        mask = _emit_lane_mask(builder, arguments[2])
        name = f"llvm.masked.store.v{LANES}f32.p0"
        # Before AVX-512, AMD's masked store is many times as slow as a plain one, even with no lane to write.
        is_full = builder.icmp_signed(">=", arguments[2], _INT(LANES)) if LANES < 16 else cgutils.false_bit
        is_nonempty = builder.icmp_signed(">", arguments[2], _INT(0)) if LANES < 16 else cgutils.true_bit
        with builder.if_else(is_full) as (full, partial):
            with full:
                builder.store(arguments[3], address, align=4)
            with partial, builder.if_then(is_nonempty):
                _emit_call(builder, name, ir.VoidType(), arguments[3], address, _ALIGNMENT, mask)
        return context.get_dummy_value()

    return types.none(array, types.int64, types.int32, FLOAT_VECTOR), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch an element's cache line."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), cgutils.voidptr_t)
        # For reading, into every level of the cache, as data.
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


@intrinsic
def align_stack(typing_context: Any) -> Any:
    """Align the calling kernel's stack frame. Call it if the kernel has more vectors than registers.

    LLVM otherwise spills to unaligned addresses, and one spill across a page boundary can halve the speed.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        variable = cgutils.alloca_once(builder, _INT)
        variable.align = 4 * LANES
        # The address escapes, so that the optimizer keeps the variable.
        builder.asm(ir.FunctionType(ir.VoidType(), [variable.type]), "", "r", [variable], side_effect=True)
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def permute_lanes(typing_context: Any, value: Any, lane_indices: Any) -> Any:
    """Set lane `i` to `value[lane_indices[i]]`. The indices are int32, reinterpreted as float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        selected, result = builder.bitcast(arguments[1], INT_LANES), _FLOATS(None)
        if "+avx2" in _FEATURES:
            name = "llvm.x86.avx512.permvar.sf.512" if LANES == 16 else "llvm.x86.avx2.permps"
            return _emit_call(builder, name, _FLOATS, arguments[0], selected)
        for lane in map(_INT, range(LANES)):
            element = builder.extract_element(arguments[0], builder.extract_element(selected, lane))
            result = builder.insert_element(result, element, lane)
        return result

    return FLOAT_VECTOR(FLOAT_VECTOR, FLOAT_VECTOR), generate


def _define_unary(result: Any, argument: Any, emit: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def operation(typing_context: Any, value: Any) -> Any:
        return result(argument), lambda context, builder, signature, arguments: emit(builder, *arguments)

    return operation


def _sum_lanes(builder: Any, value: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{LANES}f32"
    return _emit_call(builder, name, _FLOAT, _FLOAT(-0.0), value, fastmath=("reassoc",))


def _low_bits_to_exponent(builder: Any, value: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(value, INT_LANES), INT_LANES([23] * LANES)), _FLOATS)


splat = _define_unary(FLOAT_VECTOR, types.float32, emit_splat)
absolute = _define_unary(
    FLOAT_VECTOR, FLOAT_VECTOR, lambda builder, x: _emit_call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, x)
)
reduce_add = _define_unary(types.float32, FLOAT_VECTOR, _sum_lanes)
_power_of_two = _define_unary(FLOAT_VECTOR, FLOAT_VECTOR, _low_bits_to_exponent)


@intrinsic
def where_greater(typing_context: Any, left: Any, right: Any, selected: Any, otherwise: Any) -> Any:
    """Select `selected` in the lanes where `left > right`, and `otherwise` elsewhere and for NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return FLOAT_VECTOR(FLOAT_VECTOR, FLOAT_VECTOR, FLOAT_VECTOR, FLOAT_VECTOR), generate


def _define_arithmetic(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            # "contract" fuses multiply and add, but unlike fast-math keeps NaN and the order of sums.
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return FLOAT_VECTOR(FLOAT_VECTOR, FLOAT_VECTOR), generate

    def select_overload(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == FLOAT_VECTOR else None

    for python_operator in operators:
        overload(python_operator, strict=False)(select_overload)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub)
_define_arithmetic("fmul", operator.mul)
_define_arithmetic("fdiv", operator.truediv)


@inline
def exp(x: Any) -> Any:
    """Compute eˣ for x ≤ 0 to float32 precision. Return zero below e⁻⁸⁰, because denormals are slow."""
    # Adding 1.5 × 2²³ rounds to an integer k and leaves k + 127, the exponent field of 2ᵏ, in the low bits.
    rounder = splat(1.5 * 2**23 + 127)
    shifted = x * splat(1.4426950408889634) + rounder
    exponent = shifted - rounder
    # ln 2 in two parts, the first of which multiplies exactly.
    remainder = x - exponent * splat(0.693359375) + exponent * splat(2.12194440e-4)
    series = splat(1 / 5040)
    for coefficient in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * remainder + splat(coefficient)
    return where_greater(splat(-80.0), x, splat(0.0), series * _power_of_two(shifted))


def _expand_lambert_fraction(depth: int) -> tuple[tuple[float, float], ...]:
    """Expand `tanh(x) / x = 1 / (1 + x² / (3 + x² / (5 + ...)))` to a ratio of polynomials in x².

    Returns:
        The coefficients of the numerator and the denominator, from the highest power down. `depth` is even.
    """
    numerator, denominator = np.ones(1), np.array([2.0 * depth + 1])
    for term in range(2 * depth - 1, 0, -2):
        numerator, denominator = denominator, np.polyadd(term * denominator, np.append(numerator, 0))
    return tuple(
        zip((numerator / numerator[-1]).tolist(), (denominator / numerator[-1]).tolist(), strict=True)
    )


# The relative error is below 4e-8 up to the limit, beyond which tanh rounds to 1 in float32.
_TANH_COEFFICIENTS, _TANH_LIMIT = _expand_lambert_fraction(12), 9.0


@inline
def tanh(x: Any) -> Any:
    """Compute tanh(x) to float32 precision."""
    high, low = splat(_TANH_LIMIT), splat(-_TANH_LIMIT)
    x = where_greater(x, high, high, where_greater(low, x, low, x))
    square, numerator, denominator = x * x, splat(0.0), splat(0.0)
    for upper, lower in _TANH_COEFFICIENTS:
        numerator, denominator = numerator * square + splat(upper), denominator * square + splat(lower)
    return x * numerator / denominator
