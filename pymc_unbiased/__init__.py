"""Unbiased posterior means for PyMC models, from coupled Markov chains."""

from pymc_unbiased import markov, problems
from pymc_unbiased.core.errors import (
    CheckpointError,
    InvalidInputError,
    ModelError,
    UnbiasedError,
    UnreliableEstimateError,
)
from pymc_unbiased.debiasing import debias
from pymc_unbiased.estimation import estimate
from pymc_unbiased.report.levels import level_summary
from pymc_unbiased.report.summary import summary

__all__ = [
    "CheckpointError",
    "InvalidInputError",
    "ModelError",
    "UnbiasedError",
    "UnreliableEstimateError",
    "debias",
    "estimate",
    "level_summary",
    "markov",
    "problems",
    "summary",
]
