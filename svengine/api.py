"""The public functions for one study: a table and an estimand in, a frozen result out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from svengine.arrays import Floats
from svengine.auditor import Along, Auditor, cells_along
from svengine.data.directions import Bins, looks_like_identifier
from svengine.data.sample import Sample
from svengine.data.tables import Table
from svengine.display import ShiftCurve
from svengine.errors import ArgumentError, DataError, SvengineError
from svengine.estimands import Estimand
from svengine.estimands.base import BoundTerm
from svengine.inference.analysis import Analysis
from svengine.inference.curves import directional_curves, overall_curve
from svengine.problem import Problem, prepare, sample_for
from svengine.results import OVERALL, Audit, SValue

T = TypeVar("T")


def s_value(
    df: Table,
    estimand: Estimand,
    along: Along | None = None,
    threshold: float = 0.0,
    weights: str | None = None,
    cluster: str | None = None,
    bins: Bins = None,
    weight_kind: str = "sampling",
    strata: str | None = None,
    ratio_threshold: float | None = None,
) -> SValue:
    """How small a shift of the data brings the estimate to the threshold.

        s = exp(−kl),    kl = min KL(w ‖ base weights)  subject to  θ(w) = threshold

    Near 1, a tiny shift overturns the finding. At 0, none was found that does.

    Args:
        df: A pandas, Polars or Arrow table.
        estimand: What is estimated, such as `OLS("y ~ x")`.
        along: A column, a list of columns, or `Learned`. Only their distribution may then shift.
        threshold: The value to reach, on the estimate's own scale.
        weights: A column of base weights.
        cluster: A column that groups the rows that are not independent.
        bins: A number of quantile bins for a direction, or "levels" for one cell per value.
        weight_kind: "sampling", or "frequency" for weights that count repeated rows.
        strata: A column of a survey's strata, in which the clusters are nested.
        ratio_threshold: For the log of a ratio, the threshold as a ratio, such as 1.25.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"old": [0, 0, 1, 1] * 50, "y": [-2, 0, 2, 4] * 50})
    >>> result = sv.s_value(rows, sv.Mean("y"), along="old")
    >>> round(result.s, 3), result.cells.shifted_share.round(2).tolist()
    (0.877, [0.75, 0.25])

    Reference: Gupta and Rothenhäusler (2023), "The s-value: evaluating stability with respect to
    distributional shifts".
    """
    problem = prepare(df, estimand, weights, cluster, weight_kind, strata)
    threshold = estimand.threshold_from(threshold, ratio_threshold)
    analysis = _along_one(problem, estimand, along, threshold, bins)
    return analysis.overall(estimand.columns) if along is None else analysis.directional()[0]


def shift_curve(
    df: Table,
    estimand: Estimand,
    along: Along | None = None,
    kl: ArrayLike | None = None,
    threshold: float = 0.0,
    weights: str | None = None,
    cluster: str | None = None,
    bins: Bins = None,
    weight_kind: str = "sampling",
    strata: str | None = None,
    ratio_threshold: float | None = None,
) -> ShiftCurve:
    """The least and the greatest estimate within each budget.

        lower(r) = min θ(w),  upper(r) = max θ(w),  over all w with KL(w ‖ base weights) ≤ r

    Args:
        df, estimand, along, threshold, weights, cluster, bins, weight_kind, strata,
            ratio_threshold: As in `s_value`.
        kl: The budgets. By default there are 20, from 0 to a little past the one that reaches the
            threshold.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"old": [0, 0, 1, 1] * 50, "y": [-2, 0, 2, 4] * 50})
    >>> sv.shift_curve(rows, sv.Mean("y"), "old", kl=[0, 1]).upper.round(3).tolist()
    [1.0, 3.0]

    Reference: Gupta and Rothenhäusler (2023), as for `s_value`.
    """
    budgets = None if kl is None else _budgets(kl)
    problem = prepare(df, estimand, weights, cluster, weight_kind, strata)
    threshold = estimand.threshold_from(threshold, ratio_threshold)
    analysis = _along_one(problem, estimand, along, threshold, bins)
    if along is None:
        name, columns = OVERALL, overall_curve(analysis, budgets)
    else:
        name, columns = analysis.directions[0].name, directional_curves(analysis, budgets)[0]
    curve = ShiftCurve(columns)
    curve.attrs.update(along=name, threshold=threshold, estimate=problem.estimate)
    curve.attrs.update(n=problem.sample.n, quantity=problem.quantity)
    return curve


def audit(
    df: Table,
    estimand: Estimand,
    directions: Sequence[Along] | None = None,
    curves: bool = True,
    threshold: float = 0.0,
    expect: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    weight_kind: str = "sampling",
    bins: Bins = None,
    cutoff: float = 0.6,
    strata: str | None = None,
    ratio_threshold: float | None = None,
) -> Audit:
    """The overall s-value, one for each direction, their curves, a verdict and a forecast.

    Args:
        df, estimand, threshold, weights, cluster, weight_kind, bins, strata, ratio_threshold: As in
            `s_value`, which has the equation.
        directions: Each is an `along` of `s_value`. By default, the estimand's covariates.
        curves: Whether to trace the shift curves too. The verdict does not need them.
        expect: "above" or "below": the side of the threshold that the estimate has to be on.
        cutoff: The adjusted s from which a direction is fragile.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"old": [0, 0, 1, 1] * 50, "y": [-2, 0, 2, 4] * 50})
    >>> result = sv.audit(rows, sv.Mean("y"), directions=["old"])
    >>> result.verdict, result.worst_direction
    ('fragile', 'old')

    Reference: Gupta and Rothenhäusler (2023), as for `s_value`. docs/method.md has the verdicts'
    rules, and docs/forecast.md the forecast's model.
    """
    problem = prepare(df, estimand, weights, cluster, weight_kind, strata)
    threshold = estimand.threshold_from(threshold, ratio_threshold)
    auditor = Auditor(estimand, problem.sample, directions, curves, threshold, expect, bins, cutoff)
    return auditor.audit(problem)


def audit_terms(
    df: Table,
    estimand: Estimand,
    terms: Sequence[str] | None = None,
    directions: Sequence[Along] | None = None,
    curves: bool = True,
    threshold: float = 0.0,
    expect: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    weight_kind: str = "sampling",
    bins: Bins = None,
    cutoff: float = 0.6,
    strata: str | None = None,
    ratio_threshold: float | None = None,
) -> dict[str, Audit | SvengineError]:
    """`audit` for several terms, from one fit where they share it.

    A term that fails gets its error in place of an audit, and does not stop the others.

    Args:
        df, estimand, directions, curves, threshold, expect, weights, cluster, weight_kind, bins,
            cutoff, strata, ratio_threshold: As in `audit`.
        terms: By default, all but the intercept.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"g": list("abc") * 20, "y": [0, 1, 5, 2, 3, 7] * 10})
    >>> audits = sv.audit_terms(rows, sv.OLS("y ~ g"))
    >>> {term: round(each.estimate, 6) for term, each in audits.items()}
    {'g[T.b]': 1.0, 'g[T.c]': 5.0}

    Reference: Gupta and Rothenhäusler (2023), as for `s_value`.
    """
    sample = sample_for(df, estimand, weights, cluster, weight_kind, strata)
    threshold = estimand.threshold_from(threshold, ratio_threshold)
    auditor = Auditor(estimand, sample, directions, curves, threshold, expect, bins, cutoff)
    if not estimand.terms_share_rows:

        def alone(term: str) -> Audit:
            own = estimand.for_term(term)
            problem = prepare(sample.frame, own, weights, cluster, weight_kind, strata)
            settings = directions, curves, threshold, expect, bins, cutoff
            return Auditor(own, problem.sample, *settings).audit(problem)

        wanted = estimand.bind_terms(sample)[0] if terms is None else terms
        return {term: _or_error(alone, term) for term in wanted}
    return {
        term: _or_error(partial(auditor.audit, term=term), Problem(sample, *bound))
        if isinstance(bound, BoundTerm)
        else bound
        for term, bound in _bind_each(estimand, sample, terms).items()
    }


def terms(df: Table, estimand: Estimand) -> list[str]:
    """The terms that `audit_terms` takes, found without fitting.

    Args:
        df, estimand: As in `s_value`.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"arm": ["banner", "control", "popup"], "y": [1, 2, 3]})
    >>> sv.terms(rows, sv.OLS("y ~ arm"))
    ['arm[T.banner]', 'arm[T.popup]']

    Reference: docs/python.md, "Formulas", for how terms are named.
    """
    return estimand.terms(sample_for(df, estimand))


def _budgets(kl: ArrayLike) -> Floats:
    with suppress(TypeError, ValueError):
        budgets = np.atleast_1d(np.asarray(kl, dtype=float))
        if budgets.ndim == 1 and (np.isfinite(budgets) & (budgets >= 0)).all():
            return budgets
    raise ArgumentError("kl must be a list of finite budgets, none of them negative.")


def _bind_each(
    estimand: Estimand, sample: Sample, terms: Sequence[str] | None
) -> dict[str, BoundTerm | SvengineError]:
    """All terms are bound before any is solved, which frees the design matrix for the solving."""
    every_term, bind_term = estimand.bind_terms(sample)
    return {term: _or_error(bind_term, term) for term in (every_term if terms is None else terms)}


def _or_error(step: Callable[[Any], T], argument: Any) -> T | SvengineError:
    try:
        return step(argument)
    except SvengineError as error:
        return error.with_traceback(None)  # whose frames would keep the data alive


def _along_one(
    problem: Problem, estimand: Estimand, along: Along | None, threshold: float, bins: Bins
) -> Analysis:
    directions = [] if along is None else [cells_along(problem, estimand, along, bins)]
    for cells in directions:
        if looks_like_identifier(cells, problem.sample.n):
            raise DataError(f"{cells.name!r} cannot be a direction. {cells.untestable}")
    return Analysis(problem, threshold, directions)
