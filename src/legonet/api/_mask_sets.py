"""Sets of masks of the same cases, such as predictions and references, and work on each case."""

from __future__ import annotations

import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from legonet.core.errors import InputError
from legonet.core.files import RELATIVE, digest
from legonet.core.image import Mask
from legonet.core.progress import progress
from legonet.core.threads import in_threads
from legonet.io import layouts
from legonet.io.case_list import is_table
from legonet.io.cases import Case, find_data, find_masks, find_scans, marking_corrected
from legonet.io.dataset import counted, raise_errors, some_of
from legonet.io.levels import Levels, read_levels
from legonet.io.patients import group_patients, merge_patients
from legonet.io.sources import MaskSource, PathLike, describe
from legonet.io.tables import parse_flag, read_rows

log = logging.getLogger(__name__)

T = TypeVar("T")
NO_PREDICTION = "There is no prediction for this case."
_SEEN = "seen_in_training"
_WORTH_THREADS_S = 0.02  # quicker cases spend their time in Python, where threads only wait for one another


@dataclass(frozen=True)
class MaskSet:
    """Masks by case id, with whatever else came with them: scans, patients, sites and label names."""

    cases: dict[str, Case]
    declared: dict[int, str] = field(default_factory=dict)

    @classmethod
    def find(cls, given: Any, series: str | None = None, labels: Sequence[str] = ()) -> MaskSet:
        """From masks alone, or from DATA."""
        if _is_data(given):
            data = find_data(given, series=series, labels=labels)
            raise_errors(data.problems)
            return cls({case.id: case for case in data.cases}, data.declared)
        cases = [Case(name, "", (), mask) for name, mask in find_masks(given).items()]
        return cls({case.id: case for case in group_patients(marking_corrected(cases))[0]})

    @property
    def sources(self) -> dict[str, MaskSource]:
        return {name: case.mask for name, case in self.cases.items() if case.mask is not None}

    def tables_beside(self) -> list[Path]:
        """The cases.csv that `predict` leaves in a folder of masks, for each folder that has one."""
        folders = {source.parent for source in self.sources.values() if isinstance(source, Path)}
        return [table for folder in sorted(folders) if (table := folder / "cases.csv").is_file()]

    def seen_in_training(self) -> set[str]:
        """The cases that `predict` marked, in the table beside these masks, as known to the model."""
        return {
            row["case"]
            for table in self.tables_beside()
            if _SEEN.encode() in table.read_bytes().lower()
            for line, row in read_rows(table, ["case", _SEEN]).items()
            if parse_flag(row[_SEEN], f"{describe(table)}, line {line}")
        }


class Readings(dict[str, list[Any]]):
    """Each reader's sets of masks, as the user gave them."""


@dataclass(frozen=True)
class Scored:
    """What is kept of a case once its voxels have been let go."""

    rows: list[dict[str, Any]]
    measured: list[dict[str, Any]]
    problem: str = ""  # why there was no prediction to score


def merged(sets: Collection[MaskSet]) -> dict[str, Case]:
    """Every case of the sets once, with its scan if any has it. Cases of one patient in any set stay so."""
    cases: dict[str, Case] = {}
    groups = defaultdict(list)
    for number, masks in enumerate(sets):
        for name, case in masks.cases.items():
            if name not in cases or (case.scans and not cases[name].scans):
                cases[name] = case
            groups[number, case.patient].append(name)
    return {case.id: case for case in merge_patients(list(cases.values()), groups.values())}


def _is_data(given: Any) -> bool:
    if not isinstance(given, str | os.PathLike):
        items = given.values() if isinstance(given, Mapping) else given if isinstance(given, list) else ()
        return any(isinstance(item, tuple | list) for item in items)
    path = Path(given).expanduser()
    if is_table(path):
        return any(row["scan"] for row in read_rows(path, ["mask"], ["scan"]).values())
    kinds = (layouts.SCAN_FOLDERS, layouts.MASK_FOLDERS)
    return path.is_dir() and all(layouts.subfolders(path, names) for names in kinds)


def is_one_mask(given: Any) -> bool:
    path = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
    return isinstance(given, Mask) or bool(path and path.is_file() and not is_table(path))


