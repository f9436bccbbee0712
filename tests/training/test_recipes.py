import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from blobs import blob, blobs
from helpers import grid_of
from safetensors.numpy import load_file

import legonet
from legonet.api._requests import read_request
from legonet.core.errors import InputError
from legonet.core.image import Mask, Volume
from legonet.engine.cache import Shelf, make_example, make_item
from legonet.engine.intensity import fit_intensities, guess_modality
from legonet.engine.layout import Layout
from legonet.engine.plan import Workload, make_plan
from legonet.engine.plan.cohort import Cohort
from legonet.engine.resize import likeliest_labels, resize_classes
from legonet.io.phantom import airway_phantom

NOTHING = dict.fromkeys(["blocks", "budget", "steps", "epochs", "init"])


def plan_for(cases, tmp_path, **given):
    defaults = {"model": "auto", "recipe": "auto", "options": (), "plugins": (), "seed": 0, "device": "cpu"}
    request, _ = read_request(**NOTHING | defaults | given)
    shelf = Shelf(tmp_path)
    cohort = Cohort(
        [make_example(scan, mask, shelf) for scan, mask in cases], {1: "a"}, [cases[0][0].modality]
    )
    load = Workload(folds=1, training_share=1, to_predict=[], reading_s=0, spent_s=0)
    return make_plan(request, cohort, load, shelf)


def test_a_longer_run_buys_a_wider_network_and_stronger_augmentation(tmp_path):
    cases = [blob(seed, (40, 48, 40)) for seed in range(20)]
    short, long = (plan_for(cases, tmp_path, steps=steps).passes[0] for steps in (100, 20_000))
    assert short.options["width"] < long.options["width"]
    assert short.augments[0].rotate_deg < long.augments[0].rotate_deg


def test_thick_slices_are_learnt_in_2d_and_a_large_organ_at_a_coarser_spacing(tmp_path):
    thick = plan_for([blob(0, (64, 10, 64), (1.5, 8, 1.5))], tmp_path, steps=100).passes[0]
    assert (thick.dims, thick.grid.world_axes[0], thick.grid.spacing_mm) == (2, 1, (None, 1.5, 1.5))
    large = plan_for([blob(0, (128, 128, 128))], tmp_path, steps=100).passes[0]
    assert large.dims == 3 and 1.5 < large.grid.spacing_mm[0] < 2.5


def test_modalities_are_told_by_their_values():
    rng = np.random.default_rng(0)
    assert guess_modality([np.r_[np.full(500, -1000), rng.integers(-100, 300, 500)]], 0.7) == "CT"
    assert guess_modality([rng.lognormal(-1, 1.2, 5000)], 4) == "PET"
    assert guess_modality([rng.integers(0, 900, 5000)], 1) == "MR"


def test_clipping_at_a_percentile_of_the_training_voxels():
    low, high, shift, scale = fit_intensities("clip99", [np.arange(501.0), np.arange(501.0, 1001)], [])
    assert (high, shift, scale) == (990, 0, 990) and low < -1e6


def test_the_legonet_recipe_is_the_papers(tmp_path):
    scan, mask = blob(0, (40, 40, 30), (2, 2, 3))
    cases = [(Volume(data=scan.data, grid=scan.grid, modality="CT"), mask)]
    (spec,) = plan_for(cases, tmp_path, model="unet", recipe="paper", steps=1, options={"width": 2}).passes
    assert (spec.grid.spacing_mm, spec.grid.shape, spec.batch) == ((1, 1, 1), (96, 96, 96), 2)
    assert (spec.normalise, dict(spec.stages[0].objectives)) == (("clip-1024",), {"dice-focal": 1})
    assert (spec.optimiser.name, spec.optimiser.epochs, spec.optimiser.patience) == ("adamw", 100, 25)
    assert not (spec.augments[0].warp_chance or spec.augments[0].flips or spec.augments[0].shift)


def test_the_airway_recipe_follows_the_acquired_slices_and_switches_transforms(tmp_path):
    cases = [airway_phantom(0, shape=(80, 72, 9))]
    (spec,) = plan_for(cases, tmp_path, model="unet2d", recipe="paper", steps=1, options=["noise=off"]).passes
    assert (spec.grid.world_axes[0], spec.patch, spec.batch) == (0, (9, 320, 288), 1)
    assert (spec.normalise, spec.optimiser.epochs) == (("clip99",), 240)
    assert (spec.augments[0].noise, spec.augments[0].rotate_deg, spec.augments[0].elastic_voxels) == (
        0,
        15,
        4,
    )


