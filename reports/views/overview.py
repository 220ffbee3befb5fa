"""A run's overview and its full record."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from reports import names, words
from reports.charts import Timeline, sparkline, timeline
from reports.stored import Row, StoredRun, grouped
from reports.views.heat_map import heat_maps
from reports.views.links import Links
from reports.views.pool import already_happened, other_side, outlook
from reports.views.study import by_cause
from svengine.display import Notation, format_list

EARLIER_RUNS = 5  # that an overview lists; the list of runs has them all
_ALARMS_OF_A_KIND = 3

_MEND_FAILURES = "Mend the failures, which hide results."
_STEPS = {
    "violated": "Act on the violated results: they are on the wrong side now.",
    "fragile": "Check the group that each fragile result names before using it elsewhere.",
    "undetermined": "Open an undetermined result to see what would settle it.",
}
_CHANGES = {
    "reversed": ("reversal", "reversals"),
    "recovered": ("recovered result", "recovered results"),
    "new_failure": ("new failure", "new failures"),
    "verdict": ("changed verdict", "changed verdicts"),
    "moved": ("estimate beyond its old interval", "estimates beyond their old intervals"),
    "vanished": ("result gone", "results gone"),
    "new": ("new result", "new results"),
}


class RankedUnit(NamedTuple):
    unit: Row
    page: str
    folded: bool  # a part of a split study, listed under its whole
    share_dropped: float
    earlier: list[float]  # its estimates in earlier runs, oldest first
    trend: str  # a path, or "" where the estimate has not moved


def overview(own: StoredRun, shown: StoredRun, links: Links, runs: list[Row]) -> dict[str, Any]:
    """`shown` has the results: the run's `own`, or the last good one's if nothing could be read."""
    [run] = own.view("runs")
    units, failures, changes = shown.units, own.problems["failures"], own.changes()
    counts = Counter(unit.verdict for unit in units)
    earlier, other_audits = neighbours(run, runs)
    notations = {(unit.estimand, unit.term): words.notation(unit) for unit in units}
    return {
        "audit": run.audit,
        "home": names.run_name(run),
        "latest": names.audit_name(run.audit),
        "record": names.run_name(run, "record"),
        "csv": names.run_name(run, "ranking", "csv"),
        "stamp": stamp(run, runs),
        "run": run,
        "shown": shown,
        "versions": json.loads(run.versions or "{}"),
        "links": links,
        "headline": _headline(counts, len(shown.pools), len(failures) * (shown is own)),
        "next_step": _next_step(counts, bool(failures)),
        "counts": counts,
        "part_counts": Counter(unit.verdict for unit in units if unit.parent is not None),
        "alarms": _alarms(units, shown.pools, links),
        "changes": [(c, notations.get((c.estimand, c.term), Notation())) for c in changes],
        "change_summary": _change_summary(changes),
        "failures": by_cause(failures),
        "skipped": by_cause(own.problems["skipped"]),
        "ranking": _ranking(shown, links),
        "estimands": sorted({unit.estimand for unit in units}),
        "timelines": _timelines(units),
        "heat": heat_maps(shown, links),
        "earlier_runs": [(each, None) for each in earlier],
        "other_audits": other_audits,
    }


def neighbours(run: Row, runs: list[Row]) -> tuple[list[Row], list[str]]:
    """The earlier runs and the other audits that an overview lists, if it is the latest."""
    if not run.is_latest:
        return [], []
    earlier = [each for each in runs if each.audit == run.audit and each.run_id < run.run_id]
    return earlier[:EARLIER_RUNS], sorted({each.audit for each in runs} - {run.audit})


def stamp(run: Row, runs: list[Row]) -> str:
    """Changes when a run's overview has to be drawn again, though the run is as it was."""
    earlier, other_audits = neighbours(run, runs)
    listed = [each.run_id for each in earlier]
    return names.digest(names.renderer(), run.is_latest, run.shown_run_id, listed, other_audits)


