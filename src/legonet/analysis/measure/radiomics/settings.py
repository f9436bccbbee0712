"""What is done to a scan before its features are computed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from legonet.analysis.measure.rima import FAT_HU
from legonet.core.errors import InputError

DEFAULT_BINS = 32
FAT_BINS = 16
MAX_GREY_LEVELS = 1024  # The 13 co-occurrence matrices grow with its square.


@dataclass(frozen=True, kw_only=True)
class RadiomicsSettings:
    """By default: no resampling, no re-segmentation, and 32 bins."""

    resample_mm: float | None = None  # the side of cubic voxels
    intensity_range: tuple[float, float] | None = None  # re-segment to these values, both included
    outlier_sd: float | None = None  # then drop voxels this many standard deviations from the mean
    bins: int | None = None  # from the region's lowest value to its highest
    bin_width: float | None = None  # from the range's lower end, or else from the region's lowest value

    def __post_init__(self) -> None:
        sizes = {"--resample": self.resample_mm, "--outliers": self.outlier_sd, "--bin-width": self.bin_width}
        for option, size in sizes.items():
            if size is not None and not 0 < size < math.inf:
                raise InputError(f"{option} must be a number above 0, not {size:g}.")
        if self.bins is not None and not 2 <= self.bins <= MAX_GREY_LEVELS:
            raise InputError(f"--bins must be from 2 to {MAX_GREY_LEVELS}, not {self.bins}.")
        if self.bins and self.bin_width:
            raise InputError("Give --bins or --bin-width, not both.")
        if self.intensity_range and not self.intensity_range[0] < self.intensity_range[1]:
            raise InputError("--range takes the lower value first, as in --range -190 -30.")

    def for_fat(self) -> RadiomicsSettings:
        """With the fat window and bins of 10 HU, unless others were chosen."""
        width = None if self.bins else self.bin_width or (FAT_HU[1] - FAT_HU[0]) / FAT_BINS
        return replace(self, intensity_range=self.intensity_range or FAT_HU, bin_width=width)
