"""A two-stage least-squares coefficient."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from svengine.arrays import Floats
from svengine.data.arms import Arms
from svengine.data.events import Events
from svengine.data.formulas.design import Design, build_design
from svengine.data.formulas.parsing import Formula, parse_formula, split_first_stage
from svengine.data.formulas.terms import term_contrast
from svengine.data.sample import Sample
from svengine.errors import NotEstimableError
from svengine.estimands.regression.base import MeanRegression, require_spare_rows
from svengine.models.base import Model
from svengine.models.regression.basis import whiten
from svengine.models.regression.instruments import InstrumentedModel, TwoStage
from svengine.models.table import Table

_WEAK_F = 10  # Staiger and Stock's rule of thumb
_WEAK = "The instruments are weak (first-stage F = {:.1f}), so errors are too small."


@dataclass(frozen=True)
class IV(MeanRegression):
    """A two-stage least-squares coefficient:  Σ wᵢ x̂ᵢ (yᵢ − xᵢ·β) = 0.

    x̂ is the regressors' weighted fit on the instruments. A weak first stage is noted.

    Args:
        formula: In "y ~ w + [x ~ z1 + z2]", the instruments z1 and z2 stand in for x.
        term: A coefficient, or a sum of multiples of them such as "a - b"; needed if there are
            several.
        event: The value that counts as 1, if the outcome is text with two values.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"z": [0, 0, 1, 1], "x": [0, 1, 2, 3], "y": [1, 2, 8, 7]})
    >>> round(sv.s_value(rows, sv.IV("y ~ [x ~ z]")).estimate, 6)
    3.0

    Reference: Angrist and Pischke (2009), "Mostly Harmless Econometrics", chapter 4.
    """

    kind = "iv"
    collapses = True
    scale = "difference in means"
    borrows_family = True

    @property
    def parts(self) -> tuple[Formula, ...]:
        return tuple(map(parse_formula, split_first_stage(self.formula)))

    @property
    def covariates(self) -> tuple[str, ...]:
        """Only the exogenous covariates: a shift in an endogenous one breaks the instrument."""
        return tuple(n for n in super().covariates if n in self.parts[1].covariates)

    def events_of(self, sample: Sample, outcome: Floats, arms: Arms | None) -> Events:
        """Only its own error keeps a study with weak instruments from swaying a pool."""
        return Events(outcome, arms, pools=False)

    def fit_design(self, design: Design, sample: Sample) -> Callable[[str], Model]:
        first = build_design(self.parts[1].text, sample, event=self.event)
        base = sample.base
        regressors, x = whiten(design.stacked(), base, design.names)
        table, instruments = _instruments_first(first, design, base)
        require_spare_rows(sample, instruments)
        values = table.values
        loadings = np.array([values[:-1] @ (base * each) for each in x])  # x in the table's columns
        cross = loadings[:, :instruments].T
        weakest = np.linalg.svd(cross, compute_uv=False)[-1] if instruments >= len(x) else 0.0
        if weakest < 1e-7:
            raise NotEstimableError(
                f"{self.formula!r} is not identified: each endogenous column needs an instrument "
                "of its own that predicts it."
            )
        coefficients = np.linalg.lstsq(cross, values[:instruments] @ (base * design.outcome))[0]
        values[-1] = design.outcome - coefficients @ x
        scale = float(np.sqrt(base @ values[-1] ** 2)) or 1.0
        values[-1] /= scale
        identity = np.eye(len(values))
        mix = np.vstack([identity[:instruments], loadings @ identity[:-1], identity[-1]])
        strength = _effective_f(sample, values[:instruments], x, cross)
        note = _WEAK.format(strength) if strength < _WEAK_F else ""

        def bind_term(term: str) -> Model:
            contrast = regressors.contrast(term_contrast(design, term), term)
            variance = float(contrast @ np.linalg.solve(cross.T @ cross, contrast))
            rule = TwoStage(contrast, float(contrast @ coefficients), scale, variance, mix)
            return InstrumentedModel(table, rule, regressors.rank, note)

        return bind_term


def _effective_f(sample: Sample, instruments: Floats, regressors: Floats, cross: Floats) -> float:
    """Montiel Olea and Pflueger's first-stage F, which honours weights, clusters and strata.

    It is that of the combination of regressors that the instruments predict worst, on the
    instruments that the other regressors leave over. With one instrument it is the robust t².
    """
    left, strengths, right = np.linalg.svd(cross)
    weakest = len(regressors) - 1
    residual = right[weakest] @ regressors - strengths[weakest] * left[:, weakest] @ instruments
    variance = sum(sample.variance(each @ instruments * residual) for each in left.T[weakest:])
    if sample.strata is None:
        n, units = sample.n, sample.independent_units
        variance *= units / (units - 1) * (n - 1) / (n - len(instruments))
    return float(strengths[weakest] ** 2 / variance) if variance else np.inf


def _instruments_first(first: Design, design: Design, base: Floats) -> tuple[Table, int]:
    """Whitened instruments, what the regressors add, and a spare row; and the instruments' rank."""
    own = [at for at, name in enumerate(design.names) if name not in first.names]
    both = replace(first, columns=first.columns + [design.columns[at] for at in own])
    names = [*first.names, *(design.names[at] for at in own)]
    basis, values = whiten(both.stacked(spare_rows=1), base, names)
    return Table(values, base), int(basis.rotation[: len(first.names)].any(axis=1).sum())
