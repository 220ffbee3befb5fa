"""Scanning all the studies of a spec, wherever the caller has them read."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from flows.errors import attempt, describe
from flows.scanning.catalog import Catalog, Coding, Request, Scanned
from flows.scanning.columns import studies_needing_each_row, study_columns
from flows.scanning.dividing import divide
from flows.scanning.known_scans import KnownScans, key_of
from flows.scanning.salvage import scan_or_salvage
from flows.spec import Spec


def _in_turn(step: Callable[[Request], object], requests: Sequence[Request]) -> list[object]:
    return [attempt(step, request) for request in requests]


def read_catalog(
    spec: Spec,
    folder: Path | None,
    known: KnownScans | None = None,
    spread: Callable[..., list[Any]] = _in_turn,
    unused_too: bool = False,
    near_rows: Callable[..., Any] = operator.call,
) -> Catalog:
    """Each study fails alone. `spread` is a `map` that gives an error in place of a result."""
    catalog = Catalog(folder, near_rows=near_rows)
    requests = list(_requests(spec, catalog, unused_too))
    # By study: its scan with the key under which it may be remembered, or else the error.
    found: dict[str, Any] = {
        request.source.name: (known[key], key)
        for request in requests
        if known and (key := key_of(request)) and key in known
    }
    waiting = [request for request in requests if request.source.name not in found]
    results = spread(partial(_scan_with_key, folder=folder), waiting)
    found |= {request.source.name: each for request, each in zip(waiting, results, strict=True)}
    pa.default_memory_pool().release_unused()  # or it keeps the rows that were dropped
    keys = {}
    for name in (request.source.name for request in requests):
        if isinstance(found[name], Exception):
            catalog.unreadable[name] = describe(found[name])
        else:
            catalog.studies[name], keys[name] = found[name]
            catalog.unreadable |= catalog.studies[name].lost
    if known is not None:
        known.replace({key: catalog.studies[name] for name, key in keys.items() if key})
    return catalog


def _requests(spec: Spec, catalog: Catalog, unused_too: bool) -> Iterator[Request]:
    """One for each study. A table whose files cannot be listed goes into the catalog as such."""
    wanted, row_by_row = study_columns(spec), studies_needing_each_row(spec)
    codings = tuple(dict.fromkeys(map(Coding.of, spec.estimands)))
    for table in (each for each in spec.studies if each.name in wanted or unused_too):
        try:
            sources, unreadable = catalog.near_rows(divide, table) if table.each else divide(table)
        except Exception as error:
            sources, unreadable = [], {table.name: describe(error)}
        catalog.unreadable |= unreadable
        columns, may_collapse = wanted.get(table.name, []), table.name not in row_by_row
        for source in sources:
            has_whole = not (table.each and source.split_by)
            yield Request(source, columns, codings, has_whole, may_collapse)


def _scan_with_key(request: Request, folder: Path | None) -> tuple[Scanned, str | None]:
    key = key_of(request)
    study = scan_or_salvage(request, folder)
    return study, key if key == key_of(request) else None  # the file may change meanwhile
