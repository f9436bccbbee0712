"""One protocol on every label of one case."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.analysis.measure import rima
from legonet.analysis.measure.airway import measure_airway
from legonet.analysis.measure.findings import Findings, Flag
from legonet.analysis.measure.radiomics.settings import RadiomicsSettings
from legonet.analysis.measure.structure import Structure, structures
from legonet.analysis.measure.tube import find_tube
from legonet.analysis.measure.volume import measure_volume
from legonet.core.errors import InputError, require_choice
from legonet.core.image import Mask, Volume, label_dtype
from legonet.io.levels import Levels

# The columns that a study would report. Every row has them, blank if need be.
HEADLINES = {
    "volume": ("volume_ml",),
    "rima": ("volume_ml", "length_mm", "mean_diameter_mm", "fat_volume_ml", "fat_fraction", "fat_mean_hu"),
    "airway": (
        *("volume_ml", "length_mm", "min_area_mm2", "min_area_depth_mm"),
        *("ap_diameter_at_min_mm", "lateral_diameter_at_min_mm", "constriction"),
    ),
    "radiomics": (
        "volume_ml",
        "morph_sphericity",
        "stat_mean",
        "stat_var",
        "ih_entropy",
        "cm_contrast_3D_avg",
    ),
}
PROTOCOLS = tuple(HEADLINES)


@dataclass(frozen=True, kw_only=True, eq=False)
class Measurement:
    """The results for one case."""

    rows: list[dict[str, Any]]  # one per label: label, name, the numbers, flags
    findings: Mapping[int, Findings]

    @property
    def profiles(self) -> dict[int, dict[str, NDArray[Any]]]:
        """For `rima` and `airway`: by label, columns with a value for each level from the top down."""
        return {label: found.profile for label, found in self.findings.items() if found.profile}

    def training_label(self, like: Mask) -> Mask:
        """For `rima`: the vessel and its space as one label, on the grid of the mask that was measured."""
        parts = [(label, part) for label, found in self.findings.items() for part in found.parts.values()]
        return _drawn(parts, like, like.labels)

    def regions(self, label: int, like: Mask) -> Mask:
        """What was measured of one label, with a named label for each part, for pictures."""
        found = self.findings[label]
        parts = found.parts or ({"measured": found.measured} if found.measured else {})
        return _drawn(list(enumerate(parts.values(), 1)), like, dict(enumerate(parts, 1)))


def _drawn(parts: list[tuple[int, Structure]], like: Mask, names: Mapping[int, str]) -> Mask:
    data = np.zeros(like.grid.shape, label_dtype([value for value, _ in parts]), order="F")
    for value, part in parts:
        part.draw(like.grid.orientation_to().apply(data), value)
    return Mask(data=data, grid=like.grid, labels=names, source=like.source)


def check_protocol(protocol: str, mask_is: str | None, *, has_scans: bool) -> None:
    """Refuse a protocol that lacks what it needs, before anything is read."""
    require_choice("protocol", protocol, PROTOCOLS)
    if mask_is is not None:
        require_choice("--mask-is", mask_is, rima.MASK_KINDS)
        if protocol not in ("rima", "radiomics"):
            raise InputError(f"--mask-is belongs to the protocols rima and radiomics, not to {protocol}.")
    elif protocol == "rima":
        raise InputError(
            "The rima protocol needs --mask-is: `vessel` if the masks hold the artery alone, or `combined` "
            "if they hold the artery with its perivascular space."
        )
    if protocol in ("rima", "radiomics") and not has_scans:
        raise InputError(f"The {protocol} protocol measures intensities. Give the scans with --scans.")


def make_row(label: int, name: str, protocol: str, found: Findings) -> dict[str, Any]:
    flags = "; ".join(flag for flag in Flag if found.flags.get(flag))
    blanks = {column: np.nan for column in HEADLINES[protocol] if column not in found.values}
    return {"label": label, "name": name, **found.values, **blanks, "flags": flags}


def _measure(
    structure: Structure,
    channels: Any,
    protocol: str,
    mask_is: str | None,
    levels: Levels,
    settings: RadiomicsSettings,
) -> Findings | None:
    """None if nothing lies between the levels."""
    tube = part = None
    if protocol == "airway" or mask_is:
        tube = find_tube(structure, levels, longest_mm=rima.LENGTH_MM if mask_is else None)
    else:
        part = structure.between(levels)
    if protocol == "airway":
        return measure_airway(tube) if tube else None
    if protocol == "rima" and mask_is:
        return rima.measure_rima(tube, channels[0], mask_is) if tube else None
    if protocol == "volume":
        return measure_volume(part, channels) if part else None

    from legonet.analysis.measure.radiomics.features import measure_radiomics  # loads Numba

    if tube and mask_is:
        found = rima.measure_rima(tube, channels[0], mask_is)
        space = rima.find_perivascular(tube, mask_is).space
        if not space.inside.any():
            return found
        texture = measure_radiomics(space, channels[0], settings.for_fat())
        found.values |= {name: value for name, value in texture.values.items() if name not in found.values}
        found.flags = texture.flags | found.flags
        return found
    return measure_radiomics(part, channels[0], settings) if part else None


def _channels(scan: Volume, mask: Mask, protocol: str) -> NDArray[Any]:
    if not scan.grid.same_as(mask.grid):
        raise InputError("The mask is not on its scan's grid. Read it with read_mask(mask, like=scan).")
    if len(scan.data) > 1 and protocol in ("rima", "radiomics"):
        raise InputError(
            f"The scan has {len(scan.data)} channels. Choose one with `measure --channel`, counted from 0."
        )
    return mask.grid.orientation_to().apply(scan.data)


def measure_case(
    mask: Mask,
    scan: Volume | None,
    protocol: str,
    *,
    mask_is: str | None = None,
    levels: Levels | tuple[float | None, float | None] | None = None,
    labels: Mapping[int, str] | None = None,
    radiomics: RadiomicsSettings | None = None,
) -> Measurement:
    """Measure each label of a mask. A label without voxels gets a flagged row of blanks.

    Args:
        scan: On the mask's grid. `rima` and `radiomics` need it.
        mask_is: "vessel" or "combined". `rima` needs it; with `radiomics` it selects the perivascular fat.
        levels: Upper and lower patient z in millimetres; either may be None.
        labels: The labels to measure, with their names. By default those that the mask names or holds.
    """
    check_protocol(protocol, mask_is, has_scans=scan is not None)
    channels = None if scan is None else _channels(scan, mask, protocol)
    if scan is not None and mask_is:
        rima.require_ct(scan)
    bounds = levels if isinstance(levels, Levels) else Levels(*(levels or ()))
    findings: dict[int, Findings] = {}
    for label, structure in structures(mask):
        if labels is None or label in labels:
            found = _measure(structure, channels, protocol, mask_is, bounds, radiomics or RadiomicsSettings())
            findings[label] = found or Findings(flags={Flag.NOTHING_LEFT: True})
    for label in labels or {*mask.labels, *mask.undrawn, *findings} - {0} or {1}:
        findings.setdefault(
            label, Findings(flags={Flag.NOT_DRAWN if label in mask.undrawn else Flag.EMPTY: True})
        )
    for found in findings.values():
        if found.values and levels and "upper_from" not in found.values:
            ends = {"upper_from": bounds.upper_mm, "lower_from": bounds.lower_mm}
            found.values |= {name: "mask" if z is None else bounds.source for name, z in ends.items()}
        if found.values and scan is not None and mask_is:
            found.values["kvp"] = float(scan.details.get("kvp", np.nan))
    names = labels or mask.labels
    rows = [make_row(label, names.get(label, ""), protocol, findings[label]) for label in sorted(findings)]
    return Measurement(rows=rows, findings=findings)
