"""A few rows that stand in for many while starts are screened."""

from dataclasses import dataclass

import numpy as np

from svengine.arrays import Floats, Ints
from svengine.models.base import Model

_FEW_ROWS = 5_000


@dataclass(frozen=True)
class Sketch:
    whole: Model
    model: Model
    rows: Ints | None  # None when the sketch is the whole

    @property
    def offset(self) -> float:
        """The sketch's own sampling error, by which a target has to move with it."""
        return self.model.at_base.estimate - self.whole.at_base.estimate

    def lift(self, log_ratios: Floats, slopes: Floats) -> Floats:
        """Optima of the sketch, as starts on all rows: `slopes` × the influence that they give."""
        if self.rows is None:
            return log_ratios
        starts = np.empty((len(log_ratios), len(self.whole.base)))
        for start, log_ratio, slope in zip(starts, log_ratios, slopes, strict=True):
            weights = self.model.base * np.exp(log_ratio)
            with np.errstate(all="ignore"):
                influence = self.whole.extend(self.model, self.rows, weights)
            np.fmax(np.minimum(slope * influence, log_ratio.max()), -30.0, out=start)
            start[self.rows] = log_ratio
        return np.vstack([starts, *self._toggled(starts[0])])

    def _toggled(self, start: Floats) -> list[Floats]:
        """Whether a row of high leverage should gain or lose is too close a call for a sketch."""
        assert self.rows is not None
        leverage = self.whole.base[self.rows] * self.whole.remoteness[self.rows]
        leverage *= np.exp(np.maximum(start[self.rows], 0.0))
        variants = []
        for position in np.argsort(-leverage)[: min(np.count_nonzero(leverage > 1.0), 2)]:
            for change in (-2.0, 2.0):
                variants.append(start.copy())
                variants[-1][self.rows[position]] += change
        return variants


def sketch(model: Model, size: int) -> Sketch:
    """Keep every row that stands out, and a systematic sample of the rest, weighted up."""
    base, influence = model.base, model.at_base.influence
    if len(base) <= _FEW_ROWS:
        return Sketch(model, model, None)
    remoteness, square = model.remoteness, influence**2
    typical = float(base @ remoteness)
    score = base * (1 + remoteness / typical + square / (base @ square + 1e-300))
    chance = np.minimum(score * (size / score.sum()), 1.0)
    order = np.argsort(influence)
    remote = base * remoteness > max(0.005, 5 * typical / len(base))  # by their leverage
    chance[order[:10]] = chance[order[-10:]] = chance[remote] = 1.0
    passed = np.cumsum(chance[order])
    rows = np.unique(order[np.searchsorted(passed, np.arange(0.5, passed[-1]))])
    weights = base[rows] / chance[rows]
    small = model.on_rows(rows, weights / weights.sum())
    if small is None or np.isnan(small.evaluate(small.base[None]).estimate[0]):
        return Sketch(model, model, None)
    return Sketch(model, small, rows)
