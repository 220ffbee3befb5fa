"""An outcome summed up by arm, which takes no fit. A pool reads it where events are few."""

from typing import Any, Literal, NamedTuple

import numpy as np

from svengine.arrays import TINY, Floats, sums_by
from svengine.data.arms import Arms
from svengine.data.sample import Sample

Link = Literal["identity", "log", "logit"]
# Places in the weight. A value that has half of it lies at over a third, but for a chance of 1e-14.
_GLANCE = np.random.default_rng(0).random(500)


class Events(NamedTuple):
    """What an estimate is made of: each row's outcome, such as 0 or 1, a count or an amount."""

    values: Floats
    arms: Arms | None = None
    exposure: Floats | None = None  # what it is counted per, if not per row
    link: Link = "identity"  # the scale on which the arms' means are compared
    pools: bool = True  # whether a pool may weigh the estimate by these rows' counts

    def tally(self, sample: Sample) -> dict[str, Any] | None:
        """Ready for JSON, with a list's entries by arm, the control first. None for too few rows.

        A size is the effective rows times their mean exposure, and a mean's variance is its entry
        in "variances" over that size. "freedom" is about how many rows those variances rest on,
        "binary" whether each row is 0 or 1, and "sparse" whether half the rows have one value.
        """
        if not self.pools:
            return None
        values, base = self.values, sample.base
        arms = self.arms or Arms("", ("", ""), np.zeros(sample.size, dtype=np.int8))
        count = 2 if self.arms else 1
        exposed = base if self.exposure is None else base * self.exposure
        codes = arms.codes + 1

        def by_arm(each: Floats) -> Floats:
            return sums_by(codes, each, 3)[1 : count + 1]

        totals = by_arm(exposed)
        if not (totals > 0).all() or (arms.units(sample)[:count] < 2).any():
            return None
        sizes = arms.effective_rows(base, sample.counts)[:count] * totals / by_arm(base)
        means = by_arm(base * values) / totals
        squares = (base * values - exposed * np.append(means, 0.0)[arms.codes]) ** 2
        copies = np.ones(sample.size) if sample.counts is None else sample.counts
        squares /= copies
        fourth, squares = by_arm(squares**2 / copies).sum(), by_arm(squares)
        freedom = min(squares.sum() ** 2 / (fourth + TINY), copies @ (values != 0))
        return {
            "link": self.link,
            "arms": list(arms.labels[:count]),
            "sizes": _rounded(sizes),
            "means": _rounded(means),
            "variances": _rounded(sizes * squares / totals**2),
            "freedom": round(float(freedom), 2),
            "binary": bool(((values == 0) | (values == 1)).all() and (exposed == base).all()),
            "sparse": usual_value(values, base * (exposed > 0)) is not None,
        }


def usual_value(values: Floats, weights: Floats) -> float | None:
    """The value that has half of the weight, if any does."""
    totals = weights.cumsum()
    found, counts = np.unique(values[totals.searchsorted(_GLANCE * totals[-1])], return_counts=True)
    guesses, half = found[counts > len(_GLANCE) / 3], 0.499 * totals[-1]
    return next((float(each) for each in guesses if weights @ (values == each) > half), None)


def _rounded(values: Floats) -> list[float]:
    """To ten digits, so that a mean of rows that all agree is their value."""
    return [float(f"{each:.10g}") for each in values]
