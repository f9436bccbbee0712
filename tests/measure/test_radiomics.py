import numpy as np
import pandas as pd
import pytest
from helpers import grids
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.spatial.distance import pdist
from shapes import artery, mask_of, scan_of

import legonet
from legonet.analysis.measure import RadiomicsSettings, measure_case
from legonet.analysis.measure.radiomics import loops, morphology
from legonet.core.errors import InputError
from legonet.core.image import Mask
from legonet.io.mesh import surface_mesh


def measured(values, inside=None, spacing=(1, 1, 1), **settings):
    values = np.atleast_3d(values)
    mask = mask_of(np.ones(values.shape, bool) if inside is None else inside, spacing)
    options = RadiomicsSettings(**settings)
    return measure_case(mask, scan_of(values, mask), "radiomics", radiomics=options).rows[0]


def test_all_169_ibsi_values_match(shared):
    folder = shared / "formats" / "ibsi"
    scan = legonet.read_scan(folder / "phantom.nii.gz")
    (row,) = measure_case(legonet.read_mask(folder / "mask.nii.gz", like=scan), scan, "radiomics").rows
    reference = pd.read_csv(folder / "reference.csv")
    assert len(reference) == 169
    wrong = {
        tag: (row[tag], value)
        for tag, value, tolerance in reference[["tag", "value", "tolerance"]].to_numpy()
        if not abs(float(f"{row[tag]:.3g}") - value) <= tolerance + 1e-9
    }
    assert wrong == {}


def test_the_textures_of_a_line_of_four_voxels():
    row = measured([1, 1, 2, 3])
    assert row["binning"] == "none"
    # The neighbours are 1-1, 1-2 and 2-3; the zones have 2, 1 and 1 voxels.
    assert row["cm_contrast_3D_avg"] == approx(2 / 3)
    assert row["szm_lze_3D"] == approx((4 + 1 + 1) / 3)
    assert row["rlm_r_perc_3D_avg"] == approx((3 / 4 + 12) / 13)
    assert row["ngl_hde_3D"] == approx((4 + 4 + 1 + 1) / 4)
    # The voxels differ from their neighbours' mean by 0, 0.5, 0 and 1.
    assert row["ngt_coarseness_3D"] == approx(1 / (0.5 * 0.5 + 0.25 * 1))


def test_a_zones_distance_counts_steps_to_the_edge():
    values = np.ones((5, 5, 5))
    values[2, 2, 2] = 2
    assert measured(values)["dzm_lde_3D"] == approx((1 + 3**2) / 2)


@pytest.mark.parametrize(
    ("settings", "levels", "recorded"),
    [
        ({"bins": 4}, [1, 1, 2, 4], "4 bins"),
        ({"bin_width": 25}, [1, 1, 2, 5], "width 25"),
        ({"bin_width": 25, "intensity_range": (-20, 50)}, [1, 2, 3], "width 25"),
        ({}, [1, 4, 10, 32], "32 bins"),
    ],
)
def test_binning(settings, levels, recorded):
    row = measured([0, 10, 30, 100], **settings)
    assert (row["ih_mean"], row["ih_var"], row["binning"]) == approx(
        (np.mean(levels), np.var(levels), recorded)
    )


def test_resegmentation_changes_the_intensities_and_not_the_shape():
    row = measured([*[40, 60] * 10, 500, -2000], intensity_range=(0, 1000), outlier_sd=3)
    assert (row["stat_mean"], row["morph_vol_approx"]) == approx((50, 22))
    assert row["resegmentation"] == "from 0 to 1000, then within 3 SD"
    assert measured([1, 2], intensity_range=(5, 6))["flags"] == "at scan edge; no voxels left"


def test_resampling_keeps_the_volume_and_a_ramps_mean():
    inside = np.pad(np.ones((8, 8, 4), bool), 4)
    ramp = np.indices(inside.shape)[2] * 10.5
    row = measured(ramp, inside, (1, 1, 4), resample_mm=2)
    assert (row["voxel_mm"], row["resampling"]) == ("2 x 2 x 2", "trilinear")
    # New centres lie a quarter of a slice either side of the old ones, at 3.75 to 7.25.
    assert (row["morph_vol_approx"], row["stat_mean"], row["stat_min"]) == approx((1024, 57.75, 39.375))


def test_fat_features_see_only_the_fat_of_the_space():
    mask, scan = artery(1)
    scan.data[0, ..., :95] = 50
    (row,) = measure_case(mask, scan, "radiomics", mask_is="vessel").rows
    assert (row["stat_mean"], row["stat_energy"], row["ih_mean"]) == (-100, 88 * 60 * 100**2, 10)
    assert row["morph_vol_approx"] == approx(10560)
    assert (row["resegmentation"], row["binning"]) == ("from -190 to -30", "width 10")


@given(grid=grids(smallest=3), seed=st.integers(0, 99))
def test_the_quick_sums_equal_the_definitions(grid, seed):
    random = np.random.default_rng(seed)
    mask = Mask(data=random.random(grid.shape) < 0.7, grid=grid)
    image, inside = random.normal(100, 30, grid.shape), mask.data == 1
    (row,) = measure_case(mask, scan_of(image, mask), "radiomics").rows
    points, values = grid.to_world(np.argwhere(inside)), image[inside]
    scores = (values - values.mean()) / values.std()
    w, (i, j) = 1 / pdist(points), np.triu_indices(len(values), 1)
    sums = 2 * w.sum(), 2 * w @ (scores[i] * scores[j]), 2 * w @ (scores[i] - scores[j]) ** 2
    assert row["morph_moran_i"] == approx(sums[1] / sums[0], abs=1e-5)
    by_fft = morphology.sum_over_pairs_by_fft(np.argwhere(inside).T, scores, grid.affine[:3, :3])
    for found in (by_fft, loops.sum_over_pairs(*(points - points[0]).T.astype("f", "C"), scores.astype("f"))):
        assert found == approx(sums, abs=1e-5 * sums[0])
    everywhere = grid.to_world(np.argwhere(np.ones(grid.shape)))
    near = np.linalg.norm(points[:, None] - everywhere, axis=-1) <= 6.2035049
    assert row["loc_peak_glob"] == approx((near @ image.ravel() / near.sum(axis=1)).max())
    corners = surface_mesh(inside, grid).vertices_mm
    assert row["morph_diam"] == approx(pdist(corners).max())


@pytest.mark.parametrize(
    "settings",
    [
        {"bins": 1},
        {"bins": 8, "bin_width": 2},
        {"bin_width": 1e-3},
        {"resample_mm": 0},
        {"resample_mm": 1e-3},
    ],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(InputError, match="--"):
        measured([0, 10, 30, 100], **settings)


def test_a_box_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("legonet.analysis.measure.radiomics.features.MAX_BOX_VOXELS", 1000)
    with pytest.raises(InputError, match="box"):
        measured(np.ones((11, 11, 11)))
