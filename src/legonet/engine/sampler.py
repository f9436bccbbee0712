"""Cutting patches from the cache and drawing their augmentation. All chance is here, on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core import catalog
from legonet.core.specs import Augment, Pass
from legonet.engine.cache import Item

_ELASTIC_NODES = 5
_JITTER = 0.3  # share of a patch by which its middle may miss the label that it is placed on
_NOISE_SHARE = 0.3  # of the samples, where transforms have no chance of their own


@dataclass(frozen=True, kw_only=True)
class Draw:
    """One batch, before augmentation. Its arrays have the same shapes at every step."""

    arrays: dict[str, NDArray[Any]]
    warped: list[int]  # the samples whose `matrix` is not a plain crop


def _rotation(angles: NDArray[Any]) -> NDArray[Any]:
    """Turn about the axes D, H and W by these angles in radians."""
    matrix = np.eye(3)
    for angle, plane in zip(angles, ([1, 2], [0, 2], [0, 1]), strict=True):
        turn = np.eye(3)
        turn[np.ix_(plane, plane)] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        matrix = matrix @ turn
    return matrix


def copy_window(source: NDArray[Any], start: Sequence[int], target: NDArray[Any]) -> None:
    """Copy the part of `source` that a window from `start` covers. Both end in the axes (D, H, W)."""
    read, write = [], []
    for first, have, want in zip(start, source.shape[-3:], target.shape[-3:], strict=True):
        low, high = np.clip([first, first + want], 0, have)
        read.append(slice(low, high))
        write.append(slice(low - first, high - first) if high > low else slice(0, 0))
    target[..., write[0], write[1], write[2]] = source[..., read[0], read[1], read[2]]


def smaller(spec: Pass) -> Pass | None:
    """The pass with fewer patches, or else smaller ones, to need less memory. None if it cannot shrink."""
    if spec.batch > 2:
        return replace(spec, batch=max(spec.batch // 2, 2))
    method, patch = catalog.method(spec.network), list(spec.patch)
    divisor = method.divisor_for(spec.options)
    if method.fixed_size or any(spec.grid.shape) or max(patch) <= 2 * divisor:
        return None
    patch[patch.index(max(patch))] = max(2, max(patch) * 3 // 4 // divisor) * divisor
    return replace(spec, patch=tuple(patch))


class Sampler:
    """Draws the batch of any step from the seed alone, so that a resumed run repeats an unbroken one."""

    def __init__(
        self,
        items: Sequence[Item],
        windows: Sequence[NDArray[np.float32]],
        spec: Pass,
        augment: Augment,
        seed: Sequence[int],
    ) -> None:
        self._items, self._windows, self._spec, self._augment = items, windows, spec, augment
        self._seed, self._patch = seed, np.array(spec.patch)
        self._spacing_mm = np.median([item.layout.grid.spacing_mm for item in items], axis=0)
        self._largest_angles = np.radians([augment.rotate_deg, augment.tilt_deg, augment.tilt_deg])
        self._zooms = np.array([augment.tilt_deg > 0, True, True])
        self.margin = self._margin()
        self._block = self._patch + 2 * self.margin
        self._order: tuple[int, NDArray[Any]] = (-1, np.zeros(0))
        self._all_drawn = all(item.drawn.all() for item in items)

    def resized(self, spec: Pass) -> "Sampler":
        return Sampler(self._items, self._windows, spec, self._augment, self._seed)

    def _margin(self) -> NDArray[Any]:
        """Voxels to cut beyond the patch, so that a warp finds real tissue there."""
        if not self._augment.warp_chance:
            return np.zeros(3, int)
        turns = (np.abs(_rotation(self._largest_angles * share)) for share in (0, 0.5, 1))
        reach = np.max([turn @ (self._patch * self._spacing_mm) for turn in turns], axis=0) / self._spacing_mm
        extra = (reach * np.exp(self._augment.zoom) - self._patch) / 2 + 2 * self._augment.elastic_voxels
        return np.ceil(np.clip(extra, 0, self._patch.max() / 2)).astype(int) * self._zooms

    def _item_at(self, position: int) -> int:
        """Every item comes once before any comes again."""
        lap, place = divmod(position, len(self._items))
        if self._order[0] != lap:
            self._order = lap, np.random.default_rng([*self._seed, 0, lap]).permutation(len(self._items))
        return int(self._order[1][place])

    def _start(self, item: Item, rng: np.random.Generator) -> NDArray[Any]:
        slack = item.image.shape[1:] - self._patch
        leave = np.round(self._augment.shift * self._patch * self._zooms).astype(int)
        leave *= rng.random() < self._augment.each_chance
        low, high = np.minimum(slack, 0) - leave, np.maximum(slack, 0) + leave
        start = rng.integers(low, high + 1)
        if item.points and rng.random() < self._spec.near_labels:
            points = item.points[rng.integers(len(item.points))]
            # A patch of one slice sometimes takes the next, to learn where the structure ends.
            jitter = rng.uniform(-1, 1, 3) * np.maximum(_JITTER * self._patch, 1)
            near = np.round(points[rng.integers(len(points))] + jitter).astype(int) - self._patch // 2
            start = np.where(slack > self._patch // 4, np.clip(near, low, high), start)
        return start

    def _some(self, rng: np.random.Generator, count: int = 1) -> NDArray[Any]:
        """Values from -1 to 1, or zeros where the transform is passed over."""
        return rng.uniform(-1, 1, count) * (rng.random() < self._augment.each_chance)

    def _warp(self, rng: np.random.Generator) -> NDArray[Any]:
        """Offsets from the patch's middle to offsets in the scan, in voxels."""
        turn = _rotation(self._some(rng, 3) * self._largest_angles)
        zoom = np.exp(self._some(rng) * self._augment.zoom * self._zooms)
        return turn * self._spacing_mm / self._spacing_mm[:, None] * zoom

    def _tone(self, rng: np.random.Generator) -> list[float]:
        """Gamma, contrast, brightness and the SD of the noise."""
        augment = self._augment
        gamma, contrast, brightness = self._some(rng, 3) * (augment.gamma, augment.contrast, augment.contrast)
        noisy = rng.random() < (augment.each_chance if augment.each_chance < 1 else _NOISE_SHARE)
        return [np.exp(gamma), np.exp(contrast), brightness, noisy * rng.random() * augment.noise]

    def _cut(self, item: Item, row: int, arrays: dict[str, NDArray[Any]], rng: np.random.Generator) -> None:
        start = self._start(item, rng) - self.margin
        flips = tuple(item.layout.axes.index(axis) - 3 for axis in self._augment.flips if rng.random() < 0.5)
        arrays["image"][row] = np.reshape(item.fill, (-1, 1, 1, 1))
        copy_window(item.image, start, np.flip(arrays["image"][row], flips))
        if item.classes is not None:
            copy_window(item.classes, start, np.flip(arrays["classes"][row], flips))

    def draw(self, step: int) -> Draw:
        rng, count = np.random.default_rng([*self._seed, 1, step]), self._spec.batch
        chosen = [self._item_at(step * count + row) for row in range(count)]
        first, warps = self._items[0], np.tile(np.eye(3), (count, 1, 1))
        arrays = {
            "image": np.empty((count, len(first.image), *self._block), np.float32),
            "windows": np.stack([self._windows[index] for index in chosen]),
            "tone": np.array([[self._tone(rng) for _ in first.image] for _ in chosen], np.float32),
        }
        if first.classes is not None:
            arrays["classes"] = np.zeros(
                (count, *self._block), np.promote_types(first.classes.dtype, np.int16)
            )
        if not self._all_drawn:
            arrays["drawn"] = np.stack([self._items[index].drawn for index in chosen])
        for row, index in enumerate(chosen):
            self._cut(self._items[index], row, arrays, rng)
        warped = [row for row in range(count) if rng.random() < self._augment.warp_chance]
        for row in warped:
            warps[row] = self._warp(rng)
        # torch's sampling grids run from -1 to 1, in the order (W, H, D).
        arrays["matrix"] = (warps * self._patch / self._block[:, None])[:, ::-1, ::-1].astype(np.float32)
        if self._augment.elastic_voxels:
            nodes = np.zeros((count, 2, _ELASTIC_NODES, _ELASTIC_NODES), np.float32)
            for row in warped:
                size = self._augment.elastic_voxels * (rng.random() < self._augment.each_chance)
                nodes[row] = rng.normal(0, size, nodes.shape[1:]) * 2 / self._block[:0:-1, None, None]
            arrays["elastic"] = nodes
        return Draw(arrays=arrays, warped=warped)
