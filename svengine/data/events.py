"""An outcome summed up by arm, which takes no fit. A pool reads it where events are few."""

from typing import Any, Literal, NamedTuple

import numpy as np

from svengine.arrays import TINY, Floats, sums_by
from svengine.data.arms import Arms
from svengine.data.sample import Sample

Link = Literal["identity", "log", "logit"]


class Events(NamedTuple):
    """What an estimate is made of: each row's outcome, such as 0 or 1, a count or an amount."""

    values: Floats
    arms: Arms | None = None
    exposure: Floats | None = None  # what it is counted per, if not per row
    link: Link = "identity"  # the scale on which the arms' means are compared

    def tally(self, sample: Sample) -> dict[str, Any] | None:
        """Ready for JSON, with a list's entries by arm, the control first. None for too few rows.

        A size is the effective rows times their mean exposure, and a mean's variance is its entry
        in "variances" over that size. "freedom" is about how many rows those variances rest on, and
        "sparse" whether half the rows lie at one extreme.
        """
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
            "sparse": self._usual_value(base * (exposed > 0)) is not None,
        }

    def variance_slope(self, sample: Sample, is_lift: bool) -> float:
        """How fast the variance of a difference or lift between the arms grows with its true value.

        An event adds both to its arm's mean and to that mean's variance. So an arm that saw too few
        by chance also seems too sure. It is 0 unless half the rows have one extreme value.
        """
        if (arms := self.arms) is None or not (is_lift or self.link == "identity"):
            return 0.0
        exposure = 1.0 if self.exposure is None else self.exposure
        weights = sample.base * ((arms.codes >= 0) & (exposure > 0))
        if (usual := self._usual_value(weights)) is None:
            return 0.0
        amounts, shares = self.values - usual, arms.totals(weights)
        totals, exposed = arms.totals(weights * amounts), arms.totals(weights * exposure)
        if not (totals.sum() and (shares > 0).all()):
            return 0.0
        sizes = arms.effective_rows(weights, sample.counts) * exposed / shares
        mean, square = totals.sum() / shares.sum(), weights @ amounts**2 / shares.sum()
        # A row's variance for each unit of its mean, from the smaller arm's mean to that of all.
        growth = square / mean - mean - (totals / shares)[sizes.argmin()]
        slope = growth * (1 / sizes[1] - 1 / sizes[0])
        if not is_lift:
            return float(slope)
        control = arms.totals(weights * self.values)[0] / exposed[0]
        spread = (square - mean**2) * shares.sum() / exposed.sum()
        return float(slope / control + 2 * spread / (sizes[0] * control**2))

    def _usual_value(self, weights: Floats) -> float | None:
        """The least or the greatest value, if half of the weight lies on it."""
        values = self.values[weights > 0]
        ends = (float(end) for end in (values.min(), values.max()))
        return next((e for e in ends if weights @ (self.values == e) > 0.499 * weights.sum()), None)


def _rounded(values: Floats) -> list[float]:
    """To ten digits, so that a mean of rows that all agree is their value."""
    return [float(f"{each:.10g}") for each in values]
