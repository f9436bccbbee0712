"""Swinv2 UNETR: the Swinv2 of `transformers` (Liu et al., 2022) under a convolutional decoder, in 2D.

The airway paper gives the parts and two sizes. The layout is our choice, fitted to both.
"""

import math
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Swinv2Config, Swinv2Model
from transformers.models.swinv2.modeling_swinv2 import Swinv2PatchMerging, Swinv2SelfAttention

from legonet.nn.activations import GELU
from legonet.nn.norms import group_norm, is_eager_cpu, replace_layer_norms
from legonet.nn.widths import require_whole

_PATCH = 2
_LARGEST_LOG_SCALE = math.log(100)
_SAFE_SCALE = 30  # exp(±38) is far inside the range of float32 and bfloat16


class WindowAttention(Swinv2SelfAttention):
    """The library's attention, with fewer passes over the scores.

    A token is a column, since a head's vector is too short to fill a register. So the scores have a row for
    each key and a column for each query.
    """

    def _position_bias(self, tokens: int) -> Tensor:
        table = self.continuous_position_bias_mlp(self.relative_coords_table).flatten(0, -2)
        # From -8 to 8, not 0 to 16: the softmax is the same, and small numbers keep more digits.
        table = 16 * table.to(self.logit_scale.dtype).sigmoid().T - 8
        return table.index_select(1, self.relative_position_index.T.flatten()).unflatten(1, (tokens, tokens))

    def forward(self, windows: Tensor, mask: Tensor | None = None, *_: object) -> tuple[Tensor]:
        query, key, value = (
            layer(windows).transpose(1, 2).contiguous().unflatten(1, (self.num_attention_heads, -1))
            for layer in (self.query, self.key, self.value)
        )
        scale = self.logit_scale.clamp(max=_LARGEST_LOG_SCALE).exp()
        scores = _with_length(key, 1).transpose(2, 3) @ _with_length(query, scale.to(query.dtype))
        bias = self._position_bias(windows.shape[1]).to(scores.dtype)[None]
        if mask is not None:
            # The library's -100 leaves subnormal weights, on which a processor is slow.
            bias = bias + 100 * mask[:, None].to(scores.dtype)
        scores = scores.unflatten(0, (-1, bias.shape[0])) + bias
        if is_eager_cpu(scores) and scale.max() < _SAFE_SCALE:
            # Cosines are bounded, so exp needs no guard, and a row of ones finds the softmax's denominator.
            sums = F.pad(value, (0, 0, 0, 1), value=1) @ scores.exp_().flatten(0, 1)
            weighted, total = sums.split(value.shape[2], 2)
            mixed = weighted / total
        else:
            mixed = value @ scores.flatten(0, 1).softmax(2)
        return (mixed.flatten(1, 2).transpose(1, 2).contiguous(),)


def _with_length(vectors: Tensor, length: Tensor | float) -> Tensor:
    """Scale each column. Padding gives keys of length 0."""
    return vectors * (length * (vectors * vectors).sum(2, keepdim=True).clamp(min=1e-12).rsqrt())


def _backbone(in_channels: int, width: int, window: int) -> Swinv2Model:
    heads = next(count for count in (3, 2, 1) if width % count == 0)
    config = Swinv2Config(
        # Large enough that no stage shrinks its window. The weights fit any size.
        image_size=32 * window,
        patch_size=_PATCH,
        num_channels=in_channels,
        embed_dim=width,
        depths=[2, 2, 6, 2],
        num_heads=[heads << stage for stage in range(4)],
        window_size=window,
    )
    backbone = Swinv2Model(config, add_pooling_layer=False)
    for module in list(backbone.modules()):
        if isinstance(module, Swinv2SelfAttention):
            module.__class__ = WindowAttention
            module.continuous_position_bias_mlp[1] = nn.GELU()
    return backbone


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(before, after, 3, padding=1, bias=False),
            group_norm(after),
            GELU(),
            nn.Conv2d(after, after, 3, padding=1, bias=False),
            group_norm(after),
        )
        self.activate = GELU()
        self.shortcut: nn.Module = nn.Identity()
        if before != after:
            self.shortcut = nn.Sequential(nn.Conv2d(before, after, 1, bias=False), group_norm(after))

    def forward(self, x: Tensor) -> Tensor:
        return self.activate(self.layers(x) + self.shortcut(x))


class Swinv2UNETR(nn.Module):
    """`width` is that of the patch embedding: 48 or 12 in the paper."""

    def __init__(self, in_channels: int, classes: int, *, width: int = 48, window: int = 7) -> None:
        super().__init__()
        self.width = require_whole("width", width)
        self.backbone = _backbone(in_channels, width, require_whole("window", window, least=2))
        self.merge = Swinv2PatchMerging((window, window), 8 * width)
        replace_layer_norms(self)
        widths = [width, *(width << level for level in range(5))]  # from full size to 1/32
        self.skips = nn.ModuleList(map(_Residual, [in_channels, *widths[1:]], widths))
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(wide, narrow, 2, 2, bias=False) for narrow, wide in pairwise(widths)
        )
        self.decoder = nn.ModuleList(_Residual(narrow, narrow) for narrow in widths[:-1])
        self.head = nn.Conv2d(width, classes, 1)

    def stem(self, x: Tensor) -> Tensor:
        return self.backbone.embeddings.patch_embeddings.projection(x)

    def encode(self, x: Tensor) -> list[Tensor]:
        """The maps at 1/2 to 1/32 of the input's size, given the output of `stem`."""
        sides = [(x.shape[2] >> level, x.shape[3] >> level) for level in range(5)]
        tokens = [self.backbone.embeddings.norm(x.flatten(2).transpose(1, 2))]
        for stage, size in zip(self.backbone.encoder.layers, sides, strict=False):
            tokens.append(stage(tokens[-1], size)[0])
        tokens[-1] = self.merge(self.backbone.layernorm(tokens[-1]), sides[3])
        return [level.unflatten(1, size).movedim(-1, 1) for level, size in zip(tokens, sides, strict=True)]

    def features(self, x: Tensor) -> Tensor:
        maps = [x, *self.encode(self.stem(x))]
        *skips, x = (block(level) for block, level in zip(self.skips, maps, strict=True))
        for level in reversed(range(len(skips))):
            x = self.decoder[level](self.enlarge[level](x) + skips[level])
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
