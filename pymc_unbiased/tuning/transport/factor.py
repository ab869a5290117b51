"""Fit the sparse factor that whitens a model's effects given its hubs; see `kernels.factor`.

At some of the pilots' values of the hubs, the effects get a Laplace approximation. The modes and
the entries of the Cholesky factors are then regressed on the hubs.
"""

import itertools
from typing import Any

import numpy as np
from scipy import linalg, sparse, special

from pymc_unbiased.core.target import (
    LOG_JACOBIAN,
    LOG_PRIOR,
    gradients,
    log_densities,
    points,
    positions,
)
from pymc_unbiased.core.transport import FACTOR, IDENTITY, NONE, RECENTRING, Transport, one_layer
from pymc_unbiased.kernels.chains import differentiate_states
from pymc_unbiased.kernels.transport import inverse
from pymc_unbiased.tuning.evaluation import idle_sampler
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients, misfit
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.transport.curvature import Density, Pattern, find_pattern
from pymc_unbiased.tuning.transport.laplace import Laplace, laplace
from pymc_unbiased.tuning.transport.warps import warp_to_reach

# Up to FEW_HUBS, the polynomial has cubes and a term for each pair.
FEW_HUBS, FEWEST_EFFECTS = 6, 24
# Fits for each term: the fewest and the most, and between them so many over the coordinates.
SAMPLES_A_TERM, SAMPLED_COORDINATES = (1.5, 4.0), 2000
# A hub is followed to these multiples of its furthest draw, until its log mass has fallen so far.
DEPTHS, FALL, LARGEST_POWER = (2.25, 3.5, 5.0, 7.0, 10.0), 7.0, 0.7
# A link must move its row by this many conditional standard deviations, and a term must move the
# whole whitened vector by the root of this much.
LEAST_LINK, LEAST_TERM = 0.03, 0.05
MOST_FILL = 60  # entries of the whole factor, for each effect
# A factor costs time in every evaluation, so it may leave at most this share of the misfit.
MISFIT_LEFT = 0.6
MOST_OUTSIDE = 0.02  # the share of draws beyond a hub's range that calls for a new fit


def factorise(pilots: Pilots, kernel: Kernel, rows: np.ndarray) -> Kernel:
    """Put a factor in place of all but the recentring, if that brings `rows` nearer a Gaussian."""
    problem, (gaussian,) = pilots.problem, kernel.gaussians
    hubs, variables = problem.hubs, [problem.layout.indices([x.name]) for x in problem.layout]
    variables = [own for own in variables if len(own) and own[0] not in hubs]
    if sum(map(len, variables)) < FEWEST_EFFECTS:
        return kernel
    outer = _recentring(kernel.transport)
    sampler = idle_sampler(problem, outer)

    def density(at: np.ndarray) -> np.ndarray:
        states = np.zeros((len(at), rows.shape[1]))
        positions(states, problem, outer)[:] = at
        differentiate_states(sampler, states)
        states[states[:, LOG_PRIOR] == -np.inf] = np.nan
        heights = log_densities(states) + states[:, LOG_JACOBIAN]
        return np.column_stack([gradients(states, problem), heights])

    at, grads = before = positions(rows, problem, kernel.transport), gradients(rows, problem)
    if len(outer.layers) < len(kernel.transport.layers):
        at = inverse(outer, points(rows, problem.continuous), grads, problem)[0]
        grads = density(at)[:, :-1]
    pattern = find_pattern(density, at[-1], variables, 1 / grads.std(axis=0))
    layer = fit_factor(density, at, hubs, pattern) if pattern else None
    pilots.charge(sampler.tally)
    if layer is None or not np.isfinite(after := inverse(layer, at, grads)).all():
        return kernel
    fitted = fit_to_gradients(*after, gaussian)
    # A factor that has been outgrown need only be bettered.
    left = 1.0 if kernel.transport.has(FACTOR) else MISFIT_LEFT
    if not misfit(*after, fitted) < left * misfit(*before, gaussian):
        return kernel
    return kernel.but(transport=outer.after(layer), gaussians=(fitted,))


