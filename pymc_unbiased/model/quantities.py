"""What a user asks to have estimated: names and expressions, checked against the model."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pytensor.graph import Variable, graph_inputs

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.indices import value_ancestors
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.model.predictive import replicates_in, with_replicates

RESERVED_NAMES = ("chain", "draw", "replicate")


def read_quantities(
    model: Any, var_names: str | Iterable[str] | None, quantities: Mapping[str, Variable] | None
) -> dict[str, Variable]:
    """Return the expressions to estimate, by name."""
    estimated = _select(model, var_names) | _check_quantities(model, quantities)
    if not estimated:
        raise InvalidInputError("There is nothing to estimate: give `var_names` or `quantities`.")
    return estimated


def _select(model: Any, var_names: str | Iterable[str] | None) -> dict[str, Variable]:
    known = {variable.name: variable for variable in model.free_RVs + model.deterministics}
    if var_names is None:
        return {name: x for name, x in known.items() if not getattr(x.tag, "is_seed", False)}
    is_list = isinstance(var_names, Iterable) and not isinstance(var_names, str | Variable)
    names = [getattr(name, "name", name) for name in (var_names if is_list else [var_names])]
    for name in names:
        if name not in known:
            closest = difflib.get_close_matches(str(name), known, n=8, cutoff=0)
            raise InvalidInputError(
                f"{name!r} in `var_names` is not a free variable or a Deterministic of the model. "
                f"The closest are {', '.join(map(repr, closest))}."
            )
    return {str(name): known[name] for name in names}


def _check_quantities(model: Any, quantities: Mapping[str, Variable] | None) -> dict[str, Variable]:
    example = "as in `quantities={'p': tau > 1}`"
    if not isinstance(quantities, Mapping | None):
        raise InvalidInputError(f"`quantities` must map names to expressions, {example}.")
    for name, expression in (quantities or {}).items():
        if not isinstance(name, str) or not name or "/" in name:
            raise InvalidInputError(f"The name {name!r} in `quantities` must be text without '/'.")
        if model.named_vars.get(name, expression) is not expression or name in model.coords:
            raise InvalidInputError(f"The model already uses the name {name!r}. Choose another.")
        if not isinstance(expression, Variable):
            raise InvalidInputError(
                f"The quantity {name!r} must be a PyTensor expression of the model's variables, "
                f"{example}, not {type(expression).__name__}. For equality, use `pm.math.eq`."
            )
        _refuse_observed(model, name, expression)
    return dict(quantities or {})


def _refuse_observed(model: Any, name: str, expression: Variable) -> None:
    """An observed variable means the data in a Deterministic, but is ambiguous in a quantity."""
    known = [*model.basic_RVs, *model.deterministics, *replicates_in(expression)]
    used = set(value_ancestors([expression], known))
    for rv in model.observed_RVs:
        if rv in used:
            raise InvalidInputError(
                f"The quantity {name!r} uses the observed variable {rv.name!r}, which could mean "
                "the data or a new draw of them. For the data, write the array itself. For a new "
                f"draw, write `pmu.predictive({rv.name})`."
            )


def in_values(model: Any, named: Mapping[str, Variable]) -> dict[str, Variable]:
    """Rewrite expressions as functions of the value variables, and of any fresh draws."""
    replicated = with_replicates(model, list(named.values()))
    expressions = dict(zip(named, model.replace_rvs_by_values(replicated), strict=True))
    for name, expression in expressions.items():
        if name in RESERVED_NAMES:
            raise InvalidInputError(f"The result has a dimension {name!r}. Rename that variable.")
        # Only a model names its random variables, and this one's have been replaced.
        for x in value_ancestors([expression]):
            if x.name and graphs.is_draw(x):
                raise ModelError(
                    f"{name!r} uses {x.name!r}, which is another model's variable. Use this "
                    "model's, or `.dist()` for a fresh draw."
                )
        loose = [
            x
            for x in graph_inputs([expression])
            if not (hasattr(x, "data") or hasattr(x, "get_value") or x in model.value_vars)
        ]
        if loose:
            raise ModelError(f"{name!r} uses {loose[0]}, which is not a variable of the model.")
        if str(getattr(expression, "dtype", "complex")).startswith("complex"):
            raise ModelError(f"{name!r} is not a real array. Estimate its parts separately.")
    return expressions
