"""Building a network from the names and options in a plan."""

from collections.abc import Sequence

from torch import Tensor, nn

from legonet.core import catalog
from legonet.core.methods import Options


class Ensemble(nn.ModuleList):
    """Copies of one network, each trained in a stage of its own."""

    def forward(self, image: Tensor) -> Tensor:
        first, *others = (copy(image).float() for copy in self)
        return sum(others, first) / len(self)


def copies_of(network: nn.Module) -> list[nn.Module]:
    return list(network) if isinstance(network, Ensemble) else [network]


def logit_count(labels: int) -> int:
    """One label is one logit, thresholded at 0; several share a softmax with the background."""
    return 1 if labels == 1 else labels + 1


def build_network(
    name: str, options: Options, *, dims: int, channels: int, classes: int, patch: Sequence[int]
) -> nn.Module:
    """Build a method's network for `patch`, which is (D, H, W) even in 2D."""
    method = catalog.method(name)
    arguments = {**method.options, **options}
    if method.dims is None:
        arguments["dims"] = dims
    if method.fixed_size:
        arguments["patch"] = tuple(patch[-dims:])
    return catalog.network_builder(method)(channels, classes, **arguments)


def to_slices(volumes: Tensor) -> Tensor:
    """Fold (N, C, D, H, W) into (N·D, C, H, W), for a 2D network."""
    return volumes.movedim(2, 1).flatten(0, 1)


def to_volumes(slices: Tensor, count: int) -> Tensor:
    """Undo `to_slices` for `count` volumes."""
    return slices.unflatten(0, (count, -1)).movedim(1, 2)
