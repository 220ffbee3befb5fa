"""Which columns a transfer may match, read from the source and the target."""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from svengine.data.sample import Sample, Sampling, draw_sample
from svengine.data.tables import as_frame, is_quantity, is_table
from svengine.errors import ArgumentError, ColumnError, DataError, did_you_mean
from svengine.estimands import Estimand
from svengine.transfer.targets.levels import ROUNDED, levels_in_rows, levels_of, published_shares
from svengine.transfer.targets.numbers import number_in_rows, published_mean
from svengine.transfer.targets.variables import Options, Variable

Target = Sample | Mapping[str, Any]
_MOST_CODES = 20  # distinct numbers that can pass for the codes of levels


def sampling_in(target: pd.DataFrame, source: Sampling, own_weights: str | None) -> Sampling:
    """A table shares the source's weight, cluster and strata columns, where it has them."""
    weights = source.weights if source.weights in target.columns else None
    clustered = source.cluster in target.columns and target[source.cluster].nunique() > 1
    return Sampling(
        weights if own_weights is None else own_weights,
        source.cluster if clustered else None,
        source.weight_kind,
        source.strata if source.strata in target.columns else None,
    )


def read_target(target: Any, sampling: Sampling, own_weights: str | None) -> Target:
    """A table's rows, or published figures."""
    if isinstance(target, Mapping | pd.Series):
        return dict(target.items())
    if not is_table(target):
        raise ArgumentError(
            "The target must be a DataFrame or a mapping of published figures, "
            f"not {type(target).__name__}."
        )
    target = as_frame(target)
    if target.index.dtype.kind == "O" and "mean" in target.index:  # as from describe()
        target = target.loc[["mean"]]
    if len(target) == 1:  # a row of published means
        return target.to_dict("records")[0]
    try:
        return draw_sample(target, (), *sampling_in(target, sampling, own_weights))
    except DataError as error:
        raise type(error)(f"In the target: {error}") from None


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def covariates(
    frame: pd.DataFrame, estimand: Estimand, reserved: Iterable[str | None]
) -> list[str]:
    """Every column but the estimand's outcomes and treatment, and the `reserved` ones."""
    excluded = {*estimand.columns} - {*estimand.covariates} | {*reserved}
    return [name for name in frame.columns if name not in excluded]


def without_treatment(names: list[str], source: Sample, estimand: Estimand) -> list[str]:
    """Leaves out a two-valued column that a regression's term compares, as in "arm[T.new]".

    The comparison needs both arms, however few of the target are treated.
    """
    term = estimand.term or estimand.terms(source)[0]
    named = set(re.split(r"[][(),:`]", term)) & set(estimand.covariates)
    arms = {name for name in named if source.column(name).nunique() == 2}
    return [name for name in names if name not in arms] or names


def default_names(
    source: Sample, target: Target, estimand: Estimand, reserved: Iterable[str | None]
) -> list[str]:
    """All published figures, so that a misspelt one is noticed; else the shared covariates."""
    if isinstance(target, Sample):
        names = [n for n in covariates(source.frame, estimand, reserved) if n in target.frame]
    else:
        excluded = set(source.frame.columns) - set(covariates(source.frame, estimand, reserved))
        names = [name for name in target if name not in excluded]
    if not names:
        raise ColumnError("The source and the target have no covariate in common to match.")
    return names


def read_variables(
    names: Sequence[str], source: Sample, target: Target, estimand: Estimand, options: Options
) -> tuple[list[Variable], dict[str, str]]:
    """The variables that both sides have, and for each of the others, what is missing."""
    variables, absent = [], {}
    for name in names:
        known = target.frame.columns if isinstance(target, Sample) else target
        if name not in source.frame.columns and name in known and not isinstance(target, Sample):
            hint = did_you_mean(name, source.frame.columns)
            raise ColumnError(f"The source has no column {name!r}. {hint}")
        sides = {"source": source, "target": target}
        if lacking := [side for side, data in sides.items() if not _has_values(data, name)]:
            absent[name] = f"{name!r} has no values in the {' or the '.join(lacking)}."
            if name not in known and name not in source.frame.columns:
                raise ColumnError(f"There is no column {name!r}. {did_you_mean(name, known)}")
        else:
            variables.append(_variable(name, source, target, options, name in estimand.categorical))
    return variables, absent


def read_figures(name: str, figures: Any) -> dict[Any, float]:
    """A mean, {"mean": ..., "sd": ...} or {level: share}, checked and as a dictionary."""
    given = dict(figures.items()) if hasattr(figures, "items") else {"mean": figures}
    for key, value in given.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise ArgumentError(f"The target's {key} of {name!r} must be a number, not {value!r}.")
        if key != "mean" and value < 0:
            raise ArgumentError(f"The target's {key} of {name!r} is negative.")
    if "mean" in given and (extra := set(given) - {"mean", "sd"}):
        raise ArgumentError(f"Beside the mean of {name!r} only 'sd' can be given, not {extra}.")
    if "mean" not in given and not 0 < sum(given.values()) <= 1 + ROUNDED:
        raise ArgumentError(
            f"The target's shares of {name!r} must be fractions that sum to at most 1, "
            f"but they sum to {sum(given.values()):g}."
        )
    return given


def _variable(
    name: str, source: Sample, target: Target, options: Options, categorical: bool
) -> Variable:
    ours = source.column(name)
    if isinstance(target, Sample):
        if categorical or not _is_number(ours, target.column(name)):
            return levels_in_rows(name, source, target, options.guided)
        return number_in_rows(name, source, target, options)
    given = read_figures(name, target[name])
    if "mean" not in given:
        return published_shares(name, source, given, options.guided)
    if not is_quantity(ours):
        first = levels_of(ours)[1][0]
        raise ArgumentError(f"{name!r} is categorical, so give shares, as in {{{first!r}: 0.4}}.")
    return published_mean(name, source, given)


def _is_number(ours: pd.Series, theirs: pd.Series) -> bool:
    """Text facing many numbers is a number spoilt by an entry like "n/a", and is refused as one."""
    if is_quantity(ours) or isinstance(ours.dtype, pd.CategoricalDtype):
        return is_quantity(ours)
    return is_quantity(theirs) and theirs.nunique() > _MOST_CODES


def _has_values(data: Target, name: str) -> bool:
    if isinstance(data, Sample):
        return name in data.frame.columns and not data.column(name).array.isna().all()
    return name in data and not (pd.api.types.is_scalar(data[name]) and pd.isna(data[name]))
