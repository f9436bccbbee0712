"""An editable pairing of the series and masks in an export."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path

import pandas as pd

from legonet.core.errors import InputError
from legonet.io.dataset import Problem
from legonet.io.dicom.index import candidates, grouped, selector
from legonet.io.dicom.studies import cases_under, masks_by_series, series_of
from legonet.io.folders import dicom_under
from legonet.io.ids import with_safe_ids
from legonet.io.reading import segments_of
from legonet.io.sources import Study, describe, files_under, is_volume_file


def list_pairs(export: Path, wanted: str | None, home: Path, problems: list[Problem]) -> pd.DataFrame:
    """A row for each series and each mask drawn on it, with paths relative to `home`."""
    index = dicom_under(export)
    if index is None or not index.series:
        raise InputError(
            f"{describe(export)} holds no DICOM scans. --write-cases pairs those with their masks."
        )
    pairs = masks_by_series(index.masks, index.series, problems)
    within = grouped(
        ((f, s) for s in index.series for f in (s.folder, *s.folder.parents)), lambda pair: pair[0]
    )
    # NIfTI and NRRD files refer to nothing, so only lying among its slices suggests a scan.
    others = grouped(filter(is_volume_file, files_under(export)), lambda file: file.parent)
    rows = []
    for case in with_safe_ids(cases_under(export, index, None, problems), problems):
        own = series_of(case)
        listed = candidates(Study(folder=export, series=tuple(own), wanted=wanted))[0]
        found = [
            (series, mask)
            for series in own
            if series in listed or (series in pairs and not wanted)
            for mask in (*pairs.get(series, ()), *others.get(series.folder, ())) or (None,)
        ]
        repeats: Counter[str] = Counter()
        for series, mask in found:
            name = case.id if len(found) == 1 else f"{case.id}_series{series.header.number}"
            repeats[name] += 1
            beside = [other for _, other in within[series.folder]]
            rows.append(
                {
                    "case": name if repeats[name] == 1 else f"{name}_{repeats[name]}",
                    "scan": _relative(series.folder, home),
                    "series": selector(series, beside) if len(beside) > 1 else "",
                    "mask": _relative(mask, home) if mask else "",
                    "patient": "",
                    "site": "",
                    "about": str(series),
                    "structures": _structures(mask) if mask else "",
                }
            )
    if not rows:
        raise InputError(
            f"No series in {describe(export)} matches --series {wanted!r}. Leave it out to see all."
        )
    return pd.DataFrame(rows)


def _structures(mask: Path) -> str:
    try:
        return ", ".join(name for _, name in segments_of(mask))
    except InputError:
        return "(cannot be read)"


def _relative(path: Path, home: Path) -> str:
    path, home = path.resolve(), home.resolve()
    return Path(os.path.relpath(path, home) if path.drive == home.drive else path).as_posix()