def is_outgrown(transport: Transport, at: np.ndarray) -> bool:
    """Return whether the model's points `at` often lie beyond where a factor follows its hubs."""
    for layer in transport.layers[transport.layers["kind"] == FACTOR]:
        hubs = transport.elements[layer["first"] :][: layer["hubs"]]
        values = (at[:, hubs["coordinate"]] - hubs["center"]) / hubs["width"]
        outside = (values < hubs["left"]) | (values > hubs["right"])
        return bool(outside.mean(axis=0).max(initial=0) > MOST_OUTSIDE)
    return False


def _recentring(transport: Transport) -> Transport:
    """Return the recentring alone, which can only be the last layer."""
    if not transport.has(RECENTRING):
        return IDENTITY
    own = transport.elements[transport.layers["first"][-1] :]
    return one_layer(RECENTRING, own["coordinate"], precision=own["precision"], shift=own["shift"])


def fit_factor(
    density: Density, at: np.ndarray, hubs: np.ndarray, pattern: Pattern
) -> Transport | None:
    """Return the layers for the draws `at`, unless the effects have no peak or no sparse factor."""
    base, size = laplace(density, at.mean(axis=0), pattern), len(pattern.places)
    if base is None or base.factors.L.nnz > MOST_FILL * size:
        return None
    # The last effect to be eliminated is the layer's first row.
    places = pattern.places[np.argsort(base.factors.perm_c)]
    lower = sparse.tril(base.factors.L, -1, format="csc").tocoo()
    leverage = at.std(axis=0)[places[lower.row]] / base.scales[lower.col]
    kept = np.flatnonzero(abs(lower.data) * leverage > LEAST_LINK)[::-1]
    sources, targets = lower.row[kept], lower.col[kept]

    reach = np.array([_reach(density, at, hubs, hub, pattern, base) for hub in hubs])
    followed, terms, design = _design(at, hubs, reach)
    entries, features = [], []
    for point, feature in zip(design, _features(design, followed, terms), strict=True):
        if found := laplace(density, _given(base, hubs, point), pattern, base):
            links = -found.factors.L[sources, targets] if len(kept) else ()
            own = np.append([found.mode[places[::-1]], np.log(found.scales[::-1])], links)
            # An error counts for more where the effects are narrower.
            weight = np.sqrt(np.mean((base.scales / found.scales) ** 2))
            entries.append(weight * own)
            features.append(weight * feature)
    if len(entries) < len(terms):
        return None
    shares = np.linalg.qr(features)[0].T @ entries / np.sqrt(len(entries))
    shifts = shares[:, :size][:, ::-1] @ base.factors.L / base.scales
    others = shares[:, size:] * np.append(np.ones(size), leverage[kept])
    matters = (shifts**2).sum(axis=1) + (others**2).sum(axis=1) > LEAST_TERM
    matters[0] = True
    table = np.linalg.pinv(np.array(features)[:, matters]) @ entries

    counts, neighbours = np.bincount(targets, minlength=size)[::-1], places[sources]
    rows, parts = places[::-1], np.split(table, [size, 2 * size], axis=1)
    for summed, amount in pattern.sums:
        response = base.factors.solve(np.isin(np.arange(size), summed).astype(float))[summed]
        more, lengths, others, *constants = _squeeze(pattern.places[summed], response, amount)
        rows, counts = np.append(rows, more), np.append(counts, lengths)
        neighbours, first = np.append(neighbours, others), np.eye(len(table), 1)
        parts = [np.hstack([x, first * y]) for x, y in zip(parts, constants, strict=True)]
    layer = one_layer(FACTOR, rows, links=counts)
    layer.layers["hubs"], layer.layers["last"] = len(followed), len(followed) + len(rows)
    elements, neighbours = np.append(followed, layer.elements), neighbours.astype(np.uint32)
    layer = Transport(layer.layers, elements, neighbours, terms[matters], np.hstack(parts))
    return layer.after(warp_to_reach(at, hubs, reach)) if reach.any() else layer


