"""How much further a two-arm interval has to reach where an arm has few events.

An event adds both to its arm's mean and to that mean's variance, so an arm that saw too few by
chance also seems too sure. As in Newcombe's (1998) interval for two shares, each arm takes Wilson's
bound on the side of more events, and the arms' reaches add in squares.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from svengine.arrays import Floats
from svengine.data.arms import Arms
from svengine.data.events import Events, usual_value
from svengine.data.sample import Sample

FEW_EVENTS = 20  # with fewer, the normal interval of a share or of an arm covers too seldom
Z95 = float(ndtri(0.975))


class _Arm(NamedTuple):
    """An arm's rows, taken as a usual value and events of one size that depart from it."""

    rows: float  # effective
    share: float  # with an event
    size: float  # of an event, with its sign
    variance: float  # of the rows' mean


def wilson(share: float, rows: float, critical: float = Z95) -> tuple[float, float]:
    """Wilson's score interval for a share."""
    pad = critical**2 / rows
    reach = np.sqrt(pad * share * (1 - share) + pad**2 / 4)
    return (share + pad / 2 - reach) / (1 + pad), (share + pad / 2 + reach) / (1 + pad)


def further_reach(
    sample: Sample, events: Events, arms: Arms, std_error: float, is_lift: bool
) -> Floats:
    """What to add to the squared margin, below the estimate and above it.

    Both are 0 unless half of the rows have one value, as for a share or for revenue.
    """
    further, values = np.zeros(2), events.values
    exposure = 1.0 if events.exposure is None else events.exposure
    weights = sample.base * ((arms.codes >= 0) & (exposure > 0))
    shares, exposed = arms.totals(weights), arms.totals(weights * exposure)
    if not (shares > 0).all() or (usual := usual_value(values, weights)) is None:
        return further
    rows = arms.effective_rows(weights, sample.counts)
    both = [_arm(values, weights, arms.codes == at, rows[at], usual) for at in (0, 1)]
    slopes = events.scale * np.array([-1.0, 1.0]) * shares / exposed  # by each arm's mean
    if is_lift:
        control, treated = arms.totals(weights * values) / exposed
        slopes *= np.array([treated / control, 1.0]) / control
    crude = slopes**2 @ [each.variance for each in both]
    design_effect = max(std_error**2 / (crude or np.inf), 1.0)
    for at, arm in enumerate(both):
        n, step = arm.rows / design_effect, slopes[at] * arm.size
        # A lift falls ever more slowly as its control rises, so there the usual margin is enough.
        if n * arm.share < FEW_EVENTS and not (is_lift and at == 0 and step < 0):
            own = Z95**2 * arm.share * (1 - arm.share) / n
            beyond = (wilson(arm.share, n)[1] - arm.share) ** 2 - own
            further[int(step > 0)] += step**2 * max(beyond, 0.0)
    return further


def _arm(values: Floats, weights: Floats, members: np.ndarray, rows: float, usual: float) -> _Arm:
    """An event's size comes from both arms, since this one may have seen none."""
    own = weights * members / (weights @ members)
    amounts = values - (usual if (mostly := usual_value(values, own)) is None else mostly)
    variance = own @ (amounts - own @ amounts) ** 2 / rows
    amounts = amounts * (amounts * np.sign(weights @ amounts) > 0)  # but for refunds and the like
    if not (total := weights @ amounts):
        return _Arm(rows, 0.0, 0.0, variance)
    size = float(weights @ amounts**2 / total)
    return _Arm(rows, min(own @ amounts / size, 1.0), size, variance)
