"""`combine_studies` and `across_studies`: everything that several studies say together."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from svengine.api import audit
from svengine.data.tables import as_frame
from svengine.display import Displayed
from svengine.errors import ArgumentError, NotEstimableError, SvengineError, did_you_mean
from svengine.estimands import Estimand
from svengine.forecast import Forecast, Profile
from svengine.forecast.limits import UNLIMITED
from svengine.forecast.pooled import shared_cuts
from svengine.meta.alignment import aligned
from svengine.meta.backtest import MIN_STUDIES, Backtest
from svengine.meta.directions import combine_directions
from svengine.meta.frames import direction_lists, same_coding
from svengine.meta.new_site import Prediction, predict_site
from svengine.meta.pooling.analysis import MetaAnalysis, pool_studies
from svengine.meta.pooling.between import site_interval
from svengine.meta.pooling.studies import Moderators, Studies, read_studies
from svengine.meta.predictor import METHODS
from svengine.meta.summary import MAX_SUMMARY_MOMENTS, Summary, summarise_study
from svengine.meta.unaudited import summarise_failure
from svengine.meta.weighting.choice import NOTE, reweighted
from svengine.quantity import Named, Quantity
from svengine.results import Columns
from svengine.transfer.results import Transfer


@dataclass(frozen=True, eq=False, repr=False)
class AcrossStudies(Named, Displayed):
    """One estimand term over several studies."""

    pooled: MetaAnalysis
    notes: tuple[str, ...]
    quantity: Quantity = field(repr=False)
    direction_columns: Columns = field(repr=False)
    shift_columns: Columns = field(repr=False)
    range_columns: Columns = field(repr=False)
    tested: Backtest | None = field(repr=False)

    @property
    def forecast(self) -> Forecast:
        """For a new study's true value: one study's forecast, updated by the spread of all."""
        return self.pooled.forecast

    @property
    def forecast_covered(self) -> int:
        """Of `forecast_tested` studies, how many lay in the range that the others forecast."""
        return self.pooled.forecast_covered

    @property
    def forecast_tested(self) -> int:
        return self.pooled.forecast_tested

    @property
    def trusted_method(self) -> str | None:
        """Which of "naive", "guided" and "all" the backtest favours; None without one."""
        return self.tested.trusted_method if self.tested else None

    @cached_property
    def directions(self) -> pd.DataFrame:
        """For each direction: the combined evidence, and the KL needed beside the KL observed."""
        return pd.DataFrame(self.direction_columns, index=self.direction_columns.get("along"))

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """Each study's KL from the rest, along each direction."""
        return pd.DataFrame(self.shift_columns, columns=["along", "study", "kl"])

    @cached_property
    def backtest(self) -> pd.DataFrame:
        """For each method: the error and coverage on held-out studies."""
        return pd.DataFrame(self.tested.scores, index=METHODS) if self.tested else pd.DataFrame()

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The backtest study by study."""
        return pd.DataFrame(self.tested.predictions if self.tested else {})

    def predict(self, target: Any, method: str | None = None) -> Prediction:
        """The effect in a new site, from all studies and the site's table or published figures."""
        if self.tested is None:
            raise NotEstimableError(f"A prediction needs {MIN_STUDIES} audited studies.")
        method = method or self.tested.trusted_method
        if method not in METHODS:
            raise ArgumentError(f"Unknown method {method!r}. {did_you_mean(method, METHODS)}")
        return predict_site(self.tested.collection, self.tested.predictors[method], method, target)

    def widen(self, transfer: Transfer) -> Transfer:
        """A transfer from one of these studies, with its prediction interval filled in."""
        tau2, k = self.pooled.tau2, self.pooled.k
        if self.tested:
            fit = self.tested.predictors.get(transfer.match, self.tested.predictors["naive"]).pooled
            tau2, k = fit.tau2, fit.df + 1
        low, high = site_interval(transfer.estimate, transfer.std_error, tau2, k)
        return replace(transfer, pi_low=low, pi_high=high)

    def plot(self, ax: Any = None) -> Any:
        """A forest plot, as `MetaAnalysis.plot` draws it."""
        return self.pooled.plot(ax)

    def to_columns(self) -> dict[str, Columns]:
        """The tables as plain columns. A table without rows has no columns."""
        tables = self.pooled.to_columns()
        tables["pools"] |= {"trusted_method": [self.trusted_method], "notes": [list(self.notes)]}
        return tables | {
            "pool_directions": self.direction_columns,
            "pool_ranges": self.range_columns,
            "pool_backtests": self.tested.scores if self.tested else {},
        }

    def _summary(self) -> tuple[str, dict[str, object], pd.DataFrame | None]:
        title, facts, _ = self.pooled._summary()
        facts |= {"transfer to trust": self.trusted_method, "notes": " ".join(self.notes) or None}
        shown = ["along", "p_combined", "times_worst", "kl_needed", "kl_observed_max", "ratio"]
        return title, facts, self.directions.filter(shown)


