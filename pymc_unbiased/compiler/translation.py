"""Rewrite a PyTensor graph, and have Numba compile it to a function of three addresses.

This module and `llvm` hold the reliance on the internals of PyTensor's Numba backend.
"""

import contextlib
import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import pytensor
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.compile.mode import NUMBA
from pytensor.graph import Constant, FunctionGraph
from pytensor.graph.rewriting.basic import SequentialGraphRewriter
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_funcify_ensure_cache
from pytensor.tensor import TensorType

from pymc_unbiased.compiler import graphs, indices
from pymc_unbiased.compiler.callback import Settings
from pymc_unbiased.compiler.llvm import FAST_MODE
from pymc_unbiased.compiler.llvm.expressions import UnsupportedError
from pymc_unbiased.compiler.llvm.fused import FusedOp
from pymc_unbiased.compiler.llvm.partition import FusingRewriter
from pymc_unbiased.compiler.llvm.whole import fuse_whole
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.jit.functions import ROUTINE_SIGNATURE, pointer

# Larger constants are passed at run time, so that new data reuse the cached machine code.
LARGEST_EMBEDDED = 64


class Program(NamedTuple):
    """A routine's source lines, their globals, a cache key if they have one, and its data."""

    lines: list[str]
    names: dict[str, Any]
    key: str | None
    data: list[np.ndarray]
    work: int  # about how many instructions a call executes


def translate(
    graph: FunctionGraph,
    offsets: Sequence[int],
    places: Sequence[tuple[int, int]],
    fuse: bool,
    lenient: bool,
) -> Program:
    """Rewrite the graph as PyTensor does, but stop early if it can be fused whole."""
    fast, stock = (x.including("local_check_parameter_to_ninf_switch") for x in (FAST_MODE, NUMBA))
    add_supervisor_to_fgraph(graph, [pytensor.In(x) for x in graph.inputs], accept_inplace=True)
    with graphs.flags(mode=fast if fuse else stock):
        for rewriter in fast.optdb.query(fast._optimizer):
            rewrite = SequentialGraphRewriter(
                rewriter, failure_callback=SequentialGraphRewriter.warn
            )
            if not isinstance(rewriter, FusingRewriter):
                rewrite(graph)
                continue
            # Fused code takes only indices that it has found in range. The rest need guards, and
            # those that vary get theirs first, while the graph still shows where they come from.
            indices.guard(graph, lenient=lenient, fixed=False)
            if fuse:
                with contextlib.suppress(UnsupportedError):
                    run, data, key, work = fuse_whole(graph, offsets, places, fast)
                    lines = ["run(source, destination, table)"]
                    return Program(lines, {"run": run}, key, data, work)
                rewrite(graph)
            indices.guard(graph, lenient=lenient)
        return _by_pytensor(graph, offsets, places)


def _by_pytensor(
    graph: FunctionGraph, offsets: Sequence[int], places: Sequence[tuple[int, int]]
) -> Program:
    arguments = [
        f"carray(pointer(source + {8 * offset}), {variable.type.shape}, np.float64)"
        for variable, offset in zip(graph.inputs, offsets, strict=True)
    ]
    data = _lift_data(graph)
    arguments += [
        f"{'c' if array.flags.c_contiguous else 'f'}array("
        f"pointer(addresses[{index + 1}]), {array.shape}, np.{array.dtype.type.__name__})"
        for index, array in enumerate(data)
    ]
    lines = [
        f"addresses = carray(pointer(table), {len(data) + 1}, np.int64)",
        f"results = graph({', '.join(arguments)})",
        *(
            f"store(results[{index}], destination + {8 * offset}, {size})"
            for index, (offset, size) in enumerate(places)
        ),
    ]
    with warnings.catch_warnings():
        # An Op that runs in Python is the user's choice, and needs no remark.
        warnings.filterwarnings("ignore", "Numba will use object mode")
        function, key = numba_funcify_ensure_cache(graph)
    names = {"carray": numba.carray, "farray": numba.farray, "np": np, "pointer": pointer}
    fused = [node.op for node in graph.apply_nodes if isinstance(node.op, FusedOp)]
    work = sum(op.signature.work for op in fused) + sum(array.size for array in data)
    return Program(lines, names | {"graph": function, "store": _store}, key, data, work)


def _lift_data(graph: FunctionGraph) -> list[np.ndarray]:
    """Turn large constants and callbacks' settings into further inputs, and return their values."""
    used = [variable for node in graph.toposort() for variable in node.inputs] + graph.outputs
    lifted = {}
    for x in dict.fromkeys(used):
        is_array = isinstance(x, Constant) and isinstance(x.type, TensorType)
        if is_array and x.data.size > LARGEST_EMBEDDED:
            lifted[x] = np.array(x.data, order="A")
        elif x.owner and isinstance(x.owner.op, Settings):
            lifted[x] = x.owner.op.callback.settings
    for x in lifted:
        graph.add_input(variable := x.type())
        graph.replace(x, variable)
    return list(lifted.values())


def compile_program(program: Program) -> Any:
    """Return Numba's result of compilation, from its disk cache if possible."""
    lines, names, key, _, _ = program
    source = "\n    ".join(["def routine(source, destination, table):", *lines])
    key = key if pytensor.config.numba__cache else None
    if key is not None:
        recipe = f"{key}{source}{pytensor.config.numba__fastmath}{Path(__file__).read_text()}"
        key = hashlib.sha256(recipe.encode()).hexdigest()
    routine = compile_numba_function_src(
        source, "routine", {"__name__": __name__, **names}, cache_key=key
    )
    options = {"cache": key is not None, "no_cfunc_wrapper": True}
    return numba.njit(ROUTINE_SIGNATURE, **options)(routine).overloads[ROUTINE_SIGNATURE.args]


@intrinsic
def _store(typing_context: Any, result: Any, address: Any, size: Any) -> Any:
    """Write an array's `size` elements to `address` as float64, in C order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(result)(context, builder, arguments[0])
        with cgutils.if_unlikely(builder, builder.icmp_signed("!=", array.nitems, arguments[2])):
            message = "A variable changes its shape from draw to draw. Give it a fixed shape."
            context.call_conv.return_user_exc(builder, ModelError, (message,))
        first = builder.inttoptr(arguments[1], context.get_data_type(types.float64).as_pointer())
        place = cgutils.alloca_once_value(builder, first)
        shape = cgutils.unpack_tuple(builder, array.shape)
        with cgutils.loop_nest(builder, shape, cgutils.intp_t) as indices:
            item = cgutils.get_item_pointer(context, builder, result, array, indices)
            value = context.unpack_value(builder, result.dtype, item)
            here = builder.load(place)
            builder.store(context.cast(builder, value, result.dtype, types.float64), here)
            builder.store(cgutils.gep(builder, here, 1), place)
        return context.get_dummy_value()

    return types.none(result, types.int64, types.int64), generate
