import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import sync_playwright
from support import ROOT, need

FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    with ThreadPoolExecutor(1) as pool:
        path = pool.submit(runpy.run_path(str(ROOT / "tools/get_browser.py"))["find"]).result()
    if not path:
        need("no Chromium or Chrome could be found or installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def offline(browser):
    """Opens a report with no network, and fails on any request, script error or alert."""
    context, trouble = browser.new_context(offline=True), []

    def open_report(path):
        page = context.new_page()
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        page.locator(".js-plotly-plot .main-svg").first.wait_for()
        return page

    yield open_report
    context.close()
    assert not trouble
