"""From what users give (files, folders, tables, volumes in memory) to cases, and from cases to voxels."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from legonet.core.errors import InputError
from legonet.core.files import made_by
from legonet.core.image import Mask, Volume, resample
from legonet.io import layouts
from legonet.io.case_list import is_table, listed_cases, listed_masks
from legonet.io.dataset import Case, Dataset, Problem, raise_errors
from legonet.io.folders import join_channels, masks_at, scans_at
from legonet.io.folds import read_json
from legonet.io.keys import input_key, voxel_key
from legonet.io.labels import LabelMap
from legonet.io.patients import group_patients
from legonet.io.placement import reoriented
from legonet.io.reading import read_mask, read_scan
from legonet.io.sources import MaskSource, describe, existing

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    *("Case", "Dataset", "find_data", "find_masks", "find_scans", "input_key", "load_mask", "load_scan"),
    *("patient_identity", "private_key", "voxel_key"),
]

log = logging.getLogger(__name__)

_WRITE_PREDICTIONS = ("predict", "train", "review", "compare")


def _named(given: Any) -> list[tuple[str | None, Any]]:
    """One thing, a list or a dict, as (id, thing). The id is None where a path is to supply it."""
    if isinstance(given, Mapping):
        return [(str(name), item) for name, item in given.items()]
    single = isinstance(given, str | os.PathLike | Volume | Mask) or not isinstance(given, Iterable)
    return [
        (None if isinstance(item, str | os.PathLike | Case) else f"case_{n:03}", item)
        for n, item in enumerate([given] if single else given)
    ]


def _path(item: Any, kind: str) -> Path:
    if not isinstance(item, str | os.PathLike):
        raise InputError(f"Give a path or a legonet.{kind}, not a {type(item).__name__}.")
    return existing(item)


def _only(found: Sequence[Any], name: str) -> Any:
    if len(found) != 1:
        raise InputError(f"The id {name!r} was given to {len(found)} cases. Give each its own.")
    return found[0]


def find_scans(scans: Any, *, series: str | None = None, channels: int | None = None) -> list[Case]:
    """The cases in a file, folder or CSV, a Volume, a list of these, or a dict from ids to them.

    Args:
        series: Which DICOM series to take from each study.
        channels: How many the model takes. It settles whether x_0000 and x_0001 are one case or two.
    """
    problems: list[Problem] = []
    cases, loose = [], []
    for name, item in _named(scans):
        if isinstance(item, Case):
            cases.append(item)
        elif isinstance(item, Volume):
            cases.append(Case(str(name), "", (item,)))
        elif is_table(path := _path(item, "Volume")):
            cases += listed_cases(path, series, problems, masks=False)
        elif name is None:
            loose += _scans_in(path, series, problems)
        else:
            found = join_channels(_scans_in(path, series, problems), problems, channels=channels)
            raise_errors(problems)
            cases.append(replace(_only(found, name), id=name, origin=None))
    cases = _with_usable_ids(cases + join_channels(loose, problems, channels=channels), problems)
    raise_errors(problems)
    for problem in problems:
        log.warning(str(problem))
    if not cases:
        raise InputError(f"{_whence(scans)} holds no scans. legonet reads DICOM, NIfTI, NRRD and MHA.")
    return group_patients(cases)[0]


def _whence(given: Any) -> str:
    return describe(given) if isinstance(given, str | os.PathLike) else "The input"


def _scans_in(path: Path, series: str | None, problems: list[Problem]) -> list[Case]:
    if path.is_dir():
        path = layouts.only_subfolder(path, (*layouts.SCAN_FOLDERS, "imagests")) or path
    described = path.name.lower().startswith(layouts.SCAN_FOLDERS)
    modalities = layouts.read_description(path.parent, labels=False).modalities if described else ()
    return [replace(case, modalities=modalities) for case in scans_at(path, series, problems)]


def _with_usable_ids(cases: Sequence[Case], problems: list[Problem]) -> list[Case]:
    """Ids become file names, on systems that may not tell upper from lower case."""
    kept: dict[str, Case] = {}
    for case in cases:
        if not case.id or case.id.startswith(".") or re.search(r"[/\\\x00-\x1f]", case.id):
            message = f"The case id {case.id!r} cannot be a file name. Remove slashes and any leading dot."
            problems.append(Problem("error", None, message))
        elif (first := kept.setdefault(case.id.casefold(), case)) is not case:
            both = f"{describe(first.scans[0])} and {describe(case.scans[0])}"
            remedy = "Rename or remove one, or give ids in a CSV's case column."
            problems.append(Problem("error", case.id, f"{both} give the same case id. {remedy}"))
    return list(kept.values())


def find_masks(masks: Any) -> dict[str, MaskSource]:
    """What `read_mask` takes, by case id, from the same kinds of input as `find_scans`."""
    found: list[tuple[str, MaskSource]] = []
    for name, item in _named(masks):
        if isinstance(item, Mask):
            found.append((str(name), item))
        elif is_table(path := _path(item, "Mask")):
            found += listed_masks(path)
        elif name is not None:
            found.append((name, path))
        else:
            inner = path.is_dir() and layouts.only_subfolder(path, (*layouts.MASK_FOLDERS, "predictions"))
            found += masks_at(inner or path)
    problems: list[Problem] = []
    unique = layouts.unique_masks(found, problems)
    raise_errors(problems)
    if not unique:
        raise InputError(
            f"{_whence(masks)} holds no masks. legonet reads NIfTI, NRRD, MHA, SEG and RTSTRUCT."
        )
    return unique


def find_data(data: Any, *, series: str | None = None, labels: Sequence[str] = ()) -> Dataset:
    """The cases with masks in a folder or CSV, or in (scan, mask) pairs, as a list or a dict by id.

    Problems with single cases are not raised here. They are kept for `check_data`, which lists them all.

    Args:
        labels: The `--label` options.
    """
    chosen = LabelMap.parse(labels or ())
    problems: list[Problem] = []
    description, splits = layouts.Description(), None
    if not isinstance(data, str | os.PathLike):
        cases = [_pair(name, pair, series) for name, pair in _named(data)]
    elif is_table(path := existing(data)):
        cases = listed_cases(path, series, problems, masks=True)
    elif path.is_dir():
        description = layouts.read_description(path)
        cases = layouts.cases_in(path, series, problems)
        cases = [replace(case, modalities=description.modalities) for case in cases]
        splits = read_json(file) if (file := path / "splits_final.json").is_file() else None
    else:
        raise InputError(f"{describe(path)} is one file. Give a folder with images/ and masks/, or a CSV.")

    problems += [Problem("warning", c.id, "no mask, so it is left out") for c in cases if c.mask is None]
    cases = _with_usable_ids([case for case in cases if case.mask is not None], problems)
    if not cases:
        raise_errors(problems)
        raise InputError(f"{_whence(data)} holds no scan with a mask. Give each mask its scan's name.")
    cases, grouping = group_patients(_marking_corrected(cases))
    return Dataset(
        cases=cases,
        labels=chosen.names if chosen else description.labels,
        modalities=_stated_modalities(cases),
        splits=splits,
        grouping=grouping,
        declared=description.labels,
        label_map=chosen,
        problems=tuple(problems),
    )


def _pair(name: str | None, pair: Any, series: str | None) -> Case:
    if isinstance(pair, Case):
        return pair
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError("Give the data as a folder, a CSV, a list of (scan, mask) or a dict of those by id.")
    scan, mask = pair
    (case,) = find_scans({name: scan}, series=series)
    return replace(case, patient="", mask=mask if isinstance(mask, Mask) else _path(mask, "Mask"))


def _marking_corrected(cases: Sequence[Case]) -> list[Case]:
    by_folder = {case.mask.parent: case.mask for case in cases if isinstance(case.mask, Path)}
    predicted = {folder for folder, mask in by_folder.items() if made_by(mask) in _WRITE_PREDICTIONS}
    return [
        replace(case, corrected=True)
        if isinstance(case.mask, Path) and case.mask.parent in predicted
        else case
        for case in cases
    ]


def _stated_modalities(cases: Sequence[Case]) -> tuple[str | None, ...]:
    channels = sum(len(scan.data) if isinstance(scan, Volume) else 1 for scan in cases[0].scans)
    return next((c.modalities for c in cases if len(c.modalities) == channels), (None,) * channels)


def load_scan(case: Case) -> Volume:
    """All the case's channels, on the grid of the first."""
    first, *others = map(read_scan, case.scans)
    if first.modality is None and case.modalities:
        first = replace(first, modality=case.modalities[0])
    channels, notes = [first.data], first.notes
    for source, other in zip(case.scans[1:], others, strict=True):
        notes += other.notes
        if (data := reoriented(other.data, other.grid, first.grid)) is None:
            data = _resampled_channel(other, first, describe(source))
            notes += (f"channel {len(channels)} was resampled to the grid of the first",)
        channels.append(data)
    return (
        replace(first, data=np.concatenate(channels), notes=tuple(dict.fromkeys(notes))) if others else first
    )


