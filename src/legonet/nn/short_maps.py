"""A way round wrong gradients in bf16 on the CPU.

Where a side of the input is shorter than the kernel (2 slices under a 3³ kernel, say, as at the bottom of a
U-Net), oneDNN 3.12 gives the weights a gradient of stray memory, and can corrupt the heap. Float32 is sound.
"""

from typing import Any

import torch
from torch import Tensor, nn


def guard_short_maps(network: nn.Module) -> None:
    """Make the network's convolutions learn in float32 from such inputs. Calling it again changes nothing."""
    for layer in network.modules():
        exposed = isinstance(layer, nn.Conv2d | nn.Conv3d) and not getattr(
            layer, "sound_on_short_maps", False
        )
        if exposed and _in_float32 not in layer._forward_hooks.values():
            layer.register_forward_hook(_in_float32)


def _in_float32(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
    if not (inputs and output.is_cpu and output.dtype == torch.bfloat16 and output.requires_grad):
        return None
    if all(side >= kernel for side, kernel in zip(inputs[0].shape[2:], layer.kernel_size, strict=False)):
        return None
    with torch.autocast("cpu", enabled=False):
        return layer.forward(inputs[0].float()).to(output.dtype)
