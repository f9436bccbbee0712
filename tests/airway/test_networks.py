import copy

import pytest
import torch
from torch import nn

from legonet.core.errors import InputError
from legonet.nn.network import build_network


def build(name, *, channels=1, classes=1, **options):
    torch.manual_seed(0)
    dims = 2 if name.endswith("2d") else 3
    return build_network(name, options, dims=dims, channels=channels, classes=classes, patch=(32, 64, 64))


def size(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("name", "options", "parameters"),
    [
        ("unet", {}, 3_611_017),
        ("unet2d", {}, 1_747_921),
        ("unet2d", {"width": 32}, 6_982_049),
        ("unet2d", {"width": 64}, 27_908_929),
        ("unet2d", {"skips": "concat"}, 1_943_761),
        ("unet2d", {"skips": "concat", "width": 32, "norm": "batch"}, 7_765_409),
        ("unet2d", {"skips": "concat", "width": 64, "norm": "layer"}, 31_042_369),
        ("unet3d", {}, 5_060_337),
        ("unet3d", {"width": 8}, 1_266_361),
        ("unet3d", {"skips": "concat"}, 5_647_857),
        ("unet3d", {"skips": "concat", "width": 8}, 1_413_241),
        ("swinv2-unetr", {}, 27_471_115),
        ("swinv2-unetr", {"width": 12}, 1_808_155),
        ("segformer", {}, 3_711_265),
        ("deeplabv3", {}, 11_020_049),
        ("deeplabv3", {"stride": 8}, 11_020_049),
        ("yolov8-seg", {}, 3_263_523 - 16),  # the usual count includes the 16 fixed bin values
        ("mrunet", {}, 5_003_697),
        # Two backbones fewer, and 640 fewer inputs to the decoder's first 160 channels.
        ("mrunet", {"backbones": 1}, 5_003_697 - 2 * 998_592 - 640 * 160),
        ("crop2d", {}, 2 * 1_747_921),
        # A crop 16 deep: the top transposed convolution, 32 to 16 channels, has 4 taps in place of 8.
        ("crop3d", {}, 2 * 5_060_337 - 32 * 16 * 4),
        ("crop3d", {"crop_size": [32, 32, 32]}, 2 * 5_060_337),
        ("attention2d", {}, 2 * 1_747_921 + (2 * 16 * 9 + 16) + 32 + (16 * 9 + 1)),
        ("attention3d", {}, 2 * 5_060_337 + (2 * 16 * 27 + 16) + 32 + (16 * 27 + 1)),
        ("hybrid", {}, 6_815_186),
    ],
)
def test_parameter_count(name, options, parameters):
    with torch.device("meta"):
        assert size(build(name, **options)) == parameters


@pytest.mark.parametrize(
    ("name", "options", "remedy"),
    [
        ("unet2d", {"norm": "grup"}, "Did you mean 'group'"),
        ("unet2d", {"activation": "tanh"}, "gelu, relu"),
        ("unet3d", {"skips": "residual"}, "add, concat"),
        ("unet3d", {"width": 0}, "Try width=1"),
        ("yolov8-seg", {"width": 2.5}, "Try width=2"),
        ("deeplabv3", {"stride": 4}, "8 or 16"),
        ("mrunet", {"backbones": 2}, "3 backbones or 1"),
        ("crop2d", {"crop_size": 50}, "crop_size=32"),
        ("crop3d", {"crop_size": [32, 32]}, "3 sides"),
        ("crop2d", {"margin": -1}, "margin=0.25"),
    ],
)
def test_a_bad_option_is_refused_with_one_that_works(name, options, remedy):
    with pytest.raises(InputError, match=remedy):
        build(name, **options)


def test_segformer_equals_the_librarys_decoder():
    from transformers.models.segformer.modeling_segformer import SegformerDecodeHead

    ours = build("segformer", width=4, channels=2, classes=3).eval()
    config = copy.copy(ours.backbone.config)
    config.num_labels = 3
    library = SegformerDecodeHead(config).eval()
    for theirs, mine in zip(library.linear_projections, ours.project, strict=True):
        theirs.proj = mine
    # The library concatenates the coarsest map first.
    library.linear_fuse.weight.data = torch.cat(ours.fuse.weight.chunk(4, 1)[::-1], 1)[..., None, None]
    library.classifier = ours.head
    x = torch.randn(2, 2, 64, 96)
    coarse = library(ours.backbone(x, output_hidden_states=True).hidden_states)
    torch.testing.assert_close(ours(x), nn.functional.interpolate(coarse, (64, 96), mode="bilinear"))


@pytest.mark.parametrize("log_scale", [2.0, 3.6])  # on either side of where exp needs a guard
def test_swinv2_equals_the_librarys_backbone(log_scale):
    from transformers.models.swinv2.modeling_swinv2 import Swinv2SelfAttention

    ours = build("swinv2-unetr", width=6).eval().double()
    for name, parameter in ours.backbone.named_parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
        if name.endswith("logit_scale"):
            parameter.data.fill_(log_scale)
    library = copy.deepcopy(ours.backbone)
    for module in library.modules():
        if isinstance(module, Swinv2SelfAttention):
            module.__class__ = Swinv2SelfAttention
    x = torch.randn(2, 1, 64, 96, dtype=torch.float64)
    *finer, coarsest = ours.encode(ours.stem(x))
    expected = library(x, output_hidden_states=True)
    torch.testing.assert_close(finer, list(expected.reshaped_hidden_states[:4]), atol=1e-2, rtol=0)
    merged = ours.merge(expected.last_hidden_state, (4, 6))
    torch.testing.assert_close(coarsest.flatten(2).transpose(1, 2), merged, atol=1e-2, rtol=0)


@pytest.mark.parametrize("name", ["swinv2-unetr", "segformer"])
def test_the_transformers_keep_no_layer_norm(name):
    assert not any(isinstance(module, nn.LayerNorm) for module in build(name, width=6).modules())


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_each_view_of_mrunet_reads_the_slices_across_its_own_axis(axis):
    view = build("mrunet", width=4).views[axis]
    x = torch.randn(1, 1, 32, 48, 64)
    changed = x.clone()
    changed.select(2 + axis, 20).add_(5)  # a slice of the second run of 16
    for module in view.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    view(x)
    difference = (view.eval()(changed) - view(x)).abs()[0]
    assert difference.shape[:3] == (2, 3, 4)
    assert (difference.movedim(axis, 0).flatten(1).amax(1) > 1e-4).nonzero().tolist() == [[1]]


def test_deeplab_taps_that_small_patches_cannot_train_start_at_zero():
    weight = build("deeplabv3", width=4).pyramid.branches[1][0].weight
    assert (weight.abs().sum((0, 1)) > 0).tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
