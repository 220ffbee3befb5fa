"""What a run is asked to do, beside what its spec says."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from flows.folder import DEFAULT_OUT

Gate = Literal[  # of --fail-on
    "fragile",
    "change",
    "reversed",
    "skipped",
    "violated",
    "not_significant",
    "undetermined",
    "no_directions",
    "stable",
]


@dataclass(frozen=True)
class Options:
    """The options of `svengine run`."""

    spec: Path
    folder: Path | None = None  # as given with --out
    workers: int | None = None
    dask: str | None = None
    force: bool = False
    fail_on: tuple[Gate, ...] = ()

    @property
    def out(self) -> Path:
        return (self.folder or self.spec.parent / DEFAULT_OUT).absolute()
