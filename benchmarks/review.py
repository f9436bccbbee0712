"""How long a review of many cases takes to make, to open, and to move on by one case.

    python benchmarks/review.py [CASES]

The cases are small phantoms, but the first is a CT of 512 x 512 x 300. The page is opened from disk
in headless Chromium with the network off. It counts as open once that first case's three planes are drawn.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import legonet
from legonet.io.phantom import artery_phantom

DRAWN = "document.querySelector('#panes').ariaBusy === 'false'"


def make_review(folder, count):
    small = [artery_phantom(seed, shape=(24, 24, 24)) for seed in range(10)]
    pairs = {f"case_{n:04}": small[n % len(small)] for n in range(1, count)}
    scan, mask = artery_phantom(0, shape=(512, 512, 300))
    pairs["case_0000"] = scan, mask  # Its unusual volume puts it first.
    started = time.perf_counter()
    table = legonet.review(pairs, out=folder)
    print(f"Made a review of {len(table):,} cases in {time.perf_counter() - started:.1f} s")
    assert table["case"][0] == "case_0000"
    largest = max(
        file.stat().st_size for file in (folder / "viewer").glob("*.js") if "plotly" not in file.name
    )
    print(
        f"The page has {(folder / 'report.html').stat().st_size / 1e6:.2f} MB, the CT {largest / 1e6:.1f} MB"
    )


def time_page(playwright, folder):
    """Seconds to open it in a new browser, and to show the CT again when coming from another case."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    browser = playwright.chromium.launch(executable_path=program, args=["--enable-unsafe-swiftshader"])
    page = browser.new_context(offline=True, viewport={"width": 1600, "height": 900}).new_page()
    started = time.perf_counter()
    page.goto((folder / "report.html").as_uri(), wait_until="domcontentloaded")
    page.wait_for_function(DRAWN)
    seconds = [time.perf_counter() - started]
    page.wait_for_selector("#solid canvas")
    seconds.append(time.perf_counter() - started)
    for key in ("ArrowRight", "ArrowLeft"):
        page.wait_for_timeout(700)
        started = time.perf_counter()
        page.keyboard.press(key)
        page.wait_for_function(DRAWN)
    seconds.append(time.perf_counter() - started)
    browser.close()
    return seconds


def main(count=1000):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        make_review(Path(folder), int(count))
        runs = [time_page(playwright, Path(folder)) for _ in range(3)]
    for name, seconds in zip(("Open", "Open, with 3D", "Next case"), zip(*runs, strict=True), strict=True):
        print(f"{name:14} {statistics.median(seconds):.2f} s (from {min(seconds):.2f} to {max(seconds):.2f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
