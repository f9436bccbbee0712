"""The prediction path. Every method, at validation and on a cohort, goes through `Predictor.predict`."""

import copy
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from legonet.core.errors import InputError
from legonet.core.image import Box, Mask, Volume, label_dtype
from legonet.core.specs import Member, Pass
from legonet.engine.cleanup import clean_up
from legonet.engine.device import autocast, channels_last, is_out_of_memory, place
from legonet.engine.intensity import background, normalise, sample_voxels, scan_windows
from legonet.engine.layout import WHOLE, Layout
from legonet.engine.regions import regions_around
from legonet.engine.resize import in_bands, likeliest_labels, resize_image
from legonet.engine.tiles import Tiling, tiled_slabs
from legonet.nn.network import to_slices, to_volumes

log = logging.getLogger(__name__)
# A coarse pass marks what is over half as likely as its best find, unless even that is less likely than this.
_LEAST_FIND = 0.05
_CONFIDENCE_VALUES = 1 << 20  # of a slab; more are sampled
_FOLDABLE = {(nn.Conv2d, nn.BatchNorm2d), (nn.Conv3d, nn.BatchNorm3d)}


@dataclass(frozen=True, kw_only=True)
class Prediction:
    mask: Mask
    removed_ml: float  # by the clean-up
    # The mask's Dice if the probabilities were right. Folds and views that disagree lower it.
    confidence: float


