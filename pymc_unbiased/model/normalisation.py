"""Whether a model's prior is proper, and which part of it may not integrate to one."""

from typing import Any

from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.multivariate import CARRV, ICARRV, LKJCorrRV
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Variable, ancestors

from pymc_unbiased.core.errors import ModelError
from pymc_unbiased.model.charts import charted_view
from pymc_unbiased.model.starts import is_flat

# PyMC may leave a constant out of these densities, or a user wrote them.
UNNORMALISED = CARRV | ICARRV | LKJCorrRV | CustomDistRV | CustomSymbolicDistRV


def unnormalised_prior(model: Any) -> Any | None:
    """Return a model of the priors whose mass is in doubt and of their parents, if any."""
    doubted = []
    for rv in model.basic_RVs:
        own = ancestors([rv], blockers=[x for x in model.basic_RVs if x is not rv])
        parts = [x for x in own if x.owner and (x is rv or x not in model.basic_RVs)]
        if any(map(is_flat, parts)):
            raise ModelError(
                f"{rv.name!r} has an improper prior, under which a marginal likelihood is not "
                "defined. Give it a proper one: a Potential does not count as a prior."
            )
        if rv in model.free_RVs and (any(map(_lacks_constant, parts)) or _may_cut(model, rv)):
            doubted.append(rv)
    if not doubted:
        return None
    view, needed = charted_view(model, {}), set(ancestors(doubted))
    view.free_RVs = [rv for rv in model.free_RVs if rv in needed]
    view.observed_RVs, view.potentials, view.deterministics = [], [], []
    return view


def _lacks_constant(variable: Variable) -> bool:
    return isinstance(variable.owner.op, UNNORMALISED)


def _may_cut(model: Any, rv: Variable) -> bool:
    """A transform other than the default, such as `ordered`, may leave out part of the support."""

    def kind(transform: Any) -> tuple[Any, ...]:
        return type(transform), getattr(getattr(transform, "args_fn", None), "__code__", None)

    transform = model.rvs_to_transforms[rv]
    return transform is not None and kind(transform) != kind(_default_transform(rv.owner.op, rv))
