"""Default `estimate` beside a default peer, on the hard models.

python -m tests.benchmarks.hard [--cache DIR] [--seeds N] [--seconds S] [--peer-only] [MODEL ...]
python -m tests.benchmarks.hard --data DIR nested crossed spatial latent_process

The peer is nutpie, or `pm.sample` for a discrete model. Its runs are kept in the cache: delete a
model's file when the model changes. "Gap" is the largest disagreement over the free variables, in
combined standard errors. Seconds are CPU seconds without compiling, but the limit on a run counts
any compiling that the run does.
"""

import argparse
import signal
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

import pymc_unbiased as pmu
from tests.benchmarks.efficiency import SAMPLE_DIMS, cpu_seconds, flat
from tests.benchmarks.hard_models import MODELS
from tests.benchmarks.hard_models.large import LARGE

PEER_COLUMNS = ["Model", "peer converged", "R-hat", "divergences", "ESS", "gradients", "seconds"]
OUR_COLUMNS = ["ours", "gap", "evaluations", "seconds", "efficiency ratio", "tail ESS/s ratio"]


class OverTime(BaseException):
    """Not an Exception, so that no library's handler swallows it."""


@contextmanager
def cpu_limit(seconds):
    def stop(*_):
        raise OverTime

    signal.signal(signal.SIGPROF, stop)
    # It repeats, since Python drops an exception that is raised in a callback from C.
    signal.setitimer(signal.ITIMER_PROF, seconds, 5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def sample_peer(model, limit):
    """Return the peer's trace, with its warm-up, and its seconds."""
    options = {"draws": 1000, "chains": 4, "cores": 1}
    if not model.discrete_value_vars:
        compiled = nutpie.compile_pymc_model(model)
        with cpu_limit(limit):
            return cpu_seconds(nutpie.sample, compiled, seed=0, progress_bar=False, **options)
    clock = []  # Compiling ends with the first draw.
    options["callback"] = lambda **_: clock.append(time.process_time())
    with model, cpu_limit(limit):
        trace = pm.sample(random_seed=0, quiet=True, discard_tuned_samples=False, **options)
    return trace, clock[-1] - clock[0]


def least_tail_ess(draws):
    return np.nanmin(flat(az.ess(draws, method="tail", prob=(0.05, 0.95)), list(draws)))


def summarise_peer(model, names, limit):
    try:
        trace, seconds = sample_peer(model, limit)
    except OverTime:
        return xr.Dataset(attrs={"converged": "no, over time", "seconds": limit})
    except RuntimeError as failure:  # As when nutpie finds no point to start from.
        return xr.Dataset(attrs={"converged": f"no: {str(failure).splitlines()[0]}"})
    draws, stats = trace.posterior.to_dataset()[names], trace.sample_stats
    moments = {
        "mean": draws.mean(SAMPLE_DIMS),
        "variance": draws.var(SAMPLE_DIMS),
        "mcse": az.mcse(draws),
    }
    peer = xr.Dataset({key: ("element", flat(value, names)) for key, value in moments.items()})
    r_hat, divergences = np.nanmax(flat(az.rhat(draws), names)), int(stats["diverging"].sum())
    return peer.assign_coords(
        name=("element", np.repeat(names, [moments["mean"][name].size for name in names]))
    ).assign_attrs(
        converged="yes" if r_hat < 1.01 and not divergences else "no",
        r_hat=r_hat,
        divergences=divergences,
        ess=float((peer["variance"] / peer["mcse"] ** 2).min()),
        tail_per_second=least_tail_ess(draws) / seconds,
        gradients=int(stats["n_steps"].sum() + trace.warmup_sample_stats["n_steps"].sum()),
        seconds=seconds,
    )


def peer_cells(peer):
    forms = {"r_hat": ".3f", "divergences": ",", "ess": ",.0f", "gradients": ",", "seconds": ".1f"}
    figures = [format(peer.attrs.get(key, np.nan), form) for key, form in forms.items()]
    return [peer.converged, *figures]


def our_cells(model, names, peer, seed, limit):
    try:
        with cpu_limit(limit):
            fit, seconds = cpu_seconds(
                pmu.estimate, model, random_seed=seed, cores=1, progressbar=False
            )
    except OverTime:
        return ["over time"]
    except pmu.UnbiasedError as refusal:
        start = " ".join(str(refusal).split())[:80].replace("|", r"\|")
        return [f"refused: {start}"]
    seconds -= fit.attrs["compile_seconds"]
    names = [name for name in names if "mean" in peer or name in fit.estimate]
    mean, mcse = flat(fit.estimate, names), flat(fit.mcse, names)
    gap = ratio = tail = np.nan
    if "mean" in peer:  # The reductions of xarray skip the NaN of a declined element.
        gap = float((abs(mean - peer["mean"]) / np.hypot(mcse, peer["mcse"])).max())
        ratio = float((peer["variance"] / mcse**2).min()) / seconds / (peer.ess / peer.seconds)
        tail = least_tail_ess(fit.posterior.to_dataset()[names]) / seconds / peer.tail_per_second
    declined = np.isnan(mean).sum()
    outcome = f"answered, {declined} of {mean.size} declined" if declined else "answered"
    figures = f"{gap:.1f} {fit.evaluations:,.0f} {seconds:.1f} {ratio:.2f} {tail:.2f}"
    return [outcome, *figures.split()]


def show(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "hard_cache"))
    parser.add_argument("--seeds", type=int, default=1, help="our runs, a row for each")
    parser.add_argument("--seconds", type=float, default=150, help="the CPU limit on each run")
    parser.add_argument("--data", type=Path, help="the large models' data; they run if named")
    parser.add_argument("--peer-only", action="store_true")
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(MODELS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS | LARGE):
        parser.error(f"no such model: {', '.join(unknown)}")
    arguments.cache.mkdir(parents=True, exist_ok=True)
    show(PEER_COLUMNS if arguments.peer_only else PEER_COLUMNS + OUR_COLUMNS)
    for name in arguments.models or MODELS:
        model = LARGE[name](arguments.data) if name in LARGE else MODELS[name]()
        path = arguments.cache / f"{name}.nc"
        graph = model if isinstance(model, pm.Model) else model.backend.model
        names = [rv.name for rv in graph.free_RVs]
        if not path.exists():
            summarise_peer(graph, names, arguments.seconds).to_netcdf(path)
        peer = xr.load_dataset(path)
        cells = [name, *peer_cells(peer)]
        if arguments.peer_only:
            show(cells)
            continue
        for seed in range(arguments.seeds):
            show(cells + our_cells(model, names, peer, seed, arguments.seconds))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