def combine_studies(
    summaries: Mapping[Any, Summary],
    *,
    moderators: Moderators | None = None,
    threshold: float = 0.0,
    expect: str | None = None,
) -> AcrossStudies:
    """Combine audits that were made one at a time, without reading their rows.

    Args:
        summaries: Each study's record from `summarise_study`, by name. A study known only from a
            table is {"estimate": ..., "std_error": ...}, and joins the pooling alone.
        moderators, threshold, expect: As in `meta_analysis`, which has the model and its source.

    >>> a, b = {"estimate": 1.0, "std_error": 0.5}, {"estimate": 2.0, "std_error": 0.5}
    >>> round(combine_studies({"a": a, "b": b}).pooled.estimate, 6)
    1.5

    Reference: Higgins, Thompson and Spiegelhalter (2009), "A re-evaluation of random-effects
    meta-analysis".
    """
    if not (
        isinstance(summaries, Mapping)
        and all(isinstance(each, Mapping) for each in summaries.values())
    ):
        raise ArgumentError("Give a mapping from each study's name to its summary.")
    summaries, quantity, turned = aligned(summaries)
    reported = _read(summaries)
    summaries |= (new := reweighted(summaries, quantity))
    given = _read(summaries) if new else reported
    records = [each.get("profile") for each in summaries.values()]
    profiles = {at: Profile(**record) for at, record in enumerate(records) if record}
    used = [each for at, each in profiles.items() if given.usable[at]]
    cuts = shared_cuts(used) if new else UNLIMITED
    pooled = pool_studies(given, moderators, threshold, expect, cuts)
    notes = [*turned, *[NOTE] * bool(new), *pooled.notes]
    pooled = replace(
        pooled, quantity=quantity, profiles=profiles, notes=tuple(notes), reported=reported
    )
    with_rows = {
        study: summary
        for (study, summary), usable in zip(summaries.items(), given.usable, strict=True)
        if usable and ("directions" in summary or study in new)
    }
    audited = {study: each for study, each in with_rows.items() if "directions" in each}
    tables = combine_directions(audited if len(audited) > 1 else {}, pooled.estimate - threshold)
    tested, notes = _run_backtest(with_rows if len(audited) >= MIN_STUDIES else audited)
    return AcrossStudies(pooled, (*pooled.notes, *notes), quantity, *tables, tested)


def across_studies(
    frames: Mapping[Any, pd.DataFrame | Summary],
    estimand: Estimand,
    directions: Any = None,
    *,
    moderators: Moderators | None = None,
    threshold: float = 0.0,
    weights: str | None = None,
    cluster: str | None = None,
    weight_kind: str = "sampling",
    ratio_threshold: float | None = None,
    strata: str | None = None,
    expect: str | None = None,
) -> AcrossStudies:
    """Audit each study's table with the same coding of categories, and combine the audits.

    A study that cannot be estimated is left out, with the reason.

    Args:
        frames: Each study's table, or its {"estimate": ..., "std_error": ...}, by name.
        estimand, weights, cluster, weight_kind, ratio_threshold, strata: As in `audit`.
        directions: As in `audit`. One may be absent from some tables.
        moderators, threshold, expect: As in `meta_analysis`, which has the model and its source.

    >>> import svengine as sv
    >>> sites = {at: pd.DataFrame({"y": range(at, at + 21)}) for at in range(3)}
    >>> round(sv.across_studies(sites, sv.Mean("y"), threshold=5).pooled.estimate, 6)
    11.0

    Reference: Higgins, Thompson and Spiegelhalter (2009), "A re-evaluation of random-effects
    meta-analysis".
    """
    if not isinstance(frames, Mapping):
        raise ArgumentError(
            "Give a mapping from study names to tables: dict(list(df.groupby(...)))."
        )
    estimand = estimand.for_other_rows()
    threshold = estimand.threshold_from(threshold, ratio_threshold)
    frames = {
        s: each if isinstance(each, Mapping) else as_frame(each) for s, each in frames.items()
    }
    tables = {study: each for study, each in frames.items() if isinstance(each, pd.DataFrame)}
    own_directions = direction_lists(tables, directions)
    summaries: dict[Any, Any] = dict(frames)
    options: dict[str, Any] = {"weights": weights, "cluster": cluster, "weight_kind": weight_kind}
    options["strata"] = strata
    for study, frame in same_coding(tables, estimand):
        try:
            own = own_directions[study]
            result = audit(frame, estimand, own, curves=False, threshold=threshold, **options)
            summaries[study] = summarise_study(result)
        except ArgumentError:
            raise
        except SvengineError as error:
            summaries[study] = summarise_failure(error, frame, estimand, **options)
    expect = expect or estimand.expect
    return combine_studies(summaries, moderators=moderators, threshold=threshold, expect=expect)


def _read(summaries: Mapping[Any, Summary]) -> Studies:
    each = list(summaries.values())
    estimates, errors = ([own.get(key) for own in each] for key in ("estimate", "std_error"))
    given = read_studies(estimates, errors, summaries)
    stated = {at: own["left_out"] for at, own in enumerate(each) if "left_out" in own}
    usable = given.usable & [at not in stated for at in range(len(each))]
    return replace(given, usable=usable, reasons={**given.reasons, **stated})


def _run_backtest(audited: Mapping[Any, Summary]) -> tuple[Backtest | None, list[str]]:
    if len(audited) < MIN_STUDIES:
        why = f"No backtest of transfer: it needs {MIN_STUDIES} audited studies."
        return None, [why] if audited else []  # published estimates never have one
    tested = Backtest(audited)
    if tested.collection.moments:
        return tested, []
    return tested, [
        "The backtest's methods all agree, since they have no covariates to match: the "
        f"directions hold none, or more than {MAX_SUMMARY_MOMENTS} moments."
    ]
