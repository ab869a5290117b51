"""The functions of a level that users give."""

import inspect
from typing import Any

from pymc_unbiased.core.errors import InvalidInputError


def check_function(name: str, function: Any, *parameters: str) -> None:
    """Refuse what cannot be called with these parameters, by position."""
    usage = f"`{name}` must be a function of the level, to be called as "
    usage += f"`{name}({', '.join(parameters)})`"
    # A pm.Model can be called, to no purpose here.
    if not callable(function) or hasattr(function, "free_RVs"):
        raise InvalidInputError(f"{usage}, not a {type(function).__name__}.")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # Compiled functions need not state one.
        return
    try:
        signature.bind(*parameters)
    except TypeError:
        raise InvalidInputError(f"{usage}, but it takes {signature}.") from None
