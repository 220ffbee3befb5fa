"""The rows that an estimand uses, with their base weights and clusters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from svengine.arrays import Bools, Floats, Ints, sums_by
from svengine.data.dropped import HEAVY_LOSS, MISSING_VALUE, Dropped, lost_groups
from svengine.data.tables import as_frame, as_numbers, read_column, require_finite
from svengine.errors import ArgumentError, DataError, NotEstimableError

MIN_ROWS = 3  # two fit a line exactly, and leave no error


class Sampling(NamedTuple):
    """The columns that say how the rows were drawn."""

    weights: str | None = None
    cluster: str | None = None
    weight_kind: str = "sampling"
    strata: str | None = None


class Strata(NamedTuple):
    """A survey's strata. Their units are the clusters, or else the rows."""

    name: str
    of_unit: Ints  # the stratum of each unit in use
    sizes: Floats  # units drawn in each, including those whose rows were all dropped


class ErrorShape(NamedTuple):
    """The sampling distribution of a mean."""

    error: float
    skewness: float
    freedom: float  # the degrees of freedom of its variance


@dataclass(frozen=True)
class Sample:
    """The complete rows of a table, with their base weights and their sampling design."""

    frame: pd.DataFrame  # as given; `kept` marks the rows used
    kept: Bools | None  # None when all are
    base: Floats  # sums to 1
    counts: Floats | None = None  # how many observations each row stands for
    clusters: Ints | None = None  # codes from 0
    cluster_name: str | None = None
    strata: Strata | None = None
    dropped: tuple[Dropped, ...] = ()  # these sum to `rows_dropped`
    # Observations behind each row of the frame, or 0 for a row that was left out on purpose.
    # None unless missing values dropped some.
    intended: Floats | None = None
    _columns: dict[str, pd.Series] = field(default_factory=dict, repr=False)

    @property
    def size(self) -> int:
        return len(self.base)

    @cached_property
    def n(self) -> int:
        """Observations: rows, or the sum of the frequency weights."""
        return self.size if self.counts is None else round(self.counts.sum())

    @cached_property
    def independent_units(self) -> int:
        """Clusters if there are any, else observations."""
        return self.n if self.clusters is None else int(self.clusters.max()) + 1

    @property
    def effective_size(self) -> float:
        """Kish's effective number of observations."""
        each = self.base if self.counts is None else self.base / self.counts
        return float(1 / (self.base @ each))

    @property
    def design_degrees_of_freedom(self) -> int:
        """Independent units less strata."""
        strata = 1 if self.strata is None else len(np.unique(self.strata.of_unit))
        return self.independent_units - strata

    @cached_property
    def is_even(self) -> bool:
        """Whether every row has the same weight."""
        return bool(self.base.min() == self.base.max())

    @property
    def rows_dropped(self) -> int:
        return sum(each.rows for each in self.dropped)

    @property
    def loss_note(self) -> str:
        """A sentence on the rows that missing values dropped, if they are many; else ""."""
        if self.intended is None:
            return ""
        share = 1 - self.intended[self.kept].sum() / self.intended.sum()
        if share < HEAVY_LOSS:
            return ""
        worst = max(
            (each for each in self.dropped if each.reason == MISSING_VALUE), key=lambda d: d.rows
        )
        return f"Missing values dropped {share:.0%} of the rows, most of them in {worst.column}."

    def lost_along(self, columns: Sequence[str]) -> str:
        """Which levels or ranges of a direction the dropped rows wiped out, if any, in words."""
        if self.intended is None or self.kept is None:
            return ""
        rows = self.intended > 0
        whole = [read_column(self.frame, name).take(np.flatnonzero(rows)) for name in columns]
        return lost_groups(whole, self.kept[rows], self.intended[rows])

    @property
    def index(self) -> pd.Index:
        return self.frame.index if self.kept is None else self.frame.index[self.kept]

    @property
    def positions(self) -> Ints:
        """Of the rows used, in the table as given."""
        return np.arange(self.size) if self.kept is None else np.flatnonzero(self.kept)

    def column(self, name: str) -> pd.Series:
        """A column on the rows used."""
        if name in self._columns:
            return self._columns[name]
        column = read_column(self.frame, name)
        if self.kept is not None:
            column = pd.Series(column.array[self.kept], name=name, copy=False)
            if self.frame[name].dtype.kind in "iuf":  # quick to pick again, and much to hold
                return column
        self._columns[name] = column
        return column

    def numbers(self, name: str) -> Floats:
        """A column on the rows used, as finite numbers."""
        return require_finite(as_numbers(self.column(name)), f"Column {name!r}")

    def variance(self, influence: Floats, weights: Floats | None = None) -> float:
        """Sampling variance of a weighted mean of centred values.

        It has no small-sample factor, but for each stratum's own: with strata it is
        Σₕ nₕ/(nₕ − 1) Σᵢ (uₕᵢ − ūₕ)², over the totals u of the nₕ units drawn in stratum h.
        """
        weights = self.base if weights is None else weights
        return self._variance(*self.by_unit(weights * influence))

    def by_unit(self, values: Floats) -> tuple[Floats, Floats | float]:
        """Each independent unit's total of the rows' `values`, and how many units have it."""
        if self.clusters is not None:
            return sums_by(self.clusters, values), 1.0
        return (values, 1.0) if self.counts is None else (values / self.counts, self.counts)

    def error_shape(self, influence: Floats) -> ErrorShape:
        """Of the mean of `influence`."""
        totals, copies = self.by_unit(self.base * influence)
        error = np.sqrt(self._variance(totals, copies))
        if error == 0:
            return ErrorShape(0.0, 0.0, np.inf)
        totals *= 1 / error
        squares = totals * totals
        counted = squares if isinstance(copies, float) else squares * copies
        skewness, fourth = counted @ totals, counted @ squares
        # Satterthwaite: a variance that rests on a few large values has few degrees of freedom.
        unevenness = fourth - 1 / self.independent_units
        return ErrorShape(float(error), float(skewness), 2 / max(float(unevenness), 1e-12))

    def _variance(self, totals: Floats, copies: Floats | float) -> float:
        if self.strata is None:
            return float(totals @ (totals if isinstance(copies, float) else totals * copies))
        _, of_unit, sizes = self.strata
        sums, squares = (sums_by(of_unit, copies * totals**k, len(sizes)) for k in (1, 2))
        return float(np.maximum(squares - sums**2 / sizes, 0) @ (sizes / np.maximum(sizes - 1, 1)))


