"""What a network costs to train, counted on the meta device: no arithmetic is done and no memory is taken."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from legonet.nn.meta_results import meta_result

aten = torch.ops.aten


@dataclass(frozen=True)
class Cost:
    """Of one forward pass over the whole batch."""

    parameters: int
    macs: int  # multiply-adds of convolutions, linear layers and attention
    activation_bytes: int  # kept for the backward pass in float32, weights aside
    # The convention behind the LegoNet paper's "FLOPs": no attention products, and a transposed convolution
    # charged for each output voxel, which at stride 2 in 3D is 8 times its true cost.
    paper_macs: int = 0


class _MacCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.macs = self.paper_macs = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first call imports the compiler, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = meta_result(func, args, kwargs or {})
        operator = func.overloadpacket
        if operator is aten.convolution:
            image, weight, transposed = args[0], args[1], args[6]
            self.macs += _voxels(image if transposed else result) * weight.numel()
            self.paper_macs += _voxels(result) * weight.numel()
        elif operator in (aten.mm, aten.addmm):
            self.macs += result.numel() * args[-1].shape[0]
            self.paper_macs += result.numel() * args[-1].shape[0]
        elif operator in (aten.bmm, aten.baddbmm):
            self.macs += result.numel() * args[-1].shape[1]
        elif operator is aten._scaled_dot_product_flash_attention_for_cpu:
            query, key, value = args[:3]
            self.macs += math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])
        return result


class _FusedAttention(TorchFunctionMode):
    """Unlike the meta device, real ones keep attention weights only if a bias needs its gradient."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) >= 3 and args[0].ndim == 4:
            bias = args[3] if len(args) > 3 else kwargs.get("attn_mask")
            if bias is None or not bias.requires_grad:
                return aten._scaled_dot_product_flash_attention_for_cpu(*args[:3])[0]
        return func(*args, **kwargs)


def _voxels(maps: Tensor) -> int:
    return maps.numel() // maps.shape[1]


def measure_cost(network: nn.Module, input_shape: Sequence[int]) -> Cost:
    """Count a network that was built under `torch.device("meta")`, for an input (N, C, [D,] H, W)."""
    weights = {tensor.untyped_storage() for tensor in (*network.parameters(), *network.buffers())}
    kept: set[torch.UntypedStorage] = set()  # Views of one tensor share a storage, and count once.

    def keep(tensor: Tensor) -> None:
        kept.add(tensor.untyped_storage())

    modes = {module: module.training for module in network.modules()}
    network.eval()  # Batch norm refuses a batch of one in training.
    try:
        with (
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)),
            _FusedAttention(),
            _MacCounter() as counter,
        ):
            getattr(network, "training_logits", network)(torch.empty(tuple(input_shape), device="meta"))
    finally:
        for module, training in modes.items():
            module.training = training
    return Cost(
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        macs=counter.macs,
        activation_bytes=sum(storage.nbytes() for storage in kept - weights),
        paper_macs=counter.paper_macs,
    )
