"""Finite Markov chains, in discrete or continuous time, as sparse arrays."""
