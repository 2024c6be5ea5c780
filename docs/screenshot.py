"""Makes the README's picture, docs/report.png, from the constructed Conv2D step of the tests."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import profan

DOCS = Path(__file__).parent
WIDTH = 1280


def main() -> None:
    sys.path.insert(0, str(DOCS.parent / "tests"))
    from builder import conv_step

    chromium = shutil.which(os.environ.get("PROFAN_CHROMIUM", "chromium"))
    if chromium is None:
        sys.exit("No Chromium: install it, or set PROFAN_CHROMIUM to a browser's path.")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = Path(folder, "report.html")
        profan.load(conv_step().write(Path(folder, "logs"), run="conv2d")).to_html(report)
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        height = page.evaluate("document.querySelector('#breakdown .card').getBoundingClientRect().bottom + 8")
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": height}
        page.screenshot(path=DOCS / "report.png", full_page=True, clip=clip)


if __name__ == "__main__":
    main()
