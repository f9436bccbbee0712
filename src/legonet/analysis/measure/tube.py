"""An artery or airway as a stack of axial sections between two levels."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.analysis.measure.findings import Findings, Flag
from legonet.analysis.measure.structure import LEVEL_TOLERANCE_MM, Structure, pieces
from legonet.io.levels import Levels

# A piece beyond the end continues the tube if it has this share of the largest piece's voxels: the first
# across a gap no longer than itself, the second across any gap.
NEAR_SHARE, FAR_SHARE = 0.05, 0.2
SIDEWAYS_MM, SIDEWAYS_PER_GAP_MM = 10.0, 0.5  # how far out of line it may be


def section_centres(inside: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The centroid of each axial section in voxels, (levels, 2); NaN where a section is empty."""
    along_i, along_j = inside.sum(axis=1), inside.sum(axis=0)
    moments = np.column_stack([np.arange(len(counts)) @ counts for counts in (along_i, along_j)])
    with np.errstate(invalid="ignore"):
        return moments / along_i.sum(axis=0)[:, None]


def _gap_if_in_line(
    track: NDArray[np.float64], own: NDArray[np.float64], first: int, step_mm: float
) -> float:
    """Millimetres between a piece and the tube so far; infinite if it lies beside it or out of line.

    Args:
        track: The tube's centre at each level in millimetres, and NaN where it has none.
        own: The piece's centres, from the level `first` up.
    """
    taken = np.flatnonzero(~np.isnan(track[:, 0]))
    apart = np.abs(first + np.arange(len(own))[:, None] - taken)
    if (apart.min(axis=1) == 0).mean() > 0.5:
        return np.inf
    mine, theirs = np.unravel_index(apart.argmin(), apart.shape)
    gap_mm = max(int(apart.min()) - 1, 0) * step_mm
    sideways_mm = np.linalg.norm(own[mine] - track[taken[theirs]])
    return gap_mm if sideways_mm <= SIDEWAYS_MM + SIDEWAYS_PER_GAP_MM * gap_mm else np.inf


def main_part(structure: Structure, levels: Levels) -> NDArray[np.bool_]:
    """The largest piece, with those that continue it across a gap and those that lie within such a gap.

    Keeping the largest piece alone would lose half of a thin vessel, and hide an airway's collapse.
    """
    numbered, sizes = pieces(structure.inside)
    if len(sizes) == 1:
        return structure.inside
    spacing, z = structure.grid.spacing_mm, _z_mm(structure)
    boxes, largest = ndimage.find_objects(numbered), int(sizes.argmax())
    track, joined = np.full((len(z), 2), np.nan), np.zeros(len(sizes) + 1, bool)

    def centres_mm(piece: int) -> NDArray[np.float64]:
        i, j, _ = box = boxes[piece]
        return (section_centres(numbered[box] == piece + 1) + np.array([i.start, j.start])) * spacing[:2]

    def gap_mm(piece: int) -> float:
        return _gap_if_in_line(track, centres_mm(piece), boxes[piece][2].start, spacing[2])

    def join(piece: int) -> None:
        joined[piece + 1], track[boxes[piece][2]] = True, centres_mm(piece)

    join(largest)
    spans = np.array([(k.start, k.stop) for _, _, k in boxes])
    outwards = np.argsort(np.abs(spans - spans[largest, ::-1]).min(axis=1), kind="stable")
    shares, lengths_mm = sizes / sizes.max(), np.diff(spans)[:, 0] * spacing[2]
    for piece in outwards[shares[outwards] >= NEAR_SHARE]:
        gap = gap_mm(piece)
        if gap <= lengths_mm[piece] + LEVEL_TOLERANCE_MM or (gap < np.inf and shares[piece] >= FAR_SHARE):
            join(piece)
    given = [level for level in (levels.upper_mm, levels.lower_mm) if level is not None]
    reached = [*z[~np.isnan(track[:, 0])], *given]
    within = (z[spans[:, 1] - 1] >= min(reached)) & (z[spans[:, 0]] <= max(reached))
    for piece in outwards[within[outwards]]:
        if np.isnan(track[slice(*spans[piece])]).any() and gap_mm(piece) < np.inf:
            join(piece)
    return joined[numbered]


def _z_mm(structure: Structure) -> NDArray[np.float64]:
    return structure.grid.affine[2, 3] + structure.grid.affine[2, 2] * np.arange(structure.grid.shape[2])


@dataclass(frozen=True, kw_only=True, eq=False)
class Tube:
    """An upright structure from its lowest occupied level to its highest. Profiles run bottom to top."""

    structure: Structure
    levels: Levels  # as they were given
    short: bool
    stray_ml: float

    @property
    def step_mm(self) -> float:
        return float(self.structure.grid.spacing_mm[2])

    @property
    def z_mm(self) -> NDArray[np.float64]:
        return _z_mm(self.structure)

    @property
    def depth_mm(self) -> NDArray[np.float64]:
        """From the top edge down to the middle of each section."""
        return (np.arange(self.structure.grid.shape[2])[::-1] + 0.5) * self.step_mm

    @property
    def area_mm2(self) -> NDArray[np.float64]:
        return self.structure.inside.sum(axis=(0, 1)) * self.structure.grid.spacing_mm[:2].prod()

    def findings(self, values: dict[str, object], profile: dict[str, NDArray[np.float64]]) -> Findings:
        """A protocol's own results, with what every tube reports."""
        z, source = self.z_mm, self.levels.source
        extent = {
            "upper_mm": float(z[-1]),
            "lower_mm": float(z[0]),
            "upper_from": "mask" if self.levels.upper_mm is None else source,
            "lower_from": "mask" if self.levels.lower_mm is None else source,
            "stray_ml": self.stray_ml,
        }
        columns = {"depth_mm": self.depth_mm, "z_mm": z, **profile}
        return Findings(
            values={"volume_ml": self.structure.volume_ml, "length_mm": len(z) * self.step_mm}
            | values
            | extent,
            flags={
                Flag.SHORT: self.short,
                Flag.GAP: not self.area_mm2.all(),
                Flag.ISLANDS: self.stray_ml > 0,
                Flag.AT_EDGE: self.structure.touches_edge(),
            },
            profile={name: column[::-1] for name, column in columns.items()},
            measured=self.structure,
        )


def find_tube(structure: Structure, levels: Levels, *, longest_mm: float | None = None) -> Tube | None:
    """The main part between the levels, or None if nothing is there.

    Args:
        longest_mm: Keep only the sections less than this far below the upper level.
    """
    upright = structure.upright()
    main = upright and upright.keeping(main_part(upright, levels))
    if upright is None or main is None:
        return None
    upper = float(_z_mm(main)[-1]) if levels.upper_mm is None else levels.upper_mm
    lower = -np.inf if levels.lower_mm is None else levels.lower_mm
    if longest_mm is not None:
        lower = max(lower, upper - longest_mm + 2 * LEVEL_TOLERANCE_MM)
    if lower > upper + LEVEL_TOLERANCE_MM:
        return None
    kept = main.between(
        replace(levels, upper_mm=max(upper, lower), lower_mm=lower if lower > -np.inf else None)
    )
    if kept is None:
        return None
    z, step = _z_mm(kept), kept.grid.spacing_mm[2]
    room_above = z[-1] + step <= upper + LEVEL_TOLERANCE_MM
    room_below = z[0] - step >= lower - LEVEL_TOLERANCE_MM > -np.inf
    stray_ml = upright.volume_ml - main.volume_ml
    return Tube(structure=kept, levels=levels, short=bool(room_above or room_below), stray_ml=stray_ml)
