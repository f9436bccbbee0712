"""Sorts the files of an export into series that stack, and chooses among those of one study."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from legonet.core.errors import InputError
from legonet.core.progress import progress
from legonet.io.dataset import counted, modality_named, some_of
from legonet.io.dicom.headers import VARIANTS, Frame, Header, Kind, read_header
from legonet.io.sources import Series, Study, describe

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_FILES_WORTH_A_BAR = 1000
_SAME_PLANE = 2e-3  # of direction cosines, and of pixel spacing in millimetres


@dataclass(frozen=True)
class Index:
    series: list[Series]
    masks: list[Header]  # SEG and RTSTRUCT
    broken: list[Path]  # damaged files with no readable slice beside them


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _headers(files: Sequence[Path]) -> Iterator[Header]:
    if len(files) < _FILES_WORTH_A_BAR:
        yield from map(read_header, files)
        return
    with progress("Reading DICOM headers", len(files)) as advance:
        for file in files:
            yield read_header(file)
            advance()


def index_files(files: Sequence[Path]) -> Index:
    kinds = grouped(_headers(files), lambda header: header.kind)
    images = kinds.get("image", [])
    damaged = grouped(_damaged(kinds), lambda header: header.path.parent)
    known = {header.series_uid for header in images}
    series, claimed = [], set()
    for headers in grouped(images, lambda h: (h.patient_id, h.study_uid, h.series_uid)).values():
        for copy in _copies(headers):
            beside = (h for folder in {own.path.parent for own in copy} for h in damaged.get(folder, ()))
            broken = sorted(
                h.path for h in beside if h.series_uid == copy[0].series_uid or h.series_uid not in known
            )
            claimed.update(broken)
            series += [replace(stack, broken=tuple(broken)) for stack in _stacks(copy)]
    alone = [header.path for header in kinds.get("broken", []) if header.path not in claimed]
    return Index(series, kinds.get("mask", []), alone)


def _damaged(kinds: dict[Kind, list[Header]]) -> list[Header]:
    """A file that is no DICOM at all is a stray, unless it is named just like the slices beside it."""

    def pattern(header: Header) -> tuple[Path, str]:
        return header.path.parent, re.sub(r"\d+", "0", header.path.name)

    if "unknown" not in kinds:
        return kinds.get("broken", [])
    slices = set(map(pattern, kinds.get("image", [])))
    lost = [h for h in kinds["unknown"] if pattern(h) in slices or h.path.suffix.lower() in (".dcm", ".ima")]
    return kinds.get("broken", []) + lost


def _place(frame: Frame) -> tuple[float, ...]:
    return tuple(round(mm, 2) for mm in frame.position)


def _copies(headers: list[Header]) -> list[list[Header]]:
    """A series may be spread over folders. Folders that repeat its places are copies, or reuse its UID."""
    folders = list(grouped(headers, lambda header: header.path.parent).values())
    if len(folders) == 1:
        return folders
    places = [{_place(frame) for header in folder for frame in header.frames} for folder in folders]
    repeated = len(set().union(*places)) < sum(map(len, places))
    return folders if repeated or not headers[0].series_uid else [headers]


def _stacks(headers: list[Header]) -> list[Series]:
    planes = sorted(
        _by_plane([frame for header in headers for frame in header.frames]), key=len, reverse=True
    )
    # A reformatted series often starts with one picture that shows where its slices lie.
    stacks = [frames for frames in planes if len(frames) > 1] or planes
    if len(stacks) > 1 and len(stacks[0]) == 1:
        return []  # rotating projections, or a scout in three planes
    left_out = [describe(frames[0].header.path.name) for frames in planes[len(stacks) :]]
    notes = (f"left out for another size or orientation: {some_of(left_out)}",) if left_out else ()
    return [
        Series(frames=tuple(volume), part=f"{f'stack {n}' * (len(stacks) > 1)} {part}".strip(), notes=notes)
        for n, frames in enumerate(stacks, 1)
        for part, volume in _volumes(frames)
    ]


def _by_plane(frames: list[Frame]) -> list[list[Frame]]:
    exact = grouped(
        frames, lambda f: (f.header.pixels.rows, f.header.pixels.columns, *f.orientation, *f.spacing_mm)
    )
    merged: dict[tuple[float, ...], list[Frame]] = {}
    for key, group in exact.items():
        near = (k for k in merged if all(abs(a - b) <= _SAME_PLANE for a, b in zip(k, key, strict=True)))
        merged.setdefault(next(near, key), []).extend(group)
    return list(merged.values())


def _volumes(frames: list[Frame]) -> list[tuple[str, list[Frame]]]:
    """Split frames by whatever attribute goes through the same places more than once."""
    places = len(set(map(_place, frames)))
    for n, name in enumerate(VARIANTS if places < len(frames) else ()):
        parts = grouped(frames, lambda frame: frame.variants[n])  # noqa: B023
        if len(parts) > 1 and all(len(set(map(_place, part))) > places / 2 for part in parts.values()):
            shared = set.intersection(*(set(value.split("\\")) for value in parts))
            return [
                (" ".join([name, *(w for w in value.split("\\") if w not in shared), inner]).strip(), volume)
                for value, part in parts.items()
                for inner, volume in _volumes(part)
            ]
    return [("", frames)]


def _words(text: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+", text.casefold())


def _matching(candidates: Sequence[Series], wanted: str) -> tuple[list[Series], str]:
    """The series that `--series` asks for, and the rule in words."""
    first, _, rest = wanted.strip().partition(" ")
    named = [s for s in candidates if first in (f"#{s.header.number}", s.header.series_uid)]
    if named or re.fullmatch(r"#\d+", first):
        exact = [s for s in named if _words(s.part) == _words(rest)]
        return exact or _matching(named, rest)[0], f"its number or UID is {wanted}"
    if wanted.upper() in ("CT", "MR", "MRI", "PT", "PET"):
        modality = modality_named(wanted)
        return [s for s in candidates if modality_named(s.header.modality) == modality], f"it is {modality}"
    if exact := [s for s in candidates if s.description.casefold() == wanted.strip().casefold()]:
        return exact, f"its description is {wanted!r}"
    words = _words(wanted)

    def has_phrase(series: Series) -> bool:
        return f" {' '.join(words)} " in f" {' '.join(_words(series.description))} "

    def has_words(series: Series) -> bool:
        own = _words(f"{series.description} {modality_named(series.header.modality) or ''}")
        return all(any(w == o or (w.isalpha() and w in o) for o in own) for w in words)

    found = list(filter(has_phrase, candidates)) or list(filter(has_words, candidates))
    return found, f"its description holds {wanted!r}"


def candidates(study: Study) -> tuple[list[Series], str]:
    if study.wanted:
        return _matching(study.series, study.wanted)
    # Beside a volume, a lone picture is a scout, a screen shot or a bolus tracker.
    volumes = [series for series in study.series if len(set(map(_place, series.frames))) > 1]
    return volumes or list(study.series), "it is the only volume"


def choose(study: Study) -> Series | Study:
    """The one series that the rule leaves, or the study itself where that would take a guess."""
    found, rule = candidates(study)
    return replace(found[0], rule=rule) if len(found) == 1 else study


def require_one(study: Study) -> Series:
    if isinstance(chosen := choose(study), Series):
        return chosen
    raise InputError(why_unchosen(study))


def why_unchosen(study: Study) -> str:
    if not study.series:
        return damage_message(study.broken)
    found, _ = candidates(study)
    matching = f" that match --series {study.wanted!r}" if study.wanted else ""
    example = (found or study.series)[0]
    return (
        f"it holds {len(found) or 'no'} series{matching}{'' if found else ', only'}: "
        f"{some_of(found or study.series, 12)}. Choose one with --series, as in --series "
        f'"{selector(example, study.series)}", or case by case in a CSV with the columns scan and series.'
    )


def selector(series: Series, beside: Sequence[Series]) -> str:
    """The most readable value of --series that picks this series alone."""
    options = [series.description, f"#{series.header.number} {series.part}".strip()]
    unique = (option for option in options if option.strip("#") and _matching(beside, option)[0] == [series])
    return next(unique, f"{series.header.series_uid} {series.part}".strip())


def whole_study(path: Path, index: Index, wanted: str | None) -> Study:
    """All that was found at a path that the user gave as one scan."""
    if not index.series and not index.broken:
        raise InputError(
            f"it holds {counted(len(index.masks), 'DICOM mask')}, but no scan. Give the images themselves."
            if index.masks
            else "it holds no scan. legonet reads DICOM slices with their geometry, NIfTI, NRRD and MHA."
        )
    return Study(folder=path, series=tuple(index.series), wanted=wanted, broken=tuple(index.broken))


def damage_message(files: Sequence[Path]) -> str:
    return (
        f"{some_of(describe(file.name) for file in files)} cannot be read: cut short, damaged or without "
        "geometry. Export the series again, or remove what is damaged to have the gap filled."
    )
