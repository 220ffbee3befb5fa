"""Least squares and instrumental variables, and the whitened design that all regressions use."""
