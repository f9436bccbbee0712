"""`evaluate`: how well predicted masks match reference masks."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from legonet.analysis.metrics import TOLERANCE_MM, absent_rows, score_case
from legonet.analysis.summary import summarise
from legonet.api import _mask_sets as sets
from legonet.api._mask_reader import MaskReader
from legonet.api._mask_sets import MaskSet, Scored
from legonet.api._measuring import Measuring, compare_measurements
from legonet.api._saved import write_private_key
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder, output_folder
from legonet.core.image import Mask, Volume
from legonet.core.tables import to_csv
from legonet.io.cases import Case
from legonet.io.sources import MaskSource, PathLike
from legonet.report.accuracy import accuracy_report, result_sentence
from legonet.report.page import number, problem_sections

_SIDES = ("prediction", "reference")


@dataclass(frozen=True)
class Evaluation:
    scores: pd.DataFrame  # a row for each case and label
    summary: dict[str, Any]
    sentence: str
    failed: dict[str, str]  # by case: why it has no prediction to score, or no reference to score against
    measurements: pd.DataFrame | None = None  # with a protocol: bias, limits of agreement and ICC


@dataclass(frozen=True)
class _Job:
    cases: dict[str, Case]  # those to score
    predicted: dict[str, MaskSource]
    references: dict[str, MaskSource]
    left_out: dict[str, list[str]]
    reader: MaskReader
    measuring: Measuring | None
    tolerance_mm: float

    def score(self, name: str) -> Scored:
        with_scan = bool(self.measuring and self.measuring.needs_scan)
        scan, (reference, prediction), problem = self.reader.with_prediction(
            self.cases[name], [self.references[name]], self.predicted.get(name), with_scan
        )
        labels = self.reader.labels_of([reference, prediction])
        rows = score_case(prediction, reference, labels, tolerance_mm=self.tolerance_mm)
        masks = dict(zip(_SIDES, (prediction, reference), strict=True))
        return Scored(rows, self.measuring.rows(name, masks, scan, labels) if self.measuring else [], problem)

    def load(self, name: str) -> tuple[Volume | None, Mask, Mask]:
        sources = [self.references[name], self.predicted[name]]
        scan, (reference, prediction) = self.reader.for_picture(self.cases[name], sources)
        return scan, reference, prediction


def evaluate(
    predictions: Any,
    references: Any,
    *,
    out: PathLike | None = None,
    scans: Any = None,
    labels: Sequence[str] = (),
    series: str | None = None,
    tolerance_mm: float = TOLERANCE_MM,
    protocol: str | None = None,
    mask_is: str | None = None,
    levels: PathLike | None = None,
) -> Evaluation:
    """Score predicted masks against reference masks of the same names.

    A reference with no usable prediction counts as missed, and is listed in `failed`. Patients that the model
    was trained on, and references that were corrected from a prediction, are left out.

    Args:
        predictions: A file, folder or CSV of masks, a Mask, or a list or dict of these.
        references: The same, or DATA, which also brings scans, patients and sites.
        out: A folder for scores.csv, summary.json and report.html.
        scans: For the pictures, and for protocols and contours that need them.
        labels: Like `--label`: which structures to score, and what each set of masks calls them.
        tolerance_mm: How far apart two surfaces may lie and agree, for surface Dice.
        protocol: Also compare what `measure` gives for the two, with its options `mask_is` and `levels`.
    """
    started = time.perf_counter()
    if not 0 <= tolerance_mm < np.inf:
        raise InputError(f"--tolerance is {tolerance_mm}. Give a distance in millimetres, such as 1.")
    predicted, drawn = MaskSet.find(predictions, series, labels), MaskSet.find(references, series, labels)
    sources, seen = predicted.sources, predicted.seen_in_training()
    if sets.is_one_mask(predictions) and sets.is_one_mask(references):
        seen = set(drawn.cases) if seen & sources.keys() else set()
        sources = dict(zip(drawn.cases, sources.values(), strict=True))
    cases, left_out = _fair_cases(sets.with_scans(drawn.cases, scans, series), sources, seen)
    reader = MaskReader({"the references": drawn, "the predictions": predicted}, labels)
    measuring = Measuring.of(protocol, mask_is, levels, cases)
    job = _Job(cases, sources, drawn.sources, left_out, reader, measuring, tolerance_mm)

    settings = sets.remembered(
        {"predictions": predictions, "references": references, "--levels": levels}, out
    )
    settings["--series"] = series
    options = {"--label": labels, "--tolerance": tolerance_mm, "--protocol": protocol, "--mask-is": mask_is}
    with nullcontext() if out is None else output_folder(out, "evaluate", settings | options) as folder:
        return _run(job, folder, started)


def _fair_cases(
    cases: Mapping[str, Case], predicted: Mapping[str, MaskSource], seen: set[str]
) -> tuple[dict[str, Case], dict[str, list[str]]]:
    """The cases that say something about accuracy, and the ids of the others by reason."""
    if not cases.keys() & predicted.keys():
        raise sets.unmatched("predictions", predicted, "references", cases)
    seen = sets.of_same_patients(cases, seen)
    corrected = {name for name, case in cases.items() if case.corrected} - seen
    fair = {name: cases[name] for name in sorted(cases.keys() - seen - corrected)}
    if not fair.keys() & predicted.keys():
        raise InputError(
            f"No prediction can be scored fairly: the model was trained on {len(seen)} of the cases, and "
            f"{len(corrected)} of the references come from a prediction. Give new patients with masks drawn "
            "from scratch, or compare corrections with `legonet agree --model PREDICTIONS --corrected DIR`."
        )
    left_out = {"seen_in_training": seen, "corrected": corrected, "no_reference": predicted.keys() - cases}
    return fair, {reason: sorted(names) for reason, names in left_out.items()}


def _run(job: _Job, folder: OutputFolder | None, started: float) -> Evaluation:
    done, unread = sets.for_each_case(job.score, list(job.cases))
    unpredicted = {name: result.problem for name, result in done.items() if result.problem}
    failed = unread | unpredicted
    if len(unpredicted) == len(done):
        raise InputError(next(why for why in failed.values() if why != sets.NO_PREDICTION))
    patients = sets.numbered_patients(job.cases)
    scores = _score_table(job, done, patients)
    summary = summarise(scores) | {"no_prediction": sorted(unpredicted), "unreadable": sorted(unread)}
    summary |= job.left_out
    caveats = _caveats(summary, scores, job.reader.names)
    sets.log_problems(failed, caveats)

    agreement, extra = compare_measurements(job.measuring, done, patients, [_SIDES], folder)
    if folder:
        write_private_key(folder, job.cases.values())
        folder.write("scores.csv", to_csv(scores))
        extra += problem_sections(failed)
        title = "Predictions against references"
        folder.write(
            "report.html",
            accuracy_report(scores, summary, job.load, title=title, caveats=caveats, extra=extra),
        )
    summary["seconds"] = round(time.perf_counter() - started, 2)
    if folder:
        folder.write("summary.json", json.dumps(summary, indent=1))
    return Evaluation(scores, summary, result_sentence(summary), failed, agreement)


def _score_table(job: _Job, done: Mapping[str, Scored], patients: Mapping[str, int]) -> pd.DataFrame:
    # An unnamed label becomes known only when some mask has it, so the other cases get their blank rows now.
    found = {row["label"]: row["name"] for result in done.values() for row in result.rows}
    unnamed = {label: name for label, name in found.items() if label not in job.reader.names}
    absent = {row["label"]: row for row in absent_rows(unnamed, tolerance_mm=job.tolerance_mm)}
    table = pd.DataFrame(
        {
            "case": name,
            **row,
            "patient": patients[name],
            "site": job.cases[name].site,
            "problem": result.problem,
        }
        for name, result in done.items()
        for _, row in sorted((absent | {row["label"]: row for row in result.rows}).items())
    )
    if table.empty:
        raise InputError(
            "No mask holds any label, so there is nothing to score. Check the files and --label."
        )
    return table


def _caveats(summary: Mapping[str, Any], scores: pd.DataFrame, names: Mapping[int, str]) -> list[str]:
    caveats = sets.listed(summary["no_prediction"], "Counted as missed, for want of a usable prediction")
    if caveats:
        others = scores[scores["problem"] == ""].groupby("label")["dice"].mean().mean()
        caveats[0] += f" The other cases alone have a mean Dice of {number(others)}."
    rows_per_case = scores.groupby("case").size()
    lacking = rows_per_case.index[rows_per_case < len({*names, *scores["label"]})].tolist()
    caveats += sets.listed(lacking, "Some labels were not drawn in the reference, and are not scored there")
    if summary["missed"] and summary["invented"] and "scored" not in set(scores["outcome"]):
        caveats.append(
            "No label is in both a prediction and its reference. If they number one structure differently, "
            "say so with --label, as in --label lesion=1,255."
        )
    remarks = {
        "unreadable": "Not scored, because the reference or its scan could not be used",
        "seen_in_training": "Left out, because the model was trained on the patient",
        "corrected": "Left out, because the reference was corrected from a prediction",
        "no_reference": "Predicted but not scored, for want of a reference",
    }
    return caveats + [line for key, remark in remarks.items() for line in sets.listed(summary[key], remark)]
