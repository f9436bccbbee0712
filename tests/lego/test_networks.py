import pytest
import torch
from torch import nn

import legonet
from legonet.core import catalog
from legonet.core.errors import InputError
from legonet.nn.cost import measure_cost
from legonet.nn.network import build_network


def build(name, options=None, *, dims=3, side=96, device="meta"):
    if extra := catalog.method(name).extra:
        pytest.importorskip(extra)
    with torch.device(device):
        return build_network(name, options or {}, dims=dims, channels=1, classes=1, patch=(side,) * 3)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("name", "options", "parameters"),
    [
        ("legonet-v1", {}, 50_581_249),
        ("legonet-v2", {}, 50_713_447),
        ("legonet-v3", {}, 11_143_015),
        ("lego", {}, 50_713_447),
        ("lego", {"blocks": "Swin, UX,swin,ux"}, 11_143_015),
        ("segresnet", {}, 4_700_897),
        ("segresnet", {"width": 8}, 1_176_177),
        ("unetr", {}, 92_802_257),
        ("swin-unetr", {}, 62_186_659),
        ("uxnet", {}, 53_005_873),
        ("uxnet", {"width": 24, "bottom": 4}, 27_984_409),
        ("unest", {}, 87_200_802),
    ],
)
def test_parameters_are_those_of_the_published_tables(name, options, parameters):
    assert count(build(name, options)) == parameters


def test_a_last_swin_level_merges_to_the_wide_bottom():
    # Two blocks of 12C² + 13C + 2197·C/8 at C = 192, a norm of 8C, and a linear layer 8C -> 768.
    block = 12 * 192**2 + 13 * 192 + 2197 * 24
    assert count(build("lego", {"blocks": "se,se,se,swin"}).levels[3]) == 2 * block + 16 * 192 + 8 * 192 * 768


def test_v2_costs_what_its_paper_says():
    cost = measure_cost(build("legonet-v2"), (1, 1, 96, 96, 96))
    assert cost.paper_macs == pytest.approx(188.02e9, rel=0.01)
    assert cost.macs == pytest.approx(173.3e9, rel=0.01)


@pytest.mark.parametrize(
    ("blocks", "width", "sides"),
    [
        ("ux", 3, (6, 4, 10)),
        ("se,swin", 5, (12, 8, 4)),
        ("ux,swin,se,se,swin", 2, (64, 32)),
        ("swin,ux", 11, (8, 20)),
    ],
)
def test_any_order_depth_and_width_trains_every_weight(blocks, width, sides):
    network = build("lego", {"blocks": blocks, "width": width}, dims=len(sides), device="cpu")
    logits = network(torch.randn(2, 1, *sides))
    logits.square().mean().backward()
    assert logits.shape == (2, 1, *sides)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert catalog.method("lego").divisor_for({"blocks": blocks}) == 2 ** len(blocks.split(","))


def test_sizes_go_from_cheap_to_the_papers():
    costs = [measure_cost(build("lego", size), (1, 1, 32, 32, 32)) for size in catalog.method("lego").sizes]
    assert [cost.macs for cost in costs] == sorted({cost.macs for cost in costs})
    assert costs[-1].parameters == 50_713_447


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lego", {"blocks": "swim,se"}, "Did you mean 'swin'"),
        ("lego", {"blocks": ""}, "1 to 7 blocks"),
        ("lego", {"blocks": 3}, "must be names"),
        ("lego", {"width": 0}, "Try width=2"),
        ("lego", {"width": "wide"}, "whole number"),
        ("lego", {"width": 7.8}, "Try width=8"),
        ("lego", {"stem_kernel": 4}, "Try stem_kernel=5"),
        ("swin-unetr", {"width": 8}, "Try width=12"),
    ],
)
def test_a_bad_option_is_refused_with_one_that_works(name, options, message):
    with pytest.raises(InputError, match=message):
        build(name, options)


@pytest.mark.parametrize(
    ("name", "side", "working"),
    [("legonet-v2", 40, 48), ("legonet-v2", 16, 32), ("unest", 176, 192), ("unest", 32, 64)],
)
def test_an_impossible_size_is_refused_with_one_that_works(name, side, working):
    with pytest.raises(InputError, match=f"Use {working} x {working} x {working}"):
        measure_cost(build(name, side=side), (1, 1, side, side, side))
    assert measure_cost(build(name, side=working), (1, 1, working, working, working)).macs > 0


@pytest.fixture
def own_blocks(monkeypatch):
    monkeypatch.setattr(catalog._catalog(), "blocks", dict(catalog._catalog().blocks))
    legonet.register_block("padded")(lambda a, b, dims: nn.Conv2d(a, b, 3, padding=1))
    legonet.register_block("unpadded")(lambda a, b, dims: nn.Conv2d(a, b, 3))


def test_a_users_block_takes_its_place_among_ours(own_blocks):
    network = build("lego", {"blocks": ["padded", "se"], "width": 4}, dims=2, device="cpu")
    assert count(network.levels[0]) == 4 * 8 * 9 + 8
    assert network(torch.randn(1, 1, 8, 12)).shape == (1, 1, 8, 12)


def test_a_users_block_that_shrinks_its_input_is_named(own_blocks):
    with pytest.raises(InputError, match=r"'unpadded' turned \(1, 24, 8, 8\) into \(1, 96, 6, 6\)"):
        measure_cost(build("lego", {"blocks": "unpadded"}, dims=2), (1, 1, 16, 16))


def test_unest_attends_only_inside_a_block():
    level = build("unest", {"width": 2}, side=64, device="cpu").levels[0].eval()
    x = torch.randn(1, 8, 16, 16, 16, requires_grad=True)
    level(x)[0, 0, 5, 9, 14].backward()
    inside = torch.zeros(16, 16, 16, dtype=torch.bool)
    inside[4:8, 8:12, 12:16] = True
    assert torch.equal(x.grad[0].any(0), inside)
