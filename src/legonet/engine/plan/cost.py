"""What a design costs: counted on the meta device, and timed in a short trial on the real one."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import torch

from legonet.core import catalog
from legonet.core.errors import InputError
from legonet.core.specs import Pass
from legonet.engine.cache import Example, Shelf, make_item
from legonet.engine.device import autocast, free_bytes, synchronise
from legonet.engine.folds import fit_channels, make_learner
from legonet.engine.model import network_of
from legonet.nn.cost import Cost, measure_cost

_TRIAL_S, _TRIAL_STEPS = 0.4, 3
_WARM_UP_STEPS = {"cpu": 1, "mps": 2, "cuda": 5}  # on CUDA, until the step is a graph
_BYTES_PER_PARAMETER = 20  # weights, gradient, two moments and a checkpoint's copy
_AROUND_FORWARD = 1.25  # prediction also cuts, normalises and blends its tiles
_LONGEST_COUNTED = 128
_GIB = 1 << 30


def count(spec: Pass, labels: int) -> Cost:
    """The cost of a training batch's forward pass."""
    sides, samples = spec.patch[-spec.dims :], spec.batch * (spec.patch[0] if spec.dims == 2 else 1)
    # Counting window attention takes time for each window. Cost grows with the voxels, so count fewer.
    whole = spec.dims == 2 or catalog.method(spec.network).fixed_size
    counted = sides if whole else tuple(min(side, _LONGEST_COUNTED) for side in sides)
    with torch.device("meta"):
        network = network_of(spec, labels)
    cost, factor = (
        measure_cost(network, (samples, len(spec.normalise), *counted)),
        prod(sides) / prod(counted),
    )
    grown = (round(factor * value) for value in (cost.macs, cost.activation_bytes, cost.paper_macs))
    return Cost(cost.parameters, *grown)


def network_size(spec: Pass, labels: int) -> dict[str, float]:
    """Of all the copies, for one patch or slice."""
    patch = (1, *spec.patch[1:]) if spec.dims == 2 else spec.patch
    try:
        cost = count(replace(spec, batch=1, patch=patch, copies=1), labels)
    except (InputError, RuntimeError):  # A plugin is not loaded, or its network cannot be counted.
        return {}
    return {"parameters": spec.copies * cost.parameters, "gmacs": spec.copies * cost.macs / 1e9}


def training_bytes(cost: Cost, precision: str) -> float:
    # Gradients of the activations come on top of what is kept; bf16 halves most of both.
    return cost.parameters * _BYTES_PER_PARAMETER + cost.activation_bytes * (
        0.9 if precision == "bf16" else 1.5
    )


def require_memory(spec: Pass, cost: Cost, precision: str, device: torch.device) -> None:
    """Refuse a network that will not fit, and name an input size that does."""
    free, needed = free_bytes(device), training_bytes(cost, precision)
    if needed <= free:
        return
    step = max(catalog.method(spec.network).divisor_for(spec.options), 16)
    remedy, sides = "Choose a smaller network, as with --option width=8.", spec.patch[-spec.dims :]
    while cost.parameters * _BYTES_PER_PARAMETER < free and max(sides) > 2 * step:
        sides = tuple(min(side, max(2, int(0.8 * max(sides) / step)) * step) for side in sides)
        activation_bytes = cost.activation_bytes * prod(sides) // prod(spec.patch[-spec.dims :])
        if training_bytes(replace(cost, activation_bytes=activation_bytes), precision) <= free:
            option = "size" if any(spec.grid.shape) else "patch"
            remedy = f"--option {option}={'x'.join(map(str, sides))} --option batch={spec.batch} fits."
            break
    raise InputError(
        f"Training {spec.network} at this size needs about {needed / _GIB:.1f} GiB, and "
        f"{free / _GIB:.1f} GiB are free. {remedy}"
    )


@dataclass(frozen=True, kw_only=True)
class Pace:
    step_s: float  # of training
    voxel_s: float  # of prediction


def time_trial(
    spec: Pass, example: Example, labels: Sequence[int], shelf: Shelf, precision: str, device: torch.device
) -> Pace:
    """Time real steps of the last stage, and a forward pass, on one case."""
    # A corner of the scan that holds a patch is enough, and resampling all of a large one is not free.
    corner = tuple(slice(0, min(side, 160)) for side in example.scan.grid.shape)
    learner = make_learner(
        "trial",
        network_of(spec, len(labels)),
        [make_item(example, spec, labels, shelf, corner)],
        fit_channels(spec, [example]),
        spec,
        stage=len(spec.stages) - 1,
        precision=precision,
        device=device,
        seed=0,
    )
    image = learner.batch(learner.sampler, 0).image

    @torch.no_grad()
    def forward(_: int) -> None:
        with autocast(device, precision):
            learner.network(image)

    step_s = _least_seconds(
        partial(learner.step, done=0.5), _WARM_UP_STEPS[device.type], _TRIAL_STEPS, device
    )
    learner.network.eval()
    forward_s = _least_seconds(forward, 1, 1, device)
    return Pace(step_s=step_s, voxel_s=_AROUND_FORWARD * forward_s / (spec.batch * prod(spec.patch)))


def _least_seconds(work: Callable[[int], None], warm_up: int, repeats: int, device: torch.device) -> float:
    times: list[float] = []
    while len(times) < warm_up + repeats and sum(times[warm_up:]) < _TRIAL_S:
        started = time.monotonic()
        work(len(times))
        synchronise(device)
        times.append(time.monotonic() - started)
    return min(times)
