"""Compare two models' densities on the variables' own scale, whatever their transforms."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import collect_default_updates
from pymc.pytensorf import compile as compile_function

from pymc_unbiased.compiler.graphs import tensor
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.bambi import refuse_backend
from pymc_unbiased.model.reading import find_model

type Point = dict[str, np.ndarray]

# How far past the extreme draws to look, in standard deviations.
_REACHES = 0.05 * 2.0 ** np.arange(12)
# A drop in log density beyond which a region holds no mass that matters.
_NEGLIGIBLE = 20.0
# A point holds mass if it lies within these drops of the draw it came from and of a typical one.
_NEAR_START, _NEAR_TYPICAL = 3.0, 7.0


class Compared(NamedTuple):
    """The log ratio at each draw, and the variables, if any, with mass beyond the draws."""

    log_ratio: np.ndarray
    outside: str = ""
    barely_outside: str = ""
    unvisited: str = ""


class _Density:
    """One model's unnormalised posterior density, with no Jacobians."""

    def __init__(self, model: Any, compile_kwargs: Mapping[str, Any]) -> None:
        self.variables = {rv.name: rv for rv in model.free_RVs}
        values = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
        inputs = list(values.values())
        values |= {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        terms = transformed_conditional_logp(
            model.basic_RVs, rvs_to_values=values, rvs_to_transforms=dict.fromkeys(values)
        )
        terms += replace_rvs_by_values(model.potentials, rvs_to_values=values)
        sums = [tensor(term).sum() for term in terms]
        prior, likelihood = sum(sums[: len(inputs)]), sum(sums[len(inputs) :], pt.zeros(()))
        if collect_default_updates([prior, likelihood], inputs=inputs):
            raise ModelError("A random density, as with Minibatch or Simulator, has no divergence.")

        # A transform, such as `ordered`, can restrict the support with no trace in the density.
        reachable, freedoms = [pt.as_tensor(np.array(True))], []
        for rv in model.free_RVs:
            transform, unconstrained = model.rvs_to_transforms[rv], rv
            if transform is not None:
                unconstrained = transform.forward(rv, *rv.owner.inputs)
                restored = transform.backward(unconstrained, *rv.owner.inputs)
                reachable.append(pt.isclose(tensor(restored), tensor(rv), 1e-6, 1e-8).all())
            freedoms.append(tensor(unconstrained).size)
        geometry = replace_rvs_by_values(
            [pt.stack(reachable).all(), pt.stack(freedoms)], rvs_to_values=values
        )
        options = {"on_unused_input": "ignore", "allow_input_downcast": True, **compile_kwargs}
        self._prior = compile_function(inputs, [prior, *geometry], **options)
        self._likelihood = compile_function(inputs, likelihood, **options)

    def freedoms(self, point: Point) -> dict[str, int]:
        """Each variable's degrees of freedom; a simplex has one fewer than its elements."""
        return dict(zip(self.variables, self._prior(*self._inputs(point))[2], strict=True))

    def _inputs(self, point: Point) -> list[np.ndarray]:
        return [point[name] for name in self.variables]

    def evaluate(self, point: Point) -> tuple[float, bool]:
        """The log density, and whether the transforms can reach the point."""
        inputs = self._inputs(point)
        prior, reachable, _ = self._prior(*inputs)
        if prior == -np.inf:
            return -math.inf, bool(reachable)
        return float(prior + self._likelihood(*inputs)), bool(reachable)

    def probe(self, point: Point) -> float:
        """The log density at a point that may be invalid; a solver never sees a forbidden one."""
        inputs = self._inputs(point)
        try:
            prior, reachable, _ = self._prior(*inputs)
            value = prior + self._likelihood(*inputs) if reachable and prior > -np.inf else -np.inf
        except Exception:  # Indexing and users' solvers may fail in any way out here.
            return -math.inf
        return -math.inf if np.isnan(value) else float(value)


class Comparison:
    """A baseline model and an alternative with the same free variables."""

    def __init__(self, model: Any, alternative: Any, compile_kwargs: Mapping[str, Any]) -> None:
        model, alternative = find_model(model), find_model(alternative)
        refuse_backend(model)
        refuse_backend(alternative)
        self.names = [rv.name for rv in model.free_RVs]
        if unshared := set(self.names) ^ {rv.name for rv in alternative.free_RVs}:
            raise ModelError(
                f"The models need the same free variables, but only one has {sorted(unshared)}. "
                "Fix an extra variable with `pm.do` at several values, and take the largest budget."
            )
        self.shapes = [
            {name: tuple(map(int, shape)) for name, shape in each.eval_rv_shapes().items()}
            for each in (model, alternative)
        ]
        self.baseline = _Density(model, compile_kwargs)
        self.alternative = _Density(alternative, compile_kwargs)

    def compare(self, draws: Mapping[str, np.ndarray]) -> Compared:
        """Evaluate both at the baseline's `draws`, shaped (chain, draw, ...), and around them."""
        for name, values in draws.items():
            shapes = [values.shape[2:], *(shapes[name] for shapes in self.shapes)]
            if len(set(shapes)) > 1:
                raise ModelError(
                    f"{name!r} needs one shape in the draws, the model and the alternative, "
                    f"but has {shapes}."
                )
        sample_shape = draws[self.names[0]].shape[:2]
        flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}
        with np.errstate(all="ignore"):
            if singular := self._singular(_point(flat, 0)):
                return Compared(np.zeros(sample_shape), outside=singular)
            old, new = self._log_densities(flat, math.prod(sample_shape))
            return Compared((new - old).reshape(sample_shape), **self._explore(flat, old, new))

    def _singular(self, point: Point) -> str:
        """A variable that lives on a different kind of space in the two models."""
        old, new = (
            {
                name: (count, np.dtype(density.variables[name].dtype).kind == "f")
                for name, count in density.freedoms(point).items()
            }
            for density in (self.baseline, self.alternative)
        )
        return next((name for name in self.names if old[name] != new[name]), "")

    def _log_densities(self, flat: Point, count: int) -> tuple[np.ndarray, np.ndarray]:
        old, new = np.empty((2, count))
        for index in range(count):
            point = _point(flat, index)
            old[index], resolved = self.baseline.evaluate(point)
            if not math.isfinite(old[index]):
                raise ModelError(
                    f"The model's log density is {old[index]} at draw {index}, so `data` is not "
                    "its posterior. Pass the model that was sampled first, with the same data."
                )
            new[index], reachable = self.alternative.evaluate(point)
            # A draw rounded onto the boundary is out of reach of both models' transforms.
            if resolved and not reachable:
                new[index] = -np.inf
            if not new[index] < np.inf:
                raise ModelError(f"The alternative's log density is {new[index]} at draw {index}.")
        return old, new

    def _explore(self, flat: Point, old: np.ndarray, new: np.ndarray) -> dict[str, str]:
        """Look past the draws for mass that only the alternative has, which weights cannot show."""
        possible = new > -np.inf
        typical = np.median(new[possible]) if possible.any() else -np.inf
        unseen_ratio = np.max(new - old) + math.log(old.size)
        findings: dict[str, str] = {}
        for name, freedom in self.baseline.freedoms(_point(flat, 0)).items():
            for origin, value in _outward(flat[name], freedom):
                point = _point(flat, origin) | {name: value}
                density = self.alternative.probe(point)
                if density == -np.inf:
                    continue
                ratio = density - self.baseline.probe(point)
                start = new[origin] if possible[origin] else typical
                if ratio == np.inf and density > start - _NEGLIGIBLE:
                    return {"outside": name}
                if ratio == np.inf:
                    findings["barely_outside"] = name
                elif ratio > unseen_ratio and density > max(
                    start - _NEAR_START, typical - _NEAR_TYPICAL
                ):
                    findings["unvisited"] = name
        return findings


def _point(flat: Point, index: int) -> Point:
    return {name: np.array(values[index]) for name, values in flat.items()}


def _outward(values: np.ndarray, freedom: int) -> Iterator[tuple[int, np.ndarray]]:
    """Push each element's least and greatest draw further out; yield that draw's index too."""
    table = values.reshape(len(values), -1).astype(float)
    centre = table.mean(axis=0)
    for element, column in enumerate(table.T):
        sd = column.std() or 1.0
        distances = sd * _REACHES
        if values.dtype.kind != "f":
            distances = np.unique(np.ceil(distances))
        for sign, origin in ((-1, column.argmin()), (1, column.argmax())):
            offset = table[origin] - centre
            if freedom < centre.size and offset[element]:
                direction = offset / abs(offset[element])  # This keeps a constraint on the sum.
            else:
                direction = sign * (np.arange(centre.size) == element)
            for distance in distances:
                yield int(origin), (table[origin] + distance * direction).reshape(values.shape[1:])
