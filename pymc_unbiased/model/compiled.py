"""A PyMC model as a flat, compiled target."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.core.target import LOG_PRIOR, LOWER, POINT, UPPER, Target
from pymc_unbiased.model import graphs
from pymc_unbiased.model.compiler import Routine, checked_routine
from pymc_unbiased.model.covariances import normal_terms
from pymc_unbiased.model.discrete import read_sites, site_score
from pymc_unbiased.model.effects import find_effects
from pymc_unbiased.model.gradients import differentiate
from pymc_unbiased.model.normal_scores import PointLayout, scored_view, uniform_names
from pymc_unbiased.model.prior_draws import draw_from_prior
from pymc_unbiased.model.quantities import in_values
from pymc_unbiased.model.recentring import recentring_routines
from pymc_unbiased.model.supports import one_turn, refuse_point_masses
from pymc_unbiased.model.terms.records import Records, has_brackets

MAX_DIMENSION, MAX_QUANTITIES = 100_000, 1_000_000
# Finite differences fill in for a few coordinates without a gradient, among many with one.
DIFFERENCED_SHARE = 0.2
# Instructions in an evaluation, some 50 microseconds' worth, above which they rule a default run.
COSTLY_WORK = 500_000


class CompiledModel:
    """A model's log density and quantities, with its data as they are now. See `Problem`.

    Parameters
    ----------
    model : pymc.Model
    start : mapping
        A value for each value variable, by name, which fixes the shapes.
    estimated, drawn : mapping
        Named expressions of the model's variables. Together they are the quantities.
    moved : sequence of value variables, optional
        Those that the kernels update; by default, all.
    gradient : bool
        Whether to use the gradient where there is one.
    prior_draws : bool
        Whether kernels will propose from the prior.
    probit : bool
        Whether points hold moved uniform variables as normal scores.
    recentre : bool
        Whether kernels may recentre its random effects.
    """

    def __init__(
        self,
        model: Any,
        start: Mapping[str, np.ndarray],
        estimated: Mapping[str, Variable] | None = None,
        drawn: Mapping[str, Variable] | None = None,
        *,
        moved: Sequence[Variable] | None = None,
        gradient: bool = True,
        prior_draws: bool = False,
        probit: bool = False,
        recentre: bool = False,
    ) -> None:
        moved = model.value_vars if moved is None else moved
        refuse_point_masses([model.values_to_rvs[value] for value in moved], model.basic_RVs)
        continuous = [value for value in moved if value.dtype.startswith("float")]
        discrete = [value for value in moved if value not in continuous]
        values = list(dict.fromkeys([*continuous, *discrete, *model.value_vars]))
        fields = [Field(x.name, np.shape(start[x.name]), x.dtype) for x in values]
        self.layout = PointLayout(fields, uniform_names(model, continuous) if probit else [])
        model = scored_view(model, self.layout.scored)
        at = self.layout.parts(self.layout.flatten(start))
        point = {value: np.asarray(at[value.name], value.dtype) for value in values}
        _check_size("free values", self.layout.size, MAX_DIMENSION, "Use a smaller model.")
        self.continuous = sum(point[value].size for value in continuous)
        self.sites = read_sites(model, discrete, self.layout, point)

        inputs = {x: pt.TensorType("float64", point[x].shape)(x.name) for x in values}
        self._inputs = {inputs[x]: POINT + self.layout.slices[x.name].start for x in values}
        terms = _log_density_terms(model)
        terms |= one_turn(model, moved, terms)
        self.calls_python = graphs.calls_python(list(terms.values()))
        self._outputs: dict[str, list[tuple[Variable, int, int]]] = {}
        self.inputs, self.moved, self.terms = inputs, [*continuous, *discrete], terms
        self._at = {inputs[x]: at[x.name] for x in values}
        self._read_density(model, terms, continuous if gradient else [])
        self._read_discrete(model, terms, discrete, point)
        self._read_quantities(model, estimated or {}, drawn or {})
        recentre = recentre and self.follows_gradient and not len(self._differenced)
        self._frames = find_effects(model, inputs, self._at) if recentre else {}
        self.effects = [self.layout.indices([x.name]) for x in self._frames]
        if prior_draws:
            self._inputs[seed := pt.dvector(shape=(2,))] = LOWER
            new = draw_from_prior(model, self.moved, inputs, seed)
            self._outputs["prior"] = [(new, POINT, self.continuous + len(self.sites))]

    def _read_density(
        self,
        model: Any,
        terms: Mapping[Variable, Variable],
        differentiated: Sequence[Variable],
    ) -> None:
        inputs, own = self.inputs, {model.values_to_rvs[value] for value in self.moved}
        sides = [[x for rv, x in terms.items() if (rv in own) == side] for side in (True, False)]
        totals = graphs.freeze([total(side) for side in sides], inputs)
        self.bracketed = has_brackets({rv.name: term for rv, term in terms.items()})
        differentiated = [] if self.bracketed else differentiated
        offset = POINT + self.layout.size + self.continuous
        self.records = Records(totals, self._at, offset, bool(differentiated))
        self.records.recognise(model, inputs)
        self._inputs |= self.records.inputs
        (prior, likelihood), records = self.records.solving(totals)
        lower, upper = self.records.bounds(likelihood, records)
        (prior, lower, upper, *records), gradients = differentiate(
            [prior, lower], [inputs[x] for x in differentiated], [upper, *records]
        )
        lacking = self.layout.indices(x.name for x in differentiated if inputs[x] not in gradients)
        self.follows_gradient = (
            bool(gradients) and len(lacking) <= DIFFERENCED_SHARE * self.continuous
        )
        self._differenced = lacking if self.follows_gradient else np.arange(self.continuous)
        header = [(prior, LOG_PRIOR, 1), (lower, LOWER, 1), (upper, UPPER, 1)]
        header += self.records.placed(records)
        if self.follows_gradient:
            self._outputs["gradient"] = header + [
                (gradient, self._inputs[x] + self.layout.size, self.layout.fields[x.name].size)
                for x, gradient in gradients.items()
            ]
        # A routine without the gradient is worth compiling only if most evaluations need none.
        if not self.follows_gradient or len(lacking) or len(self.sites):
            self._outputs["density"] = header

    def _read_discrete(
        self,
        model: Any,
        terms: Mapping[Variable, Variable],
        discrete: Sequence[Variable],
        point: Mapping[Variable, np.ndarray],
    ) -> None:
        inputs, unbounded, scores = self.inputs, [], []
        self.sites["scored"] *= not self.bracketed
        for number, value in enumerate(discrete):
            (places,) = np.nonzero(self.sites["variable"] == number)
            sites = self.sites[places]
            if not np.isfinite(sites["upper"] - sites["lower"]).all():
                unbounded.append(model.values_to_rvs[value])
            if sites["scored"].any():
                (score,) = graphs.freeze([site_score(value, [*terms.values()], point)], inputs)
                (score,), _ = self.records.solving([score])
                scores.append((score, int(places[0]), len(places)))
        # An index or a user's function must never see a value that its prior rules out.
        guarded = [terms[rv] for rv in (model.free_RVs if self.calls_python else unbounded)]
        indices = [model.rvs_to_values[rv] for rv in unbounded]
        guarded = [
            term
            for term in guarded
            if not graphs.calls_python([term]) and not graphs.indexes_by(term, indices)
        ]
        if guarded:
            (prior,) = graphs.freeze([total(guarded)], inputs)
            self._outputs["support"] = [(prior, LOG_PRIOR, 1)]
        self._outputs["site_scores"] = scores

    def _read_quantities(
        self,
        model: Any,
        estimated: Mapping[str, Variable],
        drawn: Mapping[str, Variable],
    ) -> None:
        named = in_values(model, {**estimated, **drawn})
        frozen = dict(zip(named, graphs.freeze(list(named.values()), self.inputs), strict=True))
        shapes = graphs.shapes_at(frozen, self._at)
        known_dims = model.named_vars_to_dims
        self.quantities = Layout(
            Field(name, shapes[name], x.dtype, tuple(known_dims.get(name, getattr(x, "dims", ()))))
            for name, x in named.items()
        )
        remedy = "Choose fewer with `var_names`."
        _check_size("quantities", self.quantities.size, MAX_QUANTITIES, remedy)
        self.estimated_names = tuple(estimated)
        self.estimated = len(self.quantities.indices(estimated))
        # These can hide a rare event behind a value that never seems to change.
        self.stepped = self.quantities.indices(
            name for name in estimated if graphs.can_jump(frozen[name], list(self._at))
        )
        frozen = self.records.reading(frozen)
        self._outputs["quantities"] = [
            (frozen[field.name], self.quantities.slices[field.name].start, field.size)
            for field in self.quantities
        ]

    @property
    def sources(self) -> Mapping[Variable, int]:
        """The offset in a state of each variable that the routines read."""
        return self._inputs

    @functools.cached_property
    def _routines(self) -> dict[str, Routine]:
        outputs = {name: listed for name, listed in self._outputs.items() if listed}
        # A check would cost a solve, and a wrong gradient or score would cost only speed.
        checks = {"gradient": 3, "density": 3, "quantities": None}
        if graphs.calls_python([x for listed in outputs.values() for x, _, _ in listed]):
            checks = {}
        probe = {x: np.array(value, float) for x, value in self._at.items()}
        for x, value in probe.items():
            if self._inputs[x] < POINT + self.continuous:
                value += 0.1 * np.sin(self._inputs[x] + np.arange(value.size)).reshape(value.shape)
        routines = {
            name: checked_routine(self._inputs, listed, probe, checks[name])
            if name in checks
            else Routine(self._inputs, listed)
            for name, listed in outputs.items()
        }
        if self.effects:
            routines |= recentring_routines(self._frames, self._inputs, probe, self.continuous)
        return routines

    @functools.cached_property
    def target(self) -> Target:
        """The model's machine code in this process, compiled on first use."""
        address = {name: routine.address for name, routine in self._routines.items()}
        return Target(
            support=address.get("support", 0),
            density=address.get("density") or address["gradient"],
            gradient=address.get("gradient") or address["density"],
            quantities=address.get("quantities", 0),
            site_scores=address.get("site_scores", 0),
            dimension=self.layout.size,
            state_size=self.records.span.stop + self.continuous * self.follows_gradient,
            quantity_count=self.quantities.size,
            differenced=np.array(self._differenced),
            **{name: address.get(name, 0) for name in Target._field_defaults},
        )

    @property
    def costly(self) -> bool:
        return self.calls_python or any(x.work > COSTLY_WORK for x in self._routines.values())

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the machine code, which belongs to this process, and what only tuning reads."""
        return {k: v for k, v in self.__dict__.items() if k not in ("_routines", "target", "terms")}


def _log_density_terms(model: Any) -> dict[Variable, Variable]:
    """Return the elementwise log density of each free variable, then of the rest."""
    variables = [*model.free_RVs, *model.observed_RVs, *model.potentials]
    terms = dict(zip(variables, model.logp(vars=variables, sum=False), strict=True))
    for variable, term in terms.items():
        if graphs.is_random(term):
            raise ModelError(
                f"The log density of {variable.name!r} is random, as with pm.Minibatch or "
                "pm.Simulator, so no chain can be unbiased for it. Use the full data and a "
                "likelihood that can be evaluated exactly."
            )
    return terms | normal_terms(model)


def total(terms: Sequence[Variable]) -> Variable:
    return pt.add(pt.zeros((), "float64"), *(graphs.tensor(term).sum() for term in terms))


def _check_size(what: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise ModelError(f"The model has {size:,} {what}, and the limit is {limit:,}. {remedy}")
