"""Points to start chains from, on the scale of the value variables."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.initial_point import make_initial_point_fn

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.model.terms.brackets import brackets_as_zero

JITTER, MIRRORED = 2.0, 8
# Nothing says how far a variable without a proper prior may lie, so try several distances.
WIDE_JITTERS = (4.0, 12.0, 40.0)


def is_flat(rv: Any) -> bool:
    return isinstance(getattr(rv.owner.op, "core_op", rv.owner.op), FlatRV | HalfFlatRV)


class Starts:
    """A model's own initial point, and dispersed alternatives."""

    def __init__(self, model: Any) -> None:
        proper = [rv for rv in model.free_RVs if not is_flat(rv)]
        self._flat = [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, FlatRV)]
        self.default = graphs.initial_point(model)
        with graphs.interpreted():
            overrides = dict.fromkeys(proper, "prior")
            self._prior = make_initial_point_fn(model=model, overrides=overrides)

    def dispersed(self, layout: Layout, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws from the prior, after a few jittered points and mirror images."""
        center = layout.flatten(self.default)
        movable = layout.indices(x.name for x in layout if x.dtype.startswith("float"))
        flat = layout.indices(self._flat)
        points: list[np.ndarray] = []
        while len(points) < count:
            jittered = center.copy()
            jittered[movable] += rng.uniform(-JITTER, JITTER, len(movable))
            drawn = self._draw_prior(layout, rng)
            drawn = np.where(np.isfinite(drawn), drawn, jittered)
            drawn[flat] += rng.choice(WIDE_JITTERS) * rng.uniform(-1, 1, len(flat))
            if len(points) >= MIRRORED:
                points.append(drawn)
                continue
            for point in (jittered, drawn):
                mirrored = drawn.copy() if point is jittered else center.copy()
                mirrored[movable] = 2 * center[movable] - point[movable]
                points += [point, mirrored]
        return np.array(points[:count])

    def _draw_prior(self, layout: Layout, rng: np.random.Generator) -> np.ndarray:
        """Return NaN where there is no draw, as for a density with no sampler."""
        seed = int(rng.integers(2**32))
        with warnings.catch_warnings(action="ignore"), graphs.interpreted():
            try:
                return layout.flatten(self._prior(seed))
            except Exception:  # Any sampler may fail on the extreme parameters of a vague prior.
                return np.full(layout.size, np.nan)


def read_initvals(model: Any, layout: Layout, initvals: Any) -> np.ndarray:
    """Return one flat point for each of the user's mappings from variables to values."""
    listed = initvals if isinstance(initvals, Sequence) else [initvals]
    if not listed or not all(isinstance(given, Mapping) for given in listed):
        raise InvalidInputError("`initvals` must map variables to values, as in {'mu': 0.0}.")
    known = {variable.name for variable in (*model.free_RVs, *model.value_vars)}
    points = []
    for given in listed:
        named = {getattr(key, "name", key): value for key, value in given.items()}
        if unknown := [name for name in named if name not in known]:
            raise InvalidInputError(
                f"{unknown[0]!r} in `initvals` is not a free variable of the model."
            )
        try:
            named = {k: x if isinstance(x, str) else np.asarray(x) for k, x in named.items()}
            with graphs.interpreted():
                point = make_initial_point_fn(model=model, overrides=named)(0)
            shaped = {x.name: np.broadcast_to(point[x.name], x.shape) for x in layout}
        except (TypeError, ValueError, AssertionError) as error:
            raise InvalidInputError(
                f"`initvals` for {', '.join(map(repr, named))} must be numbers in the shapes of "
                "the variables."
            ) from error
        points.append(layout.flatten(shaped))
    return np.array(points)


def no_density_error(model: Any, layout: Layout, point: np.ndarray, where: str) -> ModelError:
    """Name the terms of the log density that are not finite at `point`."""
    values = layout.split(point)
    at = {value: values[value.name].astype(value.dtype) for value in model.value_vars}
    variables = [*model.free_RVs, *model.observed_RVs, *model.potentials]
    terms = [graphs.tensor(term).sum() for term in model.logp(vars=variables, sum=False)]
    with brackets_as_zero():
        totals = graphs.evaluate(terms, at)
    culprits = [
        f"{variable.name!r} gives {float(total)}"
        for variable, total in zip(variables, totals, strict=True)
        if not np.isfinite(total)
    ]
    found = ", ".join(culprits[:5]) or "a solver fails, or a bracketed term gives -inf"
    return ModelError(
        f"The log density is not finite {where}: {found}. Check the data "
        "against each distribution's support, or pass `initvals` with a finite density."
    )
