"""Files on S3-compatible storage, with as much of a path's manners as searching needs."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pyarrow import fs

from warehouse.errors import SourceError
from warehouse.sources.source import Source

_SECONDS = 10, 60  # to connect, and for a stalled answer


class Storage:
    """One service, reached with a study's own keys or else the usual AWS settings."""

    def __init__(self, source: Source, secret: str | None) -> None:
        names = ("access_key", "secret_key", "session_token")
        if secret and ":" not in secret:
            raise SourceError(f"{source.path}: the secret for S3 must read KEY_ID:SECRET_KEY.")
        self._keys = dict(zip(names, secret.split(":", 2), strict=False)) if secret else {}
        self._endpoint = source.endpoint or _first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
        self._region = source.region or _first("AWS_REGION", "AWS_DEFAULT_REGION")
        self.filesystem = fs.S3FileSystem(
            endpoint_override=self._endpoint,
            region=self._region,
            connect_timeout=_SECONDS[0],
            request_timeout=_SECONDS[1],
            **self._keys,
        )

    def delta_options(self) -> dict[str, str]:
        """The same settings, as deltalake names them."""
        names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
        options: dict[str, Any] = dict(zip(names, self._keys.values(), strict=False))
        options |= {"aws_endpoint_url": self._endpoint, "aws_region": self._region}
        options |= {"aws_allow_http": "true" * str(self._endpoint).startswith("http:")}
        return {name: value for name, value in options.items() if value}


@dataclass(frozen=True)
class S3Path:
    key: str  # starts with the bucket
    storage: Storage = field(compare=False, repr=False)
    listed: fs.FileInfo | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(f"{self.key}/{name}", self.storage)

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parts(self) -> list[str]:
        return self.key.split("/")

    @property
    def parents(self) -> list["S3Path"]:
        ends = range(len(self.parts) - 1, 0, -1)
        return [S3Path("/".join(self.parts[:end]), self.storage) for end in ends]

    def is_dir(self) -> bool:
        return self._type == fs.FileType.Directory

    def is_file(self) -> bool:
        return self._type == fs.FileType.File

    def iterdir(self) -> list["S3Path"]:
        found = self.storage.filesystem.get_file_info(fs.FileSelector(self.key))
        return [S3Path(each.path, self.storage, each) for each in found]

    def read_bytes(self) -> bytes:
        with self.storage.filesystem.open_input_stream(self.key) as stream:
            return stream.read()

    def resolve(self) -> "S3Path":
        return self  # there are no links

    @cached_property
    def _type(self) -> fs.FileType:
        return (self.listed or self.storage.filesystem.get_file_info(self.key)).type


def _first(*variables: str) -> str | None:
    return next(filter(None, map(os.getenv, variables)), None)
