"""Increments from a user's plain function."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_unbiased.core.checks import as_reals
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.execution.run import Arrays
from pymc_unbiased.execution.seeds import stream

type Increment = Callable[[int, np.random.Generator], ArrayLike | Mapping[str, ArrayLike]]

SMALLEST = 1e-140
# An iterative solver that starts from its last solution may differ by this much.
REPEATABLE = 1e-5
# Another machine may round the digits after these bits differently.
HASHED_BITS = 32
# Draws that may well coincide, as counts do, are compared this many times at level 0.
DISCRETE_DRAWS = 256


def named_parts(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {"value": value}


def as_numbers(value: Any, level: int) -> np.ndarray:
    if (array := as_reals(value)) is not None:
        return array
    raise ModelError(
        "`increment` must return a real number, an array of them or a dict of these, but at level "
        f"{level} it returned {value!r:.80}."
    )


def draw_plain(
    increment: Increment,
    layout: Layout,
    level: int,
    count: int,
    rng: np.random.Generator,
    along: Iterator[np.random.Generator] | None = None,
) -> Arrays:
    """See `Increments`."""
    generators = along or itertools.repeat(rng, count)
    # The usual value needs no look at its parts.
    shape = layout.fields["value"].shape if [*layout.fields] == ["value"] else None
    if shape == ():
        numbers = [
            x if isinstance(x := increment(level, each), float) else _flat(x, layout, level)[0]
            for each in generators
        ]
        return {"value": np.array(numbers)[:, None]}
    values = np.empty((count, layout.size))
    for row, each in zip(values, generators, strict=True):
        value: Any = increment(level, each)
        is_usual = type(value) is np.ndarray and value.shape == shape and value.dtype == float
        row[:] = np.ravel(value) if is_usual else _flat(value, layout, level)
    return {"value": values}


def _flat(value: Any, layout: Layout, level: int) -> np.ndarray:
    parts = {name: as_numbers(part, level) for name, part in named_parts(value).items()}
    shapes = {name: part.shape for name, part in parts.items()}
    if shapes != (expected := {field.name: field.shape for field in layout}):
        raise ModelError(
            f"The increment has the shapes {shapes} at level {level}, but had {expected} at level "
            "0. Report the same quantities at every level."
        )
    return layout.flatten(parts)


def check_draws(increment: Increment, layout: Layout, levels: range) -> None:
    """Refuse, before any work, what would give a wrong error bar."""
    first, second = (
        np.array([draw_plain(increment, layout, n, 1, stream(0, "again"))["value"] for n in levels])
        for _ in range(2)
    )
    if 0 < abs(first).max() < SMALLEST:
        raise ModelError(
            f"The increments are below {SMALLEST:g}, so their squares and the error bar would "
            "round to zero. Multiply them by a constant."
        )
    # Workers would each get a copy of any other generator, and repeat one another's draws.
    if np.isfinite([first, second]).all() and (
        abs(first - second).max() > REPEATABLE * abs(first).max()
    ):
        raise ModelError(
            "`increment` gave different values for the same level and the same `rng`. Draw all "
            "its randomness from `rng`, and none from `np.random` or a generator of its own."
        )


def is_random(increment: Increment, layout: Layout, levels: range) -> bool:
    """Say whether the increment takes anything from its generator."""
    rng = stream(0, "again")
    for level in levels:
        draw_plain(increment, layout, level, 1, rng)
    return rng.random() != stream(0, "again").random()


def fingerprint(increment: Increment, layout: Layout, levels: range) -> str:
    """Draw enough to tell this function from another, whatever its code or data look like."""
    drawn = []
    for level in levels:
        rng = stream(0, "identity", level)
        values = draw_plain(increment, layout, level, 2, rng)["value"]
        if np.all(values[0] == values[1]) or np.all(values * 1024 % 1 == 0):
            values = draw_plain(increment, layout, level, DISCRETE_DRAWS // 4**level, rng)["value"]
        drawn.append(values)
    return digest(np.vstack(drawn))


def digest(numbers: ArrayLike) -> str:
    fractions, exponents = np.frexp(numbers)
    rounded = np.ldexp(np.round(fractions * 2**HASHED_BITS), exponents - HASHED_BITS)
    return hashlib.sha256(rounded.tobytes()).hexdigest()
