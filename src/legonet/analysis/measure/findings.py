"""What a protocol finds in one structure."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    from legonet.analysis.measure.structure import Structure


class Flag(StrEnum):
    """A reason to look at a case before using its numbers."""

    FAILED = "failed"
    EMPTY = "empty mask"
    NOT_DRAWN = "not drawn"
    NOTHING_LEFT = "nothing between levels"
    SHORT = "short coverage"
    GAP = "gap"
    MINIMUM_AT_END = "minimum at an end"
    AT_EDGE = "at scan edge"
    ISLANDS = "stray islands"
    DIAMETER = "implausible diameter"
    NO_FAT = "no fat"
    NON_FINITE = "non-finite voxels"
    NO_VOXELS = "no voxels left"
    MIXED_KVP = "mixed tube voltages"
    MIXED_SPACING = "mixed voxel sizes"


MEANINGS = {
    Flag.FAILED: "The case could not be measured; the column problem says why.",
    Flag.EMPTY: "The mask has no voxel of this label, so its numbers are blank.",
    Flag.NOT_DRAWN: "Nobody drew this label in this case, so its numbers are blank.",
    Flag.NOTHING_LEFT: "No voxel lies between the given levels, which are patient z in millimetres.",
    Flag.SHORT: "The mask stops before a level. It was measured as far as it goes, and not extended.",
    Flag.GAP: "At least one level inside the range is empty: a collapse, or a gap in the segmentation.",
    Flag.MINIMUM_AT_END: "The smallest area is at an end, where the mask may just taper.",
    Flag.AT_EDGE: "The region touches the edge of the scan, and may go on beyond it.",
    Flag.ISLANDS: "Pieces away from the main part were left out; stray_ml is their volume.",
    Flag.DIAMETER: "The mean diameter is unlikely for this artery. Check --mask-is and the voxel size.",
    Flag.NO_FAT: "No voxel of the perivascular space is between -190 and -30 HU.",
    Flag.NON_FINITE: "Voxels that are NaN or infinite enter no intensity figure.",
    Flag.NO_VOXELS: "Resampling or re-segmentation left no voxel, so the features are blank.",
    Flag.MIXED_KVP: "Fat HU depends on the tube voltage, which differs in this cohort. Compare within one.",
    Flag.MIXED_SPACING: "Texture depends on the voxel size, which differs in this cohort. Use --resample.",
}


@dataclass(kw_only=True)
class Findings:
    values: dict[str, Any] = field(default_factory=dict)
    flags: dict[Flag, bool] = field(default_factory=dict)  # each check that was made, and whether it fired
    profile: dict[str, NDArray[Any]] = field(default_factory=dict)  # columns; a row per level, top first
    measured: Structure | None = None  # the part of the mask that the numbers describe
    parts: dict[str, Structure] = field(default_factory=dict)  # what the protocol made of it, by name
