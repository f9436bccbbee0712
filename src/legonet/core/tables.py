"""Result tables as CSV that is safe to open in a spreadsheet."""

from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
ESCAPED_FORMULA = r"^'(?=[-=+@\t\r])"
_NAMES = ["case", "name", "site", "fold", "stage"]


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def to_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe; numbers are left alone."""
    safe = table.astype(object).map(_as_text).infer_objects().rename(columns=_as_text)
    return str(safe.to_csv(index=False, lineterminator="\n", float_format="%.10g"))


def from_csv(path: Path) -> pd.DataFrame:
    """Read back a table that `to_csv` wrote. Names stay text, even "007" and "NA"."""
    table = pd.read_csv(path, dtype=dict.fromkeys(_NAMES, str), keep_default_na=False, na_values=[""])
    for column in table.columns.intersection(_NAMES):
        table[column] = table[column].str.replace(ESCAPED_FORMULA, "", regex=True)
    return table
