"""Saves a plotly figure as a picture for the manual."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright
from plotly.graph_objects import Figure


def save(figure: Figure, path: Path, height: int) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": height})
        page.set_content(figure.to_html(config={"staticPlot": True}))
        page.locator(".plot-container").screenshot(path=path)
