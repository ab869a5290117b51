"""Likelihood terms that are known only between bounds, which narrow level by level."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_unbiased.compiler import graphs
from pymc_unbiased.compiler.callback import CallingOp
from pymc_unbiased.core.checks import as_reals, whole_number
from pymc_unbiased.core.errors import InvalidInputError, ModelError
from pymc_unbiased.model.terms.function import (
    FLOAT,
    Place,
    Shape,
    UserFunction,
    as_tensors,
    checked_result,
    same_arguments,
    unpack,
)
from pymc_unbiased.model.terms.predictive import Predictive
from pymc_unbiased.model.terms.solver import current_model, is_failure, read_failures
from pymc_unbiased.model.terms.term import Record, Term

# Unless a finest level is stated, refinement stops here, or after so many levels in which the
# bracket has not halved.
FINEST_LEVEL, PATIENCE = 60, 16


class BracketTerm(Term):
    """A bracketed log-likelihood. With a `sigma`, the last two inputs are the data and it.

    PyMC's own samplers cannot use it. While one of ours moves the variables that feed it, it is
    constant for the other steps, which see 0 as long as its inputs stay the same.
    """

    evaluates_to_zero = False

    def __init__(
        self, user: UserFunction, inputs: Sequence[Variable], finest_level: int | None
    ) -> None:
        super().__init__(user, inputs, [0])
        self.is_normal = len(inputs) > len(user.dtypes)
        self.finest_level, self.patience = FINEST_LEVEL, PATIENCE
        if finest_level is not None:
            self.finest_level = whole_number("finest_level", finest_level, 0, 10**9)
            self.patience = self.finest_level + 1
        self._first_arguments: list[Any] | None = None

    def set_record(self, record: Record | None, has_other_steps: bool) -> None:
        super().set_record(record, has_other_steps)
        self._first_arguments = None

    def pair(
        self, vector: np.ndarray, inputs: Sequence[Place], level: int, shape: Shape
    ) -> tuple[Any, Any]:
        """Return the function's two results at a level, checked for their shapes only."""
        result = self.user.run(vector, inputs, level)
        if type(result) is tuple and len(result) == 2:
            first, second = result
            if type(first) is type(second) is np.ndarray:
                if first.shape == shape == second.shape and first.dtype == FLOAT == second.dtype:
                    return result
            elif not shape and isinstance(first, float) and isinstance(second, float):
                return result
        prediction = result[0] if type(result) is tuple and len(result) == 2 else result
        if self.is_normal and is_failure(prediction):
            return np.full(shape, np.nan), np.zeros(shape)
        wanted = "(prediction, error_bound)" if self.is_normal else "(lower, upper)"
        try:
            if not isinstance(result, tuple | list | np.ndarray) or not getattr(result, "ndim", 1):
                raise ValueError(f"returned {result!r:.80}")
            if len(result) != 2:
                raise ValueError(f"returned {len(result)} values")
            first, second = checked_result(result[0], shape), checked_result(result[1], None)
            return first, checked_result(second, shape) if second.ndim else np.full(shape, second)
        except ValueError as fault:
            like = "the data" if self.is_normal else "a number"
            remedy = f"It must return {wanted}, shaped like {like}."
            raise self.user.error(
                f"{fault} at level {level}", unpack(vector, inputs), remedy
            ) from None

    def log_likelihood(
        self, low: Variable, high: Variable, inputs: Sequence[Variable], *, smooth: bool = False
    ) -> tuple[Variable, Variable]:
        """Return bounds on the term, given flat bounds on what the function brackets.

        With `smooth`, those coincide, and the lower bound has a gradient everywhere.
        """
        if not self.is_normal:
            return low[0], high[0]
        data, sigma = (x.astype("float64").ravel() for x in inputs[-2:])
        far = data - low if smooth else pt.maximum(data - low, high - data)
        near = pt.maximum(pt.maximum(low - data, data - high), 0.0)
        peak = -pt.log(sigma) - math.log(2 * math.pi) / 2
        lower, upper = (
            pt.switch(sigma > 0, peak - (gap / sigma) ** 2 / 2, -np.inf).sum()
            for gap in (far, near)
        )
        return lower, upper

    def evaluate(self, buffer: np.ndarray, inputs: list[Place], outputs: list[Place]) -> None:
        buffer[-1] = 0.0
        if self.evaluates_to_zero:
            return
        arguments, known = unpack(buffer, inputs), self.recorded_arguments()
        if self._first_arguments is None:
            self._first_arguments = arguments
        unmoved = known is None or same_arguments(known, arguments[: len(known)])
        if not (
            self.has_other_steps and unmoved and same_arguments(self._first_arguments, arguments)
        ):
            raise self.refusal()

    def gradient(self, op: CallingOp, number: int, variable: Variable) -> Variable:
        raise self.refusal()

    def refusal(self) -> ModelError:
        return ModelError(
            f"{self.user.name!r} is known only between bounds, so its log density is not a number "
            "that this sampler or function can use. Sample every variable that feeds it, a noise "
            "scale included, with `pm.sample(step=pmu.ExactMH())`, or call `pmu.estimate()`."
        )


@contextlib.contextmanager
def brackets_as_zero() -> Iterator[None]:
    """Let the model's other terms be evaluated by PyMC, to find one that is at fault."""
    BracketTerm.evaluates_to_zero = True
    try:
        yield
    finally:
        BracketTerm.evaluates_to_zero = False


