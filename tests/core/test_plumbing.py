import subprocess
import sys

import pandas as pd
import pytest

import legonet
from legonet.core.durations import parse_duration
from legonet.core.errors import InputError
from legonet.core.tables import from_csv, to_csv


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("5m", 300), ("2H", 7200), ("1h30m", 5400), ("1,5 min", 90), (45, 45)]
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["5", "soon", "0s", "-5m", "5 months", "", float("nan")])
def test_a_duration_without_a_unit_is_not_guessed(text):
    with pytest.raises(InputError, match="90s, 5m or 2h"):
        parse_duration(text)


def test_names_stay_text_through_a_table(tmp_path):
    table = pd.DataFrame({"case": ["007", "NA", "=1+1"], "dice": [-0.5, None, 1]})
    (tmp_path / "t.csv").write_text(to_csv(table))
    assert to_csv(table).splitlines()[1:] == ["007,-0.5", "NA,", "'=1+1,1"]
    pd.testing.assert_frame_equal(from_csv(tmp_path / "t.csv"), table)


def test_every_public_name_resolves():
    assert all(callable(getattr(legonet, name)) for name in legonet.__all__)


def test_help_imports_nothing_heavy():
    code = "import sys; from legonet.cli import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "legonet.cli.train" in loaded.split()
    assert not {"numpy", "pandas", "torch"} & set(loaded.split())
