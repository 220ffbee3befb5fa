"""The types that planning and execution share: keys, jobs, their outcomes, and stages."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pandas as pd
from pydantic import BaseModel
from pydantic_core import to_json

import svengine as sv
from svengine.errors import SvengineError, TooLargeError

Tables = dict[str, Any]  # table name -> its rows, as the warehouse stores them
# How a unit's term got there: the spec lists it, or implies it by listing its column or no term.
# An unlisted one is a guardrail's other arm. It is solved too, and shown only if it is violated.
Role = Literal["listed", "implied", "unlisted"]


def content_key(*parts: object) -> str:
    """A name for a result that changes with anything the result depends on."""
    return digest([sv.METHOD_VERSION, *parts])


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _plain(value: object) -> object:
    return value.model_dump() if isinstance(value, BaseModel) else str(value)  # dates


def as_json(results: object) -> bytes:
    return to_json(results, inf_nan_mode="constants", fallback=lambda array: array.tolist())


class Result(NamedTuple):
    tables: Tables
    weights: pd.DataFrame | None = None  # to export


Outcomes = dict[str, Result | SvengineError]  # by key


@dataclass(kw_only=True)
class Job(ABC):
    """Work that is small to describe, and can be done in any process."""

    label: str
    keys: list[str]  # of the results it will give
    seconds: float  # a rough guess, for sizing batches
    memory: int  # bytes at its peak
    runs_user_code: bool = False  # which may crash its process

    @abstractmethod
    def run(self) -> Outcomes:
        """The outcome of each key. An exception fails them all."""


def too_large(job: Job, available: int) -> TooLargeError | None:
    """The refusal, if the job does not fit."""
    if job.memory <= available:
        return None
    return TooLargeError(
        f"This needs about {job.memory / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB are "
        "available. Use fewer rows (where, split_by) or fewer terms and levels, absorb a fixed "
        "effect as in `y ~ x | site`, or run with --dask on larger machines."
    )


class Subject(NamedTuple):
    """What a result or a problem is about."""

    study: str
    parent: str | None
    estimand: str
    term: str | None


class Entry(NamedTuple):
    """A result that the run wants."""

    subject: Subject
    key: str  # in the result cache
    row: dict[str, Any]  # its row in the run's list
    excuses: tuple[type[Exception], ...] = ()  # for these errors it is skipped, and is no failure
    guardrail: bool = False  # a unit with `expect` whose result the gate insists on
    role: Role = "listed"
    relative_to: str = ""  # units are pooled only if they agree on this


class Problem(NamedTuple):
    """A result that the run wanted, and lacks."""

    subject: Subject
    reason: str
    kind: Literal["failure", "skipped"] = "failure"
    guardrail: bool = False


@dataclass
class Stage:
    """The plan for a run's units, pools or transfers."""

    entries: list[Entry] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)  # for the entries that cannot be reused
    problems: list[Problem] = field(default_factory=list)  # known before any solve
    mistakes: list[str] = field(default_factory=list)  # in the spec, so that nothing should run
    # Rows to store with the run, by table.
    lists: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
