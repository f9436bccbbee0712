"""Losses of a label map against its reference."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from legonet.nn.objectives import Batch, Objective

_NEVER = -1e4  # a logit whose probability is zero, but whose products stay finite


def _scores_and_truth(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return log-probabilities and one-hot truth, both (N, background + labels, voxels) in float32."""
    assert batch.target is not None
    logits = logits.to(torch.float32, memory_format=torch.contiguous_format).flatten(2)
    if logits.shape[1] == 1:
        logits = functional.pad(logits, (0, 0, 1, 0))  # A softmax against 0 is the sigmoid.
    if batch.drawn is not None:
        # Where a label was not drawn, its voxels lie in the background: score the two as one class.
        drawn, background, labels = batch.drawn[..., None], logits[:, :1], logits[:, 1:]
        background = torch.cat([background, labels.masked_fill(drawn, _NEVER)], 1).logsumexp(1, keepdim=True)
        logits = torch.cat([background, labels.masked_fill(~drawn, _NEVER)], 1)
    classes = torch.arange(logits.shape[1], device=logits.device)
    return logits.log_softmax(1), (batch.target.flatten(1)[:, None] == classes[:, None]).float()


def _dice_loss(probability: Tensor, truth: Tensor, *, over: tuple[int, ...], power: int) -> Tensor:
    probability, truth = probability[:, 1:], truth[:, 1:]
    overlap, size = (probability * truth).sum(over), probability.pow(power).sum(over) + truth.sum(over)
    return 1 - ((2 * overlap + 1) / (size + 1)).mean()


class _Segmentation(Objective):
    def loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        outputs = getattr(network, "training_logits", lambda image: (network(image),))(batch.image)
        losses = [self.loss(logits, batch) for logits in outputs]
        return {name: torch.stack([part[name] for part in losses]).sum() for name in losses[0]}


class DiceCrossEntropy(_Segmentation):
    """The default: Dice pooled over the batch, so that patches without a label do no harm."""

    def loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        scores, truth = _scores_and_truth(logits, batch)
        return {
            "dice": _dice_loss(scores.exp(), truth, over=(0, 2), power=1),
            "cross_entropy": -(scores * truth).mean() * truth.shape[1],
        }


class DiceFocal(_Segmentation):
    """The LegoNet paper's loss: squared Dice for each sample, plus a focal loss with exponent 2."""

    def loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        scores, truth = _scores_and_truth(logits, batch)
        right = (scores * truth).sum(1)
        return {
            "dice": _dice_loss(scores.exp(), truth, over=(2,), power=2),
            "focal": -((1 - right.exp()).square() * right).mean(),
        }


class PooledDice(_Segmentation):
    """The airway paper's loss: squared Dice over a whole scan, so that empty slices do not dominate."""

    def loss(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        scores, truth = _scores_and_truth(logits, batch)
        return {"dice": _dice_loss(scores.exp(), truth, over=(0, 2), power=2)}
