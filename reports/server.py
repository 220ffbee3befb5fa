"""Serving the report's folder, and nothing else, to this machine alone."""

from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from reports.folder import FOLDER_NAME, INDEX
from reports.site import ReportError

_LOOPBACK = "127.0.0.1"


def report_server(out: Path, port: int = 0) -> ThreadingHTTPServer:
    """A server bound to loopback, ready for `serve_forever`. Port 0 takes any free port."""
    folder = (out / FOLDER_NAME).resolve()
    if not (folder / INDEX).is_file():
        raise ReportError(f"There is no report in {out}. Run an audit first, or check --out.")
    try:
        return ThreadingHTTPServer((_LOOPBACK, port), partial(_Handler, directory=str(folder)))
    except (OSError, OverflowError) as error:
        raise ReportError(f"Cannot serve on port {port}: {error}. Choose another.") from error


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self) -> Any:
        # A web site could otherwise read the report by pointing its own name at loopback.
        if self.headers.get("Host", "").partition(":")[0].lower() not in (_LOOPBACK, "localhost"):
            return self.send_error(HTTPStatus.FORBIDDEN, "Use localhost or 127.0.0.1")
        if self.path.partition("?")[0] == "/":
            self.path = f"/{INDEX}"
        if not self._is_report_file():
            return self.send_error(HTTPStatus.NOT_FOUND)
        # Dates count whole seconds, so they cannot tell a rebuilt index from the cached one.
        del self.headers["If-Modified-Since"]
        return super().send_head()

    def _is_report_file(self) -> bool:
        try:
            file = Path(self.translate_path(self.path)).resolve()
            return file.is_relative_to(self.directory) and file.is_file()
        except (OSError, ValueError, RuntimeError):  # too long, a null byte, a loop of links
            return False

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")
        self.send_header("X-Content-Type-Options", "nosniff")
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the terminal quiet."""
