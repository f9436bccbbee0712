"""Folders of scans with masks: images/ and masks/, the Decathlon's layout and nnU-Net's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

from legonet.core.errors import InputError
from legonet.io.dataset import Case, Problem, modality_named
from legonet.io.folders import dicom_masks_in, dicom_under, join_channels, masks_at, narrowed_by, scans_at
from legonet.io.folds import read_json
from legonet.io.sources import MaskSource, blaming, describe, dicom_header, visible_entries

SCAN_FOLDERS = ("images", "imagestr", "scans")
MASK_FOLDERS = ("masks", "labels", "labelstr")


@dataclass(frozen=True)
class Description:
    """What dataset.json says."""

    labels: dict[int, str] = field(default_factory=dict)
    modalities: tuple[str | None, ...] = ()


def subfolders(folder: Path, names: Sequence[str]) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.name.lower() in names and entry.is_dir()]


def only_subfolder(folder: Path, names: Sequence[str]) -> Path | None:
    found = subfolders(folder, names)
    if len(found) > 1:
        raise InputError(
            f"{describe(folder)} holds {' and '.join(entry.name for entry in found)}. Give the one that you "
            f"mean, such as {describe(found[-1])}, or list the cases in a CSV."
        )
    return found[0] if found else None


def read_description(folder: Path, *, labels: bool = True) -> Description:
    if not (file := folder / "dataset.json").is_file():
        return Description()
    content = read_json(file)
    with blaming(file):
        try:
            channels = content.get("channel_names") or content.get("modality") or {}
            return Description(
                _labels(content.get("labels", {})) if labels else {},
                tuple(modality_named(channels[key]) for key in sorted(channels, key=int)),
            )
        except InputError:
            raise
        except (AttributeError, TypeError, ValueError):
            example = '{"labels": {"background": 0, "liver": 1}, "channel_names": {"0": "CT"}}'
            raise InputError(
                f"its labels or channels cannot be understood. Write it like {example}."
            ) from None


def _labels(listed: Mapping[str, Any]) -> dict[int, str]:
    """The Decathlon maps numbers to names. nnU-Net maps names to numbers, or to regions made of several."""
    if all(key.lstrip("-").isdecimal() and isinstance(name, str) for key, name in listed.items()):
        return {int(key): name for key, name in listed.items() if int(key)}
    if "ignore" in listed:
        raise InputError(
            "it has an 'ignore' label for voxels that were not drawn, which legonet would learn as a "
            "structure. Use fully drawn masks, and remove that label."
        )
    regions = {
        name: [int(v) for v in (own if isinstance(own, list) else [own])] for name, own in listed.items()
    }
    names = {value: f"label {value}" for values in regions.values() for value in values}
    names |= {values[0]: name for name, values in regions.items() if len(values) == 1}
    return {value: names[value] for value in sorted(names) if value}


def cases_in(folder: Path, series: str | None, problems: list[Problem]) -> list[Case]:
    scans, masks = only_subfolder(folder, SCAN_FOLDERS), only_subfolder(folder, MASK_FOLDERS)
    if scans and masks:
        found = masks_at(masks)
        names = {name for name, _ in found}
        cases = join_channels(scans_at(scans, series, problems, names), problems, masks=names)
        return _paired(cases, unique_masks(found, problems), problems)
    if (index := dicom_under(folder)) and index.masks:
        from legonet.io.dicom.studies import paired_cases

        return paired_cases(folder, index, series, problems)
    raise InputError(
        f"{describe(folder)} does not hold scans with masks. Give a folder with images/ and masks/, a "
        "Decathlon or nnU-Net folder, a DICOM export with SEG or RTSTRUCT, or a CSV with the columns scan "
        "and mask." + " `legonet check` with --write-cases cases.csv starts one for you." * bool(index)
    )


def unique_masks(found: Sequence[tuple[str, MaskSource]], problems: list[Problem]) -> dict[str, MaskSource]:
    masks: dict[str, MaskSource] = {}
    for name, mask in found:
        if name in masks:
            both = f"{describe(masks[name])} and {describe(mask)}"
            problems.append(
                Problem("error", describe(name), f"{both} give the same case id. Rename or remove one.")
            )
        masks.setdefault(name, mask)
    return masks


def _paired(cases: list[Case], masks: dict[str, MaskSource], problems: list[Problem]) -> list[Case]:
    """By name, and then what is left by the references in SEG and RTSTRUCT."""
    times = Counter(case.id for case in cases)
    # DICOM folders may share a name. Files may not, which is reported later.
    by_name = [times[case.id] == 1 or dicom_header(case.scans[0]) is None for case in cases]
    chosen = [masks.get(case.id) if named else None for case, named in zip(cases, by_name, strict=True)]
    accounted_for = {*compress([case.id for case in cases], by_name), *(p.case for p in problems)}
    for name, mask in masks.items():
        if name in accounted_for:
            continue
        referred = _referred_to(mask, cases)
        if len(referred) == 1 and chosen[referred[0]] is None:
            chosen[referred[0]] = mask
        else:
            cause = "this mask has no scan of its own. Give it the same name as its scan, or remove it."
            problems.append(Problem("error", None, f"{describe(mask)}: {cause}"))
    return [
        replace(case, mask=mask, scans=(narrowed_by(mask, case.scans[0]), *case.scans[1:]))
        for case, mask in zip(cases, chosen, strict=True)
    ]


def _referred_to(mask: MaskSource, cases: Sequence[Case]) -> list[int]:
    if not (files := dicom_masks_in(mask)):
        return []
    from legonet.io.dicom.masks import drawn_on, references
    from legonet.io.dicom.studies import series_of

    try:
        found = drawn_on(references(files[0]), [series for case in cases for series in series_of(case)])
    except InputError:
        return []
    return [n for n, case in enumerate(cases) if any(series in found for series in series_of(case))]
