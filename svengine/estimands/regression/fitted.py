"""A regression that statsmodels or pyfixest has already fitted."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from svengine.arrays import Bools, Ints, is_constant_within
from svengine.data.formulas.design import Design
from svengine.data.sample import Sample, Sampling, draw_sample
from svengine.data.tables import as_frame, as_numbers, is_quantity, read_column
from svengine.errors import ArgumentError, DataError, SvengineError
from svengine.estimands.keys import Learner
from svengine.estimands.regression.fit_readers import Reading, read_fit
from svengine.estimands.regression.glm import GLM

_OFFSET = "(total offset)"
# Other libraries stop iterating well within this share of a standard error.
_AGREEMENT = 1e-3


@dataclass(frozen=True, init=False, eq=False)
class Fitted(GLM):
    """A coefficient of a fitted model, with that fit's weights, offset and clusters.

    The model is refitted here, and refused unless that gives the same estimate. Audit it on the
    table that it was fitted to. Across studies and in a spec, it is fitted to each study afresh.
    Errors are always robust, whatever the fit's were.

    Args:
        result: From a statsmodels formula (OLS, WLS, Logit, Poisson or GLM), or pyfixest's feols.
        term: A coefficient as the fit names it, or a sum of multiples of them.

    >>> import pandas as pd, statsmodels.formula.api as smf, svengine as sv
    >>> rows = pd.DataFrame({"x": [0, 0, 1, 1] * 5, "y": [1, 3, 4, 6] * 5})
    >>> round(sv.s_value(rows, sv.Fitted(smf.ols("y ~ x", rows).fit(), term="x")).estimate, 6)
    3.0

    Reference: those of `OLS` and `GLM`, whose equations it has.
    """

    fit: Reading = field(init=False, repr=False)  # cut down to what finds its rows
    named: dict[str, str] = field(default_factory=dict)  # the column of each of its extras
    on_own_rows: bool = field(default=True, repr=False)
    kind = "fitted"
    absorbs = True
    collapses = False
    __eq__, __hash__ = object.__eq__, object.__hash__  # one formula can have many fits

    def __init__(self, result: Learner, term: str | None = None) -> None:
        fit = read_fit(result)
        extras = {role: np.asarray(values) for role, values in fit.extras.items()}
        found = {role: _column_of(fit.rows, role, values) for role, values in fit.extras.items()}
        vars(self).update(
            formula=fit.formula,
            term=fit.renamed.get(term or "", term),
            family=fit.family,
            offset=_OFFSET if {"offset", "exposure"} & extras.keys() else None,
            named={role: name for role, name in found.items() if name is not None},
        )
        self.__post_init__()
        if outside := [name for name in self.parts[0].columns if name not in fit.rows]:
            raise ArgumentError(f"The fit's formula uses {outside[0]!r}, which is not a column.")
        unnamed = {role: values for role, values in extras.items() if role not in self.named}
        outcome = fit.rows[[self.outcomes[0]]].copy()
        vars(self).update(fit=replace(fit, rows=outcome, extras=unnamed))
        if differs := self._disagreement(self.for_other_rows().draw(fit.rows, Sampling())):
            raise ArgumentError(
                f"Our refit does not reproduce this fit: {differs}. svengine has no penalties or "
                "constraints, fits a transform such as center() with the weights, and needs the "
                "fit to have converged and its data to be unchanged."
            )

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.parts[0].columns, *self.named.values()]))

    @property
    def description(self) -> str:
        return f"OLS: {self.formula}" if self.family == "gaussian" else super().description

    def for_term(self, term: str) -> Self:
        return self._with(term=self.fit.renamed.get(term, term))

    def for_other_rows(self) -> Self:
        return self._with(on_own_rows=False)

    def design(self, sample: Sample, **options: bool) -> Design:
        return super().design(sample, **options | {"sorted_levels": True})

    def sampling(self, given: Sampling) -> Sampling:
        own = {role: f"({role})" for role in self.fit.extras} | self.named
        if given.weights is None and "weights" in own:
            given = given._replace(weights=own["weights"], weight_kind=self.fit.weight_kind)
        return given._replace(cluster=given.cluster or own.get("cluster"))

    def draw(self, table: Any, sampling: Sampling) -> Sample:
        frame, excluded = as_frame(table), []
        found = self._locate(frame)
        if self.fit.extras:
            if found is None:
                raise DataError(
                    f"The fit's {' and '.join(self.fit.extras)} cannot be found for these rows. "
                    "Make that a column of the table, and fit again."
                )
            extras = self.fit.extras.items()
            frame = frame.assign(
                **{f"({role})": pd.Series(each).reindex(found).array for role, each in extras}
            )
        needed = list(self.parts[0].columns)
        if self.offset:
            frame, needed = frame.assign(**{_OFFSET: self._total_offset(frame)}), [*needed, _OFFSET]
        if found is not None and (self.on_own_rows or self.fit.extras):
            complete: Bools = np.all(
                [read_column(frame, name).notna() for name in self.parts[0].columns], axis=0
            )
            excluded = [(needed[0], "not in the fit", (found < 0) & complete)]
        sample = draw_sample(frame, needed, *self.sampling(sampling), excluded=excluded)
        if self.on_own_rows and not sampling.weights and (differs := self._disagreement(sample)):
            raise DataError(
                f"This is not the table that the model was fitted to: {differs}. Give that table, "
                "or fit the model to this one."
            )
        return sample

    def _with(self, **changes: Any) -> Self:
        changed = copy(self)
        vars(changed).update(changes)
        return changed

    def _locate(self, frame: pd.DataFrame) -> Ints | None:
        """Each row's place among the fit's, or −1: by label or by position, if outcomes agree."""
        fit, name = self.fit, self.outcomes[0]
        ours, theirs = (read_column(each, name).to_numpy() for each in (frame, fit.rows))
        candidates = [pd.Index(fit.positions).get_indexer(pd.RangeIndex(len(frame)))]
        if fit.rows.index.is_unique and frame.index.is_unique:
            candidates.append(fit.rows.index.get_indexer(frame.index))
        for found in sorted(candidates, key=lambda found: -np.count_nonzero(found >= 0)):
            both = found >= 0
            if both.any() and pd.Index(ours[both]).equals(pd.Index(theirs[found[both]])):
                return found
        return None

    def _total_offset(self, frame: pd.DataFrame) -> Any:
        total = np.zeros(len(frame))
        for role in {"offset", "exposure"} & {*self.named, *self.fit.extras}:
            values = as_numbers(read_column(frame, self.named.get(role, f"({role})")))
            with np.errstate(all="ignore"):  # a row that is used must be finite, and is checked
                total += np.log(values) if role == "exposure" else values
        return total

    def _disagreement(self, sample: Sample) -> str:
        """How the refit on these rows differs from the fit, or ""."""
        terms, bind_term = self.bind_terms(sample)
        theirs = self.fit.coefficients
        if self.term is not None:
            bind_term(self.term)  # a mistyped term gets its own error
        checked = 0
        for term in [self.term] if self.term in theirs else theirs:
            with suppress(SvengineError):  # such as an aliased column, which has no one value
                ours, influence = bind_term(term).model.at_base
                allowed = _AGREEMENT * np.sqrt(sample.variance(influence)) + 1e-8 * abs(ours)
                if not abs(ours - theirs[term]) <= allowed:
                    return f"{term!r} comes out at {ours:.6g}, not {theirs[term]:.6g}"
                checked += 1
        return "" if checked else f"its terms are not ours, such as {terms[0]!r}"


def _column_of(rows: pd.DataFrame, role: str, values: Any) -> str | None:
    """The column that holds these values or, for clusters, that groups the rows alike."""
    own, values = getattr(values, "name", None), np.asarray(values)
    groups = pd.factorize(values)[0]
    for name in sorted(rows.columns[~rows.columns.duplicated(keep=False)], key=lambda n: n != own):
        column = rows[name]
        if role == "cluster":
            codes = pd.factorize(column)[0]
            if (
                codes.max() == groups.max()
                and codes.min() == 0
                and is_constant_within(groups, codes)
            ):
                return str(name)
        elif is_quantity(column) and np.allclose(as_numbers(column), values, 1e-12, 0):
            return str(name)
    return None
