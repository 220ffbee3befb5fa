"""The figures and tables of docs/transfer.md.

    python -m benchmarks.transfer_experiments DATA [--images docs/images] [--draws 40]

DATA holds wine/winequality-{red,white}.csv, nsw/{nsw,nsw_dw}.dta and pipeline/*.csv.
The first three experiments are those of Gupta and Rothenhäusler's slides.
"""

import argparse
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import svengine as sv
from benchmarks.pipeline_data import COVARIATES, hypotheses
from svengine.problem import prepare

ALPHAS = (0.01, 0.05, 0.10)
LABELLED_ROWS = 50
NSW_COVARIATES = ["age", "education", "black", "hispanic", "married", "nodegree", "re75"]
COLOURS = {"naive": "#999999", "guided": "#0072b2", "full": "#e69f00"}
Row = dict[str, Any]


def read_wine(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """Red, white, and the formula of quality on all eleven measurements."""
    red, white = (
        pd.read_csv(folder / f"winequality-{colour}.csv", sep=";").rename(
            columns=lambda name: name.replace(" ", "_")
        )
        for colour in ("red", "white")
    )
    return red, white, "quality ~ " + " + ".join(red.columns.drop("quality"))


def read_nsw(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The 445 men of Dehejia and Wahba's subset, and the other 277."""
    columns = ["treat", *NSW_COVARIATES, "re78"]
    whole, subset = (
        pd.read_stata(folder / name)[columns].astype(float).round()
        for name in ("nsw.dta", "nsw_dw.dta")
    )
    # The files share no identifier, and some men are alike, so number the copies of each row.
    whole["copy"], subset["copy"] = (each.groupby(columns).cumcount() for each in (whole, subset))
    marked = whole.merge(subset, how="left", indicator=True)
    inside = marked["_merge"] == "both"
    return marked.loc[inside, columns], marked.loc[~inside, columns]


def mixtures(
    home: pd.DataFrame, away: pd.DataFrame, alphas: tuple[float, ...], draws: int
) -> Iterator[tuple[float, pd.DataFrame, pd.DataFrame]]:
    """α, a source of `home` plus a share α of `away`, and the rest of `away` in random order."""
    for alpha in alphas:
        for draw in range(draws):
            shuffled, moved = away.sample(frac=1, random_state=draw), round(alpha * len(away))
            yield alpha, pd.concat([home, shuffled[:moved]], ignore_index=True), shuffled[moved:]


def errors(
    source: pd.DataFrame, target: pd.DataFrame, estimand: sv.Estimand, **options: Any
) -> Row:
    """Each method's distance from the target's own estimate. NaN where matching is refused."""
    truth = prepare(target, estimand).estimate
    guided = sv.transfer(source, target, estimand, **options)
    try:
        full = sv.transfer(source, target, estimand, "all", **options).estimate
    except sv.SvengineError:
        full = np.nan
    estimates = {"naive": guided.naive, "guided": guided.estimate, "full": full}
    return {method: abs(estimate - truth) for method, estimate in estimates.items()}


def wine_coefficients(folder: Path, draws: int, alphas: tuple[float, ...] = ALPHAS) -> pd.DataFrame:
    red, white, formula = read_wine(folder)
    return pd.DataFrame(
        {"panel": term, "alpha": alpha} | errors(source, target, sv.OLS(formula, term=term))
        for term in ("pH", "density")
        for alpha, source, target in mixtures(red, white, alphas, draws)
    )


def nsw_effect(folder: Path, draws: int) -> pd.DataFrame:
    subset, others = read_nsw(folder)
    effect = sv.OLS("re78 ~ treat", term="treat")
    ways = {"445 to 277": (subset, others), "277 to 445": (others, subset)}
    return pd.DataFrame(
        {"panel": way, "alpha": alpha} | errors(source, target, effect, variables=NSW_COVARIATES)
        for way, groups in ways.items()
        for alpha, source, target in mixtures(*groups, ALPHAS, draws)
    )


def wine_prediction(
    folder: Path, draws: int, alphas: tuple[float, ...] = (0, *ALPHAS)
) -> pd.DataFrame:
    """Held-out squared error. "guided" cross-validates γ; "full" takes nearly the least."""
    red, white, formula = read_wine(folder)
    rows = []
    for alpha, source, target in mixtures(red, white, alphas, draws):
        labelled, held = target[:LABELLED_ROWS], target[LABELLED_ROWS:]
        chosen = sv.risk_transfer(source, labelled, formula)
        gammas = chosen.path["gamma"]
        nearly_least = gammas.min() + 0.05 * (gammas.max() - gammas.min())
        tightest = sv.risk_transfer(source, labelled, formula, gamma=nearly_least)
        predicted = {
            "naive": chosen.predict(held, naive=True),
            "guided": chosen.predict(held),
            "full": tightest.predict(held),
        }
        losses = {name: ((each - held["quality"]) ** 2).mean() for name, each in predicted.items()}
        rows.append({"panel": "red to white", "alpha": alpha} | losses)
    return pd.DataFrame(rows)


def pipeline_pairs(folder: Path) -> pd.DataFrame:
    """RMSE over naive's, from every lab to every other. "full" counts the pairs it can match."""
    rows = {}
    for number, labs, estimand in hypotheses(folder):
        pairs = pd.DataFrame(
            errors(source, target, estimand, variables=COVARIATES)
            for source, target in permutations(labs.values(), 2)
        )
        squares, matched = (pairs**2).mean(), (pairs.dropna() ** 2).mean()
        rows[number] = {
            "pairs": len(pairs),
            "guided": (squares["guided"] / squares["naive"]) ** 0.5,
            "full": (matched["full"] / matched["naive"]) ** 0.5,
            "full refused": pairs["full"].isna().sum(),
        }
    return pd.DataFrame(rows).T


def covariate_shift(draws: int, slopes: list[float], rows: int = 2_000) -> Row:
    """A trial whose effect is 1 + slopes · x, for a target with every x half a deviation higher."""
    random = np.random.default_rng(0)
    names, truth = [f"x{at}" for at in range(len(slopes))], 1 + sum(slopes) / 2
    results = []
    for _ in range(draws):
        source, target = (
            pd.DataFrame(random.normal(mean, size=(rows, len(names))), columns=names)
            for mean in (0, 0.5)
        )
        source["treated"] = random.integers(2, size=rows)
        source["y"] = source["treated"] * (1 + source[names] @ slopes) + random.normal(size=rows)
        effect = sv.OLS("y ~ treated", term="treated")
        guided, full = (sv.transfer(source, target, effect, match) for match in ("guided", "all"))
        covered = [each.ci_low <= truth <= each.ci_high for each in (guided, full)]
        results.append(
            [guided.naive - truth, guided.estimate - truth, full.estimate - truth, *covered]
        )
    mean, rmse = np.mean(results, axis=0), np.sqrt(np.mean(np.square(results), axis=0))
    return {
        "bias removed": 1 - abs(mean[1] / mean[0]) if any(slopes) else np.nan,
        "coverage": mean[3],
        "full coverage": mean[4],
        "guided": rmse[1] / rmse[0],
        "full": rmse[2] / rmse[0],
    }


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Naive's mean error, and the other methods' as a share of it on the same draws."""
    paired = results.assign(naive_if_full=results["naive"].where(results["full"].notna()))
    means = paired.groupby(["panel", "alpha"], sort=False).mean()
    return pd.DataFrame(
        {
            "naive": means["naive"],
            "guided / naive": means["guided"] / means["naive"],
            "full / naive": means["full"] / means["naive_if_full"],
            "full refused": results["full"]
            .isna()
            .groupby([results["panel"], results["alpha"]])
            .sum(),
        },
        index=means.index,
    )


def draw(results: pd.DataFrame, measure: str, path: Path) -> None:
    panels = results.groupby("panel", sort=False)
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, (title, panel) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        by_alpha = panel.groupby("alpha")
        for offset, (method, colour) in zip((-0.25, 0, 0.25), COLOURS.items(), strict=True):
            axes.boxplot(
                [each[method].dropna() for _, each in by_alpha],
                positions=np.arange(len(by_alpha)) + offset,
                widths=0.2,
                patch_artist=True,
                boxprops={"facecolor": colour},
                medianprops={"color": "black"},
                flierprops={"markersize": 3},
                label=method,
            )
        axes.set_xticks(range(len(by_alpha)), [f"{alpha:.0%}" for alpha in by_alpha.groups])
        axes.set(title=title, xlabel="share α of the target mixed into the source", ylabel=measure)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=Path, default=Path("docs/images"))
    parser.add_argument("--draws", type=int, default=40)
    options = parser.parse_args()
    options.images.mkdir(parents=True, exist_ok=True)
    for experiment, folder, measure in (
        (wine_coefficients, "wine", "absolute error"),
        (nsw_effect, "nsw", "absolute error, dollars"),
        (wine_prediction, "wine", "held-out mean squared error"),
    ):
        results = experiment(options.data / folder, options.draws)
        draw(results, measure, options.images / f"{experiment.__name__.replace('_', '-')}.png")
        print(experiment.__name__, summarise(results).round(3), sep="\n", end="\n\n")
    print(
        "pipeline_pairs", pipeline_pairs(options.data / "pipeline").round(3), sep="\n", end="\n\n"
    )
    designs = {
        "one strong": [1.0] + [0.0] * 4,
        "one moderate": [0.4] + [0.0] * 4,
        "five weak": [0.1] * 5,
        "none": [0.0] * 5,
    }
    shifts = {name: covariate_shift(25 * options.draws, each) for name, each in designs.items()}
    print("covariate_shift", pd.DataFrame(shifts).T.round(3), sep="\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
