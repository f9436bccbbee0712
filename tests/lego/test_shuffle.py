import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from legonet.core import catalog
from legonet.nn.blocks.layers import channels_last
from legonet.nn.objectives import Batch
from legonet.nn.objectives.shuffle import hide_cells, random_orders, shuffle_tiles


def objective(name):
    torch.manual_seed(0)
    return catalog.objective(name)(nn.Identity(), 1)


def test_tiles_move_whole_and_the_remainder_stays():
    # Tiles of 1 x 2, in reverse order; the last row and column are left over.
    image = torch.arange(28.0).view(1, 1, 4, 7)
    assert shuffle_tiles(image, torch.arange(9).flip(0)[None])[0, 0].tolist() == [
        [18, 19, 16, 17, 14, 15, 6],
        [11, 12, 9, 10, 7, 8, 13],
        [4, 5, 2, 3, 0, 1, 20],
        [21, 22, 23, 24, 25, 26, 27],
    ]


@given(st.lists(st.integers(1, 11), min_size=2, max_size=3))
def test_the_inverse_order_restores_the_image(sides):
    image, orders = channels_last(torch.randn(3, 2, *sides)), random_orders(3, 9, "cpu")
    assert torch.equal(shuffle_tiles(shuffle_tiles(image, orders), orders.argsort(1)), image)


@pytest.mark.parametrize(
    ("sides", "hidden_voxels"),
    [
        ((96, 96, 96), 86 * 16**3),
        ((176, 176, 176), 532 * 16**3),
        ((24, 48, 36), 86 * 4 * 8 * 6),
        ((128, 128), 26 * 16**2),
    ],
)
def test_forty_percent_of_the_cells_are_hidden(sides, hidden_voxels):
    assert int((hide_cells(torch.ones(1, 1, *sides)) == 0).sum()) == hidden_voxels


def test_samples_differ_but_channels_and_slices_move_together():
    image = torch.arange(1.0, 145).view(12, 12).expand(2, 2, 3, 12, 12)
    shuffled, hidden = objective("shuffle").corrupt(image), objective("mask-inpaint").corrupt(image)
    assert not torch.equal(*shuffled) and not torch.equal(*hidden)
    assert (shuffled == shuffled[:, :1, :1]).all() and (hidden == hidden[:, :1]).all()
    assert torch.equal(shuffled[0, 0, 0].flatten().sort().values, image[0, 0, 0].flatten())
    assert ((hidden == image) | (hidden == 0)).all()


def test_the_loss_is_against_the_untouched_image():
    # A network that copies its input is wrong by 2 in the hidden cells: 14 of 36.
    image = torch.full((2, 1, 12, 12), 2.0)
    losses = objective("shuffle-inpaint")(nn.Identity(), Batch(image=image))
    assert float(losses["mse"]) == pytest.approx(4 * 14 / 36)
    assert (image == 2).all()


def test_the_preview_is_both_shuffled_and_hidden():
    image = torch.arange(1.0, 145).view(1, 1, 12, 12)
    corrupted, restored = objective("shuffle-inpaint").preview(torch.neg, image)
    assert (corrupted == 0).any() and ((corrupted != 0) & (corrupted != image)).any()
    assert torch.equal(restored, -corrupted)
