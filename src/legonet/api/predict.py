"""`predict`: masks for a cohort."""

from __future__ import annotations

import logging
import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from legonet.api._mask_folder import MaskFolder, Row
from legonet.api._predictions import CASES_FILE
from legonet.api._segmenting import ModelOnDisk, Result, Segmenter
from legonet.api._sharing import shared_out, trusted_and_suspects
from legonet.api._trained import load_trained
from legonet.core import catalog
from legonet.core.errors import InputError, require_choice
from legonet.core.files import output_folder
from legonet.core.image import Mask
from legonet.core.jobs import Executor
from legonet.core.progress import progress
from legonet.core.specs import model_home, model_key
from legonet.core.tables import to_csv
from legonet.core.threads import in_threads
from legonet.engine.device import choose_device, tuned_process
from legonet.engine.model import Model
from legonet.engine.workers import open_workers
from legonet.io import MASK_FORMATS
from legonet.io.cases import Case, find_scans, private_key
from legonet.io.dataset import some_of
from legonet.io.writing import require_writable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Predictions:
    cases: pd.DataFrame  # the rows of cases.csv
    failed: dict[str, str]  # why, by case
    masks: dict[str, Mask]  # by case; only without `out`, since a cohort's masks need not fit in memory


@dataclass
class _Cohort:
    cases: Sequence[Case]
    folder: MaskFolder | None
    rows: dict[str, Row] = field(default_factory=dict)
    masks: dict[str, Mask] = field(default_factory=dict)

    def missing(self) -> list[Case]:
        """Take the rows of the cases that need no new mask, and return the others."""
        if self.folder:
            written = [case for case in self.cases if self.folder.has_mask(case.id)]
            with progress("Checking earlier masks", len(written)) as advance:
                for row in in_threads(self.folder.finished_row, written):
                    self.rows |= {row["case"]: row} if row else {}
                    advance()
        if edited := [name for name, row in self.rows.items() if row["status"] == "edited"]:
            log.warning(f"Masks that have been edited are kept as they are: {some_of(edited)}.")
        if self.rows:
            log.info(f"{len(self.rows)} of {len(self.cases)} cases have their masks already.")
        return [case for case in self.cases if case.id not in self.rows]

    def collect(self, results: Generator[Result, None, None]) -> None:
        with progress("Predicting", len(self.cases) - len(self.rows)) as advance, closing(results):
            for row, mask in results:
                name = row["case"]
                if row["status"] == "failed" and self.folder and self.folder.has_mask(name):
                    row["problem"] += " The mask in the folder is of an earlier version of this scan."
                self.rows[name] = row
                self.masks |= {name: mask} if mask else {}
                advance()

    def _mark_seen_patients(self) -> None:
        """If the model learnt from one scan of a patient, it has seen that patient's others too."""
        seen = {case.patient for case in self.cases if self.rows.get(case.id, {}).get("seen_in_training")}
        for case in self.cases:
            if (row := self.rows.get(case.id)) and row.get("seen_in_training") != (case.patient in seen):
                row["seen_in_training"] = case.patient in seen
                if self.folder and row["status"] == "done":
                    self.folder.save_row(row)

    def write_table(self) -> pd.DataFrame:
        self._mark_seen_patients()
        rows = [self.rows[case.id] for case in self.cases if case.id in self.rows]
        rows += self.folder.other_rows(self.rows) if self.folder else []
        # A failed case has few columns, and would otherwise set their order if it came first.
        columns = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
        table = pd.DataFrame(rows, columns=[name for name in columns if name != "key"])
        if self.folder and rows:
            self.folder.folder.write(CASES_FILE, to_csv(table))
        return table


def _results(
    cohort: _Cohort, model: Model, on_disk: ModelOnDisk, executor: Executor, plugins: Sequence[str | Path]
) -> Generator[Result, None, None]:
    cases, masks = [case for case in cohort.cases if case.id not in cohort.rows], cohort.folder
    with open_workers(
        executor,
        device=on_disk.device,
        folder=masks.folder if masks else None,
        most_jobs=len(cases),
        plugins=plugins,
    ) as jobs:
        if jobs.name != "local":
            yield from shared_out(jobs, on_disk, cases, masks)
            return
        trusted, suspects = trusted_and_suspects(cases, masks)
        segmenter = Segmenter(model, on_disk.device)
        with tuned_process():
            yield from segmenter.run(trusted, masks)
            for case in suspects:
                if masks and masks.deaths(case) > 1:
                    cohort.write_table()
                    log.warning(
                        f"{case.id} was in hand when earlier commands ended abruptly, likely for lack of "
                        "memory. It is tried alone now; if this command is killed too, crop that scan."
                    )
                yield from segmenter.run([case], masks)


def _failures(cases: Sequence[Case], rows: Mapping[str, Row]) -> dict[str, str]:
    failed = {case.id: rows[case.id]["problem"] for case in cases if rows[case.id]["status"] == "failed"}
    if len(failed) == len(cases):
        others = f" The other {len(cases) - 1} failed too." if len(cases) > 1 else ""
        raise InputError(f"{cases[0].id}: {failed[cases[0].id]}{others}")
    for name, why in failed.items():
        log.warning(f"{name}: {why}")
    return failed


def predict(
    model: str | os.PathLike[str],
    scans: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    format: str = "nifti",
    series: str | None = None,
    device: str = "auto",
    executor: str | Executor = "local",
    plugins: Sequence[str | Path] = (),
) -> Predictions:
    """Segment scans with a trained model, averaging its folds. A bad scan is listed, and the rest go on.

    Args:
        model: The output folder of `train`.
        scans: A file, DICOM folder, folder or CSV, a Volume, or a list or dict of these.
        out: A folder for the masks and cases.csv. Masks that are already there and up to date are skipped.
            Without it, the masks are returned.
        format: Of the masks: nifti, nrrd, seg or rtstruct.
        executor: "local" (this process), "processes", "ray", "slurm", or an `Executor` with its settings.
        plugins: Python files that register the model's own blocks or network.
    """
    extension = MASK_FORMATS[require_choice("format", format.lower(), MASK_FORMATS)]
    executor = Executor.of(executor)
    catalog.load_plugins(plugins)
    loaded = load_trained(Path(model))
    if (here := executor.device_here(device)).lower() != "auto":
        choose_device(here)
    cases = find_scans(scans, series=series, channels=len(loaded.card.modalities))
    require_writable(extension, (case.scans[0] for case in cases))
    on_disk = ModelOnDisk(model_home(Path(model)).absolute(), model_key(Path(model)), device)
    settings = {"model": on_disk.key, "--format": extension, "--series": series}
    with nullcontext() if out is None else output_folder(out, "predict", settings) as folder:
        cohort = _Cohort(cases, MaskFolder(folder, extension) if folder else None)
        if cohort.folder and (key := private_key(cases)) is not None:
            cohort.folder.add_private_key(key)
        try:
            if cohort.missing():
                cohort.collect(_results(cohort, loaded, on_disk, executor, plugins))
        except BaseException:
            # Other commands learn from this table which of the masks so far must enter no score.
            with suppress(OSError):
                cohort.write_table()
            raise
        table = cohort.write_table()
    return Predictions(table, _failures(cases, cohort.rows), cohort.masks)
