"""Decisions and corrections: out of a review, and back into measuring, training and agreement."""

import shutil

import dicom_files
import numpy as np
import pytest
from helpers import cube, run_cli, save_nifti
from pytest import approx
from shapes import mask_of, restored

import legonet
from legonet.api.measure import measure_cohort
from legonet.core.errors import InputError
from legonet.io.cases import find_data, load_mask, load_scan
from legonet.io.reviews import read_review


class Study:
    def __init__(self, root):
        self.masks, self.scans, self.out = root / "masks", root / "scans", root / "review"
        for n, name in enumerate("abcd"):
            save_nifti(self.masks / f"{name}.nii.gz", cube(label=5))
            save_nifti(self.scans / f"{name}.nii.gz", cube().astype(np.int16) * 100 + n)

    def review(self, **options):
        return legonet.review(self.masks, scans=self.scans, out=self.out, **options).set_index("case")

    def decide(self, rows, name="decisions.csv"):
        (self.out / name).write_text("case,decision,upper_mm,lower_mm,mask_key\n" + rows)

    def rejecting_b(self):
        self.review()
        self.decide("a,accept\nb,reject\nc,Accepted,3\n")
        self.review()
        return self.out / "edit" / "b"

    def measure(self):
        return measure_cohort(self.masks, review=self.out)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def grown():
    data = cube(label=5)
    data[2:6, 2:6, 6] = 5
    return mask_of(data)


def test_the_models_estimate_sets_the_order_and_a_blank_comes_first(study):
    rows = (
        "a,done,0.9,,False\nb,done,0.2,unusual volume,False\nc,done,,,False\nd,done,0.5,,True\ne,failed,,,\n"
    )
    (study.masks / "cases.csv").write_text("case,status,quality,flags,seen_in_training\n" + rows)
    table = study.review()
    assert table.index.tolist() == ["c", "b", "d", "a"]
    assert table["flags"].tolist() == ["", "unusual volume", "seen in training", ""]


def test_without_an_estimate_the_least_usual_mask_comes_first(study):
    split = cube(label=5)
    split[2:6, 2:6, 4], split[2:6, 2:6, 6] = 0, 5
    save_nifti(study.masks / "c.nii.gz", split)
    save_nifti(study.masks / "d.nii.gz", 0 * cube())
    assert study.review()["quality"].to_dict() == approx({"d": 0, "c": 0.5, "a": 1, "b": 1})


def test_only_rejected_cases_go_out_and_they_keep_their_voxels(study):
    folder = study.rejecting_b()
    assert [path.name for path in folder.parent.iterdir()] == ["b"]
    scan = legonet.read_scan(folder / "scan.nrrd")
    assert np.array_equal(scan.data[0], cube() * 100 + 1)
    assert np.array_equal(legonet.read_mask(folder / "mask.seg.nrrd", like=scan).data, cube(label=5))


def test_measure_leaves_out_the_rejected_counts_them_and_takes_the_levels(study):
    study.rejecting_b()
    cohort = study.measure()
    assert (cohort.rejected, "leaving out 1 rejected" in cohort.sentence) == (["b"], True)
    assert cohort.table[["case", "review"]].to_numpy().tolist() == [
        ["a", "accepted"],
        ["c", "accepted"],
        ["d", "undecided"],
    ]
    assert (cohort.table["volume_ml"][1], cohort.table["upper_from"][1]) == (approx(0.032), "review")


@pytest.mark.parametrize("file", ["mask.seg.nrrd", "Segmentation.nii.gz"])
def test_a_correction_comes_back_for_measuring_and_training(study, file):
    edited = study.rejecting_b() / file
    legonet.write_mask(restored(grown(), (2, 1, 0), [1]), edited)
    content = edited.read_bytes()
    row = study.measure().table.iloc[1]
    assert (row["case"], row["label"], row["volume_ml"], row["review"]) == ("b", 5, approx(0.08), "corrected")
    assert study.review()["corrected"].to_dict() == {"a": False, "b": True, "c": False, "d": False}
    assert edited.read_bytes() == content
    data = find_data(study.out / "corrected.csv")
    (case,) = data.cases
    assert (case.id, case.corrected) == ("b", True)
    assert np.array_equal(load_mask(case, data, load_scan(case)).data, grown().data)


def test_a_finished_review_gives_post_correction_agreement(study):
    legonet.write_mask(grown(), study.rejecting_b() / "mask.seg.nrrd")
    study.decide("a,accept\nb,reject\nc,accept\nd,accept\n")
    dice = legonet.agree(model=study.masks, corrected=study.out).scores["dice"]
    assert dice.tolist() == approx([1, 2 * 64 / (64 + 80), 1, 1])


