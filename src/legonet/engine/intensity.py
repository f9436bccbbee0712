"""Normalising intensities, in the same way for training and prediction."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from legonet.core.image import Volume

NORMALISATIONS = {
    "scan-zscore": "each scan's own mean and SD",
    "ct": "a window around the labelled tissue of the training scans, then that window's mean and SD",
    "pet": "log(1 + SUV), then each scan's own mean and SD",
    "train-zscore": "the mean and SD of the training scans",
    "clip-1024": "a clip to ±1024 HU, divided by 1024",
    "clip90": "a clip at the 90th percentile of the training scans, divided by it",
    "clip99": "a clip at the 99th percentile of the training scans, divided by it",
    "clip99.9": "a clip at the 99.9th percentile of the training scans, divided by it",
}
_SAMPLE_VOXELS = 30_000
_UNBOUNDED = 1e30
_LARGEST_SUV = 200


def sample_voxels(scan: Volume) -> list[NDArray[np.float32]]:
    """Each channel's finite values on a regular lattice, the same however the file orders its axes."""
    data = scan.grid.orientation_to((2, 1, 0)).apply(scan.data)
    step = ceil((data[0].size / _SAMPLE_VOXELS) ** (1 / 3))
    lattice = data[:, *(slice(min(step, n) // 2, None, step) for n in data.shape[1:])].astype(np.float32)
    finite = [channel[np.isfinite(channel)] for channel in lattice]
    return [values if values.size else np.zeros(1, np.float32) for values in finite]


def background(samples: Sequence[NDArray[Any]]) -> list[float]:
    """The value of each channel that stands in for what lies beyond the scan."""
    return [float(np.partition(values, len(values) // 200)[len(values) // 200]) for values in samples]


def guess_modality(samples: Sequence[NDArray[Any]], finest_mm: float) -> str:
    """Tell CT, PET and MR apart by their values, for files that do not say."""
    low, middle, high = np.median([np.percentile(values, [1, 50, 99.9]) for values in samples], axis=0)
    if -3100 < low < -50:
        return "CT"
    fractional = any((values % 1).any() for values in samples)
    return "PET" if fractional and low >= 0 and finest_mm >= 1.9 and high > 8 * middle else "MR"


def fit_intensities(
    kind: str, everywhere: Sequence[NDArray[Any]], labelled: Sequence[NDArray[Any]]
) -> tuple[float, ...]:
    """Return (low, high, shift, scale) of one channel, from samples of the training scans."""
    if kind in ("scan-zscore", "pet"):
        return ()
    if kind == "clip-1024":
        return -1024.0, 1024.0, 0.0, 1024.0
    values = np.concatenate(everywhere)
    if kind == "train-zscore":
        return -_UNBOUNDED, _UNBOUNDED, float(values.mean()), float(values.std()) or 1.0
    if kind.startswith("clip"):
        high = float(np.percentile(values, float(kind.removeprefix("clip"))))
        return -_UNBOUNDED, high, 0.0, abs(high) or 1.0
    inside = np.concatenate(labelled)
    low, high = np.percentile(inside if inside.size else values, [0.5, 99.5])
    # The window reaches past the structure's own values, so that its neighbours stay distinct from it.
    reach = max((high - low) / 2, 150)
    low, high = float(low - reach), float(high + reach)
    windowed = values.clip(low, high)
    return low, high, float(windowed.mean()), float(windowed.std()) or 1.0


def scan_windows(
    kinds: Sequence[str], fitted: Sequence[Sequence[float]], samples: Sequence[NDArray[Any]]
) -> NDArray[np.float32]:
    """Return (low, high, shift, scale, unit of the logarithm or 0) for each channel of one scan."""
    windows = []
    for kind, window, values in zip(kinds, fitted, samples, strict=True):
        low, unit = -_UNBOUNDED, 0.0
        if kind == "pet":
            # Counts or Bq/ml are brought near to SUV, in which ordinary tissue is about 1.
            in_suv = values.max() <= _LARGEST_SUV
            low, unit = 0.0, 1.0 if in_suv else float(np.median(values[values >= values.mean()]))
            values = np.log1p(values.clip(0) / unit)
        own = low, _UNBOUNDED, values.mean(dtype=float), values.std(dtype=float) or 1.0
        windows.append([*(window or own), unit])
    return np.array(windows, np.float32)


def normalise(image: Tensor, windows: Tensor, *, logarithm: bool) -> Tensor:
    """Apply windows (N, C, 5) to an image (N, C, D, H, W). `logarithm` says whether any channel takes one."""
    low, high, shift, scale, unit = windows[..., None, None, None].unbind(2)
    image = image.clamp(low, high)
    if logarithm:
        image = torch.where(unit > 0, (image / unit).log1p(), image)
    return image.sub_(shift).div_(scale)
