import pandas as pd
import pytest

from legonet import InputError
from legonet.core.tables import to_csv
from legonet.io.tables import parse_number, read_rows


def read(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_rows(tmp_path / "t.csv", ["case"], ["site", "level_mm"]).values())


@pytest.mark.parametrize(
    "text",
    [
        'case,site\n007,"a, b"\n',
        "\ufeffCase ;SITE\r\n007; a, b\r\n",
        "sep=;\nMy study, 2024;\n;\ncase;site;\n;;\n007;a, b;\n\n",
        "site\tcase\ra, b\t007\rsite\tcase",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [{"case": "007", "site": "a, b", "level_mm": ""}]


def test_our_own_escaping_is_undone(tmp_path):
    rows = read(tmp_path, to_csv(pd.DataFrame({"case": ["=1+1", "'x"]})))
    assert [row["case"] for row in rows] == ["=1+1", "'x"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name\na\n", "no row has the column name case"),
        ("case,site\na,b,c\n", "line 2 has 3 cells"),
        ("case,Case\na,b\n", "two columns"),
        ('case,site\na,"b\nc,d\n', "quotation mark"),
        ("case\nü\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"t\.csv.*{cause}"):
        read(tmp_path, content)


def test_numbers_with_either_decimal_mark():
    assert [parse_number(text, "") for text in ("-12,5", " 1.234", "0,125", "−3e1")] == [
        -12.5,
        1.234,
        0.125,
        -30,
    ]
    for text in ("1,234", "nan", "12 mm", ""):
        with pytest.raises(InputError, match="line 3"):
            parse_number(text, "line 3")
