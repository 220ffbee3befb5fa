"""The forecast's fitted constants. `python -m benchmarks.forecast` fits and prints this table."""

from typing import NamedTuple


class Constants(NamedTuple):
    """One family's constants. `model.py` has the equations."""

    collections: int  # how many they were fitted on
    tail: float  # the standard deviation of log k, by which findings differ in how much they move
    site: float  # weights in v: of the squared standard error,
    floor: float = 0.0  # unit²,
    size: float = 0.0  # unit × |estimate|,
    square: float = 0.0  # estimate²,
    subgroups: float = 0.0  # and the variance between subgroups
    two_groups: float = 1.0  # multiplies the last four for a comparison of two groups
    near: float = 1.0  # multiplies them for a target with the source's covariates,
    far: float = 1.0  # and for one with utterly different ones
    ridge: float = 0.0  # the t² at which half of the change that covariates predict is followed
    change: float = 0.0  # the weight in v of the square of the rest


FITTED = {
    "coefficient": Constants(44, 1.3, 0.33, 0.00048, 0.0058, 0, 0.14, 0.68, 0.25, 3.2, 16, 0.19),
    "effect": Constants(17, 1.3, 0.33, 0.0001, 0, 0.08, 0.14, 1, 0.25, 1.2, 16, 0.19),
    "mean": Constants(44, 1.7, 0.33, 0.04, 0, 0, 0.027, 1, 0.25, 2.1, 1, 0.18),
    "loss": Constants(44, 2.3, 0.33, 0.016, 0, 0, 0.03, 1, 0.25, 2.5, 1, 0.3),
    "auc": Constants(44, 1.6, 0.33, 0.0021, 0, 0, 0.023, 1, 0.25, 1, 16, 0.15),
    "published": Constants(63, 2.6, 4.8),
}
