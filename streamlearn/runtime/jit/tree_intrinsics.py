"""Intrinsics for trees: the leaf indices of BLOCK_LANES rows in one register, and bin searches."""

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.extending import models, register_model

from streamlearn.runtime.jit.append_intrinsics import emit_masked_load
from streamlearn.runtime.jit.codegen import (
    BIT,
    BYTE,
    INT32,
    INT64,
    ArrayOperand,
    define_intrinsic,
    splat,
)
from streamlearn.runtime.jit.cpu import BLOCK_LANES, LANES
from streamlearn.runtime.jit.lanes import Lanes, get_float_vector_type, shuffle_lanes


class LeafIndices(types.Type):
    """A vector of BLOCK_LANES uint8 leaf indices, one for each row."""

    def __init__(self) -> None:
        super().__init__("LeafIndices")


@register_model(LeafIndices)
class _LeafIndicesModel(models.PrimitiveModel):
    def __init__(self, manager: object, leaf_indices: LeafIndices) -> None:
        super().__init__(manager, leaf_indices, ir.VectorType(BYTE, BLOCK_LANES))


def _splat_byte(builder: IRBuilder, scalar: Value) -> Value:
    return splat(builder, builder.trunc(scalar, BYTE), BLOCK_LANES)


def _load_block(array: ArrayOperand, index: Value, item_type: ir.Type) -> Value:
    return array.load(index, ir.VectorType(item_type, BLOCK_LANES), align=1)


def _is_in_interval(
    builder: IRBuilder, values: ArrayOperand, index: Value, low: Value, high: Value
) -> Value:
    """Return a flag for each float, or byte, from `values[index]` on: `low < value <= high`."""
    if isinstance(low.type, ir.IntType):
        compare, block = builder.icmp_unsigned, _load_block(values, index, BYTE)
        low, high = _splat_byte(builder, low), _splat_byte(builder, high)
    else:
        compare, block = builder.fcmp_ordered, _load_block(values, index, low.type)
        low, high = splat(builder, low, BLOCK_LANES), splat(builder, high, BLOCK_LANES)
    return builder.and_(compare(">", block, low), compare("<=", block, high))


@define_intrinsic(LeafIndices())
def broadcast_leaf(builder: IRBuilder, leaf: Value) -> Value:
    return _splat_byte(builder, leaf)


@define_intrinsic(LeafIndices())
def split_all_leaves(
    builder: IRBuilder,
    leaves: Value,
    values: ArrayOperand,
    index: Value,
    low: Value,
    high: Value,
    leaf_count: Value,
) -> Value:
    """Add `leaf_count` to the leaf index of each row whose value is in (`low`, `high`]."""
    is_inside = _is_in_interval(builder, values, index, low, high)
    return builder.select(is_inside, builder.add(leaves, _splat_byte(builder, leaf_count)), leaves)


@define_intrinsic(LeafIndices())
def split_leaf(
    builder: IRBuilder,
    leaves: Value,
    values: ArrayOperand,
    index: Value,
    low: Value,
    high: Value,
    old_leaf: Value,
    new_leaf: Value,
) -> Value:
    """Move the rows of `old_leaf` whose value is in (`low`, `high`] to `new_leaf`."""
    is_inside = _is_in_interval(builder, values, index, low, high)
    is_in_leaf = builder.icmp_unsigned("==", leaves, _splat_byte(builder, old_leaf))
    is_moved = builder.and_(is_inside, is_in_leaf)
    return builder.select(is_moved, _splat_byte(builder, new_leaf), leaves)


@define_intrinsic(types.void)
def store_leaves(builder: IRBuilder, array: ArrayOperand, index: Value, leaves: Value) -> None:
    array.store(index, leaves, align=1)


@define_intrinsic(types.int64)
def count_less_than(builder: IRBuilder, floats: ArrayOperand, index: Value, limit: Value) -> Value:
    """Count the float32 values of `floats[index : index + BLOCK_LANES]` that are below `limit`."""
    block = _load_block(floats, index, limit.type)
    flags = builder.fcmp_ordered("<", block, splat(builder, limit, BLOCK_LANES))
    return builder.ctpop(builder.bitcast(flags, INT64))


@define_intrinsic(types.int64)
def find_item(builder: IRBuilder, items: ArrayOperand, index: Value, item: Value) -> Value:
    """Return the first offset of the uint32 `item` in `items[index : index + LANES]`, or LANES."""
    values = items.load(index, ir.VectorType(INT32, LANES), align=4)
    flags = builder.icmp_unsigned("==", values, splat(builder, builder.trunc(item, INT32), LANES))
    return builder.zext(builder.cttz(builder.bitcast(flags, ir.IntType(LANES)), BIT(0)), INT64)


@define_intrinsic(Lanes(LANES))
def load_masked(builder: IRBuilder, floats: ArrayOperand, index: Value, count: Value) -> Value:
    """Load the first `count` lanes from `floats[index:]`. The other lanes are 0."""
    items = emit_masked_load(builder, floats, index, count)
    return builder.bitcast(items, get_float_vector_type(LANES))


@define_intrinsic(types.UniTuple(Lanes(LANES), 2))
def load_int32_pairs(builder: IRBuilder, words: ArrayOperand, index: Value) -> tuple[Value, ...]:
    """Return the high and the low int32 of each of `words[index : index + LANES]`, as floats."""
    pairs = words.load(index, ir.VectorType(INT32, 2 * LANES), align=8)
    halves = (shuffle_lanes(builder, pairs, pairs, range(start, 2 * LANES, 2)) for start in (1, 0))
    return tuple(builder.sitofp(half, get_float_vector_type(LANES)) for half in halves)


@define_intrinsic(types.void)
def call_function_pointer(builder: IRBuilder, address: Value) -> None:
    """Call the C function at `address`, which has the type `void (*)(void)`."""
    builder.call(builder.inttoptr(address, ir.FunctionType(ir.VoidType(), []).as_pointer()), [])
