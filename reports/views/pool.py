"""The page of one estimand term across studies."""

import math
from typing import Any

from reports import words
from reports.charts import Z95, ForestRow, forest_row, forest_scale, timeline, with_interval
from reports.scales import Scale, finite
from reports.stored import Row
from reports.views.links import Links
from svengine.display import Notation, format_list, format_number
from svengine.display.headline import title

MANY_STUDIES = 40  # from here on, one chart of them all opens the page
MAX_LEFT_OUT_IN_TURN = 20  # the most influential studies; the others change less

_BY_CHANCE = 0.05  # of many studies, up to this share can oppose a real effect by luck
_ENOUGH_STUDIES = 8  # from here on, the range for a new study is mostly their real spread
_LEAST_KL = 1e-8  # a smaller one is rounding error, and would stretch a log axis

METHOD_NAMES = {
    "naive": "No reweighting",
    "guided": "Guided matching",
    "all": "Matching everything",
}


def pool_page(
    pool: Row,
    links: Links,
    directions: list[Row],
    studies: list[Row],
    moderators: list[Row],
    backtests: list[Row],
) -> dict[str, Any]:
    members, say = links.members(pool), words.notation(pool)
    units = {unit.study: unit for unit in members}
    withheld = {unit.study for unit in members if unit.withheld}
    # One with too few events for an error of its own is pooled from its counts, and is not drawn.
    counted = [s for s in studies if not (s.left_out or s.std_error)]
    used = sorted((s for s in studies if s.std_error and not s.left_out), key=lambda s: -s.estimate)
    pooled = [study for study in used if study.study not in withheld]
    forest = [(s, _forest_row(s, units.get(s.study), say), units.get(s.study)) for s in pooled]
    forest_rows = [row for _, row, _ in forest]
    in_turn = _most_influential(pooled, pool, say) if pool.k > 2 else []
    directions = sorted(directions, key=lambda d: (not d.significant, d.p_combined or 0))
    # A study that is known only from a table counts too, if it was pooled.
    published = [row for _, row, unit in forest if unit is None]
    happened = already_happened(pool, members, published)
    ends = [pool.ci_low, pool.ci_high, pool.threshold]
    return {
        "pool": pool,
        "counted": len(counted),
        "links": links,
        "related": [w for w in [links.to_unit("All rows together", pool.parent, pool)] if w.page],
        "headline": " ".join(filter(None, [happened, _estimate(pool), outlook(pool)])),
        "yardstick": _yardstick(pool, [d for d in directions if d.significant], bool(happened)),
        "step": _next_step(
            pool, _opposing(pool, members, published) if happened else [], moderators
        ),
        "timeline": timeline(members),
        "fixed": say.estimate(*_fixed_effect(pool)),
        "summary": _summary(pool, say),
        "forest": forest,
        "forest_rows": forest_rows,
        "rows": 0 if published or counted else sum(units[study.study].n for study in used),
        "many": len(forest) >= MANY_STUDIES,
        # From two or three studies, the prediction interval would dwarf every study's own.
        "scale": forest_scale(
            forest_rows, ends + [pool.pi_low, pool.pi_high] * (pool.k > 3), say
        ).towards([pool.forecast_low, pool.forecast_high]),
        "heaviest": max(study.weight for study in used),
        "withheld": len(used) - len(pooled),
        "left_out": [study for study in studies if study.left_out],
        "in_turn": in_turn,
        "in_turn_scale": Scale.around(ends + [v for t in in_turn for v in t[1:4]], say),
        "directions": directions,
        "kl_scale": Scale.around((v for d in directions for v in _log_kls(d)), Notation("ratio")),
        "log_kls": _log_kls,
        "moderators": moderators,
        "backtests": backtests,
        "error_scale": Scale(0, max(finite(b.rmse for b in backtests), default=0) or 1),
        "methods": METHOD_NAMES,
    }


