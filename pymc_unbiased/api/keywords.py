"""Answer the keywords of `pm.sample` that our estimators lack with what to write in their place."""

import functools
from collections.abc import Callable

from pymc_unbiased.core.errors import InvalidInputError

_TUNED = "Leave it out: tuning chooses for itself."
INSTEAD = {
    **dict.fromkeys(["tune", "target_accept", "init", "nuts", "nuts_sampler"], _TUNED),
    "chains": "Size the run by `target_ess`, and choose the processes by `cores`.",
    "quiet": "Pass `progressbar=False`.",
    "target_mcse": "Pass `target_ess`: the posterior variance over the square of the error wanted.",
    "idata_kwargs": "For `log_likelihood`, call `pm.compute_log_likelihood` on the result.",
}


def explaining_keywords[**P, T](estimator: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(estimator)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        for name in keywords:
            if name in INSTEAD:
                raise InvalidInputError(f"`{estimator.__name__}` has no `{name}`. {INSTEAD[name]}")
        return estimator(*arguments, **keywords)

    return checked
