"""What a stage minimises."""

from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Augmented, normalised samples in the network's own layout: 2D slices or 3D patches, channels-last."""

    image: Tensor  # (N, channels, ...) float32
    target: Tensor | None = (
        None  # (N, ...) int64: 0 for the background, then 1 to `classes`; None in pretraining
    )
    drawn: Tensor | None = None  # (N, labels) bool; None when every label was drawn in every case


class Objective(nn.Module):
    """Calls the network itself, so that it can corrupt the input or read raw heads.

    It is built as `Objective(network, channels)` and owns any throwaway head, but must not keep the network.
    It runs under autocast and computes its losses in float32. One label is one logit; several labels are one
    logit each after the background's.
    """

    # Whether a step can be replayed as a CUDA graph: fixed shapes, and no values read back by the host.
    replayable = True

    def __init__(self, network: nn.Module, channels: int) -> None:
        super().__init__()

    def forward(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Return named scalar losses, which the loop adds up."""
        raise NotImplementedError
