"""What a long run averages at prediction: copies of its network, and views of the scan."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from legonet.core import catalog
from legonet.core.specs import Pass, Reason
from legonet.engine.plan.design import Design

# After so many steps and looks at each voxel, twice the training gains less than a second copy does.
_COPY_STEPS, _COPY_LOOKS, _MOST_COPIES = 1500, 15, 5
_MOST_VOXELS = 3_000_000  # in all the views of one scan; past that, they slow a cohort too much


def copies_that_pay(design: Design, steps: float, epochs: float) -> int:
    spec = design.passes[-1]
    if spec.network != catalog.DEFAULT_METHOD:
        return 1
    looks = epochs * min(1, prod(spec.patch) / prod(design.shape[-spec.dims :]))
    most = min(steps / _COPY_STEPS, looks / _COPY_LOOKS, _MOST_VOXELS / prod(design.shape), _MOST_COPIES)
    return max(1, int(most))


def steps_for_all_copies(steps_each: float, epoch_steps: int) -> float:
    """Where a network has time to learn its cases by heart, a larger one pays only after more copies."""
    return _MOST_COPIES * max(steps_each, _COPY_STEPS, _COPY_LOOKS * epoch_steps)


def with_copies(spec: Pass, copies: int) -> Pass:
    if copies == 1:
        return spec
    (stage,) = spec.stages
    stages = (
        replace(stage, name=f"copy {n + 1}", on=str(n), trains=(str(n),), share=1 / copies)
        for n in range(copies)
    )
    return replace(spec, copies=copies, stages=tuple(stages))


def with_views(spec: Pass, shape: Sequence[int], *, long_run: bool) -> Pass:
    """A strided network answers a little differently one voxel on, so a shift helps as a mirror does."""
    flips = spec.augments[0].flips
    for mirror, shifted in ((flips, long_run), (flips, False), ((), long_run)):
        if prod(shape) * (viewed := replace(spec, mirror=mirror, shifted=shifted)).views <= _MOST_VOXELS:
            return viewed
    return spec


def why_averaged(spec: Pass) -> tuple[Reason, ...]:
    why = f"their mean is more accurate, for {spec.views} times the work in prediction"
    return (Reason(setting="Averaged", value=", ".join(spec.averaged), why=why),) if spec.averaged else ()
