import pytest
import torch
from torch import nn

from legonet.core import catalog
from legonet.core.errors import InputError
from legonet.nn.network import build_network
from legonet.nn.objectives import Batch
from legonet.nn.objectives.masked import Masked, draw_hidden
from legonet.nn.objectives.reconstruct import Reconstruct


def build(name, **options):
    torch.manual_seed(0)
    dims = catalog.method(name).dims
    network = build_network(
        name, {"width": 3, **options}, dims=dims, channels=2, classes=2, patch=(32, 64, 64)
    )
    return network.eval(), torch.randn(2, 2, *(32, 64, 64)[-dims:])


def test_54_of_the_papers_90_patches_are_hidden_afresh_in_each_sample():
    torch.manual_seed(0)
    cells = draw_hidden(torch.zeros(2, 1, 320, 288)).view(2, 10, 32, 9, 32).float().mean((2, 4))
    assert cells.unique().tolist() == [0, 1]
    assert cells.sum((1, 2)).tolist() == [54, 54]
    assert not torch.equal(*cells)


@pytest.mark.parametrize("name", ["unet2d", "unet3d", "swinv2-unetr"])
def test_hidden_pixels_cannot_leak_and_the_token_learns(name):
    network, image = build(name)
    objective, hidden = Masked(network, 2), draw_hidden(image)
    filled = objective.fill_in(network, image, hidden)
    assert filled.shape == image.shape
    assert torch.equal(filled, objective.fill_in(network, image + 9 * hidden, hidden))
    assert not torch.equal(filled, objective.fill_in(network, image + 9 * ~hidden, hidden))
    filled.square().mean().backward()
    assert objective.token.grad.any()
    learning = {key for key, weight in network.named_parameters() if weight.grad is not None}
    assert learning == {key for key, _ in network.named_parameters() if key.startswith(Masked.transfers)}


@pytest.mark.parametrize(
    ("name", "task", "loss"), [("unet2d", Masked, 9), ("swinv2-unetr", Masked, 3), ("unet2d", Reconstruct, 9)]
)
def test_the_loss_is_squared_for_a_unet_and_absolute_for_swinv2(name, task, loss):
    network, image = build(name)
    objective = task(network, 2)
    for parameter in objective.head.parameters():
        nn.init.zeros_(parameter)
    losses = objective(network, Batch(image=torch.full_like(image, 3)))
    assert sum(losses.values()).item() == pytest.approx(loss)
    assert [picture.shape for picture in objective.preview(network, image)] == [image.shape] * 2


def test_reconstruction_passes_through_the_bottom_alone():
    network, image = build("unet2d")
    objective = Reconstruct(network, 2)
    for parameter in network.down[-1].parameters():
        nn.init.zeros_(parameter)
    # With the bottom cut, only skips could tell the two images apart.
    assert torch.equal(*objective.preview(network, image)[1])
    assert not torch.equal(*network(image))


@pytest.mark.parametrize(
    ("task", "name", "options", "remedy"),
    [
        ("reconstruct", "unet2d", {"skips": "concat"}, "skips=add"),
        ("reconstruct", "deeplabv3", {}, "unet2d, unet3d"),
        ("masked", "crop2d", {}, "swinv2-unetr"),
        ("yolo", "unet2d", {}, "yolov8-seg"),
    ],
)
def test_an_objective_names_the_networks_that_it_can_work_with(task, name, options, remedy):
    with pytest.raises(InputError, match=remedy):
        catalog.objective(task)(build(name, **options)[0], 2)
