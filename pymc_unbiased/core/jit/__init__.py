"""Numba plumbing."""
