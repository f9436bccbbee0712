"""From a case to its voxels, with one numbering of labels for the whole data set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from legonet.core.errors import InputError
from legonet.core.image import Mask, Volume, resample
from legonet.io.dataset import Case, Dataset, Problem, some_of
from legonet.io.labels import LabelMap, name_key, unite
from legonet.io.placement import reoriented
from legonet.io.reading import read_mask, structures
from legonet.io.scans import read_scan
from legonet.io.sources import describe


def load_scan(case: Case) -> Volume:
    """All the case's channels, on the grid of the first."""
    in_one_file = len(case.modalities) if len(case.scans) == 1 else 1
    first, *others = (read_scan(source, channels=in_one_file or 1) for source in case.scans)
    if first.modality is None and case.modalities:
        first = replace(first, modality=case.modalities[0])
    channels, notes = [first.data], first.notes
    for source, other in zip(case.scans[1:], others, strict=True):
        notes += other.notes
        if (data := reoriented(other.data, other.grid, first.grid)) is None:
            data = _resampled_channel(other, first, describe(source))
            notes += (f"channel {len(channels)} was resampled to the grid of the first",)
        channels.append(data)
    return (
        replace(first, data=np.concatenate(channels), notes=tuple(dict.fromkeys(notes))) if others else first
    )


def _resampled_channel(channel: Volume, first: Volume, name: str) -> Any:
    data = resample(channel.data[0], channel.grid, first.grid, order=1, fill=np.nan)
    outside = np.isnan(data)
    if channel.grid.shape == first.grid.shape or outside.mean() > 0.5:
        raise InputError(
            f"{name}: this channel lies elsewhere in the world than the case's first. "
            "Register the channels to one another, and save them with their geometry."
        )
    data[outside] = np.nanmin(channel.data)
    return data[None]


def load_mask(case: Case, dataset: Dataset, like: Volume | None) -> Mask:
    """The case's mask on the grid of `like`, with the data set's label numbers and names."""
    if case.mask is None:
        raise InputError(f"{case.id} has no mask.")
    mask = read_mask(case.mask, like=like, labels=dataset.label_map)
    return replace(mask, labels={**mask.labels, **dataset.labels})


def plan_labels(
    cases: Sequence[Case], declared: Mapping[int, str], chosen: LabelMap | None, problems: list[Problem]
) -> LabelMap | None:
    """How each mask's structures map to labels, from headers alone. None if the masks have only numbers."""
    listed = {case.id: _structures(case) for case in cases}
    named = [own for own in listed.values() if own]
    unnamed = [case for case, own in listed.items() if own is None]
    if chosen is not None:
        if not unnamed or declared:
            _require_found(chosen, [item for own in named for item in own] + list(declared.items()), problems)
        return chosen.knowing(declared)
    if not named:
        return None
    names = unite(declared, named)
    kept = all(name_key(names.get(number, "")) == name_key(name) for own in named for number, name in own)
    if unnamed and not declared and not kept and len(names) > 1:
        example = names[min(names)]
        message = (
            f"The masks of {some_of(unnamed)} have only numbers, and the others name "
            f'{some_of(names.values())}. Say which is which, as in --label "{example}={example},1".'
        )
        problems.append(Problem("error", None, message))
    return LabelMap.of(names)


def _structures(case: Case) -> list[tuple[int, str]] | None:
    try:
        return None if case.mask is None else structures(case.mask)
    except InputError:  # It is reported when the mask is read.
        return []


def _require_found(chosen: LabelMap, found: Sequence[tuple[int, str]], problems: list[Problem]) -> None:
    matched = {chosen.find(name, number) for number, name in found}
    for label in chosen.labels:
        if found and label not in matched:
            names = some_of(sorted({name for _, name in found}), 40)
            message = f"No mask has a structure for --label {label.name!r}. Choose from: {names}."
            problems.append(Problem("error", None, message))