def test_early_stopping_looks_at_training_patients_only(tmp_path, monkeypatch):
    from legonet.engine.training import Training

    scores, looked_at = iter([0.5, 0.9, 0.1, 0.1]), []

    def inner_dice(self, trained, learner):
        looked_at.extend(example.scan.data.sum() for example in trained.fold.inner)
        return next(scores)

    monkeypatch.setattr(Training, "_inner_dice", inner_dice)
    cases, options = blobs(6), {"size": 32, "width": 2, "patience": 20}
    run = legonet.train(cases, out=tmp_path, model="unet", recipe="paper", epochs=10, options=options)
    # Each of the 10 epochs stands for 10 of the paper's 100: the best is the second, and two more end it.
    assert run.card.members[0].best_epoch == pytest.approx(20)
    assert len(looked_at) == 4
    assert not {cases[name][0].data.sum() for name in run.scores["case"]} & set(looked_at)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    scans = {name: scan for name, (scan, _) in blobs(5, start=3).items()}
    out = tmp_path_factory.mktemp("pretrained")
    return legonet.pretrain(scans, task="shuffle-inpaint", exclude=blobs(4), steps=5, out=out)


def test_patients_seen_in_pretraining_are_trained_on_but_never_scored(pretrained, tmp_path):
    assert pretrained.summary["cases"] == 4  # case_3 was excluded
    assert "Reconstruction" in (pretrained.out / "report.html").read_text(encoding="utf-8")
    run = legonet.train(blobs(6), init=pretrained, folds=2, fold="all", steps=2, out=tmp_path)
    assert sorted(run.scores["case"]) == ["case_0", "case_1", "case_2", "case_3"]
    assert all("case_5" in fold["train"] for fold in json.loads((tmp_path / "splits.json").read_text()))
    assert legonet.predict(run, {"ancestors": blob(7)[0]}).cases["seen_in_training"].all()
    with pytest.raises(InputError, match="only pretrained"):
        legonet.predict(pretrained, {"new": blob(7)[0]})


def test_fine_tuning_keeps_the_weights_with_other_labels_and_channels(pretrained, tmp_path):
    cases = {
        name: (Volume(data=np.tile(scan.data, (2, 1, 1, 1)), grid=scan.grid), mask)
        for name, (scan, mask) in blobs(3, start=20, labels=(2, 7)).items()
    }
    run = legonet.train(cases, init=pretrained, steps=1, out=tmp_path)
    old, new = (load_file(one.out / "weights.safetensors") for one in (pretrained, run))
    np.testing.assert_allclose(new["0.0.stem.0.weight"].sum(1), old["0.0.stem.0.weight"][:, 0], atol=0.01)
    np.testing.assert_allclose(new["0.0.down.0.0.weight"], old["0.0.down.0.0.weight"], atol=0.01)
    assert len(new["0.0.head.weight"]) == 3


@pytest.mark.parametrize("task", ["reconstruct", "masked"])
def test_the_airway_papers_pretraining_leads_into_training(tmp_path, task):
    options = {"width": 4, "size": [32, 32]}
    scans = [scan for scan, _ in blobs(4, start=10, shape=(32, 32, 3), spacing=(1, 1, 5)).values()]
    start = legonet.pretrain(
        scans, task=task, recipe="paper", options=options, epochs=1, out=tmp_path / "start"
    )
    cases = blobs(2, shape=(32, 32, 3), spacing=(1, 1, 5))
    run = legonet.train(
        cases, init=start, recipe="paper", options={"size": [32, 32]}, steps=2, out=tmp_path / "run"
    )
    joint = {"reconstruct": 10} if task == "reconstruct" else {}
    assert dict(run.card.plan.passes[0].stages[0].objectives) == {"dice": 1, **joint}


def test_a_multi_stage_method_reuses_a_finished_first_network(tmp_path):
    cases = blobs(3, shape=(32, 32, 3), spacing=(1, 1, 5))
    common = {"options": {"width": 4}, "steps": 5, "folds": 3}
    plain = legonet.train(cases, model="unet2d", out=tmp_path / "plain", **common)
    crop = legonet.train(cases, model="crop2d", first=plain, out=tmp_path / "crop", **common)
    first, both = (load_file(run.out / "weights.safetensors") for run in (plain, crop))
    assert all(np.array_equal(both[key.replace("0.0.", "0.0.first.", 1)], first[key]) for key in first)
    assert set(pd.read_csv(crop.out / "curve.csv")["stage"]) == {"crop"}
    with pytest.raises(InputError, match="other folds"):
        legonet.train(cases, model="crop2d", first=plain, fold=1, out=tmp_path / "leak", **common)


