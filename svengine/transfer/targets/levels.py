"""A category's shares, against a target's rows or its published shares."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from svengine.arrays import Bools, Floats, Ints, sums_by
from svengine.data.arms import level_label
from svengine.data.binning import rare_levels
from svengine.data.sample import Sample
from svengine.transfer.targets.variables import Variable, indicators, observed_mean, quoted

ROUNDED = 0.025  # how far from 1 the sum of rounded shares may be
_MAX_GUIDED_LEVELS = 50  # a test on more has little power, so the rest are pooled
_OFTEN_UNSEEN = 0.25  # share of the target that is too much to set aside


def levels_in_rows(name: str, source: Sample, target: Sample, guided: bool) -> Variable:
    """A category that has values in both tables."""
    codes, names = levels_of(source.column(name))
    their_codes, their_names = levels_of(target.column(name))
    groups, moments = _level_groups(codes, names, source, guided)
    position = _positions(their_names, names)
    shares = sums_by(their_codes + 1, target.base)[1:]
    unseen = {their_names[at]: shares[at] / shares.sum() for at in np.flatnonzero(position < 0)}
    lacking, unsupported = unseen_levels(name, unseen)
    values = indicators(name, recode(codes, groups), len(moments))
    theirs, goals = None, observed_mean(values, source.base)
    if (position >= 0).any():  # else there is nothing to aim at
        theirs = indicators(name, recode(their_codes, recode(position, groups)), len(moments))
        goals = observed_mean(theirs, target.base)
    share = sum(unseen.values())
    return Variable(name, moments, values, goals, theirs, False, lacking, unsupported, share)


def published_shares(
    name: str, source: Sample, given: Mapping[Any, float], guided: bool
) -> Variable:
    """A category with shares in the target."""
    codes, names = levels_of(source.column(name))
    shares, unlisted, unseen = place_shares(given, names, sums_by(codes + 1, source.base)[1:])
    lacking, unsupported = unseen_levels(name, unseen)
    groups, moments = _level_groups(codes, names, source, guided)
    if unlisted.sum() > 1 and not unsupported:  # kept apart, they show whether the variable matters
        kept, groups = np.unique(np.where(unlisted, len(moments), groups), return_inverse=True)
        moments = [[*moments, "share of unlisted levels"][at] for at in kept]
    values = indicators(name, recode(codes, groups), len(moments))
    goals = sums_by(groups, shares)
    share = sum(unseen.values())
    return Variable(name, moments, values, goals, None, False, lacking, unsupported, share)


def place_shares(
    given: Mapping[Any, float], names: Sequence[str], ours: Floats
) -> tuple[Floats, Bools, dict[str, float]]:
    """The target's shares of these levels, which ones it does not list, and its other levels.

    Levels that are not listed share what is left, in proportion to `ours`.
    """
    at, values = _positions(given, names), np.array([*given.values()], dtype=float)
    shares = sums_by(at + 1, values, len(names) + 1)[1:]
    unlisted, left = ~np.isin(np.arange(len(names)), at), 1 - values.sum()
    unseen = {
        level_label(level): share
        for (level, share), found in zip(given.items(), at >= 0, strict=True)
        if share > 0 and not found
    }
    if not unlisted.any() and left > ROUNDED:
        unseen["(not listed)"] = left
    shares[unlisted] = max(left, 0) * ours[unlisted] / ours[unlisted].sum()
    if not shares.any():  # nothing to aim at
        shares = ours
    return shares / shares.sum(), unlisted, unseen


def unseen_levels(name: str, shares: dict[str, float]) -> tuple[str, bool]:
    """`lacking` and `unsupported`, from the target's shares of levels that the source lacks."""
    if not shares:
        return "", False
    named = quoted(list(shares))
    total = sum(shares.values())
    message = f"{name!r} has levels that the source lacks in {total:.1%} of the target: {named}."
    return message, total > _OFTEN_UNSEEN


def levels_of(column: pd.Series) -> tuple[Ints, list[str]]:
    """Codes, which are −1 where missing, and the names of the levels that occur."""
    codes, levels = pd.factorize(column, sort=True)
    return codes, [level_label(level) for level in levels]


def recode(codes: Ints, new_codes: Ints) -> Ints:
    """Keeps −1, the code of a missing value."""
    return np.append(new_codes, -1)[codes]


def _positions(levels: Iterable[object], names: Sequence[str]) -> Ints:
    """Where each level is among `names`, or −1.

    Failing its own spelling, one of another case will do, and True and False are 1 and 0.
    """

    def loosely(name: str) -> str:
        return {"true": "1", "false": "0"}.get(name.lower(), name.lower())

    exact = {name: at for at, name in enumerate(names)}
    loose = {loosely(name): at for name, at in exact.items()}
    found = [exact.get(name, loose.get(loosely(name), -1)) for name in map(level_label, levels)]
    return np.array(found, dtype=np.intp)


def _level_groups(
    codes: Ints, names: list[str], source: Sample, guided: bool
) -> tuple[Ints, list[str]]:
    """The moment that each level counts towards, and the moments' names."""
    rows = np.bincount(codes + 1, source.counts, len(names) + 1)[1:].astype(float)
    rare = rare_levels(rows, _MAX_GUIDED_LEVELS) & guided
    if rare.sum() < 2:
        # A level of few rows could identify someone, and these names go into shared reports.
        few = rare_levels(rows)
        shown = np.where(few, [f"rare level {at}" for at in few.cumsum()], names)
        return np.arange(len(names)), [f"share of {name}" for name in shown]
    kept = [f"share of {name}" for name, pooled in zip(names, rare, strict=True) if not pooled]
    return np.where(rare, len(kept), np.cumsum(~rare) - 1), [*kept, "share of rare levels"]
