"""The review page in Chromium, opened from disk with the network off."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import grid_of
from PIL import Image
from shapes import restored

import legonet
from legonet.io.reviews import read_review
from legonet.report import review_data

NAMES = ["<script>window.ran=1<", "=1+1", 'Prüfung, "测试"']
LABEL = "</script><img src=x onerror=window.ran=1>"
BLUE = (0x2F, 0x8F, 0xE0)


def case():
    """A bright block with its mask at the patient's right, front and top, stored in another order."""
    grid = grid_of((40, 30, 12), (1, 1, 3))
    data = np.zeros(grid.shape, np.uint8)
    data[29:36, 21:26, 8:11] = 1
    images = legonet.Volume(data=data * 100, grid=grid), legonet.Mask(data=data, grid=grid, labels={1: LABEL})
    return [restored(image, (2, 0, 1), (0, 1)) for image in images]


def open_review(browser, folder):
    scan, mask = case()
    legonet.review(dict.fromkeys(NAMES, mask), scans=dict.fromkeys(NAMES, scan), out=folder)
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("requestfailed", lambda request: problems.append(request.url))
    page.goto((folder / "report.html").as_uri())
    press(page)
    yield page
    assert (problems, page.evaluate("window.ran")) == ([], None)
    page.close()


@pytest.fixture
def page(browser, tmp_path):
    yield from open_review(browser, tmp_path)


def press(page, *keys):
    for key in (*keys, None):
        page.wait_for_selector("#panes[aria-busy=false]")
        if key:
            page.keyboard.press(key)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def pixels(page, pane):
    return np.array(Image.open(io.BytesIO(page.locator(f"#{pane}").screenshot())).convert("RGB"), int)[
        4:-4, 4:-4
    ]


def outline(image):
    return np.abs(image - BLUE).sum(axis=-1) < 40


def test_the_right_front_top_is_drawn_by_those_letters(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(review_data, "DETAIL_VOXELS", 3000)  # two layers, as for a large scan
    monkeypatch.setattr(review_data, "MARGIN_MM", 6)
    for page in open_review(browser, tmp_path):
        press(page, "z")
        for pane, left, top in (("axial", "R", "A"), ("sagittal", "A", "S"), ("coronal", "R", "S")):
            assert page.locator(f"#{pane} .left, #{pane} .top").all_inner_texts() == [left, top]
            image = pixels(page, pane)
            image[:25] = 0  # the caption
            drawn, bright = np.argwhere(outline(image)), np.argwhere(image.min(axis=-1) > 240)
            assert (drawn.max(axis=0) < np.array(image.shape[:2]) / 2).all()
            assert np.abs(np.median(bright, axis=0) - (drawn.min(axis=0) + drawn.max(axis=0)) / 2).max() < 3


def test_slices_outline_and_surface_answer_to_keys_and_mouse(page):
    caption = page.locator("#axial > span")
    assert caption.inner_text() == "axial 10 of 12, z = 27.0 mm"
    press(page, "o")
    assert not outline(pixels(page, "axial")).any()
    press(page, "o", "ArrowUp")
    assert outline(pixels(page, "axial")).any()
    page.hover("#axial")
    page.mouse.wheel(0, -100)
    page.wait_for_selector("text=axial 12 of 12")
    assert not outline(pixels(page, "axial")).any()
    press(page, "z")
    box = page.locator("#coronal").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] * (1 - 2.5 / 12))
    page.wait_for_selector("text=axial 3 of 12")

    page.wait_for_selector("#solid canvas")
    before = pixels(page, "solid")
    assert (before[..., 2] > before[..., 0] + 50).mean() > 0.02
    page.drag_and_drop(
        "#solid",
        "#solid",
        source_position={"x": 200, "y": 150},
        target_position={"x": 300, "y": 170},
        steps=4,
    )
    assert (pixels(page, "solid") != before).any(axis=-1).mean() > 0.02


def test_decisions_and_levels_survive_a_reload_and_come_back_as_csv(page, tmp_path):
    assert page.locator("#list span:first-child").all_inner_texts() == NAMES
    assert page.locator("#key").inner_text() == LABEL
    press(page, "u", "ArrowDown", "l", "a", "R")
    page.reload()
    press(page, "ArrowUp", "l", "ArrowDown", "u")  # An upper level below the lower one is not taken.
    assert page.locator("#name").inner_text() == NAMES[2]
    assert page.locator("#tally").inner_text() == "1 accepted, 1 rejected, 1 to go, 3 not saved"
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    assert pd.read_csv(tmp_path / "decisions.csv")["case"].tolist() == [NAMES[0], "'=1+1", NAMES[2]]
    review = read_review(tmp_path)
    assert review.decisions == {NAMES[0]: "accept", NAMES[1]: "reject"}
    levels = {name: (own.upper_mm, own.lower_mm) for name, own in review.levels.items()}
    assert levels == {NAMES[0]: (27, 24), NAMES[2]: (None, 30)}
