"""Masks from any tools, read with one label numbering and onto one grid."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from legonet.api._mask_sets import NO_PREDICTION, MaskSet
from legonet.core.errors import InputError
from legonet.core.image import Mask, Volume
from legonet.core.threads import in_threads
from legonet.io import LabelMap, read_mask
from legonet.io.cases import Case, load_scan
from legonet.io.dataset import some_of
from legonet.io.labels import default_name, name_key, real_names, require_few_labels, unite
from legonet.io.placement import shares_voxels
from legonet.io.reading import segments_of
from legonet.io.sources import MaskSource, blaming, describe, is_volume_file

log = logging.getLogger(__name__)


def _segments_in(source: MaskSource) -> list[tuple[int, str]]:
    try:
        return segments_of(source)
    except InputError:
        return []  # It fails again when its case is read, and is reported there.


def _stand_in_numbers(segments: Iterable[tuple[int, str]]) -> dict[int, str]:
    """Formats that need a name for every segment get "label 5" for 5. If all are so, these are numbers."""
    matches = [re.fullmatch(r"label (-?\d+)", name) for _, name in segments]
    return {int(match[1]): match[0] for match in matches if match} if all(matches) else {}


class MaskReader:
    """Reads masks so that one structure has one number: by name where they have names, else by number."""

    def __init__(self, sets: Mapping[str, MaskSet], options: Sequence[str]) -> None:
        """`sets` are by what messages call them. The first one's numbers are kept. `options`: --label."""
        self._segments = {s: _segments_in(s) for masks in sets.values() for s in masks.sources.values()}
        self._ambiguous: set[MaskSource] = set()  # unnamed masks, where the named ones number differently
        # A cohort's cases are read side by side; a lone case's files can be instead.
        self._map: Any = in_threads if all(len(masks.cases) == 1 for masks in sets.values()) else map
        self.names: dict[int, str] = {}
        self._wanted = LabelMap.parse(options)
        if self._wanted is None:
            self._unite(sets)
        else:
            self.names = self._wanted.names
            self._wanted = self._wanted.knowing(next((s.declared for s in sets.values() if s.declared), {}))

    def _unite(self, sets: Mapping[str, MaskSet]) -> None:
        unnamed: set[MaskSource] = set()
        for title, masks in sets.items():
            declared = list(real_names(masks.declared).items())
            by_source = {source: self._names_in(source) for source in masks.sources.values()}
            found = [declared, *by_source.values()]
            self._require_shared_name(title, [name for segments in found for _, name in segments])
            self.names = unite(self.names or dict(declared), found)
            if not declared or not self._keeps_numbers(declared):
                unnamed |= {source for source, segments in by_source.items() if not segments}
            if not all(map(self._keeps_numbers, found)):
                self._ambiguous = unnamed  # It goes on growing with the later sets.
        self._wanted = LabelMap.of(self.names) if self.names else None

    def _names_in(self, source: MaskSource) -> list[tuple[int, str]]:
        return [] if _stand_in_numbers(self._segments[source]) else self._segments[source]

    def _keeps_numbers(self, segments: Iterable[tuple[int, str]]) -> bool:
        return all(name_key(self.names.get(value, "")) == name_key(name) for value, name in segments)

    def _require_shared_name(self, title: str, own: Sequence[str]) -> None:
        known = list(self.names.values())
        if own and known and set(map(name_key, own)).isdisjoint(map(name_key, known)):
            raise InputError(
                f"The labels of {title} ({some_of(dict.fromkeys(own))}) share no name with the others "
                f'({some_of(known)}). Say which are the same: --label "{known[0]}={known[0]},{own[0]}".'
            )

    def labels_of(self, masks: Iterable[Mask]) -> dict[int, str]:
        """Every named label, and the unnamed ones that occur in these masks."""
        unnamed = {value: default_name(value) for mask in masks for value in mask.values}
        return dict(sorted((unnamed | self.names).items()))

    def read(self, source: MaskSource, like: Volume | Mask | None = None) -> Mask:
        numbers = _stand_in_numbers(self._segments[source])
        numbered = read_mask(source, like=like, labels=LabelMap.of(numbers)) if numbers else source
        mask = read_mask(numbered, like=like, labels=self._wanted)
        with blaming(source):
            require_few_labels(mask)
        if source in self._ambiguous and mask.values and len(self.names) > 1:
            raise InputError(
                f"{describe(source)}: its labels have no names, and the other masks number theirs in "
                "different ways. Say what each number is, as in --label liver=liver,1."
            )
        return mask

    def together(
        self, case: Case, sources: Sequence[MaskSource], *, with_scan: bool = False
    ) -> tuple[Volume | None, list[Mask]]:
        """A case's masks on one grid: the scan's if it is needed, and otherwise the first mask's.

        Contours have no grid, and a mask may be cropped to its structure; those take the others' grid.
        """
        whole: dict[int, Mask] = {}
        if not (with_scan and case.scans):
            gridded = {n: source for n, source in enumerate(sources) if _has_grid(source)}
            whole = dict(zip(gridded, self._map(self.read, gridded.values()), strict=True))
        masks = list(whole.values())
        alike = len(masks) == len(sources) and all(masks[0].grid.same_as(mask.grid) for mask in masks[1:])
        # Masks that were all saved without geometry agree with one another, and only the scan can tell.
        if alike and not (case.scans and np.array_equal(abs(masks[0].grid.affine), np.eye(4))):
            return None, masks
        if case.scans:
            scan = load_scan(case)
            return scan, [self.read(source, scan) for source in sources]
        first = masks[0] if masks else self.read(sources[0])
        containing = [first, *(mask for mask in masks if shares_voxels(first.grid, mask.grid))]
        like = max(containing, key=lambda mask: prod(mask.grid.shape))
        return None, [like if whole.get(n) is like else self.read(s, like) for n, s in enumerate(sources)]

    def with_prediction(
        self, case: Case, drawn: Sequence[MaskSource], prediction: MaskSource | None, with_scan: bool
    ) -> tuple[Volume | None, list[Mask], str]:
        """Like `together`, with the prediction last. An unusable one is empty, and the reason is given."""
        problem = NO_PREDICTION
        if prediction is not None:
            try:
                return *self.together(case, [*drawn, prediction], with_scan=with_scan), ""
            except InputError as error:
                problem = str(error)
        # A fault of the drawn masks is raised again here, and so is not held against the model.
        scan, masks = self.together(case, drawn, with_scan=with_scan)
        return scan, [*masks, Mask(data=np.zeros_like(masks[0].data), grid=masks[0].grid)], problem

    def for_picture(self, case: Case, sources: Sequence[MaskSource]) -> tuple[Volume | None, list[Mask]]:
        """Like `together`, with the scan if it can be had: scores do not depend on it."""
        try:
            return self.together(case, sources, with_scan=True)
        except InputError as error:
            log.warning(f"{case.id} is pictured without its scan. {error}")
            return self.together(replace(case, scans=()), sources)


def _has_grid(source: MaskSource) -> bool:
    return isinstance(source, Mask) or (isinstance(source, Path) and is_volume_file(source))
