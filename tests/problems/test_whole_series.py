import math

import numpy as np
import pymc as pm
import pytest

import pymc_unbiased as pmu
from pymc_unbiased.problems import Groundwater, KarhunenLoeve
from tests.steps.inverse_problems import errors_in_mcse, sample

SENSORS, NOISE = np.array([0.125, 0.375, 0.75]), 0.002
FIELD = KarhunenLoeve(math.inf, amplitude=0.6, law="uniform", leading=2)


def whole(**options):
    return KarhunenLoeve(math.inf, **{"amplitude": 0.3, "law": "uniform"} | options)


def by_importance(data, modes):
    """Return the means and standard errors of u[0], u[1] and the field at 0, from prior draws."""
    u, field = np.random.default_rng(0).uniform(-1, 1, (200_000, 64)), FIELD.weights[0]
    terms, x = field * u[:, :modes] / np.arange(1, modes + 1) ** 2, (np.arange(128) + 0.5) / 128
    resistance = 1 / (1 + terms @ np.cos(np.pi * np.outer(np.arange(1, modes + 1), x)))
    left = (x[:, None] < SENSORS) / 128
    heads = (resistance @ x / resistance.sum(axis=1))[:, None] * (resistance @ left)
    heads -= resistance @ (x[:, None] * left)
    weights = np.exp(-(((heads - data) / NOISE) ** 2).sum(axis=1) / 2)
    values, weights = np.column_stack([u[:, :2], terms.sum(axis=1)]), weights / weights.sum()
    return weights @ values, np.sqrt(weights**2 @ (values - weights @ values) ** 2)


@pytest.mark.slow
def test_the_posterior_is_that_of_every_mode():
    data = Groundwater(KarhunenLoeve(4, amplitude=0.6, law="uniform"), SENSORS).exact([0, 0, 1, 1])
    with pm.Model():
        u, flow = FIELD.coefficients("u"), Groundwater(FIELD, SENSORS)
        pmu.BracketedNormal("y", flow.bracketed, u, sigma=NOISE, observed=data)
        pm.Deterministic("seen", pm.math.concatenate([u[:2], FIELD.at(u, [0])]))
        draws = sample(pmu.ExactMH(), 1000).posterior
        fit = pmu.estimate(cores=1, random_seed=1, progressbar=False, draws=0)
    (exact, error), (cut, _) = by_importance(data, 64), by_importance(data, 2)
    assert draws["u"].shape[-1] == fit.estimate["u"].size == 2
    assert "u_seed" in draws
    assert "u_seed" not in pmu.summary(fit).index
    assert abs(errors_in_mcse(draws["seen"], exact)).max() < 4
    assert np.all(abs(fit.estimate["seen"] - exact) < 4 * np.hypot(fit.mcse["seen"], error))
    assert (abs(fit.estimate["seen"] - cut) / fit.mcse["seen"]).max() > 10


@pytest.mark.parametrize("decay", [1.6, 2, 4])
def test_brackets_cover_the_modes_not_yet_drawn(decay):
    flow, rng = (
        Groundwater(whole(decay=decay, leading=1), [0.3, 0.5], coarsest=1),
        np.random.default_rng(0),
    )
    for seed in range(8):
        truth = flow.exact(u := [rng.uniform(-1, 1), seed])
        heads, bounds = np.array([flow.bracketed(u, level) for level in range(14)]).swapaxes(0, 1)
        assert np.all(abs(heads - truth) < bounds)
        assert np.all(bounds[8] > 2**5 * bounds[13])


@pytest.mark.parametrize(("dimensions", "points"), [(1, [0.3]), (2, [(0.3, 0.4)])])
def test_the_worst_tail_is_covered(dimensions, points):
    """A fine mesh resolves the drawn modes, so only the bound on the tail can cover the rest."""
    field = whole(decay=2.6, leading=1, dimensions=dimensions)
    finite = KarhunenLoeve(40, decay=2.6, amplitude=0.3, law="uniform", dimensions=dimensions)
    forward = Groundwater(finite, points).on_mesh(16 if dimensions == 2 else 1024)
    worst = np.append(0.5, np.sign(forward.vjp(np.zeros(40), [1]))[1:])
    mesh = Groundwater(field, points)._mesh(forward.elements)
    head, bound = mesh.bracket(field.series([0.5, 0], 1))
    assert bound / 30 < abs(forward(worst) - head) < bound


def test_a_seed_is_one_field_however_many_modes_are_drawn():
    few, many = (FIELD.series([0.5, -1, 7], count) for count in (5, 5000))
    np.testing.assert_array_equal(few.terms, many.terms[:5])
    assert few.largest_tail == pytest.approx(
        0.6 * (np.pi**2 / 6 - sum(1 / k**2 for k in range(1, 6)))
    )
    assert not np.any(FIELD.series([0.5, -1, 8], 5).terms[2:] == few.terms[2:])


@pytest.mark.parametrize(("dimensions", "point"), [(1, [0]), (2, [(0, 0)])])
def test_a_value_of_the_field_has_the_whole_sum_as_its_mean(monkeypatch, dimensions, point):
    monkeypatch.setattr("pymc_unbiased.problems.field.MOST_SUMMED", 2)
    field = whole(decay=2.6, leading=2, dimensions=dimensions)
    u = np.column_stack([np.zeros((4000, 2)), np.arange(4000)])
    sums = np.array([field.series(row, 2048).terms.sum() for row in u])
    # Any cut would shrink the covariance of a value with the whole sum.
    excess = (field.at(u, point)[:, 0] - sums) * sums
    assert abs(excess.mean()) < 4 * excess.std() / math.sqrt(4000) < sums.var() / 3


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: whole(law="gaussian"), "uniform"),
        (lambda: whole(leading=0), "`leading`"),
        (lambda: KarhunenLoeve(4, leading=2), "math.inf"),
        (lambda: whole(decay=1.5), "expected cost .* infinite.*above 1.5"),
        (lambda: whole(dimensions=2), "infinite.*above 2.5"),
        (lambda: Groundwater(whole(amplitude=0.61), [0.5]), "reach zero"),
        (
            lambda: Groundwater(FIELD, [0.5]).bracketed([0, 0], 0),
            "2 leading modes, and then a seed",
        ),
        (lambda: FIELD.at([0, 0, np.nan], [0.5]), "seed"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(pmu.InvalidInputError, match=words):
        call()
