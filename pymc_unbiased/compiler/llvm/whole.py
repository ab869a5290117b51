"""A whole graph as one fused function, which reads and writes flat arrays in place.

Numba then has no arrays to type, pass or allocate, and those take most of its time to compile a
model, and much of a small model's time to run.
"""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from pytensor.graph import FunctionGraph

from pymc_unbiased.compiler.llvm.arrays import Memory, View, allocate
from pymc_unbiased.compiler.llvm.emitter import Emitter
from pymc_unbiased.compiler.llvm.expressions import Shape, UnsupportedError
from pymc_unbiased.compiler.llvm.fused import ENTRY_POINT, WRAPPER_HASH, call_fused
from pymc_unbiased.compiler.llvm.partition import translator_for

_HASH = sha256(Path(__file__).read_bytes()).hexdigest() + WRAPPER_HASH


class FusedGraph(NamedTuple):
    """`run` takes the addresses of the source, the destination and a routine's table."""

    run: Any
    data: list[np.ndarray]  # whose addresses follow the code's in the table
    key: str
    work: int


def fuse_whole(
    graph: FunctionGraph, offsets: Sequence[int], places: Sequence[tuple[int, int]], mode: Any
) -> FusedGraph:
    """Translate a graph, given its inputs' offsets and its outputs' offsets and sizes.

    Raises `UnsupportedError` if any part has to be left to PyTensor.
    """
    ends = [offset + prod(x.type.shape) for x, offset in zip(graph.inputs, offsets, strict=True)]
    source = Memory("float64", max(ends, default=0))
    destination = Memory("float64", max(map(sum, places), default=0))
    inputs = {
        x: _window(source, offset, x.type.shape)
        for x, offset in zip(graph.inputs, offsets, strict=True)
        if graph.clients[x]
    }
    results = translator_for(mode).graph(graph.outputs, inputs)
    for view, (offset, size) in zip(results, places, strict=True):
        if prod(view.shape) != size:
            raise UnsupportedError
        _window(destination, offset, view.shape).assign(view.cells())
    emitter = Emitter([source], [destination], len(graph.apply_nodes))
    assembly, is_data = emitter.module(ENTRY_POINT), [x is not source for x in emitter.sources]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table = builder.inttoptr(arguments[2], cgutils.intp_t.as_pointer())
        addresses = [
            builder.load(cgutils.gep(builder, table, int(row))) if tabled else arguments[0]
            for tabled, row in zip(is_data, np.cumsum(is_data), strict=True)
        ]
        pointers = [builder.inttoptr(x, cgutils.voidptr_t) for x in (arguments[1], *addresses)]
        call_fused(context, builder, assembly, emitter.workspace, pointers)
        return context.get_dummy_value()

    @intrinsic
    def run(typing_context: Any, source: Any, destination: Any, table: Any) -> Any:
        return types.none(source, destination, table), generate

    data = [np.array(x.data) for x in emitter.sources if x is not source]
    return FusedGraph(
        run, data, f"{assembly}{is_data}{emitter.workspace}{_HASH}", emitter.code.work
    )


def _window(memory: Memory, offset: int, shape: Shape) -> View:
    return replace(allocate(shape, memory.dtype, c_order=True), memory=memory, offset=offset)
