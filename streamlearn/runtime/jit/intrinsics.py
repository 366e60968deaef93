"""Byte, bit and memory operations that numba does not expose, as portable LLVM intrinsics."""

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit.codegen import (
    BIT,
    BYTE,
    INT32,
    INT64,
    ArrayOperand,
    call_llvm,
    define_intrinsic,
    splat,
)
from streamlearn.runtime.jit.cpu import LANES

CACHE_LINE_BYTES = 64


def _compare_bytes(
    builder: IRBuilder, data: ArrayOperand, index: Value, comparison: str, byte: Value
) -> Value:
    block = data.load(index, ir.VectorType(BYTE, 64), align=1)
    repeated_byte = splat(builder, builder.trunc(byte, BYTE), 64)
    return builder.bitcast(builder.icmp_unsigned(comparison, block, repeated_byte), INT64)


@define_intrinsic(types.int64)
def match_bytes_equal(builder: IRBuilder, data: ArrayOperand, index: Value, byte: Value) -> Value:
    """Return a mask whose bit n is set if `data[index + n] == byte`, for n below 64."""
    return _compare_bytes(builder, data, index, "==", byte)


@define_intrinsic(types.int64)
def match_bytes_greater(builder: IRBuilder, data: ArrayOperand, index: Value, byte: Value) -> Value:
    """Return a mask whose bit n is set if `data[index + n] > byte`, for n below 64."""
    return _compare_bytes(builder, data, index, ">", byte)


@define_intrinsic(types.int64)
def count_less_equal(builder: IRBuilder, floats: ArrayOperand, index: Value, limit: Value) -> Value:
    """Count the float64 values of `floats[index : index + LANES]` that are at most `limit`."""
    values = floats.load(index, ir.VectorType(limit.type, LANES), align=8)
    flags = builder.fcmp_ordered("<=", values, splat(builder, limit, LANES))
    return builder.ctpop(builder.zext(builder.bitcast(flags, ir.IntType(LANES)), INT64))


@define_intrinsic(types.uint64)
def load_word(builder: IRBuilder, data: ArrayOperand, index: Value) -> Value:
    """Return the eight bytes that start at `data[index]`, as one little-endian integer."""
    return data.load(index, INT64, align=1)


@define_intrinsic(types.void)
def store_word(builder: IRBuilder, data: ArrayOperand, index: Value, word: Value) -> None:
    data.store(index, word, align=1)


@define_intrinsic(types.void)
def move_bytes(
    builder: IRBuilder,
    source: ArrayOperand,
    source_index: Value,
    target: ArrayOperand,
    target_index: Value,
    byte_count: Value,
) -> None:
    """Copy `byte_count` bytes. As with C's memmove, the ranges may overlap."""
    target_pointer = target.get_pointer(target_index, BYTE, byte_count)
    source_pointer = source.get_pointer(source_index, BYTE, byte_count)
    name = "llvm.memmove.p0.p0.i64"
    call_llvm(builder, name, ir.VoidType(), target_pointer, source_pointer, byte_count, BIT(0))


@define_intrinsic(types.int64)
def count_trailing_zeros(builder: IRBuilder, bits: Value) -> Value:
    """Return the index of the lowest set bit, or 64 if `bits` is 0."""
    return builder.cttz(bits, BIT(0))


@define_intrinsic(types.int64)
def count_leading_zeros(builder: IRBuilder, bits: Value) -> Value:
    return builder.ctlz(bits, BIT(0))


@define_intrinsic(types.int64)
def count_bits(builder: IRBuilder, bits: Value) -> Value:
    return builder.ctpop(bits)


@define_intrinsic(types.float64)
def multiply_add(builder: IRBuilder, a: Value, b: Value, c: Value) -> Value:
    """Return `a * b + c`, rounded only once."""
    return call_llvm(builder, "llvm.fma.f64", a.type, a, b, c)


@define_intrinsic(types.void)
def prefetch(builder: IRBuilder, array: ArrayOperand, index: Value) -> None:
    """Start loading `array[index]` into the L2 cache. `index` may be out of bounds."""
    pointer = builder.bitcast(array.get_unchecked_pointer(index), BYTE.as_pointer())
    is_write, locality, is_data = INT32(0), INT32(2), INT32(1)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, is_write, locality, is_data)


@intrinsic
def flatten(typing_context: object, array_type: types.Array) -> object:
    """Return a 1-D view of a C-contiguous array. numba's `ravel` would call into its runtime."""
    if array_type.layout != "C":
        return None  # numba reports that no signature matches

    def lower_call(
        context: BaseContext, builder: IRBuilder, signature: Signature, values: list[Value]
    ) -> Value:
        array = context.make_array(array_type)(context, builder, values[0])
        view = context.make_array(signature.return_type)(context, builder)
        context.populate_array(
            view,
            data=array.data,
            shape=[array.nitems],
            strides=[array.itemsize],
            itemsize=array.itemsize,
            meminfo=None,
        )
        return view._getvalue()

    return array_type.copy(ndim=1)(array_type), lower_call


@jitable
def prefetch_range(array: Array, start: int, count: int) -> None:
    for index in range(start, start + count, CACHE_LINE_BYTES // array.itemsize):
        prefetch(array, index)
