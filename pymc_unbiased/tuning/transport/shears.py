"""Fit shears, which remove the funnels that the model's graph does not show."""

from collections.abc import Sequence

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.transport import IDENTITY, NONE, SHEAR, Transport, one_layer
from pymc_unbiased.kernels.transport import inverse

MOST_SHEARS, MOST_HUBS, LARGEST_HUB_VARIABLE, DRAWS_PER_REGRESSOR = 4, 16, 6, 8
# A hub's variance times its gradient's, which is 1 for an independent Gaussian, must pass this.
LEAST_MISFIT = 1.3
# A shear must remove this share of the variance of its hub's gradient, and scale by this much.
LEAST_GAIN, LEAST_SCALING = 0.12, 0.08
# Powers may differ among this many elements, if their conditional variances vary by this share.
FEWEST_VARIED, LEAST_VARIATION = 4, 0.2
LARGEST_POWER, POWER_LEVELS, RIDGE, TINY = 4, 12, 1e-9, 1e-300


def find_shears(
    at: np.ndarray, grads: np.ndarray, gaussian: Gaussian, variables: Sequence[np.ndarray]
) -> Transport:
    """Return the shears that the draws call for. `variables` lists each one's coordinates."""
    transport = IDENTITY
    hubs = [int(i) for each in variables if len(each) <= LARGEST_HUB_VARIABLE for i in each]
    hubs = sorted(hubs, key=lambda i: -at[:, i].var() * grads[:, i].var())[:MOST_HUBS]
    # The fitted Gaussian explains the linear part of a gradient, so that is regressed out.
    linear = gaussian.whiten(gaussian.whiten(at) * gaussian.scale + gaussian.center)
    for _ in range(MOST_SHEARS):
        choice = _best_shear(at, grads, linear, variables, hubs)
        if choice is None:
            break
        layer = _pivoted(at, grads, linear, *choice, hubs)
        transport, (at, grads) = transport.after(layer), inverse(layer, at, grads)
    return transport


def _best_shear(
    at: np.ndarray,
    grads: np.ndarray,
    linear: np.ndarray,
    variables: Sequence[np.ndarray],
    hubs: Sequence[int],
) -> tuple[int, np.ndarray] | None:
    """Find the variable whose spread best explains some hub's gradient.

    Scaling x by exp(c * hub) adds c * (1 + (x - pivot) * gradient of x) to the hub's gradient,
    so the powers c come from a regression. They may vary with each element's precision.
    """
    precision = grads.var(axis=0)
    hubs = [hub for hub in hubs if at[:, hub].var() * precision[hub] > LEAST_MISFIT]
    if not hubs or not np.all(precision > 0):
        return None
    means = at.mean(axis=0)
    scaling = 1 + (at - means) * grads
    shapes = [_shapes(precision[each]) for each in variables]
    best, choice = LEAST_GAIN, None
    for hub in hubs:
        others = [i for i, each in enumerate(variables) if hub not in each]
        if not others:
            continue
        features = [scaling[:, variables[i]] @ shapes[i] for i in others]
        # What a pivot that moves would add, for each hub that might be one.
        moving = (at[:, hubs] - means[hubs]) * (np.array(hubs) != hub)
        for own, i in zip(features, others, strict=True):
            scores = grads[:, variables[i]] @ shapes[i]
            extra = (moving[:, :, None] * scores[:, None]).reshape(len(at), -1)
            base = np.column_stack([np.ones(len(at)), linear[:, hub], scores, extra])
            design = np.column_stack([own, base])
            if len(at) < DRAWS_PER_REGRESSOR * design.shape[1]:
                continue
            fitted, left = _regress(design, grads[:, hub])
            unexplained = _regress(base, grads[:, hub])[1]
            # The gain counts against the variance that a Gaussian's gradient would have anyway.
            gain = (unexplained - left) / (unexplained + 1 / at[:, hub].var())
            powers = shapes[i] @ fitted[: own.shape[1]]
            if gain > best and abs(powers).mean() * at[:, hub].std() > LEAST_SCALING:
                best, choice = gain, (hub, variables[i])
    return choice


def _shapes(precision: np.ndarray) -> np.ndarray:
    """Return the patterns of powers to fit: equal and, if they differ, by conditional variance."""
    variance = precision.min() / precision
    varied = len(variance) >= FEWEST_VARIED and variance.std() > LEAST_VARIATION * variance.mean()
    return np.column_stack([np.ones(len(variance)), variance][: 1 + varied])


def _regress(design: np.ndarray, response: np.ndarray) -> tuple[np.ndarray, float]:
    norms = np.sqrt((design**2).sum(axis=0)) + TINY
    scaled = design / norms
    gram = scaled.T @ scaled + RIDGE * np.eye(len(norms))
    fitted = np.linalg.solve(gram, scaled.T @ response) / norms
    return fitted, float(np.mean((response - design @ fitted) ** 2))


def _pivoted(
    at: np.ndarray,
    grads: np.ndarray,
    linear: np.ndarray,
    hub: int,
    children: np.ndarray,
    hubs: Sequence[int],
) -> Transport:
    """Scale about the children's own means, zero or another coordinate: whichever fits best."""
    values, scores = at[:, children], grads[:, children]
    shapes, zeros = _shapes(scores.var(axis=0)), np.zeros(len(children))
    options = [(NONE, values.mean(axis=0)), (NONE, zeros)]
    options += [(i, zeros) for i in hubs if i != hub and i not in children]
    about_zero, fits = (1 + values * scores) @ shapes, []
    for pivot, centers in options:
        shift = scores @ (shapes * centers[:, None])
        if pivot != NONE:
            shift += at[:, [pivot]] * (scores @ shapes)
        design = np.column_stack([about_zero - shift, np.ones(len(at)), linear[:, hub]])
        fits.append(_regress(design, grads[:, hub]))
    chosen = int(np.argmin([left for _, left in fits]))
    pivot, centers = options[chosen]
    powers = np.clip(-shapes @ fits[chosen][0][:-2], -LARGEST_POWER, LARGEST_POWER)
    # Rounded and sorted, runs of elements share one exponential.
    grain = abs(powers).max() / POWER_LEVELS + TINY
    powers = np.round(powers / grain) * grain
    order, origin = np.argsort(powers, kind="stable"), at[:, hub].mean()
    return one_layer(
        SHEAR, children[order], hub, pivot, origin, center=centers[order], power=powers[order]
    )
