"""Swinv2 UNETR: the Swinv2 of `transformers` (Liu et al., 2022) under a convolutional decoder, in 2D.

The airway paper gives the parts and two sizes. The layout is our choice, fitted to both.
"""

import math

from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Swinv2Config, Swinv2Model
from transformers.models.swinv2.modeling_swinv2 import Swinv2PatchMerging, Swinv2SelfAttention

from legonet.nn.norms import group_norm, replace_layer_norms
from legonet.nn.widths import require_count

_PATCH = 2
_LARGEST_LOG_SCALE = math.log(100)


class WindowAttention(Swinv2SelfAttention):
    """The library's attention, with one pass over the scores before the softmax in place of four."""

    def _position_bias(self, tokens: int) -> Tensor:
        table = self.continuous_position_bias_mlp(self.relative_coords_table).flatten(0, -2)
        table = 16 * table.float().sigmoid().T
        return table.index_select(1, self.relative_position_index.flatten()).unflatten(1, (tokens, tokens))

    def forward(self, windows: Tensor, mask: Tensor | None = None, *_: object) -> tuple[Tensor]:
        query, key, value = (
            layer(windows).unflatten(2, (self.num_attention_heads, -1)).transpose(1, 2).contiguous()
            for layer in (self.query, self.key, self.value)
        )
        scale = self.logit_scale.clamp(max=_LARGEST_LOG_SCALE).exp().to(query.dtype)
        scores = (_unit(query) * scale) @ _unit(key).transpose(2, 3)
        # The softmax ignores the offset, and small numbers keep more digits in bfloat16.
        bias = (self._position_bias(windows.shape[1]) - 8).to(scores.dtype)[None]
        if mask is not None:
            bias = bias + mask[:, None].to(scores.dtype)
        weights = (scores.unflatten(0, (-1, bias.shape[0])) + bias).flatten(0, 1).softmax(-1)
        return ((weights @ value).transpose(1, 2).flatten(2),)


def _unit(vectors: Tensor) -> Tensor:
    # Padding has keys of length 0; the term that guards against them also bounds their gradient.
    return vectors * ((vectors * vectors).sum(-1, keepdim=True) + 1e-12).rsqrt()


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
            nn.GELU(),
            nn.Conv2d(after, after, 3, padding=1, bias=False),
            group_norm(after),
        )
        self.shortcut: nn.Module = nn.Identity()
        if before != after:
            self.shortcut = nn.Sequential(nn.Conv2d(before, after, 1, bias=False), group_norm(after))

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(self.layers(x) + self.shortcut(x))


class Swinv2UNETR(nn.Module):
    """`width` is that of the patch embedding: 48 or 12 in the paper."""

    def __init__(self, in_channels: int, classes: int, *, width: int = 48, window: int = 7) -> None:
        super().__init__()
        self.width = require_count("width", width, works=48)
        self.backbone = _backbone(in_channels, width, require_count("window", window, works=7, least=2))
        self.merge = Swinv2PatchMerging((window, window), 8 * width)
        replace_layer_norms(self)
        widths = [width, *(width << level for level in range(5))]  # from full size to 1/32
        self.skips = nn.ModuleList(map(_Residual, [in_channels, *widths[1:]], widths))
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(wide, narrow, 2, 2, bias=False)
            for narrow, wide in zip(widths, widths[1:], strict=False)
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
