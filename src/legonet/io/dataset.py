"""Cases and data sets: what was found, before any voxel is read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from legonet.core.errors import InputError
from legonet.io.labels import LabelMap
from legonet.io.sources import MaskSource, ScanSource

_MODALITIES = {"CT": "CT", "CTA": "CT", "MR": "MR", "MRI": "MR", "PT": "PET", "PET": "PET", "SUV": "PET"}
_MR_SEQUENCES = ("T1", "T2", "FLAIR", "ADC", "DWI")


@dataclass(frozen=True)
class Case:
    id: str
    patient: str  # shared by the cases of one patient; safe to print
    scans: tuple[ScanSource, ...]  # one for each channel
    mask: MaskSource | None = None
    site: str | None = None
    corrected: bool = False  # the mask was edited from a prediction
    modalities: tuple[str | None, ...] = ()  # by channel, where a table or dataset.json states them
    identity: str | None = field(default=None, repr=False)  # the patient across data sets; private
    stated_patient: str | None = None  # `patient` before scans with identical voxels were merged
    origin: str | None = field(default=None, repr=False)  # the path behind a name-free id; private


@dataclass(frozen=True)
class Problem:
    severity: Literal["error", "warning", "note"]
    case: str | None  # None where it concerns the whole data set
    message: str

    def __str__(self) -> str:
        return f"{self.case}: {self.message}" if self.case else self.message


@dataclass(frozen=True)
class Dataset:
    cases: list[Case]
    labels: dict[int, str]  # complete only after `check_data`, since a NIfTI file does not list its labels
    modalities: tuple[str | None, ...]
    splits: list[dict[str, Any]] | None = None  # from nnU-Net's splits_final.json
    grouping: str = ""  # a sentence on how cases were grouped into patients
    declared: dict[int, str] = field(default_factory=dict)  # the labels of dataset.json
    label_map: LabelMap | None = None  # from each mask's own names and numbers to `labels`
    problems: tuple[Problem, ...] = ()  # met while pairing scans with masks; `check_data` reports them


def modality_named(text: str) -> str | None:
    """'CT', 'MR' or 'PET' for the usual spellings of those; otherwise None."""
    name = text.strip().upper()
    return _MODALITIES.get(name, "MR" if name.startswith(_MR_SEQUENCES) else None)


def counted(number: int, noun: str, spec: str = "") -> str:
    """`counted(2, "case")` is "2 cases". `spec` is the number's format."""
    return f"{number:{spec}} {noun}{'' if number == 1 else 's'}"


def some_of(names: Iterable[object], most: int = 5) -> str:
    listed = [str(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def raise_errors(problems: Iterable[Problem]) -> None:
    """Raise one error that lists them all, if there are any."""
    errors = [str(problem) for problem in problems if problem.severity == "error"]
    if len(errors) > 1:
        raise InputError(f"The data has {len(errors)} problems:\n" + "\n".join(f"- {e}" for e in errors))
    if errors:
        raise InputError(errors[0])
