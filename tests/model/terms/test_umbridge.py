"""The manual's UM-Bridge server and client, talking over 127.0.0.1."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import pymc_unbiased as pmu

umbridge = pytest.importorskip("umbridge")

PAGE = (Path(__file__).parents[3] / "docs/costly.md").read_text("utf-8")
SERVER, CLIENT = re.findall(r"^```py\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        number = probe.getsockname()[1]
    command = [sys.executable, "-u", "-c", SERVER.replace("4242", str(number))]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        try:
            assert f"http://127.0.0.1:{number}" in server.stdout.readline()
            yield number
        finally:
            server.kill()


def client(port):
    exec(CLIENT.replace("4242", str(port)), names := {})
    return names


@pytest.mark.slow
def test_estimate_is_right_from_two_workers(port):
    fit = pmu.estimate(client(port)["model"], target_ess=200, draws=0, cores=2, **QUIET)
    logs = np.mgrid[-1.5:1.5:301j, -2:2:301j].reshape(2, -1)
    dose, rate = np.exp(logs)[..., None]
    gaps = dose * (1 + rate * [0.5, 1, 2] / 1000) ** -1000 - [0.62, 0.35, 0.15]
    weights = np.exp(-((logs**2).sum(axis=0) + (gaps**2).sum(axis=1) / 0.05**2) / 2)
    mean = np.average(np.exp(logs), axis=1, weights=weights)
    assert (abs(fit.estimate["x"] - mean) < 4 * fit.mcse["x"]).all()


def test_both_configurations_and_gradients_arrive_exactly(port):
    exec(SERVER.partition("# serve_models")[0], local := {})
    decay, names, x, weights = local["Decay"]("decay"), client(port), [1.1, 0.9], [1.0, -2.0, 0.5]
    for forward, vjp, steps in (("forward", "vjp", 1000), ("coarse", "coarse_vjp", 4)):
        assert [names[forward](np.array(x))] == decay([x], {"steps": steps})
        expected = decay.gradient(0, 0, [x], weights, {"steps": steps})
        assert names[vjp](np.array(x), np.array(weights)) == expected


@pytest.mark.slow
def test_pcn_draws_as_it_would_without_the_network(port, monkeypatch):
    def sample():
        with client(port)["model"]:
            options = {"chains": 1, "quiet": True, "compute_convergence_checks": False}
            return pm.sample(10, tune=200, step=pmu.PCN(), **options, **QUIET)

    remote = sample()
    exec(SERVER.partition("# serve_models")[0], local := {})
    monkeypatch.setattr(umbridge, "HTTPModel", lambda url, name: local["Decay"](name))
    np.testing.assert_array_equal(remote.posterior["x"], sample().posterior["x"])
    assert remote.sample_stats["n_coarse_evaluations"].sum() > 0
