"""Boxes as (left, top, right, bottom) on the last axis, in pixels, with 0 at the image's edge."""

import math

import torch
from torch import Tensor

_EPS = 1e-7


def _sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared = _area((a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0))
    return shared / (_area(_sides(a)) + _area(_sides(b)) - shared + _EPS)


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less penalties for the distance between the centres and for unlike shapes (Zheng et al., 2020)."""
    overlap = iou(a, b)
    enclosing = a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])
    offset = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    distance = offset.square().sum(-1) / (enclosing.square().sum(-1) + _EPS)
    angle_a, angle_b = (torch.atan2(*(_sides(boxes) + _EPS).unbind(-1)) for boxes in (a, b))
    unlike = 4 / math.pi**2 * (angle_a - angle_b).square()
    return overlap - distance - unlike * (unlike / (1 - overlap + unlike + _EPS)).detach()


def distances_to_sides(points: Tensor, boxes: Tensor) -> Tensor:
    """From points (x, y) to the four sides; all are positive for a point inside."""
    return torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], -1)


def pixels_inside(boxes: Tensor, height: int, width: int) -> Tensor:
    """(..., height, width): whether each pixel's centre is in the box."""
    left, top, right, bottom = boxes[..., None, None].unbind(-3)
    x = torch.arange(width, device=boxes.device) + 0.5
    y = torch.arange(height, device=boxes.device)[:, None] + 0.5
    return ((x >= left) & (x < right)) & ((y >= top) & (y < bottom))
