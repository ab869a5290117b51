"""Bambi models of every kind whose parameters differ from those of their backend."""

from unittest import mock

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm


def table(rows=120):
    """Predictors lie far from zero, so that a centred intercept is far from the true one."""
    rng = np.random.default_rng(0)
    x, z = rng.normal(3, 1, rows), rng.uniform(1, 4, rows)
    group, kind = np.arange(rows) % 8, rng.integers(3, size=rows)
    eta = 0.8 * (x - 3) + 0.3 * kind + rng.normal(0, 0.7, 8)[group]
    grade = np.digitize(eta + rng.logistic(size=rows), [-0.5, 1])
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": np.array(list("abcdefgh"))[group],
            "kind": np.array(list("uvw"))[kind],
            "y": eta + np.sin(2 * z) + rng.normal(0, 0.3 * z),
            "hit": (grade > 0).astype(int),
            "n": rng.poisson(z * np.exp(eta / 2)),
            "grade": pd.Categorical.from_codes(grade, ["low", "mid", "top"], ordered=True),
        }
    )


def aliased():
    model = bmb.Model(bmb.Formula("y ~ x + kind + (1|g)", "sigma ~ z"), table())
    model.set_alias(
        {
            "mu": {"Intercept": "a", "x": "b", "kind": "c", "1|g": "u", "sigma": "spread"},
            "sigma": {"sigma": "noise", "Intercept": "noise_a", "z": "noise_b"},
        }
    )
    return model


def hsgp(term="hsgp(z, m=6, c=1.5)"):
    priors = {"sigma": bmb.Prior("HalfNormal", sigma=1), "ell": bmb.Prior("Gamma", mu=1, sigma=0.2)}
    model = bmb.Model(f"y ~ x + {term}", table(), priors={term: priors})
    model.set_alias({term: "f"})
    # Bambi 0.21 passes `drop_first=False`, a keyword that PyMC 6.5 no longer has.
    plain = pm.gp.HSGP
    with mock.patch("pymc.gp.HSGP", lambda drop_first=False, **options: plain(**options)):
        model.build()
    return model


MODELS = {
    "gaussian": lambda: bmb.Model("y ~ x * kind + (x|g)", table()),
    "bernoulli": lambda: bmb.Model("hit ~ x + (1|g)", table(), family="bernoulli"),
    "poisson": lambda: bmb.Model("n ~ x + (kind|g) + offset(log(z))", table(), family="poisson"),
    "categorical": lambda: bmb.Model("grade ~ x + kind + (1|g)", table(), family="categorical"),
    "cumulative": lambda: bmb.Model("grade ~ x + (1|g)", table(), family="cumulative"),
    "stopping": lambda: bmb.Model("grade ~ x + kind", table(), family="sratio"),
    "distributional": lambda: bmb.Model(bmb.Formula("y ~ x", "sigma ~ z"), table()),
    "aliased": aliased,
    "hsgp": hsgp,
    "hsgp_by": lambda: hsgp("hsgp(z, by=kind, m=4, c=1.5)"),
    "centred_effects": lambda: bmb.Model("y ~ x + (1|g)", table(), noncentered=False),
    "raw_predictors": lambda: bmb.Model("y ~ x", table(), center_predictors=False),
    "no_intercept": lambda: bmb.Model("y ~ 0 + x + kind", table()),
}
