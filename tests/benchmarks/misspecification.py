"""Coverage, stability and speed of the misspecification bounds.

Run with ``python -m tests.benchmarks.misspecification STUDY``. `schools` and `refits` take
``--posteriordb PATH``.
"""

import argparse
import functools
import time
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from scipy import optimize, stats
from scipy.signal import lfilter

import pymc_unbiased as pmu
from tests.benchmarks.models import eight_schools, load

SCORES = np.linspace(-8, 8, 16_001)
MASSES = stats.norm.pdf(SCORES) / stats.norm.pdf(SCORES).sum()
fit = functools.partial(pmu.estimate, cores=1, progressbar=False)


def normal_chains(rng, runs, correlation=0.0):
    """Stationary AR(1) chains with standard normal margins, shaped (4, 1000, runs)."""
    noise = rng.normal(size=(4, 1000, runs))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


def student_chains(rng, runs, freedom, correlation=0.0):
    squares = sum(normal_chains(rng, runs, correlation) ** 2 for _ in range(freedom))
    return normal_chains(rng, runs, correlation) / np.sqrt(squares / freedom)


def upper_bounds(draws, kl, **options):
    """The upper bound on each run's mean, and its error."""
    result = pmu.misspecification_bounds(draws, kl, **options)
    return [result[node]["x"].sel(bound="upper").to_numpy() for node in ("bounds", "mcse")]


def exact_bound(values, kl, max_ratio=None, masses=MASSES):
    """The upper bound for a discretised law, from the primal problem by bisection."""
    log_cap = np.log(max_ratio or 20 * np.exp(2 * kl))
    scaled = (values - masses @ values) / (masses @ abs(values - masses @ values))

    def logs(slope):
        def capped(offset):
            return np.minimum(slope * scaled - offset, log_cap)

        return capped(optimize.brentq(lambda b: masses @ np.exp(capped(b)) - 1, -1e4, 1e9))

    slope = optimize.brentq(lambda c: masses @ (np.exp(logs(c)) * logs(c)) - kl, 1e-9, 30)
    return masses @ (np.exp(logs(slope)) * values)


def quantiles(law):
    return np.where(SCORES > 0, law.isf(stats.norm.sf(SCORES)), law.ppf(stats.norm.cdf(SCORES)))


def tails(rng, runs, _):
    def law(frozen, correlation=0.0):
        def sample():
            return np.interp(normal_chains(rng, runs, correlation), SCORES, quantiles(frozen))

        return sample, functools.partial(exact_bound, quantiles(frozen))

    def student(freedom, correlation):
        return lambda: student_chains(rng, runs, freedom, correlation), law(stats.t(freedom))[1]

    grid = SCORES[::40], MASSES[::40] / MASSES[::40].sum()
    products, masses = (np.outer(each, each).ravel() for each in grid)
    cases = {
        "normal": (*law(stats.norm()), [0.1, 1, 2]),
        "normal, AR(0.9)": (*law(stats.norm(), 0.9), [0.1, 1]),
        "normal, AR(0.95)": (*law(stats.norm(), 0.95), [0.1]),
        "gamma, shape 3": (*law(stats.gamma(3)), [0.1]),
        "exponential": (*law(stats.expon()), [0.1, 0.5]),
        "Laplace": (*law(stats.laplace()), [0.1]),
        "product of two normals": (
            lambda: normal_chains(rng, runs) * normal_chains(rng, runs),
            functools.partial(exact_bound, products, masses=masses), [0.1],
        ),
        "log-normal": (*law(stats.lognorm(1)), [0.001, 0.1, 0.5]),
        "log-normal, AR(0.9)": (*law(stats.lognorm(1), 0.9), [0.1]),
        "log-normal, σ = 0.5": (*law(stats.lognorm(0.5)), [0.1]),
        "Student t₃": (*law(stats.t(3)), [0.1]),
        "Student t₃, AR(0.9)": (*student(3, 0.9), [0.1]),
        "Student t₅": (*law(stats.t(5)), [0.1]),
        "Student t₅, AR(0.9)": (*student(5, 0.9), [0.1]),
        "Student t₁₀": (*law(stats.t(10)), [0.1]),
        "Student t₂": (*law(stats.t(2)), [0.1]),
        "log-normal, σ = 2": (*law(stats.lognorm(2)), [0.1]),
        "Cauchy": (law(stats.cauchy())[0], lambda kl: np.inf, [0.1]),
        "Cauchy, AR(0.9)": (law(stats.cauchy(), 0.9)[0], lambda kl: np.inf, [0.1]),
    }  # fmt: skip
    print("| Draws | `kl` | True | Median | Infinite | Covers | Median error over spread |")
    for name, (sample, exact, budgets) in cases.items():
        draws = sample()
        for kl in budgets:
            (bound, error), truth = upper_bounds(draws, kl), exact(kl)
            finite = np.isfinite(bound)
            ratio = np.median(error[finite]) / bound[finite].std() if finite.sum() > 9 else np.nan
            print(
                f"| {name} | {kl:g} | {truth:.3f} | {np.median(bound):.3f} "
                f"| {1 - finite.mean():.1%} "
                f"| {np.mean(bound + 2 * np.nan_to_num(error) >= truth):.1%} "
                f"| {ratio:.2f} |"
            )


