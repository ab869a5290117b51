"""A user's models by level: built once, when first needed, and checked against each other."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from pymc.model.core import BaseModel

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.routine import chosen_backend
from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.layout import Layout
from pymc_unbiased.model.bambi import as_reported, from_bambi
from pymc_unbiased.model.normal_scores import with_normal_scores
from pymc_unbiased.model.prior_structure import read_structure
from pymc_unbiased.model.reading import PreparedModel, find_model, read_model

# Only this many levels are compared, to find the variables of fixed shape and to match checkpoints.
COMPARED_LEVELS = 4

_KNOWN_SEPARATE: weakref.WeakSet[Any] = weakref.WeakSet()


def compared_levels(finest_level: int | None) -> range:
    return range(COMPARED_LEVELS)[: None if finest_level is None else finest_level + 1]


class Levels:
    """See `Hierarchy`. What has been built stays behind when this is sent to a worker."""

    def __init__(
        self,
        model_at_level: Callable[[int], Any],
        finest_level: int | None,
        var_names: str | Iterable[str] | None,
        choose: Callable[[Any], Choice | None] = lambda model: None,
    ) -> None:
        self._model_at_level, self.finest_level = model_at_level, finest_level
        self.compile_seconds = 0.0
        self._backend: str | None = None  # a worker takes the setting of the process that sent it
        self._models: dict[int, Any] = {}
        self._prepared: dict[int, PreparedModel] = {}
        self._choice = choose(self.model(0))
        if finest_level != 0:
            self._check_separate()
        self._names = self._names_of_fixed_shape() if var_names is None else var_names
        self._names = self.problem(0).estimated_names

    def model(self, level: int) -> Any:
        if level not in self._models:
            self._models[level] = _build(self._model_at_level, level)
        return self._models[level]

    def prepared(self, level: int) -> PreparedModel:
        if level not in self._prepared:
            coarse = self.problem(level - 1) if level else None
            started, model = time.process_time(), self.model(level)
            if level:
                _check_names(self.model(0), model, self._names, level)
            prepared = read_model(model, self._names, choice=self._choice, backend=self._backend)
            if prepared.problem.bracketed:
                raise ModelError(
                    "A bracketed term refines itself, and has no fixed density to compare levels "
                    "by. Pass that model to `estimate`, or use pmu.Solver here."
                )
            if level:
                _check_shapes(coarse, prepared.problem, level)
            _ = prepared.problem.target
            self.compile_seconds += time.process_time() - started
            self._prepared[level] = prepared
        return self._prepared[level]

    def problem(self, level: int) -> Any:
        return self.prepared(level).problem

    def prior(self, level: int) -> Gaussian:
        problem = self.problem(level)
        return read_structure(self.model(level), problem).prior(problem.start)

    def _check_separate(self) -> None:
        """Levels that share one resolution setting would all agree, and so pass as converged."""
        first = self.model(0)
        if first in _KNOWN_SEPARATE:
            return
        density = _density_near_start(first)
        before = density()
        self.model(1)
        if not np.isclose(density(), before, rtol=1e-6, equal_nan=True):
            raise ModelError(
                "The log density of level 0 changed when level 1 was built. Levels are used side "
                "by side, so give each its own pm.Model, data and solver, with no shared setting."
            )
        if self.model(1) is not first:
            _KNOWN_SEPARATE.add(first)

    def _names_of_fixed_shape(self) -> list[str]:
        first, *later = (_shapes(self.model(n)) for n in compared_levels(self.finest_level))
        names = [x for x, shape in first.items() if all(s.get(x, shape) == shape for s in later)]
        if not names:
            raise ModelError(
                f"Nothing can be estimated: the shape of {next(iter(first))!r}, like every other, "
                "changes with the level. Add a pm.Deterministic of fixed shape, such as the "
                "leading coefficients or the field at some points."
            )
        return names

    def __getstate__(self) -> dict[str, Any]:
        backend = self._backend or chosen_backend()
        return self.__dict__ | {"_models": {}, "_prepared": {}, "_backend": backend}


class OneLevel:
    """A single model, as a `Hierarchy`."""

    finest_level: int | None = 0

    def __init__(self, model: Any, prepared: PreparedModel, compile_seconds: float) -> None:
        self.compile_seconds = compile_seconds
        self._model, self._prepared, self._problem = model, prepared, prepared.problem

    def model(self, level: int) -> Any:
        return self._model

    def prepared(self, level: int) -> PreparedModel:
        return self._prepared

    def problem(self, level: int) -> Any:
        return self._problem

    def prior(self, level: int) -> Gaussian:
        raise NotImplementedError("A single level has no new coordinates.")

    def __getstate__(self) -> dict[str, Any]:
        return {"_problem": self._problem}


def _build(model_at_level: Callable[[int], Any], level: int) -> Any:
    try:
        model = from_bambi(model_at_level(level))
    except Exception as error:
        raise ModelError(
            f"`model_at_level` failed at level {level} with {error!r}, and no level can be left "
            "out without bias. If the levels end, set `finest_level` to the last."
        ) from error
    if not isinstance(model, BaseModel):
        raise ModelError(
            f"`model_at_level` must return a pm.Model, but at level {level} it returned "
            f"{model!r:.60}."
        )
    if model.parent is not None:
        raise InvalidInputError(
            f"The model of level {level} became part of another. Call `estimate_multilevel` "
            "outside any `with pm.Model():` block."
        )
    return with_normal_scores(find_model(model))


def _density_near_start(model: Any) -> Callable[[], float]:
    """Evaluate beside the initial point, at which a solver is often exact."""
    start = graphs.initial_point(model)
    at = {value: start[value.name] for value in model.value_vars}
    for value in model.continuous_value_vars:
        at[value] = np.asarray(at[value] + 0.1, value.dtype)
    total = model.logp()

    def density() -> float:
        # Whatever is wrong with the model itself is reported when it is read or tuned.
        with contextlib.suppress(Exception):
            return float(graphs.evaluate([total], at)[0])
        return np.nan

    return density


def _shapes(model: Any) -> dict[str, tuple[int, ...]]:
    variables = {x.name: graphs.tensor(x) for x in model.free_RVs + model.deterministics}
    return graphs.shapes_at(as_reported(model, variables), {})


def _check_names(first: Any, model: Any, estimated: Any, level: int) -> None:
    before, now = ({rv.name for rv in each.free_RVs} for each in (first, model))
    for name in sorted(before ^ now):
        where = (level, 0) if name in now else (0, level)
        raise ModelError(
            f"The free variable {name!r} is in level {where[0]} but not in level {where[1]}. Give "
            "every level the same free variables; add modes along the leading axis of one."
        )
    for name in sorted(set(estimated) - now - {x.name for x in model.deterministics}):
        raise ModelError(
            f"{name!r} is missing at level {level}. Define it at every level, or leave it out of "
            "`var_names`."
        )


def _check_shapes(coarse: Any, fine: Any, level: int) -> None:
    layout: Layout = fine.layout
    for before in coarse.layout:
        now = layout.fields.get(before.name)
        if now is None or now.dtype[0] != before.dtype[0]:
            raise ModelError(
                f"The free value {before.name!r} has another type or transform at level {level}. "
                "Give each variable the same kind of prior at every level."
            )
        is_same_kind = len(now.shape) == len(before.shape) and now.shape[1:] == before.shape[1:]
        if not is_same_kind or now.size < before.size:
            raise ModelError(
                f"The free value {before.name!r} has the shape {now.shape} at level {level}, after "
                f"{before.shape} at level {level - 1}. It may only grow, along its leading axis."
            )
    for name in coarse.estimated_names:
        before, now = (problem.quantities.fields[name] for problem in (coarse, fine))
        if now.shape != before.shape:
            raise ModelError(
                f"{name!r} has the shape {now.shape} at level {level}, after {before.shape} at "
                f"level {level - 1}, so it has no limit to estimate. Leave it out of `var_names`, "
                "and use a pm.Deterministic of fixed shape, such as its leading elements."
            )
