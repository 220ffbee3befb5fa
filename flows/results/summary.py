"""What a person, an alert or a gate wants to know about a stored run."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flows.planning.pools import POOLED
from svengine.display import MISSING, Notation, format_chance, format_number
from svengine.results import VERDICTS
from warehouse.results.database import FILE_NAME, fetch_rows, open_warehouse

Row = dict[str, Any]
MESSAGE_LINES = 100  # of each kind; chat services cut a message at a few tens of kilobytes
GATE_LINES = 10  # units that a tripped gate names; the report has the rest
_UNMET = "not shown to meet `expect`"


@dataclass
class Summary:
    """One run. Its lists hold the rows of the views of the same names, as dictionaries."""

    HEADER = (
        *("Rank", "Study", "Estimand", "Term", "Verdict", "Estimate"),
        *("p_holds", "Tolerance", "Headline"),
    )

    run: Row
    ranking: list[Row]  # whole studies by rank, then parts
    failures: list[Row]
    skipped: list[Row]
    changes: list[Row]
    report: Path
    pools: list[Row] = field(default_factory=list)  # of `meta_analyses`
    warnings: list[str] = field(default_factory=list)

    @property
    def stopped(self) -> bool:
        """Whether no study could be read."""
        return self.run["status"] == "failed"

    def headline(self) -> str:
        """The run in one line of counts."""
        counts = Counter(row["verdict"] for row in self.ranking)
        verdicts = [f"{counts[v]:,} {v.replace('_', ' ')}" for v in VERDICTS if counts[v]]
        nothing = "no study could be read" if self.stopped else "no units"
        run = self.run
        return (
            f"{run['audit']}, run {run['run_id']}: {', '.join(verdicts) or nothing}. "
            f"{run['units_computed']:,} computed, {run['units_reused']:,} reused, "
            f"{len(self.skipped):,} skipped, {len(self.failures):,} failed."
        )

    def top(self, count: int) -> list[tuple[str, ...]]:
        """Cells under `HEADER`. Parts rank by themselves, so they are left out."""
        wholes = [row for row in self.ranking if row["parent"] is None]
        return [
            (
                *(str(row[name]) for name in ("rank", "study", "estimand", "term", "verdict")),
                *_figures(row),
                _headline(row),
            )
            for row in wholes[:count]
        ]

    def news(self, count: int, top: int = 0) -> list[str]:
        """The first `count` pools, failures, changes, and bad verdicts beyond the `top` ranks."""
        rest = replace(self, ranking=[r for r in self.ranking if r["parent"] or r["rank"] > top])
        concerns = rest.concerns()
        return [
            *_listing("Pooled", [_pool_line(row) for row in self.pools], count),
            *_listing("Violated", concerns["violated"], count),
            *_listing("Fragile", concerns["fragile"], count),
            *_listing("Failed", concerns["failed"], count),
            *_listing("Not audited", concerns["not audited"], count),
            *_listing("Changed", [_line(row, _change(row)) for row in self.changes], count),
        ]

    def concerns(self) -> dict[str, list[str]]:
        """A line for each unit that keeps the run from being all clear. News comes first."""
        changed = {_name_of(row): row["change"] for row in self.changes}

        def lines(rows: list[Row]) -> list[str]:
            rows = sorted(rows, key=lambda row: _name_of(row) not in changed)
            marks = [" (new)" if changed.get(_name_of(row)) == "new" else "" for row in rows]
            return [_line(row, _headline(row), mark) for row, mark in zip(rows, marks, strict=True)]

        return {
            "violated": lines(self._with("violated")),
            "reversed": [_line(row, f"{_change(row)}. {_headline(row)}") for row in self._reversed],
            "fragile": lines(self._with("fragile")),
            "failed": lines(self.failures),
            "not audited": lines(self._unaudited()),
            _UNMET: lines([row for row in self.ranking if _is_unsettled(row)]),
        }

    def tripped(self, gate: str) -> str | None:
        """Why a `--fail-on` gate trips, with the first units that trip it, or None."""
        if gate in ("change", "reversed"):
            rows = self.changes if gate == "change" else self._reversed
            what = "changed since the last run" if gate == "change" else gate
            found = {what: [_line(row, _change(row)) for row in rows]}
        elif gate == "skipped":
            found = {gate: [_line(row, row["reason"]) for row in self.skipped]}
        elif gate == "fragile":
            rows = self._with("violated") + self._with("fragile")
            # A guardrail fails safe: no result, or one too vague to tell, is no good result.
            unmet = [
                _line(row, f"it was not audited. {row['reason']}")
                for row in self.failures + self.skipped
                if row["guardrail"]
            ] + [
                _line(row, f"its 95% interval is not all {row['expect']} the threshold.")
                for row in filter(_is_unsettled, self.ranking)
            ]
            found = {"fragile or violated": [_line(r, _headline(r)) for r in rows], _UNMET: unmet}
        else:
            found = {gate: [_line(row, _headline(row)) for row in self._with(gate)]}
        lines = [
            line
            for what, units in found.items()
            for line in _listing(f"--fail-on {gate}: {len(units):,} {what}", units, GATE_LINES)
        ]
        return "\n".join(lines) or None

    def causes(self, gates: Sequence[str] = ()) -> list[str]:
        """Why the run is not green: its failures and tripped gates. Empty if it is green."""
        failed = _listing(
            f"{len(self.failures):,} failed", self.concerns()["failed"], MESSAGE_LINES
        )
        return [text for text in ("\n".join(failed), *map(self.tripped, gates)) if text]

    def has_problems(self, gates: Sequence[str] = ()) -> bool:
        """Whether there is any concern, or a tripped gate."""
        return bool(self._problems(gates))

    def subject(self, gates: Sequence[str] = ()) -> str:
        """An alert's subject, which says whether anything is wrong."""
        return f"svengine: {self.run['audit']}: {', '.join(self._problems(gates)) or 'all clear'}"

    def message(self, gates: Sequence[str] = ()) -> str:
        """An alert's body."""
        lines = [self.headline()]
        for kind, units in self.concerns().items():
            lines += _listing(kind.capitalize(), units, MESSAGE_LINES)
        lines += filter(None, map(self.tripped, gates))
        others = [_line(row, _change(row)) for row in self.changes if row["change"] != "reversed"]
        lines += _listing("Changed", others, MESSAGE_LINES)
        return "\n".join([*lines, f"Report: {self.report}"])

    def _problems(self, gates: Sequence[str]) -> list[str]:
        counts = [f"{len(units):,} {kind}" for kind, units in self.concerns().items() if units]
        tripped = [f"--fail-on {gate} tripped" for gate in gates if self.tripped(gate)]
        return (["no study could be read"] if self.stopped else counts) + tripped

    def _unaudited(self) -> list[Row]:
        """The skipped guardrails, and the whole studies on which an estimand gave nothing."""
        audited = {(row["study"], row["estimand"]) for row in self.ranking}
        found: dict[tuple[str, str], Row] = {}
        for row in self.skipped:
            unit = row["study"], row["estimand"]
            is_whole = row["parent"] is None and row["study"] != POOLED
            if row["guardrail"] or (is_whole and unit not in audited):
                # With no result at all, the terms that it is skipped for are other studies'.
                found.setdefault(unit, row if unit in audited else row | {"term": None})
        return list(found.values())

    def _with(self, verdict: str) -> list[Row]:
        return [row for row in self.ranking if row["verdict"] == verdict]

    @property
    def _reversed(self) -> list[Row]:
        return [row for row in self.changes if row["change"] == "reversed"]


