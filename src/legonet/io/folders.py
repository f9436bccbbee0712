"""The scans or masks in a folder, each under its case id."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from legonet.core.errors import InputError
from legonet.io.dataset import Case, Problem
from legonet.io.reading import mask_files
from legonet.io.sources import (
    MaskSource,
    ScanSource,
    Study,
    blaming,
    case_name,
    files_under,
    format_of,
    is_volume_file,
    looks_like_dicom,
    split_name,
    visible_entries,
)

if TYPE_CHECKING:
    from legonet.io.dicom.index import Index

_CHANNEL = re.compile(r"(.+)_(\d{4})")
_MOST_CHANNELS = 10
_MOST_CHANNELS_OF_A_LONE_CASE = 4


def dicom_under(path: Path) -> Index | None:
    """The DICOM at any depth, or None if there is none; pydicom is then not even imported."""
    files = [f for f in (files_under(path) if path.is_dir() else [path]) if format_of(f) in (None, "dicom")]
    with blaming(path):
        if not any(format_of(file) or looks_like_dicom(file) for file in files):
            return None
    from legonet.io.dicom.index import index_files

    return index_files(files)


def _volume_cases(path: Path) -> list[Case]:
    if path.is_file():
        files = [path] if format_of(path) in ("nifti", "itk") else []
    else:
        files = [
            f for f in visible_entries(path) if is_volume_file(f) and split_name(f.name)[1] != ".seg.nrrd"
        ]
    return [Case(split_name(file.name)[0], "", (file,)) for file in files]


def scans_at(
    path: Path, series: str | None, problems: list[Problem], masks: Collection[str] = ()
) -> list[Case]:
    """A case for each volume in the folder itself, and for each DICOM study at any depth."""
    if path.is_file():
        return [one_scan(path, series)]
    cases = _volume_cases(path)
    if index := dicom_under(path):
        from legonet.io.dicom.studies import cases_under

        cases += cases_under(path, index, series, problems, masks)
    return cases


def one_scan(path: Path, series: str | None, index_of: Callable[[Path], Index | None] = dicom_under) -> Case:
    """The case at a path that the user gave as one scan, under that path's name."""
    name = case_name(path)
    volumes, index = _volume_cases(path), index_of(path)
    with blaming(path):
        if index and (index.series or not volumes):
            from legonet.io.dicom.index import choose, whole_study

            return Case(name, "", (choose(whole_study(path, index, series)),))
        if path.is_dir():
            volumes = join_channels(volumes, [])
        if len(volumes) > 1:
            raise InputError(f"it holds {len(volumes)} scans. Give one of them.")
        if not volumes:
            raise InputError("it holds no scan. legonet reads DICOM, NIfTI, NRRD and MHA.")
    return replace(volumes[0], id=name)


def dicom_masks_in(mask: MaskSource | None) -> list[Path]:
    if not isinstance(mask, Path):
        return []
    return [file for file in (mask_files(mask) if mask.is_dir() else [mask]) if not is_volume_file(file)]


def narrowed_by(mask: MaskSource | None, scan: ScanSource) -> ScanSource:
    """In a study with several series, a SEG or RTSTRUCT says which one it was drawn on."""
    if not isinstance(scan, Study):
        return scan
    from legonet.io.dicom.studies import narrowed

    return narrowed(scan, dicom_masks_in(mask))


def masks_at(path: Path) -> list[tuple[str, MaskSource]]:
    """A mask for each mask file in the folder itself, and for each subfolder that holds any."""
    if path.is_file():
        return [(split_name(path.name)[0], path)]
    files = mask_files(path)
    entries = dict.fromkeys(path / file.relative_to(path).parts[0] for file in sorted(files))
    return [(entry.name if entry.is_dir() else split_name(entry.name)[0], entry) for entry in entries]


def join_channels(
    cases: Sequence[Case],
    problems: list[Problem],
    *,
    masks: Collection[str] = (),
    channels: int | None = None,
) -> list[Case]:
    """Make one case of NAME_0000, NAME_0001 and so on, unless those numbers count cases.

    Args:
        masks: The ids of the masks, which settle it where there are any.
        channels: How many a case should have, if that is known.
    """
    joined = []
    groups: dict[str, list[tuple[int, Case]]] = defaultdict(list)
    for case in cases:
        if (match := _CHANNEL.fullmatch(case.id)) and case.id not in masks:
            groups[match[1]].append((int(match[2]), case))
        else:
            joined.append(case)
    most = _MOST_CHANNELS if len(groups) > 1 else channels or _MOST_CHANNELS_OF_A_LONE_CASE
    for name, group in groups.items():
        numbers, members = zip(*sorted(group, key=lambda member: member[0]), strict=True)
        if name not in masks and (numbers[0] != 0 or numbers[-1] >= max(most, channels or 0)):
            joined.extend(members)
        elif numbers == tuple(range(len(numbers))):
            joined.append(replace(members[0], id=name, scans=tuple(member.scans[0] for member in members)))
        else:
            found = ", ".join(f"_{number:04}" for number in numbers)
            remedy = "Give each channel once, numbered from _0000 without a gap."
            problems.append(Problem("error", name, f"its channels are {found}. {remedy}"))
    return sorted(joined, key=lambda case: case.id)
