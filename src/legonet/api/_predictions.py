"""Writing a predicted mask with its row of `cases.csv`, for a cohort and for held-out cases alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from legonet.core.image import Volume, bounding_box
from legonet.core.specs import Card
from legonet.engine.layout import working_axes

if TYPE_CHECKING:
    from legonet.engine.infer import Prediction

CASES_FILE = "cases.csv"
_PLANES = ("sagittal", "coronal", "axial")
_UNLIKE = 1.25  # how far past the training cases' range a volume or spacing may lie unflagged


def _likeness(value: float, known: tuple[float, ...]) -> float:
    """1 within the known range, falling towards 0 with the ratio by which the value lies outside it."""
    low, high = known
    return min(1.0, value * _UNLIKE / low if low else 1, high * _UNLIKE / value if value else 1)


def case_row(card: Card, scan: Volume, prediction: Prediction) -> dict[str, Any]:
    """What can be said of a prediction without a reference."""
    box = bounding_box(prediction.mask.data)
    inside, flags = prediction.mask.data[box] if box else np.zeros(0), []
    volumes = {label: np.count_nonzero(inside == label) * scan.grid.voxel_mm3 / 1000 for label in card.labels}
    likeness = {label: _likeness(volumes[label], known) for label, known in card.volume_range_ml.items()}
    for label, share in likeness.items():
        if share < 1:
            unusual = "was not found" if not volumes[label] else "has a volume unlike any in training"
            flags.append(f"{card.labels[label]} {unusual}")
    spacings = zip(np.sort(scan.grid.spacing_mm), card.spacing_range_mm, strict=True)
    spacing_likeness = min(_likeness(mm, known) for mm, known in spacings)
    if spacing_likeness < 1:
        flags.append("spacing unlike any in training")
    across = working_axes(scan.grid, card.plan.passes[-1].grid)[0]
    if card.slice_planes and across not in card.slice_planes:
        flags.append(f"{_PLANES[across]} slices, unlike any in training")
        spacing_likeness = 0
    other_modality = not card.modalities_guessed and scan.modality not in (None, card.modalities[0])
    if other_modality:
        flags.append(f"a {scan.modality} scan, but the model learnt from {card.modalities[0]}")
    quality = prediction.confidence * np.mean(list(likeness.values()) or [1]) * (1 + spacing_likeness) / 2
    return {
        "quality": 0.0 if other_modality else round(float(quality), 4),
        "flags": "; ".join(flags),
        "volume_ml": sum(volumes.values()),
        "removed_ml": prediction.removed_ml,
        "spacing_mm": " x ".join(f"{mm:.4g}" for mm in scan.grid.spacing_mm),
        **scan.details,
        "notes": "; ".join(scan.notes),
    }
