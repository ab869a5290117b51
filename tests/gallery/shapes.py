"""Awkward densities with one mode, none of which may be refused."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from tests.gallery.case import Case
from tests.gallery.exact import Gaussian, average, quadrature


def _wall(allowed):
    pm.Potential("wall", pt.switch(allowed, 0.0, -np.inf))


def hard_wall():
    """An oblique wall that cuts off the mode."""
    sd = np.array([1.0, 2.0, 0.5])
    with pm.Model() as model:
        x = pm.Normal("x", 0, sd, initval=np.ones(3))
        _wall(x.sum() > 1)
    return Case(model, {"x": Gaussian.independent(0, sd).beyond(np.ones(3), 1)[0]})


def soft_wall():
    """A penalty whose curvature is 10,000 times that of the bulk."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1)
        pm.Potential("wall", -5000 * pt.maximum(x - 0.5, 0) ** 2)

    x, log_p = quadrature([-9, 0.5, 0.6])
    return Case(model, {"x": average(x, log_p - x**2 / 2 - 5000 * np.maximum(x - 0.5, 0) ** 2)})


def distant_wall():
    """Exactly Gaussian but for one draw in 2,000, so a short run never learns of the wall."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1)
        _wall(x < 3.3)

    law = stats.truncnorm(-np.inf, 3.3)
    return Case(model, {"x": law.mean(), "square": law.moment(2)}, {"square": x**2})


def far_tail():
    """Only the tail beyond 3.3 standard deviations is left."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1, initval=4)
        _wall(x > 3.3)
    return Case(model, {"x": stats.truncnorm(3.3, np.inf).mean()})


def jumps():
    """Steps in the density, of which the gradient shows nothing."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1)
        pm.Potential("steps", 2.0 * (x > 0.5) - 1.5 * (x < -0.3))
    quantities = {"high": x > 0.5, "floor": pt.floor(x).astype("int64")}

    x, log_p = quadrature(np.union1d(np.arange(-9, 10), [-0.3, 0.5]), order=12)
    log_p += 2.0 * (x > 0.5) - 1.5 * (x < -0.3) - x**2 / 2
    values = {"x": x, "high": x > 0.5, "floor": np.floor(x)}
    return Case(model, {name: average(value, log_p) for name, value in values.items()}, quantities)


def kinks():
    """A lasso prior, with the mode on the kink in two coordinates of three."""
    y = np.array([0.2, -1.0, 3.5])
    with pm.Model() as model:
        x = pm.Laplace("x", 0, 0.5, shape=3)
        pm.Normal("y", x, 1, observed=y)

    x, log_weight = quadrature([-12, 0, 12])
    means = [average(x, log_weight - 2 * abs(x) - (x - seen) ** 2 / 2) for seen in y]
    return Case(model, {"x": np.array(means)})


def nan_region():
    """Below zero the log density is NaN, and at zero its gradient is infinite."""
    with pm.Model() as model:
        x = pm.Normal("x", 0.5, 1)
        pm.Normal("y", pt.sqrt(x), 0.5, observed=0.6)

    root, log_p = quadrature([0, 3.5])
    log_p += np.log(root) + stats.norm.logpdf(root**2, 0.5) + stats.norm.logpdf(0.6, root, 0.5)
    return Case(model, {"x": average(root**2, log_p)})


def _student_case(model):
    x, law = model["x"], stats.t(4)
    means = {"x": 1.0, "distance": 2 * law.expect(abs), "in_tail": law.sf(2)}
    return Case(
        model,
        {name: np.full(x.type.shape, mean) for name, mean in means.items()},
        {"distance": abs(x - 1), "in_tail": x > 5},
    )


def student():
    with pm.Model() as model:
        pm.StudentT("x", nu=4, mu=1, sigma=2)
    return _student_case(model)


def student_independent():
    """Ten coordinates that go far out one at a time."""
    with pm.Model() as model:
        pm.StudentT("x", nu=4, mu=1, sigma=2, shape=10)
    return _student_case(model)


def student_multivariate():
    """Ten coordinates that go far out together."""
    with pm.Model() as model:
        pm.MvStudentT("x", nu=4, mu=np.ones(10), scale=2**2 * (np.eye(10) + 1) / 2, shape=10)
    return _student_case(model)


def extreme_scales():
    """Skewed coordinates on scales from 1e-6 to 1e6, with no transform to even them out."""
    scales = np.logspace(-6, 6, 7)
    with pm.Model() as model:
        pm.SkewNormal("x", mu=3 * scales, sigma=scales, alpha=2)
    return Case(model, {"x": (3 + stats.skewnorm(2).mean()) * scales})


def strong_correlation():
    """A regression on uncentred years and two nearly equal predictors."""
    rng = np.random.default_rng(4)
    year, dose = np.arange(2000.0, 2020.0), rng.normal(size=20)
    design = np.column_stack([np.ones(20), year, dose, dose + 0.01 * rng.normal(size=20)])
    y = design @ [-400, 0.2, 1, 1] + rng.normal(size=20)
    sd = np.array([1000.0, 1.0, 100.0, 100.0])
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, sd)
        pm.Normal("y", design @ beta, 1, observed=y)

    # Least squares on the stacked system avoids squaring the condition number.
    mean = np.linalg.lstsq(np.vstack([design, np.diag(1 / sd)]), np.pad(y, (0, 4)))[0]
    return Case(model, {"beta": mean, "fitted": design[0] @ mean}, {"fitted": design[0] @ beta})


def banana():
    with pm.Model() as model:
        x = pm.Normal("x", 0.5, 1)
        pm.Normal("y", x**2, 0.5)
    return Case(model, {"x": 0.5, "y": 0.5**2 + 1})


def three_thousand_dimensions():
    """Log-gamma coordinates, so that no Gaussian fits exactly."""
    rng = np.random.default_rng(5)
    exposure = rng.uniform(0.5, 5, size=3000)
    y = rng.poisson(exposure * rng.gamma(5, size=3000))
    with pm.Model() as model:
        rates = pm.Gamma("rates", 5, 1, shape=3000)
        pm.Poisson("y", exposure * rates, observed=y)

    mean = (5 + y) / (1 + exposure)
    return Case(model, {"rates": mean, "total": mean.sum()}, {"total": rates.sum()})


def many_walls():
    """An orthant, from which nearly every move of all the coordinates leads out."""
    with pm.Model() as model:
        x = pm.Normal("x", shape=15, initval=np.ones(15))
        _wall((x > 0).all())
    return Case(model, {"x": np.full(15, np.sqrt(2 / np.pi))})
