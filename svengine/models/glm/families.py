"""The families of generalised linear models, each with its link."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from svengine.arrays import Bools, Floats


@dataclass(frozen=True)
class Family:
    """Each function takes the outcome y and the linear predictor eta."""

    loss: Callable[[Floats, Floats], Floats]  # negative log-likelihood, up to a constant
    derivatives: Callable[[Floats, Floats], tuple[Floats, Floats]]  # −loss′ and loss″ in eta
    third_derivative: Callable[[Floats, Floats], Floats]  # loss‴
    mean: Callable[[Floats], Floats]
    link: Callable[[Any], Any]
    allows: Callable[[Floats], Bools]
    support: str


@np.errstate(over="ignore")  # exp gives infinity, and the mean is rightly 0
def _binomial(y: Floats, eta: Floats) -> tuple[Floats, Floats]:
    mean = np.negative(eta)
    np.exp(mean, out=mean)
    mean += 1
    np.reciprocal(mean, out=mean)
    curvature = 1 - mean
    curvature *= mean
    return np.subtract(y, mean, out=mean), curvature


def _poisson(y: Floats, eta: Floats) -> tuple[Floats, Floats]:
    mean = np.exp(eta)
    return y - mean, mean


def _gamma(y: Floats, eta: Floats) -> tuple[Floats, Floats]:
    ratio = y * np.exp(-eta)
    return ratio - 1, ratio


FAMILIES = {
    "binomial": Family(
        lambda y, eta: np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))) - y * eta,
        _binomial,
        lambda y, eta: -np.tanh(eta / 2) * _binomial(y, eta)[1],
        expit,
        lambda mean: np.log(mean / (1 - mean)),
        lambda y: (y >= 0) & (y <= 1),
        "between 0 and 1",
    ),
    "poisson": Family(
        lambda y, eta: np.exp(eta) - y * eta,
        _poisson,
        lambda y, eta: np.exp(eta),
        np.exp,
        np.log,
        lambda y: y >= 0,
        "0 or more",
    ),
    "gamma": Family(
        lambda y, eta: y * np.exp(-eta) + eta,
        _gamma,
        lambda y, eta: -y * np.exp(-eta),
        np.exp,
        np.log,
        lambda y: y > 0,
        "positive",
    ),
    "gaussian": Family(
        lambda y, eta: (y - eta) ** 2 / 2,
        lambda y, eta: (y - eta, np.ones_like(eta)),
        lambda y, eta: np.zeros_like(eta),
        lambda eta: eta,
        lambda mean: mean,
        np.isfinite,
        "finite",
    ),
}