def two_beads(seed):
    rng = np.random.default_rng(seed)
    image, mask = rng.normal(0, 1, (96, 64, 64)).astype(np.float32), np.zeros((96, 64, 64), np.uint8)
    for offset in (8, 70):
        low = rng.integers(0, 12, 3) + np.array([offset, 20, 20])
        mask[tuple(map(slice, low, low + 6))] = 1
    grid = grid_of(mask.shape)
    return Volume(data=image + 20 * mask, grid=grid), Mask(data=mask, grid=grid)


def test_locating_finds_separate_structures_and_admits_finding_none(tmp_path):
    options = {"locate": True, "patch": 16, "normalise": "train-zscore"}
    run = legonet.train([two_beads(seed) for seed in range(4)], out=tmp_path, steps=200, options=options)
    assert [spec.locates for spec in run.card.plan.passes] == [True, False]
    assert run.summary["dice"] > 0.8
    scan, mask = two_beads(9)
    result = legonet.predict(run, {"empty": Volume(data=scan.data - 20 * mask.data, grid=scan.grid)})
    assert not result.masks["empty"].data.any()
    assert "was not found" in result.cases["flags"][0]


def test_a_label_that_was_not_drawn_does_not_mislead_the_locating_pass(tmp_path):
    scan, mask = two_beads(0)
    example = make_example(scan, replace(mask, undrawn=frozenset({2})), Shelf(tmp_path))
    coarse, _ = plan_for([(scan, mask)], tmp_path, steps=1, options={"locate": True}).passes
    item = make_item(example, coarse, [1, 2], Shelf(tmp_path))
    assert item.classes.any() and item.drawn.tolist() == [True]


def test_a_thin_vessel_in_a_located_region_survives_a_slightly_other_spacing(tmp_path):
    _, fine = plan_for([two_beads(0)], tmp_path, steps=1, options={"locate": True, "spacing": 1}).passes
    vessel = np.zeros((20, 20, 20), np.uint8)
    vessel[9:12, 10] = vessel[10, 9:12] = 1
    layout, found = Layout(grid_of(vessel.shape, (1.04, 1.04, 1)), fine.grid), np.zeros_like(vessel)
    learnt = torch.from_numpy(resize_classes(layout.view(vessel), layout.to_working(mask=True))).float()
    likeliest_labels([torch.stack([1 - learnt, learnt])], layout.to_scan(), np.arange(2), layout.view(found))
    np.testing.assert_array_equal(found, vessel)


def test_a_scan_sliced_in_another_plane_is_flagged(tmp_path):
    run = legonet.train(blobs(2, shape=(32, 32, 4), spacing=(1, 1, 5)), out=tmp_path, steps=1)
    cases = legonet.predict(run, {"coronal": blob(0, (32, 4, 32), (1, 5, 1))[0]}).cases
    assert "coronal slices" in cases["flags"][0]


def test_batch_norms_settle_for_the_last_fifth_of_a_run(tmp_path):
    run = legonet.train(blobs(2), out=tmp_path, steps=10)
    assert load_file(run.out / "weights.safetensors")["0.0.stem.1.num_batches_tracked"] == 8


def test_only_a_long_run_on_small_scans_is_shared_among_copies(tmp_path):
    small, large = [blob(0, (32, 32, 32))], [blob(0, (400, 400, 24), (1, 1, 8))]
    runs = ((small, 1000), (small, 4000), (small, 50_000), (large, 50_000))
    plans = [plan_for(cases, tmp_path, steps=steps, options={"spacing": 1}) for cases, steps in runs]
    assert [plan.passes[-1].copies for plan in plans] == [1, 2, 5, 1]


def test_copies_learn_apart_and_each_can_start_a_later_model(tmp_path):
    run = legonet.train(blobs(), out=tmp_path / "a", steps=80, options={"copies": 2})
    weights = load_file(run.out / "weights.safetensors")
    assert run.summary["dice"] > 0.8 and run.card.members[0].steps == 80
    assert [weights[f"0.0.{copy}.stem.1.num_batches_tracked"] for copy in (0, 1)] == [32, 32]
    assert "2 copies of the network" in (run.out / "report.html").read_text(encoding="utf-8")
    later = legonet.train(blobs(start=5), out=tmp_path / "b", steps=3, init=run, options={"copies": 3})
    tuned = load_file(later.out / "weights.safetensors")
    gaps = [
        [
            np.abs(tuned[f"0.0.{new}.stem.0.weight"] - weights[f"0.0.{old}.stem.0.weight"]).max()
            for old in (0, 1)
        ]
        for new in range(3)
    ]
    assert np.argmin(gaps, axis=1).tolist() == [0, 1, 0] and np.min(gaps, axis=1).max() < 0.01
