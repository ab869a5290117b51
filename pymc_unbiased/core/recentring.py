"""Partial non-centring: standardise random effects by their law given the other variables.

That law is taken as a normal prior times a Gaussian pseudo-likelihood, whose log is
``shift * e - precision * e**2 / 2`` for an effect e. Zero precision gives the non-centred form, and
infinite precision the centred one. See Papaspiliopoulos, Roberts and Sköld (2007), "A general
framework for the parametrization of hierarchical models", and Gorinova, Moore and Hoffman (2020),
"Automatic reparameterisation of probabilistic programs".
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.jit.functions import run_rows
from pymc_unbiased.core.target import Problem


class Frame(NamedTuple):
    """A variable x has this prior location and scale, and acts as e = factor * x + offset."""

    location: Any
    scale: Any
    factor: Any
    offset: Any
    least_scale: Any  # below which rounding merges x with its location


def conditional_law(frame: Frame, precision: Any, shift: Any) -> tuple[Any, Any]:
    """Return the mean and standard deviation of x, from arrays or from symbolic tensors."""
    effect_scale = frame.scale * frame.factor
    shrinkage = 1 / (1 + precision * effect_scale * effect_scale)
    from_data = frame.scale * effect_scale * (shift - precision * frame.offset)
    return (frame.location + from_data) * shrinkage, frame.scale * np.sqrt(shrinkage)


def frames_at(problem: Problem, states: np.ndarray) -> Frame:
    """Return the frame of every effect, with a row for each state."""
    parts = np.empty((len(states), len(Frame._fields) * sum(map(len, problem.effects))))
    run_rows(problem.target.frames, np.require(states, requirements=["C", "W"]), parts)
    return Frame(*np.split(parts, len(Frame._fields), axis=1))
