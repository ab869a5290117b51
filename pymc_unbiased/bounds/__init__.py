"""Bounds on what a wrong model can change, on plain arrays."""
