"""Where a study's rows come from: the keys of the audit spec that say what to read, and how."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
)

Kind = Literal["number", "text", "date", "other"]  # of a column

SMALL_BYTES = 5_000_000  # a file this small is read in less time than a database takes to open
DUCKDB_ENDINGS = (".duckdb", ".ddb", ".db")


class Url(str):
    """The address of rows on S3 or in PostgreSQL. It never holds a password."""

    @property
    def is_s3(self) -> bool:
        return self.startswith("s3")

    @property
    def name(self) -> str:
        return self.rstrip("/").rpartition("/")[2]


def _location(path: object, info: ValidationInfo) -> Path | Url:
    """A URL as it is, or a path from the spec's folder."""
    if not isinstance(path, str | Path):
        raise ValueError("give a path or a URL, in quotes.")
    if not (scheme := re.match(r"([\w+]{2,})://", str(path))):
        return (info.context or {}).get("folder", Path()) / Path(path).expanduser()
    _without_password(str(path))
    if scheme[1] not in ("s3", "s3a", "postgresql", "postgres"):
        raise ValueError("only URLs that start with s3:// or postgresql:// can be read.")
    return Url(path)


def _without_password(url: str) -> str:
    if re.search(r"://[^/]*:.*@|[?&]\w*(password|secret|token|signature)\w*=", url, re.I):
        raise ValueError(
            "the URL holds a password, and the warehouse keeps the spec's text. Leave it to the "
            "environment, or name it with `credentials`."
        )
    return url


def _credentials(given: object) -> dict[str, str]:
    """Its own message, since the usual one would repeat a password that was typed here."""
    if isinstance(given, dict) and [*given] in (["env"], ["prefect"]):
        return {where: str(name) for where, name in given.items()}
    raise ValueError('write { env = "VARIABLE" } or { prefect = "secret-block" }.')


def as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, Field(min_length=1)]


class SourceKeys(BaseModel):
    """What to read, and what is done to the rows: `rename`, then `derive`, then `where`."""

    path: Annotated[Path | Url, PlainValidator(_location)]
    table: str | None = None
    query: str | None = None
    sheet: str | None = None
    rename: dict[str, Name] = {}
    derive: dict[str, str] = {}
    where: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_row: Annotated[int, Field(ge=1)] | None = None
    missing: Annotated[list[str], BeforeValidator(as_list)] = []
    text: Annotated[list[Name], BeforeValidator(as_list)] = []
    labels: bool = False
    credentials: Annotated[dict[str, str], PlainValidator(_credentials)] = {}  # where they are
    endpoint: Annotated[str, AfterValidator(_without_password)] | None = None
    region: str | None = None


class Source(SourceKeys):
    """The rows of one named study."""

    name: str
    split_by: str | None = None
    only: list[str] = []  # of the files that `path` means, if not all: by their names below it
    # Gives a Prefect secret by its name, in whichever process reads, so that no secret is sent.
    load_secret: Callable[[str], Any] | None = Field(default=None, repr=False)

    @property
    def sql(self) -> str:
        """All its expressions."""
        return "\n".join([self.where or "", *self.derive.values()])

    @property
    def runs_sql(self) -> bool:
        """A DuckDB file's table may be a view."""
        return bool(self.where or self.derive) or self.path.name.lower().endswith(DUCKDB_ENDINGS)

    def small_file_bytes(self) -> int | None:
        """Its size, if it is one small file on this machine."""
        with suppress(OSError, ValueError):
            about = Path(self.path).stat()
            if S_ISREG(about.st_mode) and about.st_size <= SMALL_BYTES:
                return about.st_size
        return None

    def keeps_text(self, column: str) -> bool:
        """Whether `text` lists this column of the file, under its old name or its new one."""
        return column in self.text or self.rename.get(column) in self.text
