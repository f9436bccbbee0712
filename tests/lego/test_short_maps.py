import copy

import pytest
import torch
from torch import nn

from legonet.engine.device import channels_last, place
from legonet.nn.blocks.ux import UXBlock


@pytest.mark.parametrize(
    ("layer", "sides"),
    [
        (lambda: nn.Conv3d(8, 32, 3, padding=1), (2, 6, 6)),
        (lambda: nn.Conv3d(8, 8, 7, padding=3), (4, 8, 8)),
        (lambda: nn.Conv3d(8, 32, 3, stride=2, padding=1), (8, 1, 8)),
        (lambda: nn.Conv2d(8, 32, 3, stride=2, padding=1), (8, 1)),
        (lambda: UXBlock(8, 3), (2, 3, 2)),
        (lambda: UXBlock(8, 3), (5, 1, 9)),
    ],
)
def test_bf16_gradients_are_right_on_maps_shorter_than_the_kernel(layer, sides):
    torch.manual_seed(0)
    layer, x = place(layer(), torch.device("cpu")), channels_last(torch.randn(2, 8, *sides))
    exact = copy.deepcopy(layer).double()
    with torch.autocast("cpu", torch.bfloat16):
        layer(x).float().square().sum().backward()
    exact(x.double()).square().sum().backward()
    for ours, expected in zip(layer.parameters(), exact.parameters(), strict=True):
        assert (ours.grad - expected.grad).norm() < 0.05 * expected.grad.norm()