def _squeeze(places: np.ndarray, response: np.ndarray, amount: float) -> tuple[np.ndarray, ...]:
    """Return rows that constrain a sum: their coordinates, links, neighbours and three entries.

    `response` is each one's covariance with the unconstrained sum. The first coordinate becomes
    the sum, the others give up their shares of it, and the first takes what is left.
    """
    pivot, others, ones = places[:1], places[1:], np.ones(len(places) - 1, int)
    left = (1 + amount * response.sum()) ** -0.5
    return (
        np.concatenate([pivot, others, pivot]),
        np.concatenate([[len(others)], ones, [len(others)]]),
        np.concatenate([others, pivot * ones, others]),
        np.zeros(len(places) + 1),
        np.append(np.zeros(len(places)), np.log(left)),
        np.concatenate([ones, (left - 1) * response[1:] / response.sum(), -ones]),
    )


def _given(near: Laplace, hubs: np.ndarray, point: np.ndarray) -> np.ndarray:
    start = near.mode.copy()
    start[hubs] = point[hubs]
    return start


def _reach(
    density: Density, at: np.ndarray, hubs: np.ndarray, hub: int, pattern: Pattern, base: Laplace
) -> float:
    """Return how far from its mean a hub has mass, if well beyond its draws, and otherwise 0.

    Pilots seldom enter a neck by themselves, but the Laplace approximation shows its mass.
    """
    center, reaches = base.mode[hub], [0.0]
    for point in at[[at[:, hub].argmin(), at[:, hub].argmax()]]:
        furthest = point[hub] - center
        if not (near := laplace(density, _given(base, hubs, point), pattern, base)):
            continue
        least = near.log_mass - FALL
        for depth in DEPTHS:
            point[hub] = center + depth * furthest
            near = laplace(density, _given(near, hubs, point), pattern, near)
            if not (near and near.log_mass > least):
                break
            reaches.append(depth * furthest)
    return max(reaches, key=abs)


def _design(
    at: np.ndarray, hubs: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the hubs' elements, the candidate terms, and the points at which to fit them.

    Down a neck, log scales are linear in the hub, and all else is smooth in its exponential. So a
    hub with a long `reach` has a second element, which is bent.
    """
    center, bent = at.mean(axis=0), np.flatnonzero(reach)
    both = np.append(hubs, hubs[bent])
    followed = one_layer(FACTOR, both, center=center[both], width=at[:, both].std(axis=0)).elements
    own, index = followed[len(hubs) :], np.arange(len(hubs))
    own["power"] = -np.sign(reach[bent]) * np.minimum(own["width"], LARGEST_POWER)
    index[bent] = len(hubs) + np.arange(len(bent))
    listed: list[tuple[Any, ...]] = [
        (),
        *((i,) for i in range(len(both))),
        *((i, i) for i in index),
    ]
    if len(hubs) <= FEW_HUBS:
        listed += [*itertools.combinations(index, 2), *((i, i, i) for i in index)]
        # Deep in a neck the data may fix an entry, so every term must be able to cancel there.
        listed += [(*x, i) for i in index[bent] for x in listed if len(x) > 1 and x.count(i) < 2]
    ordered = dict.fromkeys(tuple(sorted(term)) for term in listed)
    terms = np.array([(*term, *[NONE] * (4 - len(term))) for term in ordered])
    # Pivoting picks draws that tell the terms apart, and the others weigh the fit to the bulk.
    apart = linalg.qr(_features(at, followed, terms).T, mode="r", pivoting=True)[1][: len(terms)]
    each = np.clip(SAMPLED_COORDINATES / at.shape[1], *SAMPLES_A_TERM)
    spaced = np.linspace(0, len(at) - 1, int((each - 1) * len(terms)), dtype=int)
    design = [at[np.union1d(apart, spaced)]]
    for hub, far in zip(hubs[bent], reach[bent], strict=True):
        count = max(3, len(design[0]) // (2 * len(bent)))
        design.append(deep := at[np.argsort(far * at[:, hub])[::-4][:count]])
        deep[:, hub] = np.linspace(deep[0, hub], center[hub] + far, len(deep))
    values = (np.vstack([at, *design])[:, both] - followed["center"]) / followed["width"]
    followed["left"], followed["right"] = values.min(axis=0), values.max(axis=0)
    return followed, terms, np.vstack(design)


def _features(at: np.ndarray, hubs: np.ndarray, terms: np.ndarray) -> np.ndarray:
    values = (at[:, hubs["coordinate"]] - hubs["center"]) / hubs["width"]
    values = values * special.exprel(hubs["power"] * values)
    return np.column_stack([values, np.ones(len(at))])[:, terms].prod(axis=2)
