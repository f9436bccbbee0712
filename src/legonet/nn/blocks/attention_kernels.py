"""Window attention for heads of 8 channels, 16 queries at a time, so that no weight ever leaves the cache.

Each lane of a vector is one query. Both kernels take `inputs`, which holds:
    qkv      (tokens, 3, heads, 8)
    padding  (3, heads, 8): the same for a padded place
    bias     (heads, groups of 16 queries, keys, 16), in units of ln 2, as all logits are here
    scale    of the queries' products with the keys
    slots, kinds, regions: see `Windows`
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from legonet.nn.blocks.lanes import LANES, exp2, inlined, larger, load, load_pair, spread, store, zeros
from legonet.nn.blocks.windows import APART, HEAD

Eight = tuple[Any, ...]  # vectors, in registers
LOG2_E = np.float32(np.log2(np.e))
_RUN = 16  # windows done with one head's bias while that is in the cache
# The rows that describe a group of queries, after the 8 of the queries themselves.
_REGION, _LOG_SUM, _EXPECTED = HEAD, HEAD + 1, HEAD + 2

_kernel = njit(cache=True, nogil=True, error_model="numpy")


# fmt: off
@inlined
def _load_eight(rows: NDArray) -> Eight:
    return (load(rows, 0), load(rows, 16), load(rows, 32), load(rows, 48),
            load(rows, 64), load(rows, 80), load(rows, 96), load(rows, 112))


@inlined
def _spread_eight(rows: NDArray, j: int) -> Eight:
    return (spread(rows[j, 0]), spread(rows[j, 1]), spread(rows[j, 2]), spread(rows[j, 3]),
            spread(rows[j, 4]), spread(rows[j, 5]), spread(rows[j, 6]), spread(rows[j, 7]))


@inlined
def _pairs(rows: NDArray, at: int) -> Eight:
    return (load_pair(rows, at), load_pair(rows, at + 2), load_pair(rows, at + 4),
            load_pair(rows, at + 6), load_pair(rows, at + 8), load_pair(rows, at + 10),
            load_pair(rows, at + 12), load_pair(rows, at + 14))


@inlined
def _plus(a: Eight, factor: Any, b: Eight) -> Eight:
    return (a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2], a[3] + factor * b[3],
            a[4] + factor * b[4], a[5] + factor * b[5], a[6] + factor * b[6], a[7] + factor * b[7])


@inlined
def _plus_dot(start: Any, a: Eight, b: Eight) -> Any:
    return (start + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
            + a[4] * b[4] + a[5] * b[5] + a[6] * b[6] + a[7] * b[7])
# fmt: on


@inlined
def _store_eight(rows: NDArray, vectors: Eight) -> None:
    for row, vector in enumerate(vectors):
        store(rows, row * LANES, vector)


@inlined
def _nothing() -> Eight:
    zero = spread(0)
    return zero, zero, zero, zero, zero, zero, zero, zero


@inlined
def _gather_keys(inputs: tuple, window: int, head: int, keys: NDArray, values: NDArray) -> bool:
    """Return whether the window has several regions."""
    qkv, padding, _, _, slots, kinds, regions = inputs
    for j in range(len(keys)):
        token = slots[window, j]
        for c in range(HEAD):
            keys[j, c] = padding[1, head, c] if token < 0 else qkv[token, 1, head, c]
            values[j, c] = padding[2, head, c] if token < 0 else qkv[token, 2, head, c]
    return regions[kinds[window], -1] != 0


@inlined
def _gather_queries(
    inputs: tuple, window: int, head: int, group: int, tokens: NDArray, rows: NDArray
) -> bool:
    """Return whether any of them is more than padding."""
    qkv, _, _, scale, slots, kinds, regions = inputs
    found = False
    for lane in range(LANES):
        place = group * LANES + lane
        token = tokens[lane] = slots[window, place] if place < slots.shape[1] else -1
        for c in range(HEAD):
            rows[c, lane] = 0 if token < 0 else qkv[token, 0, head, c] * (scale * LOG2_E)
        if token >= 0:
            rows[_REGION, lane], found = regions[kinds[window], place], True
    return found


@inlined
def _mask(own_regions: Any, region: Any) -> Any:
    gap, apart = own_regions - spread(region), spread(APART * LOG2_E)
    return larger(apart, apart * gap * gap)


@_kernel
def forward(start: int, stop: int, inputs: tuple, out: NDArray, log_sums: NDArray) -> None:
    """Fill `out` (tokens, heads, 8) and the softmax's `log_sums` (tokens, heads) for these windows."""
    _, _, bias, _, _, kinds, regions = inputs
    heads, groups, size, _ = bias.shape
    keys, values, logits = zeros((size, HEAD)), zeros((size, HEAD)), zeros((size, LANES))
    tokens, rows = np.zeros(LANES, np.int32), zeros((HEAD + 3, LANES))
    for run in range(start, stop, _RUN):
        for head in range(heads):
            for window in range(run, min(run + _RUN, stop)):
                masked, kind = _gather_keys(inputs, window, head, keys, values), kinds[window]
                for group in range(groups):
                    if not _gather_queries(inputs, window, head, group, tokens, rows):
                        continue
                    queries, own_regions = _load_eight(rows), load(rows, _REGION * LANES)
                    bias_at, largest = (head * groups + group) * size * LANES, spread(-np.inf)
                    for j in range(size):
                        logit = _plus_dot(load(bias, bias_at + j * LANES), queries, _spread_eight(keys, j))
                        if masked:
                            logit = logit + _mask(own_regions, regions[kind, j])
                        store(logits, j * LANES, logit)
                        largest = larger(largest, logit)
                    total, mixed = spread(0), _nothing()
                    for j in range(size):
                        weight = exp2(load(logits, j * LANES) - largest)
                        total, mixed = total + weight, _plus(mixed, weight, _spread_eight(values, j))
                    _store_eight(rows, mixed)
                    store(rows, _LOG_SUM * LANES, largest)
                    store(rows, _EXPECTED * LANES, total)
                    _scatter_results(rows, tokens, head, out, log_sums)


