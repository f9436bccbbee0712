"""What one fold learns from, and what it fits on those cases alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import nn

from legonet.core.specs import Pass
from legonet.engine.cache import Example, Item
from legonet.engine.intensity import fit_intensities, scan_windows
from legonet.engine.learner import Learner
from legonet.engine.sampler import Sampler

Intensities = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, kw_only=True)
class TrainingFold:
    name: str
    examples: Sequence[Example]
    inner: Sequence[Example] = ()  # training patients that are set aside to choose the best epoch


def epoch_steps(spec: Pass, slices: Sequence[int]) -> int:
    """An epoch takes a patch from each scan, or in 2D from each slice. `slices` has each scan's depth."""
    samples = (
        sum(ceil(depth / spec.patch[0]) for depth in slices)
        if spec.dims == 2 and spec.patch[0] == 1
        else len(slices)
    )
    return ceil(samples / spec.batch)


def fit_channels(spec: Pass, examples: Sequence[Example]) -> Intensities:
    return tuple(
        fit_intensities(
            kind, [one.samples[channel] for one in examples], [one.labelled[channel] for one in examples]
        )
        for channel, kind in enumerate(spec.normalise)
    )


def make_sampler(
    items: Sequence[Item], intensities: Intensities, spec: Pass, stage: int, seed: int
) -> Sampler:
    windows = [scan_windows(spec.normalise, intensities, item.example.samples) for item in items]
    return Sampler(items, windows, spec, spec.augments[stage], [seed])


def make_learner(
    name: str,
    network: nn.Module,
    items: Sequence[Item],
    intensities: Intensities,
    spec: Pass,
    *,
    stage: int,
    precision: str,
    device: torch.device,
    seed: int,
) -> Learner:
    sampler = make_sampler(items, intensities, spec, stage, seed)
    return Learner(name, network, sampler, spec, stage=stage, precision=precision, device=device, seed=seed)


def derive_seed(*parts: int | str) -> int:
    """A seed for one fold, pass or stage that does not depend on which others are trained."""
    numbers = [int.from_bytes(str(part).encode()) for part in parts]
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])
