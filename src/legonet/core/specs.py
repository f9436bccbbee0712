"""The plan of a training run and the card of its model, as they are stored in JSON.

These fields are the model format. A new field needs a default; any other change needs a new
`FORMAT_VERSION` and a migration in `read_card`.
"""

from __future__ import annotations

import dataclasses
import json
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from legonet.core.errors import InputError
from legonet.core.files import digest, file_digest
from legonet.core.methods import Options, Stage

T = TypeVar("T")
FORMAT_VERSION = 1
CARD_FILE, WEIGHTS_FILE = "card.json", "weights.safetensors"


@dataclass(frozen=True, kw_only=True)
class Augment:
    """How samples are varied. Every range runs from minus to plus its value."""

    warp_chance: float = 0.0  # the other samples stay sharp: they only move by whole voxels
    each_chance: float = 1.0  # of each transform, given that its kind is applied
    rotate_deg: float = 0.0  # within the slice
    tilt_deg: float = 0.0  # out of it
    zoom: float = 0.0  # as a natural logarithm
    shift: float = 0.0  # share of the patch by which it may leave the scan
    elastic_voxels: float = 0.0  # SD at the nodes of a 5 x 5 grid
    flips: tuple[int, ...] = ()  # patient axes: 0 left-right, 1 back-front, 2 foot-head
    gamma: float = 0.0  # as a natural logarithm
    contrast: float = 0.0  # likewise; the brightness moves by as many SDs
    noise: float = 0.0  # largest SD, after normalising


@dataclass(frozen=True, kw_only=True)
class Optimiser:
    name: str  # "muon", "adamw" or "adam"
    rate: float
    weight_decay: float = 0.0
    schedule: str  # "linear", "cosine-restarts" or "polynomial"
    epochs: int | None = None  # the length of a paper's schedule
    patience: int | None = None  # epochs without a gain on an inner split before stopping
    # The share of a stage after which batch norms act as at prediction.
    settle_norms_from: float | None = None