def _timelines(units: list[Row]) -> list[tuple[str, Timeline]]:
    """By the study that was split, or whose files are named by dates."""
    series = grouped(
        (unit for unit in units if unit.part),
        lambda unit: (unit.study.removesuffix(f"/{unit.part}"), unit.estimand, unit.term),
    )
    charts = ((study, timeline(parts)) for (study, _, _), parts in series.items())
    return [(study, chart) for study, chart in charts if chart]


def _headline(counts: Counter[str], pools: int, failures: int) -> str:
    def how_many(verdict: str) -> str:
        count = counts[verdict]
        return f"{words.whole(count) if count else 'none'} {'are' if count > 1 else 'is'} {verdict}"

    verdicts = ["violated"] * bool(counts["violated"]) + ["fragile", "stable"]
    total = words.counted(counts.total(), "result")
    found = f"Of {total}, {format_list([how_many(each) for each in verdicts])}."
    pooled = f"This run pools published estimates into {words.counted(pools, 'result')}."
    sentences = [found if counts else pooled if pools else "This run has no results."]
    if counts["undetermined"]:
        sentences.append(f"For {words.whole(counts['undetermined'])}, the data cannot tell.")
    if failures:
        sentences.append(
            f"There {'were' if failures > 1 else 'was'} {words.counted(failures, 'failure')}."
        )
    return " ".join(sentences)


def _next_step(counts: Counter[str], failures: bool) -> str:
    due = [_MEND_FAILURES] * failures + [_STEPS[each] for each in _STEPS if counts[each]]
    return " ".join(due[:2]) or "Open a result for its forecast and its own next step."


def _change_summary(changes: list[Row]) -> str:
    counts = Counter(change.change for change in changes)
    kinds = [words.counted(count, *_CHANGES[kind]) for kind, count in counts.items()]
    return words.sentence(format_list(kinds))


def _alarms(units: list[Row], pools: list[Row], links: Links) -> list[tuple[Row, str]]:
    """Units, and pools with a sentence each. What has already happened comes before what could.

    Within each, whole studies come before parts, of which there may be many.
    """

    def worst(verdict: str, badness: Callable[[Row], float]) -> list[tuple[Row, str]]:
        found = (unit for unit in units if unit.verdict == verdict)
        return [(u, "") for u in sorted(found, key=lambda u: (u.parent is not None, -badness(u)))]

    violated = worst("violated", lambda unit: -(unit.p_holds or 0))
    fragile = worst("fragile", lambda unit: unit.finding_s or 0)
    wholes = sum(unit.parent is None for unit, _ in violated)
    said = [(pool, already_happened(pool, links.members(pool), [])) for pool in pools]
    happened = [(pool, text) for pool, text in said if text]
    possible = [(pool, outlook(pool)) for pool, text in said if not text and other_side(pool)]
    groups = [violated[:wholes], happened, violated[wholes:], fragile, possible]
    # A few of each group come first, so that none crowds out the others.
    first = [each for group in groups for each in group[:_ALARMS_OF_A_KIND]]
    return first + [each for group in groups for each in group[_ALARMS_OF_A_KIND:]]


def _ranking(stored: StoredRun, links: Links) -> list[RankedUnit]:
    """Whole studies by rank, each followed by its parts. Last come parts whose whole failed."""
    trends = stored.trends()

    def ranked(unit: Row, folded: bool = False) -> RankedUnit:
        estimates = [] if unit.withheld else trends.get((unit.study, unit.estimand, unit.term), [])
        moved = len(set(estimates)) > 1
        trend = sparkline(estimates, unit.estimate_low, unit.estimate_high) if moved else ""
        return RankedUnit(
            unit, links.unit(unit), folded, links.share_dropped(unit), estimates[:-1], trend
        )

    parts = grouped(
        (unit for unit in stored.units if unit.parent is not None),
        lambda unit: (unit.parent, unit.estimand, unit.term),
    )
    rows = []
    for unit in stored.units:
        if unit.parent is None:
            own_parts = parts.pop((unit.study, unit.estimand, unit.term), [])
            rows += [ranked(unit), *(ranked(part, folded=True) for part in own_parts)]
    return rows + [ranked(part) for orphans in parts.values() for part in orphans]
