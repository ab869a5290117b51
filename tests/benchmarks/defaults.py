"""Default calls on the standard models: false alarms, and agreement with posteriordb's means.

python -m tests.benchmarks.defaults --posteriordb PATH [--seeds N] [MODEL ...]
"""

import json

import numpy as np

import pymc_unbiased as pmu
from tests.benchmarks.efficiency import flat, spread
from tests.benchmarks.selection import chosen_models, model_parser

REFERENCES = {
    "eight_schools": "eight_schools-eight_schools_noncentered",
    "kidiq": "kidiq-kidscore_interaction",
    "autoregression": "arK-arK",
    "garch": "garch-garch11",
    "mixture": "low_dim_gauss_mix-low_dim_gauss_mix",
}
FOLDER = "posterior_database/reference_posteriors/summary_statistics/mean_value/mean_value"


def reference_errors(fit, path):
    """Return the distances from the reference means, in the two standard errors combined."""
    reference, errors = json.loads(path.read_text()), []
    for label, mean, mcse in zip(
        *map(reference.get, ("names", "mean_value", "mcse_mean")), strict=True
    ):
        name, _, index = label.rstrip("]").partition("[")
        ours, error = (
            fit[x][name].values.ravel()[int(index or 1) - 1] for x in ("estimate", "mcse")
        )
        errors.append((ours - mean) / np.hypot(error, mcse))
    return np.array(errors)


def main():
    arguments = model_parser(__doc__, seeds=10).parse_args()
    print("| Model | Refused | Least ESS | Median ESS | Spread | Largest distance from reference |")
    for name, model in chosen_models(arguments):
        fits = []
        for seed in range(arguments.seeds):
            try:
                fits.append(pmu.estimate(model, random_seed=seed, cores=1, progressbar=False))
            except pmu.UnreliableEstimateError as refusal:
                print(f"{name}, seed {seed}: {refusal}")
        ess, distance = [fit.attrs["ess"] for fit in fits], ""
        if name in REFERENCES:
            path = arguments.posteriordb / FOLDER / f"{REFERENCES[name]}.json"
            distance = f"{max(abs(reference_errors(fit, path)).max() for fit in fits):.1f}"
        refused = f"{arguments.seeds - len(fits)} of {arguments.seeds}"
        names = [rv.name for rv in model.free_RVs]
        scatter = spread(*([flat(fit[x], names) for fit in fits] for x in ("estimate", "mcse")))
        cells = [
            name,
            refused,
            f"{min(ess):,.0f}",
            f"{np.median(ess):,.0f}",
            f"{scatter:.2f}",
            distance,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
