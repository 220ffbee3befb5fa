"""An estimand's terms, learned from a few rows before anything is solved."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

import svengine as sv
from flows.catalog import Levels, Scanned, Slice, shared_levels
from flows.errors import describe
from flows.spec import EstimandSpec
from svengine.errors import ArgumentError, ColumnError, DataError
from svengine.problem import prepare

SAMPLE_ROWS = 2000


@dataclass
class Outline:
    """An estimand as it applies to some studies."""

    spec: EstimandSpec
    estimand: Any
    levels: Levels
    terms: list[str]
    width: int  # columns of its design
    problem: str | None = None  # why its terms are not known
    mistakes: list[str] = field(default_factory=list)


def with_term(estimand: Any, term: str) -> Any:
    return estimand if term == estimand.term else replace(estimand, term=term)


def outline(spec: EstimandSpec, studies: Sequence[Scanned], terms: list[str] | None) -> Outline:
    """`terms` are those asked for, or None for all."""
    estimand = spec.build()
    levels = shared_levels(studies, estimand)
    found = Outline(spec, estimand, levels, terms or [], len(estimand.columns))
    if not spec.is_regression:
        found.terms = [estimand.term]
        return found
    for study in studies:  # categories are shared, so the first that has rows speaks for all
        try:
            sample = _sample(Slice(study, None), estimand.columns, levels)
            every_term = sv.terms(sample, estimand)
        except Exception as error:
            found.problem = found.problem or describe(error)
            continue
        found.terms, found.width = list(dict.fromkeys(terms or every_term)), len(every_term) + 1
        found.problem = None if found.terms else "The formula has no term but the intercept."
        for term in set(found.terms) - set(every_term):
            found.mistakes += _mistakes_in(found, term, sample)
        break
    return found


def _sample(whole: Slice, columns: Sequence[str], levels: Levels) -> pd.DataFrame:
    whole.require(columns)
    frame = whole.select(columns, levels).frame()
    complete = np.flatnonzero(frame.notna().all(axis=1))
    return frame.iloc[complete[:: max(1, len(complete) // SAMPLE_ROWS)]]


def _mistakes_in(found: Outline, term: str, sample: pd.DataFrame) -> list[str]:
    """A term that is no column of the design may be a contrast. The engine can tell."""
    try:
        prepare(sample, with_term(found.estimand, term))
    except (ArgumentError, ColumnError) as error:
        return [str(error)]
    except (DataError, sv.SolverError):
        pass  # says nothing about the other rows
    return []
