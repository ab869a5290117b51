"""Random truncation of a telescoping sum, wherever its increments come from."""

from pymc_unbiased.estimators.truncation.draws import Increments
from pymc_unbiased.estimators.truncation.estimator import truncate
from pymc_unbiased.estimators.truncation.laws import SCHEMES, Law, tabulate_law
from pymc_unbiased.estimators.truncation.settings import TruncationSettings

__all__ = ["SCHEMES", "Increments", "Law", "TruncationSettings", "tabulate_law", "truncate"]
