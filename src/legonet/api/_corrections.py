"""Post-correction agreement: predictions against a clinician's edits of those same predictions."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from legonet.analysis.agreement import agreement_table
from legonet.analysis.metrics import score_case
from legonet.api import _mask_sets as sets
from legonet.api._mask_reader import MaskReader
from legonet.api._mask_sets import MaskSet, Scored
from legonet.api._measuring import Measuring, compare_measurements
from legonet.api._study import Agreement, Options, require_scores, summary_of
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder, made_by
from legonet.io.dataset import some_of
from legonet.io.reviews import mask_key, read_review
from legonet.io.sources import MaskSource, describe
from legonet.report import panels
from legonet.report.agreement import corrections_report, corrections_sentence
from legonet.report.page import Section, problem_sections

_COMPARISON = "post-correction (anchored on the prediction; not accuracy)"
_SIDES = ("prediction", "correction")
_WHY = "Cases that were picked, such as the worst, do not stand for the cohort."


def run(
    predicted: MaskSet, corrected: Any, random_sample: bool, options: Options, folder: OutputFolder | None
) -> Agreement:
    edits, sample = _sample(predicted, corrected, random_sample)
    cohort = sets.with_scans(predicted.cases, options.scans, options.series)
    seen = sets.of_same_patients(cohort, predicted.seen_in_training()) & sample
    if not (cases := {name: cohort[name] for name in sorted(sample - seen)}):
        raise InputError(
            "The model was trained on all of these patients. Correct the predictions for new ones."
        )
    reader = MaskReader({"the predictions": predicted, "the corrections": edits}, options.labels)
    measuring = Measuring.of(options.protocol, options.mask_is, options.levels, cases)
    originals = predicted.sources
    finals = originals | edits.sources

    def sources(name: str) -> list[MaskSource]:
        return [originals[name], finals[name]]

    def score(name: str) -> Scored:
        with_scan = bool(measuring and measuring.needs_scan)
        scan, masks = reader.together(cases[name], sources(name), with_scan=with_scan)
        masks = [replace(mask, undrawn=frozenset()) for mask in masks]  # to delete a segment is to remove it
        labels = reader.labels_of(masks)
        measured = (
            measuring.rows(name, dict(zip(_SIDES, masks, strict=True)), scan, labels) if measuring else []
        )
        return Scored(score_case(masks[0], masks[1], labels), measured)

    done, failed = sets.for_each_case(score, list(cases))
    caveats = sets.listed(seen, "Left out, because the model was trained on the patient")
    caveats += sets.listed(failed, "Not compared, because a mask or the scan could not be used")
    sets.log_problems(failed, caveats)
    patients = sets.numbered_patients(cases)
    scores = pd.DataFrame({"case": n, **row, "patient": patients[n]} for n in done for row in done[n].rows)
    require_scores(scores)
    scores = scores.rename(columns={"reference_ml": "corrected_ml"}).assign(comparison=_COMPARISON)
    scores["added_ml"] = scores["corrected_ml"] - scores["overlap_ml"]
    scores["removed_ml"] = scores["predicted_ml"] - scores["overlap_ml"]

    table = _with_edits(agreement_table(scores), scores)
    whole = sample == predicted.cases.keys()
    summary = summary_of(table, scores, failed, sample="the whole cohort" if whole else "a random sample")
    measurements, extra = compare_measurements(measuring, done, patients, [_SIDES], folder)
    result = Agreement(table, scores, summary, corrections_sentence(table), failed, measurements)
    if folder:
        name = scores.groupby("case")["dice"].mean().idxmin()
        scan, masks = reader.for_picture(cases[name], sources(name))
        picture = panels.side_by_side(
            scan,
            replace(masks[1], undrawn=frozenset()),
            {"Prediction": masks[0]},
            labels=reader.labels_of(masks),
            reference_name="Correction",
        )
        text = "Green was added by the correction, purple was removed, and yellow was kept."
        extra += [
            Section(f"The most corrected case: {name}", text, figures=[picture]),
            *problem_sections(failed),
        ]
        result.write(folder, corrections_report(table, summary, caveats, extra))
    return result


def _with_edits(table: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """Add the mean volumes added and removed, and how many cases stayed as they were."""
    rows, scored = [], scores[scores["dice"].notna()]
    for label in table["label"]:
        part = scored if pd.isna(label) else scored[scored["label"] == label]
        by_case = part.groupby("case")[["added_ml", "removed_ml"]].sum()
        rows.append(by_case.mean().to_dict() | {"unchanged": int((by_case == 0).all(axis=1).sum())})
    return table.join(pd.DataFrame(rows))


def _sample(predicted: MaskSet, corrected: Any, random_sample: bool) -> tuple[MaskSet, set[str]]:
    """The edited masks, and all the cases that were looked at: the whole cohort, or a random part of it."""
    path = Path(corrected).expanduser() if isinstance(corrected, str | os.PathLike) else None
    if path and _is_review(path):
        edits, sample, random_sample = _reviewed(path, predicted)
        remedy = "Review all the predictions, or have `legonet review` draw a random sample."
    else:
        edits = MaskSet.find(corrected)
        sample = set(edits.cases)
        remedy = "Add the rest, copying any that needed no change; or, if it was by lot, add --random-sample."
    if strays := sorted(sample - predicted.cases.keys()):
        raise InputError(
            f"{some_of(strays)}: corrected, but not in --model. Give the predictions that were edited."
        )
    if len(sample) < len(predicted.cases) and not random_sample:
        raise InputError(
            f"Only {len(sample)} of {len(predicted.cases)} predictions were checked. {_WHY} {remedy}"
        )
    originals = predicted.sources
    for name, edit in edits.sources.items():
        if (
            isinstance(edit, Path)
            and isinstance(original := originals[name], Path)
            and edit.samefile(original)
        ):
            raise InputError(
                f"{describe(edit)} is both prediction and correction. Give the unedited one as --model."
            )
    return edits, sample


def _is_review(path: Path) -> bool:
    """Whether this is `review`'s own folder, and not one inside it."""
    return made_by(path / "report.html") == "review" != made_by(path)


def _reviewed(path: Path, predicted: MaskSet) -> tuple[MaskSet, set[str], bool]:
    review = read_review(path)
    given = {name: source for name, source in predicted.sources.items() if name in review.mask_keys}
    if others := [name for name, source in given.items() if mask_key(source) != review.mask_keys[name]]:
        raise InputError(
            f"The predictions for {some_of(others)} are not those that were reviewed in {describe(path)}. "
            "Give as --model the masks that `legonet review` was given."
        )
    unedited = [name for name in review.cases if name not in review.edited]
    if undecided := [name for name in unedited if name not in review.decisions]:
        raise InputError(
            f"{describe(path)}: {len(undecided)} of {len(review.cases)} cases have no decision "
            f"({some_of(undecided)}). {_WHY} Accept or correct every case."
        )
    if rejected := review.rejected:
        raise InputError(
            f"{describe(path)}: {some_of(rejected)}: rejected but not corrected. Leaving out failures "
            "would flatter the model, so correct them first."
        )
    edits = MaskSet.find(dict(review.edited)) if review.edited else MaskSet({})
    return edits, set(review.cases), review.random_sample
