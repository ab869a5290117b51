"""A checked call, and the way from its models and its `step` to a tuned kernel."""

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pymc_unbiased.core.choice import Choice
from pymc_unbiased.core.declined import named_refusal
from pymc_unbiased.core.errors import UnreliableChainsError
from pymc_unbiased.core.hierarchy import embedding
from pymc_unbiased.core.request import Request
from pymc_unbiased.core.target import log_densities
from pymc_unbiased.estimators.surrogate import Attempt
from pymc_unbiased.estimators.tails import judge_chain_tails
from pymc_unbiased.estimators.truncation.costs import doubling_cost
from pymc_unbiased.model.levels import Levels, OneLevel
from pymc_unbiased.model.prior_structure import read_structure
from pymc_unbiased.model.reading import read_model
from pymc_unbiased.model.starts import no_density_error, read_initvals
from pymc_unbiased.steps.choices import check_bound, first_kernel, read_step
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.modes.optimise import LocalFit
from pymc_unbiased.tuning.modes.search import StartFinder, find_modes
from pymc_unbiased.tuning.modes.separation import negligible
from pymc_unbiased.tuning.modes.starts import finite_starts
from pymc_unbiased.tuning.pilots import Pilots, load_kernels
from pymc_unbiased.tuning.surrogate.learning import is_learnable
from pymc_unbiased.tuning.survey import Survey
from pymc_unbiased.tuning.tuner import PILOTS, tune


def read_one_level(model: Any, var_names: Any, quantities: Any, step: Any, method: str) -> OneLevel:
    started, choice = time.process_time(), read_step(step, model)
    prepared = read_model(model, var_names, quantities, choice=choice, recentre=method == "lagged")
    return OneLevel(model, prepared, time.process_time() - started)


def read_levels(model_at_level: Any, finest_level: int | None, var_names: Any, step: Any) -> Levels:
    choose = functools.partial(read_step, step, instances=False)
    return Levels(model_at_level, finest_level, var_names, choose)


class Call(NamedTuple):
    levels: Levels | OneLevel
    request: Request
    initvals: Any
    cost: Callable[[int], float] = doubling_cost  # of one evaluation at a level
    survival: np.ndarray | None = None  # the user's own law of the truncation level
    attempt: Attempt | None = None  # at a surrogate, which chains carry on from

    @property
    def is_multilevel(self) -> bool:
        return isinstance(self.levels, Levels)

    @property
    def is_plain(self) -> bool:
        """Whether there is one model and no random truncation."""
        return not self.is_multilevel and self.request.method == "lagged"

    @property
    def may_learn(self) -> bool:
        """Whether to try a surrogate: the solvers allow one, and the user has chosen no chain."""
        prepared, request = self.levels.prepared(0), self.request
        chosen = prepared.choice, self.initvals, request.burn_in, request.lag, request.length
        is_free = request.method == "lagged" and all(x is None for x in chosen)
        return is_free and is_learnable(prepared.problem)

    def given_points(self, level: int) -> np.ndarray | None:
        """`initvals` has the shapes of level 0, so later coordinates keep their initial values."""
        if self.initvals is None:
            return None
        first, problem = self.levels.problem(0).layout, self.levels.problem(level)
        given = read_initvals(self.levels.model(0), first, self.initvals)
        points = np.tile(problem.start, (len(given), 1))
        points[:, embedding(first, problem.layout)] = given
        return points

    def compile(self) -> None:
        """Compile what tuning needs now, so that forked workers inherit it."""
        load_kernels(self.levels.problem(0))
        first_kernel(self.levels.model(0), self.levels.prepared(0))

    def search(self, pilots: Pilots, level: int) -> list[LocalFit]:
        """Climb to the modes by the solvers' outputs, which tell more than a gradient does."""
        problem = self.levels.problem(level)
        structure = read_structure(self.levels.model(level), problem)
        kernel = Kernel.first(problem, Choice(), structure, problem.start)
        modes = find_modes(pilots, kernel, self._start_finder(pilots, level), PILOTS)
        is_light = negligible(problem, np.array([mode.log_mass for mode in modes]))
        return [mode.fits[0] for mode in itertools.compress(modes, ~is_light)]

    def survey(
        self, pilots: Pilots, level: int, request: Request
    ) -> tuple[Survey, np.ndarray | None]:
        """Tune a level. Return the survey of its kernel, and the states at `initvals`."""
        model, prepared = self.levels.model(level), self.levels.prepared(level)
        problem, given = prepared.problem, self.given_points(level)
        if self.attempt is not None:
            pilots.charge(self.attempt.tally)
        found = tune(
            pilots, first_kernel(model, prepared), self._start_finder(pilots, level), request
        )
        starts = None if given is None else pilots.evaluate(given, found.kernel.transport)
        found = found.declining(judge_chain_tails(pilots, found))
        if refusal := named_refusal(problem.quantities, found.declined, request.named):
            raise UnreliableChainsError(refusal, found.states)
        check_bound(problem, prepared.choice, found.states)
        return found, starts

    def _start_finder(self, pilots: Pilots, level: int) -> StartFinder:
        model, prepared = self.levels.model(level), self.levels.prepared(level)
        layout, given = prepared.problem.layout, self.given_points(level)
        anchors = prepared.problem.start[None]
        if given is not None:
            anchors = np.vstack([anchors, given])
            for point in given[~np.isfinite(log_densities(pilots.evaluate(given)))]:
                raise no_density_error(model, layout, point, "at `initvals`")

        def find_starts(count: int) -> np.ndarray:
            states = finite_starts(pilots, prepared.starts.dispersed, anchors, count)
            if states is None:
                raise no_density_error(model, layout, anchors[0], "at any start that was tried")
            if self.attempt is not None and not prepared.problem.follows_gradient:
                # These climbs have been made already.
                states[:PILOTS] = np.resize(self.attempt.states, states[:PILOTS].shape)
            return states

        return find_starts
