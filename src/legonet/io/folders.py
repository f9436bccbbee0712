"""The scans or masks in a folder, each under its case id."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from legonet.io.dataset import Case, Problem
from legonet.io.sources import MaskSource, is_volume_file, split_name, visible_entries

_CHANNEL = re.compile(r"(.+)_(\d{4})")
_MOST_CHANNELS = 10
_MOST_CHANNELS_OF_A_LONE_CASE = 4


def scans_at(path: Path, series: str | None, problems: list[Problem]) -> list[Case]:
    files = [entry for entry in visible_entries(path) if is_volume_file(entry)] if path.is_dir() else [path]
    return [Case(split_name(file.name)[0], "", (file,)) for file in files]


def masks_at(path: Path) -> list[tuple[str, MaskSource]]:
    files = [entry for entry in visible_entries(path) if is_volume_file(entry)] if path.is_dir() else [path]
    return [(split_name(file.name)[0], file) for file in files]


def join_channels(
    cases: Sequence[Case],
    problems: list[Problem],
    *,
    masks: Collection[str] = (),
    channels: int | None = None,
) -> list[Case]:
    """Make one case of NAME_0000, NAME_0001 and so on, unless those numbers count cases.

    Args:
        masks: The ids of the masks, which settle it where there are any.
        channels: How many a case should have, if that is known.
    """
    joined = []
    groups: dict[str, list[tuple[int, Case]]] = defaultdict(list)
    for case in cases:
        if (match := _CHANNEL.fullmatch(case.id)) and case.id not in masks:
            groups[match[1]].append((int(match[2]), case))
        else:
            joined.append(case)
    most = _MOST_CHANNELS if len(groups) > 1 else channels or _MOST_CHANNELS_OF_A_LONE_CASE
    for name, group in groups.items():
        numbers, members = zip(*sorted(group, key=lambda member: member[0]), strict=True)
        if name not in masks and (numbers[0] != 0 or numbers[-1] >= max(most, channels or 0)):
            joined.extend(members)
        elif numbers == tuple(range(len(numbers))):
            joined.append(replace(members[0], id=name, scans=tuple(member.scans[0] for member in members)))
        else:
            found = ", ".join(f"_{number:04}" for number in numbers)
            remedy = "Give each channel once, numbered from _0000 without a gap."
            problems.append(Problem("error", name, f"its channels are {found}. {remedy}"))
    return sorted(joined, key=lambda case: case.id)
