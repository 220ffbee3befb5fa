"""The forecast for one target, from how far its covariates lie from the source's."""

import numpy as np
from scipy.special import chdtrc

from svengine.arrays import Floats
from svengine.data.binning import MIN_CELL_ROWS
from svengine.data.sample import Sample
from svengine.estimands import Estimand
from svengine.forecast import Forecast, Shift, forecast_study
from svengine.problem import Problem
from svengine.solvers.tilt import inverse_root
from svengine.transfer.features import Features
from svengine.transfer.reweighting import Reweighting

_RELEVANCE_LEVEL = 0.01  # of the test that a variable matters, so that noise columns seldom count
_ALL = 0.99  # of the target


def forecast_target(
    problem: Problem,
    estimand: Estimand,
    moved: Reweighting,
    target: Sample | float,
    threshold: float,
    expect: str | None,
    named: bool,
) -> Forecast:
    """`target` is its rows, or the size of the sample behind its figures. No outcome is read.

    `named` says whether the user chose the variables.
    """
    names = [variable.name for variable in moved.features.variables]
    rows = target.effective_size if isinstance(target, Sample) else target
    shift = _shift(problem, estimand, moved, rows, named)
    # An estimand's own side presumes a threshold, and a transfer needs none.
    expect = expect or (estimand.expect if threshold else None)
    return forecast_study(problem, estimand, names, threshold, expect, shift)


def _shift(
    problem: Problem, estimand: Estimand, moved: Reweighting, target_rows: float, named: bool
) -> Shift | None:
    """None if no variable says anything: each is constant on both sides, or is the treatment."""
    features, evidence = moved.features, moved.evidence
    sample, arm = problem.sample, problem.arms and problem.arms.column
    is_arm = np.array([each.name == arm for each in features.variables], dtype=bool)
    counted = ~features.spare & ~is_arm[features.owners] & (evidence.spread.diagonal() > 0)
    variables = np.unique(features.owners[counted])
    unseen = _unseen(features, named) * ~is_arm
    if not (variables.size or unseen.any()):
        return None
    rows = sample.effective_size
    by_chance = 1 / rows + 1 / target_rows
    # What the source lacks lies as far away as a level that it has only a few rows of.
    distance = float(unseen @ unseen) * rows / MIN_CELL_ROWS
    relevant, each_moment = 0, np.eye(len(counted))
    for at in variables:
        own = counted & (features.owners == at)
        gaps = inverse_root(evidence.spread[np.ix_(own, own)]) @ features.gaps[own]
        distance += gaps @ gaps - len(gaps) * by_chance
        wald, df = evidence.wald(each_moment[own])
        relevant += (
            features.variables[at].name in estimand.covariates
            or chdtrc(df, wald) < _RELEVANCE_LEVEL
        )
    # No slope is extended to values that the source lacks; those count in the distance alone.
    change, error = evidence.change(features.gaps, counted & features.supported[features.owners])
    compared = len(np.union1d(variables, np.flatnonzero(unseen)))
    return Shift(max(float(distance), 0.0), change, error, compared, int(relevant))


def _unseen(features: Features, named: bool) -> Floats:
    """By variable: the target's share of values that no standardised gap can show.

    A column that nobody named, with one value in the source and others in the target, is taken for
    the populations' label. It says no more than that they differ.
    """
    shares = np.zeros(len(features.variables))
    for at, variable in enumerate(features.variables):
        if variable.lacking:
            constant = not features.matrix[features.owners == at].any()
            share = variable.unseen or float(constant)
            is_label = constant and variable.unsupported and share > _ALL and not named
            shares[at] = 0.0 if is_label else share
    return shares
