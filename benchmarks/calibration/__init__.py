"""Seeded simulations of how often verdicts and intervals are right."""
