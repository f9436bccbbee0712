"""The upper and lower levels between which a case is measured."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

from legonet.core.errors import InputError
from legonet.io.tables import parse_number, read_rows

LEVEL_COLUMNS = ("upper_mm", "lower_mm")


@dataclass(frozen=True)
class Levels:
    """Patient z in millimetres, rising towards the head: S in 3D Slicer, and z in DICOM and ITK-SNAP."""

    upper_mm: float | None = None
    lower_mm: float | None = None
    source: str = "given"  # who set them, for the result's row

    def __post_init__(self) -> None:
        if not all(level is None or math.isfinite(level) for level in (self.upper_mm, self.lower_mm)):
            raise InputError("A level must be a number of millimetres. Leave it out if it is not known.")
        if self.upper_mm is not None and self.lower_mm is not None and self.upper_mm < self.lower_mm:
            raise InputError(
                f"The upper level, {self.upper_mm:g} mm, lies below the lower one, {self.lower_mm:g} mm. "
                "Levels are patient z, which rises towards the head, and not slice numbers."
            )


def levels_of_row(row: Mapping[str, str], where: str, source: str) -> Levels | None:
    """The levels in one row of a table; None if both cells are blank."""
    cells = [(name, row.get(name)) for name in LEVEL_COLUMNS]
    upper, lower = (parse_number(text, f"{where}, {name}") if text else None for name, text in cells)
    try:
        return None if upper is None and lower is None else Levels(upper, lower, source)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def read_levels(path: str | os.PathLike[str]) -> dict[str, Levels]:
    """Levels by case, from a CSV with the columns `case` and `upper_mm`, `lower_mm` or both."""
    found: dict[str, Levels] = {}
    for line, row in read_rows(path, ["case"], LEVEL_COLUMNS).items():
        levels = levels_of_row(row, f"{path}, line {line}", "file")
        if levels and not row["case"]:
            raise InputError(f"{path}, line {line}: the case is blank. Fill it in, or remove the line.")
        if levels and found.setdefault(row["case"], levels) != levels:
            raise InputError(f"{path} gives two different levels for case {row['case']}. Keep one row.")
    if not found:
        raise InputError(f"{path} holds no levels. Put patient z in a column named upper_mm or lower_mm.")
    return found
