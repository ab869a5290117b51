"""Quantities that get no estimate: NaN if they were taken by default, and an error if named."""

from collections.abc import Collection

import numpy as np

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.layout import Layout

# An array of these codes, one for each estimated element, says why it is declined.
KEPT, NOT_FINITE, NO_MEAN, NO_VARIANCE, TOO_RARE, OUTLIER = range(6)
_INSTEAD = "Estimate a logarithm or a probability in its place."
REASONS = (
    "",
    "is not finite (NaN or infinite) at some points of the posterior, so it has no mean. Mend "
    "its formula.",
    f"has so heavy a tail that its mean is infinite or rests on very rare draws. {_INSTEAD}",
    f"has so heavy a tail that its variance is infinite or vast: no error bar holds. {_INSTEAD}",
    "never varied but may not be constant: an event that is too rare to be seen has an unknown "
    "size. Estimate the probability of that event in its place, or run until it is seen.",
    "has heavy-tailed replicates: one outweighs all the rest, so no error bar holds. "
    f"{_INSTEAD} If you set `burn_in`, `lag` or `length`, raise them.",
)


def explained(declined: np.ndarray) -> np.ndarray:
    """Return the reason for each element, which is empty for one that is kept."""
    return np.array([reason and f"It {reason}" for reason in REASONS], object)[declined]


def named_refusal(
    layout: Layout, declined: np.ndarray, named: Collection[str] | None
) -> str | None:
    """Object if the user named a declined quantity. None stands for all names."""
    listed = [name for name in layout.fields if named is None or name in named]
    if not (culprits := [name for name in listed if declined[layout.slices[name]].any()]):
        return None
    elements = layout.indices(culprits)
    first = int(elements[declined[elements] != KEPT][0])
    message = (
        f"{layout.label(first)} {REASONS[declined[first]]} Or leave "
        f"{', '.join(map(repr, culprits))} out of `var_names` and `quantities`."
    )
    if declined[first] == NOT_FINITE:
        raise ModelError(message)
    return message
