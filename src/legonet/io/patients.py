"""Which cases belong to one patient. Grouping too much costs a little data; too little inflates scores."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from legonet.io.dataset import Case, counted
from legonet.io.sources import Series

_NAMED_PATIENT = re.compile(r"(?<![a-z])(?:patient|participant|subject|subj|sub|pat|pt)[-_ ]?[a-z]{0,8}\d+")
# A number that ends a word. Dots do not end one, so '1.2.3' and '1.2.4' stay apart.
_NUMBER = re.compile(r"\d+(?=$|[-_ ]|[a-z]+(?:$|[-_ ]))")
_NOT_A_PATIENT = re.compile(
    r"(?<![a-z])(?:(?:site|cent(?:er|re)|hospital|scanner|batch|cohort|group|fold|dataset|task)[-_ ]?\d+|t[12])$"
)
_MOST_SCANS_PER_PATIENT = 12  # on average; a prefix that more share is a site, a year or the like
_PLACEHOLDER_IDS = {"", "0", "anon", "anonymous", "anonymized", "anonymised", "unknown", "none"}


def patients_from_names(ids: Sequence[str]) -> dict[str, str]:
    """For each id that has a patient's number in it, the id up to the end of that number."""
    found = {}
    prefixes = {}
    for name in ids:
        lower = name.lower()
        if named := _NAMED_PATIENT.search(lower):
            found[name] = name[: named.end()]
        else:
            ends = (match.end() for match in _NUMBER.finditer(lower))
            prefixes[name] = [lower[:end] for end in ends if not _NOT_A_PATIENT.search(lower[:end])]
    depth = 0
    while level := {name: own[depth] for name, own in prefixes.items() if len(own) > depth}:
        distinct = len(set(level.values()))
        if distinct > 1 and len(level) / distinct <= _MOST_SCANS_PER_PATIENT:
            return found | {name: name[: len(prefix)] for name, prefix in level.items()}
        depth += 1
    return found


def _dicom_id(case: Case) -> str | None:
    ids = (scan.patient_id for scan in case.scans if isinstance(scan, Series))
    return next((found for found in ids if found.casefold() not in _PLACEHOLDER_IDS), None)


def _dicom_ids(cases: Sequence[Case]) -> dict[str, str]:
    ids = {case.id: found for case in cases if (found := _dicom_id(case))}
    return {} if len(ids) > 1 and len(set(ids.values())) == 1 else ids


def group_patients(cases: Sequence[Case]) -> tuple[list[Case], str]:
    """Fill in `patient` where it is blank, and `identity`. Also returns a sentence on how that was done."""
    dicom_ids = _dicom_ids(cases)
    names = patients_from_names([case.id for case in cases if case.origin is None])
    sharing = Counter(name.casefold() for name in names.values())
    grouped, links, ways = [], defaultdict(list), set()
    for case in cases:
        name = names.get(case.id, case.id)
        if case.patient:
            ways.add("the table's patient column")
            case = replace(case, identity=case.patient.casefold())
        elif case.id in dicom_ids:
            ways.add("DICOM's PatientID")  # A hospital number is not for reports, so a case id stands in.
            case = replace(case, patient=case.id, identity=dicom_ids[case.id].casefold())
            links[name.casefold()].append(case.id)
        else:
            if shared := sharing[name.casefold()] > 1:
                ways.add("their names")
            telling = name != case.id and (shared or _NAMED_PATIENT.search(name.lower()))
            case = replace(
                case, patient=name if shared else case.id, identity=name.casefold() if telling else None
            )
        links[case.identity or case.patient.casefold()].append(case.id)
        for scan in case.scans:
            if isinstance(scan, Series) and scan.frame_uid and scan.study_uid:
                links[scan.study_uid + scan.frame_uid].append(case.id)
        grouped.append(case)
    grouped = merge_patients(grouped, links.values())
    how = f"grouped by {' and '.join(sorted(ways))}" if ways else "since nothing says that any share one"
    patients = len({case.patient for case in grouped})
    return grouped, f"{counted(len(grouped), 'case')} of {counted(patients, 'patient')}, {how}."


def merge_patients(cases: Sequence[Case], groups: Iterable[Sequence[str]]) -> list[Case]:
    """Make one patient of the patients in each group of case ids. The first name in order stays."""
    patient_of: Mapping[str, str] = {case.id: case.patient for case in cases}
    merged_into: dict[str, str] = {}

    def final(patient: str) -> str:
        while patient in merged_into:
            patient = merged_into[patient]
        return patient

    for group in groups:
        first, *others = sorted({final(patient_of[case]) for case in group})
        merged_into.update(dict.fromkeys(others, first))
    return [replace(case, patient=final(case.patient)) for case in cases]
