import numpy as np
import pandas as pd
import pytest
from helpers import cube, grid_of
from PIL import Image

import legonet
from legonet import Mask, Volume
from legonet.analysis.metrics import score_case
from legonet.analysis.summary import summarise
from legonet.report.accuracy import TrainingStory, accuracy_report

GRID = grid_of((12, 12, 12))
NAMES = {1: "<script>window.ran=1</script>", 2: "=1+1 $x^$"}
CASES = ["<script>", "=1+1", "plain"]
CURVE = pd.DataFrame(
    {"fold": [0, 0, 1, 1], "stage": "all", "step": [0, 1] * 2, "seconds": 0, "loss": [1, 0.5] * 2}
)


def masks(shift):
    data = cube(GRID.shape) + np.roll(cube(GRID.shape, 2), 5, axis=0)
    return {
        case: Mask(data=np.roll(data, shift * n, axis=2), grid=GRID, labels=NAMES)
        for n, case in enumerate(CASES)
    }


@pytest.fixture
def visit(browser):
    """Open a page with the network off, and fail on any request for it or any script error."""
    faults = []
    with browser.new_page() as page:
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))

        def go(path):
            page.goto(path.as_uri())
            assert page.evaluate("document.images.length && [...document.images].every(i => i.naturalWidth)")
            assert page.evaluate("[window.ran, document.scripts.length]") == [None, 1]
            return page

        yield go
    assert not faults


def test_accuracy_page_keeps_names_as_text_sorts_and_gives_figures(visit, tmp_path):
    scans = dict.fromkeys(CASES, Volume(data=cube(GRID.shape), grid=GRID))
    legonet.evaluate(masks(1), masks(0), scans=scans, protocol="volume", out=tmp_path / "out")
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    assert "'=1+1" in set(scores["case"]) and f"'{NAMES[2]}" in set(scores["name"])

    page = visit(tmp_path / "out/report.html")
    assert page.inner_text(".result").startswith("Mean Dice is 0.750")
    assert "larger of the two directed 95th percentiles" in page.inner_text("main")
    assert page.locator("h3").all_inner_texts() == [
        "Worst case: plain, Dice 0.500",
        "Median case: =1+1, Dice 0.750",
        "Best case: <script>, Dice 1.000",
    ]
    table = page.locator("h2:text('Every case') + div")
    for _ in range(2):
        table.get_by_text("Dice").click()
    assert table.locator("td").all_inner_texts()[:3] == ["<script>", NAMES[1], "1.000"]

    for kind in ("png", "svg"):
        with page.expect_download() as download:
            page.click(f"figure:has([data-name=worst-slices]) [data-save={kind}]")
        download.value.save_as(tmp_path / download.value.suggested_filename)
    with Image.open(tmp_path / "worst-slices.png") as picture:
        assert picture.info["dpi"] == pytest.approx((300, 300), abs=0.01)
        assert picture.width == pytest.approx(170 / 25.4 * 300, abs=3)
        red, green, blue = np.asarray(picture.convert("RGB"), int).T
        assert np.mean((red > 200) & (green > 170) & (blue < 90)) > 0.001  # the overlay's yellow
    assert "&lt;script&gt;" in (tmp_path / "worst-slices.svg").read_text(encoding="utf-8")


def test_agreement_pages_keep_names_as_text(visit, tmp_path):
    legonet.agree({"<script>": masks(0), "=1+1": masks(1)}, model=masks(2), out=tmp_path / "readers")
    cells = visit(tmp_path / "readers/report.html").locator("td").all_inner_texts()
    assert {"<script>", "=1+1", *NAMES.values()} <= set(cells)
    assert "'=1+1" in set(pd.read_csv(tmp_path / "readers/scores.csv")["second"])
    legonet.agree(model=masks(0), corrected=masks(1), out=tmp_path / "edits")
    assert "not accuracy" in visit(tmp_path / "edits/report.html").inner_text(".result")


def test_run_with_nothing_held_out_says_so_and_tells_its_story(visit, tmp_path):
    story = TrainingStory([("spacing", (1, 1, 3), "the median")], CURVE, "It was trained.")
    html = accuracy_report(pd.DataFrame(), summarise(pd.DataFrame()), None, title="Run", training=story)
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    text = visit(tmp_path / "report.html").inner_text("main")
    assert all(part in text for part in ("accuracy is unknown", "(1, 1, 3)", "the median", "It was trained."))


def test_page_stays_small_for_many_cases_and_labels():
    data = (np.arange(12**3) // 17).clip(0, 100).reshape(GRID.shape)
    mask = Mask(data=data, grid=GRID)
    rows = pd.DataFrame(score_case(mask, mask, {n: f"part {n}" for n in range(1, 101)}))
    scores = pd.DataFrame({"case": [f"case {n}" for n in range(1000)]}).merge(rows, how="cross")
    scores["dice"] = np.random.default_rng(0).beta(9, 2, len(scores))
    loaded = []
    html = accuracy_report(
        scores, summarise(scores), lambda case: loaded.append(case) or (None, mask, mask), title=""
    )
    assert len(html) < 2_000_000 and len(loaded) == 3
    assert "first 600 rows of 100,000" in html
