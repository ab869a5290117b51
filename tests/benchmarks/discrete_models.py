"""Models with discrete variables at the sizes met in practice, on simulated data."""

import numpy as np
import pymc as pm


def change_point():
    years = np.arange(1900, 2011)
    counts = np.random.default_rng(1).poisson(np.where(years <= 1940, 3.0, 1.0))
    with pm.Model(coords={"year": years}) as model:
        switch = pm.DiscreteUniform("switch", years.min(), years.max())
        early = pm.Exponential("early", 1)
        late = pm.Exponential("late", 1)
        rate = pm.math.switch(years <= switch, early, late)
        pm.Poisson("counts", rate, observed=counts, dims="year")
    return model


def spike_and_slab():
    rng = np.random.default_rng(2)
    # A shared factor gives every pair of predictors a correlation of 0.2.
    x = np.sqrt(0.8) * rng.normal(size=(100, 20)) + np.sqrt(0.2) * rng.normal(size=(100, 1))
    y = 0.5 + x[:, :5] @ [1.5, -1.0, 0.5, -0.3, 0.2] + rng.normal(size=100)
    with pm.Model(coords={"predictor": range(20)}) as model:
        included = pm.Bernoulli("included", 0.25, dims="predictor")
        slab = pm.Normal("slab", 0, 1, dims="predictor")
        effect = pm.Deterministic("effect", included * slab, dims="predictor")
        intercept = pm.Normal("intercept", 0, 2)
        sigma = pm.HalfNormal("sigma", 2)
        pm.Normal("y", intercept + x @ effect, sigma, observed=y)
    return model


def labelled_mixture():
    rng = np.random.default_rng(3)
    y = rng.normal(rng.choice([-4.0, 0.0, 4.0], p=[0.3, 0.45, 0.25], size=150))
    with pm.Model(coords={"component": range(3), "point": range(150)}) as model:
        weights = pm.Dirichlet("weights", np.full(3, 2.0), dims="component")
        centres = pm.Normal(
            "centres",
            0,
            5,
            transform=pm.distributions.transforms.ordered,
            initval=[-3, 0, 3],
            dims="component",
        )
        sigma = pm.HalfNormal("sigma", 2)
        labels = pm.Categorical("labels", weights, dims="point")
        pm.Normal("y", centres[labels], sigma, observed=y, dims="point")
    return model


MODELS = [change_point, spike_and_slab, labelled_mixture]
