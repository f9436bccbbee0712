import pytest

from legonet import InputError
from legonet.io.cases import Case, patient_identity
from legonet.io.folds import hold_out, make_folds
from legonet.io.patients import group_patients


def named(names):
    return group_patients([Case(name, "", ()) for name in names.split()])[0]


@pytest.mark.parametrize(
    ("names", "patients"),
    [
        ("patient001_ED patient001_ES patient002_ED patient002_ES", 2),
        ("sub-01_ses-1 sub-01_ses-2 sub-02_ses-1", 2),
        ("patient1 patient1_followup patient10", 2),
        ("BraTS-GLI-00002-000 BraTS-GLI-00002-001 BraTS-GLI-00003-000", 2),
        ("001_t1 001_t2 002_t1", 2),
        ("12a 12b 13a", 2),
        ("Study7_01_pre Study7_01_post Study7_02_pre", 2),
        ("hippocampus_001 hippocampus_002 hippocampus_003", 3),
        ("STS_001 STS_002", 2),
        ("case_1 case_2 case_12", 3),
        ("LUNG1-001 LUNG1-002 LUNG1-003", 3),
        ("site1_001 site1_002 site2_001 site2_002", 4),
        ("patient_site1_001 patient_site1_002 subset1_003", 3),
        ("1.2.3 1.2.4 1.3.4", 3),
        (" ".join(f"{year}_{n}" for year in (2020, 2021) for n in range(20)), 40),
    ],
)
def test_patients_from_names(names, patients):
    assert len({case.patient for case in named(names)}) == patients


def test_a_bare_file_name_identifies_nobody_across_data_sets():
    assert list(map(patient_identity, named("Patient001_ED"))) == ["patient001"]
    assert list(map(patient_identity, named("case_1 case_2"))) == [None, None]


def cohort(patients=5, scans=3):
    return [Case(f"{p}-{s}", f"p{p}", (), site=f"site{p % 2}") for p in range(patients) for s in range(scans)]


def test_each_fold_validates_on_one_whole_patient():
    folds = make_folds(cohort(), 5, splits=None)
    assert sorted(fold.val for fold in folds) == [(f"{p}-0", f"{p}-1", f"{p}-2") for p in range(5)]
    assert all(len(fold.train) == 12 and not set(fold.train) & set(fold.val) for fold in folds)
    assert [set(fold.val) for fold in make_folds(cohort()[::-1], 5)] == [set(fold.val) for fold in folds]


def test_two_patients_give_two_folds_and_one_gives_none(caplog):
    assert len(make_folds(cohort(2, 1), 5)) == 2
    assert "2 folds instead of 5" in caplog.text
    assert make_folds(cohort(1, 3), 5) == []
    assert "only one patient" in caplog.text


def test_a_patient_seen_at_two_sites_is_not_trained_on_for_either():
    cases = [*cohort(4, 1), Case("0-moved", "p0", (), site="site1")]
    folds = {fold.name: fold for fold in make_folds(cases, "site")}
    assert (folds["site0"].val, folds["site0"].train) == (("0-0", "2-0"), ("1-0", "3-0"))
    assert folds["site1"].train == ("2-0",)


def test_cases_that_may_not_be_scored_are_only_trained_on():
    folds = make_folds(cohort(3, 1), 2, never_scored={"0-0"})
    assert sorted(fold.val for fold in folds) == [("1-0",), ("2-0",)]
    assert all("0-0" in fold.train for fold in folds)


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ([{"train": ["0-0", "1-0"], "val": ["0-1"]}], "patient of 0-1"),
        ([{"train": ["0-0"], "val": ["nobody"]}], "no case called nobody"),
        ({"train": ["0-0"], "val": ["1-0"]}, "a list of"),
    ],
)
def test_bad_splits_are_refused(splits, cause):
    with pytest.raises(InputError, match=cause):
        make_folds(cohort(), 5, splits=splits)


def test_a_test_set_takes_whole_patients():
    kept, held = hold_out(cohort(), 0.4, seed=1)
    assert (len(kept), len(held)) == (9, 6)
    assert not {case.patient for case in kept} & {case.patient for case in held}
    with pytest.raises(InputError, match="nobody to train on"):
        hold_out(cohort(1), 0.2, seed=0)
