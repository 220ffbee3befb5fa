"""The page of one transfer to a new population."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from reports import words
from reports.charts import Z95, ForestRow, forest_row, with_interval
from reports.scales import Scale, finite
from reports.stored import Row
from reports.views.links import Links
from svengine.data.binning import MIN_CELL_ROWS
from svengine.display import Notation, format_list, format_number, format_share
from svengine.display.headline import title

# With fewer effective rows a few weights decide the result, and its interval is itself unsure.
ENOUGH_ROWS = 100
ENOUGH_IN_AN_ARM = 30
ENOUGH_SHARE = 0.1  # of the source's rows; with less, the target is far from most of them

_NO_GAP = 0.02  # standard deviations; a share of less says nothing
_FULLY_MATCHED = 0.95  # a strength that leaves no gap worth a word
_REAL_GAIN = 0.01  # of the loss; less is not worth a second model
_WIDENED = "The same, with the studies’ variation"
_PARTS = {"total": "Total change", "mix": "The mix of all variables", "rest": "The rest"}


def transfer_page(
    transfer: Row, links: Links, balance: list[Row], changes: list[Row]
) -> dict[str, Any]:
    t, say = transfer, words.notation(transfer)
    # A fifth of a standard deviation at least, so that a close match does not look like a gap.
    widest_gap = max(map(abs, finite([0.2, *(v for b in balance for v in (b.before, b.after))])))
    plain = say if t.shown_as == "percent" else Notation()  # a change is no ratio and no date
    forest_rows = [] if t.method == "risk" else _comparison(t, say)
    ends = [v for row in forest_rows if row.label != _WIDENED for v in row[1:4]]
    return {
        "transfer": t,
        "where": _where(t),
        "related": links.around_transfer(t),
        "headline": _risk_headline(t) if t.method == "risk" else _headline(t, say, balance),
        "trust": _trust(t),
        "step": _next_step(t),
        "forest_rows": forest_rows,
        "scale": Scale.around([*ends, t.threshold], say).towards([t.pi_low, t.pi_high]),
        "loss_scale": Scale(0, max(finite([t.naive_loss, t.loss]), default=0) or 1),
        "balance": [(_moment(row, t), row, _gap_closed(row), _mean(row)) for row in balance],
        "gap_scale": Scale.around([-widest_gap, widest_gap]),
        "changes": [_change(row, plain) for row in changes],
        "change_scale": Scale.around([0, *(v for c in changes for v in (c.low, c.high))], plain),
    }


def _comparison(t: Row, say: Notation) -> list[ForestRow]:
    """The forecast first, then what it may be held against."""

    forecast = t.forecast_estimate, t.forecast_low, t.forecast_high
    own = with_interval(t.target_estimate, t.target_std_error)
    rows = [
        forest_row(say, "Forecast", *forecast, style="range"),
        forest_row(say, "The target’s own estimate", *own),
        forest_row(say, "If only these covariates differed", t.estimate, t.ci_low, t.ci_high),
        forest_row(say, _WIDENED, None, t.pi_low, t.pi_high, style="range"),
        forest_row(say, "Source as it stands", *with_interval(t.naive, t.naive_std_error)),
    ]
    return [row for row in rows if finite(row[1:4])]


def _where(t: Row) -> str:
    """The target, in a sentence."""
    return "the target population" if t.target == "published figures" else t.target


def _headline(t: Row, say: Notation, balance: list[Row]) -> str:
    naive = say.value(t.naive, t.naive_std_error and Z95 * t.naive_std_error)
    opening = f"In {t.source}, the {title(t)} is {naive}."
    expected = words.forecast(t, t.naive, _where(t))
    if not expected and t.pi_low is not None:
        expected = f"In {_where(t)} expect {say.from_to(t.pi_low, t.pi_high)}."
    reweighted = "Nothing was reweighted."
    if t.matched:
        matched = format_list(t.matched) if len(t.matched) <= 4 else f"{len(t.matched)} variables"
        estimate = say.estimate(t.estimate, t.ci_low, t.ci_high)
        reweighted = f"If only {matched} differed, it would be {estimate}."
        if any(0 < (row.strength or 0) < _FULLY_MATCHED for row in balance):
            reweighted = f"Reweighted part of the way on {matched}, it is {estimate}."
    own = ""
    if t.target_estimate is not None:
        margin = t.target_std_error and Z95 * t.target_std_error
        own = f"Its own outcomes give {say.value(t.target_estimate, margin)}."
    return " ".join(filter(None, [opening, expected, own, reweighted]))


def _risk_headline(t: Row) -> str:
    return (
        f"On the labelled rows of {t.target}, the reweighted model's loss is "
        f"{format_number(t.loss)}, against {format_number(t.naive_loss)} for the model fitted to "
        f"{t.source} as it stands."
    )


def _too_thin(t: Row) -> bool:
    thinner_arm = math.inf if t.least_arm_ess is None else t.least_arm_ess
    return t.ess < max(ENOUGH_ROWS, ENOUGH_SHARE * t.n) or thinner_arm < ENOUGH_IN_AN_ARM


def _trust(t: Row) -> str:
    rows = f"The estimate rests on {words.whole(t.ess)} effective rows of {words.whole(t.n)}"
    if t.least_arm_ess is not None:
        rows += f", {words.whole(t.least_arm_ess)} of them in the thinner arm"
    if _too_thin(t):
        return (
            f"{rows}. That is too few to trust, so read it as a rough guide. It would take "
            f"{ENOUGH_ROWS}, a tenth of the source, and {ENOUGH_IN_AN_ARM} in each arm."
        )
    return f"{rows}. That is enough to trust its sampling error."


def _next_step(t: Row) -> str:
    if t.target_estimate is not None:
        margin = Z95 * (t.target_std_error or math.inf)
        if t.p_holds is not None and 2 * margin > t.forecast_high - t.forecast_low:
            return f"{t.target} has too few outcomes to beat the forecast: collect more there."
        return f"{t.target} has outcomes, so prefer its own estimate."
    if t.overlap or _too_thin(t):
        return f"Collect more rows that resemble {_where(t)}, or measure the outcome there."
    if t.method == "risk":
        gains = t.naive_loss - t.loss > _REAL_GAIN * abs(t.naive_loss)
        better = "Use the reweighted model" if gains else "Keep the source’s own model"
        return f"{better}, and check its loss as more rows of {t.target} are labelled."
    if t.threshold is not None and (t.naive - t.threshold) * (t.estimate - t.threshold) < 0:
        return (
            f"The mix of {_where(t)} alone takes the estimate past the threshold, so do not rely "
            "on its side until the outcome is measured there."
        )
    return f"Plan for the whole range. To narrow it, measure the outcome in {_where(t)}."


def _change(row: Row, say: Notation) -> ForestRow:
    label = _PARTS.get(row.kind, f"Mix of {row.part}")
    style = "diamond" if row.kind in _PARTS else "dot"
    return forest_row(say, label, row.change, row.low, row.high, style=style)


def _mean(row: Row) -> Callable[[float], str]:
    """How a row of the balance table writes its means."""
    if row.shown_as in ("date", "days"):
        return Notation(row.shown_as).value
    return partial(format_number, digits=4)


def _moment(row: Row, transfer: Row) -> str:
    rare = (row.source or 0) * transfer.n < MIN_CELL_ROWS - 0.5
    is_level = (row.moment or "").startswith("share of ")
    return "share of a rare level" if is_level and rare else row.moment or ""


def _gap_closed(row: Row) -> str:
    """What reweighting did, which the strength that was asked for does not tell."""
    if None in (row.before, row.after) or max(abs(row.before), abs(row.after)) < _NO_GAP:
        return "no gap"
    if not row.before:
        return "widened"
    closed = 1 - abs(row.after / row.before)
    return "widened" if closed < -0.005 else format_share(round(max(closed, 0), 6))
