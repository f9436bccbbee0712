import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from legonet.core import catalog
from legonet.nn.composite.crop import crop_sides, cut, find_box, paste
from legonet.nn.network import build_network


def build(name, classes=1):
    torch.manual_seed(0)
    dims = catalog.method(name).dims
    return build_network(name, {"width": 2}, dims=dims, channels=2, classes=classes, patch=(32, 32, 48))


def limits(box):
    return torch.stack([torch.cat(span, 1) for span in box], 1).tolist()


def test_the_box_grows_about_its_centre_rounds_outward_and_is_clipped():
    found = torch.zeros(3, 100, 90, dtype=torch.bool)
    found[0, 40:80, 10:20] = True  # 5 and 1.25 more on each side
    found[1, 2, 88] = found[1, 41, 89] = True  # 40 rows from 2, and 2 columns up to the edge
    assert limits(find_box(found, 0.25)) == [[[35, 85], [8, 22]], [[0, 47], [87, 90]], [[0, 100], [0, 90]]]


def test_the_default_crop_is_the_papers_at_the_papers_input():
    assert crop_sides((320, 288), None) == (160, 160)
    assert crop_sides((32, 320, 288), None) == (16, 256, 256)
    assert crop_sides((128, 128), None) == (64, 64)
    assert crop_sides((32, 320, 288), 160) == (16, 160, 160)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 6), st.integers(1, 9)), min_size=2, max_size=3))
def test_cutting_and_pasting_are_plain_resizing_of_the_box(axes):
    torch.manual_seed(0)
    region = (..., *(slice(start, start + length) for start, length, _ in axes))
    sides, mode = [side for *_, side in axes], "bilinear" if len(axes) == 2 else "trilinear"
    x = torch.randn(1, 3, *(11, 12, 13)[: len(axes)])
    found = torch.zeros_like(x[:, 0], dtype=torch.bool)
    found[region] = True
    box = find_box(found, 0)
    crop = cut(x, box, sides)
    torch.testing.assert_close(crop, F.interpolate(x[region], sides, mode=mode))
    pasted = paste(crop, box, x.shape[2:])
    back = F.interpolate(crop, x[region].shape[2:], mode=mode)
    torch.testing.assert_close(pasted[region], back, atol=1e-4, rtol=0)
    assert (pasted.softmax(1)[:, 0][~found] > 0.9999).all()


@pytest.mark.parametrize("classes", [1, 3])
def test_a_crop_network_finds_nothing_outside_the_first_prediction_and_its_margin(classes):
    class Bright(nn.Module):
        def forward(self, x):
            return F.pad(x[:, :1] - 0.5, (0, 0, 0, 0, classes - 1, 0))

    network = build("crop2d", classes)
    network.first = Bright()
    network.head.bias.data[-1] = 100  # the second network says yes everywhere
    x, expected = torch.zeros(1, 2, 32, 48), torch.zeros(32, 48, dtype=torch.bool)
    x[..., 8:16, 24:40] = 1
    expected[7:17, 22:42] = True
    assert torch.equal(network(x)[0, -1] > 0, expected)


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("crop2d", "unet2d"),
        ("crop3d", "unet3d"),
        ("attention2d", "unet2d"),
        ("attention3d", "unet3d"),
        ("hybrid", "unet2d"),
    ],
)
def test_a_trained_unet_loads_into_the_first_network(name, plain):
    unet, first = build(plain, 3), build(name, 3).first
    nn.init.normal_(unet.stem.weight)
    first.load_state_dict(unet.state_dict())
    x = torch.randn(2, 2, *(32, 32, 48)[-catalog.method(name).dims :])
    if name == "hybrid":
        torch.testing.assert_close(first(x)[1, :, 5], unet(x[1:, :, 5])[0], atol=1e-4, rtol=0)
    else:
        torch.testing.assert_close(first(x), unet(x))


@pytest.mark.parametrize("name", ["crop2d", "crop3d", "attention2d", "hybrid"])
def test_every_weight_that_a_stage_trains_gets_a_gradient_and_none_is_left_out(name):
    network, method, trained = build(name, 3), catalog.method(name), set()
    x = torch.randn(1, 2, *(32, 32, 48)[-method.dims :])
    for stage in method.stages:
        network.zero_grad()
        network.get_submodule(stage.on)(x).square().mean().backward()
        weights = [weight for part in stage.trains for weight in network.get_submodule(part).parameters()]
        assert all(weight.grad is not None for weight in weights)
        trained |= set(weights)
    assert trained == set(network.parameters())
    assert sum(stage.share for stage in method.stages) == pytest.approx(1)


def test_the_stand_in_attention_multiplies_the_image_by_one_plus_its_map():
    network, x = build("attention2d"), torch.randn(1, 2, 32, 48)
    for parameter in network.gate[3].parameters():
        nn.init.zeros_(parameter)  # the map is sigmoid(0)
    first, second = network.training_logits(x)
    torch.testing.assert_close(first, network.first(x))
    torch.testing.assert_close(second, network.head(network.second(1.5 * x)))
    assert all("stand-in" in catalog.method(name).source for name in ("attention2d", "attention3d"))
