"""Window attention that never holds the attention weights of more than a few windows."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from legonet.nn.blocks.layers import runs_on_cpu
from legonet.nn.blocks.recompute import recomputed
from legonet.nn.blocks.windows import APART, Windows

_WEIGHTS_PER_CHUNK = 2**26


def attend(qkv: Tensor, padding: Tensor, table: Tensor, windows: Windows) -> Tensor:
    """Return (tokens, C) from the queries, keys and values (tokens, 3C).

    Args:
        padding: The (3C,) of a padded place. As in Swin UNETR, those are attended to like any other.
        table: The learnt bias (offsets, heads).
    """
    size, heads = len(windows.offsets), table.shape[1]
    if qkv.is_meta:  # The same products and the same memory, for `measure_cost`.
        parts = qkv.new_empty(3, len(windows.slots), heads, size, qkv.shape[1] // 3 // heads)
        F.scaled_dot_product_attention(*parts.requires_grad_())
        return qkv[:, : qkv.shape[1] // 3].contiguous()
    bias = table.T.index_select(1, _offsets(windows, qkv.device)).view(heads, size, size)
    if runs_on_cpu(qkv):
        from legonet.nn.blocks.cpu_attention import FusedAttention

        by_head = qkv.view(len(qkv), 3, heads, -1), padding.view(3, heads, -1)
        return FusedAttention.apply(*by_head, bias, windows).flatten(1)
    return _attend_in_chunks(qkv, padding, bias, windows)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _offsets(windows: Windows, device: torch.device) -> Tensor:
    return torch.from_numpy(windows.offsets.ravel()).to(device)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _by_kind(windows: Windows, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Slots with the windows sorted by kind, the place of each token among them, and each kind's mask."""
    slots = windows.slots[np.argsort(windows.kinds, kind="stable")].astype(np.int64)
    places = np.flatnonzero(slots >= 0)
    slots[slots < 0] = len(places)
    places = places[np.argsort(slots.ravel()[places])]
    masks = np.float32(APART) * (windows.regions[:, :, None] != windows.regions[:, None, :])
    return (
        torch.tensor(slots, device=device),
        torch.tensor(places, device=device),
        torch.tensor(masks, device=device),
    )


def _attend_in_chunks(qkv: Tensor, padding: Tensor, bias: Tensor, windows: Windows) -> Tensor:
    """Windows of one kind share a mask, so the dense mask of all windows is never built."""
    # An export's tensors are stand-ins, which must not outlive it in the cache.
    by_kind = _by_kind.__wrapped__ if torch.compiler.is_compiling() else _by_kind
    slots, places, masks = by_kind(windows, qkv.device)
    gathered = torch.cat([qkv, padding[None].to(qkv.dtype)]).index_select(0, slots.flatten())
    kinds = gathered.view(*slots.shape, 3, len(bias), -1).split(np.bincount(windows.kinds).tolist())
    results = []
    for kind, mask in zip(kinds, masks, strict=True):
        added = (bias + mask).to(qkv.dtype)[None]
        for chunk in kind.split(max(1, _WEIGHTS_PER_CHUNK // bias.numel())):
            # A bias that needs its gradient can make the fused call keep every weight.
            results.append(recomputed(_attend, (), chunk, added))
    return torch.cat(results).index_select(0, places)


def _attend(chunk: Tensor, added: Tensor) -> Tensor:
    query, key, value = chunk.permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query, key, value, added).transpose(1, 2).flatten(2).flatten(0, 1)