def _forest_row(study: Row, unit: Row | None, say: Notation) -> ForestRow:
    numbers = with_interval(study.estimate, study.std_error)
    if unit is not None and unit.estimate == study.estimate:  # pooling may turn a contrast round
        numbers = unit.estimate, unit.estimate_low, unit.estimate_high
    return forest_row(say, study.study, *numbers, size=words.weight(study.weight))


def _fixed_effect(pool: Row) -> tuple[Any, ...]:
    """With its interval, which stops at 0 or 1 where the pool's own was cut there."""
    estimate, margin = pool.fixed_estimate, Z95 * pool.fixed_std_error
    low, high = estimate - margin, estimate + margin
    low = max(low, 0.0) if pool.pi_wide_low == 0 else low
    return estimate, low, min(high, 1.0) if pool.pi_wide_high == 1 else high


def _log_kls(direction: Row) -> list[float | None]:
    """The shift needed and the largest seen. One that is 0 but for rounding error is left out."""
    kls = (direction.kl_needed, direction.kl_observed_max)
    return [math.log(kl) if kl and _LEAST_KL < kl < math.inf else None for kl in kls]


def _summary(pool: Row, say: Notation) -> list[ForestRow]:
    """The rows of the forest plot that sum up the studies."""
    pooled = pool.estimate, pool.ci_low, pool.ci_high
    forecast = pool.forecast_low, pool.forecast_high
    rows = [
        forest_row(say, "Pooled, random effects", *pooled, style="diamond"),
        forest_row(say, "Forecast for a new study", None, *forecast, style="range"),
        forest_row(say, "Prediction interval", None, pool.pi_low, pool.pi_high, style="range"),
    ]
    return [row for row in rows if row.value is not None or row.low is not None]


def _most_influential(studies: list[Row], pool: Row, say: Notation) -> list[ForestRow]:
    refitted = [study for study in studies if study.loo_estimate is not None]
    refitted.sort(key=lambda study: -abs(study.loo_estimate - pool.estimate))
    return [
        ForestRow(s.study, *fit, say.estimate(*fit), format_number(s.loo_tau2))
        for s in sorted(refitted[:MAX_LEFT_OUT_IN_TURN], key=lambda study: -study.loo_estimate)
        for fit in [(s.loo_estimate, s.loo_ci_low, s.loo_ci_high)]
    ]


def _wrong_side_is_above(pool: Row) -> bool:
    return bool(pool.expect == "below" if pool.expect else pool.estimate < pool.threshold)


def _intervals(members: list[Row], published: list[ForestRow]) -> list[ForestRow]:
    usable = (unit for unit in members if not (unit.error_note or unit.withheld))
    return [
        ForestRow(u.study, u.estimate, u.estimate_low, u.estimate_high) for u in usable
    ] + published


def _opposing(pool: Row, members: list[Row], published: list[ForestRow]) -> list[str]:
    """The studies clearly on the wrong side, or else opposite the pooled estimate, worst first."""
    sign = 1 if _wrong_side_is_above(pool) else -1
    beyond = {
        row.label: sign * ((row.low if sign > 0 else row.high) - pool.threshold)
        for row in _intervals(members, published)
    }
    return sorted((study for study in beyond if beyond[study] > 0), key=lambda s: -beyond[s])


def already_happened(pool: Row, members: list[Row], published: list[ForestRow]) -> str:
    """How many studies oppose it, if that is more than luck."""
    count, total = len(_opposing(pool, members, published)), len(_intervals(members, published))
    total = max(total, pool.k) if pool.parent else total  # parts without events have no audit
    if count <= (0 if pool.expect else _BY_CHANCE * total):
        return ""
    among = words.pool_label(total, pool.parent)
    side = words.notation(pool).side(_wrong_side_is_above(pool), pool.threshold)
    which = "the wrong side" if pool.expect else "against the pooled estimate"
    where = f"all {among}" if count == total else f"{count:,} of {among}"
    return f"In {where} it is already clearly {side}, {which}."


