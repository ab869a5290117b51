import numpy as np

QUIET = {"progressbar": False, "cores": 1, "draws": 0, "random_seed": 0}


def largest_error(fit, means):
    """In standard errors."""
    return max(
        float(np.max(abs(fit.estimate[name].values - mean) / fit.mcse[name].values))
        for name, mean in means.items()
    )


def assert_agrees(fit, means):
    assert largest_error(fit, means) < 4
