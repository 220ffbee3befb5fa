"""An audit's answer and its next step, in words.

They are composed here once, so that Python, the report, the terminal and alerts all say the same.
Every figure is read from the audit. No sentence names a rare level or gives one row's value.
"""

import math
import re
from typing import Any, NamedTuple

from svengine.display.notation import Notation
from svengine.display.numbers import format_chance, format_list, format_number

Audit = Any  # svengine.results.Audit, which imports this module

# A mean and its error give away both of two rows, and one outlier shows through three or four.
FEWEST_SHOWN = 5  # rows behind an estimate that a sentence or a page gives
ONE_ROW_NOTES = "a single row|beyond the quantile"  # in an `error_note`; a regular expression
SLOPE = "per unit"  # in a scale. A slope is no row's value, even if one row decides it.

_CLEAR_P = 0.01  # of the test of interaction, shared among the directions, to say "clearly"
_FEWEST_ROWS = 10  # of a subgroup that a sentence may name
_Z_FOR_POWER = 2.8  # standard errors that a true effect needs for 80% power at the 5% level
_HOPELESS = 100  # times the rows at hand; beyond it, a count of rows is no advice
_MOST_NAMED = 5  # directions in one sentence


class _Subgroup(NamedTuple):
    along: str
    name: str
    effect: float
    error: float


def title(quantity: Any) -> str:
    """What is estimated, with its contrast and scale, from a `Quantity` or its stored row."""
    label = quantity.label or quantity.shown_scale or "estimate"
    if quantity.contrast and label.count("[T.") == 1:  # the contrast says it more plainly
        label = re.sub(r"(?:\bC\(([^,()]+)(?:,.*)?\))?\[T\.[^\]]*\]", r"\1", label)
    told = f"{label} estimate"  # a scale that is not known is called "estimate"
    details = [
        each for each in (quantity.contrast, quantity.shown_scale) if each and each not in told
    ]
    return f"{label} ({'; '.join(details)})" if details else label


def forecast_in_words(
    notation: Notation, forecast: Any, estimate: float, where: str = "another population"
) -> str:
    """The range to expect and the chance of holding, from a `Forecast`."""
    above, threshold = forecast.side == "above", forecast.threshold
    verb = "stays" if (estimate > threshold) == above else "is"
    chance = format_chance(forecast.p_holds)
    article = "an" if chance.startswith(("8", "11", "18", "over", "under")) else "a"
    return (
        f"In {where} expect {notation.from_to(forecast.low, forecast.high)}, "
        f"{article} {chance} chance that it {verb} {notation.side(above, threshold)}."
    )


def clearly_differ(p_interaction: float | None, directions: int) -> bool:
    """Whether one direction's subgroups differ by far more than chance, among so many."""
    return p_interaction is not None and p_interaction * directions < _CLEAR_P


def estimate_in_words(quantity: Any, audit: Audit) -> str:
    """The opening sentence: what has been found here. `audit` may be a stored row."""
    notation, threshold = Notation(quantity.shown_as), audit.threshold
    margin = (audit.estimate_high - audit.estimate_low) / 2
    opening = f"The {title(quantity)} is {notation.beside(audit.estimate, margin, threshold)}"
    if audit.verdict == "violated":
        side = notation.side(audit.estimate > threshold, threshold)
        return f"{opening}: already {side}, which is the wrong side."
    if audit.verdict == "not_significant":
        return f"{opening}, which cannot be told apart from {notation.exact(threshold)}."
    return f"{opening}."


def too_few_in_words(quantity: Any) -> str:
    """The headline of an estimate that is little more than one row's value."""
    return f"The {title(quantity)} rests on too few rows to be stated."


