"""Bounds that are estimated from draws."""
