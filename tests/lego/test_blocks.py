"""Every quick path against the plain formula, in outputs and in gradients."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lego import plain
from torch import nn

from legonet.nn.blocks import attention, tokens
from legonet.nn.blocks.attention import attend
from legonet.nn.blocks.layers import channels_last
from legonet.nn.blocks.se import ReluSENorm
from legonet.nn.blocks.swin import PatchMerging, SwinBlock
from legonet.nn.blocks.ux import UXBlock
from legonet.nn.blocks.windows import lay_out
from legonet.nn.nets.lego import LegoNet


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Small inputs are cut into several pieces, and shared among threads, as large ones are."""
    torch.manual_seed(0)
    monkeypatch.setattr(tokens, "PIECE_VALUES", 2**13)
    monkeypatch.setattr(attention, "_WEIGHTS_PER_CHUNK", 2**18)
    monkeypatch.setattr("legonet.nn.blocks.cpu_attention._PAIRS_PER_THREAD", 1)
    monkeypatch.setattr("legonet.nn.blocks.cpu_norm._VALUES_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


def stirred(module):
    """Initial position tables and UX scales are so small that they would hide a fault."""
    for name, parameter in module.named_parameters():
        if name.endswith(("positions", "scale")):
            nn.init.normal_(parameter)
    return module


def outcome(function, module, x):
    x = x.clone().requires_grad_()
    y = function(x)
    pull = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
    names, weights = zip(*((n, p) for n, p in module.named_parameters() if p.requires_grad), strict=True)
    grads = torch.autograd.grad(y, [x, *weights], pull)
    return dict(zip(["output", "input", *names], [y.detach(), *grads], strict=True))


def assert_same(ours, expected, tolerance=1e-4):
    errors = {
        name: float((ours[name] - value).norm() / (value.norm() + 1e-30)) for name, value in expected.items()
    }
    assert {name: error for name, error in errors.items() if not error < tolerance} == {}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["cpu-kernel", "other-devices"])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((1, 24, 14, 14, 14), 7),
        ((1, 8, 16, 16, 16), 7),  # padded
        ((2, 12, 4, 9, 6), 4),  # heads of 6, and an axis that is one window
        ((3, 16, 16, 23), 7),
    ],
)
def test_swin_blocks_equal_monai(shape, window, dtype):
    pytest.importorskip("monai")
    dims = len(shape) - 2
    blocks = nn.Sequential(*(SwinBlock(shape[1], dims, window=window, shifted=s) for s in (False, True)))
    blocks, x = stirred(blocks).to(dtype), torch.randn(shape, dtype=dtype)
    assert_same(outcome(blocks, blocks, x), outcome(plain.monai_swin(blocks, dims), blocks, x))


def test_attention_follows_its_bias_in_a_window_cut_short():
    # A 2 x 3 map under windows of 7. The bias draws each query to the key one row above it: an offset of
    # (+1, 0), which is row (6 + 1) * 13 + 6 of the table. The top row has no such key, and averages all six.
    table = torch.zeros(13 * 13, 1)
    table[7 * 13 + 6] = 200
    qkv = torch.zeros(6, 24)
    qkv[:, 16] = torch.arange(6)
    result = attend(qkv, torch.zeros(24), table, lay_out(1, (2, 3), 7, shifted=True))
    assert result[:, 0].tolist() == pytest.approx([2.5, 2.5, 2.5, 0, 1, 2], abs=1e-5)


@given(st.lists(st.integers(1, 12), min_size=2, max_size=3), st.integers(2, 7), st.booleans())
def test_windows_hold_each_token_once_and_join_only_neighbours(shape, window, shifted):
    windows = lay_out(2, tuple(shape), window, shifted)
    assert sorted(windows.slots[windows.slots >= 0]) == list(range(2 * math.prod(shape)))
    assert len(windows.regions) <= 2 ** len(shape)
    for slots, regions in zip(windows.slots, windows.regions[windows.kinds], strict=True):
        for region in np.unique(regions[slots >= 0]):
            sample, *places = np.unravel_index(slots[(regions == region) & (slots >= 0)], (2, *shape))
            assert np.ptp(sample) == 0
            assert np.ptp(places, axis=1).max() < window


