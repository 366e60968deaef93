"""Copy and filter up to LANES 32-bit items at once.

No intrinsic reads beyond the requested items. The `append_*` intrinsics write whole
vectors, so `out` needs padding after the last appended item.
"""

from contextlib import ExitStack

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types

from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit import cache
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
from streamlearn.runtime.jit.intrinsics import count_bits, count_trailing_zeros

INT32_VECTOR = ir.VectorType(INT32, LANES)
LANE_INDICES = INT32_VECTOR(list(range(LANES)))
ZERO_VECTOR = INT32_VECTOR(None)


def _splat_int32(builder: IRBuilder, scalar: Value) -> Value:
    return splat(builder, builder.trunc(scalar, INT32), LANES)


def _prepare_masked_access(
    builder: IRBuilder, array: ArrayOperand, index: Value, count: Value
) -> tuple[Value, Value]:
    """Return the pointer to `array[index]`, and the mask of the lanes below `count`."""
    mask = builder.icmp_signed("<", LANE_INDICES, _splat_int32(builder, count))
    lane_count = builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(LANES))), INT64)
    byte_count = builder.mul(lane_count, INT64(4))
    return array.get_pointer(index, INT32_VECTOR, byte_count), mask


def emit_masked_load(builder: IRBuilder, array: ArrayOperand, index: Value, count: Value) -> Value:
    """Load the first `count` lanes from `array[index:]`. The other lanes are 0."""
    pointer, mask = _prepare_masked_access(builder, array, index, count)
    name = f"llvm.masked.load.v{LANES}i32.p0"
    return call_llvm(builder, name, INT32_VECTOR, pointer, INT32(4), mask, ZERO_VECTOR)


def _emit_masked_store(
    builder: IRBuilder, array: ArrayOperand, index: Value, vector: Value, count: Value
) -> None:
    pointer, mask = _prepare_masked_access(builder, array, index, count)
    name, items = f"llvm.masked.store.v{LANES}i32.p0", builder.bitcast(vector, INT32_VECTOR)
    call_llvm(builder, name, ir.VoidType(), items, pointer, INT32(4), mask)


def _append_selected(
    builder: IRBuilder, out: ArrayOperand, out_index: Value, items: Value, is_selected: Value
) -> Value:
    name = f"llvm.experimental.vector.compress.v{LANES}i32"
    selected_items = call_llvm(builder, name, INT32_VECTOR, items, is_selected, ZERO_VECTOR)
    out.store(out_index, selected_items, align=4)
    return builder.zext(builder.ctpop(builder.bitcast(is_selected, ir.IntType(LANES))), INT64)


@define_intrinsic(types.void)
def store_masked(
    builder: IRBuilder, array: ArrayOperand, index: Value, vector: Value, count: Value
) -> None:
    """Store only the first `count` lanes of `vector`, at `array[index:]`."""
    _emit_masked_store(builder, array, index, vector, count)


@define_intrinsic(types.void)
def copy_masked(
    builder: IRBuilder,
    source: ArrayOperand,
    source_index: Value,
    target: ArrayOperand,
    target_index: Value,
    count: Value,
) -> None:
    """Copy `min(count, LANES)` items from `source[source_index:]` to `target[target_index:]`."""
    items = emit_masked_load(builder, source, source_index, count)
    _emit_masked_store(builder, target, target_index, items, count)


@define_intrinsic(types.int64)
def append_nonzero_indices(
    builder: IRBuilder,
    items: ArrayOperand,
    start: Value,
    stop: Value,
    out: ArrayOperand,
    out_index: Value,
) -> Value:
    """Append the indices of the nonzero `items[start:stop]`, and return their count."""
    values = emit_masked_load(builder, items, start, builder.sub(stop, start))
    indices = builder.add(LANE_INDICES, _splat_int32(builder, start))
    is_nonzero = builder.icmp_unsigned("!=", values, ZERO_VECTOR)
    return _append_selected(builder, out, out_index, indices, is_nonzero)


@define_intrinsic(types.void)
def append_sums(
    builder: IRBuilder,
    items: ArrayOperand,
    index: Value,
    count: Value,
    addend: Value,
    mask: Value,
    out: ArrayOperand,
    out_index: Value,
) -> None:
    """Append `(items[index + n] + addend) & mask` for each lane n. Items past `count` are 0."""
    values = emit_masked_load(builder, items, index, count)
    sums = builder.add(values, _splat_int32(builder, addend))
    out.store(out_index, builder.and_(sums, _splat_int32(builder, mask)), align=4)


@define_intrinsic(types.int64)
def append_where(
    builder: IRBuilder,
    items: ArrayOperand,
    floats: ArrayOperand,
    index: Value,
    count: Value,
    mask: Value,
    out: ArrayOperand,
    out_index: Value,
) -> Value:
    """Append `items[index + n] & mask` where `floats[index + n] != 0`, and return their count."""
    values = emit_masked_load(builder, items, index, count)
    float_bits = emit_masked_load(builder, floats, index, count)
    magnitude_bits = builder.shl(float_bits, INT32_VECTOR([1] * LANES))  # -0.0 is zero too
    is_nonzero = builder.icmp_unsigned("!=", magnitude_bits, ZERO_VECTOR)
    masked_values = builder.and_(values, _splat_int32(builder, mask))
    return _append_selected(builder, out, out_index, masked_values, is_nonzero)


@define_intrinsic(types.void)
def _append_bit_indices_vbmi2(
    builder: IRBuilder, bits: Value, addend: Value, out: ArrayOperand, out_index: Value
) -> None:
    name, byte_vector = "llvm.experimental.vector.compress.v64i8", ir.VectorType(BYTE, 64)
    is_set, all_indices = builder.bitcast(bits, ir.VectorType(BIT, 64)), list(range(64))
    indices = call_llvm(
        builder, name, byte_vector, byte_vector(all_indices), is_set, byte_vector(ir.Undefined)
    )
    with ExitStack() as nested_branches:
        for start in range(0, 64, LANES):
            if start:
                is_needed = builder.icmp_unsigned(">", builder.ctpop(bits), INT64(start))
                nested_branches.enter_context(builder.if_then(is_needed))
            chunk_lanes = INT32_VECTOR(all_indices[start : start + LANES])
            chunk = builder.zext(
                builder.shuffle_vector(indices, indices, chunk_lanes), INT32_VECTOR
            )
            sums = builder.add(chunk, _splat_int32(builder, addend))
            out.store(builder.add(out_index, INT64(start)), sums, align=4)


@jitable
def _append_bit_indices_scalar(bits: int, addend: int, out: Array, out_index: int) -> None:
    # Writing 12 items at a time, past the last set bit, avoids an unpredictable branch.
    for start in range(out_index, out_index + count_bits(bits), 12):
        for lane in range(12):
            out[np.uint64(start + lane)] = addend + count_trailing_zeros(bits)
            bits &= bits - 1


# Append `addend` plus the index of each set bit. LLVM's emulation of the instruction is too slow.
_HAS_VBMI2 = "+avx512vbmi2" in cache.get_host_cpu()["features"]
append_bit_indices = _append_bit_indices_vbmi2 if _HAS_VBMI2 else _append_bit_indices_scalar
