import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import cube, grid_of, grids
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from legonet.analysis import distances
from legonet.analysis.metrics import score_case
from legonet.analysis.summary import summarise
from legonet.core.errors import InputError
from legonet.core.image import Grid, Mask

CUBE = cube((12, 12, 12))
MOVED = np.roll(CUBE, 2, axis=2)
EMPTY = np.zeros_like(CUBE)


def score(prediction, reference, grid=None, labels=(1,), **options):
    grid = grid or grid_of(reference.shape)
    masks = Mask(data=prediction, grid=grid), Mask(data=reference, grid=grid)
    return score_case(*masks, {label: f"label {label}" for label in labels}, **options)


def table(**cases):
    return pd.DataFrame([{"case": case, **row} for case, rows in cases.items() for row in rows])


def test_label_in_neither_mask_enters_no_mean():
    summary = summarise(table(a=score(MOVED, CUBE, labels=(1, 2))))
    assert summary["dice"] == 0.5
    assert [(label["cases"], label["dice"]) for label in summary["labels"]] == [(1, 0.5), (0, None)]


def test_invented_label_scores_zero_and_is_counted():
    prediction = MOVED.copy()
    prediction[10, 10, 10] = 2
    rows = score(prediction, CUBE, labels=(1, 2))
    assert (rows[1]["dice"], rows[1]["precision"], rows[1]["outcome"]) == (0, 0, "invented")
    assert math.isnan(rows[1]["hd95_mm"]) and math.isnan(rows[1]["recall"])
    summary = summarise(table(a=rows))
    assert (summary["dice"], summary["invented"], summary["missed"]) == (0.25, 1, 0)


def test_empty_prediction_is_counted_beside_the_mean_distance():
    summary = summarise(table(a=score(MOVED, CUBE), b=score(EMPTY, CUBE)))
    assert (summary["dice"], summary["hd95_mm"], summary["missed"], summary["cases"]) == (0.25, 2, 1, 2)
    json.dumps(summary, allow_nan=False)


def test_hd95_is_the_larger_directed_percentile_not_the_pooled_one():
    reference = np.zeros((40, 12, 12), np.uint8)
    reference[2:8, 2:8, 2:8] = 1
    prediction = reference.copy()
    prediction[27, 2:5, 2:6] = 1
    (row,) = score(prediction, reference)
    # The cube's surface has 216 - 64 = 152 voxels. The island's 12 are 7% of 164, but under 4% of 316.
    assert row["hd95_mm"] == pytest.approx(20)
    assert row["dice"] == pytest.approx(432 / 444)
    assert row["mean_surface_mm"] == pytest.approx(12 * 20 / 316)
    assert row["surface_dice"] == pytest.approx(304 / 316)
    assert row["volume_error_ml"] == pytest.approx(0.012)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("axis", "expected_mm"), [(0, 1.0), (1, 1.6), (2, 6.0)])
def test_distances_use_each_axis_own_spacing(axis, expected_mm, order):
    reference = np.zeros((16, 16, 16), np.uint8, order=order)
    reference[2:12, 2:12, 2:12] = 1
    (row,) = score(np.roll(reference, 2, axis), reference, grid_of(reference.shape, (0.5, 0.8, 3)))
    assert [row[name] for name in ("dice", "precision", "recall", "hd95_mm")] == pytest.approx(
        [0.8, 0.8, 0.8, expected_mm]
    )


def test_thick_slices_give_millimetres():
    assert score(MOVED, CUBE, grid_of(CUBE.shape, (0.5, 0.5, 3)))[0]["hd95_mm"] == pytest.approx(6)


def test_gantry_tilt_is_not_taken_for_spacing():
    # Each slice is 4 mm up and 3 mm forward. One slice up and three rows back is straight above: 4 mm.
    affine = np.array([[1, 0, 0, 0], [0, 1, 3, 0], [0, 0, 4, 0], [0, 0, 0, 1]])
    one, other = EMPTY.copy(), EMPTY.copy()
    one[5, 5, 5] = other[5, 2, 6] = 1
    (row,) = score(one, other, Grid(shape=one.shape, affine=affine))
    assert (row["hd95_mm"], row["reference_ml"]) == pytest.approx((4, 0.004))


def test_single_slice_is_scored_by_its_outline():
    reference = np.zeros((16, 16, 1), np.uint8)
    reference[4:12, 4:12] = 1
    prediction = np.zeros_like(reference)
    prediction[6:10, 6:10] = 1
    # No pixel of either outline is within 1 mm of the other, although one square covers the other.
    assert score(prediction, reference)[0]["surface_dice"] == 0


def test_lesions_are_found_missed_and_false():
    reference, prediction = EMPTY.copy(), EMPTY.copy()
    reference[0:2, 0, 0] = reference[5, 5, 5] = reference[6, 6, 6] = reference[10, 10, 10] = 1
    prediction[1:3, 0, 0] = prediction[6, 6, 6] = prediction[0, 10, 0] = 1
    (row,) = score(prediction, reference)
    assert (row["lesions"], row["lesions_found"], row["lesions_false"]) == (3, 2, 1)