def _resampled_channel(channel: Volume, first: Volume, name: str) -> Any:
    data = resample(channel.data[0], channel.grid, first.grid, order=1, fill=np.nan)
    outside = np.isnan(data)
    if channel.grid.shape == first.grid.shape or outside.mean() > 0.5:
        raise InputError(
            f"{name}: this channel lies elsewhere in the world than the case's first. "
            "Register the channels to one another, and save them with their geometry."
        )
    data[outside] = np.nanmin(channel.data)
    return data[None]


def load_mask(case: Case, dataset: Dataset, like: Volume | None) -> Mask:
    """The case's mask on the grid of `like`, with the data set's label numbers and names."""
    if case.mask is None:
        raise InputError(f"{case.id} has no mask.")
    mask = read_mask(case.mask, like=like, labels=dataset.label_map)
    return replace(mask, labels={**mask.labels, **dataset.labels})


def patient_identity(case: Case) -> str | None:
    """What identifies the patient across data sets, if anything does. Store it only salted and hashed."""
    return case.identity


def private_key(cases: Sequence[Case]) -> pd.DataFrame | None:
    """The content of key.csv, which maps name-free ids back to their folders. None if there are none."""
    rows = [{"case": case.id, "path": case.origin} for case in cases if case.origin]
    if not rows:
        return None
    import pandas as pd

    return pd.DataFrame(rows)
