"""Learn a transport in which the posterior is nearer a Gaussian, from draws and their gradients.

Each layer is kept only if it lowers the product of a coordinate's variance and its gradient's,
which is 1 for a Gaussian and more for anything else.
"""

from collections.abc import Sequence

import numpy as np

from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.transport import ELEMENT, IDENTITY, LAYER, NONE, Transport
from pymc_unbiased.kernels.transport import undo

MOST_SHEARS, MOST_HUBS, LARGEST_HUB_VARIABLE, MOST_DRAWS = 4, 16, 6, 1024
# A shear must remove this share of the variance of its hub's gradient, and scale by this much.
LEAST_GAIN, LEAST_SCALING = 0.12, 0.08
WARP_STRENGTHS, WARP_GAIN = (0.3, 0.7, 1.5), 0.93


def invert(
    transport: Transport, at: np.ndarray, grads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return points and gradients in the coordinates on the kernels' side of `transport`."""
    at, grads = np.array(at, order="C"), np.array(grads, order="C")
    undo(transport.layers, transport.elements, at, grads, np.empty((len(transport.elements), 2)))
    return at, grads


def find_shears(
    at: np.ndarray, grads: np.ndarray, gaussian: Gaussian, variables: Sequence[np.ndarray]
) -> Transport:
    """Return the shears that the draws call for. `variables` lists each one's coordinates."""
    thinned = slice(None, None, -(-len(at) // MOST_DRAWS))
    at, grads, transport = at[thinned], grads[thinned], IDENTITY
    hubs = [int(i) for each in variables if len(each) <= LARGEST_HUB_VARIABLE for i in each]
    hubs = sorted(hubs, key=lambda i: -at[:, i].var() * grads[:, i].var())[:MOST_HUBS]
    # The linear part of a gradient is the Gaussian's business, and would only be noise here.
    linear = gaussian.whiten(gaussian.whiten(at) * gaussian.scale + gaussian.center)
    for _ in range(MOST_SHEARS):
        choice = _best_shear(at, grads, linear, variables, hubs)
        if choice is None:
            break
        layer = _pivoted(at, grads, linear, *choice, hubs)
        transport, (at, grads) = transport.after(layer), invert(layer, at, grads)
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
    information = grads.var(axis=0)
    hubs = [hub for hub in hubs if at[:, hub].var() * information[hub] > 1.3]
    if not hubs or not np.all(information > 0):
        return None
    means = at.mean(axis=0)
    scaling = 1 + (at - means) * grads
    shapes = [_shapes(information[each]) for each in variables]
    best, choice = LEAST_GAIN, None
    for hub in hubs:
        others = [i for i, each in enumerate(variables) if hub not in each]
        if not others:
            continue
        features = [scaling[:, variables[i]] @ shapes[i] for i in others]
        # What a pivot that moves would add, for each hub that might be one.
        moving = (at[:, hubs] - means[hubs]) * (np.array(hubs) != hub)
        for own, i in zip(features, others, strict=True):
            pulls = grads[:, variables[i]] @ shapes[i]
            extra = (moving[:, :, None] * pulls[:, None]).reshape(len(at), -1)
            base = np.column_stack([np.ones(len(at)), linear[:, hub], pulls, extra])
            design = np.column_stack([own, base])
            if len(at) < 8 * design.shape[1]:
                continue
            fitted, left = _regress(design, grads[:, hub])
            unexplained = _regress(base, grads[:, hub])[1]
            # The gain counts against the variance that a Gaussian's gradient would have anyway.
            gain = (unexplained - left) / (unexplained + 1 / at[:, hub].var())
            powers = shapes[i] @ fitted[: own.shape[1]]
            if gain > best and abs(powers).mean() * at[:, hub].std() > LEAST_SCALING:
                best, choice = gain, (hub, variables[i])
    return choice


def _shapes(information: np.ndarray) -> np.ndarray:
    """Return the patterns of powers to fit: equal and, if they differ, by conditional variance."""
    variance = information.min() / information
    varied = len(variance) > 3 and variance.std() > 0.2 * variance.mean()
    return np.column_stack([np.ones(len(variance)), variance][: 1 + varied])


def _regress(design: np.ndarray, response: np.ndarray) -> tuple[np.ndarray, float]:
    norms = np.sqrt((design**2).sum(axis=0)) + 1e-300
    scaled = design / norms
    gram = scaled.T @ scaled + 1e-9 * np.eye(len(norms))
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
    values, pulls = at[:, children], grads[:, children]
    shapes, zeros = _shapes(pulls.var(axis=0)), np.zeros(len(children))
    options = [(NONE, values.mean(axis=0)), (NONE, zeros)]
    options += [(i, zeros) for i in hubs if i != hub and i not in children]
    about_zero, fits = (1 + values * pulls) @ shapes, []
    for pivot, centers in options:
        shift = pulls @ (shapes * centers[:, None])
        if pivot != NONE:
            shift += at[:, [pivot]] * (pulls @ shapes)
        design = np.column_stack([about_zero - shift, np.ones(len(at)), linear[:, hub]])
        fits.append(_regress(design, grads[:, hub]))
    chosen = int(np.argmin([left for _, left in fits]))
    pivot, centers = options[chosen]
    powers = np.clip(-shapes @ fits[chosen][0][:-2], -4, 4)
    elements = np.zeros(len(children), ELEMENT)
    # Sorted and rounded, runs of elements share one exponential.
    grain = abs(powers).max() / 12 + 1e-300
    elements["coordinate"], elements["center"] = children, centers
    elements["power"] = np.round(powers / grain) * grain
    layer = np.array([(0, len(children), hub, pivot, at[:, hub].mean())], LAYER)
    return Transport(layer, elements[np.argsort(elements["power"], kind="stable")])


def find_warps(at: np.ndarray, grads: np.ndarray, effective_size: np.ndarray) -> Transport:
    """Warp each coordinate that is long-tailed beyond doubt, and not tied closely to others."""
    centred = at - at.mean(axis=0)
    squares = centred**2
    variance, information = squares.mean(axis=0), grads.var(axis=0)
    skew = np.einsum("ij,ij->j", squares, centred) / variance**1.5
    excess = np.einsum("ij,ij->j", squares, squares) / variance**2 - 3
    doubt = (1.5 + np.sqrt(np.log(at.shape[1]))) / np.sqrt(effective_size)
    odd = (abs(skew) > np.maximum(0.25, 2.5 * doubt)) | (excess > np.maximum(0.6, 5 * doubt))
    (chosen,) = np.nonzero(odd & (variance * information < 4 + excess))
    if not len(chosen):
        return IDENTITY
    thinned = slice(None, None, -(-len(at) // int(np.clip(1e5 / len(chosen), 256, MOST_DRAWS))))
    at, grads = at[thinned, chosen], grads[thinned, chosen]
    low, middle, high = np.quantile(at, [0.25, 0.5, 0.75], axis=0)
    layer = np.array([(0, len(chosen), NONE, NONE, 0.0)], LAYER)
    trial = np.zeros(len(chosen), ELEMENT)
    trial["coordinate"], trial["center"] = np.arange(len(chosen)), middle
    best, lowest = trial.copy(), WARP_GAIN * at.var(axis=0) * grads.var(axis=0)
    for strength in WARP_STRENGTHS:
        for lesser in (0.0, 1.0):
            longer_right = skew[chosen] > 0
            trial["right"] = strength * np.where(longer_right, 1.0, lesser)
            trial["left"] = strength * np.where(longer_right, lesser, 1.0)
            central_grad = 1 + (trial["left"] + trial["right"]) / 4
            trial["width"] = np.maximum(high - low, 1e-300) / 1.35 / central_grad
            warped, pulled = invert(Transport(layer, trial), at, grads)
            score = warped.var(axis=0) * pulled.var(axis=0)
            better = score < lowest
            best[better], lowest[better] = trial[better], score[better]
    best["coordinate"] = chosen
    best = best[best["width"] > 0]
    layer["last"] = len(best)
    return Transport(layer, best) if len(best) else IDENTITY
