"""What a pool can still use of a study that has too few events for an audit."""

from contextlib import suppress
from copy import copy
from typing import Any

from svengine.data.arms import level_label
from svengine.data.tables import as_frame, read_column
from svengine.errors import NamedLevelError, NoEventsError, SvengineError
from svengine.estimands import Estimand
from svengine.meta.summary import Summary
from svengine.problem import sample_for


def summarise_failure(error: SvengineError, df: Any, estimand: Estimand, **design: Any) -> Summary:
    """The record for `combine_studies` of a study whose audit raised an error.

    Leaving out the studies without events would bias a pool. This record has their counts.

    Args:
        error: What `sv.audit` raised.
        df, estimand: What it was given.
        design: And its `weights`, `cluster`, `weight_kind` and `strata`.

    >>> import pandas as pd, svengine as sv
    >>> rows, share = pd.DataFrame({"y": [0, 0, 0, 0]}), sv.Mean("y")
    >>> try:
    ...     sv.audit(rows, share)
    ... except sv.SvengineError as error:
    ...     sv.summarise_failure(error, rows, share)["left_out"]
    "The outcome 'y' is constant in these rows"

    Reference: Sweeting, Sutton and Lambert (2004), "What to add to nothing? Use and avoidance of
    continuity corrections in meta-analysis of sparse data".
    """
    summary: Summary = {"left_out": str(error).rstrip(".")}
    with suppress(SvengineError):
        if isinstance(error, NamedLevelError) and _lacks_event(frame := as_frame(df), estimand):
            name, estimand = estimand.outcomes[0], copy(estimand)
            df = frame.assign(**{name: read_column(frame, name).notna().map({True: 0.0})})
            vars(estimand)["event"] = None
        elif not isinstance(error, NoEventsError):
            return summary
        sample = sample_for(df, estimand, **design)
        if (events := estimand.events(sample)) and (tally := events.tally(sample)):
            summary |= {"tally": tally, "n": sample.effective_size}
    return summary


def _lacks_event(frame: Any, estimand: Estimand) -> bool:
    """Whether a text outcome has one value, which is not its named event in another spelling."""
    event, found = getattr(estimand, "event", None), read_column(frame, estimand.outcomes[0])
    if event is None or found.nunique() != 1:
        return False
    return len({level_label(e).strip().casefold() for e in (event, found.dropna().iloc[0])}) == 2
