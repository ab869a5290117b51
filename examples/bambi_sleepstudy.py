"""How much does each night of three hours' sleep slow a person's reactions?

The data are mean reaction times in milliseconds, on days 0 to 9, from Belenky et al. (2003),
J. Sleep Res. 12, 1-12, as distributed in the R package lme4 (`sleepstudy`) and rounded to 0.01.
Least squares gives 251.4 ms on day 0, and 10.5 ms more each day.
"""

import arviz as az
import bambi as bmb
import pandas as pd

import pymc_unbiased as pmu

reactions = {
    "308": [249.56, 258.70, 250.80, 321.44, 356.85, 414.69, 382.20, 290.15, 430.59, 466.35],
    "309": [222.73, 205.27, 202.98, 204.71, 207.72, 215.96, 213.63, 217.73, 224.30, 237.31],
    "310": [199.05, 194.33, 234.32, 232.84, 229.31, 220.46, 235.42, 255.75, 261.01, 247.52],
    "330": [321.54, 300.40, 283.86, 285.13, 285.80, 297.59, 280.24, 318.26, 305.35, 354.05],
    "331": [287.61, 285.00, 301.82, 320.12, 316.28, 293.32, 290.08, 334.82, 293.75, 371.58],
    "332": [234.86, 242.81, 272.96, 309.77, 317.46, 310.00, 454.16, 346.83, 330.30, 253.86],
    "333": [283.84, 289.56, 276.77, 299.81, 297.17, 338.17, 332.03, 348.84, 333.36, 362.04],
    "334": [265.47, 276.20, 243.36, 254.67, 279.02, 284.19, 305.52, 331.52, 335.75, 377.30],
    "335": [241.61, 273.95, 254.49, 270.80, 251.45, 254.64, 245.45, 235.31, 235.75, 237.25],
    "337": [312.37, 313.81, 291.61, 346.12, 365.73, 391.84, 404.26, 416.69, 455.86, 458.92],
    "349": [236.10, 230.32, 238.93, 254.92, 250.71, 269.77, 281.56, 308.10, 336.28, 351.65],
    "350": [256.30, 243.45, 256.20, 255.53, 268.92, 329.72, 379.44, 362.92, 394.49, 389.05],
    "351": [250.53, 300.06, 269.89, 280.59, 271.83, 304.63, 287.75, 266.60, 321.54, 347.57],
    "352": [221.68, 298.19, 326.88, 346.86, 348.74, 352.83, 354.43, 360.43, 375.64, 388.54],
    "369": [271.92, 268.44, 257.24, 277.66, 314.82, 317.21, 298.14, 348.12, 340.28, 366.51],
    "370": [225.26, 234.52, 238.90, 240.47, 267.54, 344.19, 281.15, 347.59, 365.16, 372.23],
    "371": [269.88, 272.44, 277.90, 281.79, 279.17, 284.51, 259.27, 304.63, 350.78, 369.47],
    "372": [269.41, 273.47, 297.60, 310.63, 287.17, 329.61, 334.48, 343.22, 369.14, 364.12],
}
data = pd.DataFrame(
    [(who, day, time) for who, times in reactions.items() for day, time in enumerate(times)],
    columns=["Subject", "Days", "Reaction"],
)

model = bmb.Model("Reaction ~ Days + (Days | Subject)", data)
fit = pmu.estimate(model, random_seed=2003)

print("Unbiased posterior means, with their standard errors (mcse):")
print(pmu.summary(fit, ["Intercept", "Days", "1|Subject_sigma", "Days|Subject_sigma", "sigma"]))

model.compute_log_likelihood(fit)
loo = az.loo(fit)
print(f"Expected log predictive density, by LOO: {loo.elpd:.0f} ± {loo.se:.0f}")
