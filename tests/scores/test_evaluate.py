import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import cube, grid_of, run_cli, save_nifti

import legonet
from legonet import InputError, Mask
from legonet.core.files import output_folder

CUBE = cube((12, 12, 12))
MOVED = np.roll(CUBE, 2, axis=2)
GRID = grid_of(CUBE.shape)
TWO = CUBE + 2 * np.roll(CUBE, 5, axis=0)


def folder(path, **masks):
    for name, data in masks.items():
        save_nifti(path / f"{name}.nii.gz", data)
    return path


def mask(data, **labels):
    return Mask(data=data, grid=GRID, labels={value: name for name, value in labels.items()})


def test_reference_without_a_prediction_is_counted_and_exits_with_1(tmp_path):
    predictions = folder(tmp_path / "p", a=MOVED, extra=CUBE)
    done = run_cli("evaluate", predictions, folder(tmp_path / "r", a=CUBE, b=CUBE), "--out", tmp_path / "out")
    assert done.returncode == 1, done.stderr
    assert "Mean Dice is 0.250" in done.stdout and "1 of 2 labels missed" in done.stdout
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    assert scores[["case", "label", "dice"]].to_numpy().tolist() == [["a", 1, 0.5], ["b", 1, 0]]
    assert scores["hd95_mm"].fillna(-1).tolist() == [2, -1]
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["dice"], summary["no_prediction"], summary["no_reference"]) == (0.25, ["b"], ["extra"])
    assert summary["seconds"] > 0


