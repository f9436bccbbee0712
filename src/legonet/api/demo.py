"""`demo`: the whole job on synthetic scans, from training to measurements."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from legonet.api._runs import CURVE_FILE, REPORT_FILE, Run
from legonet.api.evaluate import Evaluation, evaluate
from legonet.api.measure import measure_cohort
from legonet.api.predict import predict
from legonet.api.train import train
from legonet.core.errors import require_choice
from legonet.core.files import OutputFolder, output_folder
from legonet.core.image import Mask, Volume
from legonet.core.tables import from_csv
from legonet.core.threads import in_threads
from legonet.io import read_mask, read_scan, write_mask, write_scan
from legonet.io.phantom import airway_phantom, artery_phantom
from legonet.io.sources import PathLike
from legonet.report.accuracy import Section, accuracy_report
from legonet.report.measurements import profile_figure
from legonet.report.story import Sample, training_story

log = logging.getLogger(__name__)
DEFAULT_BUDGET = "50s"
_TRAINING_CASES, _NEW_CASES = 12, 5
_SYNTHETIC = (
    "Every scan and mask here is synthetic, drawn from simple shapes. The figures show that the software "
    "works, and say nothing about accuracy on patients."
)


@dataclass(frozen=True)
class _Anatomy:
    phantom: Callable[[int], tuple[Volume, Mask]]
    label: str
    modality: str
    measuring: dict[str, Any]
    columns: dict[str, str]


_ANATOMIES = {
    "artery": _Anatomy(
        artery_phantom,
        "synthetic artery",
        "CT",
        {"protocol": "rima", "mask_is": "vessel"},
        {"fat_volume_ml": "Fat around it, mL", "fat_mean_hu": "Mean of that fat, HU"},
    ),
    "airway": _Anatomy(
        partial(airway_phantom, shape=(160, 144, 36)),
        "synthetic airway",
        "MR",
        {"protocol": "airway"},
        {"min_area_mm2": "Narrowest area, mm²"},
    ),
}


@dataclass(frozen=True)
class Demo:
    report: Path
    run: Run
    evaluation: Evaluation
    measurements: pd.DataFrame


def _write_phantoms(folder: OutputFolder, anatomy: _Anatomy) -> None:
    def write(number: int) -> None:
        scan, mask = anatomy.phantom(number)
        part, name = "training" if number < _TRAINING_CASES else "new", f"synthetic_{number:02}.nii.gz"
        folder.write(f"{part}/images/{name}", partial(write_scan, scan))
        folder.write(f"{part}/masks/{name}", partial(write_mask, Mask(data=mask.data, grid=mask.grid)))

    list(in_threads(write, range(_TRAINING_CASES + _NEW_CASES)))
    description = {"channel_names": {"0": anatomy.modality}, "labels": {"background": 0, anatomy.label: 1}}
    for part in ("training", "new"):
        folder.write(f"{part}/dataset.json", json.dumps(description))


def _load(out: Path, case: str) -> tuple[Volume, Mask, Mask]:
    scan = read_scan(out / "new" / "images" / f"{case}.nii.gz")
    reference, prediction = (
        read_mask(out / part / f"{case}.nii.gz", like=scan) for part in ("new/masks", "masks")
    )
    return scan, reference, prediction


def demo(
    *,
    out: PathLike = "legonet-demo",
    anatomy: str = "artery",
    budget: str | float | None = None,
    steps: int | None = None,
    device: str = "auto",
) -> Demo:
    """Make synthetic scans, train on some, then predict, score and measure the others.

    Args:
        anatomy: "artery" for chest CT, or "airway" for MRI of the head and neck.
        budget: For the training alone; 50 seconds unless `steps` is given.
    """
    kind = _ANATOMIES[require_choice("anatomy", anatomy, _ANATOMIES)]
    with output_folder(out, "demo", {"--anatomy": anatomy}) as folder:
        home, scans = folder.path, folder.path / "new" / "images"
        log.info(f"Making {_TRAINING_CASES + _NEW_CASES} synthetic scans in {home}.")
        _write_phantoms(folder, kind)
        budget = budget or (None if steps else DEFAULT_BUDGET)
        run = train(
            home / "training", out=home / "model", budget=budget, steps=steps, fold="none", device=device
        )
        predict(run, scans, out=home / "masks", device=device)
        scored = evaluate(home / "masks", home / "new")
        cohort = measure_cohort(home / "masks", scans=scans, out=home / "measurements", **kind.measuring)

        columns = {"case": "Case", "volume_ml": "Volume, mL", "length_mm": "Length, mm"} | kind.columns
        figures = (
            [] if cohort.profiles.empty else [profile_figure(cohort.profiles, kind.measuring["protocol"])]
        )
        table = cohort.table[list(columns)].rename(columns=columns)
        sample = Sample(cases=_TRAINING_CASES, patients=_TRAINING_CASES, test_cases=_NEW_CASES)
        page = accuracy_report(
            scored.scores,
            scored.summary,
            partial(_load, home),
            title=f"Demo: a {kind.label}",
            caveats=[_SYNTHETIC],
            training=training_story(run.card, from_csv(run.out / CURVE_FILE), sample, scored.summary),
            extra=[Section("Measurements from the predicted masks", cohort.sentence, table, figures)],
        )
        return Demo(folder.write(REPORT_FILE, page), run, scored, cohort.table)