def _estimate(pool: Row) -> str:
    say = words.notation(pool)
    estimate = say.estimate(pool.estimate, pool.ci_low, pool.ci_high)
    opening = f"Over {words.pool_label(pool.k, pool.parent)}, the {title(pool)} is {estimate}"
    if not pool.ci_low <= pool.threshold <= pool.ci_high:
        return f"{opening}."
    opening += f", which cannot be told apart from {say.exact(pool.threshold)}"
    if pool.p_holds is None or pool.forecast_low <= pool.threshold <= pool.forecast_high:
        return f"{opening}."
    return f"{opening} on so few studies. The forecast also draws on public data."


def outlook(pool: Row) -> str:
    """What to expect in a new study, no more firmly than the interval for τ² allows."""
    say = words.notation(pool)
    expected = words.forecast(pool, pool.estimate, "a new study")
    if not expected and pool.pi_low is not None:
        expected = f"In a new study expect {say.from_to(pool.pi_low, pool.pi_high)}."
    low, high = (
        (pool.forecast_low, pool.forecast_high) if pool.p_holds else (pool.pi_low, pool.pi_high)
    )
    if not other_side(pool) or (expected and low <= pool.threshold <= high):
        return expected or "That is too few studies to predict a new one."
    doubt = f"These studies cannot rule out that it is {other_side(pool)} in a new one."
    return f"{expected} {doubt}".strip()


def other_side(pool: Row) -> str:
    """The side, if any, that the pooled interval rules out but a new study may fall on."""
    if None in (pool.ci_low, pool.ci_high) or pool.ci_low <= pool.threshold <= pool.ci_high:
        return ""
    ends = [pool.pi_wide_low, pool.pi_wide_high]  # at the upper end of the interval for τ²
    if None in ends:  # an earlier version stored the run, or there are only two studies
        reach = Z95 * math.sqrt((pool.tau2_high or 0) + pool.std_error**2)
        ends = [pool.estimate - reach, pool.estimate + reach]
    ends += finite([pool.pi_low, pool.pi_high, pool.forecast_low, pool.forecast_high])
    if min(ends) <= pool.threshold <= max(ends):
        return words.notation(pool).side(pool.estimate < pool.threshold, pool.threshold)
    return ""


def _next_step(pool: Row, opposing: list[str], moderators: list[Row]) -> str:
    if len(opposing) == 1:
        return f"Start with {opposing[0]}, and find what sets it apart."
    if opposing:
        return f"Start with {format_list(opposing, most=4)}, and find what they share."
    if not (pool.ci_low <= pool.threshold <= pool.ci_high or other_side(pool)):
        return (
            "Use the range for a new study that differs from these as they differ from one another."
        )
    if pool.k < _ENOUGH_STUDIES or not pool.tau2_low:
        return "Add studies: with these, it is not known how far their true values differ."
    tested = [each for each in moderators if each.moderator != "intercept"]
    telling = [each.moderator for each in tested if each.p_value * len(tested) < _BY_CHANCE]
    start = f", starting with {format_list(telling, most=3)}" if telling else ""
    return (
        "The studies truly differ, so more of them will not close the range. Look for what sets "
        f"them apart{start}."
    )


def _yardstick(pool: Row, findings: list[Row], happened: bool) -> str:
    """What the estimate varies with, and the flip that is nearest to a shift really seen."""
    if not findings:
        return ""
    varies = f"It varies with {format_list([each.along for each in findings], most=5)}."
    if happened or pool.ci_low <= pool.threshold <= pool.ci_high:
        return varies
    if all(each.kl_needed == math.inf for each in findings):
        return f"{varies} No shift in one such variable was found to flip the pooled estimate."
    measured = [each for each in findings if finite([each.ratio])]
    if not measured:
        return varies
    nearest = min(measured, key=lambda each: each.ratio)
    ratio = format_number(nearest.ratio, 2)
    size = (
        f"{ratio} times as large as any"
        if nearest.ratio >= 1
        else f"only {ratio} times the largest"
    )
    studies = words.counted(nearest.k, "study", "studies")
    needed = f"a shift in {nearest.along} {size} among your {studies}"
    return f"{varies} Flipping the pooled estimate takes {needed}."