def BracketedNormal(
    name: str,
    forward: Callable[..., Any],
    *inputs: Any,
    sigma: Any,
    observed: Any,
    dims: Any = None,
    finest_level: int | None = None,
    failures: type[Exception] | Sequence[type[Exception]] = (),
) -> Any:
    """Observe a prediction that can only be approximated, with independent normal noise.

    `ExactMH` and `estimate` refine the prediction until each decision is certain, and so target
    the posterior of the exact prediction. That is a theorem if the error bounds are.

    Parameters
    ----------
    name : str
    forward : callable
        ``forward(*values, level)`` returns ``(prediction, error_bound)`` for level 0, 1, 2 and
        so on. The prediction is shaped like `observed`. The bound is too, or is one number; it
        must hold in every element, and tend to zero.
    *inputs : tensors or arrays
    sigma : tensor or array
        The noise's standard deviation, which may be a variable of the model.
    observed : array or pm.Data
    dims : str or tuple of str, optional
    finest_level : int, optional
        A decision that needs more raises an error, as a guess would bias the result. By default
        that happens past level 60, or once 16 levels have failed to halve a bracket.
    failures : exception type or sequence of them, optional
        The exceptions that mean a failed solve, as a NaN or an infinity in the prediction does.
        The next two levels are tried, and if they fail too the point has zero density.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> field = pmu.problems.KarhunenLoeve(4, amplitude=0.5, law="uniform")
    >>> flow = pmu.problems.Groundwater(field, points=[0.25, 0.5])
    >>> with pm.Model():
    ...     u = field.coefficients("u")
    ...     y = pmu.BracketedNormal("y", flow.bracketed, u, sigma=0.01, observed=[0.08, 0.13])
    """
    current_model("BracketedNormal")
    tensors = as_tensors(name, inputs)
    user = UserFunction(name, forward, tensors, read_failures(failures))
    data, scale = _read_data(name, observed, sigma)
    term = BracketTerm(user, [*tensors, data, scale], finest_level)
    predictive = Predictive(term, [*tensors, scale, pt.dvector()])

    def log_density(value: Variable, *parameters: Variable) -> Variable:
        return term.apply([*parameters[:-1], value.astype("float64"), parameters[-1]], [()])[0]

    def draw(*parameters: Variable) -> Variable:
        seed = pm.Uniform.dist(0, 1, shape=2).astype("float64")
        return predictive.apply([*parameters[:-1], seed], [tuple(parameters[-2].shape)])[0]

    axes = [
        f"({','.join(f'x{number}a{axis}' for axis in range(x.ndim))})"
        for number, x in enumerate([*tensors, scale])
    ]
    return pm.CustomDist(
        name,
        *tensors,
        scale,
        dist=draw,
        logp=log_density,
        signature=f"{','.join(axes)}->{axes[-1]}",
        observed=observed if isinstance(observed, Variable) else data.data,
        dims=dims,
    )


def _read_data(name: str, observed: Any, sigma: Any) -> tuple[Variable, Variable]:
    """Return the data, and the noise scale in their shape."""
    if not isinstance(observed, Variable):
        observed = as_reals(observed)
        if observed is None or not (observed.size and np.isfinite(observed).all()):
            raise InvalidInputError(
                f"`observed` of {name!r} must be finite numbers. Leave missing values out of it, "
                "and out of the prediction."
            )
        observed = observed.astype(float)
    data, scale = (x.astype("float64") for x in as_tensors(name, [observed, sigma]))
    if not isinstance(sigma, Variable | list | tuple) or not graphs.is_random(scale):
        (fixed,) = graphs.evaluate([scale], {})
        if not np.all((fixed > 0) & (fixed < np.inf)):
            raise InvalidInputError(f"`sigma` of {name!r} must be finite and above zero.")
    lengths = zip(scale.type.shape[::-1], data.type.shape[::-1], strict=False)
    if scale.ndim > data.ndim or any(a not in (None, 1, b) and b is not None for a, b in lengths):
        raise InvalidInputError(f"`sigma` of {name!r} must be one number, or one for each datum.")
    return data, pt.broadcast_to(scale, tuple(data.shape)) if data.ndim else scale


def BracketedPotential(
    name: str, bounds: Callable[..., Any], *inputs: Any, finest_level: int | None = None
) -> Any:
    """Add a log-likelihood that is known only between bounds, for `ExactMH` or `estimate`.

    Parameters
    ----------
    name : str
    bounds : callable
        ``bounds(*values, level)`` returns two numbers, ``(lower, upper)``, for level 0, 1, 2 and
        so on. They must hold the true value between them, and tend to it. They need not nest,
        and may be infinite at coarse levels. ``(-inf, -inf)`` means zero density.
    *inputs : tensors or arrays
    finest_level : int, optional
        As for `BracketedNormal`.

    Examples
    --------
    >>> import math
    >>> import pymc as pm
    >>> import pymc_unbiased as pmu
    >>> def series(x, level):
    ...     terms = 2 ** (level + 1)
    ...     total = sum(math.cos(k * x) / k**4 for k in range(1, terms + 1))
    ...     return total - 1 / (3 * terms**3), total + 1 / (3 * terms**3)
    >>> with pm.Model():
    ...     wave = pmu.BracketedPotential("wave", series, pm.Normal("x"))
    """
    current_model("BracketedPotential")
    tensors = as_tensors(name, inputs)
    term = BracketTerm(UserFunction(name, bounds, tensors), tensors, finest_level)
    return pm.Potential(name, term.apply(tensors, [()])[0])
