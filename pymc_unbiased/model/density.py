"""A model's log density as graphs, and the check of the indices in them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.callback import placeholder_results
from pymc_unbiased.compiler.indices import indexers
from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.charts import factor_terms
from pymc_unbiased.model.covariances import normal_terms


@placeholder_results()
def check_indices(
    named: Sequence[tuple[str, Variable]], inputs: Mapping[Variable, Variable], at: graphs.Probe
) -> None:
    """Refuse an index that is always out of range, without calling any solver."""
    frozen = graphs.freeze([x for _, x in named], inputs)
    graphs.check_indices(zip((name for name, _ in named), frozen, strict=True), at)


def stated_expressions(
    model: Any, estimated: Mapping[str, Variable] | None
) -> list[tuple[str, Variable]]:
    """Return the parameters of each variable, the Potentials and the quantities, by name."""
    named = [(rv.name, x) for rv in model.basic_RVs for x in rv.owner.inputs if hasattr(x, "dtype")]
    named += [(x.name, x) for x in model.potentials]
    # A step has no quantities, but PyMC goes on to compute the Deterministics unchecked.
    named += (estimated or {x.name: x for x in model.deterministics}).items()
    expressions = model.replace_rvs_by_values([x for _, x in named])
    return [(name, x) for (name, _), x in zip(named, expressions, strict=True)]


def log_density_terms(model: Any) -> dict[Variable, Variable]:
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
    return terms | normal_terms(model) | factor_terms(model)


def total(terms: Sequence[Variable]) -> Variable:
    return pt.add(pt.zeros((), "float64"), *(graphs.tensor(term).sum() for term in terms))


def support_terms(
    model: Any, terms: Mapping[Variable, Variable], variables: Sequence[Variable]
) -> list[Variable]:
    """Return the terms to evaluate first: those of `variables`, and those that limit an index.

    An index or a user's function must never see a value that the model rules out.
    """
    first, sources = [terms[rv] for rv in variables], indexers(list(terms.values()))
    first += [
        term
        for rv, term in terms.items()
        if sources and term not in first and graphs.depends_on(term, sources)
        if rv not in model.observed_RVs or not indexers([term])
    ]
    return [term for term in first if not graphs.calls_python([term])]
