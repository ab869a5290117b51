"""The draws' tail ESS per CPU second, beside nutpie's, for four chains of the same length.

    python -m tests.benchmarks.draws --posteriordb PATH [--seeds N] [--draws N] [MODEL ...]

The worst element of the free variables counts, and the better of nutpie's two adaptations. Tuning
is timed and compilation is not.
"""

import arviz as az
import nutpie
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import pymc_unbiased as pmu
from tests.benchmarks.efficiency import cpu_seconds, flat
from tests.benchmarks.selection import chosen_models, model_parser
from tests.benchmarks.speed import ADAPTATIONS


def tail_ess(result, names):
    draws = result.posterior.to_dataset()[names]
    return flat(az.ess(draws, method="tail", prob=(0.05, 0.95)), names).min()


def compare(name, model, seeds, draws):
    names, ours, theirs = [rv.name for rv in model.free_RVs], [], []
    for seed in seeds:
        fit, seconds = cpu_seconds(
            pmu.estimate, model, draws=draws, random_seed=seed, cores=1, progressbar=False
        )
        ours.append(tail_ess(fit, names) / (seconds - fit.attrs["compile_seconds"]))
    compiled = nutpie.compile_pymc_model(model, var_names=names)
    for adaptation in ADAPTATIONS:
        options = {"draws": draws, "chains": 4, "cores": 1, "seed": 0, "progress_bar": False}
        trace, seconds = cpu_seconds(nutpie.sample, compiled, adaptation=adaptation, **options)
        theirs.append(tail_ess(trace, names) / seconds)
    ratio = gmean(ours) / max(theirs)
    print(f"| {name} | {max(theirs):,.0f} | {gmean(ours):,.0f} | {ratio:.1f} |", flush=True)
    return ratio


def main():
    parser = model_parser(__doc__, seeds=3)
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    print("| Model | nutpie | ours | ratio |")
    with threadpool_limits(1):
        ratios = [
            compare(*each, range(arguments.seeds), arguments.draws)
            for each in chosen_models(arguments)
        ]
    print(f"Geometric mean {gmean(ratios):.1f}, least {min(ratios):.1f}")


if __name__ == "__main__":
    main()
