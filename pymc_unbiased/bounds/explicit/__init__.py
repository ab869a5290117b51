"""Bounds from stated constants."""
