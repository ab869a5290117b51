"""Ready-made parts of inverse problems: a random field, and groundwater flow through it."""

from pymc_unbiased.problems.field import KarhunenLoeve
from pymc_unbiased.problems.groundwater import Groundwater

__all__ = ["Groundwater", "KarhunenLoeve"]
