"""Whole trees of DICOM: studies, the choice of series, pairing, and what stays private."""

import shutil

import pandas as pd
import pytest
from dicom_files import noise, rtstruct, save, save_series, slices, square, study
from helpers import cube, save_nifti
from pydicom.fileset import FileSet

from legonet import InputError, check, read_scan
from legonet.io.cases import find_data, find_masks, find_scans, load_scan, patient_identity, private_key
from legonet.io.privacy import remember

CARDIAC = ("CaScore 3.0", "CorCTA 40%", "CorCTA 75%")
PRIVATE = {"PatientName": "Müller^Erika", "PatientBirthDate": "19640812"}


def cardiac(folder, patient, drawn_on=(2,), **elements):
    shared = study(patient, **elements)
    for n, description in enumerate(CARDIAC):
        pixels = noise(seed=[n, *folder.name.encode()])
        images = slices(pixels, SeriesDescription=description, SeriesNumber=n + 2, **shared)
        save_series(folder / "study" / f"series{n}", images)
        if n in drawn_on:
            save(folder / "study" / f"RS{n}.dcm", rtstruct(images, {"RIMA": [square(2, 4, 2)]}))
    return folder


@pytest.mark.parametrize(("rule", "chosen"), [("75%", 2), ("cascore", 0), ("cta 40", 1), ("#3", 1)])
def test_a_series_is_chosen_by_a_rule_that_is_recorded(tmp_path, rule, chosen):
    scan = read_scan(cardiac(tmp_path, "P1"), series=rule)
    assert scan.details["series"] == CARDIAC[chosen]
    assert rule in scan.details["series_rule"]


@pytest.mark.parametrize("rule", [None, "CorCTA", "CT", "MR", "7"])
def test_an_ambiguous_study_is_listed_and_never_guessed(tmp_path, rule):
    with pytest.raises(InputError, match=r"CorCTA 40%.*CorCTA 75%.*--series"):
        find_scans(cardiac(tmp_path, "P1") / "study", series=rule)


def test_one_ambiguous_study_does_not_stop_the_cohort(tmp_path):
    cardiac(tmp_path / "a", "P1")
    save_series(tmp_path / "b", slices(noise(), **study("P2")))
    save_nifti(tmp_path / "c.nii.gz", cube())
    a, b, c = find_scans(tmp_path)
    assert (a.id, b.id, c.id) == ("a", "b", "c")
    assert load_scan(b).modality == "CT"
    with pytest.raises(InputError, match="3 series"):
        load_scan(a)


def test_an_export_is_paired_by_what_the_masks_refer_to(tmp_path):
    cardiac(tmp_path / "a", "P1", drawn_on=[1])
    cardiac(tmp_path / "b", "P2")
    checked = check(tmp_path)
    assert not checked.problems
    assert list(checked.table["series"]) == ["CorCTA 40%", "CorCTA 75%"]
    assert (checked.dataset.labels, checked.dataset.modalities) == ({1: "RIMA"}, ("CT",))


def test_masks_find_their_series_whatever_they_are_called(tmp_path):
    (tmp_path / "masks").mkdir()
    for name, mask in (("a", "a.dcm"), ("b", "RS.1.2.3.dcm")):
        (cardiac(tmp_path / "images" / name, name) / "study" / "RS2.dcm").rename(tmp_path / "masks" / mask)
    checked = check(tmp_path)
    assert not checked.problems
    assert list(checked.table["series"]) == ["CorCTA 75%"] * 2


def test_a_written_case_list_can_be_edited_and_used(tmp_path):
    export, table = tmp_path / "export", tmp_path / "lists" / "cases.csv"
    cardiac(export / "a", "P1", drawn_on=[1, 2])
    cardiac(export / "b", "P2")
    assert "--write-cases" in check(export).errors[0].message
    assert not check(export, series="75%").errors
    check(export, write_cases=table)
    rows = pd.read_csv(table)
    assert (len(rows), rows["mask"].count()) == (6, 3)
    rows.dropna(subset="mask").to_csv(table, index=False)
    checked = check(table)
    assert not checked.problems
    assert list(checked.table["series"]) == ["CorCTA 40%", "CorCTA 75%", "CorCTA 75%"]
    assert list(map(patient_identity, checked.dataset.cases)) == ["p1", "p1", "p2"]
    with pytest.raises(InputError, match="your edits"):
        check(export, write_cases=table)


