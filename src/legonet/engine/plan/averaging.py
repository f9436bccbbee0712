"""What a long run averages at prediction: copies of its network, and views of the scan.

`voxels` is the size of the usual scan, or located region, on the working grid.
"""

from dataclasses import replace

from legonet.core.specs import Pass, Reason

# One network gains little after so many epochs and steps, and the mean of several gains more.
_COPY_EPOCHS, _COPY_STEPS, _MOST_COPIES = {2: 60, 3: 25}, 2000, 4
_MOST_VOXELS = 3_000_000  # in all the views of one scan; past that, they slow a cohort too much


def copies_that_pay(dims: int, steps: float, epochs: float, voxels: float) -> int:
    most = min(epochs / _COPY_EPOCHS[dims], steps / _COPY_STEPS, _MOST_VOXELS / voxels, _MOST_COPIES)
    return max(1, int(most))


def with_copies(spec: Pass, copies: int) -> Pass:
    if copies == 1:
        return spec
    (stage,) = spec.stages
    stages = (
        replace(stage, name=f"copy {n + 1}", on=str(n), trains=(str(n),), share=1 / copies)
        for n in range(copies)
    )
    return replace(spec, copies=copies, stages=tuple(stages))


def with_views(spec: Pass, voxels: float, *, long_run: bool) -> Pass:
    """A strided network answers a little differently one voxel on, so a shift helps as a mirror does."""
    flips = spec.augments[0].flips
    for mirror, shifted in ((flips, long_run), (flips, False), ((), long_run)):
        if voxels * (viewed := replace(spec, mirror=mirror, shifted=shifted)).views <= _MOST_VOXELS:
            return viewed
    return spec


def why_averaged(spec: Pass) -> tuple[Reason, ...]:
    why = f"their mean is more accurate, for {spec.views} times the work in prediction"
    return (Reason(setting="Averaged", value=", ".join(spec.averaged), why=why),) if spec.averaged else ()
