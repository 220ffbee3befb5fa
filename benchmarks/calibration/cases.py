"""The simulations behind the first table: false alarms, power, wrong `stable`, and accuracy."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar

import svengine as sv

Random = np.random.Generator
NOISE = [f"e{index}" for index in range(5)]


class Case(NamedTuple):
    label: str
    samples: int
    trial: Callable[[Random], float]  # one sample's outcome; the table shows their mean
    least: float = -np.inf
    most: float = np.inf


def with_noise_columns(random: Random, n: int, **columns: Any) -> pd.DataFrame:
    """Adds five directions that have nothing to do with the outcome."""
    noise = [
        random.normal(size=n),
        random.exponential(size=n),
        random.integers(2, size=n),
        pd.Categorical(random.choice(8, size=n, p=np.arange(1, 9) / 36)),
        random.uniform(size=n),
    ]
    return pd.DataFrame(columns | dict(zip(NOISE, noise, strict=True)))


def verdict_at_t(
    df: pd.DataFrame, estimand: sv.Estimand, t: float, directions: list[Any], **options: Any
) -> str:
    """The verdict against the threshold that lies t standard errors below the estimate."""
    first = sv.audit(df, estimand, [], curves=False, **options)
    threshold = first.estimate - t * first.std_error
    return sv.audit(df, estimand, directions, False, threshold, **options).verdict


def outcome(random: Random, n: int, shape: str) -> dict[str, np.ndarray]:
    if shape == "clustered":
        site = random.integers(30 if n < 1000 else 50, size=n)
        return {"y": random.normal(size=n) + 0.5 * random.normal(size=50)[site], "site": site}
    draws = {
        "normal": lambda: random.normal(size=n),
        "skewed": lambda: random.lognormal(size=n),
        "binary": lambda: random.binomial(1, 0.3, size=n),
        "rare binary": lambda: np.append(random.binomial(1, 0.05, size=n - 1), 1),
    }
    return {"y": draws[shape]()}


def false_alarm(n: int, shape: str, directions: list[Any]) -> Callable[[Random], float]:
    """Half of the samples audit a mean, and half a trial's effect."""

    def run(random: Random) -> float:
        df = with_noise_columns(
            random, n, arm=random.integers(2, size=n), **outcome(random, n, shape)
        )
        estimand = sv.OLS("y ~ arm") if random.integers(2) else sv.Mean("y")
        cluster = "site" if shape == "clustered" else None
        t = random.uniform(2, 4) * random.choice([-1, 1])
        return verdict_at_t(df, estimand, t, directions, cluster=cluster) == "fragile"

    return run


def revenue_lift(n: int) -> Callable[[Random], float]:
    """A 5% lift on a revenue that varies tenfold with the customer's size."""

    def run(random: Random) -> float:
        size, arm = random.normal(size=n), random.integers(2, size=n)
        revenue = np.exp(size + 0.3 * random.normal(size=n)) * (1 + 0.05 * arm)
        df = with_noise_columns(random, n, size=size, arm=arm, y=revenue, base=np.exp(size))
        estimand = sv.OLS("y ~ arm + base", "arm")
        return sv.audit(df, estimand, ["size", *NOISE], curves=False).verdict == "fragile"

    return run


def positive_effects(n: int) -> Callable[[Random], float]:
    def run(random: Random) -> float:
        size = random.normal(size=n)
        df = with_noise_columns(random, n, size=size, y=0.05 * np.exp(size) + random.normal(size=n))
        return sv.audit(df, sv.Mean("y"), ["size", *NOISE], curves=False).verdict == "fragile"

    return run


def linear_effect(random: Random, n: int, s: float) -> pd.DataFrame:
    """The effect is normal over E with this true s; 0.607 is z = 0.3 + 0.3·E + noise."""
    e = random.normal(size=n)
    z = 0.3 * np.sqrt(-2 * np.log(s)) + 0.3 * e + random.normal(size=n)
    return with_noise_columns(random, n, e=e, z=z)


