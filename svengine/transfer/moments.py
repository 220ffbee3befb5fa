"""`transfer` and `worth_collecting`: reweight the source towards a target's moments."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from svengine.data.sample import Sample, Sampling
from svengine.errors import (
    ArgumentError,
    ColumnError,
    NotEstimableError,
    SvengineError,
    did_you_mean,
)
from svengine.estimands import Estimand
from svengine.forecast.result import check_claim
from svengine.problem import prepare
from svengine.results import Columns
from svengine.solvers.weights import effective_size, kl_divergence
from svengine.transfer import explanation
from svengine.transfer.arms import effective_rows
from svengine.transfer.change import explain_change, has_outcomes, own_fit
from svengine.transfer.diagnostics import Diagnostics
from svengine.transfer.features import standardise
from svengine.transfer.outlook import forecast_target
from svengine.transfer.results import Transfer
from svengine.transfer.reweighting import advise, reweight
from svengine.transfer.targets.candidates import (
    covariates,
    default_names,
    listed,
    read_target,
    read_variables,
    sampling_in,
    without_treatment,
)
from svengine.transfer.targets.variables import Options
from svengine.transfer.uncertainty import UNSURE_ROWS, uncertainty

MOMENTS = ("means", "second", "cells")


def transfer(
    source: pd.DataFrame,
    target: pd.DataFrame | pd.Series | Mapping[str, Any],
    estimand: Estimand,
    match: str | Iterable[str] = "guided",
    *,
    variables: Iterable[str] | None = None,
    moments: str = "means",
    weights: str | None = None,
    target_weights: str | None = None,
    cluster: str | None = None,
    weight_kind: str = "sampling",
    target_n: int | None = None,
    strata: str | None = None,
    threshold: float = 0.0,
    ratio_threshold: float | None = None,
    expect: str | None = None,
) -> Transfer:
    """Forecast what `estimand` is in the target population, from the source's rows.

    `forecast` allows for all that may differ there. `estimate` is the value if only the covariates
    differed: the source is reweighted by entropy balancing, and the estimand refitted.

        minimise KL(w ‖ base)  subject to  Σ wᵢ g(xᵢ) = the target's mean of g

    Args:
        source: The rows, with everything that the estimand reads.
        target: A table, which needs no outcome, or published figures such as
            {"age": 41.2, "sex": {"f": 0.6, "m": 0.4}}. Outcomes are never used to forecast; if the
            table has them, `change` explains how its own estimate differs.
        estimand: What to estimate.
        match: "guided" (each variable as firmly as the evidence supports), "all", or the columns
            to match exactly.
        variables: The candidates for "guided" and "all"; by default, the shared covariates.
        moments: g: "means", "second" (also squares) or "cells" (shares of quantile cells).
        weights, cluster, weight_kind, strata: As in `s_value`, also in a target that has them.
        target_weights: The target's weight column, if it has another name.
        target_n: The sample size behind published figures. Without it they count as exact.
        threshold, ratio_threshold, expect: As in `audit`, for the forecast's `p_holds`.

    >>> import svengine as sv
    >>> source = pd.DataFrame({"old": [0, 0, 1, 1] * 50, "y": [1, 3, 5, 7] * 50})
    >>> round(sv.transfer(source, {"old": 0.75}, sv.Mean("y"), match="all").estimate, 6)
    5.0

    Reference: Gupta and Rothenhäusler (2023), "The s-value: evaluating stability with respect to
    distributional shifts".
    """
    if moments not in MOMENTS:
        raise ArgumentError(f"Unknown moments {moments!r}. {did_you_mean(moments, MOMENTS)}")
    if target_n is not None and not 1 <= target_n < np.inf:
        raise ArgumentError(f"target_n is the target's sample size, not {target_n}.")
    if not isinstance(match, Iterable):
        raise ArgumentError(f"match is 'guided', 'all' or a list of columns, not {match!r}.")
    mode = match if isinstance(match, str) and match in ("guided", "all") else "columns"
    guided = mode == "guided"
    problem = prepare(source, estimand, weights, cluster, weight_kind, strata)
    sampling = estimand.sampling(Sampling(weights, cluster, weight_kind, strata))
    threshold = estimand.threshold_from(threshold, ratio_threshold)
    check_claim(threshold, expect)
    if problem.error_note:
        raise NotEstimableError(f"The source has no usable standard error. {problem.error_note}")
    sample = problem.sample
    other = read_target(target, sampling, target_weights)
    chosen = match if mode == "columns" else variables
    named = chosen is not None or not isinstance(other, Sample)
    if chosen is None:
        chosen = default_names(sample, other, estimand, [weights, target_weights, cluster, strata])
        chosen = without_treatment(chosen, sample, estimand) if guided else chosen
    chosen, options = listed(chosen), Options(moments, guided)
    found, absent = read_variables(chosen, sample, other, estimand, options)
    if absent and mode == "columns":
        raise ColumnError(" ".join(absent.values()))

    moved = reweight(standardise(found, sample.base), problem, guided)
    features, advice, matching = moved.features, moved.advice, moved.matching
    matched = features.names(matching.slack)
    rows_or_size = other if isinstance(other, Sample) else target_n or np.inf
    std_error, low, high = uncertainty(
        problem, features, matching, moved.fit, rows_or_size, moved.squared_bias
    )

    ess = effective_size(matching.weights, sample.counts)
    labels = problem.arms.labels if problem.arms else ()
    arm_ess = dict(zip(labels, effective_rows(problem, matching.weights).tolist(), strict=False))
    overlap = explanation.overlap(features, advice, matching, ess)
    notes = [*filter(None, [overlap]), *absent.values(), *_few_rows(ess, arm_ess)]
    if matched and not isinstance(other, Sample) and target_n is None:
        notes.append("The target's figures are taken as exact, since target_n is not given.")

    own, change_summary = None, None
    change_columns: Columns = {}
    if isinstance(other, Sample) and has_outcomes(other.frame, estimand):
        try:
            theirs = sampling_in(other.frame, sampling, target_weights)
            own = own_fit(other.frame, estimand, theirs, problem)
            compared = moved
            if own.sample.size < other.size:  # its estimate is of the rows that have outcomes
                found, _ = read_variables(chosen, sample, own.sample, estimand, options)
                compared = reweight(standardise(found, sample.base), problem, guided)
            change_columns, change_summary = explain_change(problem, own, compared)
        except SvengineError as error:
            own = None
            notes.append(f"The target's own estimate is left out. {error}")
    each = matching.weights if sample.counts is None else matching.weights / sample.counts
    return Transfer(
        forecast=forecast_target(problem, estimand, moved, rows_or_size, threshold, expect, named),
        target_estimate=own.estimate if own else None,
        target_std_error=own.std_error if own else None,
        change_summary=change_summary,
        change_columns=change_columns,
        match=mode,
        matched=matched,
        reason=explanation.reason(features, advice, matching, guided),
        estimate=moved.fit.estimate,
        std_error=std_error,
        ci_low=low,
        ci_high=high,
        naive=problem.estimate,
        naive_std_error=problem.std_error,
        kl=kl_divergence(matching.weights, sample.base),
        ess=ess,
        arm_ess=arm_ess,
        quantity=problem.quantity,
        max_weight=float(each.max()),
        n=sample.n,
        n_target=other.n if isinstance(other, Sample) else target_n,
        notes=tuple(notes),
        overlap=overlap,
        weights=pd.Series(matching.weights, sample.index, name="weight"),
        balance_columns=explanation.balance_table(features, advice, matching, guided, sample),
        diagnostics=Diagnostics(
            features.matrix, np.isfinite(matching.slack), sample.base, problem.influence
        ),
    )


def worth_collecting(
    source: pd.DataFrame,
    estimand: Estimand,
    variables: Iterable[str] | None = None,
    *,
    weights: str | None = None,
    cluster: str | None = None,
    weight_kind: str = "sampling",
    strata: str | None = None,
) -> pd.DataFrame:
    """With no target yet: which variables to measure there, the most useful first.

    Each variable gets a score test of Cov(influence function, its moments) = 0. In the table,
    `strength` is how firmly a guided transfer would match it, `explained` its share of the
    influence function's variance, and `collect` whether it passes.

    Args:
        source, estimand, weights, cluster, weight_kind, strata: As in `transfer`.
        variables: The candidates; by default, every column but the outcomes and the treatment.

    >>> import svengine as sv
    >>> source = pd.DataFrame({"old": [0, 0, 1, 1] * 50, "y": [1, 3, 5, 7] * 50})
    >>> sv.worth_collecting(source, sv.Mean("y")).query("collect").variable.tolist()
    ['old']

    Reference: Gupta and Rothenhäusler (2023), as for `transfer`.
    """
    problem = prepare(source, estimand, weights, cluster, weight_kind, strata)
    sample = problem.sample
    if variables is None:
        variables = covariates(sample.frame, estimand, [weights, cluster, strata])
    found, _ = read_variables(listed(variables), sample, sample, estimand, Options("means", True))
    _, advice = advise(standardise(found, sample.base), problem, problem.influence)
    table = pd.DataFrame(
        {
            "variable": [each.name for each in found],
            "strength": advice.strength,
            "p_value": advice.p_values,
            "explained": advice.explained,
            "collect": advice.passed & (advice.odds > 0),
        }
    )
    return table.sort_values(["p_value", "strength"], ascending=[True, False], ignore_index=True)


def _few_rows(ess: float, arm_ess: Mapping[str, float]) -> list[str]:
    rows = {f"arm {arm!r}": each for arm, each in arm_ess.items()} | {"estimate": ess}
    return [
        f"The {what} rests on only {each:.1f} effective rows."
        for what, each in rows.items()
        if each < UNSURE_ROWS
    ]
