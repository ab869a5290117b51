"""Step methods for `pm.sample`, over the kernels that `estimate` uses."""
