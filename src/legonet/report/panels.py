"""Ready-made figures of one case. `labels` (value to name) fixes the colours, so that figures agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from legonet.core.image import Mask, Volume
from legonet.report.figures import PAGE_MM, Picture
from legonet.report.sheet import error_key, label_key, label_names, sheet
from legonet.report.slices import Slice, cut
from legonet.report.surfaces import VIEWPOINTS, solid_views

_DOTS_PER_MM = 300 / 25.4


def as_scored(prediction: Mask, reference: Mask) -> Mask:
    """The prediction without the labels that nobody drew in the reference: those are not errors."""
    if not reference.undrawn:
        return prediction
    return replace(prediction, data=prediction.data * ~np.isin(prediction.data, list(reference.undrawn)))


def four_columns(
    scan: Volume | None,
    reference: Mask,
    prediction: Mask,
    *,
    labels: Mapping[int, str] | None = None,
) -> Picture:
    """Scan, reference, prediction, and their overlay (yellow correct, green missed, purple excess)."""
    masks = [reference, as_scored(prediction, reference)]
    names = label_names(masks, labels)
    slices = cut(scan, masks)
    rows = [[s.labelled(0, list(names)), s.labelled(1, list(names)), s.errors(0, 1)] for s in slices]
    headings = ["Reference", "Prediction", "Overlay"]
    if scan is not None:
        rows = [[s.plain(), *row] for s, row in zip(slices, rows, strict=True)]
    picture = sheet(
        rows,
        headings if scan is None else ["Scan", *headings],
        error_key(names),
        width_mm=PAGE_MM * (0.75 if scan is None else 1),
    )
    return replace(picture, caption=_describe(slices), name="slices")


def side_by_side(
    scan: Volume | None,
    reference: Mask,
    predictions: Mapping[str, Mask],
    *,
    labels: Mapping[int, str] | None = None,
    reference_name: str = "Reference",
) -> Picture:
    """The reference, then each named method's overlay, all on the same slices."""
    masks = [reference, *(as_scored(mask, reference) for mask in predictions.values())]
    names = label_names(masks, labels)
    slices = cut(scan, masks)
    rows = [[s.labelled(0, list(names)), *(s.errors(0, n) for n in range(1, len(masks)))] for s in slices]
    picture = sheet(rows, [reference_name, *predictions], error_key(names), width_mm=_width_mm(len(masks)))
    return replace(picture, caption=_describe(slices), name="side-by-side")


def solids(masks: Mapping[str, Mask], *, labels: Mapping[int, str] | None = None) -> Picture:
    """Named masks of one grid beside one another in 3D, from three viewpoints and at one scale."""
    names = label_names(masks.values(), labels)
    one_row = len(masks) <= 2
    headings = list(masks) * (len(VIEWPOINTS) if one_row else 1)
    width_mm = _width_mm(len(headings))
    views = solid_views(list(masks.values()), list(names), round(_DOTS_PER_MM * width_mm / len(headings)))
    rows = [[tile for row in views.values() for tile in row]] if one_row else list(views.values())
    picture = sheet(rows, headings, label_key(names), dark=False, width_mm=width_mm)
    return replace(picture, caption="In 3D: from the front, from the left and from below.", name="3d")


def _width_mm(columns: int) -> float:
    return PAGE_MM * min(columns / 4, 1)


def _describe(slices: Sequence[Slice]) -> str:
    planes = ", ".join(part.plane for part in slices)
    return f"The slices with most labelled voxels and errors, in the scan's planes nearest to {planes}."
