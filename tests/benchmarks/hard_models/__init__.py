"""Thirty hard models, after published analyses. Data are simulated unless a docstring credits them.

`MODELS` maps a name to a function that takes no arguments and returns a PyMC or Bambi model.
"""

from tests.benchmarks.hard_models import latent, multilevel, regression, series

MODELS = {
    build.__name__: build
    for theme in (multilevel, regression, series, latent)
    for build in theme.MODELS
}
