"""Misspecification bounds from stated constants, with no draws.

Each function returns ``(lower, upper)`` for every distribution Q with KL(Q ‖ P) ≤ `kl`, where the
constants describe the baseline P. All but `small_kl_approximation` are theorems, provided that
the constants are true. A `support` is ``(low, high)``, with None for no limit.
"""

from pymc_unbiased.api.explicit import (
    bennett,
    bernstein,
    event,
    from_cgf,
    hoeffding,
    small_kl_approximation,
    sub_gaussian,
)

__all__ = [
    "bennett",
    "bernstein",
    "event",
    "from_cgf",
    "hoeffding",
    "small_kl_approximation",
    "sub_gaussian",
]
