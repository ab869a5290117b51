"""Check compiled code against PyTensor's interpreter.

A wrong density would be a wrong answer that no diagnostic could see.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.callback import placeholder_results
from pymc_unbiased.compiler.graphs import Probe

# Rounding is judged by how far the outputs move when the inputs move by this many roundings.
NUDGE = 1000


@placeholder_results()
def verify(
    run: Callable[[Probe], list[np.ndarray]],
    inputs: Sequence[Variable],
    variables: Sequence[Variable],
    probes: Sequence[Probe],
    header: int,
    lenient: bool,
) -> None:
    """Raise unless no probe shows a difference, and at least one shows agreement in full.

    The first `header` variables are log densities: where one is not finite, nothing reads the rest.
    """
    is_single = any(getattr(x, "dtype", "") == "float32" for x in _results(variables, inputs))
    rounding = float(np.finfo("float32" if is_single else "float64").eps)
    interpreter = functools.cache(functools.partial(graphs.interpret, inputs, variables))

    def reference(probe: Probe, stable: bool, nudge: float = 0.0) -> list[np.ndarray]:
        values = [probe.get(x, np.zeros(x.type.shape)) for x in inputs]
        # Whole numbers may be codes, which must stay as they are.
        values = [np.where(x % 1 == 0, x, x * (1 + nudge)) for x in values]
        function = interpreter(stable=stable, lenient=lenient)
        return [np.ravel(x).astype(float) for x in function(*values)]

    proven, failure = False, Exception("the density is zero at every point tried")
    for probe in probes:
        found = _attempt(run, probe)
        expected = _attempt(reference, probe, False)
        if isinstance(found, Exception):
            if not isinstance(expected, Exception):
                raise found
            failure = found  # Both fail, so the point lies outside the model.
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
        raise failure


def _results(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> list[Variable]:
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
