"""A formula's outcome and design matrix on a sample."""

import math
import re
from dataclasses import dataclass
from typing import TypeAlias

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError

from svengine.arrays import Floats, Ints
from svengine.data.arms import Level, control_first, level_label
from svengine.data.formulas.parsing import Formula, parse_formula
from svengine.data.formulas.transforms import FITTED_KEY, FittedBasis, Standardised, context
from svengine.data.outcomes import as_outcome
from svengine.data.sample import Sample
from svengine.data.tables import as_numbers, is_quantity, read_column, require_finite
from svengine.errors import ArgumentError, DataError, NamedLevelError, TooLargeError

INTERCEPT = "Intercept"
MAX_COLUMNS = 2_000  # a refit's cost grows with their cube
MAX_VALUES = 1_000_000_000  # 8 GB for the matrix, and as much again for its whitened copy

Spec: TypeAlias = formulaic.SimpleFormula | formulaic.ModelSpec


@dataclass(frozen=True)
class Design:
    """The arrays that a formula gives on a sample, and how to make the same of other rows."""

    formula: Formula
    outcome: Floats  # (n,)
    columns: list[Floats]  # p of them, which may be the frame's own
    names: tuple[str, ...]
    levels: dict[str, pd.Index]  # of each categorical column
    absent_baselines: list[str]  # categorical columns whose first level is not in the sample
    specs: tuple[Spec, Spec]  # of the outcome and of the matrix
    outcome_name: str
    event: Level | None
    data: dict[str, Floats | pd.Categorical]  # the columns that it was built from
    variables: list[tuple[str, ...]]  # those behind each of its own
    factors: list[frozenset[str]]  # and the expressions that each is a product of

    def stacked(self, spare_rows: int = 0) -> Floats:
        """A new (p + spare_rows, n) array of the columns, with the spare rows left to be filled."""
        values = np.empty((len(self.columns) + spare_rows, len(self.outcome)))
        np.stack(self.columns, out=values[: len(self.columns)])
        return values

    def matrix_for(self, frame: pd.DataFrame) -> Floats:
        """The (m, p) matrix on other rows, coded and transformed as on the sample."""
        columns = (name for variables in self.variables for name in variables)
        return np.column_stack(self._apply(self.specs[1], frame, tuple(columns)))

    def outcome_for(self, frame: pd.DataFrame) -> Floats:
        if self.event is not None:
            column = read_column(frame, self.formula.outcome_columns[0])
            return (column.map(level_label) == level_label(self.event)).to_numpy(float)
        return self._apply(self.specs[0], frame, self.formula.outcome_columns)[0]

    def fitted_transforms(self, outcome: bool = False) -> dict[str, Standardised | FittedBasis]:
        """The calls, in the predictors or else the outcome, that the weights have a say in."""
        states = getattr(self.specs[not outcome], "transform_state", {})
        return {call: state[FITTED_KEY] for call, state in states.items() if FITTED_KEY in state}

    def with_standardised(
        self, call: str, rows: Ints, plus: float = 0.0, times: float = 1.0
    ) -> Floats:
        """The (p, m) matrix on some rows, had one center() or scale() given times·(u + plus)."""
        spec = self.specs[1]
        assert isinstance(spec, formulaic.ModelSpec)
        centre, scale = (spec.transform_state[call][key] for key in ("center", "scale"))
        moved = {call: {"center": centre - plus * scale, "scale": scale / times}}
        data = {name: values[rows] for name, values in self.data.items()}
        spec = spec.update(transform_state=spec.transform_state | moved)
        return np.array(list(_materialise(spec, self.formula, data, len(rows))[0].values()))

    def _apply(self, spec: Spec, frame: pd.DataFrame, columns: tuple[str, ...]) -> list[Floats]:
        data = {name: _coded(read_column(frame, name), self.levels.get(name)) for name in columns}
        return list(_materialise(spec, self.formula, data, len(frame))[0].values())


def build_design(
    text: str,
    sample: Sample,
    absent_levels: bool = False,
    event: Level | None = None,
    sorted_levels: bool = False,
) -> Design:
    """A level that no row has gets no column, unless `absent_levels` or the coding needs it.

    `event` is the outcome's value that counts as 1. With `sorted_levels`, a text column's
    baseline is its first level even if another is named as the control.
    """
    formula = parse_formula(text)
    used = [*formula.outcome_columns, *(n for term in formula.term_columns for n, _ in term)]
    columns = {name: sample.column(name) for name in used}
    if event is not None or _is_plain(formula.outcome):
        if not _is_plain(formula.outcome):
            raise ArgumentError(f"With an event, the outcome of {text!r} must be a plain column.")
        columns[used[0]] = as_outcome(columns[used[0]], event)
    levels, absent_baselines = {}, []
    for name, column in columns.items():
        # As in R and statsmodels, a truth value is a category unless it is computed with.
        flag = column.dtype.kind == "b" and name not in formula.computed
        labelled = flag or not is_quantity(column) or name in formula.categorical
        # An outcome holds labels only to be compared with one, as in "status == 'dead' ~ x".
        if labelled and (name not in formula.outcome_columns or _names_a_level(formula)):
            coded = pd.Categorical(column, [False, True] if flag else None)
            if not (sorted_levels or formula.sets_coding or column.dtype == "category"):
                coded = coded.reorder_categories(control_first(coded.categories))
            keep = np.bincount(coded.codes, minlength=len(coded.categories)) > 0
            absent_baselines += [] if keep[0] else [name]
            keep[: 1 + flag] = True  # a baseline that moved would change what the other levels mean
            levels[name] = coded.categories[keep | absent_levels | formula.sets_coding]
    _refuse_misread(formula, levels)
    _refuse_oversized(formula, levels, sample.size)

    data = {name: _coded(column, levels.get(name)) for name, column in columns.items()}
    outcome, outcome_spec = _materialise(formula.outcome, formula, data, sample)
    if len(outcome) != 1:
        raise ArgumentError(f"The outcome of {text!r} must be one column of numbers.")
    matrix, spec = _materialise(formula.predictors, formula, data, sample)
    if not matrix:
        raise ArgumentError(f"The formula {text!r} has no terms.")
    ((outcome_name, values),) = outcome.items()
    outcome_name = formula.readable(re.sub(r"^I\((.*)\)$", r"\1", outcome_name))
    widths = [len(each.columns) for each in getattr(spec, "structure", ())] or 1
    term_of = np.repeat(np.arange(len(formula.predictors)), widths)
    factors = [frozenset(f.expr for f in term.factors) - {"1"} for term in formula.predictors]
    variables = [tuple(dict.fromkeys(name for name, _ in term)) for term in formula.term_columns]
    return Design(
        formula,
        values,
        columns=list(matrix.values()),
        names=tuple(formula.readable(name.replace("[T.True]", "")) for name in matrix),
        levels=levels,
        absent_baselines=absent_baselines,
        specs=(outcome_spec, spec),
        outcome_name=outcome_name if event is None else f"{outcome_name} = {event}",
        event=event,
        data=data,
        variables=[variables[at] for at in term_of],
        factors=[factors[at] for at in term_of],
    )


