"""Models that users have stored must open in every later release. Never change what these tests write."""

import numpy as np
from helpers import grid_of
from safetensors.numpy import save_file

import legonet

CARD_1 = """{"format_version": 1, "labels": {"7": "bright"}, "modalities": ["CT"],
 "plan": {"method": "quick-unet", "recipe": "auto", "task": null, "precision": "float32",
  "device": "2 CPU cores", "seed": 0,
  "cleanup": true, "budget_s": 60.0, "steps": null, "epochs": null, "finishing_s": 2.5,
  "side_by_side": 1, "reasons": [{"setting": "Dimensions", "value": "3D", "why": "cubes"}],
  "passes": [{"network": "quick-unet", "options": {"width": 1, "levels": 2}, "dims": 3,
   "grid": {"world_axes": [2, 1, 0], "follow_slices": false, "spacing_mm": [1.0, 1.0, 1.0],
    "shape": [null, null, null], "smooth": true},
   "patch": [8, 8, 8], "batch": 2, "normalise": ["ct"],
   "stages": [{"name": "train", "objectives": {"dice-ce": 1.0}, "on": "", "trains": [""], "share": 1.0,
    "rate_factor": 1.0, "paper_options": {}}],
   "augments": [{"warp_chance": 0.4, "each_chance": 1.0, "rotate_deg": 12, "tilt_deg": 12, "zoom": 0.12,
    "shift": 0.06, "elastic_voxels": 0.0, "flips": [], "gamma": 0.25, "contrast": 0.15, "noise": 0.1}],
   "optimiser": {"name": "muon", "rate": 0.02, "weight_decay": 0.03, "schedule": "linear", "epochs": null,
    "patience": null},
   "near_labels": 0.75, "mirror": [], "locates": false, "margin_mm": 0.0, "share": 1.0}]},
 "members": [{"name": "0", "intensities": [[-200, 600, 100, 200]], "main_part_gap_mm": {"7": 0.0},
  "steps": 700, "best_epoch": null}],
 "seen": {"salt": "00", "keys": []}, "volume_range_ml": {"7": [0.01, 1.0]},
 "spacing_range_mm": [[1, 1], [1, 1], [1, 1]], "versions": {"legonet": "0.1.0", "torch": "2.13.0"}}"""


def weights_1():
    """A network that marks the voxel to the patient's left of any whose normalised value is over 0.5."""
    shapes = {"stem": (1, 1), "down.0": (2, 1), "encode.0": (2, 2), "decode.0": (1, 1)}
    weights = {"narrow.0.weight": np.zeros((1, 2, 1, 1, 1)), "narrow.0.bias": np.zeros(1)}
    weights |= {"head.weight": np.ones((1, 1, 1, 1, 1)), "head.bias": np.array([-0.5])}
    for unit, (outputs, inputs) in shapes.items():
        weights[f"{unit}.0.weight"] = np.zeros((outputs, inputs, 3, 3, 3))
        weights |= {f"{unit}.1.{name}": np.ones(outputs) for name in ("weight", "running_var")}
        weights |= {f"{unit}.1.{name}": np.zeros(outputs) for name in ("bias", "running_mean")}
        weights[f"{unit}.1.num_batches_tracked"] = np.array(0)
    weights["stem.0.weight"][0, 0, 1, 1, 2] = 1
    return {f"0.0.{name}": values for name, values in weights.items()}


def test_a_model_of_format_1_gives_the_mask_that_it_always_did(tmp_path):
    (tmp_path / "card.json").write_text(CARD_1)
    save_file(weights_1(), tmp_path / "weights.safetensors")
    image, expected = np.full((8, 8, 8), 190.0), np.zeros((8, 8, 8))
    image[2:5, 1:3, 4:7] = image[7, 7, 0] = (
        210  # The threshold is 100 + 0.5 × 200; the speck is cleaned away.
    )
    expected[1:4, 1:3, 4:7] = 7
    scan = legonet.Volume(data=image, grid=grid_of(image.shape))
    np.testing.assert_array_equal(legonet.predict(tmp_path, {"scan": scan}).masks["scan"].data, expected)
