"""Settle a kernel's trajectory by trial, and survey it."""

import numpy as np

from pymc_unbiased.core.request import Request
from pymc_unbiased.kernels.iteration import NOISE_TERMS
from pymc_unbiased.tuning.kernel import Kernel
from pymc_unbiased.tuning.meeting import tune_meeting
from pymc_unbiased.tuning.pilots import Pilots
from pymc_unbiased.tuning.survey import CHAINS, Survey, economise, search, survey
from pymc_unbiased.tuning.transport.resolution import check_resolution

# Rows of each chain in a survey: the fewest, at a first glimpse, in a trial of a kernel, and the
# most. The numbers that a chain holds are limited too.
FEWEST_ROWS, GLIMPSE_ROWS, TRIAL_ROWS, MOST_ROWS, MOST_HELD = 32, 128, 400, 1000, 2_000_000
SHORTEST_PART = 250  # rows, if a survey is shared among more chains
# Slow chains are thinned to about this many draws for each effective one.
DRAWS_PER_EFFECTIVE = 5
# Other kernels are tried if the run will cost this many times as much as one trial.
WORTH_A_SEARCH = 12
GLIMPSE_SHARE, SURVEY_SHARE = 0.05, 0.2
LEAST_RUN, COSTLY_PLENTY = 1536, 3


def survey_kernel(pilots: Pilots, kernel: Kernel, states: np.ndarray, request: Request) -> Survey:
    """Settle the kernel, and survey it at enough length to serve as the posterior draws."""
    problem = pilots.problem
    row = problem.target.state_size + 2 * problem.quantities.size + NOISE_TERMS * problem.continuous
    most = max(100, MOST_HELD // row)
    affordable = GLIMPSE_SHARE * pilots.left / (CHAINS * kernel.steps)
    rows = int(np.clip(affordable, FEWEST_ROWS, min(pilots.effort * GLIMPSE_ROWS, most)))
    found = survey(pilots, kernel, states[:: max(1, len(states) // CHAINS)][:CHAINS], rows, 1)

    affordable = SURVEY_SHARE * pilots.left / (CHAINS * found.cost)
    wanted = min(max(request.draws, pilots.effort * TRIAL_ROWS), MOST_ROWS, most)
    rows = int(max(min(wanted, affordable), FEWEST_ROWS))
    thin = int(
        max(
            1, min(round(found.plain_autocorrelation_time / DRAWS_PER_EFFECTIVE), affordable / rows)
        )
    )
    trial_rows = min(rows, TRIAL_ROWS)
    if kernel.subchain:
        pass  # The trajectory costs no true solves.
    elif request.ambition * found.price > WORTH_A_SEARCH * CHAINS * trial_rows * thin * found.cost:
        if found.is_hindered:
            found = survey(pilots, kernel, found.states[:, -1], trial_rows, thin)
            kernel = search(pilots, found, request.ambition)
    elif problem.costly and request.replicates is None:
        regardless = CHAINS * rows * thin + LEAST_RUN
        kernel = economise(pilots, found, COSTLY_PLENTY * request.target_ess, regardless)
    kernel = tune_meeting(pilots, kernel, found, request)
    pilots.forecast(
        CHAINS * rows * thin * found.cost,
        f"each of its draws takes {thin * found.cost:,.0f} evaluations",
    )
    parts = int(np.clip(rows // SHORTEST_PART, 1, pilots.parts))
    ends = np.linspace(found.states.shape[1] - 1, 0, parts, endpoint=False).astype(int)
    states, rows = np.concatenate(found.states[:, ends]), rows // parts
    del found  # It may be as large as the next.
    found = survey(pilots, kernel, states, rows, thin)
    check_resolution(problem, found.states)
    return found
