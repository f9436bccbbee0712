import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import grid_of, run_cli, save_nifti

import legonet
from legonet import InputError, Mask
from legonet.core.files import output_folder
from legonet.io import reviews


def bar(start, length=10):
    """A bar of 4 x 4 voxels. Two of length 10 whose starts differ by d have Dice 1 - d / 10 and HD95 d."""
    data = np.zeros((6, 6, 20), np.uint8)
    data[1:5, 1:5, start : start + length] = 1
    return data


def reading(start, cases="abc", length=10):
    return {case: Mask(data=bar(start, length), grid=grid_of((6, 6, 20))) for case in cases}


def saved(path, masks):
    for case, mask in masks.items():
        save_nifti(path / f"{case}.nii.gz", mask.data)
    return path


def dice_by_comparison(result):
    return {kind: row["dice"] for kind, row in result.summary["comparisons"].items()}


def test_observer_study_gives_the_three_figures_and_a_consensus(tmp_path):
    first, again, junior, model = (saved(tmp_path / str(start), reading(start)) for start in (2, 3, 4, 7))
    readers = [f"--reader={reader}" for reader in (f"senior={first}", f"senior={again}", f"junior={junior}")]
    done = run_cli("agree", *readers, "--model", model, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert "less well" in done.stdout
    table = pd.read_csv(tmp_path / "out/agreement.csv").query("label == 1")
    assert table["comparison"].tolist() == ["intra-reader", "inter-reader", "model against human"]
    # The model is 5, 4 and 3 voxels from the three readings.
    assert table[["dice", "hd95_mm"]].to_numpy() == pytest.approx(np.array([[0.9, 1], [0.8, 2], [0.6, 4]]))
    assert np.array_equal(legonet.read_mask(tmp_path / "out/consensus/a.nii.gz").data, bar(3))
    spread = json.loads((tmp_path / "out/summary.json").read_text())["model_against_readers"]
    assert (spread["verdict"], spread["difference"]) == ("outside", pytest.approx(-0.2))


def test_model_between_two_readers_is_within_their_spread():
    result = legonet.agree({"x": reading(2), "y": reading(4)}, model=reading(3))
    assert result.summary["model_against_readers"]["verdict"] == "within"


def test_repeat_reading_may_cover_only_some_cases(tmp_path):
    result = legonet.agree({"x": [reading(2), reading(3, "a")], "y": reading(4)}, out=tmp_path)
    assert [row["cases"] for row in result.summary["comparisons"].values()] == [1, 3]
    assert not result.failed


def test_missing_prediction_counts_against_the_model():
    result = legonet.agree({"x": reading(2)}, model=reading(2, "ab"))
    assert dice_by_comparison(result) == {"model against human": pytest.approx(2 / 3)}
    assert list(result.failed) == ["c"]


def test_model_is_not_judged_on_patients_that_it_saw(tmp_path):
    model = saved(tmp_path, reading(2, "a") | reading(7, "bc"))
    (model / "cases.csv").write_text("case,seen_in_training\na,True\nb,False\nc,False\n")
    result = legonet.agree({"x": reading(2), "y": reading(2)}, model=model)
    assert dice_by_comparison(result) == {"inter-reader": 1, "model against human": 0.5}


def test_label_that_a_reader_did_not_draw_is_no_disagreement():
    silent = reading(2) | {"c": replace(reading(2, length=0)["c"], undrawn=frozenset({1}))}
    for readers in ({"x": silent, "y": reading(2)}, {"x": reading(2), "y": silent}):
        assert dice_by_comparison(legonet.agree(readers)) == {"inter-reader": 1}


def test_readers_volumes_get_bias_and_icc():
    def readings(extra):
        return {str(n): reading(1, "a", n + extra)["a"] for n in (4, 8, 12)}

    (row,) = legonet.agree({"x": readings(2), "y": readings(0)}).measurements.to_dict("records")
    # In lengths, the cases' variance is 16 and the readers' 2, with no other error.
    assert (row["bias"], row["icc"]) == pytest.approx((0.032, 16 / 18))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"readers": {"x": reading(2)}}, "nothing to compare"),
        ({"readers": ["masks"]}, "name and a folder"),
        ({"readers": {"x": reading(2), "y": reading(2, "de")}}, "no case in common"),
        ({"readers": {"model": reading(2)}, "model": reading(2)}, "is taken"),
        ({"readers": {"x": reading(2)}, "model": reading(2), "corrected": reading(2)}, "not an independent"),
        ({"readers": {"x": reading(2), "y": reading(2)}, "protocol": "rima"}, "--mask-is"),
        ({"model": reading(2), "corrected": reading(3, "a")}, "Only 1 of 3"),
        ({"model": reading(2), "corrected": reading(3, "abcd")}, "not in --model"),
    ],
)
def test_unusable_study_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        legonet.agree(**options)


