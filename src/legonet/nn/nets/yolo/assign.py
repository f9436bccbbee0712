"""The true instances of a batch, and the anchors that must find each one."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from legonet.nn.nets.yolo.boxes import complete_iou, distances_to_sides
from legonet.nn.nets.yolo.detections import Detections
from legonet.nn.nets.yolo.network import PROTOTYPE_STRIDE, STRIDES

_ANCHORS_PER_INSTANCE = 10


@dataclass(frozen=True, kw_only=True)
class Instances:
    """The 8-connected components of each label, over all slices of a batch."""

    images: Tensor  # (M,): the slice that each is in
    labels: Tensor  # (M,), from 0
    boxes: Tensor  # (M, 4)
    masks: Tensor  # (M, H/4, W/4): the share of each prototype cell that it covers


def find_instances(target: Tensor) -> Instances:
    """`target` is (N, H, W), with 0 for the background."""
    slices = target.cpu().numpy()
    cells = [side // PROTOTYPE_STRIDE for side in slices.shape[1:]]
    within_slice = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))
    rows, masks = [], []
    for label in np.flatnonzero(np.bincount(slices.ravel())[1:]):
        components, _ = ndimage.label(slices == label + 1, within_slice)
        for number, (image, y, x) in enumerate(ndimage.find_objects(components), 1):
            rows.append((image.start, label, x.start, y.start, x.stop, y.stop))
            masks.append(components[image.start] == number)
    table = torch.tensor(rows, device=target.device, dtype=torch.int64).view(-1, 6)
    whole = torch.from_numpy(np.array(masks, np.float32)).view(-1, 1, *slices.shape[1:])
    coarse = F.avg_pool2d(whole, PROTOTYPE_STRIDE).view(-1, *cells).to(target.device)
    return Instances(images=table[:, 0], labels=table[:, 1], boxes=table[:, 2:].float(), masks=coarse)


def _candidates(detections: Detections, boxes: Tensor) -> Tensor:
    """(M, A): the anchors inside each box; for a box too thin to hold any, the nearest of the finest."""
    inside = distances_to_sides(detections.centres, boxes[:, None]).amin(-1) > 0
    distance = (detections.centres - (boxes[:, None, :2] + boxes[:, None, 2:]) / 2).square().sum(-1)
    nearest = distance.masked_fill(detections.strides[:, 0] > STRIDES[0], torch.inf).argmin(1, keepdim=True)
    return inside | torch.zeros_like(inside).scatter(1, nearest, ~inside.any(1, keepdim=True))


def _winners(claims: Tensor, images: Tensor, count: int) -> Tensor:
    """Keep, for each anchor of each image, the first of its highest claims. No claim is -1."""
    rows = images[:, None].expand_as(claims)
    highest = claims.new_zeros(count, claims.shape[1]).scatter_reduce(0, rows, claims, "amax")
    number = torch.arange(len(claims), device=claims.device)[:, None]
    bids = number.where(claims == highest[images], len(claims))
    first = torch.full_like(highest, len(claims), dtype=bids.dtype).scatter_reduce(0, rows, bids, "amin")
    return number == first[images]


@torch.no_grad()
def assign(detections: Detections, boxes: Tensor, truth: Instances) -> tuple[Tensor, Tensor, Tensor]:
    """Task-aligned assignment (TOOD: Feng et al., 2021), given the predicted `boxes`.

    Returns the instance, the anchor and the soft target of each positive pair.
    """
    candidates = _candidates(detections, truth.boxes)
    # The floor is just above 0, so that an instance which nothing overlaps yet still ranks its anchors.
    overlap = complete_iou(boxes[truth.images], truth.boxes[:, None]).clamp(min=1e-4)
    alignment = detections.labels[truth.images, :, truth.labels].sigmoid().sqrt() * overlap**6
    count = min(_ANCHORS_PER_INSTANCE, candidates.shape[1])
    best = alignment.where(candidates, -1).topk(count).indices
    chosen = candidates & torch.zeros_like(candidates).scatter(1, best, True)
    chosen = _winners(overlap.where(chosen, -1), truth.images, len(boxes))
    alignment, overlap = alignment * chosen, overlap * chosen
    targets = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-37) * overlap.amax(1, keepdim=True)
    instance, anchor = chosen.nonzero(as_tuple=True)
    return instance, anchor, targets[instance, anchor]
