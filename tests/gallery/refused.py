"""Posteriors and means that do not exist, for which any number is wrong."""

import numpy as np
import pymc as pm

from tests.gallery.case import Case


def flat_direction():
    """The data fix only the sum of two variables with flat priors."""
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("first") + pm.Flat("second"), 1, observed=[0.3, 1.2, 0.8])
    return Case(model, {})


def separable_logistic():
    """The likelihood rises towards 1 as the slope grows, and the prior is flat."""
    x = np.array([-2.0, -1.1, -0.4, 0.5, 0.9, 1.8])
    with pm.Model() as model:
        logit = pm.Normal("intercept", 0, 1) + pm.Flat("slope") * x
        pm.Bernoulli("y", logit_p=logit, observed=(x > 0).astype(int))
    return Case(model, {})


def cauchy_mean():
    with pm.Model() as model:
        pm.Cauchy("location", 0, 1)
    return Case(model, {}, var_names=["location"], culprit="location")


def infinite_quantity():
    """The posterior is benign, but its density is positive at a rate of zero."""
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1)
        pm.Poisson("events", 2 * rate, observed=0)
    return Case(
        model, {}, {"lifetime": 1 / rate, "survival": pm.math.exp(-rate)}, culprit="lifetime"
    )
