"""Define intrinsics, whose bodies emit LLVM IR, and check the bounds of their memory accesses."""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

BIT, BYTE, INT32, INT64 = (ir.IntType(bit_count) for bit_count in (1, 8, 32, 64))


class ArrayOperand:
    """An array argument of an intrinsic.

    An `index` counts items from the array's first, in memory order, whatever its dimensions. If
    the caller is compiled with `boundscheck`, an access outside the array raises IndexError.
    """

    def __init__(
        self,
        context: BaseContext,
        builder: ir.IRBuilder,
        array_type: types.Array,
        value: ir.Value,
        description: str,
    ) -> None:
        self._context, self._builder, self._description = context, builder, description
        self._array = context.make_array(array_type)(context, builder, value)
        self.item_type = context.get_data_type(array_type.dtype)

    def get_unchecked_pointer(self, index: ir.Value) -> ir.Value:
        return self._builder.gep(self._array.data, [index])

    def get_pointer(
        self, index: ir.Value, pointee: ir.Type, byte_count: ir.Value | None = None
    ) -> ir.Value:
        """Return a pointer to `pointee` at `index`, to access `byte_count` bytes or all of it."""
        if self._context.enable_boundscheck:
            if byte_count is None:
                byte_count = INT64(self._context.get_abi_sizeof(pointee))
            self._check_bounds(index, byte_count)
        return self._builder.bitcast(self.get_unchecked_pointer(index), pointee.as_pointer())

    def load(self, index: ir.Value, value_type: ir.Type, align: int | None = None) -> ir.Value:
        return self._builder.load(self.get_pointer(index, value_type), align=align)

    def store(self, index: ir.Value, value: ir.Value, align: int | None = None) -> None:
        self._builder.store(value, self.get_pointer(index, value.type), align=align)

    def _check_bounds(self, index: ir.Value, byte_count: ir.Value) -> None:
        builder, extent = self._builder, self._compute_extent()
        end = builder.add(builder.mul(index, self._array.itemsize), byte_count)
        # Unsigned, so that a negative value fails too. The first two rule out overflow in `end`.
        failures = [builder.icmp_unsigned(">", value, extent) for value in (index, byte_count, end)]
        is_outside = builder.or_(builder.or_(failures[0], failures[1]), failures[2])
        is_accessed = builder.icmp_unsigned("!=", byte_count, INT64(0))
        with cgutils.if_unlikely(builder, builder.and_(is_outside, is_accessed)):
            message = f"index is out of bounds for {self._description}"
            self._context.call_conv.return_user_exc(builder, IndexError, (message,))

    def _compute_extent(self) -> ir.Value:
        """Return the number of bytes from the start of the first item to the end of the last."""
        builder, array = self._builder, self._array
        extent = array.itemsize
        shape, strides = (cgutils.unpack_tuple(builder, x) for x in (array.shape, array.strides))
        for length, stride in zip(shape, strides, strict=True):
            is_reversed = builder.icmp_signed("<", stride, INT64(0))
            span = builder.mul(builder.sub(length, INT64(1)), stride)
            extent = builder.add(extent, builder.select(is_reversed, INT64(0), span))
        return builder.select(builder.icmp_signed("==", array.nitems, INT64(0)), INT64(0), extent)


def define_intrinsic(
    return_type: types.Type | Callable[..., types.Type],
) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that lets kernels call `emit(builder, *operands)` without `builder`.

    `emit` receives each array as an ArrayOperand, and each integer extended to 64 bits.
    `return_type` is a numba type, or a function from the operands' types to one.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        _, *parameter_names = inspect.signature(emit).parameters

        def lower_call(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            values: list[ir.Value],
        ) -> ir.Value:
            operands = []
            for name, value_type, value in zip(
                parameter_names, signature.args, values, strict=True
            ):
                if isinstance(value_type, types.Array):
                    description = f"`{name}` of cpu.{emit.__name__}"
                    value = ArrayOperand(context, builder, value_type, value, description)
                elif isinstance(value_type, types.Integer):
                    value = context.cast(builder, value, value_type, types.int64)
                operands.append(value)
            result = emit(builder, *operands)
            if isinstance(result, tuple):
                return context.make_tuple(builder, signature.return_type, result)
            return result

        def infer_signature(typing_context: object, *operand_types: types.Type) -> object:
            is_fixed = isinstance(return_type, types.Type)
            result_type = return_type if is_fixed else return_type(*operand_types)
            return result_type(*operand_types), lower_call

        infer_signature.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
        infer_signature.__name__ = emit.__name__
        return intrinsic(infer_signature)

    return decorate


def splat(builder: ir.IRBuilder, scalar: ir.Value, lane_count: int) -> ir.Value:
    """Return a vector with `scalar` in each of `lane_count` lanes."""
    undefined_vector = ir.Constant(ir.VectorType(scalar.type, lane_count), ir.Undefined)
    first_lane = builder.insert_element(undefined_vector, scalar, INT32(0))
    zeros = ir.Constant(ir.VectorType(INT32, lane_count), None)
    return builder.shuffle_vector(first_lane, undefined_vector, zeros)


def call_llvm(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, *operands: ir.Value
) -> ir.Value:
    """Emit a call of the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, operands)
