"""A user's function: its arguments from a flat vector, its results checked, its faults shown."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.core.checks import as_reals
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.model.terms import interference

type Shape = tuple[int, ...]

FLOAT = np.dtype("float64")


class Place(NamedTuple):
    """Where an argument lies in a vector. A constant one takes no room in it."""

    span: slice
    shape: Shape
    dtype: np.dtype
    constant: np.ndarray | None = None


def places(shapes: Sequence[Shape], dtypes: Sequence[Any], start: int) -> list[Place]:
    """Lay arrays end to end."""
    stops = np.cumsum([start, *(np.prod(shape, dtype=int) for shape in shapes)]).tolist()
    spans = map(slice, stops, stops[1:])
    return list(map(Place, spans, shapes, map(np.dtype, dtypes)))


def unpack(vector: np.ndarray, layout: Sequence[Place]) -> list[Any]:
    """Return fresh arrays, or numbers for scalars, which the user's function may keep or change."""
    arguments = []
    for span, shape, dtype, constant in layout:
        if constant is not None:
            arguments.append(constant.copy()[()])
        elif len(shape) == 1:
            arguments.append(vector[span].astype(dtype))
        else:
            arguments.append(vector[span].astype(dtype).reshape(shape)[()])
    return arguments


def same_arguments(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Return whether arguments differ only as two compilations of one graph may round them."""
    for a, b in zip(first, second, strict=True):
        if a.shape != b.shape:
            return False
        if a.tobytes() != b.tobytes():
            if a.dtype.kind != "f":
                return False
            eps = np.finfo(a.dtype).eps
            allowed = np.minimum(eps**0.4 * abs(a), 512 * eps * abs(a).max())
            if not (abs(a - b) <= allowed).all():
                return False
    return True


def as_tensors(name: str, inputs: Sequence[Any]) -> list[Variable]:
    """Return the inputs of the term `name` as real tensors."""
    tensors = []
    for number, given in enumerate(inputs, 1):
        try:
            tensor = graphs.tensor(_as_array(given))
        except (TypeError, ValueError, NotImplementedError):
            tensor = None
        if tensor is None or np.dtype(tensor.dtype).kind not in "biuf":
            raise InvalidInputError(
                f"Input {number} of {name!r} must be a model variable or an array of real numbers, "
                f"not {type(given).__name__}. Give the function anything else through a closure "
                "or `functools.partial`."
            )
        tensors.append(tensor)
    return tensors


def _as_array(given: Any) -> Any:
    if isinstance(given, list | tuple) and any(isinstance(x, Variable) for x in given):
        return pt.stack(list(given))
    # PyTensor would store a Python number in the smallest type that holds it.
    return given if isinstance(given, Variable) else np.asarray(given)


class UserFunction:
    """The function behind a named term of a model. It gives NaN in place of `failures`."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        inputs: Sequence[Variable],
        failures: tuple[type[Exception], ...] = (),
    ) -> None:
        if not isinstance(name, str) or not callable(function):
            raise InvalidInputError(
                "Give a name, then a function, then the function's inputs, not "
                f"{type(name).__name__} and {type(function).__name__}."
            )
        self.name, self.function, self.failures = name, function, failures
        self.dtypes = [np.dtype(x.dtype) for x in inputs]
        self.labels = [x.name or f"input {number}" for number, x in enumerate(inputs, 1)]

    def run(self, vector: np.ndarray, layout: Sequence[Place], *level: int) -> Any:
        return self.verify(self._run(vector, layout, *level), vector, layout, *level)

    def verify(self, result: Any, vector: np.ndarray, layout: Sequence[Place], *level: int) -> Any:
        """Return a result. A worker now and then solves again, to see that it was not spoilt."""
        if not (interference.in_worker() and interference.is_due(self)):
            return result
        # The function may return an array that it will write to again.
        first, second = copy.deepcopy(result), self._run(vector, layout, *level)
        if not interference.agree(first, second):
            fault = "gave two different results while other processes were solving"
            remedy = f"Its result must depend on its inputs alone. {interference.REMEDY}"
            raise self.error(fault, unpack(vector, layout), remedy)
        return first

    def _run(self, vector: np.ndarray, layout: Sequence[Place], *level: int) -> Any:
        try:
            return self.function(*unpack(vector, layout), *level)
        except self.failures:
            return np.nan
        except Exception as error:
            fault = f"raised {error!r}" + "".join(f" at level {x}" for x in level)
            called = "It is called with the value of each input" + ", then the level" * len(level)
            remedy = interference.REMEDY * interference.in_worker()
            remedy = f"{called}." if isinstance(error, TypeError) else remedy
            raise self.error(fault, unpack(vector, layout), remedy) from error

    def error(self, fault: str, arguments: Sequence[Any], remedy: str = "") -> ModelError:
        """Return an error that shows the point, and holds all of it as `inputs`."""
        shown = ", ".join(
            f"{label}={np.array2string(np.asarray(x), separator=', ', threshold=40, precision=17)}"
            for label, x in zip(self.labels, arguments, strict=False)
        )
        error = ModelError(
            f"The function of {self.name!r} {fault}, given {shown}. {remedy}".strip()
        )
        error.inputs = tuple(arguments)  # type: ignore[attr-defined]
        return error


def checked_result(value: Any, shape: Shape | None) -> np.ndarray:
    """Return a function's result as an array, or raise a ValueError that says what it is."""
    array = as_reals(value)
    if array is None:
        raise ValueError(f"returned {value!r:.80} in place of real numbers")
    if shape is not None and array.shape != shape:
        raise ValueError(f"returned the shape {array.shape} in place of {shape}")
    return array
