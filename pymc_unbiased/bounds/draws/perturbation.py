"""Doubt about some variables' priors, as a narrowing of the bound on everything at once."""

from collections.abc import Callable
from typing import Any

from pymc_unbiased.bounds.draws.quantity import Bounds, Quantity, Side
from pymc_unbiased.bounds.draws.reliability import NO_MEAN
from pymc_unbiased.bounds.events import ROUGH

WHOLE = "this is the bound on everything at once"


def narrowed(
    whole: Bounds, compute: Callable[..., Bounds], quantity: Quantity, *args: Any
) -> Bounds:
    """Compute the bounds of a perturbed `quantity`, within `whole`, which holds for any change.

    A side that the draws cannot support for the whole is no better known for a part. Nor is either
    side if a mean is missing, since weights that see only a part cannot remove that tail.
    """
    estimate, lower, upper = whole
    if not quantity.given or not lower.value < upper.value:
        return whole
    lacks_mean = NO_MEAN in (lower.reason, upper.reason)
    part = whole if lacks_mean else compute(quantity, *args)

    def choose(wide: Side, narrow: Side, sign: int) -> Side:
        if not wide.reliable:
            return wide
        is_wider = sign * narrow.value >= sign * wide.value
        if lacks_mean or wide.reason == ROUGH or (is_wider and not narrow.reliable):
            why = NO_MEAN if lacks_mean else narrow.reason or wide.reason
            return wide._replace(reason=f"{WHOLE}, because {why}")
        if is_wider:
            return wide
        return narrow if sign * narrow.value >= sign * estimate else narrow._replace(value=estimate)

    return Bounds(estimate, choose(lower, part.lower, -1), choose(upper, part.upper, 1))