def remembered(inputs: Mapping[str, Any], out: PathLike | None) -> dict[str, Any]:
    """Inputs as an output folder's settings: where they lie, and the way there, which survives a move.

    A path may hold a patient's name, so it is hashed.
    """
    home = Path(out or ".").expanduser().resolve()

    def place(given: Any, relative: bool) -> Any:
        if isinstance(given, Readings):
            return {name: [place(one, relative) for one in own] for name, own in given.items()}
        if not isinstance(given, str | os.PathLike):
            return None if given is None else "values"
        path = Path(given).expanduser().resolve()
        return digest(os.path.relpath(path, home) if relative and path.drive == home.drive else path)

    return {
        name + RELATIVE * relative: place(given, relative)
        for name, given in inputs.items()
        for relative in (False, True)
    }


def with_scans(cases: Mapping[str, Case], scans: Any, series: str | None) -> dict[str, Case]:
    """The cases with the scans of the same ids, and with those scans' patients and sites."""
    if scans is None:
        return dict(cases)
    found = {case.id: case for case in find_scans(scans, series=series)}
    if len(found) == len(cases) == 1:
        found = dict(zip(cases, found.values(), strict=True))
    if not found.keys() & cases.keys():
        raise unmatched("scans", found, "masks", cases)
    if lacking := [name for name in cases if name not in found and not cases[name].scans]:
        log.warning(f"No scan was found for {some_of(lacking)}.")
    return {
        name: replace(found[name], id=name, mask=case.mask, corrected=case.corrected)
        if name in found and not case.scans
        else case
        for name, case in cases.items()
    }


def unmatched(one: str, ids: Iterable[str], other: str, other_ids: Iterable[str]) -> InputError:
    return InputError(
        f"The {one} ({some_of(ids, 3)}) and the {other} ({some_of(other_ids, 3)}) have no case in common. "
        "Give the files of one case the same name."
    )


def levels_of(given: Any, cases: Collection[str]) -> dict[str, Levels]:
    """From --levels: a CSV, (upper, lower) by case, or None."""
    if isinstance(given, Mapping):
        levels = {str(name): Levels(*pair) for name, pair in given.items()}
    else:
        levels = {} if given is None else read_levels(given, cases)
    if levels and levels.keys().isdisjoint(cases):
        raise unmatched("levels", levels, "masks", cases)
    if unknown := [name for name in levels if name not in cases]:
        log.warning(f"Levels are given for {some_of(unknown)}, but no mask of that name is measured.")
    return levels


def of_same_patients(cases: Mapping[str, Case], marked: Collection[str]) -> set[str]:
    patients = {cases[name].patient for name in marked if name in cases}
    return {name for name, case in cases.items() if case.patient in patients}


def numbered_patients(cases: Mapping[str, Case]) -> dict[str, int]:
    """A number for each case's patient. A table's patient column may hold names, which results omit."""
    numbers: dict[str, int] = {}
    return {name: numbers.setdefault(cases[name].patient, len(numbers) + 1) for name in sorted(cases)}


def listed(cases: Collection[str], remark: str) -> list[str]:
    """A sentence on these cases, if there are any."""
    return [f"{remark}: {counted(len(cases), 'case')} ({some_of(sorted(cases))})."] if cases else []


def log_problems(failed: Mapping[str, str], caveats: Sequence[str]) -> None:
    for line in [*(f"{name}: {why}" for name, why in failed.items() if why != NO_PREDICTION), *caveats]:
        log.warning(line)


def for_each_case(
    work: Callable[[str], T], ids: Sequence[str], doing: str = "Scoring"
) -> tuple[dict[str, T], dict[str, str]]:
    """Each case's result, and why each of the others failed. If all fail, the input is refused."""

    def attempt(name: str) -> T | InputError:
        try:
            return work(name)
        except InputError as error:
            return error.with_traceback(None)

    def results() -> Iterator[T | InputError]:
        started = time.perf_counter()
        yield from map(attempt, ids[:1])
        quick = time.perf_counter() - started < _WORTH_THREADS_S
        yield from (map if quick else in_threads)(attempt, ids[1:])

    done: dict[str, T] = {}
    failed: dict[str, str] = {}
    with progress(doing, len(ids)) as advance:
        for name, result in zip(ids, results(), strict=True):
            if isinstance(result, InputError):
                failed[name] = str(result)
            else:
                done[name] = result
            advance()
    if failed and not done:
        raise InputError(next(iter(failed.values())))
    return done, failed
