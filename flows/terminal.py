"""What the commands print. Users' text is printed as text, never as markup or control codes."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from flows.summary import Summary

TOP_ROWS = 10
NEWS_LINES = 5
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: object, stderr: bool = False) -> None:
    Console(stderr=stderr).print(_plain(text), soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(_plain(name), overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    console = Console()
    if not console.is_terminal:  # a pipe or a log has no width to fit
        console.width = 10_000
    console.print(table)


def show_summary(summary: "Summary") -> None:
    if top := summary.top(TOP_ROWS):
        show_table(summary.HEADER, top)
        say("")
    for line in [summary.headline(), *summary.news(NEWS_LINES)]:
        say(line)
    for warning in summary.warnings:
        say(warning, stderr=True)
    say(f"Report: {summary.report}")


def progress_bar() -> Progress:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=Console(stderr=True), refresh_per_second=2)


def _plain(text: object) -> Text:
    return Text(_CONTROL_CODES.sub("\ufffd", str(text)))
