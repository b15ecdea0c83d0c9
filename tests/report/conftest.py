import dataclasses
import shutil

import pytest

from ctsde.report.page import write_page
from ctsde.tests.report.browser import PROGRAMS, Browser
from ctsde.tests.report.example import build_report
from ctsde.tests.report.viewer import Viewer


@pytest.fixture(scope="session", params=list(PROGRAMS))
def browser(request, tmp_path_factory):
    for program in PROGRAMS[request.param]:
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not on PATH")
    browser = Browser(request.param, tmp_path_factory.mktemp(request.param))
    yield browser
    browser.close()


@pytest.fixture(scope="session")
def report():
    return build_report()


@pytest.fixture(scope="session")
def report_path(report, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    write_page(path, report)
    return path


@pytest.fixture
def open_viewer(browser, report, report_path, tmp_path):
    """Opens `report` with some fields changed. Afterwards, checks for errors and requests."""

    def open_page(viewport=(1366, 768), **changes):
        path = tmp_path / "report.html" if changes else report_path
        if changes:
            write_page(path, dataclasses.replace(report, **changes))
        browser.set_viewport(*viewport)
        browser.open(path)
        return Viewer(browser)

    yield open_page
    assert [e for e in browser.list_events("log.entryAdded") if e["type"] == "javascript"] == []
    urls = [event["request"]["url"] for event in browser.list_events("network.beforeRequestSent")]
    assert [url for url in urls if not url.startswith(("file:", "data:"))] == []
