"""The JSON beside an ONNX file: all that another program must do before and after the networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import legonet
from legonet.core.specs import Card, Member, Pass
from legonet.engine.export import INPUT, OUTPUT, Graph

FORMAT_VERSION = 1
_AXES = ("R", "A", "S")
_PER_SCAN = {"scan-zscore": "zscore", "pet": "log-zscore"}

_STEPS = {
    "1 read": (
        "Read the scan in physical units (HU for CT), a channel for each of `modalities`. `fill` is a "
        "channel's 0.5th percentile. It replaces values that are not finite."
    ),
    "2 orient": (
        "Swap and flip the scan's axes, without interpolation, so that the indices along D, H and W rise "
        "towards the patient's `axes` (Right, Anterior, Superior). With `slice_axis_first`, a scan that has "
        "a slice axis puts that first, and the other two keep their order. The slice axis is the only one "
        "of length 1; else the first whose spacing is over 1.5 times both others', or over 2% from theirs "
        "where those are within 1% of each other; else one under a third as long as the next shortest."
    ),
    "3 resample": (
        "Along each axis where spacing / `spacing_mm` is over `spacing_tolerance` from 1, resize to "
        "ceil(length x spacing / spacing_mm - 0.01) voxels; then to `shape`. null leaves an axis alone. "
        "Resizing is linear and keeps the outer edges of the outer voxels in place. With `antialias`, the "
        "triangular kernel widens by the factor by which the axis shrinks."
    ),
    "4 normalise": (
        "For each channel: 'none' goes in as it is, since each fold's window is in the graph. 'zscore' is "
        "less the mean and over the SD of the scan as read. 'log-zscore' is the same of log(1 + max(x, 0) / "
        "unit), where unit is 1 for SUV (no value over 200), else the median of the values at or above the "
        "mean."
    ),
    "5 tile": (
        "Cut tiles of `patch` (D, H, W) that overlap by a quarter or more; with `dims` 2, a slice at a "
        "time. Where an axis is shorter than the patch, centre it in the normalised `fill`."
    ),
    "6 run": (
        "Run `file` on float32 tiles of `input_shape`. It gives the mean probabilities of the `folds`, in "
        "the order of `classes`. Average over every combination of flips along the patient's `mirror` axes. "
        "With `shifted`, also over each of those views moved one voxel up each of the network's axes, with "
        "the edge repeated, and its result moved back likewise. "
        "Blend tiles with the weight exp(-8 t^2) along each axis, t running from -1 to 1 across the tile."
    ),
    "7 locate": (
        "A pass whose `role` is 'locate' only chooses regions. Mark where class 1 is over half its largest "
        "probability and over 0.05. Box each connected part, add `margin_mm` on each side, grow the box to "
        "at least the next pass's patch, and join boxes that overlap. Run the next pass from step 2 on each "
        "box of the scan, with the whole scan's statistics. The rest is background."
    ),
    "8 label": (
        "Resize the probabilities linearly to the oriented scan, take the likeliest class's `label`, and "
        "undo step 2."
    ),
    "9 clean up": (
        "For each label in `main_part_gap_mm`, keep its largest 26-connected part and, if the gap is not 0, "
        "the parts that a chain of gaps up to that wide between bounding boxes joins to it."
    ),
}


def _describe_pass(spec: Pass, labels: dict[int, str], file: str, graph: Graph) -> dict[str, Any]:
    classes = {0: "background"} | ({1: "region"} if spec.locates else labels)
    return {
        "file": file,
        "role": "locate" if spec.locates else "segment",
        "network": spec.network,
        "input": INPUT,
        "input_shape": graph.input_shape,
        "output": OUTPUT,
        "classes": [{"label": label, "name": name} for label, name in classes.items()],
        "axes": [_AXES[axis] for axis in spec.grid.world_axes],
        "slice_axis_first": spec.grid.follow_slices,
        "spacing_mm": spec.grid.spacing_mm,
        "spacing_tolerance": spec.grid.spacing_tolerance,
        "shape": spec.grid.shape,
        "antialias": spec.grid.smooth,
        "normalise": [_PER_SCAN.get(kind, "none") for kind in spec.normalise],
        "dims": spec.dims,
        "patch": (1, *spec.patch[1:]) if spec.dims == 2 else spec.patch,
        "mirror": [_AXES[axis] for axis in spec.mirror],
        "shifted": spec.shifted,
    } | ({"margin_mm": spec.margin_mm} if spec.locates else {})


def describe_export(
    card: Card, members: Sequence[Member], key: str, graphs: dict[str, Graph]
) -> dict[str, Any]:
    """`graphs` has a graph for each pass, by file name. Nothing of the training patients is included."""
    labels, gaps = dict(sorted(card.labels.items())), [member.main_part_gap_mm for member in members]
    return {
        "format_version": FORMAT_VERSION,
        "legonet": legonet.__version__,
        "model": key,
        "modalities": card.modalities,
        "folds": [member.name for member in members],
        "passes": [
            _describe_pass(spec, labels, file, graph)
            for spec, (file, graph) in zip(card.plan.passes, graphs.items(), strict=True)
        ],
        "main_part_gap_mm": {
            label: max(own[label] for own in gaps) for label in labels if all(label in own for own in gaps)
        },
        "steps": _STEPS,
    }
