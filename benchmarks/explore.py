"""How long the live page takes to answer, on GPT-2's months. The target for a turn is 0.5 s.

It times, inside Chromium, from a control's event to the new outputs being on the page. The CPU
time of the server and the browser together is given too, which a busy machine changes less.

Run: python benchmarks/explore.py [SAVED_MANIFOLD] [--picture FILE.png]
"""

import argparse
import os
import shutil
import statistics

import psutil
from playwright.sync_api import sync_playwright

import manifold_steer as ms
from manifold_steer.explore.page import launch
from manifold_steer.explore.workbench import Workbench

PROMPTS = ["Sales rose in", "She was born in", "The trial begins in", "It was published in"]

SECONDS_TO_ANSWER = """
async ([selector, value]) => {
  const shown = () => document.querySelector("#view .turn")?.outerHTML;
  const before = shown(), control = document.querySelector(selector), start = performance.now();
  control.value = value;
  control.dispatchEvent(new Event("input", {bubbles: true}));
  while (shown() === before) await new Promise(resolve => setTimeout(resolve, 5));
  return (performance.now() - start) / 1000;
}
"""


def cpu_seconds():
    process = psutil.Process()
    return sum(sum(x.cpu_times()[:2]) for x in [process, *process.children(recursive=True)])


def measure(tab, name, selector, values):
    before = cpu_seconds()
    seconds = [tab.evaluate(SECONDS_TO_ANSWER, [selector, str(value)]) for value in values]
    cpu = (cpu_seconds() - before) / len(values)
    print(f"| {name} | {statistics.median(seconds):.2f} | {max(seconds):.2f} | {cpu:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("saved", nargs="?", help="months on GPT-2; by default they are fitted")
    parser.add_argument("--picture", help="save a screenshot here")
    options = parser.parse_args()
    model = ms.wrap("gpt2", device="cpu")
    months = ms.load(options.saved) if options.saved else ms.fit(model, ms.concepts.months(), 9)
    page = launch(Workbench(model, {"months": lambda: months}))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        tab = browser.new_page(viewport={"width": 1200, "height": 780})
        tab.goto(page.local_url, timeout=180_000)
        tab.wait_for_selector(".turn", timeout=180_000)
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
        print("| Action | Median s | Slowest s | CPU s |")
        measure(tab, "A turn of the dial", "input[type=range]", [*range(0, 100, 6), 40])
        if options.picture:
            tab.wait_for_timeout(1000)
            tab.screenshot(path=options.picture)
        measure(tab, "A new prompt", "textarea", PROMPTS)
        browser.close()
    page.close()


if __name__ == "__main__":
    main()
