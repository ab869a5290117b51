"""A learned stand-in for the solvers, and independent proposals that follow it."""
