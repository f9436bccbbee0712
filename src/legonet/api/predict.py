"""`predict`: masks for a cohort."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from legonet.api._predictions import CASES_FILE, case_row
from legonet.core import catalog
from legonet.core.errors import InputError, require_choice
from legonet.core.files import OutputFolder, digest, output_folder, write_atomically
from legonet.core.image import Mask, Volume
from legonet.core.progress import progress
from legonet.core.specs import Card, read_card
from legonet.core.tables import to_csv
from legonet.core.threads import in_threads
from legonet.engine.device import choose_device, is_out_of_memory, native_precision, tuned_process
from legonet.engine.infer import Prediction, Predictor
from legonet.engine.model import load_model, model_key
from legonet.io import MASK_FORMATS, write_mask
from legonet.io.cases import Case, find_scans, input_key, load_scan, patient_identity, private_key, voxel_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Predictions:
    cases: pd.DataFrame  # the rows of cases.csv
    failed: dict[str, str]  # why, by case
    masks: dict[str, Mask]  # by case; only without `out`, since a cohort's masks need not fit in memory


@dataclass
class _Job:
    """One case on its way through reading, the network and writing. It is finished once it has a row."""

    case: Case
    key: str = ""
    scan: Volume | None = None
    seen: bool = False
    prediction: Prediction | None = None
    row: dict[str, Any] | None = None

    def fail(self, why: str) -> _Job:
        return _Job(self.case, row={"case": self.case.id, "status": "failed", "problem": why})


@dataclass
class _Cohort:
    card: Card
    predictor: Predictor
    folder: OutputFolder | None
    extension: str
    masks: dict[str, Mask] = field(default_factory=dict)

    def _row_path(self, case: Case) -> Path:
        assert self.folder
        return self.folder.state / "rows" / f"{digest(case.id)}.json"

    def _earlier_row(self, job: _Job) -> dict[str, Any] | None:
        """The row of a mask that is not to be written again: it is up to date, or the user has edited it."""
        if self.folder is None or not (self.folder.path / (name := job.case.id + self.extension)).exists():
            return None
        path, written_for = self._row_path(job.case), self.folder.inputs_of(name)
        row = json.loads(path.read_bytes()) if path.is_file() else {"case": job.case.id}
        if written_for is None:
            log.warning(f"{name} has been edited, so it is kept as it is.")
            changed = "" if row.get("key") == job.key else "the scan has changed since this mask was edited"
            return row | {"status": "edited", "problem": changed}
        return row if written_for == job.key == row.get("key") else None

    def read(self, case: Case) -> _Job:
        job = _Job(case)
        try:
            job.key = input_key(case) if self.folder else ""
            job.row = self._earlier_row(job)
            if job.row is None:
                job.scan = load_scan(case)
                job.seen = self.card.seen.includes(patient_identity(case), voxel_key(job.scan))
        except (InputError, MemoryError) as error:
            return job.fail(str(error) or "There was not enough memory to read it.")
        return job

    def segment(self, job: _Job) -> _Job:
        try:
            job.prediction = job.scan and self.predictor.predict(job.scan)
        except InputError as error:
            return job.fail(str(error))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return job.fail("There was not enough memory to segment it. Check its spacing, or crop it.")
        return job

    def write(self, job: _Job) -> dict[str, Any]:
        if job.scan is None or job.prediction is None:
            assert job.row
            return job.row
        case, mask = job.case, job.prediction.mask
        row = {"case": case.id, "status": "done", "seen_in_training": job.seen}
        row |= case_row(self.card, job.scan, job.prediction) | {"problem": "", "key": job.key}
        if self.folder is None:
            self.masks[case.id] = mask
            return row
        try:
            write_atomically(self._row_path(case), json.dumps(row))
            self.folder.write(
                case.id + self.extension, partial(write_mask, mask, like=job.scan), inputs=job.key
            )
        except InputError as error:
            return self.write(job.fail(str(error)))
        return row

    def rows_of_other_batches(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        """Masks that earlier commands put into this folder stay listed."""
        if self.folder is None:
            return []
        paths = set((self.folder.state / "rows").glob("*.json")) - set(map(self._row_path, cases))
        rows = sorted((json.loads(path.read_bytes()) for path in paths), key=lambda row: row["case"])
        return [row for row in rows if (self.folder.path / (row["case"] + self.extension)).exists()]

    def run(self, cases: Sequence[Case]) -> pd.DataFrame:
        rows = []
        with progress("Predicting", len(cases)) as advance:
            # Reading and writing run beside the network, a case or two away from it.
            segmented = map(self.segment, in_threads(self.read, cases, workers=1))
            for row in in_threads(self.write, segmented, workers=1):
                rows.append(row)
                advance()
        seen = {case.patient for case, row in zip(cases, rows, strict=True) if row.get("seen_in_training")}
        for case, row in zip(cases, rows, strict=True):
            row["seen_in_training"] = case.patient in seen
        table = pd.DataFrame(rows + self.rows_of_other_batches(cases))
        return table.drop(columns="key", errors="ignore")


def predict(
    model: str | os.PathLike[str],
    scans: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    format: str = "nifti",
    series: str | None = None,
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
) -> Predictions:
    """Segment scans with a trained model, averaging its folds. A bad scan is listed, and the rest go on.

    Args:
        model: The output folder of `train`.
        scans: A file, DICOM folder, folder or CSV, a Volume, or a list or dict of these.
        out: A folder for the masks and cases.csv. Masks that are already there and up to date are skipped.
            Without it, the masks are returned.
        format: Of the masks: nifti, nrrd, seg or rtstruct.
        plugins: Python files that register the model's own blocks or network.
    """
    extension = MASK_FORMATS[require_choice("format", format.lower(), MASK_FORMATS)]
    catalog.load_plugins(plugins)
    card, where = read_card(Path(model)), choose_device(device)
    if not card.labels:
        raise InputError(
            f"{Path(model)} is only pretrained. Teach it your labels with `legonet train --init`."
        )
    cases = find_scans(scans, series=series, channels=len(card.modalities))
    # A model that was trained in float32 may not be accurate in anything less.
    precision = native_precision(where) if card.plan.precision == "bf16" else "float32"
    predictor = load_model(Path(model)).predictor(where, precision)
    settings = {"model": model_key(Path(model)), "--format": extension, "--series": series}
    with nullcontext() if out is None else output_folder(out, "predict", settings) as folder, tuned_process():
        if folder and (key := private_key(cases)) is not None:
            folder.write("key.csv", to_csv(key))
        cohort = _Cohort(card, predictor, folder, extension)
        table = cohort.run(cases)
        if folder:
            folder.write(CASES_FILE, to_csv(table))
    failures = table[table["status"] == "failed"]
    failed = dict(zip(failures["case"], failures["problem"], strict=True))
    if len(cases) == len(failed):
        raise InputError(f"{cases[0].id}: {failed[cases[0].id]}")
    for name, why in failed.items():
        log.warning(f"{name}: {why}")
    return Predictions(table, failed, cohort.masks)
