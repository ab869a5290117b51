"""The parts of a model that cost no solve: its Gaussian priors, and its gradients given outputs."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.routine import Routine
from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.correlation import Correlation
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.jit.functions import run_rows
from pymc_unbiased.core.kernel_spec import Gaussian
from pymc_unbiased.core.prior_structure import Gradients
from pymc_unbiased.model.charts import charted_view
from pymc_unbiased.model.compiled import CompiledModel
from pymc_unbiased.model.density import total
from pymc_unbiased.model.gradients import differentiate
from pymc_unbiased.model.priors import Block, gaussian_prior, independent

# The curvature of priors that are not Gaussian is computed exactly in up to this many coordinates.
MAX_NON_GAUSSIAN = 24

_STRUCTURES: weakref.WeakKeyDictionary[CompiledModel, "ModelStructure"] = (
    weakref.WeakKeyDictionary()
)


def read_structure(model: Any, problem: CompiledModel) -> "ModelStructure":
    if problem not in _STRUCTURES:
        _STRUCTURES[problem] = ModelStructure(model, problem)
    return _STRUCTURES[problem]


def needed_structure(model: Any, problem: CompiledModel, choice: Choice) -> "ModelStructure | None":
    """Return the structure, compiled for the chosen kernel, if that goes without a gradient."""
    if problem.follows_gradient or not problem.continuous:
        return None
    structure = read_structure(model, problem)
    structure.prepare(choice)
    return structure


class ModelStructure:
    """See `PriorStructure`."""

    @graphs.flags()
    def __init__(self, model: Any, problem: CompiledModel) -> None:
        self._probes = list(problem.routines.probes.around())
        self._backend = problem.routines.backend
        self._layout, self._records = problem.layout, problem.records
        self._size, model = problem.continuous, charted_view(model, problem.layout.charts)
        self._inputs = {x.name: source for x, source in problem.inputs.items()}
        moved = [x for x in problem.inputs if x in problem.moved and x.dtype.startswith("float")]
        self._names = {x.name: model.values_to_rvs[x].name for x in moved}
        self._builders: dict[str, tuple[Callable[..., Block], slice]] = {}
        self._parameters: list[Variable] = []
        self._parents: dict[str, list[str]] = {}
        for value in moved:
            prior = gaussian_prior(model, model.values_to_rvs[value])
            found = model.replace_rvs_by_values(prior.parameters) if prior else []
            if prior and not graphs.calls_python(found):
                count = len(self._parameters)
                self._builders[value.name] = prior.build, slice(count, count + len(found))
                self._parameters += graphs.freeze(found, problem.inputs)
                self._parents[value.name] = [
                    x.name for x in problem.inputs if any(graphs.depends_on(y, [x]) for y in found)
                ]
        parents = dict.fromkeys(name for names in self._parents.values() for name in names)
        self._hyperparameters = self._layout.indices(parents)
        # The coordinates whose Gaussian prior has hyperparameters.
        self.conditional = np.zeros(self._size, bool)
        self.conditional[self._layout.indices(x for x in self._parents if self._parents[x])] = True
        self._moving_parents = {x.name: model.values_to_rvs[x].name for x in problem.moved}
        self.has_outside_parents = any(name not in self._moving_parents for name in parents)
        self._known: tuple[bytes, dict[str, Block]] | None = None

        others = [x for x in moved if x.name not in self._builders]
        others.sort(key=lambda x: self._layout.fields[x.name].size)
        sizes = np.cumsum([self._layout.fields[x.name].size for x in others])
        terms = dict(problem.terms)
        large = [
            x
            for x, size in zip(others, sizes, strict=True)
            if size > MAX_NON_GAUSSIAN and not graphs.calls_python([terms[model.values_to_rvs[x]]])
        ]
        self.approximated = self._layout.indices(x.name for x in large)
        left_out = total([terms.pop(model.values_to_rvs[x]) for x in large])
        self._totals = graphs.freeze([total([*terms.values()]), left_out], problem.inputs)

    def require_gaussian(self) -> None:
        """Refuse unless the moved variables' prior is Gaussian, given the other variables."""
        for value, name in self._names.items():
            moving = [x for x in self._parents.get(value, ()) if x in self._moving_parents]
            if value not in self._builders:
                why = "is not a Normal, MvNormal, LogNormal or GaussianRandomWalk as PyMC has them"
            elif moving:
                why = f"depends on {self._moving_parents[moving[0]]!r}, which this step also moves"
            else:
                continue
            raise ModelError(
                f'`reference="prior"` needs a Gaussian prior, and that of {name!r} {why}. Use the '
                'default, `reference="fitted"`, or leave the variable to another step.'
            )

    @functools.cached_property
    def _evaluate(self) -> Callable[..., list[np.ndarray]]:
        return graphs.interpret(list(self._inputs.values()), self._parameters)

    def prior(self, point: np.ndarray) -> Gaussian:
        values, key = self._layout.parts(point), point[self._hyperparameters].tobytes()
        if self._known is None or self._known[0] != key:
            blocks = {}
            with np.errstate(all="ignore"):
                found = self._evaluate(*values.values()) if self._parameters else []
                for name, (build, own) in self._builders.items():
                    blocks[name] = build(values[name].shape, *found[own])
            self._known = key, blocks
        known = self._known[1]
        parts = [known.get(x) or independent(values[x].shape, values[x], 1.0) for x in self._names]
        return Gaussian.diagonal(
            np.concatenate([np.empty(0), *(part.center for part in parts)]),
            np.concatenate([np.empty(0), *(part.scale for part in parts)]),
        )._replace(correlation=Correlation.join([(x.lengths, x.links) for x in parts]))

    def outputs(self, states: np.ndarray) -> np.ndarray:
        return self._records.outputs(states)

    @functools.cached_property
    @graphs.flags()
    def _compiled(self) -> tuple[Routine, bool, int]:
        (rest, left_out), outputs = self._records.given_outputs(self._totals)
        moved, count = [self._inputs[name] for name in self._names], outputs.type.shape[0]
        grads: dict[Variable, Variable] = {}
        if not graphs.calls_python([rest]):
            (rest,), grads = differentiate([rest], [*moved, outputs])
        differentiable = len(grads) > len(moved)
        (left_out,), own = differentiate([left_out], moved)
        written = [(left_out, 1 + self._size + count, 1)]
        for name, source in zip(self._names, moved, strict=True):
            start, size = self._layout.slices[name].start, self._layout.fields[name].size
            if source in own:
                written.append((own[source], 2 + self._size + count + start, size))
            if differentiable:
                written.append((grads[source], 1 + start, size))
        if differentiable:
            written += [(rest, 0, 1), (grads[outputs], 1 + self._size, count)]
        sources = {x: self._layout.slices[name].start for name, x in self._inputs.items()}
        sources |= {outputs: self._layout.size} if count else {}
        probes = [{**probe, outputs: np.linspace(0.3, 0.7, count)} for probe in self._probes]
        written = [output for output in written if output[2]]
        routine = Routine.checked(
            sources, written, probes, name="prior gradient", backend=self._backend, lenient=True
        )
        return routine, differentiable, count

    @property
    def differentiable(self) -> bool:
        return self._compiled[1]

    def prepare(self, choice: Choice) -> None:
        """Compile or check what the chosen kernel will ask of it."""
        if not choice.from_prior:
            self._load()
        elif not choice.independent:
            self.require_gaussian()

    def _load(self) -> None:
        """Compile now, so that forked workers inherit the code."""
        run_rows(self._compiled[0].address, np.empty((0, 0)), np.empty((0, 0)))
        _ = self._evaluate

    def grads(self, point: np.ndarray, positions: np.ndarray, outputs: np.ndarray) -> Gradients:
        routine, _, count = self._compiled
        size, end = self._size, 1 + self._size + count
        rows = np.empty((len(positions), len(point) + count))
        rows[:, :size], rows[:, size : len(point)] = positions, point[size:]
        rows[:, len(point) :] = outputs
        found = np.zeros((len(rows), end + 1 + size))
        run_rows(routine.address, rows, found)
        return Gradients(
            found[:, 0],
            found[:, 1 : 1 + size],
            found[:, 1 + size : end],
            found[:, end],
            found[:, end + 1 :],
        )
