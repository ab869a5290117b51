"""Our kernels are used only once they are seen to agree with PyTensor's interpreter.

A wrong density would be a wrong answer that no diagnostic could see.
"""

import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.callback import rehearsal
from pymc_unbiased.compiler.routine import Output, Routine
from pymc_unbiased.core.checks import one_of

type Probe = Mapping[Variable, np.ndarray]

SETTING = "PYMC_UNBIASED_BACKEND"
# Rounding is judged by how far the outputs move when the inputs move by this many roundings.
NUDGE = 1000


def wants_kernels() -> bool:
    setting = os.environ.get(SETTING) or "kernels"
    one_of(SETTING, setting, ("kernels", "pytensor"))
    return setting == "kernels"


def checked_routine(
    inputs: Mapping[Variable, int],
    outputs: Sequence[Output],
    probes: Sequence[Probe],
    *,
    name: str = "density",
    kernels: bool = True,
    lenient: bool = False,
    header: int = 0,
) -> Routine:
    """Compile with our kernels if they pass at all `probes`, and else warn and do without.

    An input that a probe leaves out is 0. The first `header` outputs are log densities: where one
    is not finite, nothing reads the rest.
    """
    if not kernels:
        return Routine(inputs, outputs, kernels=False, lenient=lenient)
    try:
        routine = Routine(inputs, outputs, lenient=lenient)
        with rehearsal():
            _verify(routine, inputs, outputs, probes, header)
    except Exception as error:  # Whatever went wrong, the kernels are unproven.
        routine = Routine(inputs, outputs, kernels=False, lenient=lenient)
        routine.backend = "fallback"
        cause = str(error).partition("\n")[0]
        warnings.warn(
            f"Our compiled code for the model's {name} did not pass its check "
            f"({type(error).__name__}: {cause}). PyTensor's slower Numba backend is used instead.",
            RuntimeWarning,
            stacklevel=2,
        )
    return routine


def run_at(
    routine: Routine, inputs: Mapping[Variable, int], outputs: Sequence[Output], probe: Probe
) -> list[np.ndarray]:
    """Return each output, flat."""
    source = np.zeros(max(offset + int(np.prod(x.type.shape)) for x, offset in inputs.items()))
    for variable in inputs.keys() & probe.keys():
        source[inputs[variable] :][: probe[variable].size] = probe[variable].ravel()
    found = np.zeros(max(offset + size for _, offset, size in outputs))
    routine(source, found)
    return [found[offset:][:size] for _, offset, size in outputs]


def _verify(
    routine: Routine,
    inputs: Mapping[Variable, int],
    outputs: Sequence[Output],
    probes: Sequence[Probe],
    header: int,
) -> None:
    """Raise unless no probe shows a difference, and one at least shows agreement in full."""
    variables = [x for x, _, _ in outputs]
    is_single = any(getattr(x, "dtype", "") == "float32" for x in _results(variables, inputs))
    rounding = float(np.finfo("float32" if is_single else "float64").eps)
    interpreter = functools.cache(functools.partial(graphs.interpret, list(inputs), variables))

    def reference(probe: Probe, stable: bool, nudge: float = 0.0) -> list[np.ndarray]:
        values = [probe.get(x, np.zeros(x.type.shape)) for x in inputs]
        # Whole numbers may be codes, which must stay as they are.
        values = [np.where(x % 1 == 0, x, x * (1 + nudge)) for x in values]
        function = interpreter(stable=stable, lenient=routine.lenient)
        return [np.ravel(x).astype(float) for x in function(*values)]

    proven, doubt = False, Exception("the density is zero at every point tried")
    for probe in probes:
        found = _attempt(run_at, routine, inputs, outputs, probe)
        expected = _attempt(reference, probe, False)
        if isinstance(found, Exception):
            if not isinstance(expected, Exception):
                raise found
            doubt = found  # This is no point of the model, so it says nothing.
            continue
        if isinstance(expected, Exception) or not all(_agree(found, expected, expected, rounding)):
            # The plain interpreter is quick to build, but overflows where compiled code does not.
            expected, nudged = reference(probe, True), reference(probe, True, NUDGE * rounding)
            agreed = _agree(found, expected, nudged, rounding)
            if not all(agreed):
                if all(agreed[:header]) and not np.isfinite(found[:header]).all():
                    continue
                raise ArithmeticError("it differs from PyTensor's interpreter")
        proven = True
    if not proven:
        raise doubt


def _results(outputs: Sequence[Variable], inputs: Mapping[Variable, int]) -> list[Variable]:
    """Return the variables that lie between the inputs and the outputs."""
    reached = dict.fromkeys(inputs)
    for node in toposort(outputs):
        if any(x in reached for x in node.inputs):
            reached |= dict.fromkeys(node.outputs)
    return list(reached)


def _attempt[T](function: Callable[..., T], *arguments: object) -> T | Exception:
    try:
        return function(*arguments)
    except Exception as error:
        return error


@np.errstate(all="ignore")
def _agree(
    found: list[np.ndarray], expected: list[np.ndarray], nudged: list[np.ndarray], rounding: float
) -> list[bool]:
    """Say of each output whether it is right to within rounding, or is no number in both."""
    agreed = []
    for ours, theirs, near in zip(found, expected, nudged, strict=True):
        finite = np.isfinite(theirs)
        noise = np.nan_to_num(abs(near - theirs), posinf=0).max(initial=0)
        slack = NUDGE * rounding * abs(theirs[finite]).max(initial=1) + 10 * noise
        close = abs(ours - theirs) <= 1e-7 * abs(theirs) + slack
        agreed.append(bool(np.where(finite, close, ~np.isfinite(ours)).all()))
    return agreed