def headline(audit: Audit) -> str:
    """The estimate, the forecast for another population, and the shift that matters most."""
    is_slope = SLOPE in audit.quantity.shown_scale
    if audit.n < FEWEST_SHOWN or (re.search(ONE_ROW_NOTES, audit.error_note) and not is_slope):
        return too_few_in_words(audit.quantity)
    notation = Notation(audit.quantity.shown_as)
    sentences = [estimate_in_words(audit.quantity, audit)]
    if not audit.error_note:  # without an error, the forecast is one of ignorance
        sentences.append(forecast_in_words(notation, audit.forecast, audit.estimate))
    if audit.no_verdict_note:
        sentences.append("These data cannot tell how sure that is.")
    elif audit.verdict in ("violated", "not_significant"):
        sentences.append(_subgroups_in_words(audit, notation))
    elif audit.verdict == "no_directions":
        sentences.append("No audited variable could put that to the test.")
    elif audit.verdict == "fragile":
        sentences.append(_flip_in_words(audit, notation))
    elif holds := _hold_in_words(audit, notation):
        sentences.append(
            holds + ("." if audit.verdict == "stable" else ", but that is not settled.")
        )
    elif audit.verdict != "stable":
        sentences.append(
            f"Whether it withstands a shift in {audit.worst_direction} is not settled."
        )
    return " ".join(filter(None, sentences))


def _flip_in_words(audit: Audit, notation: Notation) -> str:
    shift, crossing = audit.stated_shift, _crossing(audit, notation)
    if shift is None or shift.flips_at is None:
        return f"It can {crossing} if the mix of {audit.worst_direction} shifts in several groups."
    if not shift.crosses:
        crossing = f"reach {notation.exact(audit.threshold)}"
    return (
        f"It can {crossing} if {shift.subject} {'rises' if shift.rises else 'falls'} from "
        f"{shift.percent(shift.share)} to {shift.percent(shift.flips_at)}."
    )


def _hold_in_words(audit: Audit, notation: Notation) -> str:
    shift, side = audit.stated_shift, _side(audit, notation)
    if shift is not None and shift.holds_at is not None:
        return (
            f"In these data it stays {side} while {shift.subject} is "
            f"{'up to' if shift.rises else 'down to'} {shift.percent(shift.holds_at)} "
            f"(now {shift.percent(shift.share)})"
        )
    directions = [each for each in _directions(audit) if each.movable and each.testable]
    if not directions or any(each.status == "solved" for each in directions):
        return ""
    names = format_list([each.along for each in directions], "or", _MOST_NAMED)
    found = "makes it" if all(each.proved for each in directions) else "was found to make it"
    return f"In these data no mix of the subgroups of {names} {found} {_crossing(audit, notation)}"


def _subgroups_in_words(audit: Audit, notation: Notation) -> str:
    if not (extremes := _extreme_subgroups(audit)):
        return ""
    high, low = (f"{notation.value(g.effect, 2 * g.error)} for {g.name}" for g in extremes)
    return f"Subgroups clearly differ: it is {high} and {low}."


def _extreme_subgroups(audit: Audit) -> tuple[_Subgroup, _Subgroup] | None:
    """The surest highest and lowest along the direction whose subgroups differ most clearly."""
    directions = _directions(audit)
    differing = [d for d in directions if clearly_differ(d.p_interaction, len(directions))]
    if not differing:
        return None
    direction = min(differing, key=lambda each: each.p_interaction)
    columns = (direction.cell_columns[name] for name in ("cell", "effect", "effect_se", "n"))
    groups = [
        _Subgroup(direction.along, _subgroup_name(direction.along, cell), effect, error)
        for cell, effect, error, rows in zip(*columns, strict=True)
        if rows >= _FEWEST_ROWS and math.isfinite(effect + error)
    ]
    if len(groups) < 2:
        return None
    high = max(groups, key=lambda group: group.effect - 2 * group.error)
    low = min(groups, key=lambda group: group.effect + 2 * group.error)
    return (high, low) if high.effect > low.effect else None


def _subgroup_name(along: str, cell: str) -> str:
    is_range = cell.startswith(("up to ", "above ", "after ")) or " to " in cell
    return f"{along} {cell}" if is_range and " × " not in along else f"{along} = {cell}"


