"""Every refusal that the package makes."""

from typing import Any


class UnbiasedError(Exception):
    """Base of every refusal. The message names the cause and a remedy."""


class InvalidInputError(UnbiasedError, ValueError):
    """An argument has a value that makes no sense, or is past a stated limit."""


class ModelError(UnbiasedError, ValueError):
    """The model, or a function inside it, cannot be used as it stands."""


class CheckpointError(UnbiasedError):
    """A checkpoint is another run's, in use, damaged, or no checkpoint at all."""


class UnreliableEstimateError(UnbiasedError):
    """The run showed that its error bar would not hold.

    Attributes
    ----------
    result : xarray.DataTree or None
        As much of the run as exists, for diagnosis only.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class UnreliableChainsError(UnreliableEstimateError):
    """Raised below the driver, which labels the chains that went wrong as the `result`.

    `states` are shaped (chain, draw, state), and belong to the model of `level`.
    """

    def __init__(self, message: str, states: Any = None) -> None:
        super().__init__(message)
        self.states, self.level = states, 0