def test_merging_joins_each_cell_in_reading_order():
    merging = PatchMerging(1, 4, dims=2)
    merging.reduce = nn.Identity()
    merged = merging(torch.arange(8.0).view(1, 1, 2, 4))
    assert merged[0, :, 0].T.tolist() == [[0, 1, 4, 5], [2, 3, 6, 7]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["cpu-kernel", "other-devices"])
@pytest.mark.parametrize("shape", [(2, 24, 8, 8, 12), (3, 5, 7, 9), (1, 768, 2, 1, 3)])
@pytest.mark.parametrize("layout", [channels_last, torch.Tensor.contiguous])
def test_se_norm_equals_its_formula(shape, layout, dtype):
    norm, x = ReluSENorm(shape[1]).to(dtype), torch.randn(shape, dtype=dtype) + 0.5
    expected = outcome(lambda x: plain.se_norm(norm, x.relu()), norm, x)
    assert_same(outcome(norm, norm, layout(x)), expected)


def test_se_norm_in_bf16_only_rounds_the_float32_result():
    norm, x = ReluSENorm(8), torch.randn(2, 8, 16, 16).bfloat16()
    assert torch.equal(norm(x), norm(x.float()).bfloat16())


def test_se_norm_keeps_the_variance_of_a_large_flat_background():
    # 1% of the voxels lie 1 above the rest, so the SD is √0.0099. With a gate's input of 0, γ = 1/2.
    norm, x = ReluSENorm(2), channels_last(torch.full((1, 2, 100, 100, 100), 30.0))
    x[:, :, 0] += 1
    nn.init.zeros_(norm.scale[2].weight), nn.init.zeros_(norm.scale[2].bias)
    y = norm(x).detach()
    assert float(y[0, 0, 0, 0, 0] - y[0, 0, 1, 0, 0]) == pytest.approx(
        0.5 / math.sqrt(0.0099 + 1e-5), rel=1e-4
    )


def test_nan_is_not_swallowed():
    x = torch.ones(1, 8, 4, 4)
    x[0, 0, 0, 0] = math.nan
    assert ReluSENorm(8)(x).isnan().any()
    assert SwinBlock(8, 2)(x).isnan().all()


@pytest.mark.parametrize(
    ("shape", "kernel"), [((2, 16, 10, 12, 6), 7), ((1, 6, 2, 3, 2), 7), ((3, 8, 20, 24), 5)]
)
def test_ux_block_equals_grouped_convolutions(shape, kernel):
    block, x = stirred(UXBlock(shape[1], len(shape) - 2, kernel)), torch.randn(shape)
    assert_same(outcome(block, block, x), outcome(lambda x: plain.ux_block(block, x), block, x))


def test_frozen_weights_still_pass_the_gradient_on():
    layers = stirred(nn.Sequential(SwinBlock(8, 2), UXBlock(8, 2), ReluSENorm(8)))
    x = torch.randn(2, 8, 10, 10)
    expected = outcome(layers, layers, x)
    for parameter in list(layers.parameters())[::2]:
        parameter.requires_grad_(False)
    ours = outcome(layers, layers, x)
    assert_same(ours, {name: expected[name] for name in ours})


@pytest.mark.parametrize(
    ("blocks", "shape"), [("swin,se,swin,se", (1, 1, 32, 32, 32)), ("ux,se,ux", (2, 2, 16, 24))]
)
def test_whole_network_equals_the_plain_one(blocks, shape):
    pytest.importorskip("monai")
    network = stirred(LegoNet(shape[1], 2, dims=len(shape) - 2, blocks=blocks, width=8, bottom=2))
    x = torch.randn(shape)
    # Float32 rounding flips a few ReLUs and max-pools, which the gradients feel.
    assert_same(
        outcome(network, network, x), outcome(plain.PlainLegoNet(network), network, x), tolerance=1e-2
    )


def test_bf16_stays_close_to_float32():
    layers = stirred(nn.Sequential(SwinBlock(16, 3, window=4), UXBlock(16, 3)))
    x = torch.randn(2, 16, 8, 8, 8)
    in_bf16 = torch.autocast("cpu", torch.bfloat16)(layers.forward)
    assert_same(outcome(in_bf16, layers, x), outcome(layers, layers, x), tolerance=0.03)
