"""Gaussian approximations of the posterior, which shape proposals."""
