import math
from dataclasses import replace

import pytest
import torch

from legonet.nn.nets.yolo.assign import assign, find_instances
from legonet.nn.nets.yolo.boxes import complete_iou
from legonet.nn.nets.yolo.detections import BINS, Detections, paint, suppress
from legonet.nn.nets.yolo.network import YoloSeg
from legonet.nn.objectives import Batch
from legonet.nn.objectives.yolo import YoloLoss, bins_loss, detection_losses


def grid_of_anchors(labels=1):
    """The 4 × 4 anchors of one 32 × 32 image. Each has a score of 0.5 and a box of 16 × 16 around it."""
    return Detections(
        centres=torch.tensor([[x, y] for y in (4.0, 12, 20, 28) for x in (4.0, 12, 20, 28)]),
        strides=torch.full((16, 1), 8.0),
        sides=100.0 * (torch.arange(BINS) == 1).expand(1, 16, 4, BINS),
        labels=torch.zeros(1, 16, labels),
        coefficients=torch.zeros(1, 16, 1),
        prototypes=torch.ones(1, 1, 8, 8),
    )


def with_boxes(*boxes):
    target = torch.zeros(1, 32, 32, dtype=torch.int64)
    for label, (left, top, right, bottom) in enumerate(boxes, 1):
        target[0, top:bottom, left:right] = label
    return target


def assigned(detections, target):
    instance, anchor, soft = assign(detections, detections.boxes(), find_instances(target))
    return dict(zip(zip(instance.tolist(), anchor.tolist(), strict=True), soft.tolist(), strict=True))


def test_complete_iou():
    square = torch.tensor([0.0, 0, 2, 2])
    # Moved by 1: IoU 2/6, and the centres are 1 apart in an enclosure of 3 × 2.
    assert complete_iou(square, torch.tensor([1.0, 0, 3, 2])) == pytest.approx(1 / 3 - 1 / 13)
    unlike = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    wide = complete_iou(square, torch.tensor([-1.0, 0, 3, 2]))
    assert wide == pytest.approx(0.5 - unlike**2 / (0.5 + unlike))


def test_instances_are_8_connected_within_one_label_and_one_slice():
    target = torch.zeros(2, 8, 8, dtype=torch.int64)
    target[:, 0, 1] = target[0, 1, 2] = target[0, 6, 6] = 1
    target[0, 2, 3] = 3
    found = find_instances(target)
    assert found.boxes.tolist() == [[1, 0, 3, 2], [6, 6, 7, 7], [1, 0, 2, 1], [3, 2, 4, 3]]
    assert (found.images.tolist(), found.labels.tolist()) == ([0, 0, 1, 0], [0, 0, 0, 2])
    assert found.masks[0].tolist() == [[2 / 16, 0], [0, 0]]


def test_the_best_anchor_is_given_its_overlap_and_the_others_less():
    # Anchors 5 and 6 lie in the box. It is 16 × 16, 2 pixels right of the first's and 6 left of the second's.
    near, far = 14 / 18 - 2**2 / (18**2 + 16**2), 10 / 22 - 6**2 / (22**2 + 16**2)
    expected = {(0, 5): near, (0, 6): near * (far / near) ** 6}
    assert assigned(grid_of_anchors(), with_boxes((6, 4, 22, 20))) == pytest.approx(expected, rel=1e-4)


def test_an_instance_has_at_most_ten_anchors():
    assert len(assigned(grid_of_anchors(), with_boxes((0, 0, 32, 32)))) == 10


def test_a_contested_anchor_goes_to_the_box_that_it_overlaps_most():
    pairs = assigned(grid_of_anchors(2), with_boxes((0, 0, 24, 24), (4, 4, 20, 20)))
    assert [instance for instance, anchor in pairs if anchor == 5] == [1]
    assert len(pairs) == 9


def test_a_box_too_thin_to_hold_an_anchor_takes_the_nearest():
    pairs = assigned(grid_of_anchors(), with_boxes((21, 9, 23, 15)))
    assert list(pairs) == [(0, 6)]
    assert pairs[0, 6] > 0


def test_a_distance_is_shared_between_its_two_bins():
    logits = torch.tensor([0.5, 0.25, *[0.25 / 14] * 14]).log().expand(4, BINS)
    assert bins_loss(logits, torch.full((4,), 0.25)) == pytest.approx(0.75 * math.log(2) + 0.25 * math.log(4))


def test_the_losses_of_a_perfect_box_with_undecided_scores():
    # One positive anchor with a target of 1. Every class and mask logit is 0, and so costs ln 2.
    target = with_boxes((4, 4, 20, 20))
    losses = {name: loss.item() for name, loss in detection_losses(grid_of_anchors(2), target, None).items()}
    expected = {"box": 0, "bins": 0, "class": 0.5 * 32 * math.log(2), "mask": 7.5 * math.log(2)}
    assert losses == pytest.approx(expected, abs=1e-4)
    half_drawn = detection_losses(grid_of_anchors(2), target, torch.tensor([[True, False]]))
    assert half_drawn["class"] == pytest.approx(expected["class"] / 2)


def test_suppression_is_greedy_and_within_a_label():
    # Neighbours in the row have an IoU of 9/11, and the first and third 8/12. The fourth has another label.
    boxes = torch.tensor([[[left, 0.0, left + 10, 10] for left in (0, 1, 2, 0, 50)]])
    scores, labels = torch.tensor([[0.9, 0.8, 0.7, 0.6, 0.2]]), torch.tensor([[0, 0, 0, 1, 0]])
    assert [best.item() for best, _ in suppress(boxes, scores, labels, 100)] == [0, 2, 3]


def test_a_mask_is_painted_inside_its_box_on_its_labels_plane():
    detections = replace(grid_of_anchors(), labels=torch.full((1, 16, 2), -9.0))
    detections.labels[0, 6, 1] = detections.coefficients[0, 6] = 3
    expected = torch.zeros(1, 2, 32, 32, dtype=torch.bool)
    expected[0, 1, 4:20, 12:28] = True
    assert torch.equal(paint(detections, 32, 32, 100) > 0, expected)


def test_a_batch_without_any_instance_still_trains():
    network = YoloSeg(1, 1, width=4)
    batch = Batch(image=torch.randn(2, 1, 64, 64), target=torch.zeros(2, 64, 64, dtype=torch.int64))
    losses = YoloLoss(network, 1)(network, batch)
    assert [name for name, loss in losses.items() if loss != 0] == ["class"]
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_it_learns_to_paint_two_labels():
    torch.manual_seed(0)
    target = torch.zeros(2, 64, 96, dtype=torch.int64)
    target[0, 8:40, 48:88] = target[1, 24:56, 8:32] = 1
    target[1, 8:32, 56:88] = 2
    batch = Batch(image=target[:, None].float(), target=target)
    network = YoloSeg(1, 3, width=4)
    objective, optimiser = YoloLoss(network, 1), torch.optim.Adam(network.parameters(), 0.02, fused=True)
    for _ in range(60):
        optimiser.zero_grad()
        sum(objective(network, batch).values()).backward()
        optimiser.step()
    # 30% of the pixels have a label.
    assert (network(batch.image).argmax(1) != target).float().mean() < 0.05
