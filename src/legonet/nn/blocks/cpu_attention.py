"""Window attention on the CPU, one query at a time, so that its weights never leave the first-level cache.

Heads are only 8 wide, which matrix libraries handle badly, and PyTorch's fused kernel gives no gradient for
the position bias. Here the loops over a window's keys are the vectorised ones. All that they touch lies in
one flat `scratch` at offsets known when compiling, or LLVM could not tell that its rows do not overlap.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from legonet.nn.blocks.attention import HEAD_WIDTH, LARGEST_WINDOW
from legonet.nn.blocks.cpu_threads import in_shares
from legonet.nn.blocks.windows import APART, Windows

Eight = tuple[Any, ...]  # one head of one token, in registers
f32 = np.float32

_ROW = LARGEST_WINDOW
# Offsets in the scratch. The first four have a row for each of a head's channels.
_KEY, _VALUE, _BY_KEY, _BY_VALUE, _REGION = (part * HEAD_WIDTH * _ROW for part in range(5))
_LOGIT = _REGION + _ROW
_LANES = 16
_RUN = 16  # windows done with one head's bias while that is in the cache
_LOG2_E = f32(np.log2(np.e))  # Logits are in units of ln 2, so that exp is a power of 2.
_APART = f32(APART * _LOG2_E)
_PAIRS_PER_THREAD = 2**22

_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inlined = njit(fastmath=True, forceinline=True, error_model="numpy")


@_inlined
def _exp2(x: Any) -> Any:
    """2**x for x ≤ 0, within 3e-7 of its value. Unlike the library's, this one vectorises."""
    x = max(x, f32(-50))  # Denormal products would be very slow.
    whole = np.rint(x)
    t = (x - whole) * f32(0.6931471805599453)
    series = f32(1 / 24) + t * (f32(1 / 120) + t * f32(1 / 720))
    series = f32(1) + t * (f32(1) + t * (f32(1 / 2) + t * (f32(1 / 6) + t * series)))
    return series * np.int32((np.int32(whole) + 127) << 23).view(f32)


@_inlined
def _read(array: NDArray, at: int, step: int) -> Eight:
    return (
        array[at], array[at + step], array[at + 2 * step], array[at + 3 * step],
        array[at + 4 * step], array[at + 5 * step], array[at + 6 * step], array[at + 7 * step],
    )  # fmt: skip


@_inlined
def _write(array: NDArray, at: int, step: int, a: Eight) -> None:
    array[at], array[at + step], array[at + 2 * step], array[at + 3 * step] = a[:4]
    array[at + 4 * step], array[at + 5 * step], array[at + 6 * step], array[at + 7 * step] = a[4:]


@_inlined
def _plus(a: Eight, factor: Any, b: Eight) -> Eight:
    return (
        a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2], a[3] + factor * b[3],
        a[4] + factor * b[4], a[5] + factor * b[5], a[6] + factor * b[6], a[7] + factor * b[7],
    )  # fmt: skip


@_inlined
def _dot(a: Eight, b: Eight) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4] + a[5] * b[5] + a[6] * b[6] + a[7] * b[7]


_NOTHING = (f32(0),) * HEAD_WIDTH


@_inlined
def _load_window(scratch: NDArray, qkv: NDArray, padding: NDArray, slots: NDArray, regions: NDArray, at: int) -> None:
    width = len(padding) // 3
    for j in range(len(slots)):
        for part, row in ((1, _KEY), (2, _VALUE)):
            if slots[j] < 0:
                _write(scratch, row + j, _ROW, _read(padding, part * width + at, 1))
            else:
                _write(scratch, row + j, _ROW, _read(qkv, (3 * slots[j] + part) * width + at, 1))
        scratch[_REGION + j] = regions[j]


@_inlined
def _logit(scratch: NDArray, j: int, query: Eight, region: Any, bias: Any) -> Any:
    apart = _APART if scratch[_REGION + j] != region else f32(0)
    return bias + apart + _dot(query, _read(scratch, _KEY + j, _ROW))


@_kernel
def _forward(start: int, stop: int, inputs: tuple, out: NDArray, log_sums: NDArray) -> None:
    qkv, padding, bias, scale, slots, kinds, regions = inputs
    heads, size, keys = bias.shape
    width = heads * HEAD_WIDTH
    scratch = np.zeros(_LOGIT + _ROW, f32)
    for run in range(start, stop, _RUN):
        for head in range(heads):
            at = head * HEAD_WIDTH
            for window in range(run, min(run + _RUN, stop)):
                _load_window(scratch, qkv, padding, slots[window], regions[kinds[window]], at)
                for i in range(size):
                    token = slots[window, i]
                    if token < 0:
                        continue
                    query = _plus(_NOTHING, scale * _LOG2_E, _read(qkv, 3 * token * width + at, 1))
                    region, largest = scratch[_REGION + i], f32(-1e30)
                    for j in range(keys):
                        logit = _logit(scratch, j, query, region, bias[head, i, j])
                        scratch[_LOGIT + j] = logit
                        largest = max(largest, logit)
                    total, mixed = f32(0), _NOTHING
                    for j in range(keys):
                        weight = _exp2(scratch[_LOGIT + j] - largest)
                        total += weight
                        mixed = _plus(mixed, weight, _read(scratch, _VALUE + j, _ROW))
                    _write(out, token * width + at, 1, _plus(_NOTHING, f32(1) / total, mixed))
                    log_sums[token, head] = largest + np.log2(total)


