"""Checking a solver's `vjp` against central differences, near the model's initial point.

The inputs move as the free variables move them, so they keep their constraints. Rounding, kinks
and curvature all make errors that change with the step. Only a wrong gradient makes one that stays.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.terms.function import Place, places, unpack

# Points lie at these distances from the initial one, where many solvers are flat or kinked.
DISTANCES = (0.1, 0.1, 0.1, 0.7, 0.7, 0.7, 0.7, 1e-3, 1e-3, 1e-3)
STEPS = (1e-4, 1e-3, 1e-2, 1e-1, 1e-5, 1e-6)
TOLERANCE = 0.01  # An adjoint need not be discretised exactly as its solver is.
VOTES = 2  # So many points must find an input's gradient right, or wrong.


def _at_start(
    model: Any, term: Any, inputs: Sequence[Variable], shapes: Sequence[Sequence[Variable]]
) -> tuple[dict[Variable, np.ndarray], np.ndarray, list[Place], list[Place]]:
    """Return the initial point, a vector with the inputs there, and its inputs and outputs."""
    start = graphs.initial_point(model) if model.free_RVs else {}
    at = {value: start[value.name] for value in model.value_vars}
    stated = model.replace_rvs_by_values([*inputs, *(x for shape in shapes for x in shape)])
    found = graphs.evaluate(stated, at)
    values, lengths = found[: len(inputs)], map(int, found[len(inputs) :])
    sizes = [x.shape for x in values] + [tuple(next(lengths) for _ in shape) for shape in shapes]
    layout = places(sizes, term.user.dtypes + [float] * len(shapes), 0)
    vector = np.zeros(layout[-1].span.stop)
    for place, value in zip(layout, values, strict=False):
        vector[place.span] = value.ravel()
    return at, vector, layout[: len(inputs)], layout[len(inputs) :]


def check_result(
    model: Any, term: Any, inputs: Sequence[Variable], shapes: Sequence[Sequence[Variable]]
) -> None:
    """Raise if the term's result at the initial point is not of these shapes."""
    term.solve(*_at_start(model, term, inputs, shapes)[1:])


def check_vjp(
    model: Any, term: Any, inputs: Sequence[Variable], shapes: Sequence[Sequence[Variable]]
) -> None:
    """Raise if differences show that the term's `vjp` is wrong. Unclear ones prove nothing."""
    at, _, given, outputs = _at_start(model, term, inputs, shapes)
    evaluate = graphs.interpret(list(at), model.replace_rvs_by_values(list(inputs)))
    rng = np.random.default_rng(0)
    # Without a transform, only its own size says how far a variable may move.
    scales = [
        1.0 if model.rvs_to_transforms.get(model.values_to_rvs[value]) else abs(x) + (x == 0)
        for value, x in at.items()
    ]

    def moved(values: Sequence[np.ndarray], distance: float, seed: Any) -> list[np.ndarray]:
        uniform = np.random.default_rng(seed).uniform
        return [
            np.asarray(x + distance * scale * uniform(-1, 1, x.shape), x.dtype)
            if x.dtype.kind == "f"
            else x
            for x, scale in zip(values, scales, strict=True)
        ]

    def solved(values: Sequence[np.ndarray], base: np.ndarray, span: slice) -> np.ndarray:
        """Return `base` solved again, with the inputs in `span` as `values` make them."""
        vector, results = base.copy(), slice(outputs[0].span.start, None)
        vector[results] = np.nan
        with contextlib.suppress(ModelError):  # A run may never come here.
            vector[span] = np.concatenate([x.ravel() for x in evaluate(*values)])[span]
            term.solve_unless_failed(vector, given, outputs)
        return vector

    def difference(point: Any, seed: Any, base: np.ndarray, span: slice, step: float) -> np.ndarray:
        ahead, behind = (solved(moved(point, x, seed), base, span) for x in (step, -step))
        return (ahead - behind) / (2 * step)

    votes: dict[int, list[bool]] = {number: [] for number, free in enumerate(term.free) if free}
    for distance in DISTANCES:
        if not (undecided := [number for number, x in votes.items() if sum(x) < VOTES]):
            return
        point, seed = moved([*at.values()], distance, rng.integers(2**32)), rng.integers(2**32)
        center = solved(point, np.zeros(outputs[-1].span.stop), slice(given[-1].span.stop))
        if not np.isfinite(center[outputs[0].span.start :]).all():
            continue
        weights = np.zeros(len(center))
        for span, *_ in outputs:
            size = abs(center[span]).max(initial=0) or 1  # Outputs may differ in their units.
            weights[span] = rng.normal(size=len(center[span])) / size
        for number in undecided:
            span = given[number].span
            change = functools.partial(difference, point, seed, center, span)
            slopes = _compare(term, center, weights, change, given, outputs, span)
            if slopes is not None:
                votes[number].append(not slopes)
            if slopes and votes[number].count(False) == VOTES:
                raise term.user.error(
                    f"has a `vjp` that is wrong for {term.user.labels[number]}: along a random "
                    f"direction its slope is {slopes[0]:.4g}, and differences give {slopes[1]:.4g}",
                    unpack(center, given),
                    "`vjp(*values, weights)` must return the gradient of the sum of the weights "
                    "times the outputs. Mend it, or leave it out.",
                )


@np.errstate(all="ignore")
def _compare(
    term: Any,
    center: np.ndarray,
    weights: np.ndarray,
    change: Callable[[float], np.ndarray],
    inputs: Sequence[Place],
    outputs: Sequence[Place],
    span: slice,
) -> tuple[float, ...] | None:
    """Return () if the slopes agree, both if they steadily differ, and None if it is unclear."""
    slopes, results = {}, slice(outputs[0].span.start, None)
    for step in STEPS:
        rates, gradient = change(step), np.empty(len(center))
        # Rounding may hold an output still although its gradient is not zero.
        seen = weights * (rates != 0)
        if not (np.isfinite(rates[results]).all() and seen.any()):
            continue
        term.differentiate(center, seen, gradient, inputs, outputs)
        parts = (gradient[span] * rates[span])[rates[span] != 0]
        claimed, measured = parts.sum(), seen[results] @ rates[results]
        scale = max(abs(measured), np.linalg.norm(parts))
        if abs(claimed - measured) <= TOLERANCE * scale < np.inf:
            return ()
        slopes[step] = claimed, measured
    pairs = [slopes[step] for step in sorted(slopes)]
    for trio in zip(pairs, pairs[1:], pairs[2:], strict=False):
        gaps = np.subtract(*np.transpose(trio))
        if np.ptp(gaps) < 0.1 * abs(gaps).min() or not np.isfinite(gaps).any():
            return trio[1]
    return None
