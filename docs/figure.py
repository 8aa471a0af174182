"""Draws the README's figure: python docs/figure.py. It needs Chromium and the dev extra."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import manifold_steer as ms
from manifold_steer.report.output_figures import outputs_along

months = ms.fit("gpt2", ms.concepts.months(), layer=10)
result = ms.compare("gpt2", months, paths=["manifold", "linear"], pairs=[("January", "June")])
figure = outputs_along(result.examples).update_layout(width=900, height=360)
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(offline=True, device_scale_factor=1.5)
    page.set_content(figure.to_html(config={"staticPlot": True}))
    page.locator(".svg-container").screenshot(path=Path(__file__).parent / "months.png")
