"""Least squares net of fixed effects."""
