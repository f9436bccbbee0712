"""What the output folder of `predict` remembers of each case."""

from __future__ import annotations

import json
import logging
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from legonet.core.errors import InputError
from legonet.core.files import OutputFolder, digest, write_atomically
from legonet.core.image import Mask, Volume
from legonet.core.tables import from_csv, to_csv
from legonet.io import write_mask
from legonet.io.cases import Case, input_key

log = logging.getLogger(__name__)

Row = dict[str, Any]  # of cases.csv, with the key of its scan
KEY_FILE = "key.csv"


def failed_row(case: Case, why: str) -> Row:
    return {"case": case.id, "status": "failed", "problem": why}


@dataclass(frozen=True)
class MaskFolder:
    """Workers write through copies of this, while the command holds the folder's lock."""

    folder: OutputFolder
    extension: str

    def _state(self, kind: str, case_id: str) -> Path:
        return self.folder.state / kind / digest(case_id)

    def has_mask(self, case_id: str) -> bool:
        return (self.folder.path / (case_id + self.extension)).is_file()

    def finished_row(self, case: Case) -> Row | None:
        """The row of a mask that is not to be written again: it is up to date, or the user has edited it."""
        if not self.has_mask(case.id):
            return None
        try:
            key = input_key(case)
        except InputError:
            key = None  # Reading it will say what is wrong.
        path, written_for = self._state("rows", case.id), self.folder.inputs_of(case.id + self.extension)
        row = json.loads(path.read_bytes()) if path.is_file() else {"case": case.id, "key": key}
        if written_for is None:
            changed = "" if row["key"] == key else "the scan has changed since this mask was edited"
            return row | {"status": "edited", "problem": changed}
        return row if written_for == key == row["key"] and path.is_file() else None

    def save_row(self, row: Row) -> None:
        write_atomically(self._state("rows", row["case"]), json.dumps(row))

    def save(self, row: Row, mask: Mask, scan: Volume) -> None:
        # The row goes first: a mask that is there always has one.
        self.save_row(row)
        self.folder.write(
            row["case"] + self.extension, partial(write_mask, mask, like=scan), inputs=row["key"]
        )

    def other_rows(self, case_ids: Collection[str]) -> list[Row]:
        """Masks that earlier commands put into this folder stay listed."""
        paths = set((self.folder.state / "rows").glob("[!.]*")) - {self._state("rows", id) for id in case_ids}
        rows = sorted((json.loads(path.read_bytes()) for path in paths), key=lambda row: row["case"])
        return [
            row | ({"status": "edited"} if self.folder.is_edited(row["case"] + self.extension) else {})
            for row in rows
            if self.has_mask(row["case"])
        ]

    def add_private_key(self, key: pd.DataFrame) -> None:
        if self.folder.inputs_of(KEY_FILE) is not None:
            key = pd.concat([from_csv(self.folder.path / KEY_FILE), key]).drop_duplicates("case", keep="last")
        self.folder.write(KEY_FILE, to_csv(key))

    def begin(self, case: Case) -> None:
        """Leave a mark, a byte for each attempt, that tells which scans a dead process had in hand."""
        path = self._state("begun", case.id)
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(b".")

    def end(self, case: Case) -> None:
        self._state("begun", case.id).unlink(missing_ok=True)

    def deaths(self, case: Case) -> int:
        path = self._state("begun", case.id)
        return path.stat().st_size if path.is_file() else 0
