"""LegoNet as its paper's code would build it: MONAI's Swin layer and stock PyTorch, formula by formula.

It computes with the very parameters of one of our networks, so outputs and gradients compare directly.
"""

import torch
from torch.nn import functional as F

from legonet.nn.blocks.se import SELevel
from legonet.nn.blocks.swin import SwinLevel


def _for_dims(name, x):
    return getattr(F, f"{name}{x.ndim - 2}d")


def conv(layer, x):
    return _for_dims("conv", x)(x, layer.weight, layer.bias, layer.stride, layer.padding, 1, layer.groups)


def se_norm(norm, x):
    mean = x.flatten(2).mean(2)
    shape = (*mean.shape, *[1] * (x.ndim - 2))
    gamma, beta = torch.sigmoid(norm.scale[:3](mean)), torch.tanh(norm.shift[:3](mean))
    return gamma.view(shape) * F.instance_norm(x, eps=1e-5) + beta.view(shape)


def unit(layers, x):
    return se_norm(layers[1], F.relu(conv(layers[0], x)))


def se_blocks(blocks, x):
    for block in blocks:
        x = unit(block.unit, x) + (x if x.shape[1] == block.unit[0].out_channels else unit(block.shortcut, x))
    return x


def channel_norm(norm, x):
    return F.layer_norm(x.movedim(1, -1), x.shape[1:2], norm.weight, norm.bias, 1e-6).movedim(-1, 1)


def ux_block(block, x):
    mlp, channels, ones = block.mlp, x.shape[1], [1] * (x.ndim - 2)
    grouped = _for_dims("conv", x)
    y = channel_norm(mlp.norm, conv(block.depthwise, x))
    y = grouped(y, mlp.expand.T.reshape(-1, 1, *ones), mlp.expand_bias.T.flatten(), groups=channels)
    y = grouped(F.gelu(y), mlp.reduce.T.reshape(-1, 4, *ones), mlp.reduce_bias, groups=channels)
    return x + mlp.scale.view(-1, *ones) * y


def monai_swin(blocks, dims):
    """MONAI's layer of a plain and a shifted block, without merging."""
    from monai.networks.nets.swin_unetr import BasicLayer

    channels, heads = blocks[0].project.in_features, blocks[0].positions.shape[1]
    layer = BasicLayer(channels, 2, heads, (blocks[0].window,) * dims, [0.0, 0.0], qkv_bias=True)
    for theirs, ours in zip(layer.blocks, blocks, strict=True):
        theirs.norm1, theirs.attn.qkv = ours.qkv
        theirs.attn.proj, theirs.attn.relative_position_bias_table = ours.project, ours.positions
        theirs.norm2, (theirs.mlp.linear1, _, theirs.mlp.linear2) = ours.mlp
    return layer


class PlainLegoNet:
    def __init__(self, network):
        from monai.networks.nets.swin_unetr import PatchMergingV2

        self.network, self.swin = network, {}
        dims = network.head.weight.ndim - 2
        for level in network.levels:
            if isinstance(level, SwinLevel):
                layer = self.swin[level] = monai_swin([level[1], level[2]], dims)
                layer.downsample = PatchMergingV2(level[1].project.in_features, spatial_dims=dims)
                layer.downsample.norm, layer.downsample.reduction = level[3].reduce

    def level(self, level, x):
        if isinstance(level, SwinLevel):
            return self.swin[level](F.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1))
        if isinstance(level, SELevel):
            return se_blocks(list(level)[1:], _for_dims("max_pool", x)(x, 2))
        norm_in, down, first, second, norm_out = level
        return channel_norm(norm_out, ux_block(second, ux_block(first, conv(down, channel_norm(norm_in, x)))))

    def __call__(self, image):
        network, mode = self.network, "trilinear" if image.ndim == 5 else "bilinear"
        skips = [se_blocks(network.stem, image)]
        for level in network.levels:
            skips.append(self.level(level, skips[-1]))
        x, sides = skips.pop(), 0
        for index, step in enumerate(network.steps):
            x = _for_dims("conv_transpose", x)(x, step.up.weight, step.up.bias, 2, 1, 1)
            x = unit(step.join, torch.cat([x, skips.pop()], 1))
            x = unit(step.refine, x if skips else x + sides)
            if skips:
                branch = unit(network.side_branches[index], x)
                sides = sides + F.interpolate(
                    branch, scale_factor=2 ** len(skips), mode=mode, align_corners=False
                )
        return conv(network.head, x)
