"""The measured figures of docs/meta-analysis.md.

    python -m benchmarks.across_studies DATA [--draws 200]

DATA holds pipeline/*.csv.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import svengine as sv
from benchmarks.pipeline_data import COVARIATES, hypotheses

EFFECT = sv.OLS("y ~ treated", term="treated")


def trial(
    random: np.random.Generator, rows: int, slope: float = 0, shift: float = 0, effect: float = 1
) -> pd.DataFrame:
    """A site whose effect is `effect` + slope · x, with x centred on `shift`. z does nothing."""
    x, z, noise = random.normal(size=(3, rows))
    x += shift
    treated = random.integers(2, size=rows)
    return pd.DataFrame(
        {"y": treated * (effect + slope * x) + noise, "treated": treated, "x": x, "z": z}
    )


def pipeline_intervals(folder: Path) -> pd.DataFrame:
    """Each method's intervals for a held-out lab, over all six hypotheses."""
    held = pd.concat(
        sv.across_studies(labs, estimand, COVARIATES).predictions
        for _, labs, estimand in hypotheses(folder)
    )
    plain, wide = held["ci_high"] - held["ci_low"], held["pi_high"] - held["pi_low"]
    scores = held.assign(
        coverage=held["estimate"].between(held["ci_low"], held["ci_high"]),
        pi_coverage=held["estimate"].between(held["pi_low"], held["pi_high"]),
        ratio=wide / plain,
    ).groupby("method", sort=False)
    return (
        scores[["coverage", "pi_coverage"]]
        .mean()
        .assign(
            labs=scores.size(),
            median_width_ratio=scores["ratio"].median(),
        )
    )


def weak_modifier(draws: int, slope: float, sites: int = 20, rows: int = 200) -> dict[str, float]:
    """How often x, a modifier, and z, a null, are found at the 5% level."""
    random = np.random.default_rng(0)
    found = []
    for _ in range(draws):
        audits = [
            sv.audit(trial(random, rows, slope), EFFECT, ["x", "z"], curves=False)
            for _ in range(sites)
        ]
        alone = np.mean([each.results["x"].p_heterogeneity < 0.05 for each in audits])
        across = sv.combine_studies(dict(enumerate(map(sv.summarise_study, audits))))
        found.append([alone, *across.directions["significant"]])
    return dict(zip(["x in one site", "x over all", "z over all"], np.mean(found, 0), strict=True))


def known_shift(draws: int, shift: float, sites: int = 20, rows: int = 500) -> dict[str, float]:
    """The largest observed KL along x when one site's x is `shift` deviations higher."""
    random = np.random.default_rng(0)
    largest = []
    for _ in range(draws):
        frames = {at: trial(random, rows, shift=shift * (at == 0)) for at in range(sites)}
        largest.append(
            sv.across_studies(frames, EFFECT, ["x"]).directions["kl_observed_max"].item()
        )
    return {"true kl": shift**2 / 2, "mean": np.mean(largest), "sd": np.std(largest)}


def s_interval_coverage(draws: int, studies: int, mean: float, tau: float = 0.3) -> float:
    random = np.random.default_rng(0)
    truth = np.exp(-(mean**2) / (2 * tau**2))
    errors = random.uniform(0.1, 0.5, (draws, studies))
    fits = map(sv.meta_analysis, random.normal(mean, np.hypot(errors, tau)), errors)
    return float(np.mean([fit.s_low <= truth <= fit.s_high for fit in fits]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    options = parser.parse_args()
    tables = {
        "pipeline_intervals": pipeline_intervals(options.data / "pipeline"),
        "weak_modifier, by slope": pd.DataFrame(
            {slope: weak_modifier(options.draws, slope) for slope in (0.15, 0.3)}
        ),
        "known_shift, by shift": pd.DataFrame(
            {shift: known_shift(options.draws // 5, shift) for shift in (0, 0.3, 0.6, 1)}
        ),
        "s_interval_coverage, studies by mean": pd.DataFrame(
            {
                mean: {k: s_interval_coverage(10 * options.draws, k, mean) for k in (3, 10, 30)}
                for mean in (0, 0.3, 0.6)
            }
        ),
    }
    for name, table in tables.items():
        print(name, table.round(4).to_string(), sep="\n", end="\n\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
