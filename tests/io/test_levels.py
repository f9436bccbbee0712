import pytest

from legonet import InputError
from legonet.io.levels import read_levels


def read(tmp_path, text, cases):
    (tmp_path / "levels.csv").write_text(text)
    found = read_levels(tmp_path / "levels.csv", cases)
    return {name: (levels.upper_mm, levels.lower_mm) for name, levels in found.items()}


def test_a_total_row_is_no_case_unless_a_case_is_called_so(tmp_path):
    text = "case,upper_mm\na,5\nTotal,7\n"
    assert read(tmp_path, text, ["a"]) == {"a": (5, None)}
    assert read(tmp_path, text, ["a", "Total"]) == {"a": (5, None), "Total": (7, None)}


def test_ids_as_people_and_spreadsheets_write_them(tmp_path):
    text = "case,upper_mm\nAB,1\nc.nii.gz,2\n7,3\n"
    assert read(tmp_path, text, ["ab", "c", "007"]) == {"ab": (1, None), "c": (2, None), "007": (3, None)}


def test_an_id_that_could_mean_two_cases_is_given_to_neither(tmp_path):
    assert read(tmp_path, "case,upper_mm\n7,3\n", ["07", "007"]) == {"7": (3, None)}


def test_a_level_column_is_never_passed_over_for_its_name(tmp_path):
    assert read(tmp_path, "case,upper_mm,Lower (mm)\na,5,2\n", ["a"]) == {"a": (5, 2)}
    with pytest.raises(InputError, match="line 2: lower_level is filled in, but lower_mm is not"):
        read(tmp_path, "case,upper_mm,Lower level\na,5,2\n", ["a"])