@inlined
def _scatter_results(rows: NDArray, tokens: NDArray, head: int, out: NDArray, log_sums: NDArray) -> None:
    for lane in range(LANES):
        token, total = tokens[lane], rows[_EXPECTED, lane]
        if token >= 0:
            log_sums[token, head] = rows[_LOG_SUM, lane] + np.log2(total)
            for c in range(HEAD):
                out[token, head, c] = rows[c, lane] * (np.float32(1) / total)


@_kernel
def backward(
    start: int, stop: int, inputs: tuple, results: tuple, by_qkv: NDArray
) -> tuple[NDArray, NDArray]:
    """Fill `by_qkv` for these windows' tokens, from `results`: out, log_sums and the gradient of out.

    Return the windows' share of the gradients of the padding and of the bias (in natural units).
    """
    _, padding, bias, scale, slots, kinds, regions = inputs
    heads, groups, size, _ = bias.shape
    keys, values = zeros((size, HEAD)), zeros((size, HEAD))
    weights, by_logits = zeros((size, LANES)), zeros((size, LANES))
    by_keys, by_values = zeros((size, LANES)), zeros((size, LANES))
    tokens, rows, by_rows = np.zeros(LANES, np.int32), zeros((HEAD + 3, LANES)), zeros((HEAD, LANES))
    paired = zeros((HEAD, LANES))
    by_padding, by_bias = zeros(padding.shape), zeros(bias.shape)
    for run in range(start, stop, _RUN):
        for head in range(heads):
            for window in range(run, min(run + _RUN, stop)):
                masked, kind = _gather_keys(inputs, window, head, keys, values), kinds[window]
                for group in range(groups):
                    if not _gather_queries(inputs, window, head, group, tokens, rows):
                        continue
                    _gather_results(results, tokens, head, rows, by_rows)
                    queries, own_regions = _load_eight(rows), load(rows, _REGION * LANES)
                    bias_at, log_sum = (head * groups + group) * size * LANES, load(rows, _LOG_SUM * LANES)
                    for j in range(size):
                        logit = _plus_dot(load(bias, bias_at + j * LANES), queries, _spread_eight(keys, j))
                        if masked:
                            logit = logit + _mask(own_regions, regions[kind, j])
                        store(weights, j * LANES, exp2(logit - log_sum))
                    by_out, by_queries = _load_eight(by_rows), _nothing()
                    baseline = spread(0) - load(rows, _EXPECTED * LANES)
                    for j in range(size):
                        at = j * LANES
                        by_logit = load(weights, at) * _plus_dot(baseline, by_out, _spread_eight(values, j))
                        by_queries = _plus(by_queries, by_logit, _spread_eight(keys, j))
                        store(by_logits, at, by_logit)
                        store(by_bias, bias_at + at, load(by_bias, bias_at + at) + by_logit)
                    _add_over_queries(by_values, weights, by_rows, paired)
                    _add_over_queries(by_keys, by_logits, rows, paired)
                    _store_eight(rows, by_queries)
                    for lane in range(LANES):
                        if tokens[lane] >= 0:
                            for c in range(HEAD):
                                by_qkv[tokens[lane], 0, head, c] = rows[c, lane] * scale
                _scatter_sums(by_keys, np.float32(1) / LOG2_E, slots, (window, 1, head), by_qkv, by_padding)
                _scatter_sums(by_values, np.float32(1), slots, (window, 2, head), by_qkv, by_padding)
    return by_padding, by_bias


@inlined
def _gather_results(results: tuple, tokens: NDArray, head: int, rows: NDArray, by_rows: NDArray) -> None:
    """A padded query gets no gradient, and weights that cannot overflow."""
    out, log_sums, by_out = results
    for lane in range(LANES):
        token, expected = tokens[lane], np.float32(0)
        for c in range(HEAD):
            by_rows[c, lane] = 0 if token < 0 else by_out[token, head, c]
            expected += np.float32(0) if token < 0 else by_out[token, head, c] * out[token, head, c]
        rows[_EXPECTED, lane] = expected
        rows[_LOG_SUM, lane] = np.inf if token < 0 else log_sums[token, head]


@inlined
def _add_over_queries(sums: NDArray, factors: NDArray, rows: NDArray, paired: NDArray) -> None:
    """Add factors (keys, 16 queries) · rows (8, 16 queries)ᵀ to `sums` (keys, 8 channels × 2).

    Summing across lanes is slow, so the lanes become channels: once for the even queries, once for the odd.
    """
    for lane in range(LANES):
        for c in range(HEAD):
            paired[lane // 2, 2 * c + lane % 2] = rows[c, lane]
    by_pair = _load_eight(paired)
    for j in range(len(sums)):
        store(sums, j * LANES, _plus_dot(load(sums, j * LANES), by_pair, _pairs(factors, j * LANES)))


@inlined
def _scatter_sums(
    sums: NDArray, factor: Any, slots: NDArray, at: tuple, by_qkv: NDArray, by_padding: NDArray
) -> None:
    """Move what `_add_over_queries` gathered for a window to its tokens, and start again from zero."""
    window, part, head = at
    for j in range(len(sums)):
        token = slots[window, j]
        for c in range(HEAD):
            value = factor * (sums[j, 2 * c] + sums[j, 2 * c + 1])
            if token < 0:
                by_padding[part, head, c] += value
            else:
                by_qkv[token, part, head, c] = value
        store(sums, j * LANES, spread(0))
