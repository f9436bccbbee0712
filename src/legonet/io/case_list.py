"""A CSV that lists cases."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from legonet.core.errors import InputError, require_choice
from legonet.io.dataset import Case, Problem, counted, modality_named
from legonet.io.folders import dicom_under, narrowed_by, one_scan
from legonet.io.sources import describe, existing, split_name
from legonet.io.tables import parse_flag, read_rows

_COLUMNS = ("scan", "mask", "case", "patient", "site", "modality", "series", "corrected")
_NOT_STATED = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file()


def _path(cell: str, table: Path) -> Path:
    """Paths are relative to the table, and may have been typed on Windows."""
    return existing(table.parent / Path(cell.replace("\\", "/")).expanduser())


def _rows(table: Path, required: list[str]) -> dict[int, dict[str, str]]:
    rows = read_rows(table, required, [column for column in _COLUMNS if column not in required])
    sites: dict[str, str] = {}
    for row in rows.values():
        # A misspelt patient column must not let one patient onto both sides of a fold.
        for alias in ("patient_id", "patientid", "subject", "subject_id"):
            row["patient"] = row["patient"] or row.get(alias, "")
        row.update({column: "" for column, cell in row.items() if cell.casefold() in _NOT_STATED})
        # Spreadsheets turn 12 into 12.0.
        row["patient"] = re.sub(r"^(\d+)[.,]0$", r"\1", unicodedata.normalize("NFKC", row["patient"]))
        row["site"] = sites.setdefault(row["site"].casefold(), row["site"])
    return rows


def listed_cases(table: Path, series: str | None, problems: list[Problem], *, masks: bool) -> list[Case]:
    cases = []
    index_of = cache(dicom_under)  # Several lines may pick series from one folder.
    for line, row in _rows(table, ["scan", "mask"] if masks else ["scan"]).items():
        try:
            cases.append(_case(row, table, lambda path, own: one_scan(path, own or series, index_of), masks))
        except InputError as error:
            problems.append(Problem("error", None, f"{describe(table)}, line {line}: {error}"))
    if (blank := [case for case in cases if not case.patient]) and len(blank) < len(cases):
        message = (
            f"{describe(table)}: {counted(len(blank), 'line')} with no patient, so ids and headers decide."
        )
        problems.append(Problem("warning", None, message))
    return cases


def _case(row: dict[str, str], table: Path, find: Callable[[Path, str], Case], masks: bool) -> Case:
    if not row["scan"]:
        raise InputError("the scan is blank. Fill it in, or remove the line.")
    more = sorted((int(m[1]), c) for c in row if (m := re.fullmatch(r"scan_?(\d+)", c)) and row[c])
    first, *others = (
        find(_path(row[column], table), row.get(column.replace("scan", "series"), ""))
        for column in ["scan", *(column for _, column in more)]
    )
    mask = _path(row["mask"], table) if masks and row["mask"] else None
    if mask is None or split_name(mask.name)[0] != first.id:
        first = replace(first, id=first.id.removesuffix("_0000"))
    modalities = [
        modality_named(name) or require_choice("modality", name, ["CT", "MR", "PET"])
        for name in re.findall(r"[^\s,;+/]+", row["modality"])
    ]
    if others and len(modalities) not in (0, 1, 1 + len(others)):
        raise InputError("the modalities do not match the scans. Give one for each, as in PET+CT.")
    return replace(
        first,
        id=row["case"] or first.id,
        patient=row["patient"],
        scans=(narrowed_by(mask, first.scans[0]), *first.scans[1:], *(other.scans[0] for other in others)),
        mask=mask,
        site=row["site"] or None,
        corrected=parse_flag(row["corrected"], "the column corrected"),
        modalities=tuple(modalities * (1 + len(others)) if len(modalities) == 1 else modalities),
    )


def listed_masks(table: Path) -> list[tuple[str, Path]]:
    """Each mask under the id that its case has when the same table gives the scans."""
    rows = [row for row in _rows(table, ["mask"]).values() if row["mask"]]
    masks = []
    for row in rows:
        mask = _path(row["mask"], table)
        own = split_name(mask.name)[0]
        scan = split_name(Path(row["scan"].replace("\\", "/")).name)[0]
        masks.append((row["case"] or (own if scan in ("", own) else scan.removesuffix("_0000")), mask))
    return masks