def next_step(audit: Audit) -> str:
    """What to collect, how much, or which group to look at."""
    if audit.no_verdict_note:
        return "Collect more independent rows or clusters, in every group that is compared."
    match audit.verdict:
        case "stable":
            return _step_when_stable(audit)
        case "fragile":
            return _step_when_fragile(audit)
        case "violated":
            return _step_when_violated(audit)
        case "not_significant":
            return _step_when_not_significant(audit)
        case "no_directions":
            return (
                "Add columns that could differ in another population, such as site, age or date, "
                "as directions, and audit again."
            )
    return _step_when_undetermined(audit)


def _step_when_stable(audit: Audit) -> str:
    names = format_list([d.along for d in _directions(audit) if d.movable], "or", _MOST_NAMED)
    return (
        f"Use it where the population differs moderately in {names}. If yours differs in "
        "something else, add that column as a direction and audit again."
    )


def _step_when_fragile(audit: Audit) -> str:
    shift = audit.stated_shift
    if shift is None or shift.flips_at is None:
        return (
            f"Look at the subgroups of {audit.worst_direction}, and transfer the estimate to a "
            "population's own mix before you use it there."
        )
    group = "that group" if shift.rises else "the other rows"
    return f"Before you use it elsewhere, check {shift.subject} there, and study {group} apart."


def _step_when_violated(audit: Audit) -> str:
    if extremes := _extreme_subgroups(audit):
        worst = extremes[audit.estimate < audit.threshold]
        return f"Act now, with no shift needed. Look first at {worst.name}, the clearest case."
    return "Act now, with no shift needed. No audited subgroup stands out, so look at all the rows."


def _step_when_not_significant(audit: Audit) -> str:
    if extremes := _extreme_subgroups(audit):
        no_effect = audit.quantity.is_contrast and audit.threshold == 0
        warning = "Do not read this as no effect" if no_effect else "The average hides a spread"
        return f"{warning}: study the subgroups of {extremes[0].along} apart."
    if audit.problem is not None and (note := audit.problem.leverage_note):
        return f"{note} Look for outliers in the term, very large weights, or a thin arm."
    gap = abs(audit.estimate - audit.threshold)
    margin = max(audit.estimate_high - audit.estimate, audit.estimate - audit.estimate_low)
    times = (_Z_FOR_POWER * margin / 1.96 / gap) ** 2 if gap else math.inf
    if not times <= _HOPELESS:
        return (
            f"Do not rely on its side. To tell so small a gap would take over {_HOPELESS} times "
            "as many rows."
        )
    return (
        f"{_collect(audit, times * audit.n)}, for an 80% chance of telling it from the threshold "
        "if the estimate is right."
    )


def _step_when_undetermined(audit: Audit) -> str:
    if untestable := [d.along for d in _directions(audit) if d.movable and not d.testable]:
        return (
            f"Collect more complete rows or clusters for each group of "
            f"{format_list(untestable, most=_MOST_NAMED)}, or group the values more coarsely."
        )
    if audit.rows_needed:
        return (
            f"{_collect(audit, audit.rows_needed)} to settle whether it withstands a shift in "
            f"{audit.worst_direction}."
        )
    if audit.worst_direction is None:
        return "Collect more rows, over a wider range of the variables."
    return (
        f"Before you use it elsewhere, compare the mix of {audit.worst_direction} there with the "
        "mix here, and collect rows there if they differ."
    )


def _directions(audit: Audit) -> list[Any]:
    return list(audit.results.values())[1:]


def _side(audit: Audit, notation: Notation) -> str:
    return notation.side(audit.estimate > audit.threshold, audit.threshold)


def _crossing(audit: Audit, notation: Notation) -> str:
    return notation.crossing(audit.estimate < audit.threshold, audit.threshold)


def _collect(audit: Audit, rows: float) -> str:
    """More rows of the same clusters would tell little."""
    clustered = audit.problem is not None and audit.problem.sample.clusters is not None
    where = "; add them in new clusters" * clustered
    return f"Collect about {_rounded(rows)} rows in all (now {audit.n:,}{where})"


def _rounded(rows: float) -> str:
    """Up, to two digits."""
    step = 10 ** max(math.floor(math.log10(rows)) - 1, 0)
    return format_number(math.ceil(rows / step) * step, 1)