def for_prediction(network: nn.Module, device: torch.device) -> nn.Module:
    """A copy with each batch norm folded into the convolution before it."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for chain in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        layers: list[Any] = list(chain) if type(chain).forward is nn.Sequential.forward else []
        for index, (conv, norm) in enumerate(itertools.pairwise(layers)):
            if (type(conv), type(norm)) in _FOLDABLE and norm.track_running_stats:
                chain[index], chain[index + 1] = nn.utils.fuse_conv_bn_eval(conv, norm), nn.Identity()
    return place(network, device)


def _moved(maps: Tensor, voxels: int, dims: int) -> Tensor:
    """Along the last `dims` axes, with the edge repeated."""
    pads = (voxels, -voxels) * dims + (0, 0) * (3 - dims)
    return functional.pad(maps, pads, mode="replicate") if voxels else maps


class _Confidence:
    """Sums, over slabs, what the expected Dice of each label needs."""

    def __init__(self, labels: int) -> None:
        self._sums = torch.zeros(3, labels + 1)  # probability where it wins, voxels won, probability anywhere

    def watch(self, slabs: Iterable[Tensor]) -> Iterator[Tensor]:
        for slab in slabs:
            # The faint probabilities of a wide background say nothing about this case.
            doubted = torch.from_numpy(np.flatnonzero((slab[0] < 0.98).cpu().numpy())).to(slab.device)
            if len(doubted):
                every = ceil(len(doubted) * len(slab) / _CONFIDENCE_VALUES)
                near = slab.flatten(1).index_select(1, doubted[::every]).cpu()
                best, winner = near.max(dim=0)
                self._sums[0].index_add_(0, winner, best, alpha=every)
                self._sums[1].index_add_(0, winner, torch.ones_like(best), alpha=every)
                self._sums[2] += every * near.sum(dim=1)
            yield slab

    def expected_dice(self) -> float:
        overlap, won, expected = self._sums[:, 1:]
        present = won > 0
        return float((2 * overlap / (won + expected))[present].mean()) if present.any() else 0.0


class Predictor:
    """The members of a model, ready on a device. Their probabilities are averaged."""

    def __init__(
        self,
        passes: Sequence[Pass],
        members: Sequence[Member],
        networks: Sequence[Sequence[nn.Module]],
        labels: Mapping[int, str],
        *,
        device: torch.device,
        precision: str,
    ) -> None:
        self._passes, self._members, self._labels = passes, members, labels
        self._device, self._precision = device, precision
        self._networks = [[for_prediction(network, device) for network in own] for own in networks]
        gaps = [member.main_part_gap_mm for member in members]
        shared = [label for label in gaps[0] if all(label in other for other in gaps)]
        self._gaps_mm = {label: max(other[label] for other in gaps) for label in shared}

    def _forward(self, network: nn.Module, image: Tensor, dims: int) -> Tensor:
        with autocast(self._device, self._precision):
            logits = network(channels_last(to_slices(image) if dims == 2 else image))
        logits = to_volumes(logits, len(image)) if dims == 2 else logits
        logits = logits.to(torch.float32, memory_format=torch.contiguous_format)
        return (functional.pad(logits, (0, 0) * 3 + (1, 0)) if logits.shape[1] == 1 else logits).softmax(1)

    def _probabilities(self, index: int, layout: Layout, windows: Sequence[Tensor], tiles: Tensor) -> Tensor:
        spec, total = self._passes[index], None
        axes = [2 + layout.axes.index(axis) for axis in spec.mirror]
        mirrors = [flips for count in range(len(axes) + 1) for flips in itertools.combinations(axes, count)]
        views = list(itertools.product(mirrors, range(1 + spec.shifted)))
        for networks, window in zip(self._networks, windows, strict=True):
            image = normalise(tiles, window, logarithm="pet" in spec.normalise)
            for flips, shift in views:
                view = _moved(image.flip(flips) if flips else image, shift, spec.dims)
                result = _moved(self._forward(networks[index], view, spec.dims), -shift, spec.dims)
                result = result.flip(flips) if flips else result
                total = result if total is None else total.add_(result)
        assert total is not None
        count = len(views) * len(windows)
        return total.div_(count) if count > 1 else total

    def _slabs(
        self, index: int, scan: Volume, samples: Sequence[NDArray[Any]], layout: Layout, tiling: Tiling
    ) -> Callable[..., Iterator[Tensor]]:
        """The function that yields a pass's probabilities, for all rows or for a band of them."""
        spec, fill = self._passes[index], background(samples)
        image = resize_image(layout.view(scan.data), layout.to_working(), fill)
        windows = [scan_windows(spec.normalise, member.intensities, samples) for member in self._members]
        on_device = [torch.from_numpy(window[None]).to(self._device) for window in windows]
        probabilities = partial(self._probabilities, index, layout, on_device)
        return partial(tiled_slabs, image, fill, tiling, probabilities, self._device)

    @torch.no_grad()
    def locate(self, scan: Volume, samples: Sequence[NDArray[Any]]) -> list[Box]:
        """The regions for the last pass: what a coarse pass finds, or else the whole scan."""
        coarse, fine = self._passes[0], self._passes[-1]
        if not coarse.locates:
            return [WHOLE]
        layout = Layout(scan.grid, coarse.grid)
        slabs = self._slabs(0, scan, samples, layout, Tiling(coarse))
        found = torch.cat([slab[1] for slab in slabs()]).cpu().numpy()
        marked = found > max(found.max() / 2, _LEAST_FIND)
        return regions_around(marked, layout.grid, scan.grid, coarse.margin_mm, fine)

    def predict(self, scan: Volume) -> Prediction:
        """Segment a scan, and return the mask on its own grid."""
        if len(scan.data) != (channels := len(self._passes[-1].normalise)):
            raise InputError(
                f"The model takes {channels} channel(s), and this scan has {len(scan.data)}. "
                "Give it the same channels as in training, in files that end in _0000, _0001 and so on."
            )
        # Each scan starts afresh, so that one monster does not cost all later ones their context.
        tiling = Tiling(self._passes[-1])
        while True:
            try:
                return self._predict(scan, tiling)
            except RuntimeError as error:
                if not is_out_of_memory(error) or not (leaner := tiling.leaner()):
                    raise
            if leaner.spec.patch != tiling.spec.patch:
                log.warning(
                    f"The device ran out of memory. Trying this scan in tiles of {leaner.spec.patch}."
                )
            tiling = leaner

    @torch.no_grad()
    def _predict(self, scan: Volume, tiling: Tiling) -> Prediction:
        samples, confidence = sample_voxels(scan), _Confidence(len(self._labels))
        values = np.array([0, *sorted(self._labels)], label_dtype(list(self._labels)))
        labels = np.zeros(scan.grid.shape, values.dtype, "F" if scan.data[0].flags.f_contiguous else "C")
        for box in self.locate(scan, samples):
            layout = Layout(scan.grid, tiling.spec.grid, box)
            slabs = self._slabs(len(self._passes) - 1, scan, samples, layout, tiling)
            bands = in_bands(layout.to_scan(), tiling.band_count(layout.grid.shape, len(values)))
            for band, rows, weights in bands:
                likeliest_labels(confidence.watch(slabs(band)), weights, values, layout.view(labels)[:, rows])
        removed_ml = clean_up(labels, scan.grid, self._gaps_mm)
        mask = Mask(data=labels, grid=scan.grid, labels=self._labels)
        return Prediction(mask=mask, removed_ml=removed_ml, confidence=confidence.expected_dice())