@pytest.mark.parametrize(("ids", "patients"), [("A A B", 2), ("A A A", 3), ("  ", 3), ("ANON ANON B", 3)])
def test_patient_ids_group_unless_blank_or_constant(tmp_path, ids, patients):
    for name, patient in zip("xyz", ids.split(" "), strict=True):
        save_series(tmp_path / name, slices(noise(), **study(patient)))
    found = {case.patient for case in find_scans(tmp_path)}
    assert len(found) == patients
    assert found <= set("xyz")


def test_folders_stay_apart_when_an_anonymiser_gave_them_the_same_uids(tmp_path):
    shared = study("", SeriesInstanceUID="1.2.3")
    for name in "ab":
        save_series(tmp_path / name, slices(noise(), **shared))
    assert [(case.id, case.patient) for case in find_scans(tmp_path)] == [("a", "a"), ("b", "b")]


def test_a_disc_with_a_dicomdir(tmp_path):
    disc = FileSet()
    for one in slices(noise(), StudyDate="20200101", StudyTime="1200", StudyID="1"):
        disc.add(save(tmp_path / "loose", one))
    disc.write(tmp_path / "disc")
    (case,) = find_scans(tmp_path / "disc")
    assert case.id == "disc"
    assert (load_scan(case).data[0] == noise().T).all()


@pytest.mark.parametrize(
    "name",
    [
        "MUELLER_ERIKA",
        "muller",
        "Mu\u0308ller",
        "ErikaM",
        "emueller2",
        "ct_1964-08-12",
        "12.08.1964",
        "x19640812",
    ],
)
def test_spellings_of_a_name_or_birth_date_are_recognised(name):
    secrets = remember("Müller^Erika", "19640812", "4711")
    assert secrets.appear_in(name)
    assert not secrets.appear_in("america_19640813")


def test_a_pseudonym_is_a_fine_id(tmp_path):
    save_series(tmp_path / "LUNG-001", slices(noise(), PatientName="LUNG-001", PatientID="LUNG-001"))
    assert find_scans(tmp_path)[0].id == "LUNG-001"


def test_named_and_repeated_folders_get_stable_name_free_ids(tmp_path):
    export = tmp_path / "export"
    save_series(export / "Mueller_Erika", slices(noise(), **study("P1", **PRIVATE)))
    for patient in ("P2", "P3"):
        for visit in ("first", "second"):
            save_series(export / patient / visit, slices(noise(), **study(patient)))
    cases = find_scans(export)
    assert len(cases) == 5
    assert all(case.id.startswith("scan-") for case in cases)
    assert len({case.patient for case in cases}) == 3
    assert str(export / "Mueller_Erika") in list(private_key(cases)["path"])
    assert "ller" not in repr(cases)
    moved = shutil.copytree(export, tmp_path / "moved")
    assert {case.id for case in find_scans(moved)} == {case.id for case in cases}


def test_no_message_holds_a_name_or_birth_date(tmp_path, caplog):
    caplog.set_level("INFO")
    for name in ("Müller Erika 19640812", "Mueller_2", "Mueller_3"):
        images = slices(noise(), **study("P1", **PRIVATE), SeriesDescription="Erika follow-up")
        save_series(tmp_path / "images" / name, images, prefix="mueller")
    save(tmp_path / "masks" / "Mueller_3.dcm", rtstruct(images, {"a": [square(0, 2, 40)]}))
    save_nifti(tmp_path / "masks" / "Müller Erika 19640812.nii.gz", cube())
    save_nifti(tmp_path / "masks" / "Erika.nii.gz", cube())
    (tmp_path / "images" / "Müller Erika 19640812" / "mueller1").write_bytes(b"")
    checked = check(tmp_path)
    said = f"{caplog.text} {checked.problems} {checked.table.to_csv()}".lower()
    assert len(checked.errors) == 3
    assert not any(secret in said for secret in ("ller", "erika", "1964"))
    drawn = next(case for case in find_data(tmp_path).cases if case.mask.suffix == ".dcm")
    assert list(find_masks(drawn.mask)) == [drawn.id]
