"""Compile a PyTensor graph to a routine that kernels can call.

This module and `rewrites` hold the reliance on the internals of PyTensor's Numba backend.
"""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.compile.mode import NUMBA
from pytensor.graph import Constant, FunctionGraph, Variable
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_funcify_ensure_cache
from pytensor.tensor import TensorType

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.jit import ROUTINE_SIGNATURE, pointer
from pymc_unbiased.model import graphs
from pymc_unbiased.model.rewrites import FAST_MODE

# Larger constants are passed at run time, so that new data reuse the cached machine code.
LARGEST_EMBEDDED = 64


class Routine:
    """A compiled graph, which reads a source array and writes a destination array.

    `inputs` maps float64 variables of known shape to their offsets in the source. Each of
    `outputs` is a variable, its offset in the destination and its size.
    """

    def __init__(
        self,
        inputs: Mapping[Variable, int],
        outputs: Sequence[tuple[Variable, int, int]],
        mode: Any = FAST_MODE,
    ) -> None:
        results = list(dict.fromkeys(variable for variable, _, _ in outputs))
        graph = _optimise(list(inputs), results, mode)
        self._data = _lift_data(graph)
        arguments = [
            f"carray(pointer(source + {8 * offset}), {variable.type.shape}, np.float64)"
            for variable, offset in inputs.items()
        ] + [
            f"{'c' if data.flags.c_contiguous else 'f'}array("
            f"pointer(addresses[{index + 1}]), {data.shape}, np.{data.dtype.type.__name__})"
            for index, data in enumerate(self._data)
        ]
        lines = [
            "def routine(source, destination, table):",
            f"addresses = carray(pointer(table), {len(self._data) + 1}, np.int64)",
            f"results = graph({', '.join(arguments)})",
            *(
                f"store(results[{results.index(variable)}], destination + {8 * offset}, {size})"
                for variable, offset, size in outputs
            ),
        ]
        self._code = _compile(graph, "\n    ".join(lines))
        entry = self._code.library.get_pointer_to_function(self._code.fndesc.llvm_func_name)
        self._table = np.array([entry, *(data.ctypes.data for data in self._data)], np.int64)
        self.address: int = self._table.ctypes.data

    def __call__(self, source: np.ndarray, destination: np.ndarray) -> None:
        self._code.entry_point(source.ctypes.data, destination.ctypes.data, self.address)


def checked_routine(
    inputs: Mapping[Variable, int],
    outputs: Sequence[tuple[Variable, int, int]],
    probe: Mapping[Variable, np.ndarray],
    checked: int | None = None,
) -> Routine:
    """Compile with our own rewrites if, at `probe`, they give what PyTensor's interpreter gives.

    A wrong density would be a wrong answer that no diagnostic could see. Only the first `checked`
    outputs are compared.
    """
    routine = Routine(inputs, outputs)
    source = np.zeros(max(inputs[x] + np.size(value) for x, value in probe.items()))
    for variable, value in probe.items():
        source[inputs[variable] :][: np.size(value)] = np.ravel(value)
    found = np.zeros(max(offset + size for _, offset, size in outputs))
    try:
        routine(source, found)
        expected = graphs.evaluate([variable for variable, _, _ in outputs[:checked]], probe)
    except (ArithmeticError, AssertionError, IndexError, NotImplementedError, ValueError):
        return routine  # The probe is no point of this model, so it says nothing.
    for (_, offset, size), value in zip(outputs, expected, strict=False):
        # The interpreter lacks the rewrites that avoid overflow, so only its finite values count.
        finite = np.isfinite(flat := np.ravel(value))
        slack = 1e-9 * abs(flat[finite].astype(float)).max(initial=0)
        if not np.allclose(found[offset:][:size][finite], flat[finite], rtol=1e-6, atol=slack):
            return Routine(inputs, outputs, NUMBA)
    return routine


def _optimise(inputs: list[Variable], outputs: list[Variable], mode: Any) -> FunctionGraph:
    graph = FunctionGraph(inputs, outputs, clone=True)
    add_supervisor_to_fgraph(graph, [pytensor.In(x) for x in graph.inputs], accept_inplace=True)
    mode = mode.including("local_check_parameter_to_ninf_switch")
    with pytensor.config.change_flags(mode=mode), np.errstate(all="ignore"):
        mode.optimizer(graph)
    return graph


def _lift_data(graph: FunctionGraph) -> list[np.ndarray]:
    """Turn the graph's large constants into further inputs, and return their values."""
    used = [variable for node in graph.toposort() for variable in node.inputs] + graph.outputs
    data = []
    for constant in dict.fromkeys(used):
        is_array = isinstance(constant, Constant) and isinstance(constant.type, TensorType)
        if is_array and constant.data.size > LARGEST_EMBEDDED:
            variable = constant.type()
            graph.add_input(variable)
            graph.replace(constant, variable)
            data.append(np.array(constant.data, order="A"))
    return data


def _compile(graph: FunctionGraph, source: str) -> Any:
    with warnings.catch_warnings():
        # An Op that runs in Python is the user's choice, and needs no remark.
        warnings.filterwarnings("ignore", "Numba will use object mode")
        function, key = numba_funcify_ensure_cache(graph)
    names = {"carray": numba.carray, "farray": numba.farray, "np": np, "pointer": pointer}
    if key is not None:
        recipe = f"{key}{source}{pytensor.config.numba__fastmath}{Path(__file__).read_text()}"
        key = hashlib.sha256(recipe.encode()).hexdigest()
    routine = compile_numba_function_src(
        source,
        "routine",
        {"__name__": __name__, "graph": function, "store": _compiled_store, **names},
        cache_key=key,
    )
    options = {"cache": key is not None, "no_cfunc_wrapper": True}
    return numba.njit(ROUTINE_SIGNATURE, **options)(routine).overloads[ROUTINE_SIGNATURE.args]


def _store(result: np.ndarray, address: int, size: int) -> None:
    if result.size != size:
        raise ModelError("A variable changes its shape from draw to draw. Give it a fixed shape.")
    destination = numba.carray(pointer(address), size, np.float64)
    # Not `.flat`, which Numba leaves empty for a scalar array of unknown layout.
    values = result.ravel()
    for index in range(size):
        destination[index] = values[index]


_compiled_store = numba.njit(_store, no_cpython_wrapper=True, no_cfunc_wrapper=True, cache=True)
