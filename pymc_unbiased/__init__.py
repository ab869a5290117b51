"""Unbiased posterior means for PyMC models, from coupled Markov chains."""

from pymc_unbiased import explicit, markov, problems
from pymc_unbiased.api.debias import debias
from pymc_unbiased.api.estimate import estimate
from pymc_unbiased.api.evidence import log_marginal_likelihood
from pymc_unbiased.api.kl import kl_between, kl_from_log_density_error, kl_to_reach
from pymc_unbiased.api.multilevel import estimate_multilevel
from pymc_unbiased.api.refinement import refinement_summary
from pymc_unbiased.core.errors import (
    CheckpointError,
    InvalidInputError,
    ModelError,
    UnbiasedError,
    UnreliableEstimateError,
)
from pymc_unbiased.model.predictive import predictive
from pymc_unbiased.model.terms.brackets import BracketedNormal, BracketedPotential
from pymc_unbiased.model.terms.solver import Solver
from pymc_unbiased.report.bounds import misspecification_bounds
from pymc_unbiased.report.levels import level_summary
from pymc_unbiased.report.plots.bounds import plot_bounds
from pymc_unbiased.report.plots.errors import plot_errors
from pymc_unbiased.report.plots.levels import plot_levels
from pymc_unbiased.report.plots.meetings import plot_meeting_times, plot_total_variation
from pymc_unbiased.report.plots.sensitivity import plot_prior_sensitivity
from pymc_unbiased.report.plots.worst_case import plot_worst_case
from pymc_unbiased.report.sensitivity import prior_sensitivity
from pymc_unbiased.report.summary import summary
from pymc_unbiased.report.worst_case import worst_case_weights
from pymc_unbiased.steps.exact import ExactMH
from pymc_unbiased.steps.hamiltonian import Langevin, RandomizedHMC
from pymc_unbiased.steps.independence import CoupledIndependence
from pymc_unbiased.steps.particles import BouncyParticle, ZigZag
from pymc_unbiased.steps.pcn import PCN

__all__ = [
    "PCN",
    "BouncyParticle",
    "BracketedNormal",
    "BracketedPotential",
    "CheckpointError",
    "CoupledIndependence",
    "ExactMH",
    "InvalidInputError",
    "Langevin",
    "ModelError",
    "RandomizedHMC",
    "Solver",
    "UnbiasedError",
    "UnreliableEstimateError",
    "ZigZag",
    "debias",
    "estimate",
    "estimate_multilevel",
    "explicit",
    "kl_between",
    "kl_from_log_density_error",
    "kl_to_reach",
    "level_summary",
    "log_marginal_likelihood",
    "markov",
    "misspecification_bounds",
    "plot_bounds",
    "plot_errors",
    "plot_levels",
    "plot_meeting_times",
    "plot_prior_sensitivity",
    "plot_total_variation",
    "plot_worst_case",
    "predictive",
    "prior_sensitivity",
    "problems",
    "refinement_summary",
    "summary",
    "worst_case_weights",
]
