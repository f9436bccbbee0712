"""The folder that `legonet review` makes, once a clinician has worked in it."""

from __future__ import annotations

import filecmp
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from legonet.core.errors import InputError, require_choice
from legonet.core.files import STATE
from legonet.io.dataset import some_of
from legonet.io.keys import source_key
from legonet.io.levels import LEVEL_COLUMNS, Levels, case_matcher, levels_of_row
from legonet.io.reading import read_mask
from legonet.io.sources import MaskSource, PathLike, describe, existing, is_volume_file, visible_entries
from legonet.io.tables import read_rows

log = logging.getLogger(__name__)

RECORD = f"{STATE}/review.json"  # `masks` (the key of each case's mask) and `random_sample`
EDIT_FOLDER, MASK_FILE = "edit", "mask.seg.nrrd"
_SCAN_FILE = re.compile(r"scan(_\d+)?\.nrrd")


@dataclass(frozen=True, kw_only=True)
class Review:
    cases: tuple[str, ...]  # those on the page, decided or not
    random_sample: bool
    decisions: dict[str, str]  # "accept" or "reject"
    edited: dict[str, Path]  # the masks whose voxels were changed
    levels: dict[str, Levels]
    mask_keys: dict[str, str]  # tell whether a mask is the one that was shown

    @property
    def rejected(self) -> list[str]:
        """The cases that were rejected and have not been corrected."""
        return [name for name, said in self.decisions.items() if said == "reject" and name not in self.edited]


def mask_key(source: MaskSource) -> str:
    """A short fingerprint of a mask. The letter keeps a spreadsheet from reading it as a number."""
    return f"m{source_key(source)[:10]}"


def unedited_copy(case: str) -> str:
    """Where, in the folder, a copy of an exported mask is kept, to tell later whether it was changed."""
    return f"{STATE}/exported/{case}.seg.nrrd"


def _decision_rows(folder: Path, mask_keys: dict[str, str]) -> dict[str, tuple[str, Levels | None]]:
    # A browser saves a second download as "decisions (1).csv". Which of two is meant cannot be known.
    tables = [file for file in visible_entries(folder) if re.fullmatch(r"(?i)decisions.*\.csv", file.name)]
    if len(tables) > 1:
        names = some_of(table.name for table in tables)
        raise InputError(f"{describe(folder)} holds {names}. Keep the one that counts, and move the rest.")
    found: dict[str, tuple[str, Levels | None]] = {}
    outdated = []
    rows = read_rows(tables[0], ["case", "decision"], [*LEVEL_COLUMNS, "mask_key"]) if tables else {}
    meant = case_matcher(mask_keys)
    for line, row in rows.items():
        name, where = meant(row["case"]), f"{describe(tables[0])}, line {line}"
        decision = row["decision"].casefold().removesuffix("ed")
        try:
            if name not in mask_keys:
                raise InputError(f"This review has no case {name!r}. Its cases are {some_of(mask_keys, 3)}.")
            if decision:
                require_choice("decision", decision, ["accept", "reject"])
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        # Levels belong to the scan, but a decision holds only for the mask that was shown.
        if decision and row["mask_key"].casefold() not in ("", mask_keys[name]):
            outdated.append(name)
            decision = ""
        entry = decision, levels_of_row(row, where, "review")
        if found.setdefault(name, entry) != entry:
            raise InputError(f"{where}: an earlier line says otherwise of case {name}. Keep one of them.")
    if outdated:
        log.warning(f"The masks of {some_of(outdated)} have changed since the decision, which is void.")
    return found


def _differs(file: Path, original: Path) -> bool:
    if filecmp.cmp(file, original, shallow=False):
        return False
    before = read_mask(original)  # Saving a mask again is no correction, so the voxels decide.
    try:
        return not np.array_equal(read_mask(file, like=before).data, before.data)
    except InputError:
        return True  # It fails again as its own case, and holds up no other.


def _edited_mask(folder: Path, case: str) -> Path | None:
    own, original = folder / EDIT_FOLDER / case, folder / unedited_copy(case)
    if not (own.is_dir() and original.is_file()):
        return None
    masks = [f for f in visible_entries(own) if is_volume_file(f) and not _SCAN_FILE.fullmatch(f.name)]
    changed = [file for file in masks if _differs(file, original)]
    if len(changed) > 1:
        names = some_of(file.name for file in changed)
        raise InputError(f"{describe(own)} holds several edited masks: {names}. Keep the one that counts.")
    return changed[0] if changed else None


def read_review(path: PathLike) -> Review:
    """The decisions and levels in the folder's decisions.csv, and the masks that were edited in it."""
    folder = existing(path)
    if not (folder / RECORD).is_file():
        raise InputError(f"{describe(folder)} is no review. Give the --out folder of `legonet review`.")
    record = json.loads((folder / RECORD).read_bytes())
    rows = _decision_rows(folder, record["masks"])
    return Review(
        cases=tuple(record["masks"]),
        random_sample=record["random_sample"],
        decisions={name: decision for name, (decision, _) in rows.items() if decision},
        edited={name: file for name in record["masks"] if (file := _edited_mask(folder, name))},
        levels={name: levels for name, (_, levels) in rows.items() if levels},
        mask_keys=record["masks"],
    )
