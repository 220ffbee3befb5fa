"""Real Chromium, found on PATH. Without one, these tests are skipped."""

import shutil

import pytest

from tests.reports.helpers import HOSTILE, full_run


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def visit(browser):
    """Opens a page from disk. The test fails on a console error, a dialog or any other request."""
    faults, pages = [], []

    def visit(path, **options):
        page = browser.new_page(offline=True, **options)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("requestfailed", lambda request: faults.append(request.url))
        page.on("request", lambda r: r.url.startswith("file:") or faults.append(r.url))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture(scope="module")
def index(browser, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    full_run().report(out)
    run = full_run(drift=0.9)
    run.unit(HOSTILE[2], estimand=HOSTILE[0], directions=HOSTILE, estimate=-1234.5)
    run.unit("long_name_" * 12, term="another_" * 9, directions=("column_" * 12,), estimate=-3.0)
    return run.report(out)
