"""Generalised linear models: their likelihood, and the nodes that stand in for its rows."""
