"""Each direction over all studies: its evidence, the shift that flips it, and the shifts seen."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import chdtrc

from svengine.arrays import Floats
from svengine.inference.noise import benjamini_hochberg
from svengine.meta.shared_cells import StudyBins, gather_bins
from svengine.meta.shifts import observed_shifts
from svengine.meta.summary import Summary
from svengine.results import Columns, stacked
from svengine.solvers.tilt import inverse_root, tilt_to_mean
from svengine.solvers.weights import kl_divergence
from svengine.transfer.guide import Dependence


def combine_directions(
    summaries: Mapping[Any, Summary], distance: float
) -> tuple[Columns, Columns, Columns]:
    """Tables of directions, of each study's shifts, and of ranges of shares.

    `distance` is the pooled estimate minus the threshold.
    """
    times_worst = Counter(summary.get("worst") for summary in summaries.values())
    rows, shifts, ranges = [], [], []
    for along in dict.fromkeys(name for each in summaries.values() for name in each["directions"]):
        own = {study: each["directions"].get(along, {}) for study, each in summaries.items()}
        tests = {study: each["p"] for study, each in own.items() if each.get("p") is not None}
        binned = {study: each["bins"] for study, each in own.items() if each.get("bins")}
        p_common, needed, observed = np.nan, np.nan, np.array([np.nan])
        if bins := gather_bins(binned):
            cells = bins.cells()
            errors = np.array([summaries[study]["std_error"] for study in bins.studies])
            p_common, needed = _common_pattern(bins, cells, errors, distance)
            observed = observed_shifts(bins, cells)
            shifts.append(_labelled(along, {"study": bins.studies, "kl": observed.tolist()}))
            ranges.append(_labelled(along, bins.ranges()))
        most, differ = float(observed.max()), np.ptp(observed) > 0
        row = {
            "along": along,
            "k": len(tests | binned),
            "p_combined": _either([_fisher(list(tests.values())), p_common]),
            "significant": False,
            "times_worst": times_worst[along],
            "kl_needed": needed,
            "kl_observed_median": float(np.median(observed)),
            "kl_observed_max": most,
            "ratio": (needed / most) ** 0.5 if most else needed * np.inf,
            "largest_shift_study": bins.studies[observed.argmax()] if bins and differ else None,
        }
        rows.append({name: [value] for name, value in row.items()})
    table = stacked(rows)
    if table:
        table["significant"] = benjamini_hochberg(np.array(table["p_combined"])).tolist()
    return table, stacked(shifts), stacked(ranges)


def _labelled(along: str, table: Columns) -> Columns:
    return {"along": [along] * len(next(iter(table.values()))), **table}


def _fisher(p_values: list[float]) -> float:
    """Finds a modifier whatever its shape in each study."""
    logs = np.log(np.maximum(p_values, 1e-300))
    return float(chdtrc(2 * len(logs), -2 * logs.sum())) if p_values else np.nan


def _either(p_values: list[float]) -> float:
    """Bonferroni's p-value for any of the tests that could be made."""
    made = [p for p in p_values if not np.isnan(p)]
    return min(len(made) * min(made), 1.0) if made else np.nan


def _common_pattern(
    bins: StudyBins, cells: Floats, std_errors: Floats, distance: float
) -> tuple[float, float]:
    """Fit one effect per shared cell, from differences within studies only.

    Returns the p-value for "the cells are alike", and the KL of the shift in their shares that
    moves the pooled estimate by `distance`, with the part that noise contributes taken out.
    """
    shares = bins.shares_in(cells)
    contrasts = cells - shares[bins.owners]
    contrasts[np.abs(contrasts) < 1e-4] = 0  # a study in one cell, blurred by rounded shares
    size = bins.n / bins.n.sum()
    weight, scale = size[bins.owners], (size * std_errors / std_errors.max())[bins.owners]
    # The last cell is the baseline, since the shares sum to 1.
    rows = contrasts[:, :-1].T
    evidence = Dependence(
        spread=rows * (weight * bins.share) @ rows.T,
        pull=rows @ (scale * bins.pull),
        noise=rows * (scale**2 * bins.noise) @ rows.T,
        n=bins.n.sum(),
    )
    wald, df = evidence.wald(np.eye(len(rows)))
    if df == 0:  # it never varies within a study
        return np.nan, np.nan
    root = inverse_root(evidence.spread)
    between = np.square(root @ evidence.pull).sum()
    signal_share = 1 - np.vdot(root @ evidence.noise, root) / between if between else 0.0
    effects = np.append(root.T @ (root @ evidence.pull), 0) * std_errors.max()
    base = size @ shares / (size @ shares).sum()
    flipped = tilt_to_mean(base, effects - base @ effects, -distance) if signal_share > 0 else None
    needed = np.inf if flipped is None else kl_divergence(flipped, base) / signal_share
    if needed > -np.log(base[base > 0].min()):  # more than all the weight on the rarest cell costs
        needed = np.inf
    return float(chdtrc(df, wald)), float(needed)
