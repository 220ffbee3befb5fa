"""The groups that an estimate compares, and the one rule for which of them is the control."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from svengine.arrays import Floats, Ints, sums_by
from svengine.data.sample import Sample
from svengine.errors import DataError, NamedLevelError, NotEstimableError, did_you_mean

Level: TypeAlias = str | int | float | bool

_CONTROL_NAMES = {
    *("control", "controls", "ctrl", "ctl", "placebo", "sham", "vehicle", "baseline"),
    *("holdout", "hold out", "holdback", "untreated", "not treated", "no treatment", "unexposed"),
    *("usual care", "standard care", "standard of care", "treatment as usual"),
    *("waitlist", "wait list", "waiting list", "comparison", "reference"),
    *("placebo control", "waitlist control", "active control", "historical control", "pbo"),
    *("comparator", "active comparator", "no intervention", "non exposed", "not exposed"),
    *("matching placebo", "sham surgery", "sham procedure"),
}
_FILLERS = {"group", "arm", "variant", "condition", "cohort", "the", "mg", "ml"}


@dataclass(frozen=True)
class Arms:
    """Two groups of rows. The estimate is the second's value less, or over, the first's."""

    column: str
    labels: tuple[str, str]  # the control, then the treated
    codes: Ints  # (n,): 0 or 1, or −1 for a row in neither

    @property
    def contrast(self) -> str:
        return f"{self.labels[1]} − {self.labels[0]}"

    def totals(self, values: Floats) -> Floats:
        """The sum of `values` in each arm."""
        return sums_by(self.codes + 1, values, 3)[1:]

    def units(self, sample: Sample) -> Floats:
        """How many clusters, or else observations, each arm has."""
        if sample.clusters is None:
            return self.totals(np.ones(sample.size) if sample.counts is None else sample.counts)
        present = (np.bincount(sample.clusters[self.codes == arm]) for arm in (0, 1))
        return np.array([np.count_nonzero(each) for each in present], dtype=float)

    def effective_rows(self, weights: Floats, counts: Floats | None = None) -> Floats:
        """Kish's (Σw)² / Σw² in each arm; 0 for an arm without weight."""
        squares = self.totals(weights**2 if counts is None else weights**2 / counts)
        return self.totals(weights) ** 2 / np.maximum(squares, np.finfo(float).tiny)


def named_control(levels: Iterable[Any]) -> Any:
    """The level that is plainly named as the control, or None unless there is just one.

    >>> named_control(["drug", "0_Placebo"]), named_control(["tight control", "loose control"])
    ('0_Placebo', None)
    """
    named = [each for each in levels if isinstance(each, str) and _words(each) in _CONTROL_NAMES]
    return named[0] if len(named) == 1 else None


def control_first(levels: Iterable[Any]) -> list[Any]:
    """The levels in their order, but for one that is plainly named as the control.

    >>> control_first(["banner", "control", "popup"])
    ['control', 'banner', 'popup']
    """
    ordered = list(levels)
    control = named_control(ordered)
    return ordered if control is None else sorted(ordered, key=lambda level: level != control)


def level_label(level: Any) -> str:
    """A level as users write it: 1 for 1.0."""
    whole = isinstance(level, float | np.floating) and level.is_integer()
    return str(int(level) if whole else level)


def find_level(levels: Sequence[Any], wanted: Level, column: str, role: str) -> int:
    """The position of `wanted`, which may be given as text although the levels are numbers."""
    labels = [level_label(each) for each in levels]
    if wanted in levels:
        return levels.index(wanted)
    if level_label(wanted) in labels:
        return labels.index(level_label(wanted))
    hint = did_you_mean(wanted, labels)
    raise NamedLevelError(f"No row has the {role} {wanted!r} in {column!r}. {hint}")


def two_arms(sample: Sample, column: str, control: Level | None = None) -> Arms:
    """The two values of a column, as arms.

    The control is `control`, else the value that is plainly named so, else the earlier in sort or
    category order.
    """
    codes, found = pd.factorize(sample.column(column), sort=True)
    levels = list(found)
    if len(levels) > 2:
        raise DataError(f"Column {column!r} must have two values, but has {len(levels)}.")
    control = named_control(levels) if control is None else control
    first = 0 if control is None else find_level(levels, control, column, "control")
    if len(levels) == 1:
        only = level_label(levels[0])
        raise NotEstimableError(f"Every row has {column!r} = {only!r}; two arms are needed.")
    labels = level_label(levels[first]), level_label(levels[1 - first])
    return Arms(column, labels, (codes != first).astype(np.int8))


def _words(level: str) -> str:
    """A label without its case, numbering and filler: "control" for "Group A (Control)"."""
    words = re.findall(r"[^\W\d_]{2,}", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", level).lower())
    return " ".join(word for word in words if word not in _FILLERS)
