"""Move the source towards the target's moments, as far as is asked or advised, and refit."""

from dataclasses import dataclass, replace

import numpy as np

from svengine.arrays import Floats
from svengine.errors import NotEstimableError
from svengine.models.parts import Fit
from svengine.problem import Problem
from svengine.transfer.arms import require_both_arms
from svengine.transfer.features import Features
from svengine.transfer.guide import Dependence, Guide, guide, measure_dependence
from svengine.transfer.matching import Matching, match_exactly, match_guided
from svengine.transfer.targets.variables import quoted


@dataclass(frozen=True)
class Reweighting:
    """The source moved towards a target: the weights, their reasons, and the refit."""

    features: Features
    evidence: Dependence  # of the source's own influence function, in the estimate's units
    advice: Guide
    matching: Matching
    fit: Fit  # under the weights
    squared_bias: float = 0.0  # from the gaps left open


def reweight(features: Features, problem: Problem, guided: bool) -> Reweighting:
    """Match as firmly as the evidence supports if `guided`, and else exactly."""
    at_source, advice = advise(features, problem, problem.influence)
    matching = match_guided(features, advice, problem) if guided else match_exactly(features)
    fit, evidence, base = _refit(problem, features, matching), at_source, problem.sample.base
    if not guided:
        return Reweighting(features, at_source, advice, matching, fit)
    if matching.weights is not base and not problem.model.is_linear:
        # What the estimate depends on changes on the way to the target, so ask again halfway.
        halfway = (problem.influence + fit.influence - base @ fit.influence) / 2
        evidence, later = advise(features, problem, halfway)
        advice = advice.joined(later)
        matching = match_guided(features, advice, problem)
        fit = _refit(problem, features, matching)
    open_gaps = features.gaps - features.matrix @ matching.weights
    open_gaps *= features.supported[features.owners]
    # A gap is left open because its slope came out small, perhaps by luck. So what closing it
    # would change is not taken to be much smaller than its own noise.
    change, error = evidence.change(open_gaps, np.isfinite(matching.slack) | ~features.spare)
    return Reweighting(features, at_source, advice, matching, fit, max(change**2, error**2 / 2))


def advise(features: Features, problem: Problem, influence: Floats) -> tuple[Dependence, Guide]:
    """How an influence function depends on the moments, and how firmly to match each."""
    sample, matrix = problem.sample, features.matrix
    # The guide works in the source's spread, so that no tolerance depends on the outcome's units.
    unit = float(np.sqrt(sample.base @ problem.influence**2)) or 1.0
    found = measure_dependence(lambda rows: matrix[:, rows], len(matrix), influence / unit, sample)
    advice = guide(found, features.owners, features.spare, features.supported, features.gaps)
    return replace(found, pull=found.pull * unit, noise=found.noise * unit**2), advice


def _refit(problem: Problem, features: Features, matching: Matching) -> Fit:
    matched = features.names(matching.slack)
    if matched:
        require_both_arms(problem, matching.weights, quoted(matched))
    try:
        return problem.model.fit(matching.weights) if matched else problem.model.at_base
    except NotEstimableError:
        raise NotEstimableError(
            f"Matching {quoted(matched)} leaves the estimate unidentified: "
            "the weights drop rows that it needs. Match fewer variables."
        ) from None
