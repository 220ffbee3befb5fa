"""Stored results, rendered as static HTML."""
