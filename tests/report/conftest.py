import shutil
from functools import cache

import pytest

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="install playwright to test the report in a browser")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("put chromium on PATH to test the report in a browser")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def tab(browser):
    """Returns the page with or without scripts, and what has gone wrong in it. A new page for each test is slow."""

    @cache
    def tab(scripts):
        page, trouble = browser.new_page(offline=True, java_script_enabled=scripts), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: trouble.append(request.url))
        return page, trouble

    return tab


@pytest.fixture
def show(tab, tmp_path):
    """Opens HTML from a file, and fails the test on any script error, dialog or request for something else."""
    path, seen = tmp_path / "report.html", []

    def show(html, viewport=None, java_script_enabled=True):
        path.write_text(html, encoding="utf-8")
        page, trouble = tab(java_script_enabled)
        seen.append(trouble)
        page.set_viewport_size(viewport or {"width": 1280, "height": 720})
        page.emulate_media(media="screen")
        page.mouse.move(0, 0)
        page.goto(path.as_uri())
        return page

    yield show
    unexpected = [one for trouble in seen for one in trouble if one != path.as_uri()]
    for trouble in seen:
        trouble.clear()
    assert not unexpected
