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
    subgroups: float = 0.0  # the variance between subgroups,
    misfit: float = 0.0  # and unit² × a regression's misfit
    two_groups: float = 1.0  # multiplies all but the first for a comparison of two groups
    near: float = 1.0  # multiplies them for a target with the source's covariates,
    far: float = 1.0  # and for one with utterly different ones
    ridge: float = 0.0  # the t² at which half of the change that covariates predict is followed
    change: float = 0.0  # the weight in v of the square of the rest
    pooled: float = 0.5  # the prior for τ² takes this share, since two populations differ by 2τ²


FITTED = {
    "regression": Constants(60, 1.15, 0.33, 0.0002, 0.0048, 0, 0.03, 0.46, 0.6, 0.53, 4.9, 9, 0.15),
    "coefficient": Constants(60, 1.4, 0.33, 0.00058, 0.0066, 0, 0.14, 0, 0.56, 0.25, 2.2, 16, 0.15),
    "effect": Constants(17, 1.4, 0.33, 0.0001, 0, 0.067, 0.14, 0, 1, 0.25, 1.1, 1, 0.15),
    "mean": Constants(60, 2, 0.33, 0.035, 0, 0, 0.014, 0, 1, 0.25, 2, 1, 0.2, 0.33),
    "loss": Constants(60, 2.5, 0.33, 0.013, 0, 0, 0.03, 0, 1, 0.25, 1.4, 1, 0.15),
    "auc": Constants(60, 1.8, 0.33, 0.0017, 0, 0, 0.029, 0, 1, 0.25, 1, 1, 0.15),
    "published": Constants(79, 2.7, 4.6),
}
