"""`predictive`: a fresh replicate of an observed variable, for use in quantities."""

from collections.abc import Sequence
from typing import Any

from pytensor.compile.ops import ViewOp
from pytensor.graph import Variable, ancestors
from pytensor.graph.traversal import toposort

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.model.fresh_draws import copied


class Replicate(ViewOp):
    """Marks a variable to be drawn again, once its model is known."""


def predictive(observed_variable: Any) -> Variable:
    """Return a fresh replicate of the data, for use in the `quantities` of `estimate`.

    It is drawn from the variable's likelihood, given the free variables and the data of any other
    observed variable that it reads. Each call gives an independent replicate, so keep the result
    to use one replicate in several places.

    Parameters
    ----------
    observed_variable : TensorVariable
        A variable that was given ``observed=``. If values were missing, those are drawn too.

    Returns
    -------
    TensorVariable
        Of the data's shape.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> with pm.Model():
    ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 2, 6])
    ...     quantities = {"as_large": pmu.predictive(y).max() >= 6}
    ...     fit = pmu.estimate(quantities=quantities, random_seed=1, progressbar=False)
    >>> round(float(fit.estimate["as_large"]), 1)
    0.5
    """
    if not (isinstance(observed_variable, Variable) and graphs.is_random(observed_variable)):
        raise _not_observed(f"{observed_variable!r:.40}")
    return Replicate()(observed_variable)


def _not_observed(what: str) -> InvalidInputError:
    return InvalidInputError(
        "`predictive` takes an observed variable of the model, as in `predictive(model['y'])`, not "
        f"{what}. For any other new draw, use `.dist()`, as in `pm.Normal.dist(mu, sigma)`."
    )


def replicates_in(expression: Variable) -> list[Variable]:
    return [x for x in ancestors([expression]) if x.owner and isinstance(x.owner.op, Replicate)]


def with_replicates(model: Any, expressions: Sequence[Variable]) -> list[Variable]:
    """Put a new draw in the place of each mark, leaving the model's own variables as they are."""
    copies: dict[Variable, Variable] = {}
    for node in toposort(expressions, model.basic_RVs):
        inputs = [copies.get(x, x) for x in node.inputs]
        if isinstance(node.op, Replicate):
            copies[node.outputs[0]] = _drawn_again(model, node.inputs[0])
        elif inputs != node.inputs:
            copies |= zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True)
    return [copies.get(x, x) for x in expressions]


def _drawn_again(model: Any, y: Variable) -> Variable:
    # PyMC splits data with missing values in two, and joins them in a Deterministic.
    halves = [model.named_vars.get(f"{y.name}_{half}") for half in ("observed", "unobserved")]
    if y not in model.observed_RVs and halves[0] not in model.observed_RVs:
        raise _not_observed(repr(y.name or "an expression"))
    own = [y] if y in model.observed_RVs else halves
    given = [x for x in (*model.basic_RVs, *model.deterministics) if x not in (y, *own)]
    return copied([y], given)[0]
