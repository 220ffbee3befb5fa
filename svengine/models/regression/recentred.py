"""A coefficient whose columns are centred or scaled afresh under every set of weights.

In "y ~ t * center(x)" the coefficient of t is the effect at the mean of x, and a shift moves that
mean. Let u be the column as standardised under the base weights. Under others it becomes
(u − μ)/σ, and the design's columns still span the same space. So the new coefficients are
D(σ)·S^μ·β, for the coefficients β of the unchanged design. S is the matrix that adds 1 to u, and D
multiplies each coefficient by σ to the power that u has in its column.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svengine.arrays import Floats, Ints, padded, sums_by
from svengine.models.base import Model
from svengine.models.parts import CellModel, Evaluation, Grouping, OwnFits

HIGHEST_POWER = 6  # of u in a column
_COMPLEX_STEP = 1e-30  # imaginary, so that a derivative has no rounding error


@dataclass(frozen=True)
class Moving:
    """One standardised column, and how the K coefficients answer to it."""

    values: Floats  # (n,): u
    centred: bool
    mean_square: float  # of u under the base weights
    step: Floats  # (K, K): S − I
    powers: Floats  # (K,): of σ; −1 throughout if u is the outcome, and 0 if it is not scaled


class RecentredModel(Model):
    def __init__(self, parts: Sequence[Model], contrast: Floats, moving: Sequence[Moving]) -> None:
        """`parts` are the K coefficients of the unchanged design."""
        self.parts, self.contrast, self.moving = parts, contrast, moving
        self._main = main = parts[int(np.abs(contrast).argmax())]
        self.base, self.note, self.passes = main.base, main.note, main.passes * len(parts)
        self.parameters, self.large_sample = main.parameters, main.large_sample
        self.absorbed = main.absorbed
        self.small_sample_factor = main.small_sample_factor
        self.powers = np.array([each.values**k for each in moving for k in (1, 2)])

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        fits = [part.evaluate(weights, state) for part in self.parts]
        return self.combine(fits, weights @ self.powers.T, self.powers[:, None])

    def evaluate_along(
        self, codes: Ints, ratios: Floats, state: Floats | None = None
    ) -> Evaluation:
        fits = [part.evaluate_along(codes, ratios, state) for part in self.parts]
        weights = self.base * np.atleast_2d(ratios).take(codes, axis=1)
        return self.combine(fits, weights @ self.powers.T, self.powers[:, None])

    def over_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        return self._on_cells([part.over_cells(directions) for part in self.parts], directions)

    def approximate_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        parts = [part.approximate_cells(directions) for part in self.parts]
        return self._on_cells(parts, directions)

    def fit_each(self, cells: Grouping) -> OwnFits:
        fits, codes = [part.fit_each(cells) for part in self.parts], cells.codes
        moments = self.cell_sums(cells).T / cells.shares[:, None]
        estimate, row, slopes = self._linearised([fit.estimate for fit in fits], moments)
        influence = sum(row[codes, k] * fit.influence for k, fit in enumerate(fits))
        influence += (slopes[codes] * (self.powers.T - moments[codes])).sum(axis=1)
        main = fits[self.parts.index(self._main)]
        return main._replace(estimate=estimate, influence=np.asarray(influence))

    def combine(
        self, fits: Sequence[Evaluation], moments: Floats, sums: Floats, shares: Any = 1.0
    ) -> Evaluation:
        """By the chain rule. `sums` are each row's or cell's powers of u, times its `shares`."""
        estimate, row, slopes = self._linearised([fit.estimate for fit in fits], moments)
        influence = sum(row[:, [k]] * fit.influence for k, fit in enumerate(fits))
        for at, each in enumerate(sums):
            influence += slopes[:, [at]] * (each - moments[:, [at]] * shares)
        return Evaluation(estimate, np.asarray(influence), fits[0].state)

    def cell_sums(self, cells: Grouping) -> Floats:
        count = len(cells.shares)
        return np.array([sums_by(cells.codes, self.base * each, count) for each in self.powers])

    def _on_cells(
        self, parts: list[CellModel | None], directions: Sequence[Grouping]
    ) -> CellModel | None:
        found = [part for part in parts if part is not None]
        return _RecentredCells(self, found, directions) if len(found) == len(parts) else None

    def _linearised(self, parts: list[Floats], moments: Floats) -> tuple[Floats, Floats, Floats]:
        """The estimates, and their slopes in the K coefficients and in the moments."""
        coefficients, row = np.column_stack(parts), self._row(moments)
        nudged = [
            self._row(moments + each).imag for each in 1j * _COMPLEX_STEP * np.eye(len(self.powers))
        ]
        slopes = np.nan_to_num((np.array(nudged) * coefficients).sum(axis=2).T / _COMPLEX_STEP)
        return (row * coefficients).sum(axis=1), row, slopes

    def _row(self, moments: Any) -> Any:
        """(B, K): the contrast times D(σ)·S^μ, from each u's mean and mean square."""
        row = np.tile(self.contrast, (len(moments), 1))
        for at, each in enumerate(self.moving):
            mean = moments[:, [2 * at]] * each.centred
            variance = (moments[:, [2 * at + 1]] - mean**2) / each.mean_square
            row = term = row * np.where(variance.real > 1e-12, variance, 1e-12) ** (each.powers / 2)
            for k in range(1, HIGHEST_POWER + 1):  # the binomial series, which ends by then
                term = term @ each.step * (mean - k + 1) / k
                row = row + term
        return row

    @property
    def information(self) -> Floats | None:
        return self._main.information

    @property
    def even_scale(self) -> float:
        return self._main.even_scale

    @property
    def outcome_weights(self) -> Floats | None:  # type: ignore[override]
        parts = [each for part in self.parts if (each := part.outcome_weights) is not None]
        return self._row((self.powers @ self.base)[None])[0] @ np.array(parts) if parts else None

    @property
    def residuals(self) -> Floats | None:
        return self._main.residuals

    @property
    def features(self) -> Floats:
        return self._main.features

    def on_rows(self, rows: Ints, base: Floats) -> Model | None:
        parts = [part for each in self.parts if (part := each.on_rows(rows, base))]
        moving = [replace(each, values=each.values[rows]) for each in self.moving]
        return (
            RecentredModel(parts, self.contrast, moving) if len(parts) == len(self.parts) else None
        )


class _RecentredCells(CellModel):
    def __init__(
        self, model: RecentredModel, parts: list[CellModel], directions: Sequence[Grouping]
    ) -> None:
        self.model, self.parts, self.width = model, parts, sum(part.width for part in parts)
        self.sums = padded([model.cell_sums(each).T for each in directions])
        self.shares = padded([each.shares for each in directions])

    def evaluate(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        fits, sums = [part.evaluate(ratios, group, state) for part in self.parts], self.sums[group]
        moments = np.vecmat(ratios, sums)
        return self.model.combine(fits, moments, sums.transpose(2, 0, 1), self.shares[group])
