"""An estimand's terms and levels on each study, learned before anything is solved."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import svengine as sv
from flows.errors import describe
from flows.planning.baselines import Listing, listings, shared_levels
from flows.scanning.catalog import Catalog, Coding, Levels, Selection, Slice
from flows.spec import EstimandSpec
from svengine.data.arms import level_label, named_control
from svengine.data.binning import MIN_CELL_ROWS
from svengine.data.formulas.design import INTERCEPT
from svengine.errors import ArgumentError, ColumnError, DataError, did_you_mean
from svengine.estimands import Estimand
from svengine.problem import prepare

SAMPLE_ROWS = 2000  # enough for any transform in a formula, and quick
_CODING = re.compile(r"\bC\(([^,)]*).*?\)(?=\[|:|$)")  # as in C(arm, Treatment('b'))
_NAMED_LEVEL = re.compile(r"\[(?:T\.)?(.*?)\](?=$|:|\s*[-+*/])")  # which may hold brackets itself


class Terms(NamedTuple):
    """What to audit on studies that have the same levels."""

    wanted: list[str]
    width: int = 1  # columns of the design
    unlisted: Sequence[str] = ()  # other levels of the columns whose levels the spec names
    mistakes: Sequence[str] = ()  # in the terms that the spec names
    problem: str | None = None  # why there are none


@dataclass
class Outline:
    """An estimand as it applies to some studies."""

    spec: EstimandSpec
    estimand: Estimand
    # These three are by the name of a study or part.
    levels: dict[str, Levels] = field(default_factory=dict)
    terms: dict[str, Terms] = field(default_factory=dict)
    # Then by column. The name is None for the baselines that all the studies share.
    baselines: dict[str | None, dict[str, str]] = field(default_factory=dict)
    by_name: set[str] = field(default_factory=set)  # columns whose baseline leads only by its name
    rare_levels: list[dict[str, Any]] = field(default_factory=list)  # that a term could show
    self_coded: list[str] = field(default_factory=list)  # by the formula, as in C(arm, Sum)

    def relative_to(self, study: str, term: str) -> str:
        """The levels that decide a term's meaning, for contrasts such as Sum that involve all."""
        columns = [] if "[T." in term else [name for name in self.self_coded if name in term]
        return repr([self.levels[study].get(name) for name in columns])

    @property
    def mistakes(self) -> list[str]:
        """Those that hold for every study. A term that only some of them lack is skipped there."""
        found = [terms.mistakes for terms in self.terms.values() if terms.problem is None]
        firsts = [{mistake.partition(". ")[0] for mistake in each} for each in found]
        everywhere = set.intersection(*firsts) if found else set()
        return [each for each in found[0] if each.partition(". ")[0] in everywhere] if found else []


def outline(
    spec: EstimandSpec,
    slices: Sequence[Slice],
    named: list[str] | None,
    catalog: Catalog,
    earlier: Mapping[str | None, Mapping[str, str]],
) -> Outline:
    """`named` are the terms asked for, or None for all. `earlier` has the last run's baselines."""
    found, coding = Outline(spec, spec.build()), Coding.of(spec)
    compared = {level for term in named or () for level in _levels_in(term)}
    formula = getattr(found.estimand, "formula", "").replace("`", "")
    found.self_coded = [
        n for n in coding.columns if re.search(rf"C\(\s*{re.escape(n)}\s*,", formula)
    ]
    own = {rows.name: listings(rows, coding, compared, found.self_coded) for rows in slices}
    groups = {None: slices} if spec.pool else {rows.name: [rows] for rows in slices}
    # Studies that agree on the levels of these columns have the same terms, found only once.
    deciding = [name for name in coding.columns if not named or name in " ".join(named)]
    # Only a formula is told of a baseline that a study lacks, so that the study is skipped.
    needed = [name for name in coding.columns if formula and name not in found.self_coded]
    known: dict[str, Terms] = {}
    for owner, group in groups.items():
        shared = shared_levels([own[rows.name] for rows in group], earlier.get(owner, {}), compared)
        found.baselines[owner] = {  # a level that is alone so far is compared with nothing
            name: level_label(each[0]) for name, each in shared.items() if len(each) > 1
        }
        found.by_name |= {
            name for name, each in shared.items() if named_control(each) == each[0] != min(each)
        }
        # Codes mean something only within a study: 1 is treated beside 0, and a control beside 2.
        leading = {n: each for n, each in shared.items() if formula or isinstance(each[0], str)}
        alike: dict[str, list[Slice]] = defaultdict(list)
        in_common = repr([shared.get(name) for name in deciding])
        for rows in group:
            levels = found.levels[rows.name] = _baselines_first(own[rows.name], leading, needed)
            # A column may hold text in one study and numbers in another, which gives other terms.
            kinds = repr([*map(rows.study.columns.get, coding.columns)])
            signature = in_common if formula else repr([*map(levels.get, deciding)])
            alike[kinds + signature].append(rows)
        for signature, members in alike.items():
            if signature not in known or known[signature].problem:
                levels = shared if formula else found.levels[members[0].name]
                known[signature] = _terms_of(spec, members, levels, named, catalog)
            found.terms |= {rows.name: known[signature] for rows in members}
    found.rare_levels = list(_rare_levels(found, slices, coding))
    return found