def read_summary(out: Path, run_id: int, report: Path) -> Summary:
    """The summary of a run that is stored in the output folder `out`."""
    with open_warehouse(out / FILE_NAME) as connection:
        [run], ranking, failures, skipped, changes, pools = (
            fetch_rows(connection, f"FROM all_runs.{view} WHERE run_id = ?", [run_id])
            for view in ("runs", "rankings", "failures", "skipped", "changes", "meta_analyses")
        )
    return Summary(run, ranking, failures, skipped, changes, report, pools)


def _is_unsettled(row: Row) -> bool:
    """Whether a result is a guardrail's, and shows neither a breach nor that there is none."""
    if not row["expect"] or row["parent"] is not None or row["verdict"] == "violated":
        return False
    low, high, threshold = row["estimate_low"], row["estimate_high"], row["threshold"]
    if row["error_note"] or low is None or high is None:
        return True
    return not (low > threshold if row["expect"] == "above" else high < threshold)


def _name_of(row: Row) -> str:
    return ", ".join(row[name] for name in ("study", "estimand", "term") if row.get(name))


def _line(row: Row, text: str, mark: str = "") -> str:
    return f"{_name_of(row)}{mark}: {text}"


def _headline(row: Row) -> str:
    """A failure has only its reason."""
    return row.get("headline") or row["reason"]


def _figures(row: Row) -> tuple[str, str, str]:
    """A unit's estimate, chance and tolerance. As in the report, they need a usable error."""
    notation = Notation(row["shown_as"])
    interval = row["estimate"], row["estimate_low"], row["estimate_high"]
    if row["error_note"]:
        return notation.within(*interval), MISSING, MISSING
    return notation.estimate(*interval), format_chance(row["p_holds"]), _tolerance(row["tolerance"])


def _tolerance(value: float | None) -> str:
    if value is None:
        return MISSING
    return "any" if math.isinf(value) else f"{format_number(value, 2)} sd"


def _pool_line(row: Row) -> str:
    notation = Notation(row["shown_as"])
    scale = f" ({row['shown_scale']})" if row["shown_scale"] else ""
    pooled = notation.estimate(row["estimate"], row["ci_low"], row["ci_high"])
    text = f"{pooled}{scale} over {row['k']:,} studies."
    if row["p_holds"] is not None:
        side = notation.side(row["forecast_side"] == "above", row["threshold"])
        text += (
            f" In a new study expect {notation.from_to(row['forecast_low'], row['forecast_high'])};"
            f" the chance that it is {side} is {format_chance(row['p_holds'])}."
        )
    return _line(row | {"study": row["parent"]}, text)


def _change(row: Row) -> str:
    change = row["change"]
    was, now = ((row[name] or "").replace("_", " ") for name in ("verdict_before", "verdict"))
    if change in ("reversed", "moved"):
        notation = Notation(row["shown_as"])
        before, after = notation.value(row["estimate_before"]), notation.value(row["estimate"])
        verb = "reversed" if change == "reversed" else "left its earlier interval"
        return f"{verb}, from {before} to {after}"
    if change == "verdict":
        return f"{was} to {now}"
    if change in ("new", "recovered"):
        return f"{change}, and {now}" + (f" (was {was})" if was not in ("", now) else "")
    return "fails now" if change == "new_failure" else "no longer audited"


def _listing(title: str, lines: list[str], count: int) -> list[str]:
    more = [f"  and {len(lines) - count:,} more"] if len(lines) > count else []
    return [f"{title}:", *(f"  {line}" for line in lines[:count]), *more] if lines else []
