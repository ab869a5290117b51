"""Increments from Markov chains, whose level or length grows, for random truncation."""
