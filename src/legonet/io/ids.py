"""Case ids: unique, usable as file names, and free of patients' names."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from legonet.core.errors import InputError
from legonet.core.files import digest
from legonet.io.dataset import Case, Problem
from legonet.io.folders import dicom_masks_in
from legonet.io.privacy import redact
from legonet.io.sources import MaskSource, Series, Study, describe

_FORBIDDEN = "/\\" + '<>:"|?*' * (os.name == "nt")


def name_free_id(patient_id: str, series_uid: str, part: str = "") -> str:
    """The same wherever the files are moved, and for a scan and the SEG or RTSTRUCT drawn on it."""
    return f"scan-{digest([patient_id, series_uid, part])[:10]}"


def _without_names(case: Case, unique: bool) -> Case:
    scan = case.scans[0]
    if not isinstance(scan, Series | Study):
        return case
    series = scan.series if isinstance(scan, Study) else (scan,)
    private = (
        any(one.header.secrets.appear_in(case.id) for one in series) if series else redact(case.id) != case.id
    )
    if case.id and unique and not private:
        return case
    keys = [(one.header.patient_id, one.header.series_uid, one.part) for one in series]
    new_id = name_free_id(*min(keys, default=("", str(scan.folder), "")))
    return replace(case, id=new_id, origin=str(scan.folder.absolute()))


def with_safe_ids(cases: Sequence[Case], problems: list[Problem]) -> list[Case]:
    """Ids become file names, on systems that may not tell upper from lower case."""
    times = Counter(case.id.casefold() for case in cases)
    kept: dict[str, Case] = {}
    for case in (_without_names(case, times[case.id.casefold()] == 1) for case in cases):
        if not case.id or case.id.startswith(".") or any(c in _FORBIDDEN or c < " " for c in case.id):
            message = (
                f"The case id {case.id!r} cannot be a file name. Remove {_FORBIDDEN} and any leading dot."
            )
            problems.append(Problem("error", None, message))
        elif (first := kept.setdefault(case.id.casefold(), case)) is not case:
            both = f"{describe(first.scans[0])} and {describe(case.scans[0])}"
            remedy = "Rename or remove one, or give ids in a CSV's case column."
            problems.append(Problem("error", case.id, f"{both} give the same case id. {remedy}"))
    return list(kept.values())


def with_safe_mask_ids(masks: Sequence[tuple[str, MaskSource]]) -> list[tuple[str, MaskSource]]:
    return [(_mask_id(name, mask), mask) for name, mask in masks]


def _mask_id(name: str, mask: MaskSource) -> str:
    if not (files := dicom_masks_in(mask)):
        return name
    from legonet.io.dicom.headers import read_header
    from legonet.io.dicom.masks import references

    header = read_header(files[0])
    if not header.secrets.appear_in(name):
        return name
    try:
        drawn_on = references(files[0]).series
    except InputError:
        drawn_on = frozenset()
    return name_free_id(header.patient_id, min(drawn_on, default=header.sop_uid))
