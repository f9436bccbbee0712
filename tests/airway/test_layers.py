"""Our quick layers give the results and gradients of the stock ones."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from legonet.nn.activations import GELU, Dropout
from legonet.nn.convs import AtrousConv2d, ConvTranspose2d, ConvTranspose3d, CubeConv3d, DepthwiseConv2d
from legonet.nn.norms import GroupNorm, InstanceNorm, TokenGroupNorm, group_norm


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def outcome(layer, x, *, bf16=False):
    x = x.clone().requires_grad_()
    with torch.autocast("cpu", enabled=bf16):
        y = layer(x.bfloat16() if bf16 else x).to(x.dtype)
    push = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return y, *torch.autograd.grad((y * push).sum(), [x, *layer.parameters()])


def with_stock_twin(layer):
    torch.manual_seed(0)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    twin = copy.deepcopy(layer)
    twin.__class__ = next(kind for kind in type(layer).__mro__ if kind.__module__.startswith("torch"))
    return layer, twin


LAYERS = {
    "group": (lambda: GroupNorm(2, 8), (3, 8, 6, 10)),
    "group 3d": (lambda: GroupNorm(1, 8), (1, 8, 3, 5, 7)),
    "instance": (lambda: InstanceNorm(8), (2, 8, 4, 4, 4)),
    "gelu": (GELU, (2, 8, 5, 6)),
    "cube, small": (lambda: CubeConv3d(8, 4), (2, 8, 3, 4, 5)),
    "cube, short": (lambda: CubeConv3d(8, 4), (2, 8, 2, 7, 9)),
    "transposed": (lambda: ConvTranspose2d(8, 4, 2, 2), (2, 8, 5, 6)),
    "transposed 3d": (lambda: ConvTranspose3d(8, 4, 3, 2, 1, 1), (2, 8, 3, 4, 5)),
    "depthwise": (lambda: DepthwiseConv2d(8, 3), (2, 8, 6, 7)),
    "depthwise, tiny": (lambda: DepthwiseConv2d(8, 3), (2, 8, 2, 3)),
    "strided": (lambda: DepthwiseConv2d(8, 3, stride=2), (2, 8, 6, 7)),
    "wide and strided": (lambda: DepthwiseConv2d(8, 5, stride=2), (2, 8, 8, 7)),
    "dilated": (lambda: DepthwiseConv2d(8, 5, dilation=2), (2, 8, 6, 8)),
    "dilated, odd size": (lambda: DepthwiseConv2d(8, 5, dilation=2), (2, 8, 5, 8)),
    "atrous": (lambda: AtrousConv2d(8, 4, 3), (2, 8, 7, 5)),
    "atrous past one side": (lambda: AtrousConv2d(8, 4, 5), (2, 8, 7, 5)),
    "atrous past both": (lambda: AtrousConv2d(8, 4, 7), (2, 8, 7, 5)),
}


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("name", LAYERS)
def test_a_quick_layer_equals_the_stock_one(name, layout):
    build, shape = LAYERS[name]
    ours, stock = with_stock_twin(build())
    x = torch.randn(shape) + 2
    expected = outcome(stock, x)
    torch.testing.assert_close(outcome(ours, layout(x)), expected, atol=1e-4, rtol=1e-4)
    # bfloat16 has 8 bits, so each rounding costs up to 0.4%.
    for found, wanted in zip(outcome(ours, layout(x), bf16=True), expected, strict=True):
        assert (found - wanted).norm() < 0.03 * wanted.norm()


@given(
    st.integers(1, 3),
    st.integers(1, 4),
    st.integers(1, 5),
    st.lists(st.integers(2, 9), min_size=2, max_size=3),
)
def test_group_norm_equals_the_stock_one_at_any_shape(count, groups, per_group, sides):
    ours, stock = with_stock_twin(GroupNorm(groups, groups * per_group).double())
    x = torch.randn(count, groups * per_group, *sides, dtype=torch.float64)
    torch.testing.assert_close(outcome(ours, x), outcome(stock, x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_group_norm_keeps_the_variance_of_a_large_flat_volume(dtype):
    # A quarter of the 3 million voxels is at 1.7 and the rest at 0.7: mean 0.95, SD √3/4.
    x = torch.full((1, 32, 320, 288, 2), 0.7, dtype=dtype).movedim(-1, 1)
    x[:, :, :8] = 1.7
    y = InstanceNorm(2)(x)
    assert y[0, 0, [0, -1], 0, 0].tolist() == pytest.approx([3**0.5, -(3**-0.5)], rel=0.02)
    assert y.is_contiguous(memory_format=torch.channels_last_3d)


def test_groups_are_sixteen_or_what_divides_the_width():
    assert [group_norm(width).num_groups for width in (64, 8, 12, 20, 3)] == [16, 8, 4, 4, 1]


def test_token_norm_works_across_the_tokens():
    # Two channels are two groups: (1, 3) and (10, 30) each become (-1, 1).
    tokens = torch.tensor([[[1.0, 10], [3, 30]]])
    torch.testing.assert_close(TokenGroupNorm(2)(tokens), torch.tensor([[[-1.0, -1], [1, 1]]]))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    layer, x = Dropout(0.2), torch.ones(4, 10, 50, 50)
    assert layer(x).unique().tolist() == [0, 1.25]
    # Each channel has 10,000 values, so its mean has an SD of 0.005.
    assert layer(x).mean((0, 2, 3)).tolist() == pytest.approx([1] * 10, abs=0.02)
    assert torch.equal(layer.eval()(x), x)
