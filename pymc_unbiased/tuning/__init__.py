"""Pilot runs, which fit and then freeze a Markov kernel."""
