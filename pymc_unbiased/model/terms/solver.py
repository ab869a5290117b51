"""`Solver`: a plain Python function as a model's forward map."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.checks import whole_number
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.model.terms.function import (
    FLOAT,
    Place,
    UserFunction,
    as_tensors,
    checked_result,
    places,
    same_arguments,
    unpack,
)
from pymc_unbiased.model.terms.term import Term

SHAPE_REMEDY = (
    "It must return the same real arrays every time, as `shape` or `dims` state them. If their "
    "size follows the data, say so, as in `shape=x.shape`."
)


class SolverTerm(Term):
    """A forward map. `keys` names its outputs, and is None if it returns a single array."""

    def __init__(
        self,
        user: UserFunction,
        inputs: Sequence[Variable],
        output_ndims: Sequence[int],
        keys: Sequence[str] | None,
    ) -> None:
        super().__init__(user, inputs, output_ndims)
        self.keys = keys

    def solve(self, buffer: np.ndarray, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        """Run the function on the inputs in `buffer`, and write its outputs there."""
        result = self.user.run(buffer, inputs)
        span, shape, _, _ = outputs[0]
        # The usual results skip the general checks, which cost more than a small solve.
        if self.keys is None:
            if type(result) is np.ndarray and result.shape == shape and result.dtype == FLOAT:
                buffer[span] = result.ravel()
                return
            if isinstance(result, float) and not shape:
                buffer[span.start] = result
                return
        try:
            for (span, shape, _, _), value in zip(outputs, self._parts(result), strict=True):
                failed = isinstance(value, float | np.floating) and value != value
                buffer[span] = value if failed else checked_result(value, shape).ravel()
        except ValueError as fault:
            raise self.user.error(str(fault), unpack(buffer, inputs), SHAPE_REMEDY) from None

    def _parts(self, result: Any) -> list[Any]:
        if self.keys is None:
            return [result]
        if isinstance(result, float | np.floating) and result != result:
            return [result] * len(self.keys)
        if not isinstance(result, Mapping) or set(result) != set(self.keys):
            found = f"the keys {list(result)}" if isinstance(result, Mapping) else "no dict"
            raise ValueError(f"returned {found} in place of the keys {list(self.keys)}")
        return [result[key] for key in self.keys]

    def recall(self, buffer: np.ndarray, inputs: Sequence[Place], results: np.ndarray) -> bool:
        """Fill `results` if a step has left a solve for the inputs in `buffer`."""
        if self.record is None:
            return False
        record, layout, span = self.record
        if is_known := len(record[span]) == len(results) and same_arguments(
            unpack(record, layout), unpack(buffer, inputs)
        ):
            results[:] = record[span]
        return is_known

    def evaluate(self, buffer: np.ndarray, inputs: list[Place], outputs: list[Place]) -> None:
        results = buffer[outputs[0].span.start :]
        if self.recall(buffer, inputs, results):
            return
        self.solve(buffer, inputs, outputs)
        if np.isnan(results).any():
            results[:] = np.nan
        if self.record is None and self.has_other_steps:
            self.record = buffer.copy(), inputs, slice(outputs[0].span.start, None)


def Solver(
    name: str,
    forward: Callable[..., Any],
    *inputs: Any,
    shape: Any = None,
    dims: Any = None,
) -> Any:
    """Add a plain Python function to the model, and return its result as a recorded tensor.

    The result can feed any likelihood. `PCN`, `CoupledIndependence` and `estimate` solve once
    for each proposal, and never to record a draw.

    Parameters
    ----------
    name : str
        The name of the Deterministic. A dict's outputs are named ``f"{name}_{key}"``.
    forward : callable
        Takes the values of `inputs` and returns an array, or a dict of arrays that share one
        solve. Its result must depend on those values alone. A NaN anywhere in it gives the point
        zero density, and an exception stops the run.
    *inputs : tensors or arrays
    shape, dims : optional
        Those of the result, or dicts of them. Unless they say all that it returns, `forward` is
        called once now, at the model's initial point, to find out.

    Returns
    -------
    tensor or dict of tensors

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> times = np.array([0.5, 1.0, 2.0])
    >>> with pm.Model():
    ...     rate = pm.LogNormal("rate")
    ...     amount = pmu.Solver("amount", lambda k: np.exp(-k * times), rate)
    ...     y = pm.Normal("y", amount, 0.05, observed=[0.62, 0.35, 0.15])
    """
    model, tensors = current_model("Solver"), as_tensors(name, inputs)
    user = UserFunction(name, forward, tensors)
    keyed = [isinstance(x, Mapping) for x in (shape, dims) if x is not None]
    if len(set(keyed)) > 1:
        raise InvalidInputError(f"`shape` and `dims` of {name!r} must both be dicts, or neither.")
    shapes, labels = ({None: x} if not isinstance(x, Mapping) else dict(x) for x in (shape, dims))
    labels = {key: (x,) if isinstance(x, str) else x for key, x in labels.items() if x is not None}
    shapes = {key: _read_shape(x) for key, x in shapes.items() if x is not None}
    complete = bool(shapes) or not any(keyed)
    for key, named in labels.items():
        if key not in shapes and all(dim in model.dim_lengths for dim in named):
            shapes[key] = tuple(model.dim_lengths[dim] for dim in named)
    if not (shapes and complete and set(labels) <= set(shapes)):
        shapes = _probe(model, user, tensors) | shapes
    if not shapes or (None in shapes and len(shapes) > 1):
        raise InvalidInputError(
            f"`shape` and `dims` of {name!r} must be dicts if its function returns a dict, and "
            "only then."
        )
    for key, named in labels.items():
        _check_dims(model, name, named, shapes.get(key))
    keys: list[Any] | None = None if None in shapes else list(shapes)
    term = SolverTerm(user, tensors, [len(x) for x in shapes.values()], keys)
    outputs = {
        key: pm.Deterministic(name if key is None else f"{name}_{key}", x, dims=labels.get(key))
        for key, x in zip(shapes, term.apply(tensors, list(shapes.values())), strict=True)
    }
    return outputs.get(None, outputs)


def current_model(term: str) -> Any:
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise ModelError(f"pmu.{term} adds to a model. Call it inside `with pm.Model():`.")
    return model


def _read_shape(shape: Any) -> tuple[Any, ...]:
    many = isinstance(shape, list | tuple) or getattr(shape, "ndim", 0) == 1
    return tuple(
        x if isinstance(x, Variable) else pt.constant(whole_number("shape", x, 1), dtype="int64")
        for x in (shape if many else [shape])
    )


def _check_dims(model: Any, name: str, dims: Sequence[str | None], shape: Any) -> None:
    fits = shape is not None and len(dims) == len(shape)
    for dim, length in zip(dims, shape or (), strict=False):
        if dim is not None and dim not in model.dim_lengths:
            raise InvalidInputError(f"The model has no coords for {dim!r}, in `dims` of {name!r}.")
        if dim is not None and hasattr(length, "data"):
            fits &= length.data == graphs.evaluate([model.dim_lengths[dim]], {})[0]
    if not fits:
        raise InvalidInputError(f"The `dims` {tuple(dims)} do not fit the result of {name!r}.")


def _probe(model: Any, user: UserFunction, inputs: Sequence[Variable]) -> dict[Any, Any]:
    """Return the shape of each output, from one solve at the model's initial point."""
    start = graphs.initial_point(model) if model.free_RVs else {}
    at = {value: start[value.name] for value in model.value_vars}
    values = graphs.evaluate(model.replace_rvs_by_values(list(inputs)), at)
    layout = places([x.shape for x in values], user.dtypes, 0)
    result = user.run(np.concatenate([np.empty(0), *(x.ravel() for x in values)]), layout)
    try:
        named = result if isinstance(result, Mapping) else {None: result}
        arrays = {key: checked_result(value, None) for key, value in named.items()}
    except ValueError as fault:
        raise user.error(str(fault), values, "It must return arrays, or a dict of them.") from None
    if any(x.ndim == 0 and np.isnan(x) for x in arrays.values()):
        raise user.error("returned NaN", values, "That says nothing of its shape: give `shape`.")
    return {key: _read_shape(x.shape) for key, x in arrays.items()}
