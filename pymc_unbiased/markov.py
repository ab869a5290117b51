"""Guarantees for Markov processes: entropy rates, steady-state bounds and finite-time intervals.

A finite chain is a square matrix, dense or SciPy sparse, whose rows are the states that are left:
a transition matrix, or with ``continuous_time=True`` a generator. `f` holds one value for each
state. `kl_rate` is a budget of relative entropy, in nats per step or per unit of time. Arguments
from pandas or xarray are matched by their labels.
"""

from pymc_unbiased.api.certify import Certificate, certify
from pymc_unbiased.api.markov import (
    asymptotic_variance,
    chain_guarantee,
    diffusion_entropy_rate,
    entropy_rate,
    linearized_bounds,
    log_sobolev_bounds,
    poincare_bounds,
    poincare_constant,
    poincare_guarantee,
    stationary_distribution,
    steady_state_bounds,
    worst_case_chain,
)
from pymc_unbiased.bounds.markov.finite_time import Guarantee, gaussian_log_start_norm
from pymc_unbiased.bounds.markov.hypocoercive import Hypocoercive

__all__ = [
    "Certificate",
    "Guarantee",
    "Hypocoercive",
    "asymptotic_variance",
    "certify",
    "chain_guarantee",
    "diffusion_entropy_rate",
    "entropy_rate",
    "gaussian_log_start_norm",
    "linearized_bounds",
    "log_sobolev_bounds",
    "poincare_bounds",
    "poincare_constant",
    "poincare_guarantee",
    "stationary_distribution",
    "steady_state_bounds",
    "worst_case_chain",
]
