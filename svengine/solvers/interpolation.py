"""Guess the optimum at one budget from those at others."""

import math

from svengine.arrays import Floats


def through(points: dict[float, Floats], radius: float) -> Floats:
    """The value at `radius` of the polynomial through `points`, by Lagrange's formula."""
    terms = (
        math.prod((radius - other) / (node - other) for other in points if other != node) * point
        for node, point in points.items()
    )
    return sum(terms, next(terms))
