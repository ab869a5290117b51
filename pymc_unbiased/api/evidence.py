"""`log_marginal_likelihood`: the evidence for a PyMC model, with an error bar."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from pymc_unbiased.api.call import Call, read_one_level
from pymc_unbiased.core.checks import positive_number
from pymc_unbiased.core.errors import ModelError, UnreliableChainsError, UnreliableEstimateError
from pymc_unbiased.core.request import Request
from pymc_unbiased.estimators.evidence import Evidence, estimate_evidence
from pymc_unbiased.execution.progress import compiling
from pymc_unbiased.execution.run import Run
from pymc_unbiased.execution.seeds import RandomSeed, resolve_seed, stream
from pymc_unbiased.model.bambi import from_bambi
from pymc_unbiased.model.normalisation import unnormalised_prior
from pymc_unbiased.model.reading import find_model
from pymc_unbiased.tuning.pilots import Pilots

# The pilots need only agree: no pair has to meet, and no draw is kept.
TUNING = Request(1, None, math.inf, 0, None, None, None, 10_000, (), "truncation")
# Tuning wants a quantity, and this one has no say in it.
CONSTANT = {"__evidence__": pt.zeros(())}


def log_marginal_likelihood(
    model: Any = None,
    *,
    target_mcse: float = 0.03,
    cores: int | None = None,
    executor: Any = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Estimate the probability of the data under a model, and return its logarithm.

    The estimate is the mean weight of annealed paths, from a mixture fitted to the modes that
    tuning finds. It is unbiased, so its logarithm is low by about half of ``mcse`` squared.

    Potentials count as part of the likelihood, just as they are written. A prior that may not
    integrate to one, as under an `ordered` transform, is normalised by a second such estimate.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model on the context stack. Its priors must be proper.
    target_mcse : float, default 0.03
        The standard error to aim for, in nats. Easy models get a smaller one.
    cores, executor, random_seed, progressbar
        As in `estimate`.

    Returns
    -------
    xarray.DataArray
        One number. Its coordinates hold ``mcse``, and the weights' ``ess`` and ``tail_shape``.

    Raises
    ------
    ModelError
        If a prior is improper, or the likelihood is bracketed.
    UnreliableEstimateError
        If pilots disagree, or the weights are too heavy-tailed for an error bar.

    References
    ----------
    Neal (2001), Annealed importance sampling.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> with pm.Model():
    ...     _ = pm.Binomial("heads", 9, pm.Uniform("share"), observed=7)
    ...     evidence = pmu.log_marginal_likelihood(random_seed=1, progressbar=False)
    >>> round(math.exp(evidence), 2)
    0.1
    """
    target_mcse, seed = positive_number("target_mcse", target_mcse), resolve_seed(random_seed)
    model = find_model(from_bambi(model))
    execution = {"cores": cores, "executor": executor, "progressbar": progressbar}
    mass = Evidence(0.0, 0.0, 0.0, 0.0, 0, 0, 0)
    if (prior := unnormalised_prior(model)) is not None:
        target_mcse /= math.sqrt(2)
        try:
            mass = _integrate(prior, target_mcse, random_seed=stream(seed, "prior"), **execution)
        except UnreliableEstimateError:
            names = ", ".join(repr(rv.name) for rv in prior.free_RVs)
            raise UnreliableEstimateError(
                f"The prior of {names} has to be normalised, and its mass could not be found. It "
                "may be improper, and then there is no marginal likelihood. Use a firmer one."
            ) from None
    found = _integrate(model, target_mcse, random_seed=seed, **execution)
    return xr.DataArray(
        found.log_value - mass.log_value,
        {
            "mcse": math.hypot(found.mcse, mass.mcse),
            "ess": found.ess,
            "tail_shape": found.tail_shape,
        },
        name="log_marginal_likelihood",
        attrs={
            "log_prior_mass": float(mass.log_value),
            "paths": found.paths,
            "temperatures": found.temperatures,
            "evaluations": found.evaluations + mass.evaluations,
        },
    )


def _integrate(model: Any, target_mcse: float, **execution: Any) -> Evidence:
    levels = read_one_level(model, [], CONSTANT, None, "lagged")
    call, problem = Call(levels, TUNING, None), levels.problem(0)
    if problem.bracketed:
        raise ModelError(
            "A bracketed likelihood is known only between bounds, so it gives a path no weight. "
            "Fix its mesh, and use pmu.Solver."
        )
    with compiling(execution["progressbar"]):
        call.compile()
    with Run(problem, **execution) as run, np.errstate(all="ignore"):
        pilots = Pilots(run)
        try:
            return estimate_evidence(pilots, call.survey(pilots, 0, TUNING)[0], target_mcse)
        except UnreliableChainsError as error:
            raise UnreliableEstimateError(str(error)) from None
