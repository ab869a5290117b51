"""`Routine`: a PyTensor graph as machine code that compiled Markov kernels can call."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from pytensor.graph import FunctionGraph, Variable

from pymc_unbiased.compiler.graphs import Probe
from pymc_unbiased.compiler.translation import compile_program, translate
from pymc_unbiased.compiler.verification import verify
from pymc_unbiased.core.checks import one_of

SETTING = "PYMC_UNBIASED_BACKEND"
# What a routine can run on, slowest first.
BACKENDS = ("fallback", "pytensor", "mixed", "fused")

type Output = tuple[Variable, int, int]


def chosen_backend() -> str:
    """Return the user's setting in this process."""
    return one_of(SETTING, os.environ.get(SETTING) or "fused", ("fused", "pytensor"))


class Routine:
    """A compiled graph, which reads a source array and writes a destination array.

    `inputs` maps float64 variables of known shape to their offsets in the source. Each of
    `outputs` is a variable, its offset in the destination and its size. The two arrays may be
    the same, if no output overlaps an input or the graph calls Python. An index that leaves its
    array raises a `ModelError`, unless it varies and the routine is `lenient`.
    """

    def __init__(
        self,
        inputs: Mapping[Variable, int],
        outputs: Sequence[Output],
        *,
        backend: str = "fused",
        lenient: bool = False,
    ) -> None:
        self._inputs = dict(inputs)
        self._places = [(offset, size) for _, offset, size in outputs]
        graph = FunctionGraph(list(inputs), [x for x, _, _ in outputs], clone=True)
        fuse = backend == "fused"
        program = translate(graph, list(inputs.values()), self._places, fuse, lenient)
        self._code = compile_program(program)
        self.backend = "mixed" if fuse and "graph" in program.names else backend
        self._data, self.work = program.data, program.work
        entry = self._code.library.get_pointer_to_function(self._code.fndesc.llvm_func_name)
        self._table = np.array([entry, *(data.ctypes.data for data in self._data)], np.int64)
        self.address: int = self._table.ctypes.data

    @classmethod
    def checked(
        cls,
        inputs: Mapping[Variable, int],
        outputs: Sequence[Output],
        probes: Sequence[Probe],
        *,
        name: str = "density",
        backend: str = "fused",
        lenient: bool = False,
        header: int = 0,
    ) -> Self:
        """Use fused code only if it passes `verify` at `probes`; otherwise warn and do without."""
        if backend != "fused":
            return cls(inputs, outputs, backend=backend, lenient=lenient)
        try:
            routine = cls(inputs, outputs, lenient=lenient)
            verify(routine.at, list(inputs), [x for x, _, _ in outputs], probes, header, lenient)
        except Exception as error:  # Whatever went wrong, the fused code is unproven.
            routine = cls(inputs, outputs, backend="fallback", lenient=lenient)
            cause = str(error).partition("\n")[0]
            warnings.warn(
                f"Our compiled code for the model's {name} did not pass its check "
                f"({type(error).__name__}: {cause}). PyTensor's slower Numba backend is used "
                "instead.",
                RuntimeWarning,
                stacklevel=2,
            )
        return routine

    def __call__(self, source: np.ndarray, destination: np.ndarray) -> None:
        self._code.entry_point(source.ctypes.data, destination.ctypes.data, self.address)

    def at(self, probe: Probe) -> list[np.ndarray]:
        """Return each output, flat. An input that `probe` leaves out is 0."""
        inputs = self._inputs
        source = np.zeros(max(offset + math.prod(x.type.shape) for x, offset in inputs.items()))
        for variable in inputs.keys() & probe.keys():
            source[inputs[variable] :][: probe[variable].size] = probe[variable].ravel()
        found = np.zeros(max(map(sum, self._places)))
        self(source, found)
        return [found[offset:][:size] for offset, size in self._places]
