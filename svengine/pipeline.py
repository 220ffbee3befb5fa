"""Running an audit spec from Python, as a subflow when the caller is a Prefect flow.

The audit runs in a process of its own. That keeps our `flows`, `reports` and `warehouse` packages
apart from any of the caller's by those names, and keeps Prefect out of this package's imports.
"""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from svengine.errors import SvengineError

Row = dict[str, Any]


@dataclass(frozen=True)
class Summary:
    """A stored run. Each row is a dictionary of the columns of a view of the warehouse."""

    headline: str  # the run in one line of counts
    exit_code: int  # that `svengine run` would give
    causes: list[str]  # its failures and tripped gates; empty if the run is green
    run: Row  # of `runs`
    ranking: list[Row]  # of `rankings`: whole studies by rank, then parts
    failures: list[Row]
    skipped: list[Row]
    changes: list[Row]
    pools: list[Row]  # of `meta_analyses`
    report: Path
    warnings: list[str]  # such as a notification that was not sent


def run_spec(
    spec: str | Path,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    dask: str | None = None,
    force: bool = False,
    fail_on: str | Sequence[str] = (),
) -> Summary:
    """Do what `svengine run` does, and return the summary.

    Called inside a Prefect flow, the run is a subflow of it. The subflow fails if a unit does or a
    gate trips, and the summary is returned all the same, so that the caller decides what follows.
    If no run could be stored, as when the spec is wrong, `SvengineError` is raised.

    Args:
        spec: The path of an audit.toml.
        out, workers, dask, force: As the command's options of those names.
        fail_on: One gate, or several.

    >>> run_spec("no such audit.toml")
    Traceback (most recent call last):
    svengine.errors.SvengineError: Cannot read the spec no such audit.toml: there is no such file.

    Reference: docs/scheduling.md, "As a subflow of your own flow".
    """
    parent, settings = _calling_flow()
    installed = str(Path(__file__).parents[1])  # first, so that `flows` means ours
    search_path = os.pathsep.join(filter(None, [installed, os.getenv("PYTHONPATH")]))
    gates = [fail_on] if isinstance(fail_on, str) else list(fail_on)
    options = {"spec": spec, "folder": out, "workers": workers, "dask": dask, "force": force}
    with TemporaryDirectory() as private:
        answer = Path(private) / "answer"
        request = {"options": options | {"fail_on": gates}, "parent": parent, "answer": answer}
        command = [sys.executable, "-P", "-m", "flows.cli.subflow"]
        with subprocess.Popen(
            [*command, json.dumps(request, default=str)],
            env=os.environ | settings | {"PYTHONPATH": search_path},
            stdin=subprocess.PIPE,  # it stops when this closes, however we end
        ) as process:
            code = process.wait()
        if not answer.exists():
            raise SvengineError(f"The audit of {spec} was stopped, with the exit code {code}.")
        result = pickle.loads(answer.read_bytes())
    if isinstance(result, str):
        raise SvengineError(result)
    return result


def _calling_flow() -> tuple[str | None, dict[str, str]]:
    """The caller's flow run and its Prefect settings. A caller that has any has loaded Prefect."""
    context = sys.modules.get("prefect.context")
    if context is None:
        return None, {}
    settings = context.get_settings_context().settings.to_environment_variables(exclude_unset=True)
    if (caller := context.FlowRunContext.get()) is None:
        return None, settings
    # With no API configured, the caller's flow has started a temporary one.
    return str(caller.flow_run.id), settings | {"PREFECT_API_URL": str(caller.client.api_url)}
