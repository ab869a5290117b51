"""Fitting changes of coordinates in which the posterior is nearer a Gaussian."""
