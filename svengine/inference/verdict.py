"""From s-values to a verdict. The first rule that matches wins."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from svengine.display import Notation, format_list, format_s
from svengine.inference.analysis import Analysis
from svengine.inference.noise import TEST_LEVEL, benjamini_hochberg
from svengine.inference.svalue import SValue

Verdict = Literal[
    "stable", "undetermined", "no_directions", "fragile", "not_significant", "violated"
]
# From most to least stable.
VERDICTS: tuple[Verdict, ...] = (
    "stable",
    "undetermined",
    "no_directions",
    "fragile",
    "not_significant",
    "violated",
)

_NEAR_CUTOFF = (
    0.05  # an s this near the cut-off takes hundreds of times the rows that a clear one does
)
_GROWTH = np.geomspace(1.25, 100, 40)  # multiples of the rows that are tried
_LUCK = 1.5  # a margin this many times wider is cleared by most samples, and not by half


class Decision(NamedTuple):
    verdict: Verdict
    reason: str  # one sentence
    rows_needed: int | None = None


def significant_directions(directions: Sequence[SValue]) -> frozenset[str]:
    """Those that pass the noise test together."""
    passing = benjamini_hochberg(np.array([each.p_noise for each in directions]))
    return frozenset(each.along for each, passes in zip(directions, passing, strict=True) if passes)


def worst_direction(directions: Sequence[SValue], cutoff: float) -> SValue | None:
    """The one that makes the estimand fragile, or else the one that can least be ruled out."""
    significant = significant_directions(directions)

    def danger(each: SValue) -> tuple[float, ...]:
        finding = each.s_adjusted * (each.along in significant)
        return finding * (finding >= cutoff), each.testable, each.ci_high, each.s_adjusted, each.s

    return max((each for each in directions if each.movable), key=danger, default=None)


def decide(
    analysis: Analysis, directions: Sequence[SValue], expect: str | None, cutoff: float
) -> Decision:
    """`directions` are the analysis's own directional s-values."""
    problem, threshold = analysis.problem, analysis.threshold
    if reason := problem.no_verdict_note:
        return Decision("undetermined", reason)
    (low, high), say = problem.interval(), Notation(problem.quantity.shown_as)
    if low <= threshold <= high:
        reason = f"The 95% interval, {say.interval(low, high)}, contains the threshold."
        return Decision("not_significant", f"{reason} {problem.leverage_note}".rstrip())
    side = "above" if problem.estimate > threshold else "below"
    if expect is not None and side != expect:
        limit = say.exact(threshold)
        reason = f"The estimate is already {side} {limit}, and should be {expect} it."
        return Decision("violated", reason)

    worst = worst_direction(directions, cutoff)
    if worst is None:
        return Decision(
            "no_directions",
            "No direction can move the estimate. Add columns that could differ in another "
            "population, such as site, age or date, as directions.",
        )
    if worst.along in significant_directions(directions) and worst.s_adjusted >= cutoff:
        s = format_s(worst.s_adjusted)
        reason = f"A shift in {worst.along} reaches the threshold (adjusted s = {s})."
        return Decision("fragile", reason)
    unresolved = {at: each for at, each in enumerate(directions) if each.ci_high >= cutoff}
    if unresolved:
        return _why_undetermined(analysis, unresolved, cutoff)
    along = _names([each for each in directions if each.movable])
    return Decision("stable", f"Only a large shift, if any, reaches the threshold along {along}.")


def _why_undetermined(analysis: Analysis, unresolved: dict[int, SValue], cutoff: float) -> Decision:
    """What more rows of the same kind cannot mend comes first."""
    for at, each in unresolved.items():
        cells = analysis.directions[at]
        if cause := cells.lost or cells.untestable:
            return Decision("undetermined", f"A flip along {each.along} cannot be tested. {cause}")
        if analysis.evidence[at].solution.pole_kl <= -np.log(cutoff):
            reason = f"A shift in {each.along} can take the estimate's denominator to zero"
            return Decision("undetermined", f"{reason}, as when instruments stop predicting.")
    real = [each for each in unresolved.values() if each.p_heterogeneity < TEST_LEVEL]
    fragile = [each for each in real if each.s_adjusted >= cutoff + _NEAR_CUTOFF]
    close = [each for each in real if abs(each.s_adjusted - cutoff) < _NEAR_CUTOFF]
    if close and not fragile:
        s = format_s(close[0].s_adjusted)
        return Decision(
            "undetermined",
            f"Along {close[0].along}, the adjusted s of {s} is too close to the cut-off of "
            f"{cutoff:g} to tell which side it is on.",
        )
    hiding = [each for at, each in unresolved.items() if analysis.evidence[at].finer.values_differ]
    if hiding and not fragile:
        return Decision(
            "undetermined",
            f"Values of {hiding[0].along} that share a bin clearly differ, and may hide a flip. "
            "Make it a category, or add what sets them apart, such as the day of the week.",
        )
    if fragile:
        tests = sum(each.movable for each in analysis.evidence)
        growth = min(_growth_to_confirm(each.p_noise, tests) for each in fragile)
    else:
        growth = max(_growth_to_clear(analysis, at, cutoff) for at in unresolved)
    sample, along = analysis.sample, _names(fragile or list(unresolved.values()))
    units = "rows" if sample.clusters is None else "clusters"
    reason = (
        f"There are too few {units} to {'confirm' if fragile else 'rule out'} a flip along {along}"
    )
    if np.isinf(growth):
        return Decision(
            "undetermined", f"{reason}: even {_GROWTH[-1]:.0f} times as many may not do."
        )
    rows, needed = (int(float(f"{growth * n:.2g}")) for n in (sample.n, sample.independent_units))
    return Decision("undetermined", f"{reason}: about {needed:,} would settle it.", rows)


def _growth_to_confirm(p_noise: float, tests: int) -> float:
    """A z score grows with the root of the rows."""
    return _first(-ndtri(p_noise) * np.sqrt(_GROWTH) >= -ndtri(TEST_LEVEL / tests) + _LUCK - 1)


def _growth_to_clear(analysis: Analysis, index: int, cutoff: float) -> float:
    """To first order the band meets the threshold at (gap − margin) / the spread between cells.

    More rows shrink the margin and the part of that spread that is noise. Cells that do not clearly
    differ are taken to agree.
    """
    evidence, (kl, margin) = analysis.evidence[index], analysis.band_reach[index]
    gap, test, sums = abs(evidence.gap), evidence.heterogeneity, evidence.sums
    spread = np.sqrt(np.average(sums.means**2, weights=sums.information))
    if kl > 0 and gap > margin:
        spread = (gap - margin) / np.sqrt(2 * kl)
    signal = test.signal * (test.p < TEST_LEVEL)
    noise = (1 - signal) / _GROWTH ** (2 / 3 if evidence.cells.bins else 1)  # bins grow as n^⅓
    shift = np.sqrt(-2 * np.log(cutoff) * (signal + noise)) * spread
    return _first(gap - _LUCK * margin / np.sqrt(_GROWTH) > shift)


def _first(enough: np.ndarray) -> float:
    return float(_GROWTH[enough.argmax()]) if enough.any() else np.inf


def _names(directions: Sequence[SValue]) -> str:
    return format_list([each.along for each in directions])
