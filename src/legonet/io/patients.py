"""Which cases belong to one patient. Grouping too much costs a little data; too little inflates scores."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from legonet.io.dataset import Case, counted
from legonet.io.sources import dicom_header

_NAMED_PATIENT = re.compile(r"(?<![a-z])(?:patient|participant|subject|subj|sub|pat|pt)[-_ ]?[a-z]{0,8}\d+")
# A number that ends a word. Dots do not end one, so '1.2.3' and '1.2.4' stay apart.
_NUMBER = re.compile(r"\d+(?=$|[-_ ]|[a-z]+(?:$|[-_ ]))")
_NOT_A_PATIENT = re.compile(
    r"(?<![a-z])(?:t[12]|(?:site|cent(?:er|re)|hospital|scanner|batch|cohort|group|fold|dataset|subset|task)"
    r"[-_ ]?\d+)$"
)
_MOST_SCANS_PER_PATIENT = 12  # on average; a prefix that more share is a site, a year or the like
_PLACEHOLDER_IDS = {"", "0", "anon", "anonymous", "anonymized", "anonymised", "unknown", "none"}


def patients_from_names(ids: Sequence[str]) -> dict[str, str]:
    """For each id that has a patient's number in it, the id up to the end of that number."""
    found = {}
    prefixes = {}
    for name in ids:
        lower = name.lower()
        if (named := _NAMED_PATIENT.search(lower)) and not _NOT_A_PATIENT.search(lower[: named.end()]):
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


def _unless_constant(values: dict[str, str]) -> dict[str, str]:
    """Anonymisers blank an id, or give everybody the same one."""
    values = {case: value for case, value in values.items() if value.casefold() not in _PLACEHOLDER_IDS}
    return {} if len(values) > 1 and len(set(values.values())) == 1 else values


def group_patients(cases: Sequence[Case]) -> tuple[list[Case], str]:
    """Fill in `patient` where it is blank, and `identity`. Also returns a sentence on how that was done."""
    headers = {
        case.id: h for case in cases if not case.patient and case.scans and (h := dicom_header(case.scans[0]))
    }
    dicom_ids = _unless_constant({case: header.patient_id for case, header in headers.items()})
    studies = _unless_constant({c: h.study_uid for c, h in headers.items() if c not in dicom_ids})
    unknown = any(not case.patient and case.id not in dicom_ids for case in cases)
    names = patients_from_names([case.id for case in cases if unknown and case.origin is None])
    sharing = Counter(name.casefold() for name in names.values())
    grouped, links, ways = [], defaultdict(list), set()
    for case in cases:
        name = names.get(case.id, case.id)
        shared = sharing[name.casefold()] > 1
        if case.patient:
            ways.add("the table's patient column")
            patient, identity = case.patient, case.identity or (None if case.stated_patient else case.patient)
        elif case.id in dicom_ids:
            ways.add("DICOM's PatientID")  # A hospital number is not for reports, so a case id stands in.
            patient, identity = case.id, dicom_ids[case.id]
        else:
            ways.update(["their names"] * shared + ["DICOM's studies"] * (case.id in studies))
            telling = name != case.id and (shared or _NAMED_PATIENT.search(name.lower()))
            patient, identity = name if shared else case.id, name if telling else None
        for link in filter(None, [identity, studies.get(case.id), None if case.patient else name]):
            links[link.casefold()].append(case.id)
        grouped.append(replace(case, patient=patient, identity=identity and identity.casefold()))
    grouped = [replace(c, stated_patient=c.patient) for c in merge_patients(grouped, links.values())]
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