def test_two_files_are_paired_whatever_their_names_and_without_torch(tmp_path):
    affine = np.diag([0.5, 0.5, 3, 1])
    files = [str(save_nifti(tmp_path / f"{n}.nii.gz", data, affine)) for n, data in enumerate([MOVED, CUBE])]
    script = (
        "import sys, legonet;"
        f"print(legonet.evaluate(*{files}, out={str(tmp_path / 'out')!r}).summary['hd95_mm']);"
        "print([*{'torch', 'numba', 'scipy.stats', 'matplotlib.pyplot'} & sys.modules.keys()])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["6.0", "[]"]


def test_masks_are_matched_by_world_position(tmp_path):
    mirrored = np.array([[-1, 0, 0, 11], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], float)
    assert (
        legonet.evaluate(save_nifti(tmp_path / "p.nii", CUBE[::-1], mirrored), mask(CUBE)).summary["dice"]
        == 1
    )


def test_prediction_may_reach_beyond_a_cropped_reference():
    box = (slice(2, 6),) * 3
    assert legonet.evaluate(mask(MOVED), Mask(data=CUBE[box], grid=GRID.cropped(box))).summary["dice"] == 0.5


def test_broken_prediction_counts_as_missed_but_broken_reference_does_not(tmp_path):
    predictions, references = (folder(tmp_path / name, a=CUBE, b=CUBE, c=CUBE) for name in "pr")
    (predictions / "b.nii.gz").write_bytes(b"broken")
    (references / "c.nii.gz").write_bytes(b"broken")
    result = legonet.evaluate(predictions, references, out=tmp_path / "out")
    assert result.scores["dice"].tolist() == [1, 0]
    assert "b.nii.gz" in result.failed["b"] and "c.nii.gz" in result.failed["c"]


def test_mask_saved_without_geometry_is_refused():
    with pytest.raises(InputError, match="without geometry"):
        legonet.evaluate(mask(CUBE), Mask(data=CUBE, grid=grid_of(CUBE.shape, (2, 2, 2))))


def test_folders_with_no_case_in_common_are_refused(tmp_path):
    with pytest.raises(InputError, match="no case in common"):
        legonet.evaluate(folder(tmp_path / "p", a_pred=CUBE), folder(tmp_path / "r", a=CUBE))


def test_labels_are_matched_by_name_where_both_have_names():
    swapped = np.choose(TWO, [0, 2, 1]).astype(np.uint8)
    result = legonet.evaluate(mask(swapped, Spleen=1, LIVER=2), mask(TWO, liver=1, spleen=2))
    assert result.scores[["label", "name", "dice"]].to_numpy().tolist() == [[1, "liver", 1], [2, "spleen", 1]]


@pytest.mark.parametrize("names", [{}, {"label 1": 1, "label 2": 2}])
def test_labels_are_matched_by_number_where_one_side_has_no_names(names):
    for pair in [(mask(TWO, **names), mask(TWO, a=1, b=2)), (mask(TWO, a=1, b=2), mask(TWO, **names))]:
        assert legonet.evaluate(*pair).scores[["name", "dice"]].to_numpy().tolist() == [["a", 1], ["b", 1]]


def test_stand_in_names_of_a_slicer_file_are_only_numbers(tmp_path):
    legonet.write_mask(mask(TWO), tmp_path / "p.seg.nrrd")
    scores = legonet.evaluate(tmp_path / "p.seg.nrrd", mask(TWO, a=1, b=2)).scores
    assert scores[["name", "dice"]].to_numpy().tolist() == [["a", 1], ["b", 1]]


def test_structure_that_the_reference_does_not_list_is_not_scored_and_is_told(caplog):
    result = legonet.evaluate(mask(TWO, a=1, b=2), mask(CUBE, a=1))
    assert result.scores["name"].tolist() == ["a"] and "not drawn" in caplog.text
    assert legonet.evaluate(mask(CUBE, a=1), mask(TWO, a=1, b=2)).summary["missed"] == 1


@pytest.mark.parametrize("with_scans", [False, True])
@pytest.mark.parametrize("drawn", ["mask-dicom-seg/liver.dcm", "mask-rtstruct-hole/rt.dcm"])
def test_dicom_reference_is_scored_on_its_scan(shared, tmp_path, drawn, with_scans):
    reference = shared / "formats/open" / drawn
    scan = legonet.read_scan(reference.parent / "scan")
    legonet.write_mask(legonet.read_mask(reference, like=scan), tmp_path / "p.nii.gz", like=scan)
    scans = reference.parent / "scan" if with_scans else None
    assert legonet.evaluate(tmp_path / "p.nii.gz", reference, scans=scans).summary["dice"] == 1


def test_unrelated_names_are_refused_with_an_option_that_works():
    pair = mask(CUBE, rima=1), mask(CUBE, Segment_1=1)
    with pytest.raises(InputError, match="Segment_1=Segment_1,rima"):
        legonet.evaluate(*pair)
    assert legonet.evaluate(*pair, labels=["Segment_1=Segment_1,rima"]).summary["dice"] == 1


def test_unnamed_numbers_are_not_guessed_where_named_masks_disagree():
    references = {"a": mask(TWO, liver=1, spleen=2), "b": mask(TWO, spleen=1, liver=2)}
    with pytest.raises(InputError, match="number theirs in different ways"):
        legonet.evaluate({"a": mask(TWO), "b": mask(TWO)}, references)


def test_label_option_merges_structures():
    scores = legonet.evaluate(mask(CUBE), mask(TWO), labels=["both=1,2"]).scores
    assert scores[["name", "dice"]].to_numpy().tolist() == [["both", pytest.approx(2 / 3)]]


def test_label_in_another_case_only_gets_a_blank_row():
    masks = {"a": mask(CUBE), "b": mask(TWO)}
    assert legonet.evaluate(masks, masks).scores["outcome"].tolist() == [
        "scored",
        "absent",
        "scored",
        "scored",
    ]


def test_patients_seen_in_training_enter_no_figure(tmp_path):
    masks = {"patient1_ED": CUBE, "patient1_ES": CUBE}
    predictions = folder(tmp_path / "p", **masks, patient2_ED=MOVED)
    (predictions / "cases.csv").write_text("case;Seen_In_Training\npatient1_ED;TRUE\npatient2_ED;FALSE\n")
    references = folder(tmp_path / "r", **masks, patient2_ED=CUBE)
    summary = legonet.evaluate(predictions, references).summary
    assert (summary["dice"], summary["seen_in_training"]) == (0.5, list(masks))
    with pytest.raises(InputError, match="trained on 1"):
        legonet.evaluate(predictions / "patient1_ED.nii.gz", mask(CUBE))


def test_references_edited_from_predictions_are_no_test(tmp_path):
    with output_folder(tmp_path / "edited", "predict", {}) as edited:
        folder(edited.path, a=CUBE)
    with pytest.raises(InputError, match="--corrected"):
        legonet.evaluate(folder(tmp_path / "p", a=MOVED), edited.path)


def test_data_brings_patients_sites_and_corrections(tmp_path):
    for kind in ("scans", "drawn"):
        folder(tmp_path / kind, **dict.fromkeys("abcd", CUBE))
    rows = ["a,Smith,north,", "b,Smith,north,", "c,Jones,south,", "d,Brown,south,yes"]
    lines = [f"scans/{row[0]}.nii.gz,drawn/{row[0]}.nii.gz,{row}" for row in rows]
    (tmp_path / "data.csv").write_text("\n".join(["scan,mask,case,patient,site,corrected", *lines]))
    predictions = folder(tmp_path / "p", a=CUBE, b=CUBE, c=MOVED, d=CUBE)
    summary = legonet.evaluate(predictions, tmp_path / "data.csv", out=tmp_path / "out").summary
    assert (summary["cases"], summary["patients"], summary["corrected"]) == (3, 2, ["d"])
    assert {site["site"]: site["dice"] for site in summary["sites"]} == {"north": 1, "south": 0.5}
    for name in ("report.html", "scores.csv", "summary.json"):
        assert "Smith" not in (tmp_path / "out" / name).read_text(encoding="utf-8")


def test_protocol_gives_bias_and_limits_and_counts_the_missed(tmp_path):
    def bar(voxels):
        return mask((np.arange(CUBE.size) < voxels).reshape(CUBE.shape))

    references, predictions = [100, 200, 300, 400], [110, 220, 330, 0]
    masks = ([*map(bar, sizes)] for sizes in (predictions, references))
    (row,) = legonet.evaluate(*masks, protocol="volume", out=tmp_path).measurements.to_dict("records")
    # The differences are 0.01, 0.02 and 0.03 mL: their mean is 0.02 and their SD 0.01.
    assert (row["bias"], row["lower_limit"], row["upper_limit"]) == pytest.approx((0.02, 0.0004, 0.0396))
    assert (row["measure"], row["cases"], row["unmeasured"]) == ("volume_ml", 3, 1)


def test_same_command_runs_again_but_another_is_refused(tmp_path):
    predictions, references = folder(tmp_path / "p", a=MOVED), folder(tmp_path / "r", a=CUBE)
    for _ in range(2):
        legonet.evaluate(predictions, references, out=tmp_path / "out")
    with pytest.raises(InputError, match="different predictions"):
        legonet.evaluate(references, references, out=tmp_path / "out")


def test_masks_that_all_lack_their_geometry_are_refused_where_the_scan_has_one(tmp_path):
    scan = save_nifti(tmp_path / "scans/a.nii.gz", CUBE, np.diag([0.5, 0.5, 3, 1]))
    with pytest.raises(InputError, match="without geometry"):
        legonet.evaluate(folder(tmp_path / "p", a=MOVED), folder(tmp_path / "r", a=CUBE), scans=scan.parent)


def test_a_study_that_was_moved_whole_resumes_but_other_masks_are_refused(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    legonet.evaluate(folder(old / "p", a=MOVED), folder(old / "r", a=CUBE), out=old / "out")
    old.rename(new)
    assert legonet.evaluate(new / "p", new / "r", out=new / "out").summary["dice"] == 0.5
    with pytest.raises(InputError, match="different predictions"):
        legonet.evaluate(folder(new / "other", a=CUBE), new / "r", out=new / "out")
