"""A Prefect server of our own, on loopback and behind a password, that lives as long as we do."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from filelock import FileLock

from flows.folder import private_folder

HOME = ".prefect"  # inside the output folder
HOST = "127.0.0.1"
START_SECONDS = 300  # a first start takes ten, and far more on a machine that is overloaded
STOP_SECONDS = 5  # before it is killed; less than the whole clean-up may take
SETTLE_SECONDS = 0.3  # for the server to take in the last events, which it writes as it stops


class Server:
    """Begins to start at once, with its state in `home`. `wait` returns when it answers."""

    def __init__(self, home: Path, scheduling: bool = False) -> None:
        self.home, self.scheduling = private_folder(home), scheduling
        self.password_file = home / "password"
        # Held until the server answers, since two first starts would both create the database.
        self._starting = FileLock(home / "start.lock", thread_local=False)
        self._first_start = home / "first-start"
        with socket.socket() as probe:
            probe.bind((HOST, 0))
            self.port = probe.getsockname()[1]
        self.address = f"http://{HOST}:{self.port}"
        self.start()

    def start(self) -> None:
        """Also after it has died, with the same address and password."""
        self._starting.acquire()
        if self._first_start.exists():  # cut short: the database is half built, and holds nothing
            for file in [*self.home.glob("prefect.db*"), self.home / "memo_store.toml"]:
                file.unlink(missing_ok=True)
        if not (self.home / "prefect.db").exists():
            self._first_start.touch()
        self.password_file.touch()
        self.password_file.chmod(0o600)
        self.password = self.password_file.read_text().strip()
        if not self.password:
            self.password = f"svengine:{secrets.token_urlsafe(24)}"
            self.password_file.write_text(self.password + "\n")
        # -P keeps a `flows` package in the current folder from hiding ours.
        command = [sys.executable, "-P", "-m", "flows.deployment.server_process"]
        with (self.home / "server.log").open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "server", "start", "--host", HOST, "--port", str(self.port)],
                cwd=self.home,
                env=self._environment(),
                stdin=subprocess.PIPE,  # closes when we die, however that happens
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C reaches us alone, so that the run can be recorded
            )

    def wait(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self._answers():
            if self.has_died() or time.monotonic() > deadline:
                self._process.kill()
                self._starting.release()
                free = shutil.disk_usage(self.home).free // 2**20
                raise ConnectionError(
                    f"The Prefect server did not start ({free:,} MB of disk are free). See "
                    f"{self.home / 'server.log'}. Deleting {self.home} resets it and loses no "
                    "audit result."
                )
            time.sleep(0.05)
        self._first_start.unlink(missing_ok=True)
        self._starting.release()

    def has_died(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        if not self._starting.is_locked:  # one that has not answered yet has nothing to save
            time.sleep(SETTLE_SECONDS)
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        self._process.kill()
        self._process.wait(STOP_SECONDS)
        self._starting.release()

    def _answers(self) -> bool:
        try:
            with closing(HTTPConnection(HOST, self.port, timeout=5)) as connection:
                connection.request("GET", "/api/health")
                return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False

    def _environment(self) -> dict[str, str]:
        """None of the user's Prefect settings is passed on: one of them may name their database."""
        inherited = {k: v for k, v in os.environ.items() if not k.upper().startswith("PREFECT_")}
        return inherited | {
            "PREFECT_HOME": str(self.home),
            # Other users can read a process's command line, but not its environment.
            "PREFECT_SERVER_API_AUTH_STRING": self.password,
            "PREFECT_API_AUTH_STRING": self.password,  # for the server's calls to itself
            "PREFECT_SERVER_UI_ENABLED": str(self.scheduling),
            # Only the UI lists block types. Saving a block registers its own.
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(self.scheduling),
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": str(self.scheduling),
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.home / "ui"),
            "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": str(self.scheduling),
            "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": str(self.scheduling),
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
            # Whole seconds: a fraction is rounded down to 0, and the idle server then fills a core.
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
            "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",  # after 90 days
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self.address,
            # No reports of usage.
            "DO_NOT_TRACK": "1",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
            "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
        }