def test_saving_a_mask_unchanged_is_no_correction(study):
    legonet.write_mask(restored(mask_of(cube(label=5)), (1, 0, 2), [0]), study.rejecting_b() / "again.nii")
    assert read_review(study.out).rejected == ["b"]


def test_two_versions_of_a_correction_or_of_the_decisions_are_refused(study):
    folder = study.rejecting_b()
    for name in ("one.nii", "two.nii"):
        legonet.write_mask(grown(), folder / name)
    with pytest.raises(InputError, match=r"one\.nii, two\.nii"):
        study.measure()
    (folder / "two.nii").unlink()
    shutil.copy(study.out / "decisions.csv", study.out / "decisions (1).csv")
    with pytest.raises(InputError, match="Keep the one that counts"):
        study.measure()


def test_a_decision_does_not_outlive_its_mask(study):
    study.review()
    keys = read_review(study.out).mask_keys
    study.decide("".join(f"{name},accept,,,{key}\n" for name, key in keys.items()))
    save_nifti(study.masks / "a.nii.gz", grown().data)
    assert "not the mask that was accepted" in study.measure().failed["a"]
    assert study.review()["decision"].to_dict() == {"a": "", "b": "accept", "c": "accept", "d": "accept"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("", "no decisions"),
        ("a,maybe", "line 2: Unknown decision"),
        ("z,accept", "no case 'z'"),
        ("a,accept\na,reject", "says otherwise"),
        ("a,reject\nb,reject\nc,reject\nd,reject", "Every case was rejected"),
    ],
)
def test_unusable_decisions_are_refused_with_the_cause(study, rows, cause):
    study.review()
    study.decide(rows)
    with pytest.raises(InputError, match=cause):
        study.measure()


def test_a_sample_is_recorded_as_random_and_cannot_be_drawn_again(study):
    chosen = study.review(sample=2, edit="all").index
    review = read_review(study.out)
    assert (sorted(chosen), review.random_sample) == (list(review.cases), True)
    assert sorted(path.name for path in (study.out / "edit").iterdir()) == sorted(chosen)
    with pytest.raises(InputError, match="--sample"):
        study.review(sample=3)


def test_a_review_that_was_refused_can_be_repeated_with_other_options(study):
    with pytest.raises(InputError, match="--label"):
        study.review(labels=["liver"])
    assert study.review(labels=["liver=5"])["volume_ml"].tolist() == approx([0.064] * 4)


def test_a_missed_structure_goes_out_under_the_cohorts_number(study):
    save_nifti(study.masks / "a.nii.gz", 0 * cube())
    study.review(edit="all")
    assert list(legonet.read_mask(study.out / "edit" / "a" / "mask.seg.nrrd").labels) == [5]


def test_a_corrected_dicom_case_keeps_its_patient_without_naming_them(tmp_path):
    scans, out = {"a": tmp_path / "dicom"}, tmp_path / "review"
    images = dicom_files.slices(dicom_files.noise((8, 8, 8)), PatientID="H123456")
    dicom_files.save_series(scans["a"], images)
    grid = legonet.read_scan(scans["a"]).grid
    masks = {"a": legonet.Mask(data=cube(label=5), grid=grid)}
    legonet.review(masks, scans=scans, out=out, edit="all")
    legonet.write_mask(legonet.Mask(data=grown().data, grid=grid), out / "edit" / "a" / "mask.seg.nrrd")
    legonet.review(masks, scans=scans, out=out, edit="all")
    assert find_data(out / "corrected.csv").cases[0].identity == "h123456"
    assert not any("H123456" in (out / name).read_text("utf-8") for name in ("corrected.csv", "report.html"))


def test_the_command_shows_the_rest_when_a_scan_is_missing(study):
    (study.scans / "b.nii.gz").unlink()
    result = run_cli("review", study.masks, "--scans", study.scans, "--out", study.out)
    assert (result.returncode, "3 to go" in result.stdout, "b: No scan" in result.stderr) == (1, True, True)


def test_a_damaged_correction_fails_its_own_case_alone(study):
    (study.rejecting_b() / "mask.seg.nrrd").write_bytes(b"NRRD0004\ncut short")
    problems = study.review()["problem"]
    assert "mask.seg.nrrd" in problems["b"] and (problems.drop("b") == "").all() and len(problems) == 4
