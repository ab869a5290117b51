"""Plots on arviz-plots. `canvas` holds what they share."""