def schools(_, runs, root):
    model, found = eight_schools(root), []
    for seed in range(runs):
        result = pmu.misspecification_bounds(fit(model, random_seed=seed), 0.05)
        nodes = (result[node].dataset for node in ("bounds", "mcse"))
        found.append([np.vstack([node[x] for x in ("mu", "tau", "theta")]) for node in nodes])
    bounds, errors = np.swapaxes(found, 0, 1)
    print("finite:", np.isfinite(bounds).mean(), " tau:", bounds[:, 1].mean(axis=0))
    ratios = bounds.std(axis=0, ddof=1) / errors.mean(axis=0)
    print("spread over error, for mu, tau and each theta:", ratios.T.round(2), sep="\n")


def dependence(rng, runs, _):
    """Each quantity is a function of the perturbed variables, plus noise."""
    shift, root = np.sqrt(0.2), np.sqrt(2)
    step = pmu.explicit.event(0.1, probability=0.5).upper
    products, masses = (np.outer(x, x).ravel() for x in (SCORES[::40], MASSES[::40] * 40))
    cases = {
        "none": (1, lambda x: 0 * x[0], 0),
        "none, 20 variables": (20, lambda x: 0 * x[0], 0),
        "weak and linear": (1, lambda x: 0.05 * x[0], 0.05 * shift),
        "linear": (1, lambda x: x[0], shift),
        "square": (1, lambda x: x[0] ** 2, exact_bound(SCORES**2, 0.1)),
        "sine": (1, lambda x: np.sin(4 * x[0]), exact_bound(np.sin(4 * SCORES), 0.1)),
        "step": (1, lambda x: 3.0 * (x[0] > 0), 3 * step),
        "product": (2, lambda x: x[0] * x[1], exact_bound(products, 0.1, masses=masses)),
        "step in a sum of 5": (5, lambda x: 3.0 * (x.sum(axis=0) > 0), 3 * step),
        "two of 80": (80, lambda x: x[0] + x[50], root * shift),
        "all of 80": (80, lambda x: x.sum(axis=0) / np.sqrt(320), shift / 2),
    }
    print("| Dependence | AR | True | Mean | Within 2 errors | Reaches | Error over spread |")
    for name, (size, function, truth) in cases.items():
        for correlation in (0, 0.8):
            found = []
            for _ in range(runs):
                draws = normal_chains(rng, size + 1, correlation)
                x = function(np.moveaxis(draws[..., 1:], -1, 0)) + draws[..., 0]
                data = {"x": x, "theta": draws[..., 1:]}
                found.append(upper_bounds(data, 0.1, var_names="x", perturb="theta"))
            bound, error = np.transpose(found)
            print(
                f"| {name} | {correlation} | {truth:.3f} | {bound.mean():.3f} "
                f"| {np.mean(abs(bound - truth) < 2 * error):.0%} "
                f"| {np.mean(bound + 2 * error > truth):.0%} | {error.mean() / bound.std():.2f} |"
            )


def real_models(root):
    """Builders that take other priors by name, and the rivals to try for each name."""
    schools, kids, radon = (load(root, name) for name in ("eight_schools", "kidiq", "radon_mn"))
    normal, half, student = pm.Normal, pm.HalfNormal, pm.StudentT

    def builder(priors, likelihood):
        def build(**changes):
            with pm.Model() as model:
                likelihood(**{k: law(k, *rest) for k, (law, *rest) in (priors | changes).items()})
            return model

        return build

    def schools_likelihood(mu, tau):
        theta = pm.Deterministic("theta", mu + tau * normal("z", shape=8))
        normal("y", theta, schools["sigma"], observed=schools["y"])

    def kids_likelihood(base, school, iq, sigma):
        mean = base + school * kids["mom_hs"] + iq * (kids["mom_iq"] - 100)
        normal("y", mean, sigma, observed=kids["kid_score"])

    def radon_likelihood(mu, spread, floor, sigma, county):
        means = county[0]("county", *county[1:], mu=mu, sigma=spread, shape=int(radon["J"]))
        mean = means[radon["county_idx"] - 1] + floor * radon["floor_measure"]
        normal("y", mean, sigma, observed=radon["log_radon"])

    def as_given(_, *law):
        return law

    return {
        "eight schools": (
            builder({"mu": (normal, 0, 5), "tau": (pm.HalfCauchy, 5)}, schools_likelihood),
            [("mu", (normal, 3, 4)), ("mu", (normal, 0, 2.5)), ("mu", (normal, 0, 7)),
             ("tau", (half, 2)), ("tau", (pm.HalfCauchy, 10)), ("tau", (pm.Gamma, 2, 0.4))],
        ),
        "kidiq": (
            builder(
                {"base": (normal, 80, 20), "school": (normal, 0, 10), "iq": (normal, 0, 1),
                 "sigma": (half, 20)},
                kids_likelihood,
            ),
            [("school", (normal, 0, 4)), ("school", (pm.Laplace, 0, 3)), ("iq", (normal, 0.5, 0.1)),
             ("base", (normal, 85, 3)), ("sigma", (pm.Gamma, 100, 6))],
        ),
        "radon": (
            builder(
                {"mu": (normal, 0, 10), "spread": (half, 1), "floor": (normal, 0, 10),
                 "sigma": (half, 1), "county": (as_given, normal)},
                radon_likelihood,
            ),
            [("spread", (half, 0.15)), ("mu", (normal, 1.3, 0.15)), ("floor", (normal, 0, 0.3)),
             ("county", (as_given, student, 30))],
        ),
    }  # fmt: skip


