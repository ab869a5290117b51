"""Types, errors and argument checks that every other folder may import."""

from pymc_unbiased.core.jit import caching  # noqa: F401  (It must precede every cached function.)