@dataclass(frozen=True, kw_only=True)
class WorkingGrid:
    """How a scan is laid out for a network. Its axes (D, H, W) are the scan's own, swapped and flipped."""

    world_axes: tuple[int, ...] = (2, 1, 0)  # the patient axis along D, H and W
    follow_slices: bool = False  # D is each scan's own slice axis, where it has one
    spacing_mm: tuple[float | None, ...] = (None, None, None)  # None keeps the scan's
    spacing_tolerance: float = 0.03  # interpolation blurs, so a spacing within this share is left alone
    shape: tuple[int | None, ...] = (None, None, None)  # a size to resize to after that
    smooth: bool = True  # False is the papers' way: no averaging when shrinking, and nearest-voxel masks


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One network on one grid. A pass that `locates` marks the regions on which the next one runs."""

    network: str
    options: Options
    dims: int
    grid: WorkingGrid
    patch: tuple[int, ...]  # (D, H, W)
    batch: int
    normalise: tuple[str, ...]  # for each channel
    stages: tuple[Stage, ...]
    augments: tuple[Augment, ...]  # for each stage
    optimiser: Optimiser
    near_labels: float = 0.0  # share of the patches that are placed on a label
    mirror: tuple[int, ...] = ()  # patient axes whose mirror images are averaged at prediction
    shifted: bool = False  # each of those views is also predicted one voxel further along the network's axes
    copies: int = 1  # of the network, which learn apart and whose logits are averaged
    locates: bool = False
    margin_mm: float = 0.0  # around what it finds
    share: float = 1.0  # of the time or steps

    @property
    def views(self) -> int:
        """How many times a network runs on each tile."""
        return (self.copies * (1 + self.shifted)) << len(self.mirror)

    @property
    def averaged(self) -> list[str]:
        """Those views in words."""
        kinds = {
            f"{self.copies} copies of the network": self.copies > 1,
            "mirror images": self.mirror,
            "a view shifted by one voxel": self.shifted,
        }
        return [kind for kind, used in kinds.items() if used]

    @property
    def spelt_options(self) -> str:
        """As they would be typed."""
        values = {
            name: v if isinstance(v, list) else [v] for name, v in self.options.items() if v is not None
        }
        return " ".join(f"{name}={','.join(map(str, parts))}" for name, parts in values.items())


@dataclass(frozen=True, kw_only=True)
class Reason:
    setting: str
    value: str
    why: str


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that was decided before training. One of `budget_s`, `steps` and `epochs` is set."""

    method: str
    recipe: str
    task: str | None = None  # of pretraining
    passes: tuple[Pass, ...]
    precision: str
    device: str
    seed: int
    cleanup: bool = True  # whether the training masks may switch a clean-up on
    budget_s: float | None = None
    steps: int | None = None
    epochs: int | None = None
    finishing_s: float = 0.0  # of the budget, set aside for scoring and the report
    side_by_side: int = 1  # folds that train at once
    reasons: tuple[Reason, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Member:
    """What one fold fitted on its own training cases, beside its weights."""

    name: str
    intensities: tuple[tuple[float, ...], ...]  # for each channel: low, high, shift, scale
    # Labels that are cut down to their main part, each with the widest gap in it that is forgiven.
    main_part_gap_mm: Mapping[int, float] = field(default_factory=dict)
    steps: int = 0  # of the last pass
    best_epoch: float | None = None  # where an inner split chose the weights


@dataclass(frozen=True, kw_only=True)
class Seen:
    """Who a model and its ancestors learnt from, as salted hashes of patient identities and voxels."""

    salt: str
    keys: tuple[str, ...] = ()

    def _salted(self, identities: Iterable[str | None]) -> set[str]:
        return {digest([self.salt, identity]) for identity in identities if identity}

    def adding(self, identities: Iterable[str | None]) -> Seen:
        return Seen(salt=self.salt, keys=tuple(sorted(self._salted(identities).union(self.keys))))

    def includes(self, *identities: str | None) -> bool:
        return not self._salted(identities).isdisjoint(self.keys)


@dataclass(frozen=True, kw_only=True)
class Card:
    """All that a model needs beside its weights. It holds no case names, paths or code."""

    format_version: int = FORMAT_VERSION
    labels: Mapping[int, str]  # empty after pretraining
    modalities: tuple[str, ...]
    plan: Plan
    members: tuple[Member, ...]
    seen: Seen
    # The least and the most among the training cases, to tell when a new scan is unlike them.
    volume_range_ml: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    spacing_range_mm: tuple[tuple[float, ...], ...] = ()  # of the finest, middle and coarsest axis
    slice_planes: tuple[int, ...] = ()  # the patient axes across the slices, where the network follows those
    modalities_guessed: bool = False  # from the values, since the files did not say
    versions: Mapping[str, str] = field(default_factory=dict)


def to_json(spec: Any) -> str:
    return json.dumps(dataclasses.asdict(spec), indent=1)


def from_json(kind: type[T], text: str | bytes) -> T:
    return typing.cast(T, _convert(kind, json.loads(text)))


def _convert(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return value
    if origin is types.UnionType:
        return None if value is None else _convert(arguments[0], value)
    if origin is tuple:
        return tuple(_convert(arguments[0], item) for item in value)
    if origin is Mapping:
        return {arguments[0](key): _convert(arguments[1], item) for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _convert(hints[name], item) for name, item in value.items()})
    return kind(value)


def model_home(given: Path) -> Path:
    """A model is named by its folder, or by either of its files."""
    given = given.expanduser()
    if not given.is_file():
        return given
    if given.name not in (CARD_FILE, WEIGHTS_FILE):
        raise InputError(
            f"{given} is not a legonet model. A model is the --out folder of `legonet train`. Pickled "
            "weights, such as .pt and .pth files, are never opened, because loading them can run code."
        )
    return given.parent


def model_key(folder: Path) -> str:
    """Changes when the model does, and not when it is moved."""
    return digest([file_digest(model_home(folder) / name) for name in (CARD_FILE, WEIGHTS_FILE)])


def read_card(folder: Path) -> Card:
    """Read the card of the model in a `train` or `pretrain` output folder."""
    path = model_home(folder) / CARD_FILE
    if not path.is_file():
        raise InputError(
            f"{folder} holds no {CARD_FILE}. Give the --out folder of a finished `legonet train`; "
            "if that run was interrupted, repeat its command first."
        )
    try:
        version = json.loads(path.read_bytes())["format_version"]
        if version <= FORMAT_VERSION:
            return from_json(Card, path.read_bytes())
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged, or comes from a newer legonet ({error!r}). Copy the model again, or upgrade."
        ) from None
    raise InputError(
        f"{path} has format {version}, and this legonet reads up to {FORMAT_VERSION}. Upgrade legonet."
    )
