"""The type `Lanes`: a SIMD vector of float32 values, with the arithmetic operators.

A row has too few features for LLVM to vectorise a loop over them well. With `Lanes` a kernel is
vectorised explicitly, and the update rules, written for numpy arrays, compile unchanged.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from streamlearn.runtime.arithmetic import clip, jitable, sqrt
from streamlearn.runtime.jit.codegen import (
    INT32,
    INT64,
    ArrayOperand,
    call_llvm,
    define_intrinsic,
    splat,
)
from streamlearn.runtime.jit.cpu import BLOCK_LANES, LANES


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


def get_float_vector_type(lane_count: int) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), lane_count)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, lanes: Lanes) -> None:
        super().__init__(manager, lanes, get_float_vector_type(lanes.count))


def _overload_for_lanes(function: object, arity: int, emit: Callable[..., Value]) -> None:
    """Compile `function` on lanes as `emit(builder, *operands)`. Scalar operands are broadcast."""

    def infer_type(*operand_types: types.Type) -> Lanes | None:
        return next((operand for operand in operand_types if isinstance(operand, Lanes)), None)

    # numba reads the number of parameters from the typer's signature.
    typers = [
        lambda a: infer_type(a),
        lambda a, b: infer_type(a, b),
        lambda a, b, c: infer_type(a, b, c),
    ]
    type_callable(function)(lambda context: typers[arity - 1])

    def lower_call(
        context: BaseContext, builder: IRBuilder, signature: Signature, values: list[Value]
    ) -> Value:
        operands = []
        for value, value_type in zip(values, signature.args, strict=True):
            if not isinstance(value_type, Lanes):
                scalar = context.cast(builder, value, value_type, types.float32)
                value = splat(builder, scalar, signature.return_type.count)
            operands.append(value)
        return emit(builder, *operands)

    lower_builtin(function, Lanes, *[types.Any] * (arity - 1))(lower_call)
    if arity == 2:
        lower_builtin(function, types.Number, Lanes)(lower_call)


def _emit_clip(builder: IRBuilder, x: Value, low: Value, high: Value) -> Value:
    x = builder.select(builder.fcmp_ordered("<", x, low), low, x)
    return builder.select(builder.fcmp_ordered(">", x, high), high, x)


def _create_unary_emitter(name: str) -> Callable[[IRBuilder, Value], Value]:
    return lambda builder, x: call_llvm(builder, f"llvm.{name}.v{x.type.count}f32", x.type, x)


_overload_for_lanes(operator.add, arity=2, emit=IRBuilder.fadd)
_overload_for_lanes(operator.sub, arity=2, emit=IRBuilder.fsub)
_overload_for_lanes(operator.mul, arity=2, emit=IRBuilder.fmul)
_overload_for_lanes(operator.truediv, arity=2, emit=IRBuilder.fdiv)
_overload_for_lanes(abs, arity=1, emit=_create_unary_emitter("fabs"))
_overload_for_lanes(sqrt, arity=1, emit=_create_unary_emitter("sqrt"))
_overload_for_lanes(clip, arity=3, emit=_emit_clip)


def shuffle_lanes(builder: IRBuilder, a: Value, b: Value, indices: Sequence[int]) -> Value:
    """Return the lanes at `indices` of the concatenation of the vectors `a` and `b`."""
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(indices))(list(indices)))


def _deinterleave(builder: IRBuilder, pairs: Value) -> tuple[Value, ...]:
    return tuple(
        shuffle_lanes(builder, pairs, pairs, range(start, 2 * LANES, 2)) for start in (0, 1)
    )


def _interleave_lanes(builder: IRBuilder, a: Value, b: Value) -> Value:
    indices = [lane + offset for lane in range(LANES) for offset in (0, LANES)]
    return shuffle_lanes(builder, a, b, indices)


@define_intrinsic(Lanes(LANES))
def load(builder: IRBuilder, array: ArrayOperand, index: Value) -> Value:
    return array.load(index, get_float_vector_type(LANES), align=4)


@define_intrinsic(Lanes(BLOCK_LANES))
def load_block(builder: IRBuilder, array: ArrayOperand, index: Value) -> Value:
    return array.load(index, get_float_vector_type(BLOCK_LANES), align=4)


@define_intrinsic(types.void)
def store(builder: IRBuilder, array: ArrayOperand, index: Value, vector: Value) -> None:
    array.store(index, vector, align=4)


@define_intrinsic(types.UniTuple(Lanes(LANES), 2))
def load_pairs(builder: IRBuilder, table: ArrayOperand, index: Value) -> tuple[Value, ...]:
    """Return the first and the second float32 of each 8-byte slot from `table[index]` on."""
    return _deinterleave(builder, table.load(index, get_float_vector_type(2 * LANES), align=4))


@define_intrinsic(types.void)
def store_pairs(
    builder: IRBuilder, table: ArrayOperand, index: Value, first: Value, second: Value
) -> None:
    table.store(index, _interleave_lanes(builder, first, second), align=4)


def _load_slot_index(builder: IRBuilder, slots: ArrayOperand, index: Value, lane: int) -> Value:
    slot_pointer = slots.get_pointer(index, ir.ArrayType(slots.item_type, LANES))
    return builder.zext(builder.load(builder.gep(slot_pointer, [INT64(0), INT64(lane)])), INT64)


@define_intrinsic(types.UniTuple(Lanes(LANES), 2))
def gather_pairs(
    builder: IRBuilder, table: ArrayOperand, slots: ArrayOperand, index: Value
) -> tuple[Value, ...]:
    """Return the first and the second float32 of each of `table[slots[index : index + LANES]]`."""
    words = ir.Constant(ir.VectorType(INT64, LANES), ir.Undefined)
    for lane in range(LANES):
        word = table.load(_load_slot_index(builder, slots, index, lane), INT64)
        words = builder.insert_element(words, word, INT32(lane))
    return _deinterleave(builder, builder.bitcast(words, get_float_vector_type(2 * LANES)))


@define_intrinsic(types.void)
def scatter_pairs(
    builder: IRBuilder,
    table: ArrayOperand,
    slots: ArrayOperand,
    index: Value,
    first: Value,
    second: Value,
) -> None:
    """Store the pairs (`first`, `second`) at `table[slots[index : index + LANES]]`."""
    words = builder.bitcast(_interleave_lanes(builder, first, second), ir.VectorType(INT64, LANES))
    # Last lane first, so that padding, which comes last, never overwrites an update.
    for lane in reversed(range(LANES)):
        word = builder.extract_element(words, INT32(lane))
        table.store(_load_slot_index(builder, slots, index, lane), word)


def _emit_halves(builder: IRBuilder, x: Value) -> tuple[Value, ...]:
    half_count = x.type.count // 2
    return tuple(
        shuffle_lanes(builder, x, x, range(start, start + half_count)) for start in (0, half_count)
    )


def _reduce_pairwise(
    builder: IRBuilder, x: Value, combine: Callable[[Value, Value], Value]
) -> Value:
    while x.type.count > 1:
        x = combine(*_emit_halves(builder, x))
    return builder.extract_element(x, INT32(0))


@define_intrinsic(lambda x: types.UniTuple(Lanes(x.count // 2), 2))
def split_halves(builder: IRBuilder, x: Value) -> tuple[Value, ...]:
    return _emit_halves(builder, x)


@define_intrinsic(types.float32)
def reduce_sum(builder: IRBuilder, x: Value) -> Value:
    return _reduce_pairwise(builder, x, builder.fadd)


@define_intrinsic(types.float32)
def reduce_max(builder: IRBuilder, x: Value) -> Value:
    def emit_max(a: Value, b: Value) -> Value:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return _reduce_pairwise(builder, x, emit_max)


@define_intrinsic(lambda exponents: exponents)
def _compute_power_of_two(builder: IRBuilder, exponents: Value) -> Value:
    """Build the bits of each float32 directly. `exponents` are integers, stored as floats."""
    lane_count = exponents.type.count
    int_vector = ir.VectorType(INT32, lane_count)
    biased_exponents = builder.add(
        builder.fptosi(exponents, int_vector), int_vector([127] * lane_count)
    )
    return builder.bitcast(
        builder.shl(biased_exponents, int_vector([23] * lane_count)), exponents.type
    )


@jitable
def exp(x: Any) -> Any:
    """Return `e ** x` for lanes with x <= 0, with a relative error of a few times 1e-7."""
    x = clip(x, -40.0, 0.0)
    exponent = (x * np.log2(np.e) + 12582912.0) - 12582912.0  # adding 1.5 * 2^23 rounds a float32
    r = x - exponent * np.log(2.0)
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _compute_power_of_two(exponent)