def _baselines_first(own: Mapping[str, Listing], shared: Levels, needed: list[str]) -> Levels:
    """A study's own levels, so that no other study's can affect it, after the shared baseline."""
    levels = {}
    for name, listing in own.items():
        baseline = shared.get(name, listing.levels)[0]
        is_alike = isinstance(baseline, str) == isinstance(listing.levels[0], str)
        first = [baseline] if baseline in listing.levels or (is_alike and name in needed) else []
        levels[name] = list(dict.fromkeys(first + listing.levels))
    return levels


def _terms_of(
    spec: EstimandSpec,
    group: Sequence[Slice],
    levels: Levels,
    named: list[str] | None,
    catalog: Catalog,
) -> Terms:
    estimand = spec.build()
    if not estimand.has_terms:
        return Terms([str(estimand.term)], len(estimand.columns))
    problem = None
    # The levels are shared, so the first study or part whose rows can be used speaks for all.
    for rows in group:
        try:
            rows.require(estimand.columns)
            return catalog.near_rows(
                _find_terms, spec, rows.select(estimand.columns, levels), named
            )
        except Exception as error:
            problem = problem or describe(error)
    return Terms(named or [], problem=problem)


def _find_terms(spec: EstimandSpec, rows: Selection, named: list[str] | None) -> Terms:
    estimand, sample = spec.build(), _sample(rows, Coding.of(spec))
    known = sv.terms(sample, estimand)
    levels_of: dict[str, list[str]] = defaultdict(list)
    for term in known:
        levels_of[_without_levels(term)].append(term)
    if known == [INTERCEPT]:  # its categories have one level each, so there is nothing to compare
        named = named or list(estimand.covariates)
    wanted = []
    for term in named or known:
        is_column = term not in known and not _levels_in(term)
        wanted += (is_column and levels_of.get(_without_levels(term))) or [term]
    wanted = list(dict.fromkeys(wanted))
    siblings = (each for term in wanted for each in levels_of.get(_without_levels(term), ()))
    return Terms(
        wanted,
        width=len(known) + 1,
        unlisted=[term for term in dict.fromkeys(siblings) if term not in wanted],
        mistakes=[each for term in wanted for each in _mistakes_in(estimand, term, known, sample)],
        problem=None if wanted else "The formula has no term but the intercept.",
    )


def _without_levels(term: str) -> str:
    """The columns behind a term: "arm:age" for "C(arm)[T.b]:age"."""
    return _NAMED_LEVEL.sub("", _CODING.sub(r"\1", term)).replace("`", "")


def _levels_in(term: str) -> list[str]:
    return _NAMED_LEVEL.findall(_CODING.sub(r"\1", term))


def treated_in(term: str, column: str) -> set[str]:
    """The column's levels that a term compares with the baseline.

    >>> treated_in("C(arm)[T.b]:os[T.web]", "arm")
    {'b'}
    """
    level = rf"(?<!\w){re.escape(column)}(?=\[T\.){_NAMED_LEVEL.pattern}"
    return set(re.findall(level, _CODING.sub(r"\1", term).replace("`", "")))


def _sample(rows: Selection, coding: Coding) -> pd.DataFrame:
    frame = rows.frame()
    complete = np.flatnonzero(frame[list(coding.required)].notna().all(axis=1))
    sample = frame.iloc[complete[:: max(1, len(complete) // SAMPLE_ROWS)]]
    for name in sample.select_dtypes("category"):  # may also list the levels of incomplete rows
        sample[name] = sample[name].cat.set_categories(rows.levels.get(name, []))
    return sample


def _mistakes_in(
    estimand: Estimand, term: str, known: list[str], sample: pd.DataFrame
) -> list[str]:
    """A term that is no column of the design may be a contrast. The engine can tell."""
    if term in known:
        return []
    # To the engine, a mistyped level is one that these rows lack, and would only be skipped.
    if not set(_levels_in(term)) <= {level for each in known for level in _levels_in(each)}:
        return [f"no study has the term {term!r}. {did_you_mean(term, known)}"]
    try:
        prepare(sample, estimand.for_term(term))
    except (ArgumentError, ColumnError) as error:
        return [str(error)]
    except (DataError, sv.SolverError):
        pass  # says nothing about the other rows
    return []


def _rare_levels(
    found: Outline, slices: Sequence[Slice], coding: Coding
) -> Iterator[dict[str, Any]]:
    """Of the columns whose levels are compared, those that few rows share over all the studies."""
    rows: dict[str, Counter[Any]] = defaultdict(Counter)
    names = {each.name for each in slices}  # a part is counted only if its whole is not
    for each in slices:
        for name, counts in each.level_counts(coding).items() if each.parent not in names else ():
            rows[name].update(counts)
    terms = {term for each in found.terms.values() for term in (*each.wanted, *each.unlisted)}
    for name in sorted(compared_columns(found.estimand, terms) & rows.keys()):
        yield from (
            {"estimand": found.spec.name, "column_name": name, "level": level_label(at), "rows": n}
            for at, n in rows[name].items()
            if n < MIN_CELL_ROWS
        )


def compared_columns(estimand: Estimand, terms: Iterable[str]) -> set[str]:
    """The columns whose levels, if they have any, these terms compare."""
    if not estimand.has_terms:
        return set(estimand.columns) - set(estimand.covariates)
    return {name for term in terms for name in re.split(r":| [-+] ", _without_levels(term))}
