"""Building the report of one run from the warehouse."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from reports import names
from reports.folder import FOLDER_NAME, INDEX, RUN_LIST, ReportFolder
from reports.rendering import ASSETS, render
from reports.stored import Row, StoredRun, choose_run, grouped, read_runs
from reports.views.links import Links
from reports.views.overview import overview, stamp
from reports.views.pool import pool_page
from reports.views.study import study_page
from reports.views.transfer import transfer_page
from reports.views.unit import UnitPage, plan_unit_page, unit_page
from svengine.errors import SvengineError
from warehouse.results.database import FILE_NAME, open_warehouse
from warehouse.results.export import csv_text
from warehouse.sql import Connection

KEPT_RUNS = 10  # of each audit; older runs are rebuilt on request
_BATCH = 250  # unit pages whose details are in memory at once
_UNIT_TABLES = ("s_values", "cells", "movers", "curves")
_POOL_TABLES = ("pool_directions", "pool_studies", "pool_moderators", "pool_backtests")
_TRANSFER_TABLES = ("balance", "transfer_changes")

View = Callable[[], dict[str, Any]]
# Like `map`, by which a caller lends its worker processes. Its arguments may have to be pickled.
Spread = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]

_log = logging.getLogger(__name__)


class ReportError(SvengineError):
    """The report cannot be written or served."""


def build_report(out: Path, run_id: int | None = None, spread: Spread | None = None) -> Path:
    """Build the report of a run, by default the latest, and return the path of its index.

    Every other report in the folder is brought up to date too, and those of deleted runs go.
    With `spread`, other processes open the warehouse too, so nothing may write to it meanwhile.
    """
    if not out.is_dir():
        raise ReportError(f"There is no warehouse in {out}. Run an audit first, or check --out.")
    path = out / FOLDER_NAME
    try:
        # The warehouse is opened under the lock, so that the last build sees the last run.
        with FileLock(out / f".{FOLDER_NAME}.lock"), open_warehouse(out / FILE_NAME) as connection:
            runs = read_runs(connection)
            _write_report(ReportFolder(path), connection, runs, choose_run(runs, run_id), spread)
    except OSError as error:
        raise ReportError(
            f"Cannot write the report in {path}: {error.strerror or error}. The results are "
            "stored, and `svengine report` builds the report from them."
        ) from error
    return path / INDEX


def _write_report(
    folder: ReportFolder, connection: Connection, runs: list[Row], shown: Row, spread: Spread | None
) -> None:
    """Each file is written before any that links to it, and the index last of all."""
    folder.survey()
    for name, text in map(names.asset, ASSETS):
        folder.write(name, text)
    kept = _kept_runs(folder, runs, shown)
    for run in kept:
        if run is not shown and not folder.has(names.run_name(run), stamp(run, runs)):
            _write_run(folder, connection, runs, run, spread)
    index = _write_run(folder, connection, runs, shown, spread)
    by_audit = grouped(
        ((run, names.run_name(run) if run in kept else None) for run in runs),
        lambda listed: listed[0].audit,
    )
    homes = {audit: names.audit_name(audit) for audit in by_audit}
    listing = {"audits": by_audit, "homes": homes, "audit": shown.audit, "home": INDEX}
    folder.write(RUN_LIST, render("runs.html", listing))
    folder.write(INDEX, index)
    folder.remove_unlinked()


def _kept_runs(folder: ReportFolder, runs: list[Row], shown: Row) -> list[Row]:
    """The run asked for, each audit's latest, and the recent ones that the folder already has."""
    return [
        run
        for of_audit in grouped(runs, lambda run: run.audit).values()
        for age, run in enumerate(of_audit)
        if run is shown or age == 0 or (age < KEPT_RUNS and names.run_name(run) in folder.files)
    ]


def _write_run(
    folder: ReportFolder, connection: Connection, runs: list[Row], run: Row, spread: Spread | None
) -> str:
    """Write one run's pages, and return its overview."""
    stored = own = StoredRun(connection, run)
    if run.shown_run_id not in (None, run.run_id):
        stored = StoredRun(connection, choose_run(runs, run.shown_run_id))
    links = Links(stored)
    _write_unit_pages(folder, stored, links, spread)
    for name, template, result, view in _other_pages(folder, stored, links):
        folder.write(name, _result_page(template, result, view))

    page = overview(own, stored, links, runs)
    # The byte-order mark tells Excel that the text is UTF-8.
    folder.write(page["csv"], "\ufeff" + csv_text(stored.ranking_table()).removeprefix("\ufeff"))
    folder.write(page["record"], render("record.html", page))
    text = render("overview.html", page)
    if run.is_latest:
        folder.write(names.audit_name(run.audit), text)
    folder.write(names.run_name(run), text)
    return text


def _write_unit_pages(
    folder: ReportFolder, stored: StoredRun, links: Links, spread: Spread | None
) -> None:
    new = [unit for unit in stored.units if links.unit(unit) not in folder.files]
    pages = [plan_unit_page(unit, stored, links) for unit in new]
    batches = [pages[start : start + _BATCH] for start in range(0, len(pages), _BATCH)]
    if spread and len(batches) > 1:
        list(spread(partial(_draw_units_elsewhere, folder.path, stored.run), batches))
        folder.files.update(page.name for page in pages)
    else:
        for batch in batches:
            _draw_units(folder, stored, batch)


def _draw_units_elsewhere(path: Path, run: Row, pages: list[UnitPage]) -> None:
    with open_warehouse(path.parent / FILE_NAME) as connection:
        _draw_units(ReportFolder(path), StoredRun(connection, run), pages)


def _draw_units(folder: ReportFolder, stored: StoredRun, pages: list[UnitPage]) -> None:
    details = [stored.by_key(table, (page.unit.key for page in pages)) for table in _UNIT_TABLES]
    ranges = stored.by_key("pool_ranges", {page.pool for page in pages if page.pool})
    for page in pages:
        own = (table[page.unit.key] for table in details)
        template, view = "unit.html", partial(unit_page, page, ranges[page.pool or ""], *own)
        if page.unit.withheld:
            template, view = "withheld.html", partial(page._asdict)
        folder.write(page.name, _result_page(template, page.unit, view))


def _other_pages(
    folder: ReportFolder, stored: StoredRun, links: Links
) -> Iterator[tuple[str, str, Row, View]]:
    """The name, template, stored row and view of each new page of a study, pool or transfer."""
    problems = {name: grouped(rows, lambda p: p.study) for name, rows in stored.problems.items()}
    for study in stored.studies:
        if (name := links.study(study.study)) not in folder.files:
            own = {kind: by_study[study.study] for kind, by_study in problems.items()}
            yield name, "study.html", study, partial(study_page, study, stored, links, own)
    for results, name_of, template, view, tables in (
        (stored.pools, links.pool, "pool.html", pool_page, _POOL_TABLES),
        (stored.transfers, links.transfer, "transfer.html", transfer_page, _TRANSFER_TABLES),
    ):
        new = [each for each in results if name_of(each) not in folder.files]
        details = [stored.by_key(table, (each.key for each in new)) for table in tables]
        for each in new:
            rows = (table[each.key] for table in details)
            yield name_of(each), template, each, partial(view, each, links, *rows)


def _result_page(template: str, result: Row, view: View) -> str:
    """A result that cannot be drawn gets a page that says so, and costs no other page."""
    frame = {"root": "../", "audit": result.audit, "home": names.audit_name(result.audit)}
    try:
        return render(template, frame | view())
    except Exception as error:
        _log.warning("Cannot draw a page of %s: %r", result.audit, error)
        return render("undrawn.html", frame | {"error": type(error).__name__})
