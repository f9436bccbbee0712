"""From the raw heads to boxes, through non-maximum suppression, to a map of logits."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from legonet.nn.nets.yolo.boxes import iou, pixels_inside

BINS = 16
LEAST_SCORE = 0.25
MOST_OVERLAP = 0.7
NOTHING = -20.0  # the logit of a label where no instance of it lies


@dataclass(frozen=True, kw_only=True)
class Detections:
    """What the heads say at each of A anchors, in float32."""

    centres: Tensor  # (A, 2): x and y, in pixels; the finest stride comes first
    strides: Tensor  # (A, 1)
    sides: Tensor  # (N, A, 4, BINS): logits of the distance to each side, in strides
    labels: Tensor  # (N, A, labels): logits
    coefficients: Tensor  # (N, A, P)
    prototypes: Tensor  # (N, P, H/4, W/4)

    def boxes(self) -> Tensor:
        bins = torch.arange(BINS, device=self.sides.device)
        reach = (self.sides.softmax(-1) * bins).sum(-1) * self.strides
        return torch.cat([self.centres - reach[..., :2], self.centres + reach[..., 2:]], -1)


def suppress(boxes: Tensor, scores: Tensor, labels: Tensor, limit: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Greedy suppression within each label, on all images at once.

    Yields each image's best remaining anchor, and whether the image had any left, up to `limit` times.
    """
    images = torch.arange(boxes.shape[0], device=boxes.device)
    anchors = torch.arange(boxes.shape[1], device=boxes.device)
    for _ in range(limit):
        score, best = scores.max(1)
        found = score > LEAST_SCORE
        # An exported graph cannot stop early, and so runs every round.
        if not torch.compiler.is_exporting() and (found.is_meta or not found.any()):
            return
        yield best, found
        same_label = labels == labels[images, best, None]
        beaten = same_label & (iou(boxes[images, best, None], boxes) > MOST_OVERLAP)
        scores = scores.masked_fill(beaten | (anchors == best[:, None]), 0)


def paint(detections: Detections, height: int, width: int, limit: int) -> Tensor:
    """(N, labels, H, W): the largest mask logit among the kept instances whose box holds the pixel."""
    boxes, prototypes = detections.boxes(), detections.prototypes
    logits, labels = detections.labels.max(-1)
    images = torch.arange(boxes.shape[0], device=boxes.device)
    planes = torch.arange(detections.labels.shape[-1], device=boxes.device)
    canvas = boxes.new_full((boxes.shape[0], len(planes), height, width), NOTHING)
    for best, found in suppress(boxes, logits.sigmoid(), labels, limit):
        coarse = (detections.coefficients[images, best, :, None, None] * prototypes).sum(1, keepdim=True)
        mask = F.interpolate(coarse, (height, width), mode="bilinear")
        mask = mask.where(pixels_inside(boxes[images, best, None], height, width), NOTHING)
        in_plane = found[:, None] & (planes == labels[images, best, None])
        canvas = canvas.maximum(mask.where(in_plane[..., None, None], NOTHING))
    return canvas
