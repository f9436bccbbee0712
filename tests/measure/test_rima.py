import numpy as np
import pytest
from pytest import approx
from shapes import artery, mask_of, scan_of

from legonet.analysis.measure import measure_case
from legonet.core.errors import InputError

TOP_MM = 154


def measured(mask, scan, mask_is="vessel", **options):
    (row,) = measure_case(mask, scan, "rima", mask_is=mask_is, **options).rows
    return row


@pytest.mark.parametrize(
    ("pixel_mm", "diameter_mm", "vessel_ml", "space_ml"),
    [(0.5, 3.949, 1.470, 11.160), (1, 4.068, 1.560, 10.560)],
)
def test_the_tube_has_its_exact_values(pixel_mm, diameter_mm, vessel_ml, space_ml):
    row = measured(*artery(pixel_mm))
    assert row["length_mm"] == 120
    assert row["mean_diameter_mm"] == approx(diameter_mm, abs=5e-4)
    assert row["volume_ml"] == row["vessel_volume_ml"] == approx(vessel_ml)
    assert row["space_volume_ml"] == row["fat_volume_ml"] == approx(space_ml)
    assert (row["fat_fraction"], row["fat_mean_hu"], row["fat_sd_hu"]) == (1, -100, 0)
    assert (row["upper_mm"], row["lower_mm"]) == (TOP_MM, TOP_MM - 119)
    assert (row["upper_from"], row["lower_from"], row["flags"]) == ("mask", "protocol", "")


def test_the_space_converges_on_the_analytic_ring():
    space_ml = measured(*artery(0.25))["space_volume_ml"]
    assert space_ml == approx(1560 * 0.25**2 * 120 / 1000)
    assert space_ml / (3.840 * np.pi) == approx(0.97, abs=0.005)


@pytest.mark.parametrize(
    ("hu", "fraction", "mean"),
    [(50, 0.5, -100), (-60, 1, -80), (-30, 1, -65), (-190, 1, -145), (-29, 0.5, -100), (-191, 0.5, -100)],
)
def test_fat_is_the_window_with_both_its_ends(hu, fraction, mean):
    mask, scan = artery()
    lower_half = slice(TOP_MM - 119, TOP_MM - 59)
    scan.data[0][..., lower_half][mask.data[..., lower_half] == 0] = hu
    result = measure_case(mask, scan, "rima", mask_is="vessel")
    assert (result.rows[0]["fat_fraction"], result.rows[0]["fat_mean_hu"]) == (fraction, mean)
    assert result.profiles[1]["fat_fraction"][[0, -1]].tolist() == [1, 2 * fraction - 1]


def test_without_fat_the_mean_is_blank_and_flagged():
    mask, scan = artery()
    scan.data[scan.data < 0] = 50
    row = measured(mask, scan)
    assert np.isnan(row["fat_mean_hu"])
    assert row["flags"] == "no fat"


def test_a_given_arch_level_moves_the_range():
    row = measured(*artery(), levels=(140, None))
    assert (row["upper_mm"], row["lower_mm"], row["upper_from"], row["flags"]) == (140, 21, "given", "")


@pytest.mark.parametrize(
    ("slices", "levels", "length_mm"), [(119, None, 119), (150, (TOP_MM + 10, None), 110)]
)
def test_a_short_mask_is_flagged_and_never_extended(slices, levels, length_mm):
    row = measured(*artery(slices=slices), levels=levels)
    assert (row["length_mm"], row["flags"]) == (length_mm, "short coverage")


def test_a_mask_of_exactly_120_mm_is_not_short():
    assert measured(*artery(slices=120))["flags"] == ""


def test_an_island_above_does_not_set_the_arch_level():
    mask, scan = artery(1)
    mask.data[8:10, 8:10, -1] = 1
    row = measured(mask, scan)
    assert (row["upper_mm"], row["volume_ml"], row["stray_ml"]) == approx((TOP_MM, 1.56, 0.004))
    assert row["flags"] == "stray islands"


def test_a_vessel_in_pieces_keeps_them_all():
    mask, scan = artery(1)
    mask.data[..., [130, 131, 133, 134, 80]] = 0  # which leaves one slice on its own, at 132
    row = measured(mask, scan)
    assert (row["upper_mm"], row["length_mm"], row["flags"]) == (TOP_MM, 120, "gap")
    assert row["volume_ml"] == approx(13 * 115 / 1000)


def test_a_second_vessel_alongside_is_left_out():
    mask, scan = artery(1)
    mask.data[0:2, 0:2, 20:] = 1
    row = measured(mask, scan)
    assert (row["volume_ml"], row["flags"]) == (approx(1.56), "stray islands")


def test_the_training_label_is_vessel_and_space_and_measures_back():
    mask, scan = artery()
    label = measure_case(mask, scan, "rima", mask_is="vessel").training_label(mask)
    assert label.data.sum(axis=(0, 1)).tolist() == [0] * 35 + [49 + 372] * 120 + [0] * 5
    row = measured(label, scan, "combined")
    # A ninth of 421 pixels is 47, so 2 of the vessel's 49 fall to the space, where they are not fat.
    assert row["vessel_volume_ml"] == approx(47 * 0.25 * 120 / 1000)
    assert (row["fat_volume_ml"], row["fat_mean_hu"]) == approx((11.160, -100))
    assert (row["vessel_from"], row["flags"]) == ("estimate", "")


@pytest.mark.parametrize(("radius_mm", "mask_is"), [(2, "combined"), (6, "vessel")])
def test_the_wrong_kind_of_mask_gives_an_implausible_diameter(radius_mm, mask_is):
    assert "implausible diameter" in measured(*artery(radius_mm=radius_mm), mask_is)["flags"]


def test_space_beyond_the_scan_is_flagged_and_not_counted():
    whole, _ = artery(1)
    mask = mask_of(whole.data[5:])
    row = measured(mask, scan_of(np.full(mask.grid.shape, -100), mask))
    assert row["flags"] == "at scan edge"
    assert row["fat_fraction"] == 1
    assert row["space_volume_ml"] < 10.56


def test_it_never_guesses_the_kind_of_mask_or_the_modality():
    mask, scan = artery(1)
    with pytest.raises(InputError, match="--mask-is"):
        measure_case(mask, scan, "rima")
    with pytest.raises(InputError, match="--scans"):
        measured(mask, None)
    with pytest.raises(InputError, match="is MR"):
        measured(mask, scan_of(scan.data, mask, modality="MR"))
    with pytest.raises(InputError, match="not a CT in HU"):
        measured(mask, scan_of(scan.data + 100, mask))
