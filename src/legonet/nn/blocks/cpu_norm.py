"""ReLU and SE-norm for channels-last maps on the CPU: two passes over memory forward, and two backward.

PyTorch's instance norm copies such maps to the other layout, and its group norm is slow with few channels.
The kernels see (N, rows, L) arrays. A row is several whole voxels, so that narrow maps fill the vector
registers too, and per-channel numbers are repeated to its length. Arithmetic is never in bf16.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from legonet.nn.blocks.cpu_threads import in_shares

_ZERO = np.float32(0)
_VALUES_PER_THREAD = 2**21  # Less is done before a thread has woken up.
_kernel = njit(cache=True, nogil=True, fastmath={"contract"})


@_kernel
def _widen(stored: Any) -> Any:
    """A stored value as float32. NumPy has no bf16, so that arrives as its 16 bits."""
    if isinstance(stored, np.float32):
        return stored
    return np.int32(stored << 16).view(np.float32)


@_kernel
def _narrow(value: Any, like: Any) -> Any:
    """A float32 value in the storage type of `like`. Ties round to even, as in torch."""
    if isinstance(like, np.float32):
        return value
    bits = np.float32(value).view(np.int32)
    return np.int16((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


@_kernel
def _relu(value: Any) -> Any:
    return _ZERO if value < _ZERO else value  # NaN stays NaN


@_kernel
def _sums(start: int, stop: int, x: NDArray, grad: NDArray | None) -> NDArray:
    """Σ w and Σ w·relu(x), where w is `grad` if given, or else relu(x)."""
    sums = np.zeros((2, x.shape[0], x.shape[2]))
    for n in range(x.shape[0]):
        for row in range(start, stop):
            for i in range(x.shape[2]):
                active = np.float64(_relu(_widen(x[n, row, i])))
                weight = active if grad is None else np.float64(_widen(grad[n, row, i]))
                sums[0, n, i] += weight
                sums[1, n, i] += weight * active
    return sums


@_kernel
def _combine(start: int, stop: int, x: NDArray, grad: NDArray | None, terms: NDArray, out: NDArray) -> None:
    """a·relu(x) + b; or, given `grad`, a·x + b + c·grad where x is positive and 0 elsewhere."""
    for n in range(x.shape[0]):
        for row in range(start, stop):
            for i in range(x.shape[2]):
                active = _relu(_widen(x[n, row, i]))
                value = terms[0, n, i] * active + terms[1, n, i]
                if grad is not None:
                    value += terms[2, n, i] * _widen(grad[n, row, i])
                    value = value if active > _ZERO else _ZERO
                out[n, row, i] = _narrow(value, x[n, row, i])


class _Rows:
    """Runs the kernels on maps of one shape."""

    def __init__(self, shape: torch.Size) -> None:
        self.batch, self.channels, self.voxels = shape[0], shape[1], math.prod(shape[2:])
        self.repeats = math.gcd(self.voxels, 2 ** (512 // self.channels).bit_length())
        self.rows = self.voxels // self.repeats
        self.least = _VALUES_PER_THREAD // (self.batch * self.channels * self.repeats)

    def _array(self, maps: Tensor | None) -> NDArray | None:
        if maps is None:
            return None
        rows = maps.detach().movedim(1, -1).contiguous().view(self.batch, self.rows, -1)
        return (rows.view(torch.int16) if rows.dtype == torch.bfloat16 else rows).numpy()

    def means(self, x: Tensor, grad: Tensor | None = None) -> NDArray:
        sums = sum(in_shares(_sums, self.rows, self._array(x), self._array(grad), least=self.least))
        return np.reshape(sums, (2, self.batch, self.repeats, -1)).sum(2) / self.voxels

    def combine(self, x: Tensor, grad: Tensor | None, *terms: NDArray) -> Tensor:
        layout = torch.channels_last_3d if x.ndim == 5 else torch.channels_last
        out = torch.empty_like(x, memory_format=layout)
        repeated = np.tile(np.array(terms, np.float32), self.repeats)
        arrays = self._array(x), self._array(grad), repeated, self._array(out)
        in_shares(_combine, self.rows, *arrays, least=self.least)
        return out


class FusedReluSENorm(torch.autograd.Function):
    """`apply(x, norm, *norm.parameters())`. The gates keep a small graph of their own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: Any, *weights: Tensor) -> Tensor:
        rows = _Rows(x.shape)
        mean, mean_square = rows.means(x)
        inverse_sd = 1 / np.sqrt(np.maximum(mean_square - mean**2, 0) + norm.eps)
        with torch.set_grad_enabled(any(ctx.needs_input_grad)):
            gate_input = torch.from_numpy(mean).float().requires_grad_()
            gates = norm.gates(gate_input)
        gamma, beta = (gate.detach().numpy() for gate in gates)
        factor = gamma * inverse_sd
        ctx.save_for_backward(x)
        ctx.statistics, ctx.gates, ctx.gate_input, ctx.weights = (
            (mean, inverse_sd, factor),
            gates,
            gate_input,
            weights,
        )
        return rows.combine(x, None, factor, beta - factor * mean)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        mean, inverse_sd, factor = ctx.statistics
        rows = _Rows(x.shape)
        # The gradients of β and γ, for each voxel.
        by_beta, by_active = rows.means(x, grad)
        by_gamma = (by_active - mean * by_beta) * inverse_sd
        learning = [w for w in ctx.weights if w.requires_grad]
        gate_grads = [torch.from_numpy(part * rows.voxels).float() for part in (by_gamma, by_beta)]
        by_mean, *by_weights = torch.autograd.grad(
            ctx.gates, [ctx.gate_input, *learning], gate_grads, retain_graph=True
        )
        slope = -factor * inverse_sd * by_gamma
        offset = by_mean.numpy() / rows.voxels - factor * by_beta - slope * mean
        found = dict(zip(learning, by_weights, strict=True))
        return rows.combine(x, grad, slope, offset, factor), None, *(found.get(w) for w in ctx.weights)
