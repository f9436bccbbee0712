"""Time a training step and a prediction of each airway method, beside the same network in plain PyTorch.

    python benchmarks/airway_steps.py [METHOD ...]

Plain is float32, the default memory layout and stock layers. Ours is bfloat16 autocast, channels-last and
legonet's layers. A step is the forward pass, the loss and the backward pass of the method's last stage.
"""

import copy
import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

from legonet.core import catalog
from legonet.core.builtin.airway import METHODS
from legonet.nn.network import build_network
from legonet.nn.objectives import Batch

SHAPES = {2: (8, 1, 128, 128), 3: (2, 1, 32, 48, 32)}
REPEATS = 3
clock = time.perf_counter


def as_published(segformer):
    """SegFormer's decoder in the library's order: project, enlarge, concatenate, fuse."""

    def fused(maps):
        parts = [
            F.interpolate(project(x.movedim(1, -1)).movedim(-1, 1), maps[0].shape[2:], mode="bilinear")
            for x, project in zip(maps, segformer.project, strict=True)
        ]
        return F.conv2d(torch.cat(parts, 1), segformer.fuse.weight[..., None, None])

    return fused


def plain_copy(network):
    """Each of our quick layers derives from the stock one, so changing its class undoes it."""
    network = copy.deepcopy(network)
    for module in network.modules():
        stock = next(kind for kind in type(module).__mro__ if not kind.__module__.startswith("legonet"))
        if stock is not nn.Module:
            module.__class__ = stock
    if hasattr(network, "fuse"):
        network._fused = as_published(network)
    return network


def stepper(method, network, batch):
    stage = method.stages[-1]
    network.requires_grad_(False)
    for name in stage.trains:
        network.get_submodule(name).requires_grad_(True)
    if "yolo" in stage.objectives:
        objective = catalog.objective("yolo")(network, 1)
        return lambda: sum(objective(network, batch).values())
    outputs = getattr(network, "training_logits", lambda x: (network(x),))
    wanted = batch.target[:, None].float()
    return lambda: sum(F.binary_cross_entropy_with_logits(y.float(), wanted) for y in outputs(batch.image))


def timings(method, network, batch, *, bf16):
    """The seconds of one step and of one prediction."""
    loss_of = stepper(method, network.train(), batch)
    network.zero_grad()
    start = clock()
    with torch.autocast("cpu", enabled=bf16):
        loss = loss_of()
    loss.backward()
    step = clock() - start
    network.eval()
    start = clock()
    with torch.inference_mode(), torch.autocast("cpu", enabled=bf16):
        network(batch.image)
    return step, clock() - start


def compare(method):
    shape = SHAPES[method.dims]
    target = torch.zeros(shape[:1] + shape[2:], dtype=torch.int64)
    target[..., 8:28, 8:28] = 1
    batch = Batch(image=torch.randn(shape), target=target)
    ours = build_network(method.name, {}, dims=method.dims, channels=1, classes=1, patch=shape[2:])
    plain = plain_copy(ours)
    for weight in ours.parameters():
        if weight.ndim in (4, 5):
            layout = torch.channels_last if weight.ndim == 4 else torch.channels_last_3d
            weight.data = weight.data.to(memory_format=layout)
    runs = [
        (*timings(method, plain, batch, bf16=False), *timings(method, ours, batch, bf16=True))
        for _ in range(1 + REPEATS)
    ]
    plain_step, plain_pass, step, one_pass = (1000 * min(column) for column in zip(*runs[1:], strict=True))
    print(
        f"| `{method.name}` | {plain_step:.0f} | {step:.0f} | {plain_step / step:.1f} "
        f"| {plain_pass:.0f} | {one_pass:.0f} | {plain_pass / one_pass:.1f} |",
        flush=True,
    )


if __name__ == "__main__":
    print("| Method | Step, plain (ms) | Ours | Times | Prediction, plain (ms) | Ours | Times |")
    print("|---|---|---|---|---|---|---|")
    for method in METHODS:
        if method.name in sys.argv[1:] or not sys.argv[1:]:
            compare(method)
