"""The variables whose priors are in doubt."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from pymc_unbiased.bounds.draws.regression import Regression, can_regress
from pymc_unbiased.core.errors import InvalidInputError
from pymc_unbiased.report.draws import UNSELECTED, as_dataset, by_chain, node
from pymc_unbiased.report.structure import recorded


def prior_draws(data: Any, group: str) -> dict[Hashable, xr.DataArray]:
    """The variables that can be doubted: those of `group`, and those that predictions came from."""
    source = node(data, "prior" if group.startswith("prior") else "posterior")
    return {**source, **as_dataset(data, group), **node(data, UNSELECTED)}


def as_names(perturb: Any) -> list[Hashable]:
    """Read one variable or a list of them, by name or as the model's own."""
    listed = perturb if isinstance(perturb, list | tuple | set) else [perturb]
    names = [x.name if hasattr(x, "owner") else x for x in listed]
    if not names or not all(isinstance(name, Hashable) for name in names):
        raise InvalidInputError(f"`perturb` must name one or more variables, not {perturb!r:.80}.")
    return sorted(names, key=str) if isinstance(perturb, set) else names


class Perturbation:
    """A change to a prior reweights the draws by a function of that variable and its parents."""

    def __init__(self, data: Any, group: str, perturb: Any) -> None:
        names, draws = as_names(perturb), prior_draws(data, group)
        known = recorded(data, "parents")
        self._parents, self._centred = known or {}, set()
        parents = [x for name in names for x in self._parents.get(name, []) if x not in names]
        self.variables = list(dict.fromkeys([*names, *parents]))
        if missing := [name for name in self.variables if name not in draws]:
            raise InvalidInputError(
                f"`perturb` needs draws of {missing}, as named or as parents, but there are only "
                f"{list(draws)}. Pass the whole result, with any event added to its posterior, and "
                "choose the quantities with `var_names`."
            )
        arrays = {name: by_chain(draws[name]).to_numpy() for name in self.variables}
        self._shapes = {array.shape[:2] for array in arrays.values()}
        self._check_shape(arrays[names[0]].shape[:2])
        columns = {k: x.reshape(x.shape[0] * x.shape[1], -1) for k, x in arrays.items()}
        for name, (slopes, means) in (recorded(data, "centring") or {}).items():
            # Unless its slopes are all in doubt too, only the centred intercept is.
            if name in names and not set(slopes) <= set(names):
                shift = np.hstack([columns[slope] for slope in slopes]) @ means
                columns[name] = columns[name] + shift[:, None]
                self._centred.add(name)
                parents = [x for x in parents if x not in slopes]
        self.variables = list(dict.fromkeys([*names, *parents]))
        table = np.hstack([columns[name] for name in self.variables], dtype=float)
        if not np.isfinite(table).all():
            raise InvalidInputError(f"`perturb` has NaN or infinite draws among {self.variables}.")
        self._regression = Regression(table) if can_regress(table) else None

        self.label = ", ".join(map(str, names))
        self.remark = ""
        if self._regression is None:
            self.remark = "too many elements for so few draws, so anything may change"
        elif known is None:
            self.remark = "with no `model` to give parents, exactly the named variables are used"
        elif parents:
            self.remark = f"with the parents {', '.join(dict.fromkeys(parents))}"

    def __str__(self) -> str:
        return f"the prior of {self.label}" + f" ({self.remark})" * bool(self.remark)

    def given(self, draws: xr.DataArray) -> Regression | None:
        """What to regress `draws` on. A function of these variables alone needs no regression."""
        self._check_shape(draws.shape[:2])
        needs = self._parents.get(draws.name, [draws.name])
        is_fixed = draws.name in {*self.variables} - self._centred or {*needs} <= {*self.variables}
        return None if is_fixed else self._regression

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self._shapes != {shape}:
            raise InvalidInputError(
                f"`perturb` needs the same chains and draws of {self.variables} as of the "
                f"quantities, but they are {sorted(self._shapes | {shape})}."
            )
