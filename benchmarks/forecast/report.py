"""The evidence as Markdown tables, and the calibration plot."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.forecast import scores
from svengine.forecast.constants import Constants

PARTS = ("core", "further", "reserved")
PLOT_EDGES = [0, 0.6, 0.7, 0.8, 0.85, 0.9, 0.94, 0.97, 0.99, 1]


def table(title: str, heading: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    heading = list(heading)
    print(f"\n{title}\n")
    for row in [heading, ["---"] * len(heading), *rows]:
        print(f"| {' | '.join(map(str, row))} |")


def print_constants(fitted: Mapping[str, Constants]) -> None:
    rows = ([family, *(f"{value:g}" for value in each)] for family, each in fitted.items())
    table(
        "Constants, fitted on all but the reserved",
        ["family", *Constants._fields],
        rows,
    )


def print_evidence(pairs: pd.DataFrame, pools: pd.DataFrame) -> None:
    alone = pairs[pairs["given"] == "nothing"]
    table(
        "From the source alone: coverage of replication(n), and interval score",
        ["Analysis", "Collections", "Sampling error alone", "All", *PARTS],
        (
            [kind, each["collection"].nunique(), _sampling(each), *map(_cell, _in_parts(each))]
            for kind, each in alone.groupby("kind", sort=False)
        ),
    )
    _print_signs(alone)
    _print_targets(pairs[pairs["given"] != "nothing"])
    _print_pools(pools)


def _print_signs(alone: pd.DataFrame) -> None:
    table(
        "Among significant findings: AUC for a sign change, and for a significant reversal",
        ["Analysis", "Ranked by", "All", *PARTS],
        (
            [kind, name, *("{:.3f}, {:.3f}".format(*scores.areas(part, by)) for part in parts)]
            for kind in ("least squares", "logistic")
            for parts in [_in_parts(alone[alone["kind"] == kind])]
            for name, by in (("t", "t"), ("p_holds", "p"))
        ),
    )
    rows = []
    for name, chosen in _signed(alone).items():
        for part, each in zip(["all", *PARTS], _in_parts(chosen), strict=True):
            bands = scores.calibration(each, scores.CHANCE_EDGES).itertuples()
            if not each.empty:
                rows.append([name, part, *(f"{b.p:.1%}, {b.holds:.1%}" for b in bands)])
    table(
        "By the replication's p_holds: the mean forecast, and the share that holds",
        ["Findings", "Collections", "under 0.8", "to 0.9", "to 0.97", "above"],
        rows,
    )


def _print_targets(targeted: pd.DataFrame) -> None:
    rows, errors = [], []
    for (given, kind), each in targeted.groupby(["given", "kind"], sort=False):
        reach = scores.Z * np.hypot(each["reweighted_error"], each["error"])
        reweighted = _cell(each, scores.around(each["reweighted"], reach))
        bound = _cell(each, scores.around(each["bound"], each["bound_reach"]))
        rows.append([kind, given, _sampling(each), reweighted, bound, *map(_cell, _in_parts(each))])
        if given == "covariates":
            ratios = [scores.error_ratios(each, each[name]) for name in ("reweighted", "centre")]
            errors.append([kind, *(f"{r.mean():.3f}, {r.max():.3f}" for r in ratios)])
    others = ["Sampling error alone", "Reweighting", "Jin, Egami and Rothenhäusler"]
    table(
        "With the target's covariates: coverage and interval score",
        ["Analysis", "Given", *others, "All", *PARTS],
        sorted(rows, key=lambda row: row[1]),
    )
    table(
        "The centre's error over that of doing nothing: on average, and in the worst collection",
        ["Analysis", "Reweighting", "Forecast"],
        errors,
    )


def _print_pools(pools: pd.DataFrame) -> None:
    rows = []
    for (kind, studies), each in pools.groupby(["kind", "studies"]):
        cells = [
            _cell(part, (part["low"], part["high"]), (part["reml_low"], part["reml_high"]))
            for part in _in_parts(each)
        ]
        reml = each["reml_low"], each["reml_high"]
        published = _cell(each, (each["published_low"], each["published_high"]), reml)
        rows.append([kind, studies, f"{scores.coverage(each, *reml):.1%}", *cells, published])
    table(
        "With fellow studies: coverage, and interval score over that of REML's prediction interval",
        ["Analysis", "Studies", "REML", "All", *PARTS, "Published estimates alone"],
        rows,
    )


def plot_calibration(pairs: pd.DataFrame, file: Path) -> None:
    figure = Figure(figsize=(5.2, 4.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.plot([0.5, 1], [0.5, 1], color="0.6", linewidth=1, label="perfect calibration")
    signed = _signed(pairs[pairs["given"] == "nothing"])
    for (name, each), marker in zip(signed.items(), "os^D", strict=True):
        bands = scores.calibration(each, PLOT_EDGES).query("pairs >= 100")
        axes.plot(bands["p"], bands["holds"], marker=marker, markersize=5, label=name)
    axes.set(xlabel="Forecast chance that the sign holds", ylabel="Share that held")
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(file)


def _signed(alone: pd.DataFrame) -> dict[str, pd.DataFrame]:
    coefficients = alone[alone["kind"] == "least squares"]
    significant = coefficients["naive"].abs() > scores.Z * coefficients["naive_error"]
    return {
        "least-squares coefficients": coefficients,
        "the significant ones": coefficients[significant],
        "logistic coefficients": alone[alone["kind"] == "logistic"],
        "randomised effects": alone[alone["kind"] == "effect"],
    }


def _in_parts(pairs: pd.DataFrame) -> list[pd.DataFrame]:
    return [pairs, *(pairs[pairs["part"] == part] for part in PARTS)]


def _sampling(pairs: pd.DataFrame) -> str:
    return f"{scores.coverage(pairs, *scores.sampling_range(pairs)):.1%}"


def _cell(pairs: pd.DataFrame, ours: tuple | None = None, theirs: tuple | None = None) -> str:
    """Coverage and score: by default of the forecast, against sampling error alone."""
    if pairs.empty:
        return "–"
    ours, theirs = ours or (pairs["low"], pairs["high"]), theirs or scores.sampling_range(pairs)
    return f"{scores.coverage(pairs, *ours):.1%}, {scores.score_ratio(pairs, ours, theirs):.3f}"
