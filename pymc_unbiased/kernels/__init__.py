"""Markov kernels and their couplings, on arrays, in Numba."""
