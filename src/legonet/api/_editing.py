"""Cases out to an editor, and their corrections back as data to train on."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from legonet.api._mask_reader import MaskReader
from legonet.api._mask_sets import MaskSet
from legonet.core.files import OutputFolder
from legonet.core.tables import to_csv
from legonet.io import write_mask, write_scan
from legonet.io.cases import Case, input_key
from legonet.io.reviews import EDIT_FOLDER, MASK_FILE, Review, unedited_copy
from legonet.io.sources import Series

CORRECTED_LIST = "corrected.csv"


def reader_of(masks: MaskSet, review: Review | None, options: Sequence[str]) -> MaskReader:
    """Reads the masks and their corrections with one numbering."""
    edits = {"the corrections": MaskSet.find(dict(review.edited))} if review and review.edited else {}
    return MaskReader({"the masks": masks, **edits}, options)


def _scan_files(case: Case) -> list[str]:
    channels = sum(len(getattr(scan, "data", [scan])) for scan in case.scans)
    return [f"{EDIT_FOLDER}/{case.id}/scan{f'_{n + 1}' if n else ''}.nrrd" for n in range(channels)]


def export_for_editing(
    name: str,
    *,
    folder: OutputFolder,
    cases: Mapping[str, Case],
    reader: MaskReader,
    labels: Mapping[int, str],
) -> None:
    """Write the scan and mask as NRRD. Unlike NIfTI, it brings label names and gantry tilt to the editors."""
    case, mask_file = cases[name], f"{EDIT_FOLDER}/{name}/{MASK_FILE}"
    key, scan_files = input_key(case), _scan_files(case)
    all_there = all((folder.path / file).is_file() for file in [mask_file, *scan_files])
    if folder.is_edited(mask_file) or (all_there and folder.inputs_of(unedited_copy(name)) == key):
        return
    assert case.mask is not None
    scan, (mask,) = reader.together(case, [case.mask], with_scan=True)
    assert scan is not None
    for file, channel in zip(scan_files, scan.data, strict=True):
        folder.write(file, partial(write_scan, replace(scan, data=channel)))
    # Never a new copy beside an old mask: were we killed between the two, the old one would pass as edited.
    (folder.path / mask_file).unlink(missing_ok=True)
    listing_all = replace(mask, labels=labels)  # so that a structure which was missed can be drawn
    copy = folder.write(unedited_copy(name), partial(write_mask, listing_all), inputs=key)
    folder.write(mask_file, partial(shutil.copyfile, copy))


def _row(folder: OutputFolder, case: Case, mask: Path) -> dict[str, str]:
    scans = {f"scan_{n + 1}" if n else "scan": file for n, file in enumerate(_scan_files(case))}
    stated = case.identity == case.patient.casefold()
    row = {"case": case.id, **scans, "mask": mask.relative_to(folder.path).as_posix(), "corrected": "yes"}
    row |= {"patient": case.patient if stated else "", "site": case.site or ""}
    row["modality"] = "+".join(filter(None, case.modalities)) if all(case.modalities) else ""
    source = case.scans[0]
    if isinstance(source, Series) and not source.part:
        # The DICOM itself has the PatientID, by which a model knows later whom it was trained on.
        row |= {
            "scan": str(source.folder.resolve()),
            "series": f"#{source.header.number}" if source.header.number else "",
        }
    return row


def write_corrected_list(folder: OutputFolder, cases: Mapping[str, Case], edited: Mapping[str, Path]) -> None:
    """The edited cases as DATA for `train --init`, marked so that they enter no accuracy figure."""
    if edited:
        rows = [_row(folder, cases[name], mask) for name, mask in edited.items()]
        folder.write(CORRECTED_LIST, to_csv(pd.DataFrame(rows)))
    elif not folder.is_edited(CORRECTED_LIST):
        (folder.path / CORRECTED_LIST).unlink(missing_ok=True)
