from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import grid_of

from legonet.core.image import Mask, Volume
from legonet.core.methods import Stage
from legonet.core.specs import Augment, Optimiser, Pass, WorkingGrid
from legonet.engine.augment import make_batch
from legonet.engine.cache import Shelf, make_example, make_item
from legonet.engine.cleanup import choose_cleanup, clean_up
from legonet.engine.folds import make_sampler
from legonet.engine.optimiser import Updater, scheduled_rate
from legonet.engine.tiles import Tiling, tiled_slabs
from legonet.nn.objectives import Batch
from legonet.nn.objectives.segmentation import DiceCrossEntropy, DiceFocal

PASS = Pass(
    network="quick-unet",
    options={"levels": 2},
    dims=3,
    grid=WorkingGrid(),
    patch=(16, 16, 16),
    batch=4,
    normalise=("train-zscore",),
    stages=(Stage(),),
    augments=(Augment(),),
    optimiser=Optimiser(name="muon", rate=0.02, schedule="linear"),
    near_labels=1,
)


def example_of(mask, tmp_path):
    grid = grid_of(mask.shape)
    return make_example(
        Volume(data=mask.astype(float), grid=grid), Mask(data=mask, grid=grid), Shelf(tmp_path)
    )


def test_dice_and_focal_match_the_worked_example():
    logits = torch.tensor([0.9, 0.6, 0.2, 0.1]).logit().view(1, 1, 2, 2)
    losses = DiceFocal(None, 1).loss(logits, Batch(image=logits, target=torch.tensor([[[1, 1], [0, 0]]])))
    # 1 - (2 × 1.5 + 1) / (1.22 + 2 + 1), and the mean of -(1 - q)² ln q over q = 0.9, 0.6, 0.8, 0.9.
    assert [float(losses["dice"]), float(losses["focal"])] == pytest.approx([0.052133, 0.023191], abs=1e-6)


def test_a_label_that_was_not_drawn_is_not_punished():
    def loss(predicted_class, drawn):
        logits = 20 * torch.eye(3)[[1, predicted_class]].T.reshape(1, 3, 1, 2)
        batch = Batch(image=logits, target=torch.tensor([[[1, 0]]]), drawn=torch.tensor([drawn]))
        return float(sum(DiceCrossEntropy(None, 1).loss(logits, batch).values()))

    assert loss(2, [True, False]) == pytest.approx(loss(0, [True, False]), abs=1e-6)
    assert loss(2, [True, True]) > 5


def test_the_papers_schedules():
    cosine = Optimiser(name="adamw", rate=1e-3, schedule="cosine-restarts", epochs=100)
    rates = [scheduled_rate(cosine, epoch / 100) for epoch in (0, 10, 24, 25)]
    assert rates == pytest.approx([1e-3, 6.5796e-4, 1.3903e-5, 1e-3], rel=1e-4)
    polynomial = replace(cosine, schedule="polynomial", epochs=120)
    assert scheduled_rate(polynomial, 0.5) == pytest.approx(1e-3 * 0.5**0.9)


def test_our_adamw_is_torchs():
    torch.manual_seed(0)
    ours = torch.randn(9, 9, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    updater = Updater({"w": ours}, Optimiser(name="adamw", rate=0, weight_decay=0.1, schedule=""), "float32")
    reference = torch.optim.AdamW([theirs], lr=0.01, weight_decay=0.1)
    for _ in range(5):
        ours.grad, theirs.grad = 2 * ours.detach(), 2 * theirs.detach()
        updater.step(torch.tensor(0.01))
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_muon_evens_out_the_singular_values_of_its_update():
    weights = torch.zeros(8, 8, requires_grad=True)
    weights.grad = torch.diag(torch.logspace(0, -1.3, 8))
    Updater({"w": weights}, PASS.optimiser, "float32").step(torch.tensor(1.0))
    assert (-weights.diagonal() - 1).abs().max() < 0.35


@pytest.mark.parametrize("tilt_deg", [0, 25])
def test_masks_follow_their_scans_through_every_warp(tmp_path, tilt_deg):
    mask = np.zeros((30, 30, 30), np.uint8)
    mask[8:22, 10:19, 12:24] = 1
    augment = Augment(
        warp_chance=0.6, rotate_deg=25, tilt_deg=tilt_deg, zoom=0.2, elastic_voxels=1, flips=(0, 2)
    )
    spec = replace(PASS, augments=(augment,))
    item = make_item(example_of(mask, tmp_path), spec, [1], Shelf(tmp_path))
    sampler = make_sampler([item], ((-9, 9, 0, 1),), spec, 0, seed=1)
    for step in range(5):
        draw = sampler.draw(step)
        arrays = {name: torch.from_numpy(array) for name, array in draw.arrays.items()}
        batch = make_batch(arrays, draw.warped, spec, augment, torch.device("cpu"))
        assert batch.target.any()
        assert ((batch.image[:, 0] > 0.5) != batch.target).float().mean() < 0.01
        # The path that a CUDA graph takes, with every sample resampled, gives the same batch.
        fixed_work = make_batch(arrays, None, spec, augment, torch.device("cpu"))
        torch.testing.assert_close(fixed_work.image, batch.image, atol=1e-4, rtol=0)
        assert torch.equal(fixed_work.target, batch.target)


@pytest.mark.parametrize(("shape", "dims"), [((6, 24, 20), 3), ((70, 17, 45), 3), ((300, 50, 33), 2)])
def test_tiles_give_back_each_voxel_once(shape, dims):
    image = np.random.default_rng(0).random((1, *shape), np.float32)
    spec = replace(PASS, dims=dims, patch=(16 if dims == 3 else 1, 16, 16))
    for band in (slice(None), slice(3, 15)):
        slabs = list(tiled_slabs(image, [7.0], Tiling(spec), lambda tiles: tiles, torch.device("cpu"), band))
        np.testing.assert_allclose(torch.cat(slabs, dim=1), image[:, :, band], atol=1e-5)


def test_cleanup_is_on_only_for_labels_that_are_one_piece(tmp_path):
    mask = np.zeros((20, 20, 60), np.uint8)
    mask[2:6, 2:6, 2:6] = 1
    mask[10:13, 2:5, 2:5] = mask[10:13, 2:5, 10:13] = 2
    mask[15:17, 15:17, :] = 3
    # The slender label 3 is forgiven gaps of 15% of its 60 mm.
    assert choose_cleanup([example_of(mask, tmp_path).structures]) == {1: 0, 3: 9}


def test_cleanup_removes_islands_but_bridges_gaps_in_a_vessel():
    labels = np.zeros((40, 4, 60), np.uint8)
    labels[0, 0, :30] = labels[0, 0, 34:45] = labels[0, 0, 50:] = labels[39, 0, :5] = 1
    assert clean_up(labels, grid_of(labels.shape, (2, 1, 1)), {1: 9}) == pytest.approx(5 * 2 / 1000)
    assert labels.sum() == 30 + 11 + 10


def test_arrays_past_the_memory_limit_come_back_from_disk(tmp_path):
    shelf = Shelf(tmp_path / "cache")
    shelf.room_bytes = 1000
    kept = [shelf.keep(np.full(100, value, np.float64)) for value in range(3)]
    assert [array[0] for array in kept] == [0, 1, 2]
    assert len(list((tmp_path / "cache").iterdir())) == 2
