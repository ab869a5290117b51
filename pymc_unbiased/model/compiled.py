"""A PyMC model as a flat, compiled target."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.routine import BACKENDS, Output
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.core.layout import Field, Layout
from pymc_unbiased.core.target import LOG_PRIOR, LOWER, POINT, SEED, UPPER, Target
from pymc_unbiased.model.branches import branch_jumps, branches
from pymc_unbiased.model.charts import PointLayout, charted_view, multivariate_charts
from pymc_unbiased.model.density import (
    check_indices,
    log_density_terms,
    stated_expressions,
    support_terms,
    total,
)
from pymc_unbiased.model.discrete import read_sites, site_score
from pymc_unbiased.model.effects import find_effects, find_hubs
from pymc_unbiased.model.fresh_draws import seeded
from pymc_unbiased.model.gradients import differentiate
from pymc_unbiased.model.normal_scores import NORMAL_SCORES, uniform_names
from pymc_unbiased.model.precision import near_the_limit, within_precision
from pymc_unbiased.model.prior_draws import draw_from_prior
from pymc_unbiased.model.quantities import in_values
from pymc_unbiased.model.routines import Probes, Routines
from pymc_unbiased.model.rows import condensed
from pymc_unbiased.model.starts import is_flat
from pymc_unbiased.model.supports import angle_names, refuse_false_densities
from pymc_unbiased.model.terms.records import Records, has_brackets

MAX_DIMENSION, MAX_QUANTITIES = 100_000, 1_000_000
# Finite differences fill in for a few coordinates without a gradient, among many with one.
DIFFERENCED_SHARE = 0.2
# Instructions in an evaluation, some 50 microseconds' worth, above which a model is costly.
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
    multivariate : bool
        Whether they hold simplexes and Cholesky factors in our own charts.
    recentre : bool
        Whether kernels may recentre its random effects.
    backend : str, optional
        By default, the user's setting when the model is compiled.
    """

    @graphs.flags()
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
        multivariate: bool = False,
        recentre: bool = False,
        backend: str | None = None,
    ) -> None:
        moved = model.value_vars if moved is None else moved
        refuse_false_densities([model.values_to_rvs[value] for value in moved], model.basic_RVs)
        continuous = [value for value in moved if value.dtype.startswith("float")]
        discrete = [value for value in moved if value not in continuous]
        values = list(dict.fromkeys([*continuous, *discrete, *model.value_vars]))
        fields = [Field(x.name, np.shape(start[x.name]), x.dtype) for x in values]
        # An expression of a value variable itself, such as `model.logp()`, means PyMC's values.
        stated = [*model.basic_RVs, *model.potentials, *(estimated or {}).values()]
        read = set(ancestors(stated))
        unread = [x for x in continuous if x not in read]
        charts = multivariate_charts(
            model, {x: np.shape(start[x.name]) for x in unread if multivariate}
        )
        charts |= dict.fromkeys(uniform_names(model, unread) if probit else [], NORMAL_SCORES)
        self.layout, model = PointLayout(fields, charts), charted_view(model, charts)
        self.start = self.layout.flatten(start)
        at = self.layout.parts(self.start.copy())
        point = {value: np.asarray(at[value.name], value.dtype) for value in values}
        _check_size("free values", self.layout.size, MAX_DIMENSION, "Use a smaller model.")
        self.continuous = sum(point[value].size for value in continuous)
        self.sites = read_sites(model, discrete, self.layout, point)

        inputs = {x: pt.TensorType("float64", point[x].shape)(x.name) for x in values}
        # The offset in a state of each variable that the routines read.
        self.sources = {inputs[x]: POINT + self.layout.slices[x.name].start for x in values}
        self.inputs, self._at = inputs, {inputs[x]: at[x.name] for x in values}
        # Check indices first as the user wrote them: a rewrite may turn bad ones into a slice.
        check_indices(stated_expressions(model, estimated), inputs, self._at)
        terms = log_density_terms(model)
        self.angles = self.layout.indices(angle_names(model, continuous))
        self.flat_priors = {
            model.rvs_to_values[x].name: x.name for x in model.free_RVs if is_flat(x)
        }
        self.calls_python = graphs.calls_python(list(terms.values()))
        self._outputs: dict[str, list[Output]] = {}
        self.moved, self.terms = [*continuous, *discrete], terms
        check_indices([(rv.name, term) for rv, term in terms.items()], inputs, self._at)
        self._read_density(model, continuous if gradient else [])
        self._read_discrete(model, discrete, point)
        self._read_quantities(model, estimated or {}, drawn or {})
        recentre = recentre and self.follows_gradient and not len(self._differenced)
        frames = find_effects(model, inputs, self._at) if recentre else {}
        self.effects = [self.layout.indices([x.name]) for x in frames]
        sizes = {x: point[x].size for x in continuous if recentre}
        self.hubs = self.layout.indices(find_hubs(model, sizes, {x.name for x in frames}))
        if prior_draws:
            self.sources[seed := pt.dvector(shape=(2,))] = LOWER
            new = draw_from_prior(model, self.moved, inputs, seed)
            self._outputs["prior"] = [(new, POINT, self.continuous + len(self.sites))]
        probes = Probes(self.layout, self.sites, self._at)
        self.routines = Routines(
            self.sources, self._outputs, probes, frames, self.continuous, backend
        )

    def _read_density(self, model: Any, differentiated: Sequence[Variable]) -> None:
        inputs, terms = self.inputs, self.terms
        own = {model.values_to_rvs[value] for value in self.moved}
        frozen = dict(zip(terms, graphs.freeze(list(terms.values()), inputs), strict=True))
        frozen |= {rv: condensed(frozen[rv], inputs.values()) for rv in model.observed_RVs}
        sides = [[x for rv, x in frozen.items() if (rv in own) == side] for side in (True, False)]
        totals = within_precision([total(side) for side in sides], list(inputs.values()))
        self.bracketed = has_brackets({rv.name: term for rv, term in terms.items()})
        differentiated = [] if self.bracketed else differentiated
        offset = POINT + self.layout.size + self.continuous
        self.records = Records(totals, self._at, offset, bool(differentiated))
        self.records.find_aliases(model, inputs)
        rest = self.records.given_outputs(totals)[0] if self.records.entries else None
        self.solves_apart = rest is not None and not graphs.calls_python(rest)
        self.sources |= self.records.inputs
        (prior, likelihood), records = self.records.solving(totals)
        lower, upper = self.records.bounds(likelihood, records)
        (prior, lower, upper, *records), gradients = differentiate(
            [prior, lower], [inputs[x] for x in differentiated], [upper, *records]
        )
        lacking = self.layout.indices(x.name for x in differentiated if inputs[x] not in gradients)
        has_gradient = bool(gradients) and len(lacking) <= DIFFERENCED_SHARE * self.continuous
        coarse = [call.term for call in self.records.coarse if call.has_vjp]
        self.follows_gradient = has_gradient and all(x.vjp is not None for x in coarse)
        self.follows_coarse_gradient = has_gradient and all(
            x.coarse.vjp is not None for x in coarse
        )
        self.coarse_records = [(call.known, call.found) for call in self.records.coarse]
        self._differenced = lacking if has_gradient else np.arange(self.continuous)
        is_coarse_only = has_gradient and not self.follows_gradient
        self.lacks_gradient = np.arange(self.continuous) if is_coarse_only else lacking
        header = [(prior, LOG_PRIOR, 1), (lower, LOWER, 1), (upper, UPPER, 1)]
        header += self.records.placed(records)
        if has_gradient:
            self._outputs["gradient"] = header + [
                (gradient, self.sources[x] + self.layout.size, self.layout.fields[x.name].size)
                for x, gradient in gradients.items()
            ]
        # A routine without the gradient is worth compiling only if most evaluations need none.
        if not has_gradient or len(lacking) or len(self.sites) or self.calls_python:
            self._outputs["density"] = header

    def _read_discrete(self, model: Any, discrete: Sequence[Variable], point: graphs.Probe) -> None:
        self.sites["scored"] *= not self.bracketed
        unbounded, scores = [], []
        for number, value in enumerate(discrete):
            (places,) = np.nonzero(self.sites["variable"] == number)
            sites = self.sites[places]
            if not np.isfinite(sites["upper"] - sites["lower"]).all():
                unbounded.append(model.values_to_rvs[value])
            if sites["scored"].any():
                score = site_score(value, [*self.terms.values()], point)
                (score,), _ = self.records.solving(graphs.freeze([score], self.inputs))
                scores.append((score, int(places[0]), len(places)))
        checked_first = model.free_RVs if self.calls_python else unbounded
        if support := support_terms(model, self.terms, checked_first):
            (prior,) = graphs.freeze([total(support)], self.inputs)
            self._outputs["support"] = [(prior, LOG_PRIOR, 1)]
        self._outputs["site_scores"] = scores

    def _read_quantities(
        self, model: Any, estimated: Mapping[str, Variable], drawn: Mapping[str, Variable]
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
        self._reads_seed = any(map(graphs.is_random, frozen.values()))
        if self._reads_seed:
            self.sources[seed := pt.dscalar()] = SEED
            frozen = seeded(frozen, seed, self._at)
        frozen = self.records.from_stored(frozen)
        self._estimated = [frozen[name] for name in estimated]
        self.quantities_call_python = graphs.calls_python(list(frozen.values()))
        self.solves_apart &= not self.quantities_call_python
        # The elements that can jump or kink as the point moves.
        self.stepped = self.quantities.indices(
            name for name in estimated if branches(frozen[name], self.sources)
        )
        self.events = self.quantities.indices(
            name
            for name, x in estimated.items()
            if x.dtype == "bool" or (x in model.free_RVs and not x.dtype.startswith("float"))
        )
        self._outputs["quantities"] = [
            (frozen[field.name], self.quantities.slices[field.name].start, field.size)
            for field in self.quantities
        ]

    @property
    def batched(self) -> bool:
        return bool(self.records.batched)

    def branch_jumps(self, state: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Return how far branches can move the estimated `elements`, or NaN if that is unknown."""
        at = graphs.unravel(self.sources, state)
        jumps = np.zeros(self.estimated)
        for output, place in zip(self._estimated, self.quantities.slices.values(), strict=False):
            if ((place.start <= elements) & (elements < place.stop)).any():
                jumps[place] = branch_jumps(output, at).ravel()
        return jumps[elements]

    def vast_shape(self, states: np.ndarray) -> str | None:
        """Name a variable whose density is about to lose its precision at one of the states."""
        offsets = {x: self.sources[x] for x in self.inputs.values()}
        at = [graphs.unravel(offsets, state) for state in states]
        vast = (rv.name for rv, x in self.terms.items() if near_the_limit(x, self.inputs, at))
        return next(vast, None)

    @property
    def backend(self) -> str:
        """The slowest backend that any of the routines runs on."""
        return min((x.backend for x in self.routines.compiled.values()), key=BACKENDS.index)

    @property
    def target(self) -> Target:
        """The model's machine code in this process, compiled on first use."""
        address = {name: routine.address for name, routine in self.routines.compiled.items()}
        address["reads_seed"] = int(self._reads_seed)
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
            angles=np.array(self.angles),
            **{name: address.get(name, 0) for name in Target._field_defaults},
        )

    @property
    def work(self) -> float:
        return (
            math.inf if self.calls_python else max(x.work for x in self.routines.compiled.values())
        )

    @property
    def costly(self) -> bool:
        return self.work > COSTLY_WORK

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what only tuning reads."""
        return {k: v for k, v in self.__dict__.items() if k != "terms"}


def _check_size(what: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise ModelError(f"The model has {size:,} {what}, and the limit is {limit:,}. {remedy}")
