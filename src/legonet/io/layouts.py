"""Folders of scans with masks: images/ and masks/, the Decathlon's layout and nnU-Net's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from legonet.core.errors import InputError
from legonet.io.dataset import Case, Problem, modality_named
from legonet.io.folders import join_channels, masks_at, scans_at
from legonet.io.folds import read_json
from legonet.io.sources import MaskSource, blaming, describe, visible_entries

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
    if scans is None or masks is None:
        raise InputError(
            f"{describe(folder)} does not hold scans with masks. Give a folder with images/ and masks/, a "
            "Decathlon or nnU-Net folder, or a CSV with the columns scan and mask."
        )
    found = masks_at(masks)
    cases = join_channels(scans_at(scans, series, problems), problems, masks={name for name, _ in found})
    return _paired(cases, unique_masks(found, problems), problems)


def unique_masks(found: Sequence[tuple[str, MaskSource]], problems: list[Problem]) -> dict[str, MaskSource]:
    masks: dict[str, MaskSource] = {}
    for name, mask in found:
        if name in masks:
            both = f"{describe(masks[name])} and {describe(mask)}"
            problems.append(Problem("error", name, f"{both} give the same case id. Rename or remove one."))
        masks.setdefault(name, mask)
    return masks


def _paired(cases: list[Case], masks: dict[str, MaskSource], problems: list[Problem]) -> list[Case]:
    accounted_for = {case.id for case in cases} | {problem.case for problem in problems}
    for name, mask in masks.items():
        if name not in accounted_for:
            remedy = "Give it the same name as its scan, or remove it."
            problems.append(Problem("error", None, f"{describe(mask)}: this mask has no scan. {remedy}"))
    return [replace(case, mask=masks.get(case.id)) for case in cases]
