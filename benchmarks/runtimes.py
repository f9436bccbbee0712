"""PyTorch, ONNX Runtime and OpenVINO on the tiles of a model's last pass, as `predict` batches them.

Usage: python benchmarks/runtimes.py MODEL    (it needs the onnx extra, and openvino)
"""

import sys
import timeit
from pathlib import Path

import numpy as np
import openvino
import torch

from legonet.engine.device import autocast, channels_last, native_precision, tuned_process
from legonet.engine.export import INPUT, export_pass, runtime
from legonet.engine.infer import for_prediction
from legonet.engine.model import load_model

model, cpu = load_model(Path(sys.argv[1])), torch.device("cpu")
spec, network = model.card.plan.passes[-1], model.networks[0][-1]
tiles = np.random.default_rng(0).normal(size=(spec.batch, 1, *spec.patch[-spec.dims :])).astype(np.float32)
graph = export_pass(spec, model.card.members[:1], [network]).onnx
session, core = runtime().InferenceSession(graph, providers=["CPUExecutionProvider"]), openvino.Core()
folded = for_prediction(network, cpu)


def with_pytorch(precision):
    def run():
        with torch.no_grad(), autocast(cpu, precision):
            return folded(channels_last(torch.from_numpy(tiles))).float().sigmoid()

    return run


def with_openvino(precision):
    fixed = core.read_model(graph)
    fixed.reshape(list(tiles.shape))
    compiled = core.compile_model(fixed, "CPU", {"INFERENCE_PRECISION_HINT": precision.replace("float", "f")})
    return lambda: compiled(tiles)


ways = {"ONNX Runtime, float32": lambda: session.run(None, {INPUT: tiles})}
for precision in {"float32", native_precision(cpu)}:
    ways |= {
        f"PyTorch, {precision}": with_pytorch(precision),
        f"OpenVINO, {precision}": with_openvino(precision),
    }
with tuned_process():
    for name, run in sorted(ways.items()):
        print(f"{name}: {1000 * np.median(timeit.repeat(run, number=1, repeat=30)):.1f} ms")
