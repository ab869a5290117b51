"""Non-Gaussian posteriors whose Hessians are bounded and whose moments are known."""

import numpy as np
import pymc as pm
from scipy import stats

from pymc_unbiased.bounds.mixing import standard_error
from tests.gallery.exact import average, quadrature

# Nearly separable data and correlated predictors make the posterior skewed and tilted.
DESIGN = np.array([[1, 0.5], [1, 1.5], [1, 2.0], [1, -0.5], [1, 3.0], [1, 1.0], [1, -1.0]])
OUTCOMES = np.array([1, 1, 1, 0, 1, 1, 0])
PRIOR_SD = np.array([1.0, 2.0])
LOWER = np.diag(PRIOR_SD**-2)
UPPER = LOWER + DESIGN.T @ DESIGN / 4
HESSIAN_BOUND = np.linalg.norm(UPPER, 2)  # Above the share's 7 / 4 and the Student's 13 / 12.


def regression():
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, PRIOR_SD)
        pm.Bernoulli("y", logit_p=DESIGN @ beta, observed=OUTCOMES)
    return model


def mixed():
    """The regression, beside a transformed variable and one that is not log-concave."""
    with regression() as model:
        pm.Beta("share", 2, 5)
        pm.StudentT("heavy", nu=12, mu=pm.Data("location", 3.0), sigma=1)
    return model


def regression_mean(function):
    *axes, log_weight = quadrature([-8, 0, 8], [-10, 0, 2, 16])
    beta = np.column_stack(axes)
    log_weight -= np.logaddexp(0, beta @ DESIGN.T * (1 - 2 * OUTCOMES)).sum(axis=1)
    return average(function(beta), log_weight - (beta**2 / PRIOR_SD**2).sum(axis=1) / 2)


def moment_errors(posterior, location=3.0):
    """Return the error of each of several moments of `mixed`, in its own standard errors."""

    def products(beta):
        first, second = beta[..., 0], beta[..., 1]
        return np.stack([first, second, first**2, first * second, second**2, second**3], axis=-1)

    share, heavy = posterior["share"].values, posterior["heavy"].values - location
    series = [*np.moveaxis(products(posterior["beta"].values), -1, 0)]
    series += [share, share**2, heavy, heavy**2, 1.0 * (heavy > 2)]
    exact = [*regression_mean(products), 2 / 7, 3 / 28, 0, 12 / 10, stats.t(12).sf(2)]
    return np.array(
        [(x.mean() - e) / standard_error(x) for x, e in zip(series, exact, strict=True)]
    )
