"""Compile a kernel to an object file, for the cached back end."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.extending import intrinsic

from streamlearn.runtime.jit import cache
from streamlearn.runtime.jit.backend import Arguments
from streamlearn.runtime.jit.codegen import INT64
from streamlearn.runtime.jit.frontend import Frontend

# numba must not optimise: it would do so again at each level of calls, and bloat the loops.
FRONTEND = Frontend(_dbg_optnone=True)
# The indices of 64-bit fields in numpy's array object, after Python's object header.
DATA_FIELD, SHAPE_FIELD, STRIDES_FIELD = 0, 2, 3


def compile_object_code(function: Callable[..., Any], arguments: Arguments) -> bytes:
    """Return an object file whose entry point takes the packed words of `flatten_arguments`."""
    cache.log_compilation()
    with FRONTEND.activate():
        FRONTEND.register_function(function, implementation=function)
        unpack_arguments = _create_unpacker(FRONTEND.infer_type(arguments))

        def call_with_result(words: Any) -> int:
            return function(*unpack_arguments(words))

        def call_without_result(words: Any) -> int:
            function(*unpack_arguments(words))
            return 0

        has_result = function.__annotations__["return"] is not None
        signature = types.int64(types.CPointer(types.int64))
        dispatcher = numba.njit(signature, no_cpython_wrapper=True, **FRONTEND.options)(
            call_with_result if has_result else call_without_result
        )
        entry_name = dispatcher.overloads[signature.args].fndesc.llvm_func_name
        return _optimize_and_emit(dispatcher.inspect_llvm(signature.args), entry_name)


def _optimize_and_emit(llvm_ir: str, entry_name: str) -> bytes:
    """Inline every function of `llvm_ir` into `entry_name`, and optimise that for the host CPU."""
    llvm = cache.load_llvm()
    inlinable_ir = llvm_ir.replace(" optnone", "").replace("noinline", "alwaysinline")
    module = llvm.parse_assembly(inlinable_ir)
    for function in module.functions:
        if function.name == entry_name:
            function.name = cache.ENTRY_SYMBOL
        elif not function.is_declaration:
            function.linkage = "internal"
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        **cache.get_host_cpu(), opt=3, reloc="pic", codemodel="small"
    )
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _create_unpacker(tuple_type: types.BaseTuple) -> Callable[[Any], Arguments]:
    """Return an intrinsic that builds a value of `tuple_type` from a pointer to packed words."""

    def emit_unpacking(
        context: BaseContext, builder: ir.IRBuilder, _: object, operands: list[ir.Value]
    ) -> ir.Value:
        return _unpack_value(context, builder, tuple_type, _iter_words(builder, operands[0]))

    def infer_signature(typing_context: object, pointer_type: types.Type) -> tuple[object, object]:
        return tuple_type(pointer_type), emit_unpacking

    return intrinsic(infer_signature)


def _iter_words(builder: ir.IRBuilder, pointer: ir.Value) -> Iterator[ir.Value]:
    return (builder.load(builder.gep(pointer, [INT64(index)])) for index in itertools.count())


def _unpack_value(
    context: BaseContext, builder: ir.IRBuilder, value_type: types.Type, words: Iterator[ir.Value]
) -> ir.Value:
    def load_words(address: ir.Value, count: int) -> list[ir.Value]:
        pointer = builder.inttoptr(address, INT64.as_pointer())
        return list(itertools.islice(_iter_words(builder, pointer), count))

    if isinstance(value_type, types.BaseTuple):
        items = [_unpack_value(context, builder, item_type, words) for item_type in value_type]
        return context.make_tuple(builder, value_type, items)
    if isinstance(value_type, types.Float):
        double = builder.bitcast(next(words), ir.DoubleType())
        return context.cast(builder, double, types.float64, value_type)
    if not isinstance(value_type, types.Array):
        return context.cast(builder, next(words), types.int64, value_type)
    fields = load_words(builder.add(next(words), INT64(object.__basicsize__)), STRIDES_FIELD + 1)
    array = context.make_array(value_type)(context, builder)
    context.populate_array(
        array,
        data=builder.inttoptr(fields[DATA_FIELD], array.data.type),
        shape=load_words(fields[SHAPE_FIELD], value_type.ndim),
        strides=load_words(fields[STRIDES_FIELD], value_type.ndim),
        itemsize=context.get_abi_sizeof(context.get_data_type(value_type.dtype)),
        meminfo=None,
    )
    return array._getvalue()
