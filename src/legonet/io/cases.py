"""From what users give (files, folders, tables, volumes in memory) to cases, and from cases to voxels."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import TYPE_CHECKING, Any

from legonet.core.errors import InputError
from legonet.core.files import made_by
from legonet.core.image import Mask, Volume
from legonet.io import layouts
from legonet.io.case_list import is_table, listed_cases, listed_masks
from legonet.io.dataset import Case, Dataset, Problem, modality_named, raise_errors
from legonet.io.folders import join_channels, masks_at, narrowed_by, one_scan, scans_at
from legonet.io.folds import read_json
from legonet.io.ids import with_safe_ids, with_safe_mask_ids
from legonet.io.keys import input_key, voxel_key
from legonet.io.labels import LabelMap
from legonet.io.loading import load_mask, load_scan, plan_labels
from legonet.io.patients import group_patients
from legonet.io.sources import (
    MaskSource,
    ScanSource,
    Series,
    Study,
    describe,
    existing,
    is_volume_file,
    visible_entries,
)

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "Case",
    "Dataset",
    "find_data",
    "find_masks",
    "find_scans",
    "input_key",
    "load_mask",
    "load_scan",
    "marking_corrected",
    "patient_identity",
    "private_key",
    "voxel_key",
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
            cases.append(replace(one_scan(path, series), id=name))
    cases = with_safe_ids(cases + join_channels(loose, problems, channels=channels), problems)
    raise_errors(problems)
    for problem in problems:
        log.warning(str(problem))
    if not cases:
        raise InputError(
            f"{_whence(scans)} holds no scans. legonet reads NIfTI, NRRD and MHA files in the folder itself, "
            "and DICOM at any depth. List scans that lie elsewhere in a CSV with the column scan."
        )
    if all(isinstance(case.scans[0], Study) for case in cases):
        from legonet.io.dicom.index import why_unchosen

        studies = [scan for case in cases if isinstance(scan := case.scans[0], Study)]
        raise_errors(Problem("error", None, f"{describe(study)}: {why_unchosen(study)}") for study in studies)
    if channels and channels > 1:  # A 4D file with that many volumes then holds the channels.
        cases = [replace(case, modalities=case.modalities or (None,) * channels) for case in cases]
    return group_patients(cases)[0]


def _whence(given: Any) -> str:
    return describe(given) if isinstance(given, str | os.PathLike) else "The input"


def _scans_in(path: Path, series: str | None, problems: list[Problem]) -> list[Case]:
    if path.is_dir() and not any(map(is_volume_file, visible_entries(path))):
        path = layouts.only_subfolder(path, (*layouts.SCAN_FOLDERS, "imagests")) or path
    described = path.name.lower().startswith(layouts.SCAN_FOLDERS)
    modalities = layouts.read_description(path.parent, labels=False).modalities if described else ()
    return [replace(case, modalities=modalities) for case in scans_at(path, series, problems)]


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
    unique = layouts.unique_masks(with_safe_mask_ids(found), problems)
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

    unmasked = with_safe_ids([case for case in cases if case.mask is None], [])
    problems += [Problem("warning", case.id, "no mask, so it is left out") for case in unmasked]
    cases = with_safe_ids([case for case in cases if case.mask is not None], problems)
    if not cases:
        raise_errors(problems)
        raise InputError(f"{_whence(data)} holds no scan with a mask. Give each mask its scan's name.")
    cases, grouping = group_patients(marking_corrected(cases))
    label_map = plan_labels(cases, description.labels, chosen, problems)
    return Dataset(
        cases=cases,
        labels=label_map.names if label_map else description.labels,
        modalities=_stated_modalities(cases),
        splits=splits,
        grouping=grouping,
        declared=description.labels,
        label_map=label_map,
        problems=tuple(problems),
    )


def _pair(name: str | None, pair: Any, series: str | None) -> Case:
    if isinstance(pair, Case):
        return pair
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError("Give the data as a folder, a CSV, a list of (scan, mask) or a dict of those by id.")
    scan, mask = pair
    mask = mask if isinstance(mask, Mask) else _path(mask, "Mask")
    first, *others = (scan,) if isinstance(scan, Volume) else one_scan(_path(scan, "Volume"), series).scans
    return Case(str(name), "", (narrowed_by(mask, first), *others), mask)


def marking_corrected(cases: Sequence[Case]) -> list[Case]:
    return [
        replace(case, corrected=True)
        if isinstance(case.mask, Path) and made_by(case.mask) in _WRITE_PREDICTIONS
        else case
        for case in cases
    ]


def _stated_modalities(cases: Sequence[Case]) -> tuple[str | None, ...]:
    counts = (sum(len(s.data) if isinstance(s, Volume) else 1 for s in case.scans) for case in cases)
    channels = mode(counts)
    if channels == 1:  # The Decathlon keeps a case's channels in one file.
        channels = len(cases[0].modalities) or 1
    stated = [case.modalities for case in cases if len(case.modalities) == channels]
    stated += [tuple(map(_own_modality, case.scans)) for case in cases if len(case.scans) == channels]
    return tuple(next((own[n] for own in stated if own[n]), None) for n in range(channels))


def _own_modality(scan: ScanSource) -> str | None:
    return (
        modality_named(scan.header.modality) if isinstance(scan, Series) else getattr(scan, "modality", None)
    )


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