def refits(rng, _, root):
    """How many standard errors the furthest refitted, or power-scaled, mean lies outside."""

    def report(label, baseline, name, kl, ratio, means, errors):
        result = pmu.misspecification_bounds(baseline, float(kl), perturb=name)
        scores, used = [], 0
        for x, bounds in result["bounds"].dataset.items():
            centre, side = (
                baseline["estimate"][x],
                xr.where(means[x] > baseline["estimate"][x], 1, 0),
            )
            edge, error = bounds.isel(bound=side), result["mcse"][x].isel(bound=side)
            # The budget is an estimate too, and the shift grows as its root.
            error = np.hypot(error, (edge - centre) * getattr(kl, "mcse", 0) / (2 * kl))
            beyond = (2 * side - 1) * (means[x] - edge) / np.hypot(error, errors[x])
            scores += list(np.ravel(beyond))
            used = max(used, float(((means[x] - centre) / (edge - centre)).max()) * (x == name))
        print(
            f"| {label} | {name} | {float(kl):.3f} | {float(ratio):.1f} of "
            f"{result.attrs['max_ratio']:.0f} | {np.sum(np.array(scores) > 2)} of {len(scores)} "
            f"| {np.nanmax([-np.inf, *scores]):.1f} | {used:.0%} |"
        )

    print("| Model | Prior | `kl` | Ratio | Outside | Worst score | Own shift over its bound |")
    for label, (build, rivals) in real_models(root).items():
        model = build()
        baseline = fit(model, random_seed=rng)
        for name, prior in rivals:
            other = build(**{name: prior})
            kl, refit = pmu.kl_between(baseline, model, other), fit(other, random_seed=rng)
            report(label, baseline, name, kl, kl.max_ratio, refit["estimate"], refit["mcse"])
        draws = baseline["posterior"].to_dataset()
        logs = pm.stats.compute_log_prior(
            baseline, model=model, extend_inferencedata=False, progressbar=False
        )
        for name, log in logs.items():
            for power in (0.8, 1.25):
                total = log.sum(set(log.dims) - {"chain", "draw"})
                weights = np.exp(total.azstats.power_scale_lw(alpha=power, dim=["chain", "draw"]))
                weights /= weights.mean()
                moves = (weights - 1) * (draws - draws.mean(["chain", "draw"]))
                means = baseline["estimate"].dataset + moves.mean(["chain", "draw"])
                kl = (weights * np.log(weights)).mean()
                errors = az.mcse(moves)
                report(f"{label}, power {power}", baseline, name, kl, weights.max(), means, errors)


def speed(rng, *_):
    def seconds(call, *arguments, **options):
        started = time.process_time()
        call(*arguments, **options)
        return f"{time.process_time() - started:.2f} s"

    for size in (1, 8):
        priors = {f"p{index}": normal_chains(rng, size, 0.3) for index in range(20)}
        table = np.concatenate(list(priors.values()), axis=-1)
        mixing = rng.normal(size=(20 * size, 100)) * np.repeat(rng.random((20, 100)) ** 8, size, 0)
        data = az.from_dict({"posterior": priors | {"f": table @ mixing}})
        took = seconds(pmu.prior_sensitivity, data, 0.1, var_names="f", perturb=list(priors))
        print(f"ranking 100 quantities by 20 priors of {size} elements: {took}")
    for count in (1, 10, 100, 1000):
        data = az.from_dict({"posterior": {"x": normal_chains(rng, count)}})
        print(count, "ours", seconds(pmu.summary, data, kl=0.1), "ArviZ", seconds(az.summary, data))


if __name__ == "__main__":
    studies = {x.__name__: x for x in (tails, schools, dependence, refits, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--posteriordb", type=Path)
    given = parser.parse_args()
    runs = given.runs or {"schools": 50, "dependence": 100}.get(given.study, 1000)
    studies[given.study](np.random.default_rng(1), runs, given.posteriordb)
