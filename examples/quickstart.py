"""How likely was O-ring damage at the 31 °F of Challenger's last launch?

The data are the 23 earlier Space Shuttle flights in Dalal, Fowlkes and Hoadley (1989), "Risk
analysis of the Space Shuttle: pre-Challenger prediction of failure", JASA 84, 945-957.
"""

import numpy as np
import pymc as pm

import pymc_unbiased as pmu

# fmt: off
temperature = np.array(
    [66, 70, 69, 68, 67, 72, 73, 70, 57, 63, 70, 78, 67, 53, 67, 75, 70, 81, 76, 79, 75, 76, 58]
)
damaged = np.array(
    [ 0,  1,  0,  0,  0,  0,  0,  0,  1,  1,  1,  0,  0,  1,  0,  0,  0,  0,  0,  0,  1,  0,  1]
)
# fmt: on

with pm.Model():
    intercept = pm.Normal("intercept", 0, 2.5)
    slope = pm.Normal("slope", 0, 0.5)
    pm.Bernoulli("damaged", logit_p=intercept + slope * (temperature - 70), observed=damaged)

    fit = pmu.estimate(
        quantities={
            "risk_at_31F": pm.math.sigmoid(intercept + slope * (31 - 70)),
            "cold_is_worse": slope < 0,
        },
        random_seed=1986,
    )

print("Unbiased posterior means, with their standard errors (mcse):")
print(pmu.summary(fit))
