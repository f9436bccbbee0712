"""The loss of YOLOv8-seg: boxes, classes, distance bins and masks. It has no Dice term."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.core.errors import InputError
from legonet.nn.nets.yolo.assign import assign, find_instances
from legonet.nn.nets.yolo.boxes import complete_iou, distances_to_sides, pixels_inside
from legonet.nn.nets.yolo.detections import BINS, Detections
from legonet.nn.nets.yolo.network import PROTOTYPE_STRIDE, YoloSeg
from legonet.nn.objectives import Batch, Objective

_GAINS = {"box": 7.5, "class": 0.5, "bins": 1.5, "mask": 7.5}


def bins_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy on the two bins around each distance, weighted linearly; a mean over the sides."""
    bins = torch.arange(BINS, device=logits.device)
    shares = (1 - (distances.clamp(0, BINS - 1.01)[..., None] - bins).abs()).relu()
    return -(shares * logits.log_softmax(-1)).sum(-1).mean(-1)


def _mask_loss(detections: Detections, image: Tensor, anchor: Tensor, masks: Tensor, boxes: Tensor) -> Tensor:
    """Cross-entropy as a mean over the cells that the true box touches, then over the positive anchors."""
    order = image.argsort(stable=True)
    counts = image.bincount(minlength=len(detections.prototypes)).tolist()
    coefficients = detections.coefficients[image[order], anchor[order]].split(counts)
    logits = torch.cat(list(map(torch.matmul, coefficients, detections.prototypes.flatten(2))))
    cells = boxes[order] / PROTOTYPE_STRIDE
    inside = pixels_inside(torch.cat([cells[:, :2].floor(), cells[:, 2:].ceil()], 1), *masks.shape[1:])
    weights = (inside / inside.sum((1, 2), keepdim=True)).flatten(1)
    total = F.binary_cross_entropy_with_logits(logits, masks[order].flatten(1), weights, reduction="sum")
    return total / max(len(image), 1)


def detection_losses(detections: Detections, target: Tensor, drawn: Tensor | None) -> dict[str, Tensor]:
    truth, boxes = find_instances(target), detections.boxes()
    instance, anchor, soft = assign(detections, boxes, truth)
    image, true_boxes = truth.images[instance], truth.boxes[instance]
    wanted = torch.zeros_like(detections.labels).index_put((image, anchor, truth.labels[instance]), soft)
    counted = None if drawn is None else drawn[:, None].float()
    distances = distances_to_sides(detections.centres[anchor], true_boxes) / detections.strides[anchor]
    sums = {
        "box": soft @ (1 - complete_iou(boxes[image, anchor], true_boxes)),
        "class": F.binary_cross_entropy_with_logits(detections.labels, wanted, counted, reduction="sum"),
        "bins": soft @ bins_loss(detections.sides[image, anchor], distances),
    }
    losses = {name: total / soft.sum().clamp(min=1) for name, total in sums.items()}
    losses["mask"] = _mask_loss(detections, image, anchor, truth.masks[instance], true_boxes)
    return {name: _GAINS[name] * loss for name, loss in losses.items()}


class YoloLoss(Objective):
    replayable = False  # components are found on the host, and their number varies

    def __init__(self, network: nn.Module, channels: int) -> None:
        super().__init__(network, channels)
        if not isinstance(network, YoloSeg):
            raise InputError("The objective 'yolo' trains only the model yolov8-seg.")

    def forward(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(network, YoloSeg) and batch.target is not None
        detections = network.detect(batch.image)
        with torch.autocast(batch.image.device.type, enabled=False):
            return detection_losses(detections, batch.target, batch.drawn)
