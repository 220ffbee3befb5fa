"""The `svengine` command. Each command imports what it needs, so that --help is instant."""

import traceback
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter, validators

from flows.folder import DEFAULT_OUT, WEIGHTS, run_lock
from flows.options import Gate, Options
from flows.results.terminal import say, show_table
from flows.stopping import BAD_INPUT, DONE, runs_until_interrupted

app = App(
    name="svengine",
    help="Will this finding survive in another population? Exact s-values, audited in batch.",
    version=lambda: version("svengine"),
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)

SpecPath = Annotated[Path, Parameter(help="The audit.toml.")]
RunOut = Annotated[
    Path | None,
    Parameter(help="Folder of the warehouse and report. Default: svengine-out beside the spec."),
]
Out = Annotated[Path, Parameter(help="Folder of the warehouse and report.")]
WorkerCount = Annotated[
    int | None,
    Parameter(help="Processes to use. Default: all cores.", validator=validators.Number(gte=1)),
]
Dask = Annotated[str | None, Parameter(help="Address of a Dask scheduler to run on.")]
RunId = Annotated[int | None, Parameter(name="--run", help="A run_id. Default: the latest.")]
Gates = Annotated[
    list[Gate] | None,
    Parameter(help="A verdict or an event that fails the run. May be repeated."),
]


@app.command(sort_key=1)
def demo(
    folder: Annotated[Path, Parameter(help="Where to write it.")] = Path("svengine-demo"),
    /,
    *,
    out: RunOut = None,
    workers: WorkerCount = None,
) -> int:
    """Write an example audit with its data, and run it."""
    from flows.demo import write_demo

    return run(write_demo(folder), out=out, workers=workers)


@app.command(sort_key=2)
def init(
    data: Annotated[Path, Parameter(help="A data file, glob or folder.")],
    /,
    *,
    spec: Annotated[Path, Parameter(help="The file to write.")] = Path("audit.toml"),
    outcome: Annotated[str | None, Parameter(help="The outcome column.")] = None,
    treatment: Annotated[str | None, Parameter(help="The treatment column.")] = None,
    table: Annotated[str | None, Parameter(help="The table of a DuckDB file.")] = None,
    sheet: Annotated[str | None, Parameter(help="The sheet of a workbook.")] = None,
    encoding: Annotated[str | None, Parameter(help="Such as cp1252.")] = None,
    decimal: Annotated[str | None, Parameter(help="The decimal mark.")] = None,
) -> int:
    """Draft an audit.toml from a data file."""
    from flows.cli.draft import draft_spec

    if spec.exists():
        say(f"{spec} exists already. Name another file with --spec.", stderr=True)
        return BAD_INPUT
    options = {"table": table, "sheet": sheet, "encoding": encoding, "decimal": decimal}
    text = draft_spec(data, spec.parent, outcome, treatment, **options)
    spec.parent.mkdir(parents=True, exist_ok=True)
    spec.write_text(text, encoding="utf-8")
    say(f"{text}\nWrote {spec}. Edit it, then: svengine run {spec}")
    return DONE


@app.command(sort_key=3)
def check(spec: SpecPath, /) -> int:
    """Validate a spec against its data, without solving."""
    from flows.planning.check import check_spec

    findings = check_spec(spec)
    for note in findings.notes:
        say(f"Note: {note}")
    for problem in findings.problems:
        say(problem, stderr=True)
    if findings.problems:
        return BAD_INPUT
    say(f"{spec} is ready to run ({findings.plan}).")
    return DONE


@app.command(sort_key=4)
def run(
    spec: SpecPath,
    /,
    *,
    out: RunOut = None,
    workers: WorkerCount = None,
    dask: Dask = None,
    force: Annotated[bool, Parameter(help="Recompute what could be reused.")] = False,
    fail_on: Gates = None,
) -> int:
    """Run an audit, store it and render its report."""
    from flows.deployment.once import exit_code, run_once

    options = Options(spec, out, workers, dask, force, tuple(fail_on or ()))
    return exit_code(run_once(options), options)