def draw_sample(
    frame: Any,
    columns: Iterable[str],
    weights: str | None = None,
    cluster: str | None = None,
    weight_kind: str = "sampling",
    strata: str | None = None,
    excluded: Iterable[tuple[str, str, Bools]] = (),
) -> Sample:
    """Keep the rows that have a positive weight and a value in each of `columns`.

    `excluded` are rows to leave out on purpose, each set with its column and reason.
    """
    frame = as_frame(frame)
    if weight_kind not in ("sampling", "frequency"):
        raise ArgumentError(f"weight_kind is 'sampling' or 'frequency', not {weight_kind!r}.")
    used = {name: read_column(frame, name) for name in columns}
    gaps = {name: np.asarray(column.array.isna()) for name, column in used.items()}
    given = None if weights is None else as_numbers(read_column(frame, weights))
    on_purpose = [
        *excluded,
        *([] if given is None else [(str(weights), "zero weight", given == 0)]),
    ]
    # Observations behind each row, for what has to count the dropped ones too.
    copies: Any = 1.0
    if given is not None and weight_kind == "frequency":
        copies = np.where(np.isfinite(given) & (given >= 0), given.round(), 1.0)
    intended, dropped = _without(np.ones(len(frame), dtype=bool), on_purpose, copies)
    keep, incomplete = _without(
        intended, [(name, MISSING_VALUE, rows) for name, rows in gaps.items()], copies
    )

    raw = None
    if given is not None:
        _check_weights(given[keep | (given == 0)], str(weights), weight_kind)
        raw = given[keep]
    counts = raw if weight_kind == "frequency" else None
    size = int(keep.sum())
    if (size if counts is None else counts.sum()) < MIN_ROWS:
        empty = [repr(name) for name, missing in gaps.items() if missing.size and missing.all()]
        cause = f" Every value is missing in {', '.join(empty)}." if empty else ""
        raise NotEstimableError(f"Too few rows: {size} of {len(frame)} are usable.{cause}")

    clusters, design = _sampling_design(frame, keep, copies, cluster, strata)
    whole = size == len(frame)
    return Sample(
        frame,
        kept=None if whole else keep,
        base=np.full(size, 1 / size) if raw is None else raw / raw.sum(),
        counts=counts,
        clusters=clusters,
        cluster_name=cluster,
        strata=design,
        dropped=(*dropped, *incomplete),
        intended=intended * copies if incomplete else None,
        _columns=used if whole else {},
    )


