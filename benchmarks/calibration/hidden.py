"""The calibration table's rows for flips that cells or a small sample may hide.

As in `boundary`, the threshold is the worst value of a large population within the cut-off's KL.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

import svengine as sv
from benchmarks.calibration.boundary import CUTOFF

_POPULATION = 100_000
_PERCENTILES = ndtri((np.arange(100) + 0.5) / 100)
_SITE_EFFECTS = np.random.default_rng(0).normal(size=100)


class Design(NamedTuple):
    """A mean, along a direction that is a function of a row's percentile, from 0 to 99."""

    label: str
    n: int
    direction: Callable[[np.ndarray], np.ndarray]
    effect: Callable[[np.ndarray], np.ndarray]  # in standard deviations of the noise
    oversampling: float = 0.0  # log chance of being drawn, for each standard deviation
    heavy_tail: bool = False  # whether the noise is a squared log-normal error


def _one_rare(p: np.ndarray) -> np.ndarray:
    return np.select([p < 6, p < 40], ["rare", "b"], "a")


def _small_sites(p: np.ndarray) -> np.ndarray:
    return np.where(p < 35, p, 100 + p % 2).astype(str)


def _same(p: np.ndarray) -> np.ndarray:
    return p


DESIGNS = (
    Design("a rare level, 6 sd apart", 100, _one_rare, lambda p: -6.0 * (p < 6)),
    Design("a rare level, 1.5 sd apart", 100, _one_rare, lambda p: -1.5 * (p < 6)),
    Design("35 pooled sites", 400, _small_sites, lambda p: 2 * _SITE_EFFECTS[p] * (p < 35)),
    Design("site numbers in bins", 2_000, _same, lambda p: _SITE_EFFECTS[p]),
    Design("the last 3% of a number", 200, _same, lambda p: -6.0 * (p >= 97)),
    Design("an exponential trend", 100, _same, lambda p: -2 * np.exp(_PERCENTILES[p])),
    Design("weights from 1 to 400", 200, _same, lambda p: 2 * _PERCENTILES[p], oversampling=1.5),
    Design("squared log-normal losses", 200, lambda p: p % 2, lambda p: -(p % 2), heavy_tail=True),
    Design("the same losses on few rows", 40, lambda p: p % 2, lambda p: -(p % 2), heavy_tail=True),
)


def share_stable(design: Design, samples: int) -> float:
    random, mean = np.random.default_rng([*design.label.encode()]), sv.Mean("y")
    p, noise = np.arange(_POPULATION) % 100, random.normal(size=_POPULATION)
    y = design.effect(p) + (-np.exp(2 * noise) if design.heavy_tail else noise)
    chance = np.exp(design.oversampling * _PERCENTILES[p].clip(-2, 2))
    whole = pd.DataFrame({"e": design.direction(p), "y": y, "w": 1 / chance})
    threshold = sv.shift_curve(whole, mean, "e", [0, -np.log(CUTOFF)], bins="levels").lower[1]
    draws = random.choice(_POPULATION, (samples, design.n), p=chance / chance.sum())
    audits = (
        sv.audit(whole.iloc[rows], mean, ["e"], False, threshold, weights="w") for rows in draws
    )
    return float(np.mean([each.verdict == "stable" for each in audits]))


def print_table(samples: int, only: str = "") -> None:
    print("| What hides the flip | Rows | `stable` |\n| --- | ---: | ---: |")
    for design in DESIGNS:
        if only in design.label:
            share = share_stable(design, samples)
            missed = " **missed**" * bool(share > 0.05 + 2 * np.sqrt(0.0475 / samples))
            print(f"| {design.label} | {design.n:,} | {share:.3f}{missed} |", flush=True)
