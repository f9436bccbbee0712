"""Which structures are wanted, under which names and numbers: the meaning of `--label`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

import numpy as np

from legonet.core.errors import InputError
from legonet.core.image import Mask, bounding_box, label_dtype

MOST_LABELS = 500
_INTEGER = re.compile(r"-?\d+")


def name_key(name: str) -> str:
    """What two spellings of one name share: 'Left Lung', 'left_lung' and 'LEFT-LUNG' are the same."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", name.strip().casefold())


def default_name(value: int) -> str:
    return f"label {value}"


@dataclass(frozen=True)
class Label:
    value: int
    name: str
    sources: frozenset[str]  # keys of the segment names, and the label numbers, that it is made of


@dataclass(frozen=True)
class LabelMap:
    """The wanted labels. Structures that none of them names are left out."""

    labels: tuple[Label, ...]
    chosen: bool = True  # the user gave them, so their order settles overlaps: the first wins

    @classmethod
    def parse(cls, options: Sequence[str]) -> LabelMap | None:
        """Read options such as `rima=Segment_1,RIMA`, `heart=1,2,3` or `liver`. None if there are none.

        A label whose first source is a number keeps that number; the others get the lowest free ones.
        """
        parsed = [_parse_option(option) for option in ([options] if isinstance(options, str) else options)]
        _require_distinct([name_key(name) for name, _ in parsed])
        _require_distinct([key for _, keys in parsed for key in keys])
        kept = [int(keys[0]) if _INTEGER.fullmatch(keys[0]) else None for _, keys in parsed]
        if any("0" in keys for _, keys in parsed):
            raise InputError("--label cannot pick 0, which is the background.")
        free = (value for value in count(1) if value not in kept)
        labels = (
            Label(value or next(free), name, frozenset(keys))
            for (name, keys), value in zip(parsed, kept, strict=True)
        )
        return cls(tuple(labels)) if parsed else None

    @classmethod
    def of(cls, names: Mapping[int, str]) -> LabelMap:
        """Give named segments these numbers, with no say in overlaps."""
        labels = (Label(value, name, frozenset({name_key(name)})) for value, name in names.items())
        return cls(tuple(labels), chosen=False)

    @property
    def names(self) -> dict[int, str]:
        return {label.value: label.name for label in sorted(self.labels, key=lambda label: label.value)}

    def find(self, name: str | None, value: int | None = None) -> Label | None:
        """The label that takes the structure with this name or, failing that, this number."""
        key = name_key(name or "")
        # A mask that legonet wrote with these labels has their names, and no longer their sources' numbers.
        matches = (
            (label for label in self.labels if key in label.sources),
            (label for label in self.labels if key == name_key(label.name)),
            (label for label in self.labels if str(value) in label.sources),
        )
        return next(chain(*matches), None)

    def covering(self, segments: Sequence[tuple[int, str]]) -> LabelMap:
        """Unless the user chose the labels, add those of these (number, name) segments that are missing."""
        return self if self.chosen else LabelMap.of(unite(self.names, [segments]))

    def knowing(self, names: Mapping[int, str]) -> LabelMap:
        """Let labels that pick by name also take the numbers that those names stand for."""
        numbers = [(self.find(name), str(value)) for value, name in names.items()]
        labels = (
            replace(label, sources=label.sources | {number for own, number in numbers if own is label})
            for label in self.labels
        )
        return replace(self, labels=tuple(labels))


def _parse_option(option: str) -> tuple[str, list[str]]:
    name, equals, sources = (part.strip() for part in option.partition("="))
    keys = list(dict.fromkeys(map(name_key, sources.split(",") if equals else [name])))
    if not name or not all(keys):
        raise InputError(f"--label {option!r} is incomplete. Write it like rima=Segment_1,RIMA or heart=1,2.")
    return default_name(int(name)) if _INTEGER.fullmatch(name) else name, keys


def _require_distinct(keys: Sequence[str]) -> None:
    if repeated := next((key for key in keys if keys.count(key) > 1), None):
        raise InputError(f"--label gives {repeated!r} twice. Give each name and each structure once.")


def require_few_labels(mask: Mask) -> None:
    if len(mask.values) > MOST_LABELS:
        raise InputError(
            f"it holds {len(mask.values)} different values, and a mask may have {MOST_LABELS}. "
            "Is it a scan? Check that scans and masks are not swapped."
        )


def real_names(names: Mapping[int, str]) -> dict[int, str]:
    return {value: name for value, name in names.items() if value and name != default_name(value)}


def relabel(mask: Mask, wanted: LabelMap) -> Mask:
    """Renumber a label map. Only one that names its labels can tell that a structure was not drawn."""
    own = real_names(mask.labels)
    wanted = wanted.covering(list(own.items()))
    by_number = any(_INTEGER.fullmatch(key) for label in wanted.labels for key in label.sources)
    if wanted.chosen and mask.values and not own and not by_number:
        raise InputError(
            "its labels have no names, and --label picks only by name. Add the number that each has here, "
            f'as in --label "{wanted.labels[0].name}={min(wanted.labels[0].sources)},{mask.values[0]}".'
        )
    mapping = {}
    for value in {*mask.values, *mask.undrawn, *own}:
        label = wanted.find(own.get(value), value if wanted.chosen else None)
        mapping[value] = label.value if label else 0 if wanted.chosen else value
    drawn = {new for old, new in mapping.items() if old not in mask.undrawn}
    lacking = real_names(wanted.names) if own and own.keys() >= set(mask.values) else ()
    undrawn = frozenset({*lacking, *(mapping[value] for value in mask.undrawn)} - drawn - {0})
    data = mask.data
    if any(mapping[value] != value for value in mask.values):
        data = np.zeros_like(mask.data, dtype=label_dtype(list(mapping.values())))
        box = bounding_box(mask.data) or ()
        for value in mask.values:
            data[box][mask.data[box] == value] = mapping[value]
    return replace(mask, data=data, labels=wanted.names, undrawn=undrawn)


def unite(declared: Mapping[int, str], found: Iterable[Sequence[tuple[int, str]]]) -> dict[int, str]:
    """One numbering for the (number, name) segments of many masks, whatever their order or letter case.

    A segment keeps its own number if every mask agrees on it; the rest are numbered alphabetically.
    """
    known = {name_key(name) for name in declared.values()}
    spellings: dict[str, str] = {}
    numbers: dict[str, set[int]] = {}
    for number, name in (segment for segments in found for segment in segments):
        if (key := name_key(name)) not in known:
            spellings.setdefault(key, name)
            numbers.setdefault(key, set()).add(number)
    claimed = [number for own in numbers.values() for number in own]
    if len(set(claimed) - {0, *declared}) == len(claimed) == len(numbers):
        added = {number: spellings[key] for key, (number,) in numbers.items()}
    else:
        free = (value for value in count(1) if value not in declared)
        added = {next(free): spellings[key] for key in sorted(spellings)}
    return dict(sorted({**declared, **added}.items()))
