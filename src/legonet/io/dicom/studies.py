"""The cases in a tree of DICOM files, and the masks in it that belong to each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from legonet.core.errors import InputError
from legonet.io.dataset import Case, Problem, some_of
from legonet.io.dicom import masks as dicom_masks
from legonet.io.dicom.headers import Header
from legonet.io.dicom.index import Index, candidates, choose, damage_message, grouped
from legonet.io.sources import Series, Study, case_name, describe

# Folders inside a case's own, whose names say nothing about the case.
_GENERIC = re.compile(r"(?i)dicom\w*|dcm|ct|mri?|pe?t|images?|scans?|study|series|(pa?t?|st|se)0\d{4,}")


def _home(series: Series) -> Path:
    """A multi-frame file is a scan by itself; slices are one only with their folder."""
    return series.files[0] if len(series.files) == 1 and len(series.frames) > 1 else series.folder


def _below(root: Path, path: Path) -> list[Path]:
    """The folders on the way down from the root to the path, and the path itself."""
    parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
    return [root.joinpath(*parts[: n + 1]) for n in range(len(parts))]


def _examinations(
    root: Path, index: Index, wanted: str | None, masks: Collection[str]
) -> Iterator[list[Series]]:
    """Series by study, except where the user has evidently given each folder as a case."""
    studies = grouped(index.series, lambda series: (series.header.patient_id, series.header.study_uid))
    for (_, study_uid), members in studies.items():
        entries = grouped(members, lambda series: (*_below(root, _home(series)), root)[0])
        labels = [{(s.header.number, s.description) for s in entry} for entry in entries.values()]
        reused_uid = not study_uid or len(set().union(*labels)) < sum(map(len, labels))
        named = any(case_name(entry) in masks for entry in entries)
        yield from entries.values() if reused_uid or named or (len(studies) > 1 and not wanted) else [members]


def cases_under(
    root: Path, index: Index, wanted: str | None, problems: list[Problem], masks: Collection[str] = ()
) -> list[Case]:
    """A case for each study, named after the highest folder that it has to itself, if it has one."""
    examinations = list(_examinations(root, index, wanted, masks))
    ways = [[_below(root, _home(series)) for series in members] for members in examinations]
    owners = Counter(path for own in ways for path in {path for way in own for path in way})
    cases = []
    for members, own in zip(examinations, ways, strict=True):
        shared = [path for path in own[0] if all(path in way for way in own)]
        folder = next((path for path in shared if owners[path] == 1), None)
        if len(examinations) == 1 and not (folder and case_name(folder) in masks):
            telling = folder and (
                not _GENERIC.fullmatch(case_name(folder)) or _GENERIC.fullmatch(case_name(root))
            )
            folder = folder if telling else root
        study = Study(folder=folder or (root, *shared)[-1], series=tuple(members), wanted=wanted)
        cases.append(Case(case_name(folder) if folder else "", "", (choose(study),)))
    for entry, files in grouped(index.broken, lambda file: (*_below(root, file.parent), root)[0]).items():
        if owners[entry] or (entry == root and cases):
            problems.append(Problem("warning", None, f"{describe(files[0].parent)}: {damage_message(files)}"))
        else:
            cases.append(Case(case_name(entry), "", (Study(folder=entry, series=(), broken=tuple(files)),)))
    return cases


def narrowed(study: Study, mask_files: Sequence[Path]) -> Series | Study:
    """The series of the study that these SEG or RTSTRUCT files were drawn on, if that is one."""
    allowed = candidates(study)[0] if study.wanted else study.series
    try:
        found = {
            s for file in mask_files for s in dicom_masks.drawn_on(dicom_masks.references(file), allowed)
        }
    except InputError:  # The mask's own faults are reported when it is read.
        return study
    return replace(found.pop(), rule="its mask refers to it") if len(found) == 1 else study


def series_of(case: Case) -> Sequence[Series]:
    scan = case.scans[0]
    return scan.series if isinstance(scan, Study) else [scan] if isinstance(scan, Series) else []


def masks_by_series(
    masks: Sequence[Header], series: Sequence[Series], problems: list[Problem]
) -> dict[Series, list[Path]]:
    """For each series, the masks that may have been drawn on it."""
    by_patient = grouped(series, lambda one: one.header.patient_id)
    pairs: dict[Series, list[Path]] = {}
    for mask in masks:
        try:
            found = dicom_masks.drawn_on(
                dicom_masks.references(mask.path), by_patient.get(mask.patient_id, series)
            )
        except InputError as error:
            problems.append(Problem("error", None, f"{describe(mask.path)}: {error}"))
            continue
        if not found:
            problems.append(
                Problem("warning", None, f"{describe(mask.path)}: its scan is not in the export.")
            )
        for one in found:
            pairs.setdefault(one, []).append(mask.path)
    return pairs


def paired_cases(root: Path, index: Index, wanted: str | None, problems: list[Problem]) -> list[Case]:
    """The cases of an export that holds scans and masks together, paired by the masks' references."""
    pairs = masks_by_series(index.masks, index.series, problems)
    by_study = grouped(index.series, lambda series: (series.header.patient_id, series.header.study_uid))
    cases = []
    for case in cases_under(root, index, wanted, problems):
        own = series_of(case)
        if wanted and isinstance(study := case.scans[0], Study):
            own = candidates(study)[0]
        found = [(series, mask) for series in own for mask in pairs.get(series, ())]
        if wanted and len(own) == 1 and not found:  # as when contours drawn on the CT are wanted on the PET
            beside = by_study[own[0].header.patient_id, own[0].header.study_uid]
            same_space = (s for s in beside if s.header.frame_uid == own[0].header.frame_uid != "")
            found = [
                (own[0], mask) for mask in dict.fromkeys(m for s in same_space for m in pairs.get(s, ()))
            ]
        if len(found) > 1:
            listed = some_of(f"{describe(mask.name)} on {series}" for series, mask in found)
            remedy = (
                "Choose with --series, or run `legonet check` with --write-cases cases.csv and edit that."
            )
            problems.append(Problem("error", None, f"{describe(case.scans[0])}: it has {listed}. {remedy}"))
        elif found:
            series, mask = found[0]
            cases.append(
                replace(
                    case, scans=(replace(series, rule=series.rule or "its mask refers to it"),), mask=mask
                )
            )
        else:
            cases.append(case)
    return cases
