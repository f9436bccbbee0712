"""Time and memory of a LegoNet V2 training step on the CPU, beside the plain network with the same weights.

    python benchmarks/legonet_step.py [--side 96] [--steps 2]
    python benchmarks/legonet_step.py --forward --side 176
    python benchmarks/legonet_step.py --small

The plain network (tests/lego/plain.py) is MONAI's Swin layer and stock PyTorch in float32. A step is the
forward pass, Dice + focal, the backward pass and AdamW, after one step of warm-up, whose outputs and
gradients are compared. Each row runs in a process of its own, under the engine's allocator settings, and its
memory is that process's peak, libraries included. Needs Linux and the `monai` extra.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

GIB = 2**30
SMALL_INPUTS = {"2 x 40x56x40": (2, 1, 40, 56, 40), "8 x 128x128": (8, 1, 128, 128)}


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def make_step(network, call, image, precision):
    """Return a function that takes a step, and leaves the gradients in place."""
    import torch

    from legonet.engine.device import autocast
    from legonet.nn.objectives import Batch
    from legonet.nn.objectives.segmentation import DiceFocal

    batch, objective = Batch(image=image, target=(image[:, 0] > 1).long()), DiceFocal(network, 1)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=1e-5, fused=True)

    def step():
        optimiser.zero_grad()
        with autocast(image.device, precision):
            logits = call(image)
        sum(objective.loss(logits, batch).values()).backward()
        optimiser.step()
        return logits.detach()

    return step


def measure_row(arguments):
    import torch

    from legonet.engine.device import autocast, place, tuned_process
    from legonet.nn.nets.lego import LegoNet

    kind, precision = arguments.row.split()
    torch.manual_seed(0)
    call = network = LegoNet(1, 1)
    image = torch.randn(1, 1, *[arguments.side] * 3)
    if kind == "plain":
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from lego.plain import PlainLegoNet

        call = PlainLegoNet(network)
    else:
        place(network, image.device)
    # Better an error here than the kernel's out-of-memory killer.
    limit = psutil.Process().memory_info().vms + psutil.virtual_memory().available - GIB // 2
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    with tuned_process():
        if arguments.forward:
            with torch.inference_mode(), autocast(image.device, precision):
                call(image[..., :32, :32, :32])
                seconds = [seconds_of(lambda: call(image))]
        else:
            step = make_step(network, call, image, precision)
            logits = step().float().numpy()
            grads = {name: weight.grad.numpy() for name, weight in network.named_parameters()}
            np.savez(arguments.folder / arguments.row, logits=logits, **grads)
            del grads
            seconds = [seconds_of(step) for _ in range(arguments.steps)]
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / GIB
    print(json.dumps([statistics.median(seconds), peak_gib]))


def differences(folder, row):
    """The relative L2 errors of the logits, and of all the gradients together."""
    ours, plain = (np.load(folder / f"{name}.npz") for name in (row, "plain float32"))
    errors, norms = np.transpose(
        [(np.linalg.norm(ours[name] - value), np.linalg.norm(value)) for name, value in plain.items()]
    )
    return errors[0] / norms[0], np.linalg.norm(errors[1:]) / np.linalg.norm(norms[1:])


def compare(arguments):
    rows = ["plain float32"] * (not arguments.forward) + ["ours float32", "ours bf16"]
    what = "forward pass" if arguments.forward else "training step"
    print(f"LegoNet V2, {what} at {arguments.side}^3, batch 1, {psutil.cpu_count()} cores")
    plain = None
    with tempfile.TemporaryDirectory() as folder:
        for row in rows:
            command = [sys.executable, __file__, *sys.argv[1:], "--row", row, "--folder", folder]
            run = subprocess.run(command, capture_output=True, text=True, check=False)
            if run.returncode:
                print(f"{row:14} failed ({run.returncode}): {run.stderr.strip()[-200:]}", flush=True)
                continue
            seconds, peak_gib = json.loads(run.stdout)
            line = f"{row:14} {seconds:6.2f} s {peak_gib:6.2f} GiB"
            if row.startswith("plain"):
                plain = seconds, peak_gib
            elif plain:
                logits, grads = differences(Path(folder), row)
                line += f"  {plain[0] / seconds:.1f}x faster in {peak_gib / plain[1]:.0%} of the memory"
                line += f"; logits differ by {logits:.1e}, gradients by {grads:.1e}"
            print(line, flush=True)


def time_small_networks():
    import torch

    from legonet.core import catalog
    from legonet.engine.device import native_precision, place, tuned_process
    from legonet.nn.nets.lego import LegoNet

    cpu, size = torch.device("cpu"), catalog.method("lego").sizes[0]
    precision = native_precision(cpu)
    print(f"Milliseconds a step for the smallest lego, {size}, in {precision}")
    print(f"{'blocks':12}", *(f"{name:>14}" for name in SMALL_INPUTS))
    for blocks in ("se,se", "ux,ux", "swin,swin", "se,ux", "swin,se", "se,swin,se"):
        cells = []
        for shape in SMALL_INPUTS.values():
            network = place(LegoNet(1, 1, dims=len(shape) - 2, blocks=blocks, **size), cpu)
            step = make_step(network, network, torch.randn(shape), precision)
            with tuned_process():
                cells.append(1000 * statistics.median([seconds_of(step) for _ in range(7)][2:]))
        print(f"{blocks:12}", *(f"{cell:14.0f}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side", type=int, default=96)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--forward", action="store_true", help="only our forward pass, without gradients")
    parser.add_argument("--small", action="store_true", help="steps of the smallest lego instead")
    parser.add_argument("--row", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.row:
        measure_row(arguments)
    elif arguments.small:
        time_small_networks()
    else:
        compare(arguments)


if __name__ == "__main__":
    main()