@given(density=st.floats(0, 0.4), seed=st.integers(0, 99))
def test_lesion_counts_equal_those_of_scipy(density, seed):
    prediction, reference = np.random.default_rng(seed).random((2, 9, 13, 17)) < density
    (row,) = score(prediction * np.uint8(128), reference * np.uint8(128), labels=(128,))
    (true, lesions), (predicted, parts) = (
        ndimage.label(m, np.ones((3, 3, 3))) for m in (reference, prediction)
    )
    both = prediction & reference
    assert (row["lesions"], row["lesions_found"]) == (lesions, len(set(true[both])))
    assert row["lesions_false"] == parts - len(set(predicted[both]))


@pytest.mark.parametrize("label", [-3, 485, 2**30])
def test_any_integer_is_a_label(label):
    assert score(MOVED * np.int32(label), CUBE * np.int32(label), labels=(label,))[0]["dice"] == 0.5


def test_undrawn_label_is_not_scored():
    reference = Mask(data=CUBE, grid=grid_of(CUBE.shape), undrawn=frozenset({2}))
    rows = score_case(replace(reference, data=CUBE * 2), reference, {1: "a", 2: "b"})
    assert [row["label"] for row in rows] == [1]


def test_masks_on_different_grids_are_refused():
    masks = [Mask(data=CUBE, grid=grid_of(CUBE.shape, (1, 1, step))) for step in (1, 2)]
    with pytest.raises(InputError, match="different grids"):
        score_case(*masks, {1: "a"})


@pytest.mark.parametrize("search", ["all pairs", "tree", "distance map"])
@given(
    grid=grids(smallest=4, largest=14),
    shear=st.sampled_from([0, 0.3, -2.5]),
    density=st.sampled_from([0.004, 0.05, 0.8]),
    seed=st.integers(0, 99),
)
def test_distances_equal_those_between_all_world_points(search, grid, shear, density, seed):
    affine = grid.affine.copy()
    affine[:3, 2] += shear * affine[:3, 1]
    grid = Grid(shape=grid.shape, affine=affine)
    one, other = np.random.default_rng(seed).random((2, *grid.shape)) < density
    one[0, 0, 0] = other[-1, -1, -1] = True
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distances, "_PAIRS_AT_ONCE", 10**9 if search == "all pairs" else 0)
        patch.setattr(distances, "_VOXELS_PER_QUERY", 0 if search == "tree" else 10**9)
        (row,) = score(one, np.asfortranarray(other), grid, tolerance_mm=2.345)

    apart = cdist(*(grid.to_world(np.argwhere(m & ~ndimage.binary_erosion(m))) for m in (one, other)))
    there, back = apart.min(axis=1), apart.min(axis=0)
    assert row["hd95_mm"] == pytest.approx(max(np.percentile(there, 95), np.percentile(back, 95)))
    assert row["mean_surface_mm"] == pytest.approx(np.concatenate([there, back]).mean())
    assert row["surface_dice"] == pytest.approx(np.mean(np.concatenate([there, back]) <= 2.345))


def scores_with(dice, **columns):
    (row,) = score(CUBE, CUBE)
    return pd.DataFrame([row] * len(dice)).assign(dice=dice, case=range(len(dice)), **columns)


def test_headline_is_the_mean_over_labels_of_the_mean_over_cases():
    assert summarise(scores_with([1, 1, 1, 0.5], label=[1, 1, 1, 2]))["dice"] == 0.75


def test_interval_matches_scipy_and_does_not_shrink_with_repeated_scans():
    from scipy.stats import bootstrap

    dice = np.random.default_rng(0).uniform(0.6, 1, 40)
    once = summarise(scores_with(dice, patient=range(40)))
    expected = bootstrap((dice,), np.mean, method="percentile", rng=1).confidence_interval
    assert once["dice_ci95"] == pytest.approx(expected, abs=0.003)
    repeated = summarise(scores_with(np.repeat(dice, 5), patient=np.repeat(range(40), 5)))
    assert repeated["dice_ci95"] == pytest.approx(once["dice_ci95"])


def test_one_patient_gives_no_interval():
    assert summarise(scores_with([0.5, 0.7], patient="p"))["dice_ci95"] is None


def test_sites_and_folds_have_their_own_means():
    summary = summarise(scores_with([0.5, 0.7, 0.9, 0.7], site=["a", "a", "b", None], fold=[0, 0, 1, 1]))
    sites = {site["site"]: site["dice"] for site in summary["sites"]}
    assert sites == pytest.approx({"a": 0.6, "b": 0.9, "not given": 0.7})
    assert summary["fold_dice_sd"] == pytest.approx(0.2 / math.sqrt(2))
