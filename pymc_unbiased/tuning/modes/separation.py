"""Sort optimised pilots into modes, and fit a Gaussian to each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_unbiased.core.target import POINT, Problem, gradients, points
from pymc_unbiased.tuning.fit.gradients import fit_to_gradients
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.mixing import disagreement
from pymc_unbiased.tuning.modes.geometry import are_parted, overlap, switches, turned
from pymc_unbiased.tuning.modes.optimise import LocalFit, contenders
from pymc_unbiased.tuning.pilots import Pilots, Trace
from pymc_unbiased.tuning.rounds import FIRST_ROUND, fit_sites, run_round
from pymc_unbiased.tuning.transport.recentring import recentre

# A mode whose log mass is this far below the best, and more in many dimensions, is dropped.
NEGLIGIBLE_MASS = 14
SETTLING = (FIRST_ROUND, 2 * FIRST_ROUND, 4 * FIRST_ROUND)  # the rounds that a mode runs on for
# It gets so many more while this share of a coordinate's variance lies between a chain's halves.
MOST_DRIFTS, DRIFT = 4, 0.4
NEIGHBOURS = 4  # the nearest modes that a pilot is compared with


@dataclass(eq=False)
class Mode:
    fits: list[LocalFit]  # the first stands for it
    kernel: Kernel | None = None  # a local one, once it has run on beside a rival
    trace: Trace | None = None  # of the last such run

    @property
    def log_mass(self) -> float:
        return float(np.median([fit.log_mass for fit in self.fits]))


def absorb(pilots: Pilots, kernel: Kernel, modes: list[Mode], fits: list[LocalFit]) -> list[Mode]:
    """Return the modes that matter, heaviest first, once new `fits` have joined or added one."""
    problem, modes = pilots.problem, list(modes)
    fits = contenders(problem, fits, [mode.fits[0] for mode in modes]) if fits else []
    # The highest pilots lead, since one that is still in a valley is parted from neither side.
    for fit in sorted(fits, key=lambda fit: -fit.logp):
        for mode in _neighbours(problem, modes, fit):
            near = turned(problem, fit, mode.fits[0].gaussian.center)
            if not are_parted(pilots, mode.fits[0], near):
                mode.fits += [near] * (mode.trace is None)
                break
        else:
            modes.append(Mode([fit]))
    fresh = [mode for mode in modes if mode.trace is None]
    if len(modes) > 1 and fresh and pilots.walks == np.inf:
        # A valley may only be a bend, so parted groups run on, which measures their mass too.
        for mode in fresh:
            local = _holding_switches(pilots, kernel, mode, modes)
            mode.kernel = pool(problem, local, mode.fits).but(local=True)
        modes = _settled(pilots, modes, fresh)
        light = negligible(problem, np.array([mode.log_mass for mode in modes]))
        modes = list(itertools.compress(modes, ~light))
        if len(modes) > 1 and problem.effects:
            fresh = [mode for mode in modes if mode.kernel and _roam(pilots, mode)]
            modes = _merged(pilots, modes, fresh)
    return sorted(modes, key=lambda mode: -mode.log_mass)


def _neighbours(problem: Problem, modes: list[Mode], fit: LocalFit) -> list[Mode]:
    def distance(mode: Mode) -> float:
        gaussian = mode.fits[0].gaussian
        gap = turned(problem, fit, gaussian.center).gaussian.center - gaussian.center
        return float(gap**2 @ fit.gaussian.scale**-2)

    return sorted(modes, key=distance)[:NEIGHBOURS]


def _holding_switches(pilots: Pilots, kernel: Kernel, mode: Mode, modes: list[Mode]) -> Kernel:
    """Fix the integers that switch a mode on, since chains that left it would not come back."""
    own, sites = mode.fits[0], kernel.sites.copy()
    for other in modes if len(sites) else ():
        held = switches(pilots, own, other.fits[0])
        values = own.states[-1, POINT + sites["coordinate"][held]]
        sites["lower"][held] = sites["upper"][held] = values
    return kernel.but(sites=sites)


def _settled(pilots: Pilots, modes: list[Mode], moving: list[Mode]) -> list[Mode]:
    """Run modes on until each has merged with another, or has had its rounds and come to rest."""
    for number, iterations in enumerate(SETTLING + SETTLING[-1:] * MOST_DRIFTS):
        if number >= len(SETTLING):
            moving = [mode for mode in moving if _drifts(pilots.problem, mode)]
        for mode in moving:
            _settle(pilots, mode, iterations)
        modes = _merged(pilots, modes, moving)
        moving = [mode for mode in moving if mode in modes and len(modes) > 1]
    return modes


def _drifts(problem: Problem, mode: Mode) -> bool:
    """A pilot may take long to slide down the ridge between a scale and its effects."""
    assert mode.trace
    shares = [disagreement(points(chain[None], problem.continuous)) for chain in mode.trace.states]
    return bool(np.mean(shares, axis=0).max(initial=0) > DRIFT)


def _settle(pilots: Pilots, mode: Mode, iterations: int) -> None:
    assert mode.kernel
    ends = np.array([mode.fits[0].states[-1], mode.fits[-1].states[-1]])
    states = mode.trace.last if mode.trace else ends
    mode.kernel, mode.trace = run_round(pilots, mode.kernel, states, iterations)
    gaussian, newton = mode.kernel.gaussians[0], mode.fits[0].newton
    mode.fits = [LocalFit(each, gaussian, newton) for each in mode.trace.states]


def _roam(pilots: Pilots, mode: Mode) -> bool:
    """Run on once with recentred effects, if that helps: a funnel's neck can pass for a mode.

    The run is short, since a true mode that its chains happened to leave would be forgotten.
    """
    assert mode.kernel
    assert mode.trace
    plain, mode.kernel = mode.kernel, None
    if (local := recentre(pilots, plain, mode.trace.settled_rows())) is not plain:
        states, kernel = pilots.transported(mode.trace.last, local.transport), local
        for iterations in SETTLING:
            kernel, mode.trace = run_round(pilots, kernel, states, iterations)
            states = mode.trace.last
    return local is not plain


def _merged(pilots: Pilots, modes: list[Mode], changed: list[Mode]) -> list[Mode]:
    """Join each mode that has `changed` to a neighbour whose last run is not apart from its own."""
    problem = pilots.problem

    def last_run(mode: Mode) -> LocalFit:
        assert mode.trace
        return mode.fits[0]._replace(states=np.concatenate(mode.trace.states))

    for mode in reversed(changed):
        others, own = [x for x in modes if x is not mode], last_run(mode)
        for home in _neighbours(problem, others, own):
            theirs, center = last_run(home), home.fits[0].gaussian.center
            near = turned(problem, own, center)
            there, here = (points(x.states, problem.continuous) for x in (theirs, near))
            mingle = overlap(there, here, theirs.gaussian)
            is_switched = switches(pilots, theirs, own).any()
            if not (is_switched if mingle else are_parted(pilots, theirs, near)):
                home.fits += [turned(problem, fit, center) for fit in mode.fits]
                modes = others
                break
    return modes


def negligible(problem: Problem, log_masses: np.ndarray) -> np.ndarray:
    return ~(log_masses > np.nanmax(log_masses) - NEGLIGIBLE_MASS - np.sqrt(problem.layout.size))


def pool(problem: Problem, kernel: Kernel, group: Sequence[LocalFit]) -> Kernel:
    """Fit one Gaussian to a group's last windows."""
    states = np.concatenate([local_fit.settled for local_fit in group])
    kernel = fit_sites(
        problem, kernel.but(gaussians=(group[0].gaussian,), newton=group[0].newton), states
    )
    if not problem.continuous or not kernel.uses_gradient:
        return kernel
    at, slopes = points(states, problem.continuous), gradients(states, problem)
    return kernel.but(gaussians=(fit_to_gradients(at, slopes, group[0].gaussian),))
