"""`measure`: clinical numbers for a whole cohort, in one table."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from legonet.analysis.measure import HEADLINES, RadiomicsSettings, check_protocol
from legonet.analysis.measure.cohort import cohort_table, flagged_cases, typical_row
from legonet.analysis.measure.findings import MEANINGS, Flag
from legonet.api import _mask_sets as sets
from legonet.api._editing import reader_of
from legonet.api._mask_sets import MaskSet
from legonet.api._measure_job import MESHES, TRAINING_LABELS, MeasureJob
from legonet.api._saved import remove_outdated, write_private_key
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder, output_folder
from legonet.core.tables import to_csv
from legonet.io.cases import Case
from legonet.io.dataset import counted, some_of
from legonet.io.reviews import Review, read_review
from legonet.io.sources import PathLike, describe
from legonet.report import measurements as pages

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Cohort:
    table: pd.DataFrame  # a row for each case and label
    profiles: pd.DataFrame  # for rima and airway: a row for each case, label and axial level
    failed: dict[str, str]  # the reason, by case
    rejected: list[str]  # left out after a review
    sentence: str


def measure(masks: Any, **options: Any) -> pd.DataFrame:
    """A row of measurements for each case and label. The options are those of `measure_cohort`.

    A case that cannot be measured has blank numbers, the flag "failed" and its reason under `problem`.
    """
    return measure_cohort(masks, **options).table


def measure_cohort(
    masks: Any,
    *,
    scans: Any = None,
    protocol: str = "volume",
    mask_is: str | None = None,
    levels: PathLike | Mapping[str, tuple[float | None, float | None]] | None = None,
    review: PathLike | None = None,
    out: PathLike | None = None,
    mesh: bool = False,
    training_labels: bool = False,
    labels: Sequence[str] = (),
    series: str | None = None,
    channel: int | None = None,
    radiomics: RadiomicsSettings | None = None,
) -> Cohort:
    """Measure masks from any tool. Besides the table, this returns the profiles and what was left out.

    Args:
        masks: A file, folder or CSV of masks, a Mask, a list or dict of these, or DATA, which brings scans.
        scans: The scans of the same names. `rima` and `radiomics` need them.
        protocol: "volume", "rima", "airway" or "radiomics".
        mask_is: "vessel" or "combined". `rima` needs it; with `radiomics` it selects the perivascular fat.
        levels: A CSV with case, upper_mm and lower_mm, or (upper, lower) by case, as patient z.
        review: The folder of `review`. Its corrections and levels are used, and its rejections left out.
        out: A folder for measurements.csv, report.html and the rest.
        mesh: Write an STL file of each structure.
        training_labels: Write each vessel with its perivascular space as one label.
        labels: Like `--label`: which structures to measure.
        channel: Which of a scan's channels to use, from 0.
    """
    _check_options(protocol, mask_is, radiomics, training_labels)
    if (mesh or training_labels) and out is None:
        raise InputError("--mesh and --training-labels write files. Add --out DIR.")
    found = MaskSet.find(masks, series, labels)
    cases = sets.with_scans(found.cases, scans, series)
    check_protocol(protocol, mask_is, has_scans=any(case.scans for case in cases.values()))
    reviewed = None if review is None else _review_of(review, cases)
    job = MeasureJob(
        cases=cases,
        reader=reader_of(found, reviewed, labels),
        protocol=protocol,
        mask_is=mask_is,
        levels=(reviewed.levels if reviewed else {}) | sets.levels_of(levels, cases),
        review=reviewed,
        radiomics=radiomics or RadiomicsSettings(),
        channel=channel,
        mesh=mesh,
        training_labels=training_labels,
    )
    inputs = {"masks": masks, "--scans": scans, "--levels": levels, "--review": review}
    settings = sets.remembered(inputs, out) | {
        "--protocol": protocol,
        "--mask-is": mask_is,
        "--label": labels,
        "--series": series,
        "--channel": channel,
        "radiomics setting": asdict(job.radiomics),
    }
    with nullcontext() if out is None else output_folder(out, "measure", settings) as folder:
        return _run(job, folder)


def _check_options(
    protocol: str, mask_is: str | None, radiomics: RadiomicsSettings | None, training_labels: bool
) -> None:
    check_protocol(protocol, mask_is, has_scans=True)
    if protocol != "radiomics" and radiomics not in (None, RadiomicsSettings()):
        raise InputError("Resampling, re-segmentation and binning belong to --protocol radiomics.")
    if training_labels and (protocol, mask_is) != ("rima", "vessel"):
        raise InputError("--training-labels grows vessel masks. Add --protocol rima --mask-is vessel.")


def _review_of(folder: PathLike, cases: Mapping[str, Case]) -> Review:
    review = read_review(folder)
    if cases.keys().isdisjoint(review.cases):
        raise sets.unmatched("reviewed cases", review.cases, "masks", cases)
    if not (review.decisions or review.edited or review.levels):
        raise InputError(
            f"{describe(folder)} holds no decisions. Save them from its report.html, and move "
            "decisions.csv from your downloads into that folder."
        )
    if cases.keys() <= set(review.rejected):
        raise InputError(f"Every case was rejected in {describe(folder)}. Correct some of them first.")
    return review


def _run(job: MeasureJob, folder: OutputFolder | None) -> Cohort:
    rejected = sorted(job.cases.keys() & set(job.review.rejected)) if job.review else []
    ids = sorted(job.cases.keys() - set(rejected))
    done, failed = sets.for_each_case(lambda name: job.result(name, folder), ids, "Measuring")
    table = cohort_table({name: done[name]["rows"] for name in done}, failed, job.protocol, job.reader.names)
    if job.review:
        table.insert(list(table).index("flags"), "review", table["case"].map(job.verdict))
    parts = [pd.DataFrame({"case": name, **profile}) for name in done for profile in done[name]["profiles"]]
    cohort = Cohort(
        table=table,
        profiles=pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(),
        failed=failed,
        rejected=rejected,
        sentence=pages.result_sentence(table, job.protocol, len(rejected)),
    )
    flagged = flagged_cases(table)
    caveats = _caveats(cohort, flagged)
    sets.log_problems(failed, caveats)
    for note, cases in table[table["notes"] != ""].groupby("notes")["case"]:
        log.info(f"Note on {some_of(cases.unique(), 3)}: {note}.")
    if folder:
        written = {name for result in done.values() for name in result["files"]}
        for subfolder in [MESHES] * job.mesh + [TRAINING_LABELS] * job.training_labels:
            remove_outdated(folder, subfolder, written)
        _write(folder, job, cohort, flagged, caveats)
    return cohort


def _caveats(cohort: Cohort, flagged: Mapping[Flag, list[str]]) -> list[str]:
    table = cohort.table
    caveats = sets.listed(cohort.rejected, "Left out, because they were rejected in the review")
    if "review" in table:
        caveats += sets.listed(set(table.loc[table["review"] == "undecided", "case"]), "Measured unreviewed")
    caveats += [MEANINGS[flag] for flag in (Flag.MIXED_KVP, Flag.MIXED_SPACING) if flag in flagged]
    if "kvp" in table and (
        unknown := table.loc[table["kvp"].isna() & table["fat_mean_hu"].notna(), "case"].nunique()
    ):
        caveats.append(
            f"Fat HU depends on the tube voltage, which is not recorded in {counted(unknown, 'scan')}. "
            "Check it before comparing cases."
        )
    if own := {
        flag: cases for flag, cases in flagged.items() if flag not in (Flag.MIXED_KVP, Flag.MIXED_SPACING)
    }:
        caveats.append(f"Flagged: {', '.join(f'{flag} ({len(cases)})' for flag, cases in own.items())}.")
    return caveats


def _write(
    folder: OutputFolder,
    job: MeasureJob,
    cohort: Cohort,
    flagged: Mapping[Flag, list[str]],
    caveats: list[str],
) -> None:
    folder.write("measurements.csv", to_csv(cohort.table))
    if not cohort.profiles.empty:
        folder.write("profiles.csv", to_csv(cohort.profiles))
    write_private_key(folder, job.cases.values())
    summary = {
        "protocol": job.protocol,
        "measured": cohort.table.loc[cohort.table["volume_ml"].notna(), "case"].nunique(),
        "rejected": cohort.rejected,
        "corrected": sorted(job.cases.keys() & job.review.edited.keys()) if job.review else [],
        "flagged": flagged,
    }
    folder.write("summary.json", json.dumps(summary, indent=1))
    row = typical_row(cohort.table, job.protocol)
    report = pages.measurements_report(
        cohort.table,
        cohort.profiles,
        job.protocol,
        columns=HEADLINES[job.protocol],
        sentence=cohort.sentence,
        caveats=caveats,
        flags=[(str(flag), MEANINGS[flag], cases) for flag, cases in flagged.items()],
        example=None if row is None else (row["case"], *job.regions(row["case"], int(row["label"]))),
        failed=cohort.failed,
    )
    folder.write("report.html", report)
