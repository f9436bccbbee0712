"""An observer study: independent readings of the same cases, and perhaps a model's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from legonet.analysis.agreement import MODEL, Pair, agreement_table, model_against_readers, pairs_of
from legonet.analysis.consensus import MOST_READINGS, consensus
from legonet.analysis.metrics import score_case
from legonet.api import _mask_sets as sets
from legonet.api._mask_reader import MaskReader
from legonet.api._mask_sets import MaskSet, Scored
from legonet.api._measuring import Measuring, compare_measurements
from legonet.api._saved import file_stem
from legonet.api._study import Agreement, Options, require_scores, summary_of
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder
from legonet.io import write_mask
from legonet.io.cases import Case
from legonet.io.sources import MaskSource
from legonet.report import panels
from legonet.report.agreement import readers_report, readers_sentence
from legonet.report.page import Section, problem_sections

_MODEL_NAME = "model"
_MOST_COLUMNS = 6
_NEUTRAL_COLUMNS = {"predicted_ml": "first_ml", "reference_ml": "second_ml"}
_ABOUT_CONSENSUS = (
    "consensus/ has a STAPLE consensus of each case that was read more than once. Every reading is one "
    "rater, so a reader who read twice weighs more; the model has no vote. With only two readings STAPLE "
    "cannot tell who is right, so prefer three or more."
)


@dataclass(frozen=True)
class _Study:
    cases: dict[str, Case]
    readings: dict[str, dict[str, MaskSource]]  # by title, then by case
    predicted: dict[str, MaskSource]
    model_cases: set[str]  # those on which the model can be judged fairly
    pairs: list[Pair]
    reader: MaskReader
    measuring: Measuring | None
    consensus_folder: OutputFolder | None

    def sources(self, name: str) -> dict[str, MaskSource]:
        return {title: own[name] for title, own in self.readings.items() if name in own}

    def score(self, name: str) -> Scored:
        sources, with_scan = self.sources(name), bool(self.measuring and self.measuring.needs_scan)
        drawn, problem = list(sources.values()), ""
        if name in self.model_cases:
            prediction = self.predicted.get(name)
            scan, read, problem = self.reader.with_prediction(self.cases[name], drawn, prediction, with_scan)
        else:
            scan, read = self.reader.together(self.cases[name], drawn, with_scan=with_scan)
        masks = dict(zip([*sources, _MODEL_NAME], read, strict=False))
        labels = self.reader.labels_of(read)

        rows = []
        for pair in (pair for pair in self.pairs if pair.first in masks and pair.second in masks):
            first, second = masks[pair.first], masks[pair.second]
            undrawn = () if pair.comparison == MODEL else first.undrawn  # a model cannot decline a label
            wanted = {label: title for label, title in labels.items() if label not in undrawn}
            rows += [pair._asdict() | row for row in score_case(first, second, wanted)]
        if self.consensus_folder and len(drawn) > 1:
            agreed, like = consensus(read[: len(drawn)], labels), scan or read[0]
            self.consensus_folder.write(
                f"consensus/{file_stem(name)}.nii.gz", lambda path: write_mask(agreed, path, like=like)
            )
        return Scored(rows, self.measuring.rows(name, masks, scan, labels) if self.measuring else [], problem)


def run(
    readers: Mapping[str, Sequence[MaskSet]],
    predicted: MaskSet | None,
    margin: float,
    write_consensus: bool,
    options: Options,
    folder: OutputFolder | None,
) -> Agreement:
    study, caveats = _plan(readers, predicted, options, folder if write_consensus else None)
    done, unread = sets.for_each_case(study.score, list(study.cases))
    unpredicted = {name: result.problem for name, result in done.items() if result.problem}
    caveats += sets.listed(unpredicted, "Counted as missed by the model, for want of a usable prediction")
    caveats += sets.listed(unread, "Not compared, because a reader's mask or the scan could not be used")
    failed = unread | unpredicted
    sets.log_problems(failed, caveats)

    patients = sets.numbered_patients(study.cases)
    scores = pd.DataFrame({"case": n, **row, "patient": patients[n]} for n in done for row in done[n].rows)
    require_scores(scores)
    order = {pair: n for n, pair in enumerate(study.pairs)}
    places = [order[pair] for pair in scores[list(Pair._fields)].itertuples(index=False, name=None)]
    scores = (
        scores.iloc[np.argsort(places, kind="stable")].rename(columns=_NEUTRAL_COLUMNS).reset_index(drop=True)
    )
    table = agreement_table(scores)
    summary = summary_of(table, scores, failed, model_against_readers=model_against_readers(scores, margin))
    sides = [(pair.first, pair.second) for pair in study.pairs]
    measurements, extra = compare_measurements(study.measuring, done, patients, sides, folder)
    result = Agreement(table, scores, summary, readers_sentence(table, summary), failed, measurements)
    if folder:
        extra.append(_least_agreed(study, scores, unpredicted))
        if study.consensus_folder and any(len(study.sources(name)) > 1 for name in done):
            extra.append(Section("Consensus", _ABOUT_CONSENSUS))
        pairs = agreement_table(scores, by=Pair._fields)
        result.write(
            folder, readers_report(table, pairs, scores, summary, caveats, extra + problem_sections(failed))
        )
    return result


def _titles(readers: Mapping[str, Sequence[MaskSet]]) -> dict[str, list[str]]:
    titles = {
        name: [f"{name} {n + 1}" for n in range(len(own))] if len(own) > 1 else [name]
        for name, own in readers.items()
    }
    every = [title for own in titles.values() for title in own]
    if repeated := [title for title, n in Counter([*every, _MODEL_NAME]).items() if n > 1]:
        raise InputError(f"The name {repeated[0]!r} is taken. Give that reader another.")
    if len(every) > MOST_READINGS:
        raise InputError(f"There are {len(every)} readings. Give at most {MOST_READINGS}.")
    return titles


def _plan(
    readers: Mapping[str, Sequence[MaskSet]],
    predicted: MaskSet | None,
    options: Options,
    consensus_folder: OutputFolder | None,
) -> tuple[_Study, list[str]]:
    titles = _titles(readers)
    readings = {
        title: masks for name in readers for title, masks in zip(titles[name], readers[name], strict=True)
    }
    every = readings | ({_MODEL_NAME: predicted} if predicted else {})
    for title, masks in every.items():
        others = {name for other in readings.values() if other is not masks for name in other.cases}
        if others and others.isdisjoint(masks.cases):
            raise sets.unmatched(f"masks of {title}", masks.cases, "other readings", sorted(others))

    cases = sets.with_scans(sets.merged(readings.values()), options.scans, options.series)
    anchored = {name for masks in readings.values() for name, case in masks.cases.items() if case.corrected}
    seen = sets.of_same_patients(cases, predicted.seen_in_training()) if predicted else set()
    model_cases = cases.keys() - seen - anchored if predicted else set()
    times_read = Counter(name for masks in readings.values() for name in masks.cases)
    compared = {name: cases[name] for name in sorted(cases) if times_read[name] + (name in model_cases) > 1}
    caveats = [
        *sets.listed(seen, "The model is not judged on patients that it was trained on"),
        *sets.listed(anchored, "Read by correcting a prediction, so not independent, and no test of a model"),
        *sets.listed(
            [n for n in cases if times_read[n] < len(readings)], "Missing from some of the readings"
        ),
    ]
    if not compared:
        raise InputError(" ".join(["No case is left to compare.", *caveats, "Give other cases."]))
    study = _Study(
        cases=compared,
        readings={title: masks.sources for title, masks in readings.items()},
        predicted=predicted.sources if predicted else {},
        model_cases=model_cases,
        pairs=pairs_of(titles, _MODEL_NAME if predicted else None),
        reader=MaskReader(every, options.labels),
        measuring=Measuring.of(options.protocol, options.mask_is, options.levels, compared),
        consensus_folder=consensus_folder,
    )
    return study, caveats


def _least_agreed(study: _Study, scores: pd.DataFrame, unpredicted: Mapping[str, Any]) -> Section:
    by_case = scores.groupby("case")["dice"].mean().dropna()
    name = (by_case + by_case.index.isin(list(unpredicted))).idxmin()  # those with nothing to show come last
    sources = dict(list(study.sources(name).items())[: _MOST_COLUMNS - 1])
    if name in study.model_cases and name not in unpredicted:
        sources[_MODEL_NAME] = study.predicted[name]
    scan, (first, *masks) = study.reader.for_picture(study.cases[name], list(sources.values()))
    title, *others = sources
    picture = panels.side_by_side(
        scan,
        first,
        dict(zip(others, masks, strict=True)),
        labels=study.reader.labels_of([first, *masks]),
        reference_name=title,
    )
    text = (
        f"Each mask is drawn against that of {title}, which is only the first and need not be the right one."
    )
    return Section(
        f"The case with the least agreement: {name}", text, figures=[replace(picture, name="readers")]
    )
