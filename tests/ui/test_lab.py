"""The explorer in real JupyterLab, as `gptlab lab` starts it."""

import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import jupyter_server

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    command = [Path(sys.executable).with_name("gptlab"), "lab", home / "notebooks", "--no-browser"]
    with jupyter_server(command, home) as server:
        yield server


@pytest.fixture(scope="module")
def page(browser, server):
    page = browser.new_page(viewport={"width": 1400, "height": 3000})
    page.goto(f"{server['url']}?token={server['token']}")
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_role("menu").get_by_text("Run All Cells", exact=True).click()
    expect(page.get_by_text("Done.", exact=True)).to_be_visible()
    return page


def curves(page):
    return page.locator(".js-plotly-plot").first.locator(".scatterlayer .js-line")


def slide(page, name, value):
    readout = page.locator(f".widget-slider:has(label:text-is('{name}')) .widget-readout")
    readout.fill(str(value))
    readout.press("Enter")


def test_the_server_is_on_localhost_with_a_token(server):
    assert server["hostname"] == "127.0.0.1" and server["token"]


def test_changing_the_form_and_pressing_run_adds_a_curve_and_logits(page):
    expect(curves(page)).to_have_count(4)
    slide(page, "n_layer", 2)
    page.get_by_label("strategy").select_option("enumerated")
    expect(page.get_by_text("10,736,064 random parameters")).to_be_visible()
    page.locator("button.jupyter-button", has_text="Run").click()
    expect(curves(page)).to_have_count(5)
    expect(
        page.get_by_role("feed").get_by_text("Logits of gpt2 192w 2l 6h 768i, e")
    ).to_be_visible()


def test_a_run_can_be_cancelled(page):
    before = curves(page).count()
    slide(page, "n_layer", 40)
    page.locator("button.jupyter-button", has_text="Run").click()
    expect(page.get_by_text("Converting")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("Cancelled.")).to_be_visible()
    expect(page.locator("button.jupyter-button", has_text="Run")).to_be_enabled()
    assert curves(page).count() == before


def test_jupyterlabs_own_export_works_offline(page, offline, tmp_path):
    page.get_by_role("menuitem", name="File", exact=True).click()
    page.get_by_role("menu").get_by_text("Save and Export Notebook As").hover()
    page.locator(".lm-Menu-itemLabel").get_by_text(re.compile("^html$", re.I)).click()
    page.get_by_label("Sanitize HTML output").uncheck()
    with page.expect_download() as download:
        page.locator(".jp-Dialog .jp-mod-accept").click()
    download.value.save_as(report := tmp_path / "lab.html")
    exported = offline(report)
    assert curves(exported).count() == curves(page).count()
    assert "vocab_size" in exported.locator("table").first.inner_text()
