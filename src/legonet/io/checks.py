"""Reads every case once and lists all that is wrong, before any time is spent on training."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from legonet.core.errors import InputError
from legonet.core.image import Mask, Volume
from legonet.core.progress import progress
from legonet.core.threads import in_threads
from legonet.io.cases import load_mask, load_scan
from legonet.io.dataset import Case, Dataset, Problem, counted, raise_errors, some_of
from legonet.io.folds import make_folds
from legonet.io.keys import voxel_key
from legonet.io.labels import default_name, require_few_labels
from legonet.io.patients import merge_patients
from legonet.io.sources import blaming, describe

__all__ = ["Checked", "Problem", "check_data"]

log = logging.getLogger(__name__)

Visit = Callable[[Case, Volume, Mask], None]
_ODD_SPACING_RATIO = 10


@dataclass(frozen=True)
class Checked:
    dataset: Dataset  # with every label, and patients merged where their voxels are identical
    problems: list[Problem]
    voxel_keys: dict[str, str]
    table: pd.DataFrame  # a row for each case

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def raise_errors(self) -> None:
        raise_errors(self.problems)

    def log(self) -> None:
        """Log the warnings and notes, with a line for all the cases that share one."""
        alike: dict[tuple[str, str], list[str]] = defaultdict(list)
        for problem in self.problems:
            if problem.severity != "error":
                alike[problem.severity, problem.message] += [problem.case] if problem.case else []
        for (severity, message), cases in sorted(alike.items()):
            line = f"{some_of(cases)}: {message}." if cases else message
            log.log(logging.WARNING if severity == "warning" else logging.INFO, line)


@dataclass
class _Findings:
    """What is kept of a case once its voxels have been let go."""

    case: Case
    problems: list[Problem] = field(default_factory=list)
    row: dict[str, Any] = field(default_factory=dict)
    voxel_key: str | None = None
    constant: bool = False
    modality: str | None = None
    voxel_mm: float | None = None
    labels: dict[int, str] = field(default_factory=dict)  # those that have voxels

    def add(self, severity: Any, message: str) -> None:
        self.problems.append(Problem(severity, self.case.id, message))


def check_data(dataset: Dataset, *, visit: Visit | None = None) -> Checked:
    """Read every case, in threads. `visit` is called from those threads with each case that is sound."""
    found = []
    with progress("Checking the data", len(dataset.cases)) as advance:
        for findings in in_threads(lambda case: _examine(case, dataset, visit), dataset.cases):
            found.append(findings)
            advance()
    problems = [*dataset.problems, *(problem for findings in found for problem in findings.problems)]
    dataset = _merging_copies(dataset, found, problems)
    seen = {value: name for findings in found for value, name in findings.labels.items()}
    stated = next((findings.modality for findings in found if findings.modality), None)
    dataset = replace(
        dataset,
        labels=dict(sorted((seen | dataset.labels).items())),
        modalities=(dataset.modalities[0] or stated, *dataset.modalities[1:]),
    )
    if not any(problem.severity == "error" for problem in problems):
        problems += _label_problems(dataset, found)
    problems += _cohort_problems(dataset, found)
    rows = [
        {"case": case.id, "patient": case.patient, "site": case.site, **findings.row}
        for case, findings in zip(dataset.cases, found, strict=True)
    ]
    keys = {findings.case.id: findings.voxel_key for findings in found if findings.voxel_key}
    return Checked(dataset, problems, keys, pd.DataFrame(rows))


def _examine(case: Case, dataset: Dataset, visit: Visit | None) -> _Findings:
    findings = _Findings(case)
    try:
        scan = load_scan(case)
    except InputError as error:
        findings.add("error", str(error))
        return findings
    _examine_scan(scan, len(dataset.modalities), findings)
    try:
        mask = load_mask(case, dataset, scan)
        with blaming(case.mask):
            require_few_labels(mask)
    except InputError as error:
        findings.add("error", str(error))
        return findings
    _examine_mask(mask, dataset, findings)
    for note in dict.fromkeys(scan.notes + mask.notes):
        findings.add("note", note)
    if visit and not any(problem.severity == "error" for problem in findings.problems):
        visit(case, scan, mask)
    return findings


def _examine_scan(scan: Volume, channels: int, findings: _Findings) -> None:
    findings.voxel_key, findings.modality = voxel_key(scan), scan.modality
    findings.voxel_mm = scan.grid.voxel_mm3 ** (1 / 3)
    findings.row = {
        "modality": scan.modality,
        "shape": " x ".join(map(str, scan.grid.shape)),
        "spacing_mm": " x ".join(f"{step:.4g}" for step in scan.grid.spacing_mm),
        **scan.details,
    }
    if len(scan.data) != channels:
        message = f"it has {counted(len(scan.data), 'channel')}, but the data set has {channels}."
        findings.add("error", f"{message} Give every case the same channels.")
    ranges = [(np.fmin.reduce(channel, None), np.fmax.reduce(channel, None)) for channel in scan.data]
    findings.constant = all(low == high for low, high in ranges)
    for n, (low, high) in enumerate(ranges):
        what = "the image" if len(ranges) == 1 else f"channel {n}"
        if np.isnan(low):
            findings.add("error", f"{what} holds nothing but NaN. Export it again, or remove the case.")
        elif low == high:
            findings.add("warning", f"{what} is constant (every voxel is {low:g}), so it shows nothing")


def _examine_mask(mask: Mask, dataset: Dataset, findings: _Findings) -> None:
    name = describe(findings.case.mask)
    findings.labels = {value: mask.labels.get(value, default_name(value)) for value in mask.values}
    findings.row["labels"] = " ".join(map(str, mask.values))
    if dataset.declared and (unknown := [value for value in mask.values if value not in dataset.labels]):
        cause = f"it holds the label {some_of(unknown)}, which dataset.json does not list."
        findings.add("error", f"{name}: {cause} Add it there, or pick labels with --label.")
    for value in sorted(mask.undrawn):
        findings.add("warning", f"{mask.labels[value]!r} was not drawn, so it enters neither loss nor score")
    if not mask.values and not mask.undrawn:
        findings.add("warning", "the mask is empty, which is taken to mean that there is nothing to find")
    if findings.case.corrected:
        findings.add("note", "the mask comes from a prediction, so it is trained on but never scored")


def _merging_copies(dataset: Dataset, found: Sequence[_Findings], problems: list[Problem]) -> Dataset:
    by_key = defaultdict(list)
    for findings in found:
        if findings.voxel_key and not findings.constant:  # A blank image identifies nobody.
            by_key[findings.voxel_key].append(findings.case)
    copies = [[c.id for c in group] for group in by_key.values() if len({c.patient for c in group}) > 1]
    if not copies:
        return dataset
    for group in copies:
        message = f"{some_of(group)} have identical voxels, so they count as one patient."
        problems.append(Problem("warning", None, message))
    cases = merge_patients(
        [replace(c, stated_patient=c.stated_patient or c.patient) for c in dataset.cases], copies
    )
    patients = counted(len({case.patient for case in cases}), "patient")
    return replace(dataset, cases=cases, grouping=f"{dataset.grouping} Identical scans make that {patients}.")


def _label_problems(dataset: Dataset, found: Sequence[_Findings]) -> Iterator[Problem]:
    cases_with = Counter(value for findings in found for value in findings.labels)
    if not cases_with:
        yield Problem("error", None, "Every mask is empty, so there is nothing to learn. Check the masks.")
        return
    for value, name in dataset.labels.items():
        if not cases_with[value]:
            yield Problem("warning", None, f"No mask has any voxel of {name!r}, so it cannot be learnt.")
        elif cases_with[value] == 1 and len(found) >= 5:
            (case,) = (findings.case.id for findings in found if value in findings.labels)
            yield Problem("warning", case, f"no other case has {name!r}. If it is a slip, correct the mask")


def _cohort_problems(dataset: Dataset, found: Sequence[_Findings]) -> Iterator[Problem]:
    by_modality = defaultdict(list)
    for findings in found:
        if findings.modality:
            by_modality[findings.modality].append(findings.case.id)
    if len(by_modality) > 1:
        listed = " and ".join(f"{name} ({some_of(ids, 3)})" for name, ids in by_modality.items())
        yield Problem("error", None, f"The scans mix {listed}. Train a model for each, or choose --series.")
    units = {findings.row["units"] for findings in found if "units" in findings.row}
    if len(units) > 1:
        yield Problem(
            "warning", None, f"The scans mix {' and '.join(sorted(units))}. Convert them to one unit."
        )
    sizes = {findings.case.id: findings.voxel_mm for findings in found if findings.voxel_mm}
    usual = float(np.median(list(sizes.values()) or [1]))
    for case, size in sizes.items():
        if max(size / usual, usual / size) > _ODD_SPACING_RATIO:
            yield Problem(
                "warning", case, f"its voxels are {size / usual:.3g} times as wide as is usual here"
            )
    if dataset.splits is not None and not any(problem.severity == "error" for problem in dataset.problems):
        try:
            make_folds(dataset.cases, splits=dataset.splits)
        except InputError as error:
            yield Problem("warning", None, f"splits_final.json cannot be used. {error}")
