"""Time a training step and a prediction of each airway method, beside the same network in plain PyTorch.

    python benchmarks/airway_steps.py [METHOD ...]

Plain is float32, the default memory layout and stock layers. Ours is bfloat16 autocast, channels-last,
legonet's layers and its allocator settings. In brackets, plain PyTorch has those allocator settings too.
A step is the forward pass, the loss and the backward pass of the method's last stage.
"""

import copy
import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

from legonet.core import catalog
from legonet.core.builtin.airway import METHODS
from legonet.engine.device import autocast, channels_last, place, tuned_process
from legonet.nn.network import build_network
from legonet.nn.objectives import Batch

SHAPES = {2: (8, 1, 128, 128), 3: (2, 1, 32, 48, 32)}
ROUNDS = 4
CPU = torch.device("cpu")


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
        network.backbone.config._attn_implementation = "sdpa"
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


def timings(method, network, batch, precision):
    """The seconds of one step and of one prediction."""
    loss_of = stepper(method, network.train(), batch)
    network.zero_grad()
    start = time.perf_counter()
    with autocast(CPU, precision):
        loss = loss_of()
    loss.backward()
    step = time.perf_counter() - start
    network.eval()
    start = time.perf_counter()
    with torch.inference_mode(), autocast(CPU, precision):
        network(batch.image)
    return step, time.perf_counter() - start


def quickest(*arguments):
    """The least milliseconds of a step and of a prediction. The first rounds are warm-ups."""
    return [1000 * min(column) for column in zip(*(timings(*arguments) for _ in range(ROUNDS)), strict=True)]


def compare(method):
    shape = SHAPES[method.dims]
    target = torch.zeros(shape[:1] + shape[2:], dtype=torch.int64)
    target[..., 8:28, 8:28] = 1
    batch = Batch(image=torch.randn(shape), target=target)
    laid_out = Batch(image=channels_last(batch.image), target=target)
    ours = build_network(method.name, {}, dims=method.dims, channels=1, classes=1, patch=shape[2:])
    plain, ours = plain_copy(ours), place(ours, CPU)
    untuned = quickest(method, plain, batch, "float32")
    with tuned_process():
        tuned = quickest(method, plain, batch, "float32")
        quick = quickest(method, ours, laid_out, "bf16")
    cells = (
        f"{a:.0f} | {c:.0f} | {a / c:.1f} ({b / c:.1f})"
        for a, b, c in zip(untuned, tuned, quick, strict=True)
    )
    print(f"| `{method.name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print("| Method | Step, plain (ms) | Ours | Times | Prediction, plain (ms) | Ours | Times |")
    print("|---|---|---|---|---|---|---|")
    for method in METHODS:
        if method.name in sys.argv[1:] or not sys.argv[1:]:
            compare(method)
