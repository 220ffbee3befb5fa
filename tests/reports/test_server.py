import shutil
from http.client import HTTPConnection
from threading import Thread

import pytest

from reports.server import report_server
from svengine.errors import SvengineError
from tests.reports.helpers import linked


@pytest.fixture(scope="module")
def server(index, tmp_path_factory):
    out = tmp_path_factory.mktemp("served")
    shutil.copytree(index.parents[1], out, dirs_exist_ok=True)
    (out / "report" / "leak").symlink_to(out / "warehouse.duckdb")
    (out / "report" / "outside").symlink_to(out)
    with report_server(out) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def get(server, path, **headers):
    connection = HTTPConnection(*server.server_address)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_serves_the_report_on_loopback(server, index):
    assert server.server_address[0] == "127.0.0.1"
    assert get(server, "/") == (200, index.read_bytes())
    page = linked(index, "#ranking", "sites")
    assert get(server, f"/pages/{page.name}") == (200, page.read_bytes())


@pytest.mark.parametrize(
    "path",
    [
        "/warehouse.duckdb",
        "/../warehouse.duckdb",
        "/%2e%2e/warehouse.duckdb",
        "/leak",
        "/outside/warehouse.duckdb",
        "/pages/",
        "/%00",
    ],
)
def test_serves_nothing_else(server, path):
    assert get(server, path)[0] == 404


def test_answers_only_to_its_own_name(server):
    assert get(server, "/", Host="reports.invalid")[0] == 403
    assert get(server, "/", Host=f"localhost:{server.server_port}")[0] == 200


def test_errors_name_their_cause(server, index, tmp_path):
    with pytest.raises(SvengineError, match="no report"):
        report_server(tmp_path)
    with pytest.raises(SvengineError, match=f"port {server.server_port}"):
        report_server(index.parents[1], server.server_port)