def _is_plain(outcome: formulaic.SimpleFormula) -> bool:
    return bool(outcome[0].factors[0].eval_method.value == "lookup")


def _names_a_level(formula: Formula) -> bool:
    return any(quote in formula.outcome[0].factors[0].expr for quote in "'\"")


def _refuse_misread(formula: Formula, levels: dict[str, pd.Index]) -> None:
    for division, columns in formula.divisions.items():
        if not levels.keys() & columns:  # numbers cannot be nested, so a quotient was meant
            raise formula.refuse_arithmetic(division, f"I({division}); to nest, write C(a) / b")
    if {"1", INTERCEPT} <= {formula.readable(str(term)) for term in formula.predictors}:
        raise ArgumentError(
            f"In {formula.text!r}, the column {INTERCEPT!r} has the constant's name. Rename it."
        )


def _coded(column: pd.Series, levels: pd.Index | None) -> Floats | pd.Categorical:
    if levels is None:
        return as_numbers(column)
    codes = levels.get_indexer(column)
    if (codes < 0).any():
        unseen = column[codes < 0].iloc[0]
        raise DataError(f"Column {column.name!r} has the level {unseen!r}, which the fit lacks.")
    return pd.Categorical.from_codes(codes, levels)


def _materialise(
    side: Spec, formula: Formula, data: dict[str, Floats | pd.Categorical], on: Sample | int
) -> tuple[dict[str, Floats], Spec]:
    """One side's columns by name, and the spec that gives the same columns on other rows.

    `on` is the sample that its transforms are fitted to, or the number of rows if they already are.
    """
    rows = on.size if isinstance(on, Sample) else on
    named = {alias: data[name] for alias, name in formula.aliases.items() if name in data}
    columns = _as_they_stand(side, named, rows)
    if columns is None:
        frame = pd.DataFrame(named, index=pd.RangeIndex(rows), copy=False)
        functions = context(on.base * on.n if isinstance(on, Sample) else None)
        try:
            with np.errstate(all="ignore"):  # log(0) and the like are named below
                built = side.get_model_matrix(
                    frame, context=functions, output="pandas", na_action="ignore"
                )
            columns = {name: column.to_numpy(dtype=float) for name, column in built.items()}
        except (FormulaicError, TypeError, ValueError) as error:
            if isinstance(error.__cause__, NamedLevelError):  # for which a study is skipped
                raise NamedLevelError(f"In {formula.text!r}: {error.__cause__}") from None
            cause = formula.readable(str(error.__cause__ or error).splitlines()[0])
            raise DataError(
                f"Cannot evaluate the formula {formula.text!r}. Details: {cause}"
            ) from None
        side = built.model_spec
    for name, values in columns.items():
        require_finite(values, repr(formula.readable(name)))
    return columns, side


def _as_they_stand(
    side: Spec, named: dict[str, Floats | pd.Categorical], rows: int
) -> dict[str, Floats] | None:
    """A plain sum of numeric columns needs neither evaluating nor copying. Otherwise None."""
    if isinstance(side, formulaic.ModelSpec):
        return None
    columns = {}
    for factor, *others in (term.factors for term in side):
        values = named.get(factor.expr)
        if factor.expr == "1" and not others:
            columns[INTERCEPT] = np.broadcast_to(1.0, rows)
        elif isinstance(values, np.ndarray) and not others:
            columns[factor.expr] = values
        else:
            return None
    return columns


def _refuse_oversized(formula: Formula, levels: dict[str, pd.Index], rows: int) -> None:
    width = sum(
        math.prod(len(levels[name]) for name, _ in term if name in levels)
        for term in formula.term_columns
    )
    if width <= MAX_COLUMNS and width * rows <= MAX_VALUES:
        return
    remedy = "Use fewer terms or rows."
    if levels:
        widest = max(levels, key=lambda name: len(levels[name]))
        remedy = (
            f"{widest!r} has {len(levels[widest]):,} levels: drop it, group them, "
            f"or absorb it with 'y ~ x | {widest}'."
        )
    raise TooLargeError(
        f"The design has about {width:,} columns on {rows:,} rows ({width * rows * 8e-9:.1f} GB); "
        f"the limits are {MAX_COLUMNS:,} columns and {MAX_VALUES * 8e-9:.0f} GB. {remedy}"
    )
