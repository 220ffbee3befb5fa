import pytest

from tests.reports.helpers import full_run


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    """The report of a second run, in which one estimate has moved. Tests only read it."""
    out = tmp_path_factory.mktemp("report")
    full_run().report(out)
    return full_run(drift=0.9).report(out)
