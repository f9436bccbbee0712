"""Folds and test sets. No patient is ever on both sides of one."""

from __future__ import annotations

import json
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from legonet.core.errors import InputError
from legonet.core.files import digest
from legonet.io.dataset import Case, counted, some_of
from legonet.io.sources import PathLike, blaming, existing

log = logging.getLogger(__name__)

Splits = PathLike | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Fold:
    name: str
    train: tuple[str, ...]  # case ids
    val: tuple[str, ...]


def make_folds(
    cases: Sequence[Case],
    folds: int | str = 5,
    *,
    splits: Splits | None = None,
    never_scored: Collection[str] = (),
) -> list[Fold]:
    """Divide cases by patient. The result is empty where there is nobody to hold out.

    Args:
        folds: How many, or "site" to hold out each site in turn.
        splits: nnU-Net's list of {"train": [...], "val": [...]}, or its file. It replaces `folds`.
        never_scored: Ids of cases that may be trained on, but are in no fold's `val`.
    """
    scored = {case.id for case in cases} - set(never_scored)
    if splits is not None:
        return _supplied(cases, splits, scored)
    held_out = _by_site(cases) if folds == "site" else _by_patient(cases, _fold_count(folds), scored)
    made = []
    for name, val in held_out.items():
        patients = {case.patient for case in val}
        train = tuple(case.id for case in cases if case.patient not in patients)
        if not train:
            raise InputError(f"Every patient has a scan from the site {name}. Use --folds 5 instead.")
        made.append(Fold(name, train, tuple(case.id for case in val if case.id in scored)))
    return [fold for fold in made if fold.val]


def _fold_count(folds: int | str) -> int:
    if not str(folds).isdecimal() or int(folds) < 2:
        raise InputError(f"--folds must be a number of 2 or more, or 'site', not {folds!r}.")
    return int(folds)


def _shuffled(patients: Collection[str], seed: int) -> list[str]:
    """An order that depends on neither the order of the cases nor a library's random numbers."""
    return sorted(patients, key=lambda patient: digest([seed, patient]))


def _by_patient(cases: Sequence[Case], count: int, scored: set[str]) -> dict[str, list[Case]]:
    if len({case.patient for case in cases}) < 2:
        log.warning("There is only one patient, so nobody can be held out and there will be no score.")
        return {}
    sites = {case.patient: case.site or "" for case in sorted(cases, key=lambda c: c.id) if case.id in scored}
    if not sites:
        log.warning("None of the cases may be scored, so there will be no score.")
    elif len(sites) < count:
        log.warning(
            f"With only {counted(len(sites), 'patient')} to score, there will be "
            f"{counted(len(sites), 'fold')} instead of {count}, and the score will be very uncertain."
        )
    # Dealing site by site gives each fold its share of every site.
    order = sorted(_shuffled(sites, 0), key=sites.__getitem__)
    hands = [set(order[n::count]) for n in range(min(count, len(order)))]
    return {str(n): [case for case in cases if case.patient in hand] for n, hand in enumerate(hands)}


def _by_site(cases: Sequence[Case]) -> dict[str, list[Case]]:
    if missing := [case.id for case in cases if not case.site]:
        raise InputError(
            f"--folds site needs every case's site, but there is none for {some_of(missing)}. "
            "Give the data as a CSV with the columns scan, mask and site."
        )
    sites = defaultdict(list)
    for case in cases:
        sites[str(case.site)].append(case)
    if len(sites) < 2:
        raise InputError("--folds site needs at least two sites. Use --folds 5 instead.")
    return dict(sorted(sites.items()))


def read_json(path: PathLike) -> Any:
    file = existing(path)
    with blaming(file):
        try:
            return json.loads(file.read_bytes())
        except ValueError as error:
            raise InputError(f"it is not valid JSON ({error}). Correct it.") from None


def _supplied(cases: Sequence[Case], splits: Splits, scored: set[str]) -> list[Fold]:
    from_file = isinstance(splits, str | os.PathLike)
    listed = read_json(splits) if isinstance(splits, str | os.PathLike) else splits
    patient_of = {case.id: case.patient for case in cases}
    with blaming(splits if from_file else "The splits"):
        if not isinstance(listed, list | tuple) or not listed or not all(map(_is_split, listed)):
            raise InputError('write them as a list of {"train": [ids], "val": [ids]}, with neither empty.')
        folds = [
            Fold(str(n), *(tuple(dict.fromkeys(map(str, split[side]))) for side in ("train", "val")))
            for n, split in enumerate(listed)
        ]
        named = {name for fold in folds for name in fold.train + fold.val}
        if unknown := sorted(named - patient_of.keys()):
            raise InputError(f"the data has no case called {some_of(unknown)}. Correct or remove those ids.")
        stated = {case.id: case.stated_patient or case.patient for case in cases}
        for fold in folds:
            if divided := _shared(fold.val, fold.train, stated):
                raise InputError(
                    f"fold {fold.name} both trains and validates on the patient of {some_of(divided)}. "
                    "That would inflate the score. Keep all of a patient's cases on one side."
                )
    if unused := sorted(patient_of.keys() - named):
        log.warning(f"The splits leave out {some_of(unused)}.")
    return [_without_copies(fold, patient_of, scored) for fold in folds]


def _shared(names: Sequence[str], others: Sequence[str], patient_of: Mapping[str, str]) -> list[str]:
    patients = {patient_of[name] for name in others}
    return [name for name in names if patient_of[name] in patients]


def _without_copies(fold: Fold, patient_of: Mapping[str, str], scored: set[str]) -> Fold:
    """Whoever made the splits could not know that two patients have the same scan, so that is mended."""
    copies = _shared(fold.train, fold.val, patient_of)
    train = tuple(name for name in fold.train if name not in copies)
    if not train:
        raise InputError(f"Every scan that fold {fold.name} trains on is a copy of one that it validates on.")
    if copies:
        log.warning(f"Fold {fold.name} does not train on {some_of(copies)}: it validates on identical scans.")
    return Fold(fold.name, train, tuple(name for name in fold.val if name in scored))


def _is_split(split: object) -> bool:
    return isinstance(split, Mapping) and all(
        isinstance(split.get(side), list | tuple) and split[side] for side in ("train", "val")
    )


def hold_out(cases: Sequence[Case], fraction: float, *, seed: int = 0) -> tuple[list[Case], list[Case]]:
    """Set that share of the patients aside, at least one. Returns the cases kept and those held out."""
    patients = _shuffled({case.patient for case in cases}, seed)
    if not 0 < fraction < 1:
        raise InputError(f"The share to hold out must lie between 0 and 1, as 0.2 does, not {fraction}.")
    held = set(patients[: max(1, round(fraction * len(patients)))])
    if len(held) == len(patients):
        raise InputError(
            f"Holding out {fraction:.0%} of {counted(len(patients), 'patient')} leaves nobody to train on. "
            "Give a smaller share, or more data."
        )
    return [c for c in cases if c.patient not in held], [c for c in cases if c.patient in held]