@app.command(sort_key=5)
def schedule(
    spec: SpecPath,
    /,
    *,
    cron: Annotated[str, Parameter(help='When to run, such as "0 2 * * *".')],
    timezone: Annotated[str | None, Parameter(help="Default: this machine's.")] = None,
    out: RunOut = None,
    workers: WorkerCount = None,
    dask: Dask = None,
    fail_on: Gates = None,
) -> int:
    """Run an audit on a schedule, until interrupted."""
    runs_until_interrupted.set()
    from flows.deployment.schedule import serve_schedule

    options = Options(spec.absolute(), out, workers, dask, fail_on=tuple(fail_on or ()))
    serve_schedule(options, cron, timezone)
    return DONE


@app.command(sort_key=6)
def report(*, out: Out = DEFAULT_OUT, run_id: RunId = None) -> int:
    """Render a run's report again from the warehouse."""
    from reports.site import build_report

    say(f"Report: {build_report(out, run_id).absolute()}")
    return DONE


@app.command(sort_key=7)
def serve(
    *,
    out: Out = DEFAULT_OUT,
    port: Annotated[
        int,
        Parameter(help="0 picks a free one.", validator=validators.Number(gte=0, lte=65535)),
    ] = 0,
) -> int:
    """Serve the report on loopback, until interrupted."""
    runs_until_interrupted.set()
    from reports.server import report_server

    with report_server(out, port) as server:
        say(f"Report: http://127.0.0.1:{server.server_port}/")
        server.serve_forever()
    return DONE


@app.command(sort_key=8)
def query(
    sql: Annotated[str, Parameter(help='Such as "SELECT * FROM rankings".')],
    /,
    *,
    out: Out = DEFAULT_OUT,
    format: Annotated[Literal["table", "csv", "json"], Parameter(help="How to print.")] = "table",
) -> int:
    """Print the answer to a read-only SQL query."""
    from warehouse.results.database import FILE_NAME
    from warehouse.results.export import csv_text, json_text
    from warehouse.results.query import query as run_query

    answer = run_query(out / FILE_NAME, sql)
    if format == "table":
        rows = zip(*(column.to_pylist() for column in answer.columns), strict=True)
        show_table(answer.column_names, rows)
    else:
        print((csv_text if format == "csv" else json_text)(answer).rstrip("\r\n"))
    return DONE


@app.command(sort_key=9)
def export(
    *views: Annotated[str, Parameter(help="The views to write. Default: all.")],
    out: Out = DEFAULT_OUT,
    format: Annotated[Literal["csv", "parquet", "json"], Parameter(help="File format.")] = "csv",
    to: Annotated[Path | None, Parameter(help="Folder to write. Default: OUT/export.")] = None,
    run_id: RunId = None,
) -> int:
    """Write the results as files, one for each view."""
    from warehouse.results.database import FILE_NAME
    from warehouse.results.export import export as write_views

    folder = to or out / "export"
    for file in write_views(out / FILE_NAME, folder, format, list(views) or None, run_id):
        say(file)
    return DONE


@app.command(sort_key=10)
def prune(
    *,
    keep: Annotated[
        int, Parameter(help="Runs to keep of each audit.", validator=validators.Number(gte=1))
    ],
    audit: Annotated[str | None, Parameter(help="Prune only this audit.")] = None,
    out: Out = DEFAULT_OUT,
) -> int:
    """Delete old runs, and the results and pages that only they use."""
    from reports.site import build_report
    from warehouse.results.database import FILE_NAME
    from warehouse.results.prune import prune as prune_warehouse
    from warehouse.results.store import known_keys

    if not (warehouse := out / FILE_NAME).exists():
        say(f"There is no warehouse in {out}. Name its folder with --out.", stderr=True)
        return BAD_INPUT
    with run_lock(out):
        before = warehouse.stat().st_size
        removed, kept = prune_warehouse(warehouse, keep, audit), known_keys(warehouse)
        for file in (out / WEIGHTS).glob("*.parquet"):
            if file.stem not in kept:
                file.unlink()
        build_report(out)
        sizes = f"from {before / 1e6:,.1f} to {warehouse.stat().st_size / 1e6:,.1f} MB"
    say(f"Runs removed: {removed:,}. The warehouse went {sizes}.")
    return DONE


def run_command(arguments: list[str] | None) -> int:
    try:
        return app(arguments, exit_on_error=False) or DONE
    except CycloptsError:  # it has printed the problem
        return BAD_INPUT
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return DONE
    except Exception as error:
        from svengine.errors import SvengineError

        if isinstance(error, SvengineError | OSError):
            say(error, stderr=True)
        else:  # Python would exit with 1, which here promises that the rest is stored
            traceback.print_exc()
        return BAD_INPUT
