"""The training cases as a whole: their usual grid, their kind, and which way they may be mirrored."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.specs import WorkingGrid
from legonet.engine.cache import Example
from legonet.engine.intensity import guess_modality
from legonet.engine.layout import Layout

AXIS_NAMES = ("left-right", "back-front", "foot-head")
_SIDE_IN_NAME = re.compile(r"left|right|(?<![a-z])(l|r|lt|rt|li|re|lima|rima)(?![a-z])", re.IGNORECASE)
_MOSTLY, _EACH_SIDE = 0.8, 0.35  # shares of the cases


def _consistent(offsets_mm: NDArray[Any], extents_mm: NDArray[Any]) -> NDArray[Any]:
    """Whether, down the first axis, most offsets lie clearly to one side. NaN marks an absent label."""
    clear = offsets_mm / extents_mm
    count = np.maximum(np.isfinite(clear).sum(axis=0), 1)
    return np.maximum((clear > 0.2).sum(axis=0), (clear < -0.2).sum(axis=0)) >= _MOSTLY * count


@dataclass(frozen=True)
class Cohort:
    examples: Sequence[Example]
    labels: Mapping[int, str]
    stated_modalities: Sequence[str | None]
    _layouts: dict[WorkingGrid, list[Layout]] = field(default_factory=dict)

    @cached_property
    def modalities(self) -> tuple[str, ...]:
        some = self.examples[:: 1 + len(self.examples) // 20]
        finest_mm = float(np.median([example.scan.grid.spacing_mm.min() for example in some]))
        stated = dict(enumerate(self.stated_modalities))
        return tuple(
            stated.get(channel) or guess_modality([example.samples[channel] for example in some], finest_mm)
            for channel in range(len(some[0].samples))
        )

    @cached_property
    def slice_order(self) -> tuple[int, ...]:
        """Patient axes with the usual slice axis first."""
        grids = [example.scan.grid for example in self.examples]
        votes = Counter(2 if grid.slice_axis is None else grid.world_axes[grid.slice_axis] for grid in grids)
        across = votes.most_common(1)[0][0]
        return (across, *(axis for axis in (2, 1, 0) if axis != across))

    @property
    def volume_range_ml(self) -> dict[int, tuple[float, ...]]:
        ranges: dict[int, tuple[float, ...]] = {}
        for label in self.labels:
            drawn = [one.structures for one in self.examples if one.mask and label not in one.mask.undrawn]
            volumes = [case[label].volume_ml if label in case else 0.0 for case in drawn]
            ranges[label] = min(volumes, default=0), max(volumes, default=0)
        return ranges

    @property
    def spacing_range_mm(self) -> tuple[tuple[float, ...], ...]:
        spacings = np.sort([example.scan.grid.spacing_mm for example in self.examples], axis=1)
        return tuple((float(along.min()), float(along.max())) for along in spacings.T)

    def slice_planes(self, grid: WorkingGrid) -> tuple[int, ...]:
        return tuple(sorted({layout.axes[0] for layout in self.layouts(grid)})) if grid.follow_slices else ()

    def layouts(self, grid: WorkingGrid) -> list[Layout]:
        if grid not in self._layouts:
            self._layouts[grid] = [Layout(example.scan.grid, grid) for example in self.examples]
        return self._layouts[grid]

    @cached_property
    def reasons_not_to_flip(self) -> dict[int, str]:
        """The patient axes along which a mirror image could be taken for another structure."""
        names, absent = list(self.labels.values()), np.full((2, 3), np.nan)
        boxes = np.array(
            [
                [
                    (one.middle_mm, one.extent_mm) if (one := example.structures.get(label)) else absent
                    for label in self.labels
                ]
                for example in self.examples
            ]
        ).reshape(len(self.examples), len(names), 2, 3)
        middles, extents, reasons = boxes[:, :, 0], boxes[:, :, 1], {}
        # The scan's middle need not be the patient's, so it takes evidence that sides do not matter.
        sideways = middles[..., 0] / extents[..., 0]
        spans, left, right = (
            side.sum(axis=0) / np.maximum(np.isfinite(sideways).sum(axis=0), 1)
            for side in (np.abs(sideways) < 0.5, sideways <= -0.5, sideways >= 0.5)
        )
        for label in np.flatnonzero((spans < _MOSTLY) & (np.minimum(left, right) < _EACH_SIDE)).tolist():
            reasons[0] = f"{names[label]} may belong to one side"
        for label, axis in np.argwhere(_consistent(middles, extents)):
            reasons[int(axis)] = f"{names[label]} keeps to one side"
        for label, name in enumerate(names):
            ordered = _consistent(middles - middles[:, [label]], (extents + extents[:, [label]]) / 2)
            for other, axis in np.argwhere(ordered):
                reasons[int(axis)] = f"{names[other]} and {name} always lie in one order along it"
        if sided := [name for name in names if _SIDE_IN_NAME.search(name)]:
            reasons[0] = f"{sided[0]} is named for a side"
        return reasons
