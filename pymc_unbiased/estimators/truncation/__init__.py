"""Random truncation of a telescoping sum, wherever its increments come from."""

from pymc_unbiased.estimators.truncation.draws import Increments
from pymc_unbiased.estimators.truncation.estimator import truncate
from pymc_unbiased.estimators.truncation.laws import SCHEMES, Law, tabulate_law
from pymc_unbiased.estimators.truncation.tactics import Tactics

__all__ = ["SCHEMES", "Increments", "Law", "Tactics", "tabulate_law", "truncate"]