def verdict_is(
    verdict: str, draw: Callable[[Random], pd.DataFrame], along: list[Any], **options: Any
) -> Callable[[Random], float]:
    return lambda r: sv.audit(draw(r), sv.Mean("z"), along, False, **options).verdict == verdict


def covers(
    s: float, draw: Callable[[Random], pd.DataFrame], estimand: sv.Estimand, **options: Any
) -> Callable[[Random], float]:
    def run(random: Random) -> float:
        result = sv.s_value(draw(random), estimand, **options)
        return result.ci_low <= s <= result.ci_high

    return run


def clustered_effect(random: Random, s: float, spread: float, rows: int = 100) -> pd.DataFrame:
    """Thirty sites. The effect follows the site-level covariate e, plus a site's own `spread`."""
    site = np.repeat(np.arange(30), rows)
    e = random.normal(size=30)
    effect = 0.3 * (np.sqrt(-2 * np.log(s)) + e + spread * random.normal(size=30))
    return pd.DataFrame(
        {"site": site, "e": e[site], "z": effect[site] + random.normal(size=len(site))}
    )


def trial_effect(random: Random, n: int) -> pd.DataFrame:
    e, arm = random.normal(size=n), random.integers(2, size=n)
    return pd.DataFrame({"e": e, "arm": arm, "y": arm * (0.5 + 0.5 * e) + random.normal(size=n)})


def two_cells(random: Random, n: int, effects: tuple[float, float]) -> pd.DataFrame:
    e = random.integers(2, size=n)
    return with_noise_columns(random, n, e=e, z=np.take(effects, e) + random.normal(size=n))


def uneven_trial(effect: float, rare_arm_effect: float, verdict: str) -> Callable[[Random], float]:
    """Three quarters of the rows are in a cell where only 2% are treated."""

    def run(random: Random) -> float:
        even = random.random(4_000) < 0.25
        arm = random.random(4_000) < np.where(even, 0.5, 0.02)
        y = arm * np.where(even, effect, rare_arm_effect) + random.normal(size=4_000)
        df = pd.DataFrame({"even": even, "arm": arm, "y": y})
        return sv.audit(df, sv.OLS("y ~ arm + even", "arm"), curves=False).verdict == verdict

    return run


def jointly_linear(random: Random) -> pd.DataFrame:
    df = linear_effect(random, 1_000, 0.65)
    return df.assign(a=df.e + df.e0, b=df.e - df.e0)


def u_shape(random: Random) -> pd.DataFrame:
    e = random.normal(size=20_000)
    return with_noise_columns(random, 20_000, e=e, z=0.3 * e**2 - 0.15 + random.normal(size=20_000))


def constant_effect(random: Random, n: int) -> pd.DataFrame:
    return with_noise_columns(random, n, z=15 / np.sqrt(n) + random.normal(size=n))


def false_alarms() -> Iterator[Case]:
    for n, samples in ((200, 500), (2_000, 500), (100_000, 100)):
        for shape in ("normal", "skewed", "binary", "rare binary", "clustered"):
            label = f"`fragile` on noise: {shape}, n = {n:,}"
            yield Case(label, samples, false_alarm(n, shape, NOISE), most=0.08)
    run = uneven_trial(0.02, 1.5, "fragile")
    yield Case("`fragile` on positive effects with uneven arms", 500, run, most=0.08)
    learned = false_alarm(2_000, "normal", [sv.Learned(NOISE)])
    yield Case("`fragile` on noise: learned direction, n = 2,000", 200, learned, most=0.08)
    for n, samples in ((2_000, 300), (100_000, 60)):
        yield Case(
            f"`fragile` on a 5% revenue lift, n = {n:,}", samples, revenue_lift(n), most=0.08
        )
        label = f"`fragile` on varied positive effects, n = {n:,}"
        yield Case(label, samples, positive_effects(n), most=0.08)


