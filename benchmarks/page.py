"""How soon a report is usable in headless Chromium. Usage: python benchmarks/page.py REPORT.html"""

import shutil
import statistics
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

ROUNDS = 5
WATCH = """
window.times = {};
new MutationObserver(() => {
  if (document.querySelector("tr.row")) times.breakdown ??= performance.now();
  if (document.documentElement.dataset.ready) times.timeline ??= performance.now();
}).observe(document, { subtree: true, childList: true, attributes: true });
"""


def main(report: Path) -> None:
    rounds = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(ROUNDS):
            page = browser.new_page(viewport={"width": 1280, "height": 800})
            page.add_init_script(WATCH)
            page.goto(report.resolve().as_uri())
            page.wait_for_function("() => times.timeline")
            rounds.append(page.evaluate("() => times"))
            page.close()
    print(f"{report.stat().st_size / 1e6:.1f} MB")
    for part in rounds[0]:
        print(f"{part}: {statistics.median(each[part] for each in rounds) / 1000:.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
