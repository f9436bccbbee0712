import json
import runpy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import save_nifti
from scipy import ndimage
from torch import nn

import legonet
from legonet.core import catalog
from legonet.core.errors import InputError, TrainingError
from legonet.core.files import output_folder
from legonet.core.specs import Member, WorkingGrid, read_card
from legonet.engine.model import Model, network_of

# Importing ONNX Runtime here would start it before its telemetry is switched off.
pytestmark = pytest.mark.skipif(
    not (find_spec("onnxruntime") and find_spec("onnxscript")), reason="needs the onnx extra"
)
EXAMPLE = Path(__file__).parents[2] / "examples" / "predict_with_onnx.py"


class Filter(nn.Module):
    """Random and lopsided, so that a swapped or mirrored axis changes the mask."""

    def __init__(self, classes, dims):
        super().__init__()
        self.head = (nn.Conv2d if dims == 2 else nn.Conv3d)(1, classes, 3, padding=1, bias=False)
        if classes == 1:
            self.head.weight.data.abs_()

    def forward(self, image):
        return self.head(image)


@pytest.fixture
def save(model, tmp_path):
    """Saves a model with a fold for each window, from changes to the stub's pass."""
    legonet.register_network("filter2", dims=2, divisor=4)(lambda channels, classes: Filter(classes, 2))
    legonet.register_network("filter3", dims=3, divisor=4)(lambda channels, classes: Filter(classes, 3))

    def save(passes, windows, labels, gaps=None):
        card = read_card(model)
        specs = tuple(replace(card.plan.passes[0], **changes) for changes in passes)
        members = [
            Member(name=str(n), intensities=(w,), main_part_gap_mm=gaps or {}) for n, w in enumerate(windows)
        ]
        card = replace(card, labels=labels, plan=replace(card.plan, passes=specs), members=tuple(members))
        torch.manual_seed(0)
        networks = [[network_of(spec, len(labels)) for spec in specs] for _ in members]
        with output_folder(tmp_path / "run", "train", {}) as folder:
            Model(card, networks).save(folder)
        return folder.path

    yield save
    for name in ("filter2", "filter3"):
        catalog._catalog().methods.pop(name)


def both_masks(run, exported, data, spacing, tmp_path):
    """Of legonet and of the example, for a scan that is stored with swapped and reversed axes."""
    affine = np.diag([*spacing, 1.0])[[1, 0, 2, 3]] * np.array([[-1], [1], [-1], [1]])
    scan = save_nifti(tmp_path / "scan.nii.gz", data.astype(np.float32), affine)
    elsewhere = runpy.run_path(str(EXAMPLE))["segment"](exported.description, scan)
    return legonet.predict(run, scan, device="cpu").masks["scan"].data, np.asarray(elsewhere.dataobj)


def blotches(shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1)
    return noise / noise.std()


def test_the_json_is_enough_for_a_2d_model(save, tmp_path):
    grid = WorkingGrid(follow_slices=True, spacing_mm=(None, 1.5, 1.5))
    changes = {"dims": 2, "grid": grid, "patch": (1, 16, 12), "normalise": ("scan-zscore",), "mirror": (1,)}
    run = save([changes | {"network": "filter2", "shifted": True, "copies": 2}], [(), ()], {3: "a", 485: "b"})
    exported = legonet.export(run, tmp_path / "m.onnx")
    ours, theirs = both_masks(run, exported, 300 + 40 * blotches((5, 40, 20)), (6, 1, 1), tmp_path)
    assert set(np.unique(ours)) == {0, 3, 485} and np.mean(ours == theirs) > 0.999
    assert exported.difference < 1e-5

    written = (tmp_path / "m.onnx").read_bytes()
    assert Path(__file__).name.encode() not in written
    legonet.export(run, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="already exists"):
        legonet.export(run, tmp_path / "m.onnx", fold=1)
    assert (tmp_path / "m.onnx").read_bytes() == written


def test_the_json_is_enough_for_two_passes_and_folds_with_their_own_windows(save, tmp_path):
    coarse = {"network": "filter3", "grid": WorkingGrid(shape=(8, 8, 8)), "locates": True, "margin_mm": 3}
    fine = {"network": "filter3", "grid": WorkingGrid(spacing_mm=(1, 1, 1)), "patch": (8, 8, 8)}
    run = save([coarse, fine], [(-50, 200, 40, 20), (-80, 150, 30, 25)], {7: "a"}, gaps={7: 2})
    exported = legonet.export(run, tmp_path / "m.onnx")
    data = 20 * blotches((40, 36, 32))
    data[4:16, 20:32, 4:14] += 150
    data[30:38, 2:10, 22:30] += 150
    ours, theirs = both_masks(run, exported, data, (0.8, 1.2, 1.1), tmp_path)
    assert ours[10, 26, 9] == 7 and ours[34, 6, 26] == 0 and np.sum(ours != theirs) < 0.005 * np.sum(ours > 0)
    passes = json.loads(exported.description.read_text())["passes"]
    assert [(one["file"], one["role"]) for one in passes] == [
        ("m.locate.onnx", "locate"),
        ("m.onnx", "segment"),
    ]


def test_a_graph_that_disagrees_is_not_written(save, tmp_path, monkeypatch):
    run = save([{"network": "filter3"}], [(-1, 1, 0, 1)], {1: "a"})
    monkeypatch.setattr(
        Filter, "forward", lambda self, x: self.head(x) + float(torch.compiler.is_exporting())
    )
    with pytest.raises(TrainingError, match="differ by up to"):
        legonet.export(run, tmp_path / "m.onnx")
    assert not list(tmp_path.glob("m.*"))


def test_bad_names_are_refused_at_once(model, tmp_path):
    (tmp_path / "mine.onnx").write_text("mine")
    for name, message in (("mine.onnx", "already exists"), ("m.pt", r"must end in \.onnx")):
        with pytest.raises(InputError, match=message):
            legonet.export(model, tmp_path / name)


def test_a_legonet_with_swin_blocks_takes_one_tile_at_a_time(save, tmp_path):
    options = {"blocks": ["swin"], "width": 4, "bottom": 2, "stem_kernel": 3, "window": 4}
    run = save([{"network": "lego", "options": options}], [(-1, 1, 0, 1)], {1: "a"})
    exported = legonet.export(run, tmp_path / "m.onnx")
    assert json.loads(exported.description.read_text())["passes"][0]["input_shape"] == [1, 1, 8, 8, 8]
    assert exported.difference < 1e-4
