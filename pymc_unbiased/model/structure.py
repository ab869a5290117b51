"""What a model says of its variables before any draw: their supports and their parents."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pytensor.graph import Variable, ancestors
from pytensor.tensor.random.type import RandomType

from pymc_unbiased.model.bambi import always_drawn, as_reported, from_bambi
from pymc_unbiased.model.ranges import Interval, ranges
from pymc_unbiased.model.reading import find_model


class Structure(NamedTuple):
    """`parents` are the variables that fix each one's value. One with noise of its own, as a free
    variable has, is listed among its own parents. Bambi's prior is on an intercept plus some
    slopes times their predictors' means, which are in `centring`."""

    supports: dict[str, Interval]
    parents: dict[str, list[str]]
    priors: list[str]
    centring: dict[str, tuple[list[str], list[float]]]


def read_structure(model: Any, quantities: Mapping[str, Variable]) -> Structure:
    """Describe the model's variables, and `quantities`, under the names that a result uses."""
    model = find_model(from_bambi(model))
    named = {x.name: x for x in model.basic_RVs + model.deterministics}
    expressions = as_reported(model, named | dict(quantities), [*named, *quantities])
    # Bambi keeps an effect in place of its standardised offset.
    drawn, random = always_drawn(model), set(model.basic_RVs)
    free = {
        rv: rv.name if rv.name in drawn else rv.name.removesuffix("_offset")
        for rv in model.free_RVs
    }

    def parents(name: str, x: Variable) -> list[str]:
        found = list(ancestors([x, *x.owner.inputs] if x in random else [x], blockers=random))
        is_noisy = any(isinstance(y.type, RandomType) or y in model.observed_RVs for y in found)
        return sorted({free[y] for y in found if y in free} | ({name} if is_noisy else set()))

    return Structure(
        dict(zip(expressions, ranges(model, list(expressions.values())), strict=True)),
        {name: parents(name, x) for name, x in expressions.items()},
        list(free.values()),
        getattr(model, "centring", {}),
    )
