"""A share of a cohort on its way through reading, the network and writing, in one process."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from legonet.api._mask_folder import MaskFolder, Row, failed_row
from legonet.api._predictions import case_row
from legonet.core.errors import InputError
from legonet.core.files import NO_ROOM
from legonet.core.image import Mask, Volume
from legonet.core.specs import model_key
from legonet.core.threads import in_threads
from legonet.engine.device import choose_device, is_out_of_memory, tuned_process
from legonet.engine.infer import Prediction
from legonet.engine.model import Model, load_model
from legonet.io.cases import Case, input_key, load_scan, patient_identity, voxel_key
from legonet.io.privacy import redact

Result = tuple[Row, Mask | None]  # the mask only where there is no folder to put it in


@dataclass
class _Job:
    """One case. It has failed once it has a `problem`."""

    case: Case
    key: str = ""
    scan: Volume | None = None
    seen: bool = False
    prediction: Prediction | None = None
    problem: str = ""


def _problem(error: Exception, doing: str) -> str:
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        raise error  # Every later case would meet the same.
    if is_out_of_memory(error):
        return f"There was not enough memory to {doing} it. Check its spacing, or crop it."
    if isinstance(error, InputError | OSError):
        return str(error)
    return redact(f"legonet failed to {doing} it ({type(error).__name__}: {error}). Please report this.")


class Segmenter:
    """A model that is ready on a device."""

    def __init__(self, model: Model, device: str) -> None:
        self._card, self._predictor = model.card, model.predictor(choose_device(device))

    def _read(self, case: Case, masks: MaskFolder | None) -> _Job:
        job = _Job(case)
        try:
            if masks:
                masks.begin(case)
                job.key = input_key(case)
            job.scan = load_scan(case)
            job.seen = self._card.seen.includes(patient_identity(case), voxel_key(job.scan))
        except Exception as error:
            return _Job(case, problem=_problem(error, "read"))
        return job

    def _segment(self, job: _Job) -> _Job:
        try:
            job.prediction = self._predictor.predict(job.scan) if job.scan else None
        except Exception as error:
            return _Job(job.case, problem=_problem(error, "segment"))
        return job

    def _write(self, job: _Job, masks: MaskFolder | None) -> Result:
        row, mask = failed_row(job.case, job.problem), None
        if job.scan and job.prediction:
            row = {"case": job.case.id, "status": "done", "seen_in_training": job.seen}
            row |= case_row(self._card, job.scan, job.prediction) | {"problem": "", "key": job.key}
            try:
                if masks:
                    masks.save(row, job.prediction.mask, job.scan)
                else:
                    mask = job.prediction.mask
            except Exception as error:
                row = failed_row(job.case, _problem(error, "write"))
        if masks:
            masks.end(job.case)
        return row, mask

    def run(self, cases: Sequence[Case], masks: MaskFolder | None) -> Generator[Result, None, None]:
        """Reading and writing run beside the network, a case or two away from it."""
        read: Any = in_threads(lambda case: self._read(case, masks), cases, workers=1)
        written: Any = in_threads(lambda job: self._write(job, masks), map(self._segment, read), workers=1)
        # Closing waits for the threads, so that none outlives the folder's lock.
        with closing(read), closing(written):
            yield from written


@dataclass(frozen=True)
class ModelOnDisk:
    """What a worker needs to load the same model as the command did."""

    path: Path
    key: str
    device: str


@lru_cache(maxsize=1)
def _loaded(model: ModelOnDisk) -> Segmenter:
    segmenter = Segmenter(load_model(model.path), model.device)
    if model_key(model.path) != model.key:
        raise InputError(f"{model.path} has changed since the command began. Run it again with a new --out.")
    return segmenter


def segment_share(model: ModelOnDisk, cases: Sequence[Case], masks: MaskFolder | None) -> list[Result]:
    """The job of a worker, which keeps the model for its next share."""
    with tuned_process():
        return list(_loaded(model).run(cases, masks))
