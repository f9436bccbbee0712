"""The upper and lower levels between which a case is measured."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from legonet.core.errors import InputError
from legonet.io.sources import PathLike, split_name
from legonet.io.tables import parse_number, read_rows

LEVEL_COLUMNS = ("upper_mm", "lower_mm")
_SUMMARY_ROWS = {"total", "totals", "grand total", "sum", "mean", "average", "median", "sd"}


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


def _loose(name: str) -> str:
    """What is left of an id whatever its letter case, its extension, or the zeros that spreadsheets drop."""
    stem = split_name(name)[0].casefold()
    return re.sub(r"^0+(?=\d+$)", "", stem)


def case_matcher(cases: Collection[str]) -> Callable[[str], str]:
    """A function from an id as typed to the one case that it can mean, or else to itself."""
    alike = defaultdict(list)
    for case in cases:
        alike[_loose(case)].append(case)
    return lambda name: meant[0] if len(meant := alike[_loose(name)]) == 1 else name


def _require_known_columns(row: Mapping[str, str], where: str) -> None:
    """Both columns are optional, so a misnamed one would pass for a level that is not known."""
    for wanted in (name for name in LEVEL_COLUMNS if not row[name]):
        misnamed = re.compile(wanted.removesuffix("_mm") + r"(_?(level|z|mm|cm))*")
        if other := next((name for name in filter(misnamed.fullmatch, row) if row[name]), None):
            raise InputError(
                f"{where}: {other} is filled in, but {wanted} is not. Give the level in {wanted}."
            )


def read_levels(path: PathLike, cases: Collection[str] = ()) -> dict[str, Levels]:
    """Levels by case, from a CSV with the columns `case` and `upper_mm`, `lower_mm` or both.

    Args:
        cases: The ids that are known. A row that can mean only one of them is given under that id.
    """
    meant = case_matcher(cases)
    found: dict[str, Levels] = {}
    for line, row in read_rows(path, ["case"], LEVEL_COLUMNS).items():
        name, where = meant(row["case"]), f"{path}, line {line}"
        if name not in cases and name.casefold().rstrip(":") in _SUMMARY_ROWS:
            continue
        _require_known_columns(row, where)
        levels = levels_of_row(row, where, "file")
        if levels and not name:
            raise InputError(f"{where}: the case is blank. Fill it in, or remove the line.")
        if levels and found.setdefault(name, levels) != levels:
            raise InputError(f"{path} gives two different levels for case {name}. Keep one row.")
    if not found:
        raise InputError(f"{path} holds no levels. Put patient z in a column named upper_mm or lower_mm.")
    return found
