"""`risk_transfer`: adapt a predictive model to a target from a few labelled rows there.

The source is reweighted as little as possible, in KL, so that the model fitted to it has a loss
of at most γ on those rows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from svengine.arrays import Floats
from svengine.data.formulas.design import Design, build_design
from svengine.data.sample import Sample, draw_sample
from svengine.data.tables import as_frame, require_variation
from svengine.errors import ArgumentError, DataError, NotEstimableError
from svengine.estimands import GLM
from svengine.models.glm.likelihood import Likelihood
from svengine.models.regression.basis import Basis
from svengine.solvers.local.descent import reach_from
from svengine.solvers.weights import effective_size, kl_divergence
from svengine.transfer.results import RiskTransfer
from svengine.transfer.risk.path import cross_validate, least_loss_within
from svengine.transfer.risk.target_loss import Labelled, TargetLoss


def risk_transfer(
    source: pd.DataFrame,
    labelled: pd.DataFrame,
    formula: str,
    family: str = "gaussian",
    *,
    gamma: float | None = None,
    offset: str | None = None,
    weights: str | None = None,
    target_weights: str | None = None,
    folds: int = 5,
    seed: int = 0,
) -> RiskTransfer:
    """Fit `formula` to the source, under weights that suit the `labelled` target rows.

        minimise KL(w ‖ base)  subject to  loss of the fit under w on the labelled rows ≤ γ

    Args:
        source: The rows to fit.
        labelled: A few of the target's rows, with outcomes.
        formula, family, offset: The model, as in `GLM`.
        gamma: The largest loss allowed: the mean squared error, or the mean deviance of a
            "binomial", "poisson" or "gamma" family. By default, cross-validation chooses it.
        weights, target_weights: Columns of sampling weights.
        folds, seed: Of the cross-validation.

    >>> import svengine as sv
    >>> source = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "y"])
    >>> labelled = source.head(40).assign(y=lambda rows: rows.y + rows.x)
    >>> adapted = sv.risk_transfer(source, labelled, "y ~ x")
    >>> adapted.loss < adapted.naive_loss
    True

    Reference: Gupta and Rothenhäusler (2023), as for `transfer`.
    """
    estimand = GLM(formula, family=family, offset=offset)
    if not (isinstance(folds, int | np.integer) and folds >= 2):
        raise ArgumentError(f"`folds` must be a whole number from 2, not {folds!r}.")
    if gamma is not None and not gamma > 0:
        raise ArgumentError(f"`gamma` is a loss, so it must be positive, not {gamma}.")
    labelled = as_frame(labelled)
    sample = draw_sample(source, estimand.columns, weights)
    design = build_design(formula, sample)
    require_variation(design.outcome, f"The outcome of {formula!r}")
    basis, likelihood = estimand.likelihood(design, sample)
    if target_weights is None and weights in labelled.columns:
        target_weights = weights
    rows = _read_labelled(labelled, estimand, design, basis, likelihood, target_weights)
    model, origin, unit = _bind(likelihood, rows, family == "gaussian")

    path, chosen = cross_validate(model, folds, seed)
    path[["gamma", "cv_loss"]] *= unit**2
    naive_loss = model.at_base.estimate * unit**2
    if gamma is None:
        best = path.iloc[chosen]
        found = least_loss_within(model, np.array([best["kl"]]))[0]
        gamma = model.fit(found).estimate * unit**2
        found, loss = _down_to(model, gamma / unit**2, found, unit), best["cv_loss"]
        reason = f"Cross-validation on {len(rows.outcome)} labelled rows chose γ = {gamma:.4g}."
        if best["kl"] == 0:
            reason = "Reweighting did not lower the cross-validated loss, so none was done."
    else:
        found = _down_to(model, gamma / unit**2, model.base, unit)
        spent = kl_divergence(found, model.base)
        loss = np.interp(spent, path["kl"], path["cv_loss"], right=np.nan)
        reason = f"The loss on the labelled rows is at most γ = {gamma:.4g}, as asked."

    adapted, naive = (
        pd.Series(basis.coefficients(origin + unit * each), design.names)
        for each in model.coefficients(np.array([found, model.base]))
    )
    aliased = [
        name for name, row in zip(design.names, basis.rotation, strict=True) if not row.any()
    ]
    return RiskTransfer(
        reason=reason,
        gamma=float(gamma),
        loss=float(loss),
        naive_loss=naive_loss,
        kl=kl_divergence(found, model.base),
        ess=effective_size(found),
        max_weight=float(found.max()),
        n=sample.n,
        n_target=len(rows.outcome),
        notes=tuple(f"{name!r} is aliased in the source, so it is not used." for name in aliased),
        coefficients=adapted,
        naive_coefficients=naive,
        weights=pd.Series(found, sample.index, name="weight"),
        path=path,
        estimand=estimand,
        design=design,
    )


def _read_labelled(
    frame: pd.DataFrame,
    estimand: GLM,
    design: Design,
    basis: Basis,
    likelihood: Likelihood,
    weights: str | None,
) -> Labelled:
    family = likelihood.family
    try:
        sample: Sample = draw_sample(frame, estimand.columns, weights)
        used = frame if sample.kept is None else frame[sample.kept]
        outcome, values = design.outcome_for(used), basis.transform(design.matrix_for(used))
        offset = sample.numbers(estimand.offset) if estimand.offset else np.zeros(sample.size)
        if not family.allows(outcome).all():
            raise DataError(f"A {estimand.family} outcome must be {family.support}.")
    except DataError as error:
        raise type(error)(f"In the labelled target rows: {error}") from None
    # A hair inside the family's range, where the link is finite.
    inside = outcome + 1e-13 * (likelihood.table.base @ likelihood.outcome - outcome)
    with np.errstate(divide="ignore"):
        exact = np.nan_to_num(np.vectorize(family.link)(inside), posinf=40.0)
    return Labelled(values, outcome, offset, sample.base, family.loss(outcome, exact))


def _bind(
    likelihood: Likelihood, rows: Labelled, squares: bool
) -> tuple[TargetLoss, Floats, float]:
    """The model, and the origin and unit of its coefficients.

    Least squares works on the base fit's scaled residuals, so that the outcome's units cannot
    affect convergence.
    """
    table = likelihood.table
    origin, unit = np.zeros(len(table.values)), 1.0
    if squares:
        outcome = likelihood.outcome - likelihood.predictor(origin)  # less the offset
        origin = table.values @ (table.base * outcome)
        residuals = outcome - origin @ table.values
        unit = float(np.sqrt(table.base @ residuals**2))
        if unit <= 1e-12 * outcome.std():
            raise NotEstimableError("The model fits the source exactly, so no weights change it.")
        likelihood = Likelihood(table, residuals / unit, likelihood.family)
        theirs = (rows.outcome - rows.offset - origin @ rows.values) / unit
        rows = replace(rows, outcome=theirs, offset=0 * rows.offset, perfect=0 * rows.perfect)
    fitted = likelihood.fit(table.base[None], likelihood.constant_fit[None])
    if not fitted.converged[0]:
        raise NotEstimableError("The model's fit to the source does not converge; separation?")
    return TargetLoss(likelihood, fitted.coefficients[0], rows), origin, unit


def _down_to(model: TargetLoss, gamma: float, start: Floats, unit: float) -> Floats:
    """The least-KL weights found from `start` whose loss is at most `gamma`."""
    allowed = gamma * (1 + 1e-8)
    if model.at_base.estimate <= allowed:
        return model.base
    found = reach_from(model, np.log(start / model.base)[None], gamma).weights
    tried = np.array([start] if found is None else [found, start])
    losses = model.evaluate(tried).estimate
    if not (losses <= allowed).any():
        raise DataError(
            f"No weights were found that bring the loss down to gamma = {gamma * unit**2:.4g}, "
            f"from {model.at_base.estimate * unit**2:.4g}. Raise gamma, or leave it to be chosen."
        )
    return min(tried[losses <= allowed], key=lambda each: kl_divergence(each, model.base))
