"""The results of common operators on the meta device, which have a shape and nothing else.

PyTorch works these out in Python that imports its compiler: a second's wait before every training run.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _is_meta(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_meta


def _like(tensor: Tensor, shape: Sequence[int] | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """It keeps the memory layout, which decides whether a later reshape is a view or a copy."""
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis])
    return torch.empty_permuted(shape or tensor.shape, order, dtype=dtype or tensor.dtype, device="meta")


def _elementwise(func: Any, args: Any, kwargs: Any) -> Tensor:
    if func._schema.is_mutable:
        return kwargs.get("out", args[0])
    full = torch.broadcast_tensors(*filter(_is_meta, args))[0]
    samples = [
        torch.ones((1,) * min(a.ndim, 1), dtype=a.dtype, device="cpu") if _is_meta(a) else a for a in args
    ]
    layout = args[0] if args[0].shape == full.shape else full.new_empty(full.shape)
    return _like(layout, dtype=func(*samples, **kwargs).dtype)


def _normed(x: Tensor, *statistics: int) -> tuple[Tensor, ...]:
    return _like(x), x.new_empty(statistics), x.new_empty(statistics)


def _reduced(x: Tensor, axes: Sequence[int] | None = None, keepdim: bool = False, **_: Any) -> Tensor:
    gone = [axis % x.ndim for axis in axes or range(x.ndim)]
    sides = [1 if axis in gone else side for axis, side in enumerate(x.shape) if keepdim or axis not in gone]
    return x.new_empty(sides)


def _joined(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    shape = list(parts[-1].shape)
    shape[axis] = sum(part.shape[axis] for part in parts if part.numel())
    return _like(parts[-1], shape)


def _resized(x: Tensor, sides: Sequence[int], *_: Any) -> Tensor:
    return _like(x, (*x.shape[:2], *sides))


def _convolved(x: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> Any:
    stride, padding, dilation, transposed, extra, groups = geometry
    sides = []
    for axis, (side, kernel) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
        step, pad, gap, more = (values[axis % len(values)] for values in (stride, padding, dilation, extra))
        lost = gap * (kernel - 1) + 1 - 2 * pad
        sides.append((side - 1) * step + lost + more if transposed else (side - lost) // step + 1)
    inputs, outputs = (weight.shape[1] * groups, len(weight))[:: -1 if transposed else 1]
    if x.shape[1] != inputs or min(sides) < 1:
        return aten.convolution.default(x, weight, bias, *geometry)  # It says what is wrong.
    return x.new_empty(len(x), outputs, *sides)


_RULES: dict[Any, Callable[..., Any]] = {
    aten.addmm.default: lambda _, a, b, **__: a.new_empty(len(a), b.shape[1]),
    aten.cat.default: _joined,
    aten.convolution.default: _convolved,
    aten.stack.default: lambda parts, axis=0: _joined([part.unsqueeze(axis) for part in parts], axis),
    aten.hardswish.default: _like,
    aten._prelu_kernel.default: lambda x, _: _like(x),
    aten.mean.dim: _reduced,
    aten.var_mean.correction: lambda *args, **kwargs: (_reduced(*args, **kwargs), _reduced(*args, **kwargs)),
    aten.native_batch_norm.default: lambda x, *_: _normed(x, x.shape[1]),
    aten.native_group_norm.default: lambda x, _, __, batch, channels, voxels, groups, eps: _normed(
        x, batch, groups
    ),
    aten.native_layer_norm.default: lambda x, shape, *_: _normed(x.contiguous(), *x.shape[: -len(shape)], 1),
    aten._softmax.default: lambda x, *_: x.new_empty(x.shape),
    aten.upsample_bilinear2d.default: _resized,
    aten.upsample_trilinear3d.default: _resized,
    aten.upsample_nearest2d.default: _resized,
    aten.upsample_nearest3d.default: _resized,
}


def meta_result(func: Any, args: Any, kwargs: Any) -> Any:
    """What `func(*args, **kwargs)` returns. Operators without a rule, and real tensors, go to PyTorch."""
    if args and _is_meta(args[0][0] if isinstance(args[0], list) and args[0] else args[0]):
        if func in _RULES:
            return _RULES[func](*args, **kwargs)
        if torch.Tag.pointwise in func.tags and func.overloadpacket is not aten.clone:
            return _elementwise(func, args, kwargs)
    return func(*args, **kwargs)
