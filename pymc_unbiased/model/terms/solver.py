"""`Solver`: a plain Python function as a model's forward map."""

import math
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.checks import whole_number
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.model.terms.batches import Batched, split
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
from pymc_unbiased.model.terms.vjp_check import check_result, check_vjp

SHAPE_REMEDY = (
    "It must return the same real arrays every time, as `shape` or `dims` state them. If their "
    "size follows the data, say so, as in `shape=x.shape`."
)
VJP_REMEDY = (
    "`vjp(*values, weights)` must return a gradient in the shape of each input: one array if there "
    "is one input, and otherwise a tuple."
)

# A `vjp` may use what its solver kept from the last solve. So we note which term last called each
# solver, by the solver's id, and let no other thread solve between the two calls.
_LAST_CALLER: weakref.WeakValueDictionary[int, "SolverTerm"] = weakref.WeakValueDictionary()
_TURN = threading.RLock()


class SolverTerm(Term):
    """A forward map. `keys` names its outputs, and is None if it returns a single array."""

    def __init__(
        self,
        user: UserFunction,
        inputs: Sequence[Variable],
        output_ndims: Sequence[int],
        keys: Sequence[str] | None,
        vjp: Callable[..., Any] | None,
    ) -> None:
        super().__init__(user, inputs, output_ndims)
        self.keys, self.vjp = keys, vjp
        # The inputs that move continuously with the model's variables.
        self.free = [x.dtype.startswith("float") and graphs.is_random(x) for x in inputs]
        self._last: tuple[Any, ...] | None = None

    def solve(self, buffer: np.ndarray, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        """Run the function on the inputs in `buffer`, and write its outputs there."""
        if self.vjp is None:
            if _LAST_CALLER:
                _LAST_CALLER.pop(_solver_id(self.user.function), None)
            self._solve(buffer, inputs, outputs)
            return
        with _TURN:
            self._last, _LAST_CALLER[_solver_id(self.vjp)] = None, self
            self._solve(buffer, inputs, outputs)
            self._last = _call_key(buffer, inputs)

    @property
    def batched(self) -> bool:
        return isinstance(self.user.function, Batched)

    def solve_batch(
        self, buffers: np.ndarray, inputs: Sequence[Place], outputs: Sequence[Place]
    ) -> bool:
        """Solve each row in one call. Return False if that failed, which blames no one point."""
        function: Any = self.user.function
        _LAST_CALLER.pop(_solver_id(self.vjp or function), None)
        values = [np.stack(x) for x in zip(*(unpack(x, inputs) for x in buffers), strict=True)]
        try:
            results = split(function.function(*(x.copy() for x in values)), len(buffers))
        except self.user.failures:
            return False
        except Exception as error:
            raise self.user.error(f"raised {error!r}", values) from error
        for buffer, result in zip(buffers, results, strict=True):
            self._store(result, buffer, inputs, outputs)
        self.user.verify(results[0], buffers[0], inputs)
        return True

    def _solve(self, buffer: np.ndarray, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        self._store(self.user.run(buffer, inputs), buffer, inputs, outputs)

    def _store(
        self, result: Any, buffer: np.ndarray, inputs: Sequence[Place], outputs: Sequence[Place]
    ) -> None:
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
                buffer[span] = value if is_failure(value) else checked_result(value, shape).ravel()
        except ValueError as fault:
            raise self.user.error(str(fault), unpack(buffer, inputs), SHAPE_REMEDY) from None

    def _parts(self, result: Any) -> list[Any]:
        if self.keys is None:
            return [result]
        if is_failure(result):
            return [result] * len(self.keys)
        if not isinstance(result, Mapping) or set(result) != set(self.keys):
            found = f"the keys {list(result)}" if isinstance(result, Mapping) else "no dict"
            raise ValueError(f"returned {found} in place of the keys {list(self.keys)}")
        return [result[key] for key in self.keys]

    def solve_unless_failed(
        self, buffer: np.ndarray, inputs: Sequence[Place], outputs: Sequence[Place]
    ) -> None:
        """Solve, and make every output NaN if this solver fails or one that feeds it has."""
        results = buffer[outputs[0].span.start :]
        results[:] = np.nan
        moving = (place.span for place, free in zip(inputs, self.free, strict=True) if free)
        if not any(np.isnan(buffer[span]).any() for span in moving):
            self.solve(buffer, inputs, outputs)
        if not np.isfinite(results).all():
            results[:] = np.nan

    def pull_back(self, solved: np.ndarray, weights: np.ndarray, gradient: np.ndarray) -> None:
        self.differentiate(solved, weights, gradient, *self._places(solved))

    def differentiate(
        self,
        solved: np.ndarray,
        weights: np.ndarray,
        gradient: np.ndarray,
        inputs: Sequence[Place],
        outputs: Sequence[Place],
    ) -> bool:
        """Write the gradient, or NaN after a failure. Return whether that took a new solve."""
        results = slice(outputs[0].span.start, None)
        gradient[:] = np.nan
        if not (np.isfinite(solved[results]).all() and np.isfinite(weights[results]).all()):
            return False
        with _TURN:
            is_own = _LAST_CALLER.get(_solver_id(self.vjp)) is self
            if is_stale := not is_own or self._last != _call_key(solved, inputs):
                self.solve(solved := solved.copy(), inputs, outputs)
            if np.isfinite(solved[results]).all():
                self._run_vjp(solved, unpack(weights, outputs), gradient, inputs)
        return is_stale

    def _run_vjp(
        self, solved: np.ndarray, weights: list[Any], gradient: np.ndarray, inputs: Sequence[Place]
    ) -> None:
        assert self.vjp is not None
        named = weights[0] if self.keys is None else dict(zip(self.keys, weights, strict=True))
        try:
            result = self.vjp(*unpack(solved, inputs), named)
        except self.user.failures:
            return
        except Exception as error:
            fault, remedy = f"has a `vjp` that raised {error!r}", VJP_REMEDY
            remedy *= isinstance(error, TypeError)
            raise self.user.error(fault, unpack(solved, inputs), remedy) from error
        if is_failure(result):
            return
        parts = [result] if len(inputs) == 1 else result
        gradient[:] = 0
        try:
            is_listed = isinstance(parts, list | tuple) or np.ndim(parts) > 0
            if not is_listed or len(parts) != len(inputs):
                raise ValueError(f"returned {result!r:.80} in place of {len(inputs)} gradients")
            for place, free, part in zip(inputs, self.free, parts, strict=True):
                if free and place.constant is None:
                    gradient[place.span] = checked_result(part, place.shape).ravel()
        except ValueError as wrong:
            fault = f"has a `vjp` that {wrong}"
            raise self.user.error(fault, unpack(solved, inputs), VJP_REMEDY) from None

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
        self.solve_unless_failed(buffer, inputs, outputs)
        if self.record is None and self.has_other_steps:
            self.record = buffer.copy(), inputs, slice(outputs[0].span.start, None)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last": None}


def is_failure(result: Any) -> bool:
    return isinstance(result, float | np.floating) and not math.isfinite(result)


def _solver_id(function: Any) -> int:
    return id(getattr(function, "__self__", function))


def _call_key(buffer: np.ndarray, inputs: Sequence[Place]) -> tuple[Any, ...]:
    values = (buffer[x.span] if x.constant is None else x.constant for x in inputs)
    return os.getpid(), [x.shape for x in inputs], [x.tobytes() for x in values]


def Solver(
    name: str,
    forward: Callable[..., Any],
    *inputs: Any,
    shape: Any = None,
    dims: Any = None,
    vjp: Callable[..., Any] | None = None,
    batched: bool = False,
    coarse: Callable[..., Any] | None = None,
    coarse_vjp: Callable[..., Any] | None = None,
    failures: type[Exception] | Sequence[type[Exception]] = (),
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
        solve. Its result must depend on those values alone. A NaN or an infinity anywhere in it
        is a failed solve, which gives the point zero density. An exception stops the run.
    *inputs : tensors or arrays
    shape, dims : optional
        Those of the result, or dicts of them. Unless they say all that it returns, `forward` is
        called once now, at the model's initial point, to find out.
    vjp : callable, optional
        ``vjp(*values, weights)`` is the gradient of the weighted sum of the outputs: one array for
        each input, bare if there is one. `weights` has the form of `forward`'s result. It follows
        `forward` at the same values in the same process, so a solver may keep its factorisation.
        It is checked now against finite differences, which takes about 8 solves for one input.
    batched : bool, default False
        Whether every function given here takes and returns arrays with a leading axis of points.
        Constant inputs get that axis too. Independent points then go out in one call.
    coarse, coarse_vjp : callable, optional
        A much cheaper approximation to `forward`, such as a coarser mesh, and its `vjp`. With its
        error fitted, it makes the proposals of `estimate` and `PCN`, and `forward` decides on them.
        So it changes the cost, and never the posterior.
    failures : exception type or sequence of them, optional
        The exceptions that mean a failed solve, such as `subprocess.TimeoutExpired`.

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
    if batched:
        functions = forward, vjp, coarse, coarse_vjp
        forward, vjp, coarse, coarse_vjp = (Batched(x) if callable(x) else x for x in functions)  # type: ignore[assignment]
    user = UserFunction(name, forward, tensors, read_failures(failures))
    for keyword, given in {"vjp": vjp, "coarse": coarse, "coarse_vjp": coarse_vjp}.items():
        if not (given is None or callable(given)):
            raise InvalidInputError(f"`{keyword}` must be a function, not {type(given).__name__}.")
    if coarse is None and coarse_vjp is not None:
        raise InvalidInputError("`coarse_vjp` is the gradient of `coarse`. Give that too.")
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
    term = SolverTerm(user, tensors, [len(x) for x in shapes.values()], keys, vjp)
    if coarse is not None:
        cheap = UserFunction(f"{name} (coarse)", coarse, tensors, user.failures)
        term.coarse = SolverTerm(cheap, tensors, term.ndims[len(tensors) :], keys, coarse_vjp)
        check_result(model.root, term.coarse, tensors, list(shapes.values()))
    for each in (term, term.coarse):
        if each and each.vjp is not None and any(term.free):
            check_vjp(model.root, each, tensors, list(shapes.values()))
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


def read_failures(failures: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(failures) if isinstance(failures, list | tuple | set) else (failures,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise InvalidInputError(
            f"`failures` must be exception types, such as `TimeoutError`, not {failures!r}."
        )
    return kinds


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
        failed = "returned NaN" + " or raised one of `failures`" * bool(user.failures)
        raise user.error(failed, values, "That says nothing of its shape: give `shape`.")
    return {key: _read_shape(x.shape) for key, x in arrays.items()}
