"""Large hierarchies. Each takes a folder with `chem97.csv` (mlmRev) and `insteval.csv` (lme4)."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import stats


def nested(folder, copies=1):
    """Exam scores of 31,000 pupils, in 2,400 schools within 131 areas."""
    once = pd.read_csv(folder / "chem97.csv")
    data = pd.concat([once.assign(copy=copy) for copy in range(copies)])
    school, area = (data.groupby([key, "copy"], sort=False).ngroup() for key in ("school", "lea"))
    area = area.groupby(school.to_numpy()).first().to_numpy()
    with pm.Model() as model:
        areas = pm.HalfNormal("sd_area", 2) * pm.Normal("z_area", shape=len(set(area)))
        own = pm.HalfNormal("sd_school", 2) * pm.Normal("z_school", shape=area.size)
        mean = pm.Normal("a", 5, 5) + (areas[area] + own)[school.to_numpy()]
        mean += pm.Normal("b", 0, 5) * data["gcsecnt"].to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("sigma", 3), observed=data["score"].to_numpy(float))
    return model


def nested_tenfold(folder):
    return nested(folder, 10)


def crossed(folder):
    """73,000 ratings of 1,100 lecturers in 14 departments by 3,000 students."""
    data = pd.read_csv(folder / "insteval.csv")
    with pm.Model() as model:
        mean = pm.Normal("a", 3, 1) + pm.Normal("b") * data["service"].to_numpy()
        for name in ("s", "d", "dept"):
            index, levels = pd.factorize(data[name])
            mean += (pm.HalfNormal(f"sd_{name}") * pm.Normal(f"z_{name}", shape=len(levels)))[index]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=data["y"].to_numpy(float))
    return model


def spatial(_, side=30):
    """Simulated counts on a lattice, under BYM2 (Riebler, Sørbye, Simpson and Rue 2016)."""
    rng, size = np.random.default_rng(0), side**2
    path = np.eye(side, k=1) + np.eye(side, k=-1)
    adjacent = np.kron(path, np.eye(side)) + np.kron(np.eye(side), path)
    values, vectors = np.linalg.eigh(np.diag(adjacent.sum(axis=1)) - adjacent)
    root = vectors[:, 1:] / np.sqrt(values[1:])
    variance = stats.gmean((root**2).sum(axis=1))
    truth = 0.78 * (rng.normal(size=size) + root @ rng.normal(size=size - 1) / np.sqrt(variance))
    expected = rng.gamma(3, 1.8, size)
    with pm.Model() as model:
        rho, smooth = pm.Beta("rho", 0.5, 0.5), pm.ICAR("smooth", W=adjacent.astype(int))
        effect = (
            pt.sqrt(1 - rho) * pm.Normal("rough", shape=size) + pt.sqrt(rho / variance) * smooth
        )
        rate = expected * pt.exp(pm.Normal("a") + pm.HalfNormal("sigma") * effect)
        pm.Poisson("y", rate, observed=rng.poisson(expected * np.exp(truth)))
    return model


def latent_process(_):
    """A Gaussian process at 50 simulated points, seen through Student's t noise."""
    rng, x = np.random.default_rng(8998), np.linspace(0, 10, 50)[:, None]
    covariance = 16 * np.exp(-((x - x.T) ** 2) / 2) + 1e-8 * np.eye(50)
    y = rng.multivariate_normal(np.zeros(50), covariance) + rng.standard_t(5, size=50)
    with pm.Model() as model:
        kernel = pm.HalfNormal("amplitude", 5) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1))
        curve, nu = pm.gp.Latent(cov_func=kernel).prior("curve", X=x), 1 + pm.Gamma("nu", 2, 0.1)
        pm.StudentT("y", nu=nu, mu=curve, sigma=pm.HalfNormal("sigma", 2), observed=y)
    return model


LARGE = {x.__name__: x for x in (nested, nested_tenfold, crossed, spatial, latent_process)}
