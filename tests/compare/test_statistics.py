import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from legonet.analysis.comparison import (
    NO_DIFFERENCE,
    Contender,
    has_converged,
    holm,
    main_effects,
    paired_t,
    pairwise_tests,
    unbeaten,
)

BASE = np.array([0.80, 0.82, 0.78, 0.81, 0.79])
DOUBTFUL = np.array([0.012, 0.004, 0.015, 0.002, 0.010])
CLEAR = np.array([0.050, 0.052, 0.048, 0.051, 0.049])


def contender(name, fold_dice, *, kind=None, wobble=0.0, **levels):
    """Four patients in each fold, whose Dice is the fold's, in turn `wobble` above and below it."""
    rows = [
        {"fold": str(fold), "patient": f"{fold}-{n}", "label": 1, "dice": dice + wobble * (-1) ** n}
        for fold, dice in enumerate(fold_dice)
        for n in range(4)
    ]
    scores = pd.DataFrame(rows).assign(precision=1.0, recall=1.0, hd95_mm=1.0, outcome="scored")
    return Contender(name=name, scores=scores, kind=kind or name, levels=levels)


def only_test(a, b):
    return pairwise_tests([a, b], 1 / 4).iloc[0]


def test_the_papers_test_finds_a_difference_that_the_corrected_one_does_not():
    # Mean 0.0086, SD 0.005459: t = 3.523 on 4 degrees of freedom, and 2/3 of that once corrected.
    test = only_test(contender("a", BASE + DOUBTFUL), contender("b", BASE))
    assert (test.p_folds, test.p_corrected) == pytest.approx((0.0244, 0.0786), abs=5e-5)
    assert test.p_patients < 0.001
    assert test.verdict == NO_DIFFERENCE


def test_the_airway_papers_example():
    test = paired_t(np.subtract([0.92, 0.91, 0.93, 0.90, 0.94], [0.91, 0.89, 0.90, 0.88, 0.92]))
    assert (test.t, test.p) == pytest.approx((6.3246, 0.003198), rel=2e-4)
    # 0.02 ± 2.776 x 0.02 / 6.3246
    assert test.ci95 == pytest.approx((0.01122, 0.02878), abs=1e-5)


@given(st.lists(st.integers(-500, 500), min_size=2, max_size=30, unique=True))
def test_the_plain_test_is_scipys(thousandths):
    differences = np.array(thousandths) / 1000
    assert paired_t(differences).p == pytest.approx(stats.ttest_1samp(differences, 0).pvalue)


def test_identical_scores_give_p_of_one():
    test = only_test(contender("a", BASE), contender("b", BASE))
    assert (test.p_folds, test.p_corrected, test.p_patients, test.verdict) == (1, 1, 1, NO_DIFFERENCE)


def test_holm_steps_down_and_passes_over_blanks():
    # In rising order: 0.01 x 3, 0.03 x 2, and 0.04 x 1, which may not fall below the one before.
    np.testing.assert_allclose(holm([0.04, np.nan, 0.01, 0.03]), [0.06, np.nan, 0.03, 0.06])


def test_a_difference_is_shown_only_where_both_tests_agree():
    assert only_test(contender("a", BASE), contender("b", BASE + CLEAR)).verdict == "b is better"
    # The same fold means, but half of the patients lose 0.1 where the others gain 0.2.
    test = only_test(contender("a", BASE), contender("b", BASE + CLEAR, wobble=0.15))
    assert test.p_corrected < 0.001 and test.p_patients > 0.05
    assert test.verdict == NO_DIFFERENCE


def test_two_seeds_of_one_method_never_differ():
    test = only_test(contender("a", BASE, kind="same"), contender("b", BASE + CLEAR, kind="same"))
    assert test.verdict == NO_DIFFERENCE


def test_one_fold_gives_an_interval_and_no_winner():
    test = only_test(contender("a", [0.9], wobble=0.01), contender("b", [0.5]))
    assert np.isnan([test.p_folds, test.p_corrected]).all()
    # Differences of 0.4 ± 0.01 have an SD of 0.011547: 0.4 - 3.182 x 0.011547 / 2.
    assert test.ci95_low == pytest.approx(0.38163, abs=1e-5)
    assert test.verdict == NO_DIFFERENCE


def test_a_patient_with_two_scans_counts_once():
    a, b = contender("a", BASE + DOUBTFUL), contender("b", BASE)
    twice = [Contender(name=c.name, scores=pd.concat([c.scores] * 2), kind=c.kind) for c in (a, b)]
    assert only_test(*twice).patients == 20
    assert only_test(*twice).p_patients == pytest.approx(only_test(a, b).p_patients)


def test_a_winner_must_beat_every_rival_under_each_of_its_seeds():
    best, close, far = (
        contender("best", BASE + DOUBTFUL),
        contender("close", BASE),
        contender("far", BASE - CLEAR * 3),
    )
    unlucky = contender("unlucky", BASE - CLEAR * 3, kind="best")
    for field, expected in (
        ([best, far], []),
        ([far, close, best], ["close"]),
        ([best, unlucky, far], ["far"]),
    ):
        assert unbeaten(field, pairwise_tests(field, 1 / 4)) == expected


def test_a_main_effect_pairs_the_cells_that_differ_in_that_factor_alone():
    cells = [
        contender(
            f"{act}{norm}{skips}", BASE + CLEAR * (act == "gelu") + 0.01 * n, act=act, norm=norm, skips=skips
        )
        for act in ("gelu", "relu")
        for n, norm in enumerate(("layer", "batch", "group"))
        for skips in ("add", "concat")
    ]
    effects = main_effects(cells, 1 / 4).set_index(["factor", "a", "b"])
    assert len(effects) == 1 + 3 + 1
    gelu = effects.loc["act", "gelu", "relu"]
    assert (gelu.pairs, gelu.patients, gelu.verdict) == (30, 20, "gelu is better")
    assert gelu.difference == pytest.approx(0.05)
    assert gelu.p_corrected == pytest.approx(paired_t(CLEAR, test_over_train=1 / 4).p)  # five folds, not 30
    assert effects.loc["norm", "layer", "group"].difference == pytest.approx(-0.02)
    assert effects.loc["skips", "add", "concat"].p_folds == 1


def test_the_table_has_the_mean_and_sd_of_the_fold_means():
    row = contender("a", BASE, wobble=0.1).row()
    # Deviations of 0, 2, -2, 1 and -1 hundredths: the root of 10 / 4.
    assert (row["dice"], row["dice_sd"]) == pytest.approx((0.8, 0.0158114))


@pytest.mark.parametrize(
    ("steps", "loss", "converged"),
    [
        (1000, lambda x: 1.2 - x, False),
        (1000, lambda x: 0.1 + np.exp(-20 * x), True),
        (20, np.ones_like, False),
    ],
)
def test_a_falling_loss_or_a_few_steps_is_not_converged(steps, loss, converged):
    done = np.linspace(0.05, 1, 20)
    curve = pd.DataFrame({"fold": "0", "stage": "last", "step": done * steps, "loss": loss(done)})
    earlier = curve.assign(stage="first", loss=9 - 8 * done)
    assert has_converged(pd.concat([earlier, curve], ignore_index=True)) is converged


def test_a_loss_that_has_hardly_left_its_start_is_not_converged():
    loss = np.maximum(np.linspace(0.98, 0.88, 20), 0.93)
    curve = pd.DataFrame({"fold": "0", "stage": "train", "step": 50 * np.arange(1, 21), "loss": loss})
    assert not has_converged(curve)
