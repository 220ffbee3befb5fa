"""A guardrail answers for every arm of a whole study, each against a real control."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import svengine as sv
from flows.planning.jobs import Problem, Subject
from flows.planning.terms import Outline, compared_columns, treated_in
from flows.scanning.catalog import Coding, Slice
from svengine.data.arms import control_first, level_label, named_control
from svengine.display import format_list

# These never choose a baseline, but they vouch for one that comes first anyway.
_CUSTOMARY_CONTROLS = {
    *("a", "0", "no", "off", "false", "none", "before", "base", "default", "standard"),
    *("old", "current", "existing", "original", "legacy"),
}


def other_arms(found: Outline, rows: Slice) -> Sequence[str]:
    """The terms of the arms that the spec leaves out, by `terms` or by a lift's `treated`."""
    lift = found.estimand
    if not isinstance(lift, sv.Lift) or lift.treated is None:
        return found.terms[rows.name].unlisted
    arms = [level_label(each) for each in found.levels[rows.name].get(lift.arm, ())]
    control = named_control(arms) if lift.control is None else level_label(lift.control)
    compared = (control, level_label(lift.treated))
    return [f"{lift.arm}[T.{arm}]" for arm in arms if control and arm not in compared]


def missing_arms(
    found: Outline, slices: Sequence[Slice], earlier: Mapping[str | None, Mapping[str, str]]
) -> Iterator[Problem]:
    """A missing arm gives no term, or a wrong one, which must not pass for a good result.

    `earlier` has the last run's baselines. One that only stands in for a missing control is taken
    out of `found.baselines`, or it would pass for the control in the next run.
    """
    wholes, coding = [rows for rows in slices if rows.parent is None], Coding.of(found.spec)
    counts = {rows.name: rows.level_counts(coding) for rows in wholes}
    terms = {term for rows in wholes for term in found.terms[rows.name].wanted}
    for column in sorted(compared_columns(found.estimand, terms)):
        reasons = [
            (study, f"No row with {column!r} = {format_list(lost, 'or')} is complete.")
            for study, own in counts.items()
            if (lost := [repr(str(arm)) for arm, n in own.get(column, {}).items() if n == 0])
        ]
        reasons += [
            (rows.name, _codes_as_amounts(column))
            for rows in wholes
            if (rows.part, column) in rows.study.coded_arms
            and column in found.terms[rows.name].wanted
        ]
        before = [each[column] for each in earlier.values() if column in each]
        for study, stand_in, control in _without_control(found, wholes, column, before):
            kept = found.baselines[None if found.spec.pool else study]
            if kept.get(column) == stand_in:
                del kept[column]
            reason = (
                f"No row has {column!r} = {control!r}, and nothing says that {stand_in!r} is the "
                "control. If it is, name it so, as `derive` can."
                if control
                else f"The baseline of {column!r} is {stand_in!r}, which may not be the control. "
                "Name the control with `control`, or in a formula as "
                f"C({_in_formula(column)}, Treatment(...))."
            )
            reasons.append((study, reason))
        for study, reason in reasons:
            yield Problem(Subject(study, None, found.spec.name, None), reason, "skipped", True)


def _in_formula(column: str) -> str:
    return column if column.isidentifier() else f"`{column}`"


def _codes_as_amounts(column: str) -> str:
    name = _in_formula(column)
    return (
        f"The formula takes the codes in {column!r} for amounts, and a slope over them can hide a "
        f"bad arm. Write C({name}, Treatment(0)) with the control's code, or I({name}) to "
        "keep the slope."
    )


def _without_control(
    found: Outline, wholes: Sequence[Slice], column: str, before: Sequence[str]
) -> Iterator[tuple[str, str, str]]:
    """Each study whose baseline is no control, with that baseline and any usual one that it lacks.

    The usual control is one named so, or else the commonest baseline if more than the alphabet
    speaks for it. A study may have its own, shown by a name, or by custom or its file's order if
    no other study treats that arm.
    """
    keys, has_formula = found.spec.arguments, hasattr(found.estimand, "formula")
    if has_formula:  # a level's own mean, or one level less another, needs no baseline
        terms = {term for rows in wholes for term in found.terms[rows.name].wanted}
        has_control = any(len(treated_in(term, column)) == 1 for term in terms)
    else:  # nor does a label, or an event
        has_control = column in found.estimand.categorical
    if not has_control or "control" in keys or _names_baseline(found.estimand, column):
        return
    named = {level for term in found.spec.terms or () for level in treated_in(term, column)}
    named |= {level_label(keys["treated"])} if "treated" in keys else set()
    arms = {
        rows.name: [*map(level_label, levels)]
        for rows in wholes
        if len(levels := found.levels[rows.name].get(column, ())) > 1
    }
    if not has_formula:  # the other kinds put their arms in order themselves
        arms = {n: control_first(sorted(own, key=named.__contains__)) for n, own in arms.items()}
    ordered = {rows.name for rows in wholes if column in rows.study.ordered}
    marked = {n for n, own in arms.items() if n in ordered or own[0].lower() in _CUSTOMARY_CONTROLS}
    uses = Counter([*(named_control(each) or each[0] for each in arms.values()), *before])
    usual = max(uses, key=lambda arm: (bool(named_control([arm])), uses[arm]), default="")
    vouched_for = {own[0] for n, own in arms.items() if n in marked or named >= set(own[1:])}
    if not (named_control([usual]) or usual in vouched_for):
        usual = ""
    treated = {arm for each in arms.values() for arm in each[1:]}
    for study, own in arms.items():
        if control := named_control(own):
            is_sound = own[0] == control or control in named
        else:
            is_sound = own[0] == usual or (study in marked and own[0] not in treated)
        if not is_sound:
            yield study, own[0], "" if control or usual in own else usual


def _names_baseline(estimand: sv.Estimand, column: str) -> bool:
    """As C(arm, Treatment("a")) and C(arm, levels=[...]) do, but not C(arm, Treatment())."""
    formula = getattr(estimand, "formula", "").replace("`", "")
    return bool(re.search(rf"C\(\s*{re.escape(column)}\s*,[^()]*(\[|\(\s*[^)\s])", formula))
