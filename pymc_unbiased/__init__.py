"""Unbiased posterior means for PyMC models, from coupled Markov chains."""

from pymc_unbiased.core.errors import (
    InvalidInputError,
    ModelError,
    UnbiasedError,
    UnreliableEstimateError,
)

__all__ = [
    "InvalidInputError",
    "ModelError",
    "UnbiasedError",
    "UnreliableEstimateError",
]
