"""Weights for studies whose own errors would mislead a pool, as when events are few."""
