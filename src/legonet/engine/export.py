"""A model's networks as ONNX graphs, checked against PyTorch."""

from __future__ import annotations

import copy
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from legonet.core.errors import InputError, TrainingError
from legonet.core.extras import import_extra
from legonet.core.specs import Member, Pass
from legonet.nn.blocks.swin import SwinBlock

OPSET = 18
INPUT, OUTPUT = "image", "probabilities"
TOLERANCE = 1e-3  # of a probability
# Networks that crop or pick instances may tip the other way on a tie, which moves a few voxels by much.
_LEAST_AGREEING = 0.999
_LARGEST_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph
_AS_IT_COMES = (-1e30, 1e30, 0.0, 1.0)  # the window of a channel that the caller has normalised


@dataclass(frozen=True, kw_only=True)
class Graph:
    onnx: bytes
    input_shape: list[int | str]  # a name where the size is free
    difference: float  # the largest, between the probabilities of ONNX Runtime and PyTorch


class _Folds(nn.Module):
    """Each fold's own intensity window and network, and the mean of their probabilities."""

    def __init__(self, members: Sequence[Member], networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(copy.deepcopy(network) for network in networks)
        self.windows = [[own or _AS_IT_COMES for own in member.intensities] for member in members]
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        results = []
        for network, windows in zip(self.networks, self.windows, strict=True):
            channels = [
                (channel.clamp(low, high) - shift) / scale
                for channel, (low, high, shift, scale) in zip(image.split(1, dim=1), windows, strict=True)
            ]
            logits = network(torch.cat(channels, dim=1))
            if logits.shape[1] == 1:
                logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
            results.append(logits.softmax(1))
        return sum(results[1:], results[0]) / len(results)


def _trial_tiles(folds: _Folds, spec: Pass, count: int, *, seed: int) -> Tensor:
    """Blotches with noise on them, across the intensities that the model knows."""
    random, sides = torch.Generator().manual_seed(seed), spec.patch[-spec.dims :]
    coarse = torch.randn(count, len(spec.normalise), *[5] * spec.dims, generator=random)
    tiles = functional.interpolate(coarse, sides, mode="bilinear" if spec.dims == 2 else "trilinear")
    _, _, shift, scale = torch.tensor(folds.windows[0]).T.reshape(4, -1, *[1] * spec.dims)
    return (2 * tiles + 0.2 * torch.randn(tiles.shape, generator=random)) * scale + shift


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of torchvision, which we never use."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)


def _broadcasting_copy(target, source, non_blocking: bool = False):  # type: ignore[no-untyped-def]
    """The exporter's own `copy_` forgets to broadcast. It takes arguments without a type for tensors."""
    op = import_extra("onnxscript", "onnx").opset18
    return op.Expand(op.CastLike(source, target), op.Shape(target))


def _serialised(folds: _Folds, spec: Pass) -> bytes:
    # Window attention's index tables are made for one batch size.
    any_batch = not any(isinstance(layer, SwinBlock) for layer in folds.modules())
    tiles = _trial_tiles(folds, spec, 2 if any_batch else 1, seed=0)
    folds(tiles)  # Whatever a network caches is then a real tensor, not one of the tracer's.
    try:
        with _quietly():
            program = torch.onnx.export(
                folds,
                (tiles,),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: torch.export.Dim.AUTO},) if any_batch else None,
                opset_version=OPSET,
                custom_translation_table={torch.ops.aten.copy.default: _broadcasting_copy},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"PyTorch cannot export the network {spec.network} to ONNX: {cause}") from error
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    for value in (*program.model.graph.inputs, *program.model.graph.outputs):
        if value.shape and not isinstance(value.shape[0], int):
            value.shape = type(value.shape)(["batch", *value.shape[1:]])
    return bytes(program.model_proto.SerializeToString())


def runtime() -> Any:
    # Its official builds report their use to Microsoft unless this is set before they are loaded.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import_extra("onnxscript", "onnx")
    onnxruntime = import_extra("onnxruntime", "onnx")
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def export_pass(spec: Pass, members: Sequence[Member], networks: Sequence[nn.Module]) -> Graph:
    """One pass of a model, its folds averaged, in float32."""
    onnxruntime, folds = runtime(), _Folds(members, networks)
    if (size := sum(tensor.nbytes for tensor in folds.state_dict().values())) > _LARGEST_BYTES:
        raise InputError(
            f"The weights take {size / 2**30:.1f} GiB, and an ONNX file holds 2. Export one fold with --fold."
        )
    onnx = _serialised(folds, spec)
    try:
        session = onnxruntime.InferenceSession(onnx, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base class of their own.
        raise TrainingError(f"ONNX Runtime cannot load the graph of {spec.network}: {error}") from error
    shape = session.get_inputs()[0].shape
    # Other values and another batch size than were traced, to show whatever the graph took for a constant.
    tiles = _trial_tiles(folds, spec, 1 if isinstance(shape[0], str) else shape[0], seed=1)
    with torch.no_grad():
        expected = folds(tiles).numpy()
    difference = np.abs(session.run(None, {INPUT: tiles.numpy()})[0] - expected)
    if not np.mean(difference <= TOLERANCE) >= _LEAST_AGREEING:
        raise TrainingError(
            f"ONNX Runtime and PyTorch differ by up to {difference.max():.2g} in the probabilities of "
            f"{spec.network}, so nothing was written. Use `legonet predict`, and please report this."
        )
    return Graph(onnx=onnx, input_shape=shape, difference=float(difference.max()))