def power() -> Iterator[Case]:
    every = ["e", *NOISE]
    cases = {
        "`fragile` when s = 0.8, n = 20,000": (
            "fragile",
            lambda r: linear_effect(r, 20_000, 0.8),
            every,
        ),
        "`fragile` on a U-shaped effect, n = 20,000": ("fragile", u_shape, every),
        "`stable` on a constant effect, t = 15, n = 20,000": (
            "stable",
            lambda r: constant_effect(r, 20_000),
            NOISE,
        ),
        "`stable` on cell effects 0.1 and 1.0, n = 20,000": (
            "stable",
            lambda r: two_cells(r, 20_000, (0.1, 1.0)),
            every,
        ),
    }
    for label, case in cases.items():
        yield Case(label, 200, verdict_is(*case), least=0.9)
    run = uneven_trial(0.5, -0.6, "fragile")
    yield Case("`fragile` when s = 0.9, in a cell with few treated rows", 200, run, least=0.9)
    small = verdict_is("fragile", lambda r: linear_effect(r, 2_000, 0.8), every)
    yield Case("`fragile` when s = 0.8, n = 2,000", 500, small)
    learned = verdict_is("fragile", lambda r: linear_effect(r, 20_000, 0.8), [sv.Learned(every)])
    yield Case("`fragile` when s = 0.8, learned direction, n = 20,000", 40, learned, least=0.9)


def wrong_stable() -> Iterator[Case]:
    run = uneven_trial(0.5, -0.05, "stable")
    yield Case("`stable` when s = 0.78, in a cell with few treated rows", 500, run, most=0.05)
    run = verdict_is("stable", jointly_linear, [["a", "b"]])
    yield Case("`stable` when s = 0.65 along two columns jointly", 500, run, most=0.05)
    for s in (0.61, 0.7):
        for n in (200, 2_000, 20_000):
            run = verdict_is("stable", lambda r, n=n, s=s: linear_effect(r, n, s), ["e"])
            yield Case(f"`stable` when s = {s}, n = {n:,}", 500, run, most=0.05)
        for along, spread, rows in (("site", 0.0, 100), ("e", 0.0, 1000), ("e", 0.5, 100)):
            run = verdict_is(
                "stable",
                lambda r, s=s, spread=spread, rows=rows: clustered_effect(r, s, spread, rows),
                [along],
                cluster="site",
            )
            what = "the clusters" if along == "site" else "a cluster-level covariate"
            label = f"`stable` when s = {s} along {what}, 30 clusters of {rows:,}"
            yield Case(label, 500, run, most=0.05)


def accuracy() -> Iterator[Case]:
    s, mean = np.exp(-0.5), sv.Mean("z")
    for n, allowed in ((2_000, 0.05), (20_000, 0.02)):
        yield Case(
            f"bias of `s_adjusted`, s = 0.607, n = {n:,}",
            1000,
            lambda r, n=n: sv.s_value(linear_effect(r, n, s), mean, "e").s_adjusted - s,
            -allowed,
            allowed,
        )
    for n in (500, 2_000, 20_000):
        run = covers(s, lambda r, n=n: linear_effect(r, n, s), mean, along="e")
        yield Case(f"directional interval covers, mean, n = {n:,}", 1000, run, least=0.9)
    run = covers(s, lambda r: trial_effect(r, 5_000), sv.OLS("y ~ arm"), along="e")
    yield Case("directional interval covers, OLS, n = 5,000", 500, run, least=0.9)
    two = minimize_scalar(lambda t: (np.exp(0.2 * t) + np.exp(-0.6 * t)) / 2).fun
    for effects, truth in (((-0.2, 0.6), two), ((0.1, 1.0), 0.0)):
        run = covers(
            truth, lambda r, effects=effects: two_cells(r, 2_000, effects), mean, along="e"
        )
        yield Case(f"directional interval covers, cell effects {effects}", 1000, run, least=0.9)
    for n in (100, 5_000):
        run = covers(np.exp(-0.09 / 2.18), lambda r, n=n: linear_effect(r, n, s), mean)
        yield Case(f"overall interval covers, mean, n = {n:,}", 2000, run, least=0.93)
    # Under the least shift, a regression on normal data keeps sqrt(1 − R²) of the weight.
    run = covers(np.sqrt(1 / 1.09), lambda r: linear_effect(r, 1_000, s), sv.OLS("z ~ e"))
    yield Case("overall interval covers, OLS, n = 1,000", 1000, run, least=0.93)