def test_corrections_give_volumes_added_and_removed_and_are_not_called_accuracy(tmp_path):
    result = legonet.agree(model=reading(2), corrected=reading(2) | reading(5, "c", 13), out=tmp_path)
    row = result.table.iloc[0]
    # In one case of three, 3 slices of 16 mm3 went, 6 came and 7 stayed.
    assert (row["added_ml"], row["removed_ml"]) == pytest.approx((0.032, 0.016))
    assert (row["dice"], row["unchanged"]) == (pytest.approx((2 + 14 / 23) / 3), 2)
    assert "not accuracy" in result.sentence and "not accuracy" in (tmp_path / "agreement.csv").read_text()


def test_declared_random_sample_of_corrections_is_accepted():
    result = legonet.agree(model=reading(2), corrected=reading(3, "a"), random_sample=True)
    assert (result.summary["sample"], result.table["dice"][0]) == ("a random sample", 0.9)


@pytest.mark.parametrize(
    ("decisions", "cases", "random", "expected"),
    [
        ({"a": "reject", "b": "accept", "c": "accept"}, "abc", False, 2.7 / 3),
        ({"a": "reject", "b": "accept"}, "ab", True, 1.7 / 2),
        ({"a": "reject", "b": "accept"}, "ab", False, "Only 2 of 3"),
        ({"a": "reject", "b": "accept"}, "abc", False, "1 of 3 cases have no decision"),
        ({"a": "reject", "b": "reject", "c": "accept"}, "abc", False, "rejected but not corrected"),
    ],
)
def test_review_counts_only_when_it_is_complete(tmp_path, decisions, cases, random, expected):
    model = reading(2)
    with output_folder(tmp_path, "review", {}) as folder:
        record = {"masks": {case: reviews.mask_key(model[case]) for case in cases}, "random_sample": random}
        folder.write(reviews.RECORD, json.dumps(record))
        folder.write(reviews.unedited_copy("a"), partial(legonet.write_mask, model["a"]))
        folder.write(f"edit/a/{reviews.MASK_FILE}", partial(legonet.write_mask, reading(5)["a"]))
        folder.write("decisions.csv", "\n".join(map(",".join, [("case", "decision"), *decisions.items()])))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            legonet.agree(model=model, corrected=tmp_path)
    else:
        assert legonet.agree(model=model, corrected=tmp_path).table["dice"][0] == pytest.approx(expected)


def test_real_review_counts_only_for_the_predictions_that_it_showed(tmp_path):
    model = saved(tmp_path / "model", reading(2, "ab"))
    legonet.review(model, scans=model, out=tmp_path / "review")
    (tmp_path / "review/decisions.csv").write_text("case,decision\na,accept\nb,reject\n")
    legonet.review(model, scans=model, out=tmp_path / "review")
    legonet.write_mask(reading(4)["b"], tmp_path / "review/edit/b" / reviews.MASK_FILE)
    assert legonet.agree(model=model, corrected=tmp_path / "review").table["dice"][0] == pytest.approx(0.9)
    with pytest.raises(InputError, match="not those that were reviewed"):
        legonet.agree(model=reading(4, "ab"), corrected=tmp_path / "review")


def test_deleting_a_segment_is_a_correction():
    deleted = replace(reading(2, length=0)["a"], undrawn=frozenset({1}))
    row = legonet.agree(model=reading(2, "a"), corrected={"a": deleted}).table.iloc[0]
    assert (row["dice"], row["removed_ml"]) == (0, pytest.approx(0.16))


def test_an_id_cannot_send_a_consensus_out_of_its_folder(tmp_path):
    legonet.agree({"x": reading(2, ["../../a"]), "y": reading(3, ["../../a"])}, out=tmp_path / "out")
    assert [file.parent for file in tmp_path.rglob("*.nii.gz")] == [tmp_path / "out" / "consensus"]