def _without(
    rows: Bools, faults: list[tuple[str, str, Bools]], copies: Any
) -> tuple[Bools, list[Dropped]]:
    dropped = []
    for column, reason, faulty in faults:
        if faulty.any() and (count := np.count_nonzero(rows & faulty)):
            if np.ndim(copies):  # as if they were repeated. One of weight zero counts as itself.
                count = np.maximum(copies[rows & faulty], 1).sum()
            dropped.append(Dropped(str(column), reason, int(count)))
            rows = rows & ~faulty
    return rows, dropped


def _check_weights(values: Floats, name: str, kind: str) -> None:
    faults = {
        "missing": np.isnan(values),
        "infinite": np.isinf(values),
        "negative": values < 0,
        "not a whole number": (values != np.round(values)) & (kind == "frequency"),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise DataError(f"The {kind} weight {name!r} is {fault} in {rows.sum()} rows.")
    if values.size and not values.any():
        raise NotEstimableError(f"Every weight in {name!r} is zero.")


def _sampling_design(
    frame: pd.DataFrame, keep: Bools, copies: Any, cluster: str | None, strata: str | None
) -> tuple[Ints | None, Strata | None]:
    """The kept rows' clusters, and the strata. A cluster's label holds within its stratum."""
    labels = None if cluster is None else _codes(frame, cluster, "cluster", keep)[0]
    if strata is None:
        return None if labels is None else _clusters(labels[keep], cluster), None

    stratum, names = _codes(frame, strata, "stratum", keep)
    drawn = stratum >= 0
    if labels is None:
        clusters, of_unit = None, stratum[keep]
        sizes = np.bincount(stratum[drawn], (drawn * copies)[drawn], len(names))
    else:
        span = labels.max() + 1
        nested = stratum * span + labels
        clusters = _clusters(nested[keep], cluster)
        of_unit = np.unique(nested[keep]) // span
        sizes = np.bincount(np.unique(nested[drawn & (labels >= 0)]) // span, None, len(names))
    lonely = np.intersect1d(np.flatnonzero(sizes < 2), of_unit)
    if lonely.size:
        unit = "row" if cluster is None else "cluster"
        others = f", as have {lonely.size - 1} others" if lonely.size > 1 else ""
        raise NotEstimableError(
            f"The stratum {str(names[lonely[0]])!r} of {strata!r} has one {unit}{others}, so its "
            "variance cannot be estimated. Merge it with a similar stratum."
        )
    return clusters, Strata(strata, of_unit, np.maximum(sizes, 1.0))


def _codes(frame: pd.DataFrame, name: str, role: str, keep: Bools) -> tuple[Ints, pd.Index]:
    codes, levels = pd.factorize(read_column(frame, name), sort=True)
    if missing := np.count_nonzero(keep & (codes < 0)):
        raise DataError(f"The {role} {name!r} is missing in {missing} rows.")
    return codes, levels


def _clusters(labels: Ints, name: str | None) -> Ints:
    codes, levels = pd.factorize(labels, sort=True)
    if len(levels) < 2:
        raise NotEstimableError(f"The cluster {name!r} has one value; errors need two.")
    return codes