@_kernel
def _backward(
    start: int, stop: int, inputs: tuple, out: NDArray, log_sums: NDArray, grad: NDArray, by_qkv: NDArray
) -> tuple[NDArray, NDArray]:
    """Fill `by_qkv` for these windows' tokens. Return their share of the padding's and the bias's gradient."""
    qkv, padding, bias, scale, slots, kinds, regions = inputs
    heads, size, keys = bias.shape
    width = heads * HEAD_WIDTH
    scratch = np.zeros(_LOGIT + _ROW, f32)
    by_padding, by_bias = np.zeros(padding.shape, f32), np.zeros(bias.shape, f32)
    for run in range(start, stop, _RUN):
        for head in range(heads):
            at = head * HEAD_WIDTH
            for window in range(run, min(run + _RUN, stop)):
                _load_window(scratch, qkv, padding, slots[window], regions[kinds[window]], at)
                for i in range(size):
                    token = slots[window, i]
                    if token < 0:
                        continue
                    query = _plus(_NOTHING, scale * _LOG2_E, _read(qkv, 3 * token * width + at, 1))
                    by_out = _read(grad, token * width + at, 1)
                    expected = _dot(by_out, _read(out, token * width + at, 1))
                    region, log_sum, by_query = scratch[_REGION + i], log_sums[token, head], _NOTHING
                    for j in range(keys):
                        weight = _exp2(_logit(scratch, j, query, region, bias[head, i, j]) - log_sum)
                        by_logit = weight * (_dot(by_out, _read(scratch, _VALUE + j, _ROW)) - expected)
                        by_query = _plus(by_query, by_logit, _read(scratch, _KEY + j, _ROW))
                        _add(scratch, _BY_KEY + j, by_logit, query)
                        _add(scratch, _BY_VALUE + j, weight, by_out)
                        by_bias[head, i, j] += by_logit
                    _write(by_qkv, 3 * token * width + at, 1, _plus(_NOTHING, scale, by_query))
                _store_window(scratch, by_qkv, by_padding, slots[window], at)
    return by_padding, by_bias


@_inlined
def _add(scratch: NDArray, at: int, factor: Any, a: Eight) -> None:
    _write(scratch, at, _ROW, _plus(_read(scratch, at, _ROW), factor, a))


@_inlined
def _store_window(scratch: NDArray, by_qkv: NDArray, by_padding: NDArray, slots: NDArray, at: int) -> None:
    """Move the gradients of a window's keys and values out of the scratch."""
    width = len(by_padding) // 3
    for j in range(len(slots)):
        for part, row, factor in ((1, _BY_KEY, f32(1) / _LOG2_E), (2, _BY_VALUE, f32(1))):
            for channel in range(HEAD_WIDTH):
                value = factor * scratch[row + channel * _ROW + j]
                scratch[row + channel * _ROW + j] = 0
                if slots[j] < 0:
                    by_padding[part * width + at + channel] += value
                else:
                    by_qkv[(3 * slots[j] + part) * width + at + channel] = value


def _flat(tensor: Tensor, head_width: int) -> NDArray:
    """Narrower heads are filled up with zeros, which change no product."""
    heads = tensor.detach().reshape(-1, head_width)
    return (heads if head_width == HEAD_WIDTH else F.pad(heads, (0, HEAD_WIDTH - head_width))).contiguous().view(-1).numpy()


def _trimmed(flat: Tensor, head_width: int, *shape: int) -> Tensor:
    return flat.view(-1, HEAD_WIDTH)[:, :head_width].reshape(shape)


def _run(kernel: Any, qkv: Tensor, padding: Tensor, bias: Tensor, windows: Windows, *arrays: NDArray) -> list:
    head_width = len(padding) // 3 // len(bias)
    # Keys added to fill the last vector get no weight.
    whole_vectors = F.pad(bias.detach() * float(_LOG2_E), (0, -bias.shape[2] % _LANES), value=-1e30)
    inputs = (_flat(qkv, head_width), _flat(padding, head_width), whole_vectors.numpy(), f32(head_width**-0.5))
    layout = (windows.slots, windows.kinds, windows.regions)
    return in_shares(kernel, len(windows.slots), inputs + layout, *arrays, least=_PAIRS_PER_THREAD // bias.numel())


class FusedAttention(torch.autograd.Function):
    """`apply(qkv, padding, bias, windows)` in float32, where `bias` is (heads, queries, keys)."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, padding: Tensor, bias: Tensor, windows: Windows) -> Tensor:
        tokens, heads = len(qkv), len(bias)
        out, log_sums = qkv.new_empty(tokens, heads * HEAD_WIDTH), qkv.new_empty(tokens, heads)
        _run(_forward, qkv, padding, bias, windows, out.view(-1).numpy(), log_sums.numpy())
        ctx.save_for_backward(qkv, padding, bias, out, log_sums)
        ctx.windows, ctx.head_width = windows, qkv.shape[1] // 3 // heads
        return _trimmed(out, ctx.head_width, tokens, -1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        qkv, padding, bias, out, log_sums = ctx.saved_tensors
        by_qkv = qkv.new_empty(3 * out.numel())
        arrays = out.view(-1).numpy(), log_sums.numpy(), _flat(grad, ctx.head_width), by_qkv.numpy()
        shares = _run(_backward, qkv, padding, bias, ctx.windows, *arrays)
        by_padding, by_bias = (torch.from_numpy(np.sum(parts, 0)) for parts in zip(*shares, strict=True))
        return (
            _trimmed(by_qkv, ctx.head_width, *qkv.shape),
            _trimmed(by_padding, ctx.head_width, -1),
            by_bias[:, :, : bias.shape[2]],
            None,
        )
