"""From the `step` of an estimator to the kernel that it stands for."""

import functools
from typing import Any

import numpy as np

from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.core.target import LOG_PRIOR, LOWER, Problem, points
from pymc_unbiased.model.prior_structure import needed_structure
from pymc_unbiased.model.reading import PreparedModel
from pymc_unbiased.steps.metropolis import MetropolisStep
from pymc_unbiased.tuning.kernel import Kernel


def read_step(step: Any, model: Any, *, instances: bool = True) -> Choice | None:
    """Return what `step` asks for, given an instance, a class or a `functools.partial` of one."""
    if step is None:
        return None
    kind, options = (
        (step.func, step.keywords) if isinstance(step, functools.partial) else (step, {})
    )
    if isinstance(kind, type) and issubclass(kind, MetropolisStep):
        kind.check_call((), options)
        given = (*getattr(step, "args", ()), options.get("vars"))[0]
        choice, moved = kind.choose(**options), kind.own_values(model, given)
    elif not isinstance(step, MetropolisStep):
        raise InvalidInputError(
            "`step` accepts pmu.PCN, pmu.CoupledIndependence or pmu.ExactMH, as an instance, a "
            f"class or a `functools.partial`, not {step!r:.60}."
        )
    elif not instances:
        raise InvalidInputError(
            "A step instance belongs to one model. Give its class, or a `functools.partial` of it."
        )
    else:
        choice, moved = step.choice, step.vars
    if any(value not in model.value_vars for value in moved):
        raise InvalidInputError("`step` was made for another model. Make it inside this one.")
    for value in model.continuous_value_vars:
        if value not in moved:
            raise InvalidInputError(
                f"An estimator moves every variable, but `step` leaves out {value.name!r}. Make "
                "it without `vars`."
            )
    return choice


def first_kernel(model: Any, reading: PreparedModel) -> Kernel:
    """Return the kernel that tuning starts from, having compiled what it needs."""
    problem, choice = reading.problem, reading.choice or Choice()
    return Kernel.first(problem, choice, needed_structure(model, problem, choice), problem.start)


def check_bound(problem: Problem, choice: Choice | None, states: np.ndarray) -> None:
    """Refuse a `log_likelihood_bound` that evaluated states exceed by more than rounding."""
    if choice is None or (bound := choice.log_likelihood_bound) is None:
        return
    if problem.bracketed:
        raise ModelError("`log_likelihood_bound` cannot be checked against a bracketed term.")
    rows = states.reshape(-1, states.shape[-1])
    logps = np.where(rows[:, LOG_PRIOR] > -np.inf, rows[:, LOWER], -np.inf)
    if logps.max() > bound + 1e-10 * (1 + abs(bound)):
        point = problem.layout.split(points(rows[logps.argmax()], problem.layout.size))
        shown = ", ".join(f"{name}={np.array2string(x, threshold=40)}" for name, x in point.items())
        raise ModelError(
            f"The log-likelihood is {logps.max():.10g} at {shown}, above `log_likelihood_bound`="
            f"{bound:.10g}, so no draw is known to be exact. Raise the bound: it must cover the "
            "normalising constants and any Potentials."
        )
