import base64
import io
import itertools
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import grid_of
from PIL import Image
from scipy.spatial.transform import Rotation

from legonet.core.image import Grid, Mask, Orientation, Volume
from legonet.report import panels
from legonet.report.sheet import ERROR_KEY, letters, rgb
from legonet.report.slices import cut
from legonet.report.surfaces import solid_views

GRID = grid_of((20, 24, 10), (1, 1, 3))
EDGES = {"axial": "RLAP", "coronal": "RLSI", "sagittal": "APSI"}  # left, right, top, bottom


def corner_case():
    """A block towards the patient's right, front and head; the prediction is one voxel further left."""
    reference = np.zeros(GRID.shape, np.uint8)
    reference[14:18, 17:22, 6:9] = 1
    scan = np.random.default_rng(0).normal(size=GRID.shape) + 9 * reference
    masks = [Mask(data=data, grid=GRID) for data in (reference, np.roll(reference, -1, axis=0))]
    return Volume(data=scan, grid=GRID), *masks


def pixels(layer):
    png = base64.b64decode(re.search('base64,([^"]+)', layer)[1])
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGBA")).astype(int)


def edge_letters(tile):
    return [letters(side) for side in (-tile.right, tile.right, tile.up, -tile.up)]


def test_right_front_and_head_are_where_the_letters_say():
    scan, reference, _ = corner_case()
    slices = cut(scan, [reference])
    assert [part.plane for part in slices] == list(EDGES)
    for part in slices:
        tile = part.labelled(0, [1])
        assert "".join(edge_letters(tile)) == EDGES[part.plane]
        grey, painted = map(pixels, tile.layers)
        inside = painted[..., 3] > 0
        assert (np.argwhere(inside).mean(axis=0) < 0.3 * np.array(inside.shape)).all()  # top left
        assert grey[inside, 0].min() > grey[~inside, 0].max()


def test_thick_slices_keep_their_true_shape():
    scan, reference, _ = corner_case()
    assert [part.plain().size_mm for part in cut(scan, [reference])] == [(20, 24), (20, 30), (24, 30)]


def test_any_storage_order_gives_the_same_pictures():
    def pictures(scan, reference, prediction):
        solids = panels.solids({"a": prediction, "b": reference})
        return panels.four_columns(scan, reference, prediction).svg, solids.svg

    case = corner_case()
    expected = pictures(*case)
    flips = itertools.cycle([(0,), (1, 2), (), (2,), (0, 1, 2), (1,), (0, 2), (0, 1)])
    for order in [*itertools.permutations(range(3))] * 2:
        turn = Orientation(order=order, flipped=next(flips))
        stored = [replace(item, data=turn.apply(item.data).copy(), grid=turn.of_grid(GRID)) for item in case]
        assert pictures(*stored) == expected


def test_overlay_is_yellow_where_right_green_where_missed_and_purple_where_excess():
    scan, *masks = corner_case()
    axial = cut(scan, masks)[0]
    row = pixels(axial.errors(0, 1).layers[-1])[4, 2:7, :3]  # x = 17 down to 13
    colours = {meaning: rgb(colour) for colour, meaning in ERROR_KEY}
    assert row.tolist() == [colours[kind] for kind in ["missed", *["correct"] * 3, "excess"]]
    assert colours["correct"][2] < 50 and np.argmax(colours["missed"]) == 1 == np.argmin(colours["excess"])


def test_oblique_slice_gets_two_letters():
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("z", 30, degrees=True).as_matrix()
    mask = replace(corner_case()[1], grid=Grid(shape=GRID.shape, affine=affine))
    assert edge_letters(cut(None, [mask])[0].plain()) == ["RA", "LP", "AL", "PR"]


def test_tilted_gantry_draws_a_parallelogram():
    affine = GRID.affine.copy()
    affine[1, 2] = 1  # each slice lies 1 mm further forward, so lower rows lie further back, to the right
    mask = replace(corner_case()[1], grid=Grid(shape=GRID.shape, affine=affine))
    tile = cut(None, [mask])[2].labelled(0, [1])
    assert "matrix(1.00000 0.00000 1.00000 3.00000 0.00000 0.00000)" in tile.layers[0]
    assert tile.size_mm == (34, 30)


def test_3d_view_has_true_proportions_and_hides_what_is_behind():
    data = np.zeros(GRID.shape, np.uint8)
    data[4:16, 2:4, 2:8] = 1  # blue, at the back: 12 mm wide and 18 mm high
    data[13:16, 10:12, 7] = 2  # orange, in front of its upper right corner: 3 mm square
    (tile,) = solid_views([Mask(data=data, grid=GRID)], [1, 2])["front"]
    assert "".join(edge_letters(tile)) == "RLSI"
    picture = pixels(tile.layers[0])
    assert (picture[..., 3] == 255).all()
    assert picture.shape[1] / picture.shape[0] == pytest.approx(12 / 18, abs=0.01)
    orange = np.argwhere(picture[..., 0] > picture[..., 2]) / picture.shape[:2]
    assert [*orange.min(axis=0), *orange.max(axis=0)] == pytest.approx([0, 0, 1 / 6, 1 / 4], abs=0.02)


@pytest.mark.parametrize(("shape", "planes"), [((9, 9, 9), 3), ((9, 9, 1), 1)])
@pytest.mark.parametrize("fill", [0, 1])
def test_empty_full_and_flat_cases_are_drawn_with_names_as_text(shape, planes, fill):
    mask = Mask(data=np.full(shape, fill), grid=grid_of(shape), labels={1: "<script>"})
    scan = Volume(data=np.full(shape, np.nan if fill else 5.0), grid=mask.grid)
    assert len(cut(scan, [mask])) == planes
    for picture in (panels.side_by_side(scan, mask, {"a&b": mask}), panels.solids({"a&b": mask})):
        assert {"<script>", "a&b"} <= set(ElementTree.fromstring(picture.svg).itertext())
