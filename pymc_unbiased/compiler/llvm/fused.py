"""The PyTensor operation that runs an emitted function, and its link to Numba."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import _empty_nd_impl
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pymc_unbiased.compiler.llvm.emitter import CACHE_LINE
from pymc_unbiased.compiler.llvm.expressions import Shape

ENTRY_POINT = "fused_loops"
# The wrapper below is cached together with the function that it calls.
WRAPPER_HASH = sha256(Path(__file__).read_bytes()).hexdigest()


@dataclass(frozen=True)
class Signature:
    """What `assembly`, an LLVM module, expects of its caller."""

    assembly: str
    inputs: tuple[tuple[str, Shape], ...]
    outputs: tuple[tuple[str, Shape], ...]
    workspace: int
    work: int


class FusedOp(Op):
    """A piece of a graph, compiled for fixed shapes. Only the Numba linker can run it."""

    __props__ = ("signature", "output_types")

    def __init__(self, signature: Signature, output_types: tuple[Any, ...]) -> None:
        self.signature = signature
        self.output_types = output_types

    def __str__(self) -> str:
        return "FusedOp"

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [output_type() for output_type in self.output_types])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError("Fused code runs only under the Numba linker.")


@register_funcify_and_cache_key(FusedOp)
def _funcify(op: FusedOp, **_: Any) -> tuple[Callable[..., Any], str]:
    signature = op.signature
    key = sha256(f"{signature}{WRAPPER_HASH}".encode()).hexdigest()
    array_types = [
        types.Array(numba.from_dtype(np.dtype(dtype)), len(shape), "C")
        for dtype, shape in signature.outputs
    ]
    result_type = array_types[0] if len(array_types) == 1 else types.Tuple(array_types)

    def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        arrays = list(zip(call.args[0], cgutils.unpack_tuple(builder, arguments[0]), strict=True))
        for array, (_, shape) in zip(arrays, signature.inputs, strict=True):
            _check_shape(context, builder, *array, shape)
        temporaries = [
            _contiguous(context, builder, *array, dtype)
            for array, (dtype, _) in zip(arrays, signature.inputs, strict=True)
        ]
        results = [
            _empty(context, builder, array_type, shape)
            for array_type, (_, shape) in zip(array_types, signature.outputs, strict=True)
        ]
        pointers = [
            builder.bitcast(context.make_array(t)(context, builder, array).data, cgutils.voidptr_t)
            for t, array in results + temporaries
        ]
        call_fused(context, builder, signature.assembly, signature.workspace, pointers)
        for temporary in temporaries:
            context.nrt.decref(builder, *temporary)
        values = [array for _, array in results]
        return values[0] if len(values) == 1 else context.make_tuple(builder, result_type, values)

    @numba.extending.intrinsic
    def run(typing_context: Any, arrays: Any) -> Any:
        return result_type(arrays), generate

    @numba_njit(fastmath=False)
    def fused(*arrays: Any) -> Any:
        return run(arrays)

    return fused, key


def _check_shape(context: Any, builder: Any, array_type: Any, array: Any, shape: Shape) -> None:
    actual = context.make_array(array_type)(context, builder, array).shape
    for length, expected in zip(cgutils.unpack_tuple(builder, actual), shape, strict=True):
        with cgutils.if_unlikely(builder, builder.icmp_signed("!=", length, length.type(expected))):
            message = f"The density was compiled for an array of shape {shape}, and got another."
            context.call_conv.return_user_exc(builder, ValueError, (message,))


def _contiguous(context: Any, builder: Any, array_type: Any, array: Any, dtype: str) -> Any:
    """A new reference to the array in C order, which is a copy only if it has to be."""
    element = numba.from_dtype(np.dtype(dtype))
    wanted = types.Array(element, array_type.ndim, "C")
    if array_type.dtype != element:
        function = lambda x: x.astype(element).copy()  # noqa: E731
    elif array_type.layout != "C" and array_type.ndim:
        function = lambda x: x.copy()  # noqa: E731
    else:
        context.nrt.incref(builder, array_type, array)
        return array_type, array
    return wanted, context.compile_internal(builder, function, wanted(array_type), [array])


def _empty(context: Any, builder: Any, array_type: Any, shape: Shape) -> Any:
    lengths = [context.get_constant(types.intp, length) for length in shape]
    return array_type, _empty_nd_impl(context, builder, array_type, lengths)._getvalue()


def call_fused(
    context: Any, builder: Any, assembly: str, workspace: int, pointers: list[Any]
) -> None:
    """Link an emitted module into the function being built, and call it with a new workspace."""
    name = f"{ENTRY_POINT}_{uuid4().hex}"
    module = binding.parse_assembly(assembly.replace(f"@{ENTRY_POINT}(", f"@{name}("))
    module.triple, module.data_layout = builder.module.triple, builder.module.data_layout
    module.verify()
    context.active_code_library.add_llvm_module(module)
    memory = cgutils.voidptr_t(None)
    if workspace:
        memory = context.nrt.allocate(builder, cgutils.intp_t(workspace + CACHE_LINE))
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * (len(pointers) + 1))
    builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [*pointers, memory])
    if workspace:
        context.nrt.free(builder, memory)
