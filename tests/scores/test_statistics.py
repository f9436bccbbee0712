import numpy as np
import pandas as pd
import pytest
from helpers import cube, grid_of

from legonet.analysis.agreement import INTER, INTRA, MODEL, model_against_readers, pairs_of
from legonet.analysis.consensus import consensus, staple
from legonet.analysis.reliability import bland_altman, icc
from legonet.core.image import Mask

# Shrout and Fleiss (1979), table 2: six targets and four judges.
JUDGES = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]


def test_icc_matches_the_published_example():
    assert list(icc(JUDGES).values()) == pytest.approx([0.29, 0.019, 0.76], abs=0.002)


def test_icc_matches_the_mean_squares_of_statsmodels():
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    rng = np.random.default_rng(0)
    ratings = rng.normal(50, 9, (20, 1)) + rng.normal([0, 2, 5], 3, (20, 3))
    long = pd.DataFrame([(i, j, v) for (i, j), v in np.ndenumerate(ratings)], columns=["i", "j", "v"])
    cases, raters, error = anova_lm(ols("v ~ C(i) + C(j)", long).fit())["mean_sq"]
    expected = (cases - error) / (cases + 2 * error + 3 * (raters - error) / 20)
    assert icc(ratings)["icc"] == pytest.approx(expected)


def test_icc_is_one_for_equal_ratings_and_undefined_for_equal_cases():
    assert icc([[1, 1], [2, 2], [4, 4]]) == {"icc": 1, "icc_low": 1, "icc_high": 1}
    assert np.isnan(icc([[3, 4]] * 5)["icc"])


def test_bland_altman_matches_statsmodels():
    from matplotlib.figure import Figure
    from statsmodels.graphics.agreement import mean_diff_plot
    from statsmodels.stats.weightstats import DescrStatsW

    first, second = np.random.default_rng(0).normal([[10], [9]], 1, (2, 25))
    result = bland_altman(first, second)
    assert (result["bias_low"], result["bias_high"]) == pytest.approx(
        DescrStatsW(first - second).tconfint_mean()
    )
    axes = Figure().subplots()
    # statsmodels divides the variance by n, where Bland and Altman divide by n - 1.
    mean_diff_plot(first, second, sd_limit=1.96 * np.sqrt(25 / 24), ax=axes)
    lines = sorted(line.get_ydata()[0] for line in axes.lines)
    assert [result["lower_limit"], result["bias"], result["upper_limit"]] == pytest.approx(lines)


def test_repeated_scans_of_a_patient_do_not_narrow_the_intervals():
    first, second = np.repeat([[1.0, 2, 4, 8, 9], [2, 2, 3, 6, 9]], 10, axis=1)
    assert bland_altman(first, second, patients=5)["bias_low"] < 0 < bland_altman(first, second)["bias_low"]
    table = np.column_stack([first, second])
    assert icc(table, patients=5)["icc_low"] < icc(table)["icc_low"] - 0.2


@pytest.mark.parametrize("readers", [2, 3, 5, 9])
def test_staple_matches_simpleitk(readers):
    import SimpleITK as sitk

    rng = np.random.default_rng(readers)
    radius = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0)
    votes = [radius + rng.normal(0, 0.5 + n / 4, radius.shape) < rng.uniform(4, 6) for n in range(readers)]
    images = [sitk.GetImageFromArray(vote.astype(np.uint8)) for vote in votes]
    expected = sitk.GetArrayFromImage(sitk.STAPLE(images))
    assert staple(votes) == pytest.approx(expected, abs=1e-3)
    masks = [Mask(data=vote * np.uint16(300), grid=grid_of(radius.shape)) for vote in votes]
    assert np.array_equal(consensus(masks, {300: "ball"}).data, 300 * (expected > 0.5))


def test_a_reader_who_did_not_draw_a_label_has_no_vote_on_it():
    grid = grid_of((8, 8, 8))
    silent = Mask(data=cube() * 0, grid=grid, undrawn=frozenset({1}))
    assert np.array_equal(consensus([silent, silent, Mask(data=cube(), grid=grid)], {1: "a"}).data, cube())


def test_pairs_are_those_of_the_observer_study():
    assert pairs_of({"senior": ["A1", "A2"], "junior": ["B"]}, "M") == [
        (INTRA, "A1", "A2"),
        (INTER, "A1", "B"),
        *((MODEL, "M", reading) for reading in ("A1", "A2", "B")),
    ]


@pytest.mark.parametrize(
    ("gap", "scatter", "verdict"), [(0, 0.01, "within"), (-0.1, 0.01, "outside"), (0, 0.15, "undecided")]
)
def test_a_wide_interval_is_not_taken_for_equality(gap, scatter, verdict):
    rows = [
        {"case": n, "patient": n, "label": 1, "comparison": kind, "dice": dice, "hd95_mm": 1}
        for n in range(12)
        for kind, dice in ((INTER, 0.8), (MODEL, 0.8 + gap + scatter * (-1) ** n))
    ]
    result = model_against_readers(pd.DataFrame(rows))
    assert (result["verdict"], result["difference"]) == (verdict, pytest.approx(gap))
