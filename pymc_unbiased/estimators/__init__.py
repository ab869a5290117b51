"""Unbiased estimators built from frozen kernels."""
